"""Passing on the signals that the command did not get itself.

The command shares padbpy's process group, and so its terminal. A signal for the whole group must
not be sent again: to mpirun and srun, a second Ctrl-C means "abort without cleaning up". Nothing in
a signal says whom it was for, so a witness in the group keeps all that it gets pending.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time

from padbpy.model.protocol import AGENT_VARIABLE

_NAMES = "HUP INT QUIT ABRT USR1 USR2 ALRM TERM CONT TSTP URG XCPU VTALRM PROF WINCH PWR"
PASSED_ON = frozenset(signal.Signals[f"SIG{name}"] for name in _NAMES.split())
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)
_SI_KERNEL = 0x80
_SPREAD_SECONDS = 0.1  # a scheduler signals a job's processes one by one


class Relay:
    """The signals must be blocked already, for the witness to inherit that."""

    def __init__(self, command: int) -> None:
        self._command = command
        self._witness = _witness()
        self._witnessed = 0  # a mask of signals whose turn here has not come yet

    def pass_on(self, received: signal.struct_siginfo) -> None:
        number = received.si_signo
        with contextlib.suppress(OSError):
            typed = received.si_code == _SI_KERNEL and number in _FROM_KEYS
            shared = self._was_witnessed(number, 0 if typed else _SPREAD_SECONDS) or typed
            apart = os.getpgid(self._command) != os.getpgrp()
            if received.si_pid != self._command and (apart or not shared):
                os.kill(self._command, number)
        if number == signal.SIGTSTP and signal.SIGCONT not in signal.sigpending():
            os.kill(os.getpid(), number)  # the shell waits for padbpy to stop
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            signal.pthread_sigmask(signal.SIG_BLOCK, {number})

    def close(self) -> None:
        _dismiss(self._witness)

    def _was_witnessed(self, number: int, patience: float) -> bool:
        bit, deadline = 1 << number - 1, time.monotonic() + patience
        while self._witness:
            if _pending(self._witness.pid):
                old, self._witness = self._witness, _witness()
                self._witnessed |= _pending(old.pid)
                _dismiss(old)
            if self._witnessed & bit or time.monotonic() >= deadline:
                break
            time.sleep(0.005)
        seen = bool(self._witnessed & bit)
        self._witnessed &= sum(1 << waiting - 1 for waiting in signal.sigpending())
        return seen


def _witness() -> subprocess.Popen[bytes] | None:
    try:
        return subprocess.Popen(
            ["cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + ":" + os.defpath, AGENT_VARIABLE: "1"},
        )
    except OSError:
        return None


def _dismiss(witness: subprocess.Popen[bytes] | None) -> None:
    if witness:
        witness.kill()
        witness.communicate()


def _pending(pid: int) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status") as file:
        for line in file:
            if line.startswith("ShdPnd:"):
                return int(line.split()[1], 16)
    return 0

"""Running the command as if padbpy were not there.

The command shares padbpy's process group, and so its terminal. A signal for the whole group must
not be sent again: to mpirun and srun, a second Ctrl-C means "abort without cleaning up". Nothing in
a signal says whom it was for, so a witness in the group keeps all that it gets pending.

The looking is done by a child, the monitor, and by its agents, so that nothing that goes wrong
there can delay or change the command's exit status. Yama lets only a rank's ancestors attach to it,
so threads of this process copy bytes for the agent on this host, as its deputy.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import gc
import logging
import os
import resource
import shutil
import signal
import socket
import subprocess
import threading
import time
from dataclasses import replace
from typing import NoReturn

from padbpy.agent import AGENT_VARIABLE
from padbpy.agent.capture.deputy import Deputy
from padbpy.agent.linux import attach, limits
from padbpy.cli.output import warn
from padbpy.cli.run import news
from padbpy.errors import PadbError
from padbpy.features.mode import EVERY_FLAG, OUTPUT_FLAGS, SETTINGS_FLAGS, Command, Flags
from padbpy.features.request import Request

_NAMES = "HUP INT QUIT ABRT USR1 USR2 ALRM TERM CONT TSTP URG XCPU VTALRM PROF WINCH PWR"
_PASSED_ON = frozenset(signal.Signals[f"SIG{name}"] for name in _NAMES.split())
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)
_SI_KERNEL = 0x80
_SPREAD_SECONDS = 0.1  # a scheduler signals a job's processes one by one


class _Relay:
    """Passes signals on. They must be blocked already, for the witness to inherit that."""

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


_HUNG = 124  # as timeout(1) has it
_GAVE_WAY = os.EX_TEMPFAIL  # the monitor's status when it has left its memory to the job
_ROOM_FOR_A_MONITOR = 2 * limits.ROOM_TO_START
_ROOM_SECONDS = 2  # between looks for that room
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_PR_SET_CHILD_SUBREAPER = 36


def _supervise(request: Request) -> int:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    for number in _AWAITED:
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGCHLD:
            signal.signal(number, signal.SIG_DFL)
    # A rank whose parent exits, as under a launcher that daemonises, stays a descendant.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    child = _start(list(request.command), {int(number) for number in mask})
    monitor = _Monitor(child.pid, request)
    relay = _Relay(child.pid)
    # The command is reaped last, so that its pid means nothing else while the monitor lives.
    while not _exited(os.P_PID, child.pid):
        monitor.poll()
        while (orphan := _exited(os.P_ALL, 0)) and orphan not in (child.pid, monitor.pid):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(orphan, os.WNOHANG)
        if not monitor.gave_way:
            received = signal.sigwaitinfo(_AWAITED)
        elif early := signal.sigtimedwait(_AWAITED, _ROOM_SECONDS):
            received = early
        else:
            if limits.has_room(_ROOM_FOR_A_MONITOR):
                request = _after(monitor, request)
                monitor.close()
                monitor = _Monitor(child.pid, request)
            continue
        if received.si_signo == signal.SIGCONT:
            monitor.signal(signal.SIGCONT)
        if received.si_signo != signal.SIGCHLD:
            relay.pass_on(received)
    ended = monitor.finish(3 * request.settings.timeout)
    relay.close()
    status = child.wait()
    return _HUNG if ended else status if status >= 0 else _die_of(-status)


def _after(monitor: _Monitor, request: Request) -> Request:
    """A hang-command that took the monitor's room would do so each time, and no hang be ended."""
    if monitor.latest_news() != news.IN_HANG_COMMAND:
        return request
    warn("hang-command was ended for want of memory, and will not be run again")
    return request._replace(settings=replace(request.settings, hang_command=""))


def _exited(kind: int, pid: int) -> int | None:
    """A child that has exited, and is left unreaped. A thread that the deputy holds shows too."""
    found = os.waitid(kind, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return found.si_pid if found and found.si_code != os.CLD_TRAPPED else None


def _deputise(door: socket.socket) -> None:
    """Serve a monitor's agents until they and it have gone. Threads inherit the blocked signals."""

    def serve() -> None:
        with contextlib.suppress(OSError), door:
            Deputy().serve(door)

    gc.freeze()  # so that a collection is too short to lengthen a rank's pause
    gc.enable()
    threading.stack_size(4 * limits.MB)  # not `ulimit -s`, which jobs often set to gigabytes
    try:
        threading.Thread(target=serve, daemon=True).start()
    except RuntimeError:
        door.close()  # which leaves the agents to read what they can


class _Monitor:
    def __init__(self, command: int, request: Request) -> None:
        self.pid = self._news = self._held = -1
        self.gave_way = False
        try:
            # The monitor writes its news to `told`, and exits once `life` closes.
            (self._news, told), (life, self._held) = os.pipe(), os.pipe()
            os.set_blocking(self._news, False)
            ours, theirs = socket.socketpair()
            self.pid = os.fork()
        except OSError as error:
            warn(f"cannot watch for hangs: {error.strerror}")
            return
        if self.pid == 0:
            os.close(self._held)
            ours.close()
            attach.use_deputy(theirs)
            _monitor(command, request, life, told)
        os.close(told)
        os.close(life)
        theirs.close()
        _deputise(ours)

    def poll(self) -> None:
        if self.pid > 0 and (done := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.pid = -1
            status = os.waitstatus_to_exitcode(done[1])
            self.gave_way = status == _GAVE_WAY
            if status and not self.gave_way:
                how = f"signal {-status}" if status < 0 else f"status {status}"
                warn(f"no longer watching for hangs: the monitor ended with {how}")

    def close(self) -> None:
        os.close(self._news)
        os.close(self._held)

    def signal(self, number: int) -> None:
        if self.pid > 0:
            os.kill(self.pid, number)

    def latest_news(self) -> bytes:
        with contextlib.suppress(OSError):
            return os.read(self._news, 1 << 20)[-1:]
        return b""

    def finish(self, patience: float) -> bool:
        """Whether it ended the command. If so it is given time to see to the ranks."""
        ended = self.latest_news() == news.ENDING
        deadline = time.monotonic() + max(patience, 60)
        while ended and self.pid > 0 and time.monotonic() < deadline:
            signal.sigtimedwait({signal.SIGCHLD}, 0.1)
            self.poll()
        self.signal(signal.SIGKILL)  # its agents exit as their input closes
        if self.pid > 0 and signal.sigtimedwait({signal.SIGCHLD}, 0.05):
            os.waitpid(self.pid, os.WNOHANG)
        return ended


def _monitor(command: int, request: Request, life: int, told: int) -> NoReturn:
    status = 1
    try:
        os.setsid()  # the terminal's signals are for the command
        for number in _PASSED_ON:  # and so are those that a scheduler sends to the whole job
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        limits.yield_to_the_job()
        limits.leave_when_short(_give_way)
        from padbpy.cli.run.monitor import Monitor

        Monitor(command, request, _original_environ(), life, told).run()
        status = 0
    except Exception as error:
        logging.getLogger(__name__).debug("watching for hangs", exc_info=True)
        warn(f"no longer watching for hangs: {type(error).__name__}: {error}")
        status = 0
    finally:
        os._exit(status)


def _give_way() -> NoReturn:
    if limits.is_polled():  # the supervisor cannot tell when there is room again
        warn("no longer watching for hangs: memory is too near its limit")
        os._exit(0)
    warn("not watching for hangs while memory is so near its limit")
    os._exit(_GAVE_WAY)


def _start(command: list[str], mask: set[int]) -> subprocess.Popen[bytes]:
    def spawn(argv: list[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            argv,
            env=_original_environ(),
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
        )

    try:
        try:
            return spawn(command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return spawn(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]])
    except OSError as error:
        absent = error.errno == errno.ENOENT or not command[0]
        failure = PadbError(
            f"cannot run {command[0]}: {error.strerror}",
            remedy="give its full path, or load the module that puts it on PATH"
            if absent
            else "check that it is a program, and that you may execute it",
        )
        failure.exit_status = 127 if absent else 126
        raise failure from None


def _original_environ() -> dict[bytes, bytes]:
    """In the C locale, Python sets LC_CTYPE for itself."""
    environ = dict(os.environb)
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = [word for word in file.read().split(b"\0") if word.startswith(b"LC_CTYPE=")]
        environ.pop(b"LC_CTYPE", None)
        environ.update((b"LC_CTYPE", word.partition(b"=")[2]) for word in given)
    return environ


def _die_of(number: int) -> int:
    """A shell stops a script only if its command died of Ctrl-C, not if it exited with 130."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # it would replace the command's core
    with contextlib.suppress(OSError, ValueError):
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    return 128 + number  # a container's first process cannot kill itself


RUN = Command(
    "run",
    "--run",
    _supervise,
    Flags(
        refuses=(EVERY_FLAG,),
        takes=("command", "full_report", *OUTPUT_FLAGS, *SETTINGS_FLAGS),
        remedy="leave it out; the command and its own flags go after --",
    ),
)

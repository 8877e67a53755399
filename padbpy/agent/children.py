"""The agent's own child processes, which must not outlive it."""

from __future__ import annotations

import contextlib
import os
import signal
import time

_pids: set[int] = set()


def adopt(pid: int) -> None:
    _pids.add(pid)


def forget(pid: int) -> None:
    """Call this before the child is reaped: its pid may then be given to another process."""
    _pids.discard(pid)


def end_all() -> None:
    deadline = time.monotonic() + 0.5
    for pid in list(_pids):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            while not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < deadline:
                time.sleep(0.001)

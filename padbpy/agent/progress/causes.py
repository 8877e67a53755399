"""Two things that a stack does not say: which signal a handler is for, and who holds a mutex."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from contextlib import suppress

from padbpy.agent import procfs
from padbpy.agent.arch import NATIVE
from padbpy.agent.memory import Unreadable
from padbpy.agent.stacks.unwind import Step
from padbpy.agent.syscalls import Sleep
from padbpy.agent.target import Target
from padbpy.model.stack import Frame, Thread, is_c_library

_FATAL = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
_OWNER = 8  # in glibc's pthread_mutex_t


def crash(target: Target, thread: Thread, handler: Step) -> str | None:
    """The name of the fatal signal that a thread is handling, if it is one."""
    with suppress(OSError, KeyError, Unreadable):
        # The kernel blocks a signal while its handler runs, but the program may block more or none.
        mask = int(procfs.status(target.pid, thread.tid)["SigBlk"], 16)
        blocked = [number for number in _FATAL if mask >> number - 1 & 1]
        if len(blocked) == 1:
            return blocked[0].name
        if any(f.function == "abort" and is_c_library(f.library) for f in thread.frames or ()):
            return "SIGABRT"
        if NATIVE and NATIVE.fault:
            return NATIVE.fault(target.memory().integer, handler.registers[NATIVE.sp])
    return None


def mutex_owner(target: Target, sleep: Sleep, frames: Sequence[Frame]) -> int | None:
    """The tid that holds the mutex for which a thread waits."""
    names = [frame.function or "" for frame in frames[:4] if is_c_library(frame.library)]
    if sleep.syscall == "futex" and any("pthread_mutex_lock" in name for name in names):
        with suppress(Unreadable):
            return target.memory().integer(sleep.arguments[0] + _OWNER) or None
    return None

"""The ptrace calls that are safe to be killed in the middle of.

PTRACE_ATTACH sends SIGSTOP, which outlives a tracer that dies. PTRACE_SEIZE and PTRACE_INTERRUPT
send no signal: when the tracing thread ends, however it ends, the kernel lets the tracee run on.
"""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import struct
from typing import NamedTuple

from padbpy.agent.arch import Architecture

_POKEUSER, _DETACH, _GETREGSET, _SEIZE, _INTERRUPT = 6, 17, 0x4204, 0x4206, 0x4207
_NT_PRSTATUS = 1
_EVENT_STOP = 128
_WALL = 0x40000000
_ERESTARTNOHAND = 514
_WORD = (1 << 64) - 1
# signal(7): these fail with EINTR after any stop, the socket calls if a timeout is set.
# They have done nothing by then, so they can be started again.
_RESTARTABLE = frozenset(
    {"epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "semop", "semtimedop"}
    | {"io_getevents", "accept", "accept4", "recvfrom", "recvmsg", "recvmmsg", "read", "readv"}
    | {"write", "writev", "sendto", "sendmsg"}
)

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_ptrace.restype = ctypes.c_long
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class Stop(NamedTuple):
    signal: int  # one that was on its way to the thread, and must be passed on; else 0
    ours: bool  # the interrupt stopped it, not a signal


def _call(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    if _ptrace(request, tid, address, data) == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def seize(tid: int) -> None:
    _call(_SEIZE, tid)


def interrupt(tid: int) -> None:
    _call(_INTERRUPT, tid)


def poll(tid: int) -> Stop | None:
    """The thread's stop, once it has stopped. Raises OSError if it has exited."""
    # Without WNOWAIT the kernel forgets a stop's signal, which would be lost if padbpy died now.
    info = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _WALL)
    if info is None:
        return None
    if info.si_code != os.CLD_TRAPPED:
        raise ProcessLookupError(tid)
    event, number = divmod(info.si_status, 256)
    if event == _EVENT_STOP:
        return Stop(0, ours=number == signal.SIGTRAP)
    return Stop(number, ours=False)


def registers(tid: int, architecture: Architecture) -> dict[str, int]:
    names = architecture.kernel_registers
    buffer = ctypes.create_string_buffer(8 * len(names))
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
    _call(_GETREGSET, tid, _NT_PRSTATUS, ctypes.addressof(vector))
    return dict(zip(names, struct.unpack(f"{len(names)}Q", buffer.raw)))


def undo_interruption(tid: int, values: dict[str, int], architecture: Architecture) -> None:
    """Have the kernel restart a call that began just as our stop came, and failed with EINTR.

    If a signal handler runs first, ERESTARTNOHAND turns back into EINTR, as the program expects.
    """
    if architecture.syscall_registers:
        number, result = architecture.syscall_registers
        name = architecture.syscalls.get(values[number])
        if values[result] == -errno.EINTR & _WORD and name in _RESTARTABLE:
            offset = 8 * architecture.kernel_registers.index(result)
            _call(_POKEUSER, tid, offset, -_ERESTARTNOHAND & _WORD)


def release(tid: int, stop: Stop) -> None:
    """A thread that a signal had stopped before goes back to being stopped."""
    _call(_DETACH, tid, 0, stop.signal)

"""perf's events on one thread. Each fires once, sends no signal, and goes with its descriptor."""

from __future__ import annotations

import ctypes
import fcntl
import os
import struct
from functools import cache
from typing import BinaryIO

from padbpy.agent.arch.interface import Architecture

# linux/perf_event.h and hw_breakpoint.h
DISABLED, EXCLUDE_KERNEL, EXCLUDE_HV = 1, 1 << 5, 1 << 6
_CLOEXEC, _REFRESH = 8, 0x2402
_BREAKPOINT, _EXECUTE = 5, 4
_BREAKPOINT_ATTRIBUTES = struct.Struct("=II8xQ16xQ4xIQQ")

_libc = ctypes.CDLL(None, use_errno=True)


def open_event(attributes: bytes, tid: int, syscall: int) -> int:
    """`syscall` is perf_event_open's number. Raises OSError where perf is refused."""
    any_processor = no_group = ctypes.c_long(-1)
    fd: int = _libc.syscall(
        ctypes.c_long(syscall),
        attributes,
        ctypes.c_long(tid),
        any_processor,
        no_group,
        ctypes.c_long(_CLOEXEC),
    )
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def enable_once(fd: int) -> None:
    """The kernel turns the event off again when it first fires."""
    fcntl.ioctl(fd, _REFRESH, 1)


class Breakpoint:
    """Notes whether a thread reaches an address, in a debug register, at the cost of one trap.

    Raises OSError where perf is refused, or the thread's debug registers are all taken.
    """

    def __init__(self, tid: int, address: int, architecture: Architecture) -> None:
        length = architecture.breakpoint_length
        if not (length and _breakpoints_fire(length, architecture.perf_event_open)):
            raise OSError("breakpoints do not work on this machine")
        self._event = _breakpoint(tid, address, length, architecture.perf_event_open)

    @property
    def was_hit(self) -> bool:
        return any(self._event.read(8))

    def close(self) -> None:
        self._event.close()


def _breakpoint(tid: int, address: int, length: int, syscall: int) -> BinaryIO:
    flags = DISABLED | EXCLUDE_KERNEL | EXCLUDE_HV
    attributes = _BREAKPOINT_ATTRIBUTES.pack(
        _BREAKPOINT, _BREAKPOINT_ATTRIBUTES.size, 1, flags, _EXECUTE, address, length
    )
    event = os.fdopen(open_event(attributes, tid, syscall), "rb", buffering=0)
    enable_once(event.fileno())
    return event


@cache
def _breakpoints_fire(length: int, syscall: int) -> bool:
    """Try one on this thread. An Arm kernel booted with nodebugmon grants them, and none fires."""
    address = ctypes.cast(_libc.getppid, ctypes.c_void_p).value or 0
    with _breakpoint(0, address, length, syscall) as event:
        _libc.getppid()
        return any(event.read(8))

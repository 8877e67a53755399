"""perf's events on one thread. None sends a signal, and each goes with its descriptor."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import struct
from functools import cache
from typing import BinaryIO, NamedTuple

from padbpy.agent.arch.interface import Architecture

SHORTEST_PERIOD = 10e-6  # that the kernel allows
_HEAD_BYTES = 512  # more than a sample holds besides the stack

# linux/perf_event.h and hw_breakpoint.h
_DISABLED, _EXCLUDE_KERNEL, _EXCLUDE_HV = 1, 1 << 5, 1 << 6
_CLOEXEC, _ENABLE, _DISABLE, _REFRESH, _SET_PERIOD = 8, 0x2400, 0x2401, 0x2402, 0x40082404
_SOFTWARE, _BREAKPOINT, _EXECUTE = 1, 5, 4  # the first software event is the processor's clock
_TIME, _REGS_USER, _STACK_USER = 1 << 2, 1 << 12, 1 << 13
_DATA_HEAD, _DATA_TAIL, _RECORD_SAMPLE, _ABI_64 = 1024, 1032, 9, 2
_ATTRIBUTES = struct.Struct("=II8xQQ8xQIIQQ8xQI4x")

_libc = ctypes.CDLL(None, use_errno=True)


class _Event(NamedTuple):
    """The fields of perf_event_attr that are used, in its order."""

    kind: int
    size: int = _ATTRIBUTES.size
    period: int = 1
    sample_type: int = 0
    flags: int = _DISABLED | _EXCLUDE_HV | _EXCLUDE_KERNEL
    wakeup: int = 1  # the reader, at the first sample
    breakpoint_type: int = 0
    address: int = 0
    length: int = 0
    registers: int = 0
    stack_bytes: int = 0

    def open(self, tid: int, syscall: int, leader: int = -1) -> int:
        """`syscall` is perf_event_open's number. Raises OSError where perf is refused."""
        any_processor = ctypes.c_long(-1)
        fd: int = _libc.syscall(
            ctypes.c_long(syscall),
            _ATTRIBUTES.pack(*self),
            ctypes.c_long(tid),
            any_processor,
            ctypes.c_long(leader),
            ctypes.c_long(_CLOEXEC),
        )
        if fd < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return fd


def _enable_once(fd: int) -> None:
    """The kernel turns the event off again when it first fires."""
    fcntl.ioctl(fd, _REFRESH, 1)


class Sample(NamedTuple):
    time: int
    registers: dict[str, int]
    stack: bytes  # from the stack pointer up


class _Samples:
    """An event that records a thread's registers and stack."""

    def __init__(
        self, event: _Event, tid: int, architecture: Architecture, leader: int = -1
    ) -> None:
        self._names = [name for name in architecture.perf_registers if name]
        self._head = struct.Struct(f"=I4xQQ{len(self._names) + 1}Q")
        self._tail, self._armed = 0, False
        mask = sum(1 << bit for bit, name in enumerate(architecture.perf_registers) if name)
        event = event._replace(sample_type=_TIME | _REGS_USER | _STACK_USER, registers=mask)
        where = tid, architecture.perf_event_open, leader
        try:
            # Within a system call this gives the registers that the thread entered it with.
            self.fd = event._replace(flags=event.flags & ~_EXCLUDE_KERNEL).open(*where)
            self.sees_kernel = True
        except PermissionError:  # perf_event_paranoid is 2, so wait for it to run its own code
            self.fd, self.sees_kernel = event.open(*where), False
        self._size = max(mmap.PAGESIZE, 1 << (event.stack_bytes + _HEAD_BYTES).bit_length())
        try:
            self._ring = mmap.mmap(self.fd, mmap.PAGESIZE + self._size)
        except OSError:
            os.close(self.fd)
            raise

    def sample(self) -> Sample | None:
        """The first since the last call."""
        found, (head,) = None, struct.unpack_from("=Q", self._ring, _DATA_HEAD)
        while (at := self._tail) < head:
            kind, time, abi, *values, room = self._head.unpack(self._read(at, self._head.size))
            self._armed &= kind != _RECORD_SAMPLE
            if (kind, abi) == (_RECORD_SAMPLE, _ABI_64) and not found:
                stack = at + self._head.size
                filled = int.from_bytes(self._read(stack + room, 8), "little") if room else 0
                found = Sample(time, dict(zip(self._names, values)), self._read(stack, filled))
            self._tail += int.from_bytes(self._read(at + 6, 2), "little") or head - at
            memoryview(self._ring).cast("Q")[_DATA_TAIL // 8] = self._tail
        return found

    def _read(self, at: int, size: int) -> bytes:
        start = mmap.PAGESIZE + at % self._size
        data = self._ring[start : start + size]
        return data + self._ring[mmap.PAGESIZE : mmap.PAGESIZE + size - len(data)]

    def close(self) -> None:
        self._ring.close()
        os.close(self.fd)


class Sampler(_Samples):
    """One sample of a thread, each time that it is armed. Raises OSError where perf is refused.

    It tries after each `period` of the thread's time on a processor.
    """

    def __init__(
        self,
        tid: int,
        stack_bytes: int,
        architecture: Architecture,
        period: float = SHORTEST_PERIOD,
    ) -> None:
        event = _Event(_SOFTWARE, period=round(period * 1e9), stack_bytes=stack_bytes)
        super().__init__(event, tid, architecture)
        self._period = period

    def arm(self) -> None:
        if not self._armed:
            _enable_once(self.fd)
            self._armed = True

    def seconds(self) -> float:
        """For how long the thread has run while it was armed."""
        return int.from_bytes(os.read(self.fd, 8), "little") / 1e9

    def set_period(self, seconds: float) -> None:
        """Where interrupts are slow, as in a virtual machine, they keep a thread in the kernel."""
        if seconds != self._period:  # setting the period begins it again
            self._period = seconds
            fcntl.ioctl(self.fd, _SET_PERIOD, struct.pack("=Q", round(seconds * 1e9)))


class SamplingBreakpoint(_Samples):
    """Samples a thread at an address, but only while `leader` is armed.

    It cannot be armed by itself: on some kernels a breakpoint that turns itself off stays so.
    """

    def __init__(
        self, tid: int, address: int, stack_bytes: int, architecture: Architecture, leader: Sampler
    ) -> None:
        event = _working_breakpoint(address, architecture)._replace(stack_bytes=stack_bytes)
        super().__init__(event, tid, architecture, leader.fd)

    def switch(self, *, on: bool) -> None:
        """It is off at first."""
        fcntl.ioctl(self.fd, _ENABLE if on else _DISABLE)


class Breakpoint:
    """Notes whether a thread reaches an address, in a debug register, at the cost of one trap.

    Raises OSError where perf is refused, or the thread's debug registers are all taken.
    """

    def __init__(self, tid: int, address: int, architecture: Architecture) -> None:
        event = _working_breakpoint(address, architecture)
        self._event = _counting(event, tid, architecture.perf_event_open)

    @property
    def was_hit(self) -> bool:
        return any(self._event.read(8))

    def close(self) -> None:
        self._event.close()


def _breakpoint(address: int, length: int) -> _Event:
    return _Event(_BREAKPOINT, breakpoint_type=_EXECUTE, address=address, length=length)


def _working_breakpoint(address: int, architecture: Architecture) -> _Event:
    length = architecture.breakpoint_length
    if not (length and _breakpoints_fire(length, architecture.perf_event_open)):
        raise OSError("breakpoints do not work on this machine")
    return _breakpoint(address, length)


def _counting(event: _Event, tid: int, syscall: int) -> BinaryIO:
    file = os.fdopen(event.open(tid, syscall), "rb", buffering=0)
    _enable_once(file.fileno())
    return file


@cache
def _breakpoints_fire(length: int, syscall: int) -> bool:
    """Try one on this thread. An Arm kernel booted with nodebugmon grants them, and none fires."""
    address = ctypes.cast(_libc.getppid, ctypes.c_void_p).value or 0
    with _counting(_breakpoint(address, length), 0, syscall) as event:
        _libc.getppid()
        return any(event.read(8))

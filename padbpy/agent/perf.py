"""A running thread's registers and stack, copied by the kernel in a timer interrupt.

The thread is not stopped, traced or sent anything, so no system call of its own is disturbed.
"""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import select
import struct
from collections.abc import Iterable
from typing import NamedTuple

from padbpy.agent.arch import Architecture

STACK_BYTES = 63 << 10  # a record must be under 64 kB

# linux/perf_event.h
_SOFTWARE, _CPU_CLOCK = 1, 0
_REGS_USER, _STACK_USER = 1 << 12, 1 << 13
_DISABLED, _EXCLUDE_KERNEL, _EXCLUDE_HV = 1, 1 << 5, 1 << 6
_CLOEXEC, _REFRESH = 8, 0x2402
_DATA_HEAD, _RECORD_SAMPLE, _ABI_64 = 1024, 9, 2
_ATTRIBUTES = struct.Struct("=IIQQQ8xQI28xQI4x")
_PERIOD_NANOSECONDS = 10_000  # of processor time; the least that the kernel allows

_syscall = ctypes.CDLL(None, use_errno=True).syscall


class Sample(NamedTuple):
    registers: dict[str, int]
    stack: bytes  # from the stack pointer up


class Sampler:
    """One sample of one thread. Raises OSError where perf is refused."""

    def __init__(self, tid: int, stack_bytes: int, architecture: Architecture) -> None:
        self._names = [name for name in architecture.perf_registers if name]
        try:
            # Within a system call this gives the registers that the thread entered it with.
            self.fd = _open(tid, 0, stack_bytes, architecture)
        except PermissionError:  # perf_event_paranoid is 2, so wait for it to run its own code
            self.fd = _open(tid, _EXCLUDE_KERNEL, stack_bytes, architecture)
        try:
            self._ring = mmap.mmap(self.fd, mmap.PAGESIZE + max(mmap.PAGESIZE, 64 << 10))
        except OSError:
            os.close(self.fd)
            raise
        fcntl.ioctl(self.fd, _REFRESH, 1)  # it turns itself off after one sample

    def seconds(self) -> float:
        """For how long the thread has run since the start."""
        return int.from_bytes(os.read(self.fd, 8), "little") / 1e9

    def sample(self) -> Sample | None:
        ring, at = self._ring, mmap.PAGESIZE
        if not struct.unpack_from("=Q", ring, _DATA_HEAD)[0]:
            return None
        kind, abi = struct.unpack_from("=I4xQ", ring, at)
        if (kind, abi) != (_RECORD_SAMPLE, _ABI_64):
            return None
        *values, room = struct.unpack_from(f"={len(self._names) + 1}Q", ring, at + 16)
        at += 24 + 8 * len(values)
        filled = struct.unpack_from("=Q", ring, at + room)[0] if room else 0
        return Sample(dict(zip(self._names, values)), ring[at : at + filled])

    def close(self) -> None:
        self._ring.close()
        os.close(self.fd)


def wait(samplers: Iterable[Sampler], seconds: float) -> None:
    """Until any has its sample."""
    poller = select.poll()
    for sampler in samplers:
        poller.register(sampler.fd, select.POLLIN)
    poller.poll(1000 * seconds)


def _open(tid: int, exclude: int, stack_bytes: int, architecture: Architecture) -> int:
    attributes = _ATTRIBUTES.pack(
        _SOFTWARE,
        _ATTRIBUTES.size,
        _CPU_CLOCK,
        _PERIOD_NANOSECONDS,
        _REGS_USER | _STACK_USER,
        _DISABLED | _EXCLUDE_HV | exclude,
        1,  # wake the reader at the first sample
        sum(1 << bit for bit, name in enumerate(architecture.perf_registers) if name),
        stack_bytes,
    )
    any_processor = no_group = ctypes.c_long(-1)
    fd: int = _syscall(
        ctypes.c_long(architecture.perf_event_open),
        attributes,
        ctypes.c_long(tid),
        any_processor,
        no_group,
        ctypes.c_long(_CLOEXEC),
    )
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd

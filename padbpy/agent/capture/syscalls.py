"""What a sleeping thread is doing, from /proc alone."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.linux import attach, procfs
from padbpy.model.stack import Wait

_ON_A_DESCRIPTOR = frozenset(
    {"read", "readv", "pread64", "preadv", "write", "writev", "pwrite64", "pwritev", "sendfile"}
    | {"fsync", "fdatasync", "flock", "fcntl", "ioctl", "fstat", "lseek", "ftruncate", "fallocate"}
    | {"getdents64", "accept", "accept4", "connect", "recvfrom", "recvmsg", "sendto", "sendmsg"}
    | {"preadv2", "pwritev2"}
)
_PATH_ARGUMENT = {
    **dict.fromkeys(("open", "stat", "lstat", "access", "mkdir", "unlink", "rename", "statfs"), 0),
    **dict.fromkeys(("openat", "newfstatat", "statx", "mkdirat", "unlinkat"), 1),
    **dict.fromkeys(("faccessat", "renameat"), 1),
}


class Sleep(NamedTuple):
    """/proc/PID/task/TID/syscall, which answers without stopping the thread."""

    syscall: str | None  # None outside a system call, as in a page fault
    arguments: tuple[int, ...]
    sp: int
    pc: int

    @classmethod
    def parse(cls, text: bytes) -> Sleep | None:
        number, *fields = text.split() or [b""]
        if len(fields) < 2:
            return None
        *arguments, sp, pc = (int(field, 16) for field in fields)
        names = NATIVE.syscalls if NATIVE else {}
        name = names.get(int(number), f"system call {int(number)}") if arguments else None
        if name == "ppoll" and not any(arguments[1:4]):
            name = "pause"  # as the C library makes it, where the kernel has no such call
        return cls(name, tuple(arguments), sp, pc)


def sleep_of(pid: int, tid: int) -> Sleep | None:
    """None if the thread is running, or if the kernel will not say."""
    try:
        return Sleep.parse(attach.read_syscall(pid, tid))
    except OSError:
        return None


def wait_of(pid: int, tid: int, sleep: Sleep | None, memory_fd: int | None) -> Wait | None:
    """The system call, kernel function and file that a thread waits in."""
    channel = file = None
    with contextlib.suppress(OSError):
        channel = procfs.read(f"/proc/{pid}/task/{tid}/wchan").decode().strip().lstrip("0") or None
    name = sleep.syscall if sleep else None
    with contextlib.suppress(OSError, Unreadable):
        if sleep and name in _ON_A_DESCRIPTOR:
            file = os.readlink(f"/proc/{pid}/task/{tid}/fd/{sleep.arguments[0] & 0xFFFFFFFF}")
        elif sleep and name in _PATH_ARGUMENT and memory_fd is not None:
            file = Memory(memory_fd).string(sleep.arguments[_PATH_ARGUMENT[name]], 4096) or None
    return Wait(name, channel, file) if name or channel else None

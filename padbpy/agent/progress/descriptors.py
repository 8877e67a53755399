"""The descriptors that a sleeping thread waits on."""

from __future__ import annotations

import contextlib
import os
import re
import select
import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.syscalls import Sleep
from padbpy.agent.linux import attach, procfs

_READS = ("read", "readv", "recvfrom", "recvmsg", "recvmmsg", "accept", "accept4")
_WRITES = ("write", "writev", "sendto", "sendmsg", "sendmmsg", "sendfile", "connect")
_MOST_POLLED = 1024


class Descriptor(NamedTuple):
    pid: int
    number: int
    file: str  # as /proc names it
    writing: bool  # the thread waits for room in it, not for data

    @property
    def path(self) -> str:
        return f"/proc/{self.pid}/fd/{self.number}"

    @property
    def is_pipe(self) -> bool:
        """With a name or without."""
        with contextlib.suppress(OSError):
            return self.file.startswith(("pipe:", "/")) and stat.S_ISFIFO(
                os.stat(self.path).st_mode
            )
        return False

    @property
    def is_socket(self) -> bool:
        return self.file.startswith("socket:")

    def is_same_as(self, number: int) -> bool:
        """Whether it leads where that one does, as a copy of it or /dev/stdin would."""
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{self.pid}/fd/{number}") == self.file
        return False


def awaited(pid: int, sleep: Sleep) -> list[Descriptor]:
    """Any one of them would end the wait."""
    found = []
    with contextlib.suppress(OSError, Unreadable):
        for number, writing in _numbers(pid, sleep):
            with contextlib.suppress(OSError):
                file = os.readlink(f"/proc/{pid}/fd/{number}")
                found.append(Descriptor(pid, number, file, writing))
    return found


def is_open_for(pid: int, number: int, *, writing: bool) -> bool:
    """The permissions of the link in /proc say how a descriptor was opened."""
    with contextlib.suppress(OSError):
        mode = os.lstat(f"/proc/{pid}/fd/{number}").st_mode
        return bool(mode & (stat.S_IWUSR if writing else stat.S_IRUSR))
    return False


def _numbers(pid: int, sleep: Sleep) -> Iterator[tuple[int, bool]]:
    """Each descriptor, and whether it is to be written."""
    name = sleep.syscall or ""
    first, second = (argument & 0xFFFFFFFF for argument in (*sleep.arguments, 0, 0)[:2])
    if name in _READS + _WRITES:
        yield first, name in _WRITES
    elif name in ("poll", "ppoll"):
        table = _read(pid, sleep.arguments[0], 8 * min(second, _MOST_POLLED))
        for number, events in struct.iter_unpack("=ih2x", table):
            yield number, _only_writes(events)
    elif name in ("select", "pselect6"):
        count = min(first, _MOST_POLLED)
        for address, writing in zip(sleep.arguments[1:3], (False, True)):
            bits = int.from_bytes(_read(pid, address, (count + 7) // 8 if address else 0), "little")
            yield from ((number, writing) for number in range(count) if bits >> number & 1)
    elif name.startswith("epoll_"):
        rows = re.findall(
            rb"tfd: *(\d+) events: *(\w+)", procfs.read(f"/proc/{pid}/fdinfo/{first}")
        )
        for number, events in sorted((int(n), int(mask, 16)) for n, mask in rows)[:_MOST_POLLED]:
            yield number, _only_writes(events)


def _only_writes(events: int) -> bool:
    return events & (select.POLLIN | select.POLLOUT) == select.POLLOUT


def _read(pid: int, address: int, size: int) -> bytes:
    with open(attach.open_memory(pid), "rb", buffering=0) as memory:
        return read_now(memory.fileno(), address, size)

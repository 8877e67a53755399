"""Reading another process's memory. Nothing in padbpy writes to it."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from typing import Any, Callable, TypeVar

_Result = TypeVar("_Result")

PAGE = 4096  # the unit of copying, whatever the machine's page size
_MOST_PAGES = 16384  # that one Memory keeps: 64 MB
_MOST_PRINTS = 256

Prints = dict[int, int]  # the hash of each page, by its address


class Unreadable(Exception):
    """The address is not mapped, or the process has gone."""


class Memory:
    """A view of a process through an open /proc/PID/mem.

    `copied` holds the pages of a capture. Any other page is read from the running process on first
    use, and its address is added to `live`. `earlier` holds the first copy of those pages that
    changed during the capture. A read of bytes that differ there adds its address to `changed`.
    """

    def __init__(
        self,
        fd: int,
        copied: Mapping[int, bytes] | None = None,
        earlier: Mapping[int, bytes] | None = None,
    ) -> None:
        self._fd = fd
        self._copied = copied or {}
        self._since: dict[int, bytes] = {}  # the pages that were read from the running process
        self._earlier = earlier or {}
        self.used: set[int] = set()
        self.live: set[int] = set()
        self.changed: set[int] = set()

    def fresh(self) -> Memory:
        """The same copy, with no record of what was read."""
        return Memory(self._fd, self._copied, self._earlier)

    def steadily(self, read: Callable[[Memory], _Result]) -> _Result | None:
        """What `read` finds, if that held throughout the capture."""
        found = read(self)
        if self.changed and not self.live:
            before = Memory(self._fd, {**self._copied, **self._earlier})
            return found if read(before) == found and not before.live else None
        return None if self.live else found

    def traced(self, read: Callable[[], _Result]) -> tuple[_Result, Prints | None]:
        """What `read` finds, with a print of each page that it took here, unless they are many."""
        before, self.used = self.used, set()
        try:
            found, own = read(), self.used
        finally:
            self.used = before | self.used
        return found, {at: hash(self.page(at)) for at in own} if len(own) <= _MOST_PRINTS else None

    def holds(self, prints: Prints) -> bool:
        """Whether both copies have just those pages, which then count as read."""
        copied = self._copied
        if not (prints.keys() <= copied.keys() and prints.keys().isdisjoint(self._earlier)):
            return False
        if same := all(hash(copied[at]) == known for at, known in prints.items()):
            self.used.update(prints)
        return same

    def is_steady(self, address: int, size: int) -> bool:
        """Whether these bytes are the same in both copies."""
        for start in range(address - address % PAGE, address + size, PAGE):
            if start in self._earlier:
                part = slice(max(0, address - start), address + size - start)
                if self._earlier[start][part] != self.page(start)[part]:
                    return False
        return True

    def page(self, start: int) -> bytes:
        page = self._copied.get(start) or self._since.get(start)
        if page is None:
            page = read_now(self._fd, start, PAGE)
            if len(self._since) >= _MOST_PAGES:
                self._since.clear()
            self._since[start] = page
            self.live.add(start)
        self.used.add(start)
        return page

    def read(self, address: int, size: int) -> bytes:
        offset = address % PAGE
        start = address - offset
        if offset + size <= PAGE:
            data = self.page(start)[offset : offset + size]
            if start in self._earlier and self._earlier[start][offset : offset + size] != data:
                self.changed.add(address)
            return data
        if self._earlier and not self.is_steady(address, size):
            self.changed.add(address)
        pages = b"".join(self.page(at) for at in range(start, address + size, PAGE))
        return pages[offset : offset + size]

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        """Read fields that are described in the `struct` module's way."""
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def integer(self, address: int, size: int = 4, *, signed: bool = True) -> int:
        return int.from_bytes(self.read(address, size), "little", signed=signed)

    def pointer(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def string(self, address: int, limit: int = 256) -> str:
        data = b""
        while len(data) < limit and b"\0" not in data:
            at = address + len(data)
            data += self.read(at, min(limit - len(data), PAGE - at % PAGE))
        return data.partition(b"\0")[0].decode(errors="replace")


def read_now(fd: int, address: int, size: int) -> bytes:
    """Read straight from the running process, keeping nothing."""
    try:
        data = os.pread(fd, size, address)
    except (OSError, OverflowError):
        data = b""
    if len(data) != size:
        raise Unreadable(f"cannot read memory at {address:#x}")
    return data

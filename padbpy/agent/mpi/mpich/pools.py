"""MPICH's pools of objects: a static block, then blocks from the heap."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Callable

from padbpy.agent.memory import Memory, read_now
from padbpy.agent.mpi.findings import Untrusted
from padbpy.agent.mpi.mpich.layouts import Layout

_DIRECT, _INDIRECT = 2, 3  # the top two bits of a handle
_MOST_BLOCKS = 8192
_HEAD = struct.Struct("<IiQ")  # handle, references, and in a free object the next free one


class Pool:
    def __init__(self, memory: Memory, layout: Layout, address: int, kind: int, size: int) -> None:
        self._memory = memory
        self._kind = kind
        self._size = size
        table, blocks, objects, free, *identity, first, length = memory.unpack(layout.pool, address)
        self.used: int = objects - free
        each, rest = divmod(objects - length, blocks) if blocks > 0 else (0, 0)
        if objects and (identity != [kind, size] or rest or not 0 <= blocks <= _MOST_BLOCKS):
            raise Untrusted(f"the pool at {address:#x} is not as its layout has it")
        if not (0 <= free <= objects and 0 <= each <= 4096 and 0 <= length <= 4096):
            raise Untrusted(f"the pool at {address:#x} has {free} of {objects} objects free")
        starts = memory.unpack(f"<{blocks}Q", table) if objects and blocks else ()
        self._blocks: list[tuple[int, int]] = [(first, length), *((at, each) for at in starts)]

    def at(self, handle: int) -> int | None:
        """The address of the live object that has a handle."""
        if handle >> 30 == _DIRECT:
            block, index = 0, handle & 0x3FFFFFF
        elif handle >> 30 == _INDIRECT:
            block, index = 1 + (handle >> 12 & 0x3FFF), handle & 0xFFF
        else:
            return None
        if block >= len(self._blocks) or index >= self._blocks[block][1]:
            return None
        address = self._blocks[block][0] + index * self._size
        found, references, link = _HEAD.unpack(self._memory.read(address, _HEAD.size))
        return address if found == handle and references > 0 and not self.holds(link) else None

    def holds(self, address: int) -> bool:
        return not address & 7 and any(
            0 <= address - start < length * self._size and not (address - start) % self._size
            for start, length in self._blocks
        )

    def live(
        self, most: int, fd: int, counted: Callable[[bytes], bool] | None = None
    ) -> Iterator[tuple[int, bytes, bool]]:
        """The address and contents of each object in use, and whether it came from the memory.

        Slots after the first `most` are read from the running process instead, and a block of them
        is left out if `counted` has dealt with it as a whole. The pool counts its objects, so the
        search ends at the last and knows if it has missed one.
        """
        wanted, size = self.used, self._size
        for start, length in self._blocks:
            block = b""
            if counted and most < 0 and wanted >= length:
                block = read_now(fd, start, length * size)
                if counted(block):
                    wanted -= length
                    continue
            for offset in range(0, length * size, size):
                if not wanted:
                    return
                if (most := most - 1) >= 0:
                    data = self._memory.read(start + offset, size)
                else:
                    block = block or read_now(fd, start, length * size)
                    data = block[offset : offset + size]
                handle, references, link = _HEAD.unpack_from(data)
                if handle >> 26 & 15 != self._kind:
                    raise Untrusted(f"the object at {start + offset:#x} is in the wrong pool")
                # MPICH 5 frees a node's communicator with its one reference still counted.
                if references > 0 and (link & 7 or not self.holds(link)):
                    wanted -= 1
                    yield start + offset, data, most >= 0
        if wanted:
            raise Untrusted("a pool is not as full as it says")

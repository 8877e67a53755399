"""MPICH's pools of objects: a static block, and more blocks as they were needed."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, takewhile
from typing import Callable

from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.mpi.common import MOST_COUNTED, Untrusted
from padbpy.agent.mpi.mpich.layouts import PoolLayout
from padbpy.agent.mpi.mpich.library import COMM, Globals, kind_of, static_block

_DIRECT, _INDIRECT = 2, 3  # the top two bits of a handle
_MOST_BLOCKS, _LONGEST_BLOCK = 8192, 4096
_HEAD = struct.Struct("<IiQ")  # handle, references, and in a free object the next free one
# Every pool starts with its first free object, whether it has been used, its blocks and their
# number. Builds differ in what follows, up to the objects' kind.
_START = struct.Struct("<Qi4xQi")


def calibrate(state: Globals) -> PoolLayout | None:
    """From the pool of communicators. None if that has never been used, so it is empty."""
    marks = state.pools(COMM, state.comm_size)
    if not marks:
        raise Untrusted("the library's pool of communicators was not found")
    memory, mark = state.memory, marks[0]
    first, length = static_block(memory, mark)
    if not memory.integer(first):
        return None
    for kind in range(_START.size, 64, 4):
        _, used, table, blocks = memory.unpack(_START.format, mark - kind)
        if not (mark - kind) % 8 and used == 1 and bool(table) == (0 < blocks <= _MOST_BLOCKS):
            objects, free = memory.unpack("<ii", mark - 8)
            return PoolLayout(kind, kind >= _START.size + 8 and 0 <= free <= objects >= length)
    raise Untrusted("the library's pool of communicators has an unknown form")


class Pool:
    """`mark` is where it says its objects' kind."""

    def __init__(self, state: Globals, layout: PoolLayout, mark: int) -> None:
        memory = self._memory = state.memory
        self._fd = state.target.memory_fd
        self.address = mark - layout.kind
        self._first_free, used, table, blocks = memory.unpack(_START.format, self.address)
        self._kind, self._size = memory.unpack("<ii", mark)
        first, length = static_block(memory, mark)
        self._blocks: list[tuple[int, int]] = []
        self._in_use: int | None = None  # if it counts them
        self.has_been_used = bool(used)
        if not used:
            return
        if not (0 <= blocks <= _MOST_BLOCKS and 0 <= length <= _LONGEST_BLOCK and self._size >= 32):
            raise Untrusted(f"the pool at {self.address:#x} is not as its layout has it")
        starts = memory.unpack(f"<{blocks}Q", table) if blocks else ()
        if layout.counted:
            objects, free = memory.unpack("<ii", mark - 8)
            each, rest = divmod(objects - length, blocks or 1)
            if rest or not (0 <= free <= objects and 0 <= each <= _LONGEST_BLOCK * bool(blocks)):
                raise Untrusted(f"the pool at {self.address:#x} has {free} of {objects} free")
            self._in_use = objects - free
        elif starts:
            each = state.once(f"block {self._kind}", lambda: self._length(state, starts[0]))
        self._blocks = [(first, length), *((at, each) for at in starts)]

    @classmethod
    def every(cls, state: Globals, layout: PoolLayout, kind: int, size: int) -> list[Pool]:
        marks = state.pools(kind, size)
        if not marks:
            raise Untrusted(f"the library has no pool of {size}-byte objects, as its layout has")
        if any(state.memory.unpack("<ii", mark) != (kind, size) for mark in marks):
            raise Untrusted(f"a pool of {size}-byte objects is not as its layout has it")
        return [cls(state, layout, mark) for mark in marks]

    def _length(self, state: Globals, block: int) -> int:
        """A block's length is a power of two, and all its handles are written as it is made."""
        length = 1
        with suppress(Unreadable):
            while length < _LONGEST_BLOCK:
                handle = state.running.integer(block + length * self._size, signed=False)
                if (handle >> 30, kind_of(handle), handle & 0xFFF) != (
                    _INDIRECT,
                    self._kind,
                    length,
                ):
                    break
                length *= 2
        return length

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
        head = self._memory.read(address, _HEAD.size)
        return address if _HEAD.unpack(head)[0] == handle and self._is_live(address, head) else None

    def holds(self, address: int) -> bool:
        return not address & 7 and any(
            0 <= address - start < length * self._size and not (address - start) % self._size
            for start, length in self._blocks
        )

    def live(
        self, most: int, counted: Callable[[bytes], bool] | None = None
    ) -> Iterator[tuple[int, bytes, bool]]:
        """The address and contents of each object in use, and whether it came from the memory.

        Slots after the first `most` are read from the running process instead, and a block of them
        is left out if `counted` has dealt with it as a whole. A pool that counts its objects is
        searched up to the last, and knows if one was missed. Any other is searched up to the first
        slot that has never been used, as they are used in order.
        """
        size, counts = self._size, self._in_use is not None
        wanted = sum(length for _, length in self._blocks) if self._in_use is None else self._in_use
        if wanted > MOST_COUNTED:
            raise Untrusted(f"a pool has {wanted:,} objects")
        for start, length in self._blocks:
            block = read_now(self._fd, start, length * size) if most < 0 < wanted else b""
            if counted and block and wanted >= length and counted(block):
                wanted -= length
                continue
            for offset in range(0, length * size, size):
                if not wanted:
                    return
                if (most := most - 1) >= 0:
                    data = self._memory.read(start + offset, size)
                else:
                    block = block or read_now(self._fd, start, length * size)
                    data = block[offset : offset + size]
                if self._is_live(start + offset, data):
                    wanted -= 1
                    yield start + offset, data, most >= 0
                elif not counts and _is_new(data):
                    return
        if wanted and counts:
            raise Untrusted("a pool is not as full as it says")

    def used(self, most: int) -> Iterator[bytes]:
        """The contents of the first slots that have ever been used."""
        size = self._size
        slots = (at for start, n in self._blocks for at in range(start, start + n * size, size))
        contents = (self._memory.read(at, size) for at in islice(slots, most))
        return takewhile(lambda data: not _is_new(data), contents)

    def _is_live(self, address: int, data: bytes) -> bool:
        handle, references, link = _HEAD.unpack_from(data)
        if kind_of(handle) != self._kind:
            raise Untrusted(f"the object at {address:#x} is in the wrong pool")
        # Some builds free a node's communicator with its one reference still counted.
        return references > 0 and not (self.holds(link) and address in self._freed)

    @cached_property
    def _freed(self) -> set[int]:
        """The free objects that have ever been used, which come first in the list."""
        freed: set[int] = set()
        address = self._first_free
        while self.holds(address) and address not in freed:
            if _is_new(data := self._memory.read(address, self._size)):
                break
            freed.add(address)
            address = _HEAD.unpack_from(data)[2]
        return freed


def _is_new(data: bytes) -> bool:
    return data.count(0, _HEAD.size) == len(data) - _HEAD.size

"""The linked lists that a libfabric provider keeps near its endpoints. The search is bounded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import compress, islice
from typing import NamedTuple

from padbpy.agent.capture.memory import PAGE, Memory, Unreadable
from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.mpich.library import Globals

# What libfabric's ABI fixes: an object starts with its class, a context and a table of functions.
_ENDPOINT, _RECEIVE_CONTEXT, _SHARED_CONTEXT = 3, 5, 6
_RECEIVERS = (_ENDPOINT, _RECEIVE_CONTEXT, _SHARED_CONTEXT)
# How much is looked at, whatever the real size.
_OBJECT_BYTES, _ARRAY_BYTES, _BLOCK_BYTES = 20480, 16384, 2048
_LARGEST_COUNT = 0xFFFF
_MOST_OBJECTS, _MOST_ARRAYS, _MOST_BLOCKS = 32, 128, 2048


class Head(NamedTuple):
    """A pointer to a list's first link, and one to its last."""

    address: int
    ring: bool  # linked both ways, through the head
    counted: bool = False  # a count follows, as it does only for a peer's unexpected messages

    def links(self, memory: Memory, most: int) -> Iterator[int]:
        """Raises `Untrusted` unless the whole list is as it must be."""
        link, last = memory.unpack("<QQ", self.address)
        before = end = self.address if self.ring else 0
        for _ in range(most + 1):
            if link == end and before == last:
                return
            if link == end or (self.ring and memory.pointer(link + 8) != before):
                break
            yield link
            before, link = link, memory.pointer(link)
        raise Untrusted("a list of libfabric's is broken, or too long")


class Provider:
    """Looks at the running process, so what it finds is only a suggestion."""

    def __init__(self, state: Globals) -> None:
        self._state = state
        self._memory = state.running
        self._is_private = cache(state.is_private)  # by page

    @cached_property
    def endpoints(self) -> list[int]:
        """Those on which the MPI library receives."""
        state, found = self._state, dict[int, None]()
        for path in state.once("endpoints", self._paths):
            address = state.module.bias
            for offset in path:
                address = self._pointer(address + offset)
            if self._class(address) in (_ENDPOINT, _RECEIVE_CONTEXT):
                found[address] = None
        return list(found)

    def _paths(self) -> list[tuple[int, ...]]:
        """They are among its variables, or else in a block that one of those points to."""
        state = self._state
        blocks = {
            word: at - state.module.bias
            for at, word, _ in state.pairs()
            if self._may_follow(word) and not state.owns(word)
        }
        direct = [(at,) for word, at in blocks.items() if self._class(word) in _RECEIVERS]
        return [*direct] or [
            (at, place - block)
            for block, at in islice(blocks.items(), _MOST_BLOCKS)
            for place, word, _ in self._pointers(block, _BLOCK_BYTES)
            if self._class(word) in _RECEIVERS
        ]

    @cached_property
    def heads(self) -> list[Head]:
        """Of the lists that are not empty."""
        found: dict[Head, None] = {}
        for at, first, last in self._surroundings():
            if first != at and self._may_follow(last):
                if not self._pointer(last):
                    found[Head(at, False, 0 < self._pointer(at + 16) <= _LARGEST_COUNT)] = None
                elif self._pointer(last) == at == self._pointer(first + 8):
                    found[Head(at, ring=True)] = None
        return list(found)

    def _surroundings(self) -> Iterator[tuple[int, int, int]]:
        """The endpoints, their contexts, and a shared context's arrays of a list for each peer."""
        objects, arrays = list(self.endpoints), dict[int, None]()
        for address in islice(objects, _MOST_OBJECTS):  # which grows
            shared = self._class(address) == _SHARED_CONTEXT
            for at, word, following in self._pointers(address, _OBJECT_BYTES):
                yield at, word, following
                if self._class(word) in _RECEIVERS:
                    objects += [word] * (word not in objects)
                elif shared and not address <= word < address + _OBJECT_BYTES:
                    arrays[word] = None
        for address in islice(arrays, _MOST_ARRAYS):
            yield from self._pointers(address, _ARRAY_BYTES)

    def _pointers(self, start: int, size: int) -> Iterator[tuple[int, int, int]]:
        """Each word that may be followed: its place, itself and the next."""
        data = b""
        with suppress(Unreadable):
            while len(data) < size and self._may_follow(at := start + len(data)):
                data += self._memory.read(at, min(size - len(data), PAGE - at % PAGE))
        words = memoryview(data).cast("Q").tolist()
        for triple in compress(zip(range(start, start + size, 8), words, words[1:]), words):
            if self._may_follow(triple[1]):
                yield triple

    def _may_follow(self, word: int) -> bool:
        return word > 0xFFFF and not word & 7 and self._is_private(word - word % PAGE)

    def _pointer(self, address: int) -> int:
        try:
            return self._memory.pointer(address) if self._may_follow(address) else 0
        except Unreadable:
            return 0

    def _class(self, address: int) -> int | None:
        """If it is an object that receives. Its functions are a library's, and not on the heap."""
        if (kind := self._pointer(address)) not in _RECEIVERS:
            return None
        functions = self._state.target.maps.at(self._pointer(address + 16))
        return kind if functions and functions.path.startswith("/") else None

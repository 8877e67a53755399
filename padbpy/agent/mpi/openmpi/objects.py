"""Open MPI's objects and lists, read with suspicion.

Every object begins with a pointer to its class, which holds the name and size of its struct.
So each pointer that is followed can be checked, and a wrong layout does not get far.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from padbpy.agent.capture.memory import Memory, read_now
from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.openmpi.layout import FIELDS, Layout, Struct

CLASS_SIZE_AT = 56  # cls_sizeof in opal_class_t, which starts with cls_name in every build


class Types:
    """A layout, made ready for reading."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.records = {name: Struct(layout, name) for name in FIELDS if FIELDS[name]}


class Class(NamedTuple):
    name: str
    size: int


class Items(NamedTuple):
    """The addresses of a list's items, or of those at its two ends."""

    head: list[int]
    skipped: int
    tail: list[int]


class Objects:
    def __init__(self, memory: Memory, memory_fd: int, types: Types) -> None:
        self.memory = memory
        self.memory_fd = memory_fd
        self._types = types
        self.layout = types.layout
        self.records = types.records
        self._class_at = self.layout.offset("opal_object_t.cls")
        self._classes: dict[int, Class] = {}
        self.strayed = False  # something was read from the running process, past `memory`

    def running(self) -> Objects:
        """The same objects in the running process, for reads too many to be copied."""
        self.strayed = True
        return Objects(Memory(self.memory_fd), self.memory_fd, self._types)

    def words_now(self, address: int, count: int) -> tuple[int, ...]:
        self.strayed = True
        return struct.unpack(f"<{count}Q", read_now(self.memory_fd, address, 8 * count))

    def fields(self, struct: str, address: int) -> Any:
        record = self.records[struct]
        return record.parse(self.memory.read(address, record.size))

    def checked(self, struct: str, address: int) -> Any:
        self.expect(address, struct)
        return self.fields(struct, address)

    def expect(self, address: int, *names: str) -> Class:
        """The class of an object, which must be one of those named."""
        found = self.class_at(self.class_pointer(address))
        if found.name not in names:
            raise Untrusted(f"there is no {names[0]} at {address:#x}")
        return found

    def class_pointer(self, address: int) -> int:
        return self.memory.pointer(address + self._class_at)

    def class_at(self, address: int) -> Class:
        if address not in self._classes:
            name = self.memory.string(self.memory.pointer(address), 64)
            self._classes[address] = Class(name, self.memory.pointer(address + CLASS_SIZE_AT))
        return self._classes[address]

    def pointers(self, address: int, count: int) -> tuple[int, ...]:
        return self.memory.unpack(f"<{count}Q", address) if count else ()

    def items(self, address: int, head: int, tail: int = 0) -> Items:
        """Walk an opal_list_t: all of it, or only the first `head` and last `tail` items."""
        fields = self.fields("opal_list_t", address)
        if self.class_at(fields.cls).name != "opal_list_t":
            raise Untrusted(f"there is no list at {address:#x}")
        sentinel = address + self.layout.offset("opal_list_t.sentinel")
        if fields.length == 0 and fields.first == fields.last == sentinel:
            return Items([], 0, [])
        if fields.length <= head + tail:
            found, end = self._walk(sentinel, fields.first, fields.length, forward=True)
            if not found or end != sentinel or found[-1] != fields.last:
                raise Untrusted(f"the list at {address:#x} is not as long as it says")
            return Items(found, 0, [])
        first, _ = self._walk(sentinel, fields.first, head, forward=True)
        last, _ = self._walk(sentinel, fields.last, tail, forward=False)
        if fields.length >= 1 << 32 or not set(first).isdisjoint(last):
            raise Untrusted(f"the list at {address:#x} is not as long as it says")
        return Items(first, fields.length - head - tail, last[::-1])

    def ring(self, start: int, most: int) -> list[int]:
        """Walk list items that are joined in a circle, with no list to head them."""
        found = [start]
        at = self.fields("opal_list_item_t", start).next
        while True:
            links = self.fields("opal_list_item_t", at)
            if links.previous != found[-1]:
                raise Untrusted(f"a list loops or is broken at {at:#x}")
            if at == start:
                return found
            if len(found) >= most:
                raise Untrusted("too many messages have arrived out of order to count")
            found.append(at)
            at = links.next

    def _walk(self, sentinel: int, at: int, count: int, *, forward: bool) -> tuple[list[int], int]:
        # An item has one link back, so a walk that checks it cannot enter any item twice.
        found = []
        behind = sentinel
        for _ in range(count):
            links = self.fields("opal_list_item_t", at)
            ahead, back = (links.next, links.previous) if forward else (links.previous, links.next)
            if at == sentinel or back != behind:
                raise Untrusted(f"a list loops or is broken at {at:#x}")
            found.append(at)
            behind, at = at, ahead
        return found, at

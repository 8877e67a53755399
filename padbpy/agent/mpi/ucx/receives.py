"""A worker's receives: those that wait in its tag matcher, and those that a message is filling.

A receive that UCX has handed to the card stays in the matcher's queues, so it is found too.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.ucx.listing import Listing, Tags
from padbpy.agent.mpi.ucx.worker import (
    BUCKETS,
    CALLBACK,
    COMPLETED,
    OFFLOADED,
    RECEIVE,
    RELEASED,
    Blocks,
    Worker,
    aligned,
    bucket_of,
)

_EVERY_BIT = (1 << 64) - 1
# A mask is a few runs of ones, of which the communicator's is always there.
_MASK = re.compile(r"(?=.*1{8})(1+0+){0,3}1*")
_NOT_OFFLOADABLE = 0x800
_HARMLESS = RELEASED | CALLBACK | OFFLOADED | _NOT_OFFLOADABLE | 8 | -RECEIVE << 1
_QUEUE = struct.Struct("<QQ8x")  # the first link, and the last
_MOST_WALKED = 2048
_SAMPLES = 4
_OWNER, _AFTER_HEAD = 16, 24
_CLASSES = (0, 2, 7)  # of datatypes: contiguous, a list of pieces, and generic


class Receive(NamedTuple):
    word: int
    mask: int  # the bits of `word` that a message must match
    size: int | None  # of its buffer
    order: int | None  # its number among all that were posted. None once it is matched.
    owner: int  # what the MPI library gave as its user data, if it gave any
    pooled: bool  # or else the caller gave the room for it, as a blocking call does on its stack
    more: int = 0


class _Layout(NamedTuple):
    """Places in a receive's request."""

    link: int
    length: int
    worker: int
    match: int  # the word, the mask, the order, a callback, and the word of the matching message


# A receive describes its buffer, names its worker, leaves room for the card, and has its match word
# last. Builds differ in the length of the description, in whether the link comes before it or after
# the card's part, and in the words that they add for debugging.
_LAYOUTS = [
    _Layout(link, length, worker, worker + 80 + debugging)
    for worker in range(64, 160, 8)
    for link, length in ((_AFTER_HEAD, 48), (worker + 64, 40))
    for debugging in (0, 8, 16)
]


class Receives:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._memory = worker.memory

    def read(self, tags: Tags, stacks: Blocks) -> list[Receive]:
        worker, listing, found = self._worker, Listing(tags), []
        pooled, filling = worker.in_use(RECEIVE), self._being_filled(stacks)
        first = next(pooled, None)
        if not (first or filling or self._queues):
            return []
        layouts = self._calibrate(first[0] if first else min(filling, default=0))
        match, link = layouts[0].match, layouts[0].link
        unpack = struct.Struct(f"<{match}xQQ").unpack_from
        posted = {at - link for at in self._links[0]}
        missing = set(filter(worker.owns, posted))
        for start in sorted(filling | posted - missing):
            receive = self._receive(start, layouts)
            if listing.admits(receive.word, receive.mask):
                found.append(receive)
        for start, data in chain([first] if first else (), pooled):
            missing.discard(start)
            if listing.admits(*unpack(data)):
                worker.confirm(start, data)
                found.append(self._receive(start, layouts))
        if missing:
            raise Untrusted("a receive that is posted in UCX is not pending")
        found = [one._replace(more=more) for one, more in zip(found, listing.more)]
        return sorted(found, key=lambda one: _EVERY_BIT if one.order is None else one.order)

    def at(self, start: int) -> Receive:
        return self._receive(start, self._calibrate(start))

    def within(self, address: int, block: bytes) -> list[Receive]:
        starts = self._being_filled([(address, block)])
        links = [link for link in self._links[0] if 0 <= link - address < len(block)]
        if not (starts or links):
            return []
        layouts = self._calibrate(min(starts, default=0))
        starts.update(link - layouts[0].link for link in links)
        return [self._receive(start, layouts) for start in starts]

    def _being_filled(self, stacks: Blocks) -> set[int]:
        """A receive on a stack that has left the matcher is known only by naming its worker."""
        found = set()
        for address, block, at in aligned(stacks, struct.pack("<Q", self._worker.address)):
            for layout in _LAYOUTS:
                if (start := at - layout.worker) >= 0:
                    (flags,) = struct.unpack_from("<I", block, start + 4)
                    likely = flags & ~(_HARMLESS | COMPLETED) == RECEIVE
                    if likely and self._fits(address + start, layout, False, None):
                        found.add(address + start)
        return found

    @cached_property
    def _queues(self) -> list[tuple[int | None, int, int]]:
        """Each queue that is not empty: its bucket or None for the wildcards', and its two ends."""
        memory, wildcards = self._memory, self._worker.wildcards
        table = memory.pointer(wildcards + _QUEUE.size)
        ends = _QUEUE.iter_unpack(memory.read(table, BUCKETS * _QUEUE.size))
        found: list[tuple[int | None, int, int]] = [
            (bucket, first, last)
            for bucket, (first, last) in enumerate(ends)
            if last != table + bucket * _QUEUE.size
        ]
        first, last = memory.unpack(_QUEUE.format, wildcards)
        return found if last == wildcards else [*found, (None, first, last)]

    @cached_property
    def _links(self) -> tuple[dict[int, int | None], bool]:
        """The bucket of each posted receive by its link, and whether these are all.

        The newest of each queue is always there, since that is where a blocking call's is.
        """
        links = {last: bucket for bucket, _, last in self._queues}
        for bucket, link, last in self._queues:
            while link != last:
                if link in links:
                    raise Untrusted("a queue of UCX's is broken or loops")
                if len(links) >= _MOST_WALKED:
                    return links, False
                links[link] = bucket
                link = self._memory.pointer(link)
        return links, True

    def _calibrate(self, any_receive: int) -> list[_Layout]:
        """The layouts that the receives allow, which all have the match word in one place."""
        layouts = _LAYOUTS
        for bucket, _, link in islice(self._queues, _SAMPLES):
            layouts = [one for one in layouts if self._fits(link - one.link, one, True, bucket)]
        if not self._queues:
            layouts = [one for one in layouts if self._fits(any_receive, one, False, None)]
        if len({layout.match for layout in layouts}) != 1:
            raise Untrusted("a receive is in no form that UCX is known to use")
        return layouts

    def _fits(self, start: int, layout: _Layout, posted: bool, bucket: int | None) -> bool:
        with suppress(Unreadable):
            memory, worker = self._memory, self._worker
            if worker.flags(start) & ~_HARMLESS != RECEIVE:
                return False
            if memory.pointer(start + layout.worker) != worker.address:
                return False
            word, mask, order, arrived = memory.unpack("<3Q8xQ", start + layout.match)
            if not _MASK.fullmatch(f"{mask:b}"):
                return False
            if posted:
                due = bucket_of(word) if mask == _EVERY_BIT else None
                return bool(bucket == due and order < worker.posted())
            # The card says that it has matched a receive before it says with what.
            return not (word ^ arrived) & mask or bool(worker.flags(start) & OFFLOADED)
        return False

    def _receive(self, start: int, layouts: list[_Layout]) -> Receive:
        memory, layout, (links, whole) = self._memory, layouts[0], self._links
        word, mask, order = memory.unpack("<3Q", start + layout.match)
        due = bucket_of(word) if mask == _EVERY_BIT else None
        posted = start + layout.link in links
        fits = self._fits(start, layout, posted, links.get(start + layout.link))
        if not (posted or whole):  # so it may be further down its queue
            posted = self._fits(start, layout, True, due)
            fits |= posted
        if not fits:
            raise Untrusted(f"the UCX request at {start:#x} may be stale")
        sizes = set(self._sizes(start, layouts))
        size = sizes.pop() if len(sizes) == 1 else None
        owner, pooled = memory.pointer(start + _OWNER), self._worker.owns(start)
        return Receive(word, mask, size, order if posted else None, owner, pooled)

    def _sizes(self, start: int, layouts: list[_Layout]) -> Iterator[int]:
        """By each layout under which the description of the buffer makes sense."""
        for layout in layouts:
            kind, length, after = self._memory.unpack("<3Q", start + layout.length - 8)
            if layout.link == _AFTER_HEAD:  # a datatype, the length, and the kind of memory
                unit = kind >> 3 if kind & 7 == 0 else 1
                sound = kind & 7 in _CLASSES and unit and not length % unit and after & 0xFFF0 == 0
            else:  # a datatype's class, the length, and how much has been filled
                sound = kind & 0xFF in _CLASSES and after <= length
            if sound:
                yield length

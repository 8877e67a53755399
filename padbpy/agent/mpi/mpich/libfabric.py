"""MPICH's receives and unexpected messages, from a libfabric provider's own lists."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.capture.memory import Memory, Unreadable, read_now
from padbpy.agent.mpi.common import MOST_LISTED, Untrusted
from padbpy.agent.mpi.mpich.communicators import COLLECTIVE, Comm
from padbpy.agent.mpi.mpich.layouts import EntryForm, FabricLayout, Packing
from padbpy.agent.mpi.mpich.providers import Head, Provider
from padbpy.agent.mpi.mpich.queues import (
    ANY_SOURCE,
    ANY_TAG,
    RECEIVES,
    UNEXPECTED,
    Pending,
    QueueBuilder,
    world_rank,
)
from padbpy.agent.mpi.mpich.requests import Request, Requests
from padbpy.agent.mpi.waits import Frames

UNSPECIFIED = (1 << 64) - 1  # FI_ADDR_UNSPEC
_CONTEXT_BITS = 16  # or more. The bits that mark the library's own words are above those.
_TAGGED_RECEIVE = 0x408  # FI_TAGGED | FI_RECV
_HEADER = 4  # words before a link that are looked at
_IOVEC = 16
_MOST_LINKS, _MOST_PIECES = 2 * MOST_LISTED, 16


class _Entry(NamedTuple):
    link: int
    form: EntryForm
    packing: Packing
    owner: int  # the address of its request, if it has one
    context: int
    source: int | None  # a rank in the communicator, if the word has one
    tag: int


class FabricMessages:
    """A freed entry still points to a request, so only those in a whole list are taken."""

    def __init__(self, layout: FabricLayout, requests: Requests, builder: QueueBuilder) -> None:
        self._layout = layout
        self._requests = requests
        self._builder = builder
        self._communicators = builder.communicators
        self._state = builder.communicators.world.state
        self._provider = Provider(self._state)
        self._packings = [one for one in layout.packings if one.tag_limit == builder.tag_limit]
        self._ranks: dict[int, int | None] = {}  # by address
        self._known: _Entry | None = None  # any that has passed its checks

    def read(self, *, on_stacks: bool) -> tuple[bool, int]:
        """Adds those that are found. Says whether every request's was, and how many others were.

        `on_stacks` says that a blocking call has such another receive, with no request in a pool.
        """
        waiting = {request.address: request for request in self._requests.in_network[RECEIVES]}
        blocking, missing = 0, len(waiting)
        if missing <= MOST_LISTED and (waiting or on_stacks):
            for place, entry in enumerate(self._entries.values()):
                request = waiting.get(entry.owner)
                if request or (on_stacks and not self._requests.holds(entry.owner)):
                    with suppress(Untrusted, Unreadable):
                        self._builder.add(self._pending(entry, request)._replace(sequence=place))
                        self._known = entry
                        blocking += not request
                        missing -= bool(request)
        return not missing, blocking

    def read_unexpected(self) -> None:
        """Adds some, if the provider keeps them in the same entries as a receive that was read."""
        known, builder = self._known, self._builder
        if known is None or known.form.ring:
            return
        for head in self._provider.heads:
            with suppress(Untrusted, Unreadable):
                if head.ring or head.counted:
                    for pending in self._arrivals(head, known):
                        if pending.name not in builder.full:
                            builder.add(pending)

    def _arrivals(self, head: Head, known: _Entry) -> list[Pending]:
        state, packing, found = self._state, known.packing, []
        if not self._is_arrival(state.running, state.running.pointer(head.address), head, known):
            return []
        for link in head.links(state.memory, MOST_LISTED):
            if not self._is_arrival(state.memory, link, head, known):
                return []  # any link of a ring passes for its head, but its head for no entry
            word = state.memory.pointer(link + known.form.word) & ~packing.ignored
            context, source, tag = _split(packing, word, 0)
            comm = self._communicators.receiving(context)
            if comm and not tag >> self._builder.tag_limit.bit_length() + 1:
                peer = None if source is None else world_rank(comm, source)
                found.append(Pending(UNEXPECTED, context, comm, peer, tag, None))
        return found

    def _is_arrival(self, memory: Memory, link: int, head: Head, known: _Entry) -> bool:
        """It is from the known entry's block, to which its header points, and it has a tag."""
        state, size = self._state, known.form.mask // 8
        if not all(state.is_private(link + at) for at in (-8 * _HEADER, known.form.mask)):
            raise Untrusted("a list leads out of the heap")
        ours, theirs = (
            memory.unpack(f"<{_HEADER + size}Q", at - 8 * _HEADER) for at in (link, known.link)
        )
        pairs = list(zip(ours, theirs))
        return any(a == b and state.is_private(a) for a, b in pairs[:_HEADER]) and (
            head.counted
            or any(a & 0xFFFF == b & 0xFFFF == _TAGGED_RECEIVE for a, b in pairs[_HEADER:])
        )

    def decode(self, request: Request) -> Pending:
        if request.queue != RECEIVES or request.address not in self._entries:
            raise Untrusted("libfabric has the request in no list that is known")
        return self._pending(self._entries[request.address], request)

    def within(self, frames: Frames) -> Pending | None:
        """The receive of the blocking call that has these frames."""
        found = [
            entry
            for owner, entry in self._entries.items()
            if frames.low <= owner + self._layout.context < frames.high
        ]
        return self._pending(found[0], None) if len(found) == 1 else None

    @cached_property
    def _entries(self) -> dict[int, _Entry]:
        """By owner. One form must fit them all."""
        state = self._state
        # The entry of an unexpected message may have been a receive's, and still pass for it.
        heads = (
            [head for head in self._provider.heads if not head.counted] if self._packings else []
        )
        for form in state.library.entries:
            found = [e for head in heads if head.ring == form.ring for e in self._list(head, form)]
            if found:
                owners = {entry.owner: entry for entry in found}
                return owners if len(owners) == len(found) else {}
        return {}

    def _list(self, head: Head, form: EntryForm) -> list[_Entry]:
        """Nothing, unless it is a list of such entries."""
        state = self._state
        with suppress(Untrusted, Unreadable):
            if self._entry(state.running.pointer(head.address), form, running=True):
                entries = (self._entry(at, form) for at in head.links(state.memory, _MOST_LINKS))
                return [entry for entry in entries if entry.context >= 0]
        return []

    def _entry(self, link: int, form: EntryForm, *, running: bool = False) -> _Entry:
        """Its context is negative if it awaits the library's own answer to a send."""
        state = self._state
        if not all(state.is_private(link + at) for at in (0, form.context, form.mask)):
            raise Untrusted("a list leads out of the heap")
        memory = state.running if running else state.memory
        context, word, mask = (
            memory.pointer(link + at) for at in (form.context, form.word, form.mask)
        )
        owner = context - self._layout.context
        for packing in self._packings if state.is_private(context) else ():
            if match := _unpack(packing, word, mask):
                return _Entry(link, form, packing, owner, *match)
            if not mask and (word & ~packing.source) >> packing.context >> _CONTEXT_BITS:
                return _Entry(link, form, packing, owner, -1, None, 0)
        raise Untrusted("an entry has a mask that MPICH does not make")

    def _pending(self, entry: _Entry, request: Request | None) -> Pending:
        comm = self._communicators.receiving(entry.context)
        if request and request.comm:
            if self._requests.comm(request).receiving != entry.context & ~COLLECTIVE:
                raise Untrusted("an entry is not for its request's communicator")
        elif comm is None:
            raise Untrusted("an entry is for no communicator")
        size, form = self._size(entry), self._layout.request
        if request and form:  # the provider may have been given only the first part
            size = self._requests.size(request, form)
        if entry.source is not None:
            return self._builder.incoming(RECEIVES, entry.context, entry.source, entry.tag, size)
        if entry.form.source is None:
            raise Untrusted("an entry has no source")
        address = self._state.memory.pointer(entry.link + entry.form.source)
        if address == UNSPECIFIED:
            return self._builder.incoming(RECEIVES, entry.context, ANY_SOURCE, entry.tag, size)
        return Pending(RECEIVES, entry.context, comm, self._peer(address, comm), entry.tag, size)

    def _size(self, entry: _Entry) -> int | None:
        memory, form = self._state.memory, entry.form
        if form.size is None or form.pieces is None:
            return None
        pieces = memory.pointer(entry.link + form.pieces)
        if pieces > _MOST_PIECES:
            raise Untrusted(f"an entry has {pieces} pieces")
        return sum(
            memory.pointer(entry.link + form.size + _IOVEC * index) for index in range(pieces)
        )

    def _peer(self, address: int, comm: Comm | None) -> int | None:
        if address not in self._ranks:
            self._ranks[address] = self._world_rank(address)
        rank = self._ranks[address]
        if comm and rank is not None and rank not in comm.peers:
            raise Untrusted(f"an entry names rank {rank}, which {comm.name} does not have")
        return rank

    def _world_rank(self, address: int) -> int | None:
        """Further endpoints may number their peers in other ways."""
        state, table, size = self._state, self._layout.addresses, self._communicators.world.size
        if table is None or address >= size or len(self._provider.endpoints) != 1:
            return None
        first, wanted = state.address_table(size) + table.first, address.to_bytes(8, "little")
        # The addresses are in the ranks' order, except that each node's first may come earlier.
        for rank in sorted(range(size), key=lambda rank: abs(rank - address)):
            at = first + rank * table.stride
            if read_now(state.target.memory_fd, at, 8) == wanted == state.memory.read(at, 8):
                return rank
        return None


def field_of(word: int, mask: int) -> int:
    return (word & mask) // (mask & -mask)


def _unpack(packing: Packing, word: int, mask: int) -> tuple[int, int | None, int] | None:
    """The context, source and tag, if the mask is one that a receive can have."""
    tag, source = packing.tag, packing.source
    if word & mask or mask ^ packing.ignored not in (0, tag, source, tag | source):
        return None
    return _split(packing, word, mask)


def _split(packing: Packing, word: int, mask: int) -> tuple[int, int | None, int]:
    tag, source = packing.tag, packing.source
    rank = None if not source else ANY_SOURCE if mask & source else field_of(word, source)
    return (word & ~source) >> packing.context, rank, ANY_TAG if mask & tag else word & tag

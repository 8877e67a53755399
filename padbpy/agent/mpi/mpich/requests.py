"""The pending requests in MPICH's pools, and the messages of those that it matches itself."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import MOST_LISTED, Untrusted
from padbpy.agent.mpi.mpich.communicators import COLLECTIVE, Comm
from padbpy.agent.mpi.mpich.layouts import Field, Form, Layout
from padbpy.agent.mpi.mpich.library import DATATYPE, REQUEST, Globals, kind_of, predefined_size
from padbpy.agent.mpi.mpich.pools import Pool
from padbpy.agent.mpi.mpich.queues import (
    ANY_SOURCE,
    QUEUES,
    RECEIVES,
    SENDS,
    UNEXPECTED,
    Pending,
    QueueBuilder,
    world_rank,
)

SEND, RECEIVE = 1, 2  # kinds of request. A persistent one has another, and starts one of these.
# The flags in the state of a receive.
ARRIVING, IS_UNEXPECTED, PROBED, MATCHED, STARTED = 1, 4, 8, 0x40, 0x100
_MOST_COPIED = 2048

# Who matches a request: MPICH, a communicator of one process, or the network library.
Matcher = Literal["own", "alone", "network"]


class Request(NamedTuple):
    address: int
    data: bytes
    queue: str
    matcher: Matcher
    comm: int

    def pointer(self, offset: int) -> int:
        return _pointer(self.data, offset)


def _pointer(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")


def request_pools(state: Globals, layout: Layout) -> list[Pool]:
    return Pool.every(state, layout.pool, REQUEST, layout.request.size)


class Requests:
    """Adds what it can decode to `builder`, and notes which queues the network has a part of."""

    def __init__(self, layout: Layout, builder: QueueBuilder) -> None:
        self._communicators = builder.communicators
        self._state = self._communicators.world.state
        self._whole = layout
        self._layout = layout.request
        self._builder = builder
        self.pools = request_pools(self._state, layout)
        self.in_network: dict[str, list[Request]] = {RECEIVES: [], SENDS: []}
        self._routes: dict[Hashable, str] = {}
        self._floods: dict[Hashable, str | None] = {}  # None is the network's

    def read(self) -> None:
        builder = self._builder
        with builder.attempt(*QUEUES):
            for pool in self.pools:
                for address, data, copied in pool.live(_MOST_COPIED, self._count_block):
                    request = self.pending(address, data)
                    if request and request.queue not in builder.unknown:
                        try:
                            self._count(request, copied=copied)
                        except (Untrusted, Unreadable) as error:
                            builder.fail(error, request.queue)

    def pending(self, address: int, data: bytes) -> Request | None:
        layout = self._layout
        kind, remaining = layout.kind.of(data), layout.counter.of(data)
        if kind not in (SEND, RECEIVE):
            return None
        if (
            _pointer(data, layout.counter_pointer) != address + layout.counter.offset
            or remaining < 0
        ):
            raise Untrusted(f"the request at {address:#x} is not as its layout has it")
        comm = _pointer(data, layout.comm)
        if not remaining and (comm or kind == SEND or not self._may_have_arrived(data)):
            return None
        request = Request(address, data, SENDS if kind == SEND else RECEIVES, "own", comm)
        if layout.alone_receive and self._is_alone(comm):
            return request._replace(matcher="alone")
        if not layout.is_own(data):
            return None if self.is_partner(data) else request._replace(matcher="network")
        unexpected = kind == RECEIVE and not comm and self._has_no_receive(request)
        return request._replace(queue=UNEXPECTED) if unexpected else request

    def holds(self, address: int) -> bool:
        """Whether a request is there, be it live or free."""
        return any(pool.holds(address) for pool in self.pools)

    def is_partner(self, data: bytes) -> bool:
        """A receive from any source waits in the node's list, with a partner in the network's."""
        layout = self._layout
        receive = layout.kind.of(data) == RECEIVE
        return receive and layout.partner is not None and bool(_pointer(data, layout.partner))

    def _is_twin(self, request: Request) -> bool:
        """Where the network does no matching, MPICH lists both partners. This is the later one."""
        layout = self._layout
        if layout.partner is None or request.matcher != "own" or request.queue != RECEIVES:
            return False
        other = request.pointer(layout.partner)
        if not (other < request.address and self.holds(other)):
            return False
        data = self._state.memory.read(other, layout.size)
        return layout.is_own(data) and _pointer(data, layout.partner) == request.address

    def _may_have_arrived(self, data: bytes) -> bool:
        handle = int.from_bytes(data[:4], "little")
        permanent = handle >> 30 == 2 and handle & 0x3FFFFFF < self._layout.permanent
        return self._layout.completes_on_arrival and not permanent

    def _is_alone(self, address: int) -> bool:
        comm = self._communicators.by_address.get(address)
        return bool(comm and comm.finished and comm.alone)

    def _has_no_receive(self, request: Request) -> bool:
        """For one that names no communicator."""
        assert self._layout.posted
        return self._layout.posted.comm or self._flags(request) & (IS_UNEXPECTED | MATCHED) == (
            IS_UNEXPECTED
        )

    def _flags(self, request: Request) -> int:
        extension, state = self._layout.extension, self._layout.state
        if extension is None or state is None:
            return IS_UNEXPECTED * (request.queue == UNEXPECTED)
        at = request.pointer(extension) + state.offset
        if 0 <= at - request.address <= len(request.data) - state.size:  # so no page is added
            return Field(at - request.address, state.size).of(request.data)
        return self._state.memory.integer(at, state.size)

    def _count(self, request: Request, *, copied: bool) -> None:
        builder = self._builder
        if request.matcher == "network":
            if copied or len(self.in_network[request.queue]) <= MOST_LISTED:
                self.in_network[request.queue].append(request)
            else:
                self._floods[self._likeness.unpack(request.data)] = None
            return
        # A flood from one peer must not hide the only message from another.
        form = self.form(request)
        fields = (field.of(request.data) for field in (form.context, form.peer) if field)
        route = request.queue, request.comm, *fields
        if (name := self._routes.get(route, "")) in builder.full:
            builder.unlisted[name] += 1
            # Where only a request's state tells its queue, a block cannot be counted at once.
            if form.comm or request.queue == SENDS or self.form_of(RECEIVES).comm:
                self._floods[self._likeness.unpack(request.data)] = name
            return
        if (
            not copied
            and self._state.memory.read(request.address, len(request.data)) != request.data
        ):
            raise Untrusted("they changed while they were being read")
        pending = self.decode(request)
        builder.add(pending)
        self._routes[route] = pending.name

    @cached_property
    def _likeness(self) -> struct.Struct:
        """All that says whether a request is pending, and in which queue and on which route."""
        layout = self._layout
        fields = {Field(4, 4), layout.kind, layout.counter, Field(layout.comm, 8)}
        for form in (layout.posted, layout.unexpected, layout.send, layout.alone_receive):
            fields.update(filter(None, (form.context, form.peer) if form else ()))
        fields.update([layout.own.field] if layout.own else ())
        covered = {at for field in fields for at in range(field.offset, field.offset + field.size)}
        runs = groupby("s" if at in covered else "x" for at in range(layout.size))
        return struct.Struct("<" + "".join(f"{len(list(run))}{code}" for code, run in runs))

    def _count_block(self, block: bytes) -> bool:
        """Count a block at once, if each of its requests is like one that was only counted."""
        counts = Counter(self._likeness.iter_unpack(block)) if self._floods else None
        if not counts or not counts.keys() <= self._floods.keys():
            return False
        for likeness, count in counts.items():
            if name := self._floods[likeness]:
                self._builder.unlisted[name] += count
        return True

    def form_of(self, queue: str) -> Form:
        layout = self._layout
        forms = {RECEIVES: layout.posted, SENDS: layout.send, UNEXPECTED: layout.unexpected}
        return forms[queue] or Form()

    def form(self, request: Request) -> Form:
        layout = self._layout
        if request.matcher == "own":
            return self.form_of(request.queue)
        return (layout.alone_send if request.queue == SENDS else layout.alone_receive) or Form()

    def decode(self, request: Request) -> Pending:
        """One that no network library matches."""
        form, data = self.form(request), request.data
        if not (form.context and form.tag and (form.peer or request.matcher == "alone")):
            raise Untrusted(
                f"{self._whole.vendor} keeps no peer or tag for a send within a node, and one is"
                " pending: look in its receiver's unexpected messages"
            )
        context, tag = self.context(request, form), form.tag.of(data)
        peer = form.peer.of(data) if form.peer else 0
        link = None
        if form.next is not None:
            following = request.pointer(form.next)
            link = request.address, following and following - form.link
        if request.queue == SENDS:
            comm, size = self.comm(request), self.size(request, form)
            return Pending(SENDS, context, comm, world_rank(comm, peer), tag, size, link=link)
        flags = self._checked_flags(request) if request.matcher == "own" else 0
        # A receive that takes over a message while it arrives has that message's size at first.
        taken_over = request.queue == RECEIVES and flags & ARRIVING
        pending = self._builder.incoming(
            request.queue, context, peer, tag, None if taken_over else self.size(request, form)
        )
        pending = pending._replace(twin=peer == ANY_SOURCE and self._is_twin(request))
        listed = request.queue == UNEXPECTED or not flags & (STARTED | MATCHED)
        return pending._replace(link=link) if listed else pending

    def _checked_flags(self, request: Request) -> int:
        flags = self._flags(request)
        unmatched = flags & (IS_UNEXPECTED | PROBED | MATCHED) == IS_UNEXPECTED
        if (unmatched != (request.queue == UNEXPECTED) and not flags & PROBED) or flags >> 16:
            raise Untrusted(f"the request at {request.address:#x} may be stale")
        if flags & (MATCHED | STARTED) == MATCHED:  # so another request stands for the receive
            raise Untrusted("a receive is being matched")
        return flags

    def context(self, request: Request, form: Form) -> int:
        assert form.context
        context = form.context.of(request.data) % (1 << 8 * form.context.size)
        if form.comm or request.comm:
            comm = self.comm(request)
            if context & ~COLLECTIVE != (
                comm.sending if request.queue == SENDS else comm.receiving
            ):
                raise Untrusted(f"the request at {request.address:#x} may be stale")
        return context

    def comm(self, request: Request) -> Comm:
        if request.comm not in self._communicators.by_address:
            raise Untrusted("a request is on no live communicator, so it may be stale")
        return self._communicators.by_address[request.comm]

    def size(self, request: Request, form: Form) -> int | None:
        if form.count is None:
            return None
        count = form.count.of(request.data)
        if form.datatype is None:
            return count
        handle = form.datatype.of(request.data) & 0xFFFFFFFF
        if (size := predefined_size(handle)) is not None:
            return count * size
        if kind_of(handle) == DATATYPE and (address := self._datatypes.at(handle)):
            field = self._whole.datatype_bytes
            return count * self._state.memory.integer(address + field.offset, field.size)
        if not count:  # which allows MPI_DATATYPE_NULL
            return 0
        raise Untrusted("a request has no live datatype, so it may be stale")

    @cached_property
    def _datatypes(self) -> Pool:
        return Pool.every(self._state, self._whole.pool, DATATYPE, self._whole.datatype_size)[0]

    def incomplete(self, handles: Sequence[int]) -> list[int]:
        """The addresses of the requests that a wait for these handles still needs."""
        layout, memory, addresses = self._layout, self._state.memory, []
        for handle in handles:
            if kind_of(handle) == REQUEST and handle >> 30 < 2:
                continue  # MPI_REQUEST_NULL, or one of the shared requests that are always complete
            if (address := self.pools[0].at(handle)) is None:
                raise Untrusted(f"{handle:#x} is not a live request")
            if memory.integer(address + layout.kind.offset) in layout.persistent_kinds:
                address = memory.pointer(address + layout.started)
            if address and memory.integer(memory.pointer(address + layout.counter_pointer)):
                addresses.append(address)
        return addresses

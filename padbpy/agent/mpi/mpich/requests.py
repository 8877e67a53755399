"""The pending requests in MPICH's pools, whichever transport each belongs to."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.findings import Untrusted
from padbpy.agent.mpi.mpich.communicators import COLLECTIVE, Comm, Communicators
from padbpy.agent.mpi.mpich.library import DATATYPE, REQUEST, Globals, Pool
from padbpy.agent.mpi.mpich.messages import (
    MOST_COUNTED,
    RECEIVES,
    SENDS,
    UNEXPECTED,
    Pending,
    QueueBuilder,
)
from padbpy.agent.mpi.mpich.ucx import Ucx

# A persistent request has a kind of its own, and starts one of these.
_SEND, _RECEIVE = 1, 2
_POOLS = 64
_MOST_COPIED = 2048
_COUNTER = 24  # of the steps that remain
_HEAD = struct.Struct("<8xi4xQi")  # kind, the counter's address, the counter
_POINTER = struct.Struct("<Q")
# MPICH 5 does its own matching within a node, on "active messages". Of such a request:
_TRANSPORT = struct.Struct("<240xQi")  # its partner, and whether it is one
_ACTIVE = struct.Struct("<48xii400xQ16xqIxxxxi")  # source, tag, extension, count, type, context
# Its references and kind, counter, communicator, source, whether it is one, and context.
_LIKENESS = struct.Struct("<4xq12xi4xQ8xi196xi244xi20x")
_MATCHED_TO, _STATE = 32, 232  # in the extension
_ARRIVING, _UNEXPECTED, _PROBED, _MATCHED, _STARTED = 1, 4, 8, 0x40, 0x100


class Request(NamedTuple):
    address: int
    data: bytes
    queue: str
    comm: int
    active_message: bool


class Requests:
    def __init__(
        self, state: Globals, communicators: Communicators, ucx: Ucx | None, tally: QueueBuilder
    ) -> None:
        self._state = state
        self._layout = state.layout
        self._communicators = communicators
        self._ucx = ucx
        self._tally = tally
        self._alone = {at for at, comm in communicators.by_address.items() if comm.alone}
        self._routes: dict[Hashable, str] = {}
        self._floods: dict[Hashable, str] = {}

    def read(self) -> None:
        state, layout, tally = self._state, self._layout, self._tally
        first = state.pool(REQUEST, layout.request_size)
        for address in range(first, first + _POOLS * layout.pool_size, layout.pool_size):
            pool = Pool(state.memory, layout, address, REQUEST, layout.request_size)
            if pool.used > MOST_COUNTED:
                raise Untrusted(f"there are {pool.used:,} requests")
            for at, data, copied in pool.live(_MOST_COPIED, state.fd, self._count_block):
                request = self.pending(at, data)
                if request and request.queue not in tally.unknown:
                    try:
                        self._count(request, copied=copied)
                    except (Untrusted, Unreadable) as error:
                        tally.fail(error, request.queue)

    def pending(self, address: int, data: bytes) -> Request | None:
        kind, counter, remaining = _HEAD.unpack_from(data)
        if kind not in (_SEND, _RECEIVE):
            return None
        if counter != address + _COUNTER or remaining < 0:
            raise Untrusted(f"the request at {address:#x} is not as its layout has it")
        partner, active = _TRANSPORT.unpack_from(data) if self._layout.major > 4 else (0, 0)
        # A receive from any source waits in the node's list, with a partner in the network's.
        if not remaining or (partner and not active):
            return None
        (comm,) = _POINTER.unpack_from(data, self._layout.request_comm)
        queue = SENDS if kind == _SEND else UNEXPECTED if active and not comm else RECEIVES
        return Request(address, data, queue, comm, bool(active))

    def _count(self, request: Request, *, copied: bool) -> None:
        # A flood to one peer must not hide the only request for another.
        route = request.queue, request.comm, self._route(request, copied=copied)
        name = self._routes.get(route, "")
        if name in self._tally.full:
            self._tally.unlisted[name] += 1
            if request.active_message:
                self._floods[_LIKENESS.unpack(request.data)] = name
            return
        if (
            not copied
            and self._state.memory.read(request.address, len(request.data)) != request.data
        ):
            raise Untrusted("they changed while they were being read")
        if pending := self.decode(request):
            self._tally.add(pending)
            self._routes[route] = pending.name

    def _count_block(self, block: bytes) -> bool:
        """Count a block at once, if each of its requests is like one that was only counted."""
        counts = Counter(_LIKENESS.iter_unpack(block)) if self._floods else None
        if not counts or not counts.keys() <= self._floods.keys():
            return False
        for likeness, count in counts.items():
            self._tally.unlisted[self._floods[likeness]] += count
        return True

    def decode(self, request: Request) -> Pending | None:
        """None is the library's traffic for a window or a connection."""
        if request.active_message:
            return self._within_node(request)
        if request.comm in self._alone:
            return self._to_itself(request)
        return self._ucx_send(request) if request.queue == SENDS else self._ucx_receive(request)

    def _route(self, request: Request, *, copied: bool) -> Hashable:
        if request.active_message:
            source, *_, context = _ACTIVE.unpack_from(request.data)
            return source, context
        if request.comm in self._alone:
            return None
        ucx, handle = self._handle(request)
        return ucx.route(handle, send=request.queue == SENDS, copied=copied)

    def _handle(self, request: Request) -> tuple[Ucx, int]:
        if self._ucx is None:
            raise Untrusted("one is kept by the network library")
        return self._ucx, _POINTER.unpack_from(request.data, self._layout.request_device)[0]

    def _ucx_receive(self, request: Request) -> Pending | None:
        ucx, handle = self._handle(request)
        match, size, sequence = ucx.receive(handle, request.address)
        if match.internal:
            return None
        pending = self._tally.incoming(RECEIVES, match.context, match.source, match.tag, size)
        return pending._replace(sequence=sequence)

    def _ucx_send(self, request: Request) -> Pending | None:
        ucx, handle = self._handle(request)
        match, size, endpoint = ucx.send(handle, request.address)
        if match.internal:
            return None
        peer = ucx.world_rank(endpoint)
        if peer is None and not self._communicators.foreign:
            raise Untrusted("a send is on an endpoint that is no rank's first")
        if request.comm:  # which MPICH 4 does not record
            comm: Comm | None = self._comm(request)
            if comm and (comm.sending, comm.rank) != (match.context & ~COLLECTIVE, match.source):
                raise Untrusted(f"the request at {request.address:#x} may be stale")
        else:
            comm = self._communicators.sending(match.context, match.source, peer)
        return Pending(SENDS, match.context, comm, peer, match.tag, size, peer or 0)

    def _to_itself(self, request: Request) -> Pending:
        """A communicator of one has its own lists, and a send waits there however small it is."""
        comm = self._comm(request)
        count, datatype, tag, context = struct.unpack_from(
            "<8xqIii", request.data, self._layout.request_device
        )
        if context != comm.sending:
            raise Untrusted(f"the request at {request.address:#x} may be stale")
        size = count * self._type_size(datatype)
        link = self._link(request)
        return Pending(request.queue, context, comm, self._state.rank, tag, size, link=link)

    def _within_node(self, request: Request) -> Pending:
        if request.queue == SENDS:
            # A small one leaves its slot's old peer and size in place, and looks like a large one.
            raise Untrusted(
                "MPICH 5 keeps no peer or tag for a send within a node, and one is pending:"
                " look in its receiver's unexpected messages"
            )
        memory = self._state.memory
        source, tag, extension, count, datatype, context = _ACTIVE.unpack_from(request.data)
        flags = memory.pointer(extension + _STATE)
        if request.queue == UNEXPECTED:
            sound = flags & (_UNEXPECTED | _PROBED | _MATCHED) == _UNEXPECTED
        else:
            sound = context & ~COLLECTIVE == self._comm(request).receiving
        if not sound or flags >= 2 * _STARTED:
            raise Untrusted(f"the request at {request.address:#x} may be stale")
        if flags & _MATCHED and memory.pointer(extension + _MATCHED_TO):
            raise Untrusted("a receive is being matched")
        # A receive that takes over a message while it arrives has that message's size at first.
        taken_over = request.queue == RECEIVES and flags & _ARRIVING
        size = None if taken_over else count * self._type_size(datatype)
        pending = self._tally.incoming(request.queue, context, source, tag, size)
        listed = request.queue == UNEXPECTED or not flags & _STARTED
        return pending._replace(link=self._link(request)) if listed else pending

    def _link(self, request: Request) -> tuple[int, int]:
        return request.address, _POINTER.unpack_from(request.data, self._layout.request_next)[0]

    def _comm(self, request: Request) -> Comm:
        if request.comm not in self._communicators.by_address:
            raise Untrusted("a request is on no live communicator, so it may be stale")
        return self._communicators.by_address[request.comm]

    def _type_size(self, handle: int) -> int:
        if handle >> 26 & 15 == DATATYPE:
            if handle >> 30 == 1:  # a predefined type has its size in its handle
                return handle >> 8 & 0xFF
            if address := self._datatypes.at(handle):
                return self._state.memory.integer(address + 8, 8)
        raise Untrusted("a request has no live datatype, so it may be stale")

    @cached_property
    def _datatypes(self) -> Pool:
        state, size = self._state, self._layout.datatype_size
        return Pool(state.memory, self._layout, state.pool(DATATYPE, size), DATATYPE, size)

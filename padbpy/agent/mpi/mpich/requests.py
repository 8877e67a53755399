"""MPICH's pending requests and unmatched messages, whether it keeps them or UCX does."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.mpi.common import MOST_COUNTED, MOST_LISTED, Findings, Untrusted, check_size
from padbpy.agent.mpi.mpich.communicators import COLLECTIVE, Comm, Communicators
from padbpy.agent.mpi.mpich.library import DATATYPE, REQUEST, Globals, Pool
from padbpy.agent.mpi.ucx import Receive, Send, Tags, Ucx, Worker
from padbpy.model.queues import Message, Wildcard

_QUEUES = RECEIVES, SENDS, UNEXPECTED = "receives", "sends", "unexpected"
_ANY_SOURCE, _ANY_TAG = -2, -1


class _Pending(NamedTuple):
    queue: str
    context: int
    comm: Comm | None
    peer: int | Wildcard | None  # a world rank
    tag: int
    size: int | None
    sequence: int = 0
    link: tuple[int, int] | None = None  # in a list of requests: its own address, and the next

    @property
    def name(self) -> str:
        """As in `Queues.totals`."""
        return f"collective.{self.queue}" if self.context & COLLECTIVE else self.queue


class QueueBuilder:
    """Checks each message, and at the end adds the queues that did not fail to `findings`."""

    def __init__(self, state: Globals, communicators: Communicators, findings: Findings) -> None:
        self._state = state
        self._communicators = communicators
        self._findings = findings
        self._listed: dict[str, list[_Pending]] = {
            prefix + queue: [] for queue in _QUEUES for prefix in ("", "collective.")
        }
        self.unlisted: Counter[str] = Counter()
        self.full: set[str] = set()
        self.unknown: set[str] = set()

    def fail(self, error: Exception, *queues: str) -> None:
        names = [queue for queue in queues if queue not in self.unknown]
        self.unknown.update(names)
        if names:
            what = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
            what = what.replace(UNEXPECTED, "unexpected messages")
            self._findings.explain(f"{what} are unknown: {error}")

    @contextmanager
    def attempt(self, *queues: str) -> Iterator[None]:
        try:
            yield
        except (Untrusted, Unreadable) as error:
            self.fail(error, *queues)

    def incoming(
        self, queue: str, context: int, source: int, tag: int, size: int | None
    ) -> _Pending:
        comm = self._communicators.receiving(context)
        peer: int | Wildcard | None = None
        if queue == UNEXPECTED and min(source, tag) < 0:
            raise Untrusted("a message that has arrived has a wildcard")
        if source == _ANY_SOURCE:
            peer = "any"
        elif comm and not 0 <= source < len(comm.peers):
            raise Untrusted(f"a message names rank {source}, which {comm.name} does not have")
        elif comm:
            peer = comm.peers[source]
        return _Pending(queue, context, comm, peer, tag, size)

    def add(self, pending: _Pending) -> None:
        check_size(pending.size)
        # The library's own tags have the bit above the program's limit.
        limit = self._state.tag_limit
        if (
            not _ANY_TAG
            <= pending.tag
            <= (2 * limit + 1 if pending.context & COLLECTIVE else limit)
        ):
            raise Untrusted(f"a message claims to have the tag {pending.tag}")
        listed = self._listed[pending.name]
        listed.append(pending)
        if len(listed) >= MOST_LISTED:
            self.full.add(pending.name)

    def finish(self) -> None:
        for queue in _QUEUES:
            if queue not in self.unknown:
                with self.attempt(queue):
                    names = queue, f"collective.{queue}"
                    links = dict(p.link for name in names for p in self._listed[name] if p.link)
                    whole = not any(self.unlisted[name] for name in names)
                    if whole and not set(links.values()) <= {0, *links}:
                        raise Untrusted("a list of requests leads to one that is not pending")
                    found = {name: self._in_order(name, _places(links)) for name in names}
                    for name, messages in found.items():
                        self._findings.add(name, messages, self.unlisted[name])

    def _in_order(self, name: str, places: dict[int, int]) -> list[Message]:
        listed = self._listed[name]
        order = self._communicators.order

        def key(pair: tuple[_Pending, Message]) -> tuple[int, bool, int]:
            pending, message = pair
            comm = len(order) if message.communicator_id is None else order[message.communicator_id]
            link = pending.link
            return comm, link is None, places[link[0]] if link else pending.sequence

        pairs = sorted(zip(listed, map(self.message, listed)), key=key)
        return [message for _, message in pairs]

    def message(self, pending: _Pending) -> Message:
        tag: int | Wildcard = "any" if pending.tag == _ANY_TAG else pending.tag
        owner = pending.comm and self._communicators.owner(pending.comm)
        if owner is None:
            self._findings.explain(
                "a message is for a communicator that the rank has freed or not yet made"
            )
            return Message(None, pending.peer, tag, pending.size)
        return Message(owner.name, pending.peer, tag, pending.size, owner.id)


def _places(links: dict[int, int]) -> dict[int, int]:
    """The position of each item along its list, given the item after each."""
    places: dict[int, int] = {}
    followers = set(links.values())
    for item in (item for item in links if item not in followers):
        while item in links:
            if item in places:
                raise Untrusted("a list of requests loops")
            places[item] = len(places)
            item = links[item]
    if len(places) != len(links):
        raise Untrusted("a list of requests loops")
    return places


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
# In a match word: the bits for collectives and for protocols, and those above the tag.
_TAGS = Tags(kind=COLLECTIVE << 48 | 3 << 30, route=-1 << 30)


class _Match(NamedTuple):
    """What MPICH packs into UCX's 64-bit tag."""

    context: int
    source: int  # the sender's rank in the communicator
    tag: int
    internal: bool  # one-sided traffic, or a connection being made


def open_ucx(workers: list[Worker]) -> Ucx:
    if not workers:
        raise Untrusted("they are kept by libfabric, or by a build of UCX that is not read")
    return Ucx(workers, _TAGS)


class _Request(NamedTuple):
    address: int
    data: bytes
    queue: str
    comm: int
    active_message: bool


class Requests:
    """Decodes what is pending, and adds it to `builder`."""

    def __init__(
        self, state: Globals, communicators: Communicators, ucx: Ucx | None, builder: QueueBuilder
    ) -> None:
        self._state = state
        self._layout = state.layout
        self._communicators = communicators
        self._ucx = ucx
        self._builder = builder
        self._alone = {at for at, comm in communicators.by_address.items() if comm.alone}
        self._routes: dict[Hashable, str] = {}
        self._floods: dict[Hashable, str] = {}
        self._ranks: dict[int, int | None] = {}  # by endpoint

    def read(self) -> None:
        with self._builder.attempt(*_QUEUES):
            self._read_pools()
        if self._ucx:
            self._read_ucx(self._ucx)

    def _read_pools(self) -> None:
        state, layout, builder = self._state, self._layout, self._builder
        first = state.pool(REQUEST, layout.request_size)
        for address in range(first, first + _POOLS * layout.pool_size, layout.pool_size):
            pool = Pool(state, REQUEST, layout.request_size, address)
            if pool.used > MOST_COUNTED:
                raise Untrusted(f"there are {pool.used:,} requests")
            for at, data, copied in pool.live(_MOST_COPIED, self._count_block):
                request = self.pending(at, data)
                if request and request.queue not in builder.unknown and not self._in_ucx(request):
                    try:
                        self._count(request, copied=copied)
                    except (Untrusted, Unreadable) as error:
                        builder.fail(error, request.queue)

    def _in_ucx(self, request: _Request) -> bool:
        return bool(self._ucx) and not (request.active_message or request.comm in self._alone)

    def _read_ucx(self, ucx: Ucx) -> None:
        builder = self._builder
        with builder.attempt(RECEIVES):
            for receive in ucx.receives():
                # MPICH 5's receive from any source has been read from the node's list.
                if self._layout.major == 4 or not self._is_partner(receive.owner):
                    self._add(self._ucx_receive(receive), receive.more)
        with builder.attempt(SENDS):
            for send in ucx.sends():
                self._add(self._ucx_send(send), send.more)
        with builder.attempt(UNEXPECTED):
            for place, (word, size, more) in enumerate(ucx.unexpected()):
                context, source, tag, internal = self._match(word)
                if not internal:
                    pending = builder.incoming(UNEXPECTED, context, source, tag, size)
                    self._add(pending._replace(sequence=place), more)

    def _is_partner(self, request: int) -> bool:
        return bool(self._state.memory.unpack(_TRANSPORT.format, request)[0])

    def _add(self, pending: _Pending | None, more: int) -> None:
        if pending:
            self._builder.add(pending)
            self._builder.unlisted[pending.name] += more

    def pending(self, address: int, data: bytes) -> _Request | None:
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
        return _Request(address, data, queue, comm, bool(active))

    def _count(self, request: _Request, *, copied: bool) -> None:
        # A flood to one peer must not hide the only request for another.
        route = request.queue, request.comm, self._route(request)
        name = self._routes.get(route, "")
        if name in self._builder.full:
            self._builder.unlisted[name] += 1
            if request.active_message:
                self._floods[_LIKENESS.unpack(request.data)] = name
            return
        if (
            not copied
            and self._state.memory.read(request.address, len(request.data)) != request.data
        ):
            raise Untrusted("they changed while they were being read")
        if pending := self.decode(request):
            self._builder.add(pending)
            self._routes[route] = pending.name

    def _count_block(self, block: bytes) -> bool:
        """Count a block at once, if each of its requests is like one that was only counted."""
        counts = Counter(_LIKENESS.iter_unpack(block)) if self._floods else None
        if not counts or not counts.keys() <= self._floods.keys():
            return False
        for likeness, count in counts.items():
            self._builder.unlisted[self._floods[likeness]] += count
        return True

    def decode(self, request: _Request) -> _Pending | None:
        """None is the library's traffic for a window or a connection."""
        if request.active_message:
            return self._within_node(request)
        if request.comm in self._alone:
            return self._to_itself(request)
        if self._ucx is None:
            raise Untrusted("one is kept by the network library")
        (handle,) = _POINTER.unpack_from(request.data, self._layout.request_device)
        found = self._ucx.request(handle)
        if found is None or found.owner != request.address:
            raise Untrusted(f"the request at {request.address:#x} may be stale")
        return self._ucx_send(found) if isinstance(found, Send) else self._ucx_receive(found)

    def _route(self, request: _Request) -> Hashable:
        """A cheap value that requests share if they are for one communicator and peer."""
        if not request.active_message:
            return None
        source, *_, context = _ACTIVE.unpack_from(request.data)
        return source, context

    def _ucx_receive(self, receive: Receive) -> _Pending | None:
        context, source, tag, internal = self._match(receive.word, receive.mask)
        if internal:
            return None
        pending = self._builder.incoming(RECEIVES, context, source, tag, receive.size)
        return pending._replace(sequence=receive.order or 0)

    def _ucx_send(self, send: Send) -> _Pending | None:
        word, size, endpoint, owner, _ = send
        if word is None:
            raise Untrusted("a large send is being transferred, and UCX no longer has its tag")
        match = self._match(word)
        if match.internal:
            return None
        peer = self._world_rank(endpoint)
        if peer is None and not self._communicators.foreign:
            raise Untrusted("a send is on an endpoint that is no rank's first")
        request = self.pending(owner, self._state.memory.read(owner, self._layout.request_size))
        if request is None:
            raise Untrusted(f"the request at {owner:#x} may be stale")
        if request.comm:  # which MPICH 4 does not record
            comm: Comm | None = self._comm(request)
            if comm and (comm.sending, comm.rank) != (match.context & ~COLLECTIVE, match.source):
                raise Untrusted(f"the request at {request.address:#x} may be stale")
        else:
            comm = self._communicators.sending(match.context, match.source, peer)
        return _Pending(SENDS, match.context, comm, peer, match.tag, size, peer or 0)

    def _match(self, word: int, mask: int = -1) -> _Match:
        # Above the tag, MPICH 5 has two bits for its protocols, and MPICH 4 two for errors.
        return _Match(
            word >> 48,
            word >> 32 & 0xFFFF if mask >> 32 & 1 else _ANY_SOURCE,
            word & 2 * self._state.tag_limit + 1 if mask & 1 else _ANY_TAG,
            self._layout.major > 4 and bool(word >> 30 & 3),
        )

    def _world_rank(self, endpoint: int) -> int | None:
        """Whose endpoint it is. An entry can take 32 KB, so only the one that fits is copied."""
        if endpoint not in self._ranks:
            state, layout = self._state, self._layout
            table = state.memory.pointer(state.address_manager() + 16)  # MPI_COMM_WORLD's
            wanted = endpoint.to_bytes(8, "little")
            self._ranks[endpoint] = None
            for rank in range(state.size):
                entry = table + layout.table_entries + rank * layout.table_entry_size
                if read_now(state.fd, entry, 8) == wanted == state.memory.read(entry, 8):
                    self._ranks[endpoint] = rank
                    break
        return self._ranks[endpoint]

    def _to_itself(self, request: _Request) -> _Pending:
        """A communicator of one has its own lists, and a send waits there however small it is."""
        comm = self._comm(request)
        count, datatype, tag, context = struct.unpack_from(
            "<8xqIii", request.data, self._layout.request_device
        )
        if context != comm.sending:
            raise Untrusted(f"the request at {request.address:#x} may be stale")
        size = count * self._type_size(datatype)
        link = self._link(request)
        return _Pending(request.queue, context, comm, self._state.rank, tag, size, link=link)

    def _within_node(self, request: _Request) -> _Pending:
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
        pending = self._builder.incoming(request.queue, context, source, tag, size)
        listed = request.queue == UNEXPECTED or not flags & _STARTED
        return pending._replace(link=self._link(request)) if listed else pending

    def _link(self, request: _Request) -> tuple[int, int]:
        return request.address, _POINTER.unpack_from(request.data, self._layout.request_next)[0]

    def _comm(self, request: _Request) -> Comm:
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
        return Pool(self._state, DATATYPE, self._layout.datatype_size)

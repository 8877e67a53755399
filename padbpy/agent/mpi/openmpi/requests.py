"""Pending sends, receives and probes."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Callable

from padbpy.agent.capture.memory import read_now
from padbpy.agent.mpi.common import MOST_COUNTED, MOST_LISTED, Findings, Untrusted
from padbpy.agent.mpi.openmpi.communicators import ANY, Communicators
from padbpy.agent.mpi.openmpi.ob1 import Budget, Peer, is_collective
from padbpy.agent.mpi.openmpi.objects import Objects
from padbpy.model.queues import Awaited, Message

REQUEST = "mca_pml_base_request_t"
_COLLECTIVE_CLASS = "ompi_coll_libnbc_request_t"
SEND_CLASS, RECEIVE_CLASS = "mca_pml_ob1_send_request_t", "mca_pml_ob1_recv_request_t"
_SEND, _RECEIVE, _IPROBE, _PROBE, _IMPROBE, _MPROBE = range(1, 7)
_INACTIVE, _ACTIVE, _LAST_STATE = 1, 2, 3
_DONE = 1
_MOST_COPIED = 2048  # requests: about 400 pages
_MOST_AT_ONCE = 256


def _is_pending(request: Any) -> bool:
    # While a thread waits, req_complete holds a pointer, so only 1 means done.
    return bool(request.state == _ACTIVE and request.complete != _DONE and not request.delivered)


class Pool:
    """A free list: blocks of requests, which are never given back.

    One burst of traffic leaves a pool too large to copy at every look. Such a pool is
    searched in the running process, and `confirm` checks each request that is to be listed.
    """

    def __init__(self, objects: Objects, address: int, item_class: str) -> None:
        self._pool = pool = objects.checked("opal_free_list_t", address)
        found = objects.class_at(pool.item_class)
        if not (
            found.name == item_class
            and objects.layout.sizes[REQUEST] <= found.size <= pool.item_size <= 1 << 16
            and 0 < pool.alignment <= 4096
            and pool.per_block > 0
        ):
            raise Untrusted(f"there is no pool of {item_class} at {address:#x}")
        if pool.allocated > MOST_COUNTED:
            raise Untrusted(f"a pool of {pool.allocated} requests is too large to search")
        self._copied = objects
        self._address = address
        self._stride = self._aligned(pool.item_size)
        self._read = objects.memory.read
        self.objects = objects  # as they are searched
        if pool.allocated > _MOST_COPIED:
            self._read = partial(read_now, objects.memory_fd)
            self.objects = objects.running()

    def pending(self, *, buffered: bool = False) -> Iterator[tuple[int, Any]]:
        """The address and fields of each request that has been started and is not done.

        With `buffered`, also sends that are complete for the program but have not yet left.
        """
        record = self.objects.records[REQUEST]
        unpack = struct.Struct(f"{record.format}{self._stride - record.size}x").iter_unpack
        item_class, stride = self._pool.item_class, self._stride
        for start, count in self._runs():
            requests = map(record.make, unpack(self._read(start, count * stride)))
            for address, request in zip(range(start, start + count * stride, stride), requests):
                if request.cls != item_class or not 0 <= request.state <= _LAST_STATE:
                    raise Untrusted(f"there is no request at {address:#x}")
                on_its_way = buffered and request.state == _ACTIVE and not request.delivered
                if on_its_way or _is_pending(request):
                    yield address, request

    def confirm(self, address: int, request: Any) -> None:
        if self.objects is not self._copied and self._copied.fields(REQUEST, address) != request:
            raise Untrusted("the requests changed while they were being read")

    def _runs(self) -> Iterator[tuple[int, int]]:
        for start, count in self._blocks():
            for done in range(0, count, _MOST_AT_ONCE):
                yield start + done * self._stride, min(count - done, _MOST_AT_ONCE)

    def _blocks(self) -> list[tuple[int, int]]:
        pool, layout = self._pool, self.objects.layout
        blocks_at = self._address + layout.offset("opal_free_list_t.blocks")
        blocks = self.objects.items(blocks_at, pool.allocated // pool.per_block + 2)
        header = layout.sizes["opal_free_list_item_t"]
        starts = [self._aligned(block + header) for block in blocks.head]
        # A block does not record its length. The first has a length of its own, and the last is
        # cut short if the pool has reached its limit.
        counts = [pool.per_block] * len(starts)
        if len(starts) > 1 and pool.allocated == pool.most:
            counts[0] = self._length(starts[0])
            counts[-1] = pool.allocated - sum(counts[:-1])
        elif starts:
            counts[0] = pool.allocated - sum(counts[1:])
        if blocks.skipped or sum(counts) != pool.allocated or min(counts, default=1) < 1:
            raise Untrusted("a pool of requests is not as large as it says")
        return list(zip(starts, counts))

    def _length(self, start: int) -> int:
        count = 0
        while self.objects.class_pointer(start + count * self._stride) == self._pool.item_class:
            count += 1
        return count

    def _aligned(self, number: int) -> int:
        return int(number + -number % self._pool.alignment)


class Requests:
    """Adds the pending sends, receives and probes to `findings`."""

    def __init__(self, objects: Objects, communicators: Communicators, findings: Findings) -> None:
        self._objects = objects
        self._communicators = communicators
        self._findings = findings

    def read_sends(self, pool: Pool) -> None:
        chosen: list[tuple[int, Any]] = []
        routes = set()
        counts = [0, 0]
        for address, request in pool.pending(buffered=True):
            if request.kind != _SEND or request.peer < 0 or request.tag == ANY:
                raise Untrusted(f"the request at {address:#x} is not a send")
            collective = is_collective(request.tag)
            counts[collective] += 1
            # A flood to one peer must not hide the only send to another.
            route = (request.comm, request.peer, collective)
            if len(chosen) < MOST_LISTED or route not in routes:
                pool.confirm(address, request)
                routes.add(route)
                chosen.append((address, request))
        chosen.sort(key=lambda pair: self._order(pair[1]))
        messages = (
            self._message(request, _send_size(self._objects, address))
            for address, request in chosen
        )
        self._add("sends", messages, counts)

    def read_receives(self, pool: Pool, peers: list[Peer]) -> None:
        """The posted lists give the order and the probes, and the pool what has been matched."""
        posted, skipped = self._posted(peers)
        receives = [request for request in posted.values() if request.kind == _RECEIVE]
        probes = [self._message(r, None) for r in posted.values() if r.kind != _RECEIVE]
        receives.sort(key=lambda r: (self._communicators.at(r.comm).slot, r.sequence))
        unmatched = len(receives) + skipped
        counts = [0, 0]
        matched: Counter[bool] = Counter()
        for address, request in pool.pending():
            if request.kind in (_IMPROBE, _MPROBE):
                continue
            if request.kind != _RECEIVE:
                raise Untrusted(f"the request at {address:#x} is not a receive")
            collective = is_collective(request.tag)
            counts[collective] += 1
            if request.matched_peer == ANY:
                unmatched -= 1
                continue
            # A large message that has begun to arrive has left the lists, and has no wildcards.
            if address in posted:
                raise Untrusted("a receive is being matched")
            matched[collective] += 1
            if matched[collective] <= MOST_LISTED:
                pool.confirm(address, request)
                receives.append(
                    request._replace(peer=request.matched_peer, tag=request.matched_tag)
                )
        if unmatched:
            raise Untrusted("the active receives are not the posted ones, so some may be stale")
        messages = (self._message(r, _capacity(self._objects, r)) for r in receives)
        self._add("receives", messages, counts)
        self._findings.add("probes", probes)

    def _posted(self, peers: list[Peer]) -> tuple[dict[int, Any], int]:
        budget = Budget(self._objects)
        posted = {}
        skipped = 0
        for peer in peers:
            items = budget.items(peer.posted)
            skipped += items.skipped
            for address in items.head + items.tail:
                self._objects.expect(address, RECEIVE_CLASS)
                posted[address] = request = self._objects.fields(REQUEST, address)
                if not (
                    _is_pending(request)
                    and request.kind in (_RECEIVE, _PROBE, _MPROBE)
                    and request.peer == peer.rank
                    and self._communicators.at(request.comm) is peer.comm
                ):
                    raise Untrusted(f"the posted request at {address:#x} may be stale")
        return posted, skipped

    def _order(self, send: Any) -> tuple[int, int, int]:
        return self._communicators.at(send.comm).slot, send.peer, send.sequence

    def _message(self, request: Any, size: int | None) -> Message:
        if request.owner != request.comm:
            raise Untrusted("a request names two communicators, so it may be stale")
        comm = self._communicators.at(request.comm)
        return self._communicators.message(comm, request.peer, request.tag, size)

    def _add(self, name: str, messages: Iterable[Message], counts: list[int]) -> None:
        """`counts` has the number of the program's messages, then that of the collectives'."""
        own, collective = queues = list[Message](), list[Message]()
        for message in messages:
            queues[message.tag != "any" and is_collective(message.tag or 0)].append(message)
        if len(own) > counts[False] or len(collective) > counts[True]:
            raise Untrusted("the requests changed while they were being read")
        self._findings.add(name, own, counts[False] - len(own))
        self._findings.add(f"collective.{name}", collective, counts[True] - len(collective))


def add_messages(findings: Findings, name: str, found: Iterable[tuple[Message, int]]) -> None:
    """Records a queue and the collectives' twin of it. Each message may stand for some more."""
    listed, unlisted = (list[Message](), list[Message]()), [0, 0]
    for message, more in found:
        collective = isinstance(message.tag, int) and message.tag < 0
        listed[collective].append(message)
        unlisted[collective] += more
    findings.add(name, listed[False], unlisted[False])
    findings.add(f"collective.{name}", listed[True], unlisted[True])


def incomplete(objects: Objects, handles: Iterable[int]) -> list[int]:
    state, complete = (objects.layout.offset(f"{REQUEST}.{name}") for name in ("state", "complete"))
    memory = objects.memory
    return [
        at
        for at in handles
        if memory.integer(at + state) != _INACTIVE and memory.pointer(at + complete) != _DONE
    ]


def only_pending(
    objects: Objects,
    communicators: Communicators,
    handles: Iterable[int],
    describe: Callable[[int], Awaited | None],
) -> Awaited | None:
    """What the only incomplete one of these requests waits for. `describe` is the layer's."""
    if len(waiting := incomplete(objects, handles)) != 1:
        return None
    (address,) = waiting
    if objects.class_at(objects.class_pointer(address)).name != _COLLECTIVE_CLASS:
        return describe(address)
    owner = objects.memory.pointer(address + objects.layout.offset(f"{REQUEST}.owner"))
    comm = communicators.at(owner)
    return Awaited(None, Message(comm.name, None, None, None, comm.id))


def of_ob1(objects: Objects, communicators: Communicators, address: int) -> Awaited | None:
    kind = objects.expect(address, RECEIVE_CLASS, SEND_CLASS).name
    request = objects.fields(REQUEST, address)
    comm = communicators.at(request.owner)
    if request.comm != request.owner or not _is_pending(request):
        return None
    send = kind == SEND_CLASS
    size = _send_size(objects, address) if send else _capacity(objects, request)
    message = communicators.message(comm, request.peer, request.tag, size)
    return Awaited("send" if send else "receive", message)


def _send_size(objects: Objects, address: int) -> int:
    size_at = objects.layout.offset("mca_pml_base_send_request_t.bytes")
    return objects.memory.pointer(address + size_at)


def _capacity(objects: Objects, receive: Any) -> int:
    # The predefined datatypes are static objects of the base class.
    objects.expect(receive.datatype, "ompi_datatype_t", "opal_datatype_t")
    return int(receive.elements * objects.fields("opal_datatype_t", receive.datatype).size)

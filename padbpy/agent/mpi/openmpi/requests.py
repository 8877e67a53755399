"""Pending sends, receives and probes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from padbpy.agent.mpi.findings import MOST_LISTED, Findings, Queue, Untrusted
from padbpy.agent.mpi.openmpi.communicators import ANY, Communicators, is_collective
from padbpy.agent.mpi.openmpi.matching import Budget, Peer
from padbpy.agent.mpi.openmpi.objects import Objects
from padbpy.agent.mpi.openmpi.pools import REQUEST, Pool, is_pending
from padbpy.model.queues import Message

SEND_CLASS, RECEIVE_CLASS = "mca_pml_ob1_send_request_t", "mca_pml_ob1_recv_request_t"
_SEND, _RECEIVE, _IPROBE, _PROBE, _IMPROBE, _MPROBE = range(1, 7)


class Requests:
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
        size_at = self._objects.layout.offset("mca_pml_base_send_request_t.bytes")
        messages = (
            self._message(request, self._objects.memory.pointer(address + size_at))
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
        self._add("receives", (self._message(r, self._capacity(r)) for r in receives), counts)
        self._findings.add("probes", Queue(probes))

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
                    is_pending(request)
                    and request.kind in (_RECEIVE, _PROBE, _MPROBE)
                    and request.peer == peer.rank
                    and self._communicators.at(request.comm) is peer.comm
                ):
                    raise Untrusted(f"the posted request at {address:#x} may be stale")
        return posted, skipped

    def _capacity(self, request: Any) -> int:
        # The predefined datatypes are static objects of the base class.
        self._objects.expect(request.datatype, "ompi_datatype_t", "opal_datatype_t")
        size = self._objects.fields("opal_datatype_t", request.datatype).size
        return int(request.elements * size)

    def _order(self, send: Any) -> tuple[int, int, int]:
        return self._communicators.at(send.comm).slot, send.peer, send.sequence

    def _message(self, request: Any, size: int | None) -> Message:
        if request.owner != request.comm:
            raise Untrusted("a request names two communicators, so it may be stale")
        comm = self._communicators.at(request.comm)
        return self._communicators.message(comm, request.peer, request.tag, size)

    def _add(self, name: str, messages: Iterable[Message], counts: list[int]) -> None:
        queues = Queue(unlisted=counts[False]), Queue(unlisted=counts[True])
        for message in messages:
            queue = queues[message.tag != "any" and is_collective(message.tag or 0)]
            queue.listed.append(message)
            queue.unlisted -= 1
        if any(queue.unlisted < 0 for queue in queues):
            raise Untrusted("the requests changed while they were being read")
        self._findings.add(name, queues[False])
        self._findings.add(f"collective.{name}", queues[True])

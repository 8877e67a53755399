"""The ucx messaging layer, which leaves all matching to one worker of UCX's.

A match word has 24 bits of tag, 20 of the sender's rank in the communicator, and 20 of the
communicator's slot. Each of Open MPI's requests lies just after UCX's own.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace

from padbpy.agent.mpi.common import Findings, Untrusted
from padbpy.agent.mpi.openmpi.communicators import ANY, Communicators
from padbpy.agent.mpi.openmpi.objects import Objects
from padbpy.agent.mpi.openmpi.requests import add_messages, incomplete
from padbpy.agent.mpi.openmpi.stacks import Stacks
from padbpy.agent.mpi.ucx import Receive, Send, Tags, Ucx
from padbpy.agent.mpi.waits import Frames, Wait
from padbpy.model.queues import Awaited, Message

TAGS = Tags(kind=1 << 63, route=1 << 63 | (1 << 40) - 1)
_BITS = (1 << 20) - 1
_SOURCE, _TAG = _BITS << 20, (1 << 23) - 1 << 40
_EXACT = (1 << 64) - 1
_BLOCKING = range(-26, -9)  # the tags of blocking collectives
_REQUEST, _PERSISTENT = "ompi_request_t", "mca_pml_ucx_persistent_request_t"


def _tag(word: int) -> int:
    return (word >> 40 ^ 1 << 23) - (1 << 23)


class Traffic:
    """UCX's messages in Open MPI's terms."""

    def __init__(
        self, ucx: Ucx, objects: Objects, communicators: Communicators, findings: Findings
    ) -> None:
        self._ucx = ucx
        self._objects = objects
        self._communicators = communicators
        self._findings = findings

    def read(self, stacks: Stacks) -> None:
        ucx, findings = self._ucx, self._findings
        receives: list[Receive] = []
        with findings.attempt("receives"):
            receives = ucx.receives(stacks.blocks)
            self._add("receives", ((self._receive(one), one.more) for one in receives))
        with findings.attempt("sends"):
            sends = ucx.sends(stacks.blocks)
            if not stacks.whole and all(one.pooled for one in receives + sends):
                raise Untrusted("a blocking one is on a stack, and not all could be searched")
            self._add("sends", ((self._send(one), one.more) for one in sends), by_peer=True)
        with findings.attempt("unexpected messages"):
            arrived = ucx.unexpected()
            found = ((self._incoming(one.word, _EXACT, one.size), one.more) for one in arrived)
            self._add("unexpected", found)
        findings.explain("UCX keeps no record of a probe that is waiting")

    def awaited(self, address: int) -> Awaited | None:
        return self._awaited(self._request(address))

    def within(self, frames: Frames) -> Awaited | None:
        block = self._objects.memory.read(frames.low, frames.high - frames.low)
        found = self._ucx.within(frames.low, block)
        return self._awaited(found[0]) if len(found) == 1 else None

    def holding(self, wait: Wait) -> frozenset[int]:
        """The numbers of the posted receives that must complete before a call can return."""
        found = []
        for address in incomplete(self._objects, wait.requests):
            with suppress(Untrusted):  # it may be a collective's, or a file's
                found.append(self._request(address))
        call = wait.call
        if call.name.startswith("MPI_Sendrecv"):
            # Of receives that ask for the same, the earlier must be matched first.
            wanted = (call.communicator_id, call.peer, call.tag)
            for receive in self._ucx.receives() if None not in wanted else ():
                message = self._receive(receive)
                if (message.communicator_id, message.peer, message.tag) == wanted:
                    found.append(receive)
        orders = (one.order for one in found if isinstance(one, Receive))
        return frozenset(order for order in orders if order is not None)

    def _request(self, address: int) -> Receive | Send | None:
        """UCX's part of a request. A persistent one points to the one that it has started."""
        objects = self._objects
        if objects.expect(address, _REQUEST, _PERSISTENT).name == _PERSISTENT:
            address = objects.memory.pointer(address + objects.layout.sizes[_REQUEST])
        return self._ucx.request(address) if address else None

    def _awaited(self, request: Receive | Send | None) -> Awaited | None:
        if isinstance(request, Receive):
            return Awaited("receive", self._receive(request))
        return request and Awaited("send", self._send(request))

    def _add(
        self, name: str, found: Iterable[tuple[Message, int]], *, by_peer: bool = False
    ) -> None:
        def place(pair: tuple[Message, int]) -> tuple[int, int]:
            slot, peer = pair[0].communicator_id, pair[0].peer
            return slot or 0, peer if by_peer and isinstance(peer, int) else 0

        add_messages(self._findings, name, sorted(found, key=place))

    def _receive(self, receive: Receive) -> Message:
        if receive.mask | _SOURCE | _TAG != _EXACT:
            raise Untrusted("a receive has a mask that Open MPI does not use")
        return self._incoming(receive.word, receive.mask, receive.size)

    def _incoming(self, word: int, mask: int, size: int | None) -> Message:
        source = word >> 20 & _BITS if mask & _SOURCE else ANY
        message = self._communicators.in_slot(word & _BITS, source, ANY, size)
        # The tags of neighbourhood collectives are cut short, and one of them to MPI_ANY_TAG.
        return replace(message, tag=_tag(word)) if mask & _TAG else message

    def _send(self, send: Send) -> Message:
        if send.word is None:
            raise Untrusted("a large send is being transferred, and UCX no longer has its tag")
        slot, rank = send.word & _BITS, send.word >> 20 & _BITS
        comm = self._communicators.by_slot.get(slot)
        if comm and comm.rank != rank:
            raise Untrusted("a send does not name this rank as its source, so it may be stale")
        peer = self._communicators.peer_with(send.endpoint, comm)
        message = self._communicators.in_slot(slot, ANY, ANY, send.size)
        return replace(message, peer=peer, tag=_tag(send.word))


def read_sequence(ucx: Ucx, awaited: Collection[int]) -> Hashable | None:
    """What stays the same while the rank is held by a posted receive. Otherwise None.

    UCX numbers only the receives that it has to wait for, so equal counts do not show that none
    has completed. But a blocking call cannot return while a receive of its own is still posted.
    Such a receive is on a stack, has the tag of a blocking collective, or has a number in
    `awaited`. If the counts of those ever posted and still posted are the same later, it still is.
    Its message may be behind others that nothing has asked for yet, so those count too.
    """
    receives = ucx.receives()
    if any(receive.order is None for receive in receives):
        return None  # data is on its way, for however long
    held = any(
        not one.pooled or one.order in awaited or (one.mask & _TAG and _tag(one.word) in _BLOCKING)
        for one in receives
    )
    if not held:
        return None
    return (*ucx.posted(), sum(1 + one.more for one in receives), ucx.under_way())

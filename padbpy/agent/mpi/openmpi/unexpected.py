"""Messages that have arrived and that no receive has matched: ob1's fragments."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Callable

from padbpy.agent.mpi.findings import MOST_LISTED, Findings, Queue, Untrusted
from padbpy.agent.mpi.openmpi.communicators import ANY, Communicators, is_collective
from padbpy.agent.mpi.openmpi.matching import Budget, Peer
from padbpy.agent.mpi.openmpi.objects import Items, Objects
from padbpy.model.queues import Message

_FRAGMENT = "mca_pml_ob1_recv_frag_t"
_EAGER, _RENDEZVOUS, _GET, _CONTEXT = 65, 66, 67, 74  # the kinds of header that begin a message
_HEADER = "<BxHii4xQ"  # kind, context, source, tag, and the length unless it is eager
_CONTEXT_HEADER = 32  # comes first where the sender does not yet know our id for a communicator
# A fragment ends with a count of segments, a link to early fragments, its transport,
# 16 segments and 16 buffers of two words each, and the first byte of its data.
_COUNT_FROM_END = 3 * 8 + 2 * 16 * 16 + 8
_MOST_EARLY = 4 * MOST_LISTED


class Unexpected:
    def __init__(
        self,
        objects: Objects,
        communicators: Communicators,
        findings: Findings,
        eager_header: Callable[[], int | None],
    ) -> None:
        self._objects = objects
        self._communicators = communicators
        self._findings = findings
        self._eager_header = eager_header
        self._budget = Budget(objects)
        self._queues = (Queue(), Queue())  # the program's and the collectives'
        self._skipped = 0
        self._early_left = _MOST_EARLY

    def read(self, peers: list[Peer], strays: int) -> None:
        """`strays` is the list of messages for communicators that this rank does not have."""
        for peer in peers:
            if peer.unexpected is not None:
                self._take(self._budget.items(peer.unexpected), peer)
            if peer.early:
                self._take(Items(list(self._early(peer.early)), 0, []), peer)
        self._take(self._budget.items(strays), None)
        if self._skipped:
            self._findings.explain(
                f"{self._skipped} unexpected messages were counted but not read, so the split"
                " between the program's and the collectives' is that of their neighbours"
            )
        for name, queue in zip(("unexpected", "collective.unexpected"), self._queues):
            if queue.listed or not self._skipped:
                self._findings.add(name, queue)

    def _take(self, items: Items, peer: Peer | None) -> None:
        collective = 0
        for address in items.head + items.tail:
            message, is_library = self._message(address, peer)
            self._queues[is_library].listed.append(message)
            collective += is_library
        if items.skipped:
            mostly = 2 * collective > len(items.head) + len(items.tail)
            self._queues[mostly].unlisted += items.skipped
            self._skipped += items.skipped

    def _early(self, first: int) -> Iterator[int]:
        # A ring holds the first fragment of each run of sequence numbers, and each of those
        # points to a ring of the rest of its run.
        for leader in self._objects.ring(first, self._early_left):
            rest = self._objects.memory.pointer(self._count_at(leader) + 8)
            run = [leader, *(self._objects.ring(rest, self._early_left) if rest else ())]
            self._early_left -= len(run)
            yield from run

    def _count_at(self, fragment: int) -> int:
        return fragment + self._objects.expect(fragment, _FRAGMENT).size - _COUNT_FROM_END

    def _message(self, address: int, peer: Peer | None) -> tuple[Message, bool]:
        memory = self._objects.memory
        segments, _, _, _, arrived = memory.unpack("<5Q", self._count_at(address))
        header = address + self._objects.layout.sizes["opal_free_list_item_t"]
        prefixed = memory.integer(header, 1) == _CONTEXT
        kind, context, source, tag, size = memory.unpack(
            _HEADER, header + prefixed * _CONTEXT_HEADER
        )
        if segments != 1 or kind not in (_EAGER, _RENDEZVOUS, _GET) or source < 0 or tag == ANY:
            raise Untrusted(f"there is no message at {address:#x}")
        if kind == _EAGER:
            overhead = None if prefixed else self._eager_header()
            if overhead is None:
                self._findings.explain("the size of some unexpected messages is unknown")
            size = None if overhead is None else arrived - overhead
        if peer is None:
            self._findings.explain(
                "a message is for a communicator that this rank has freed or not yet made"
            )
            return Message(None, None, tag, size, None if prefixed else context), is_collective(tag)
        if source != peer.rank or context != peer.comm.slot & 0xFFFF:
            raise Untrusted(f"the message at {address:#x} is in the wrong list, so it may be stale")
        return self._communicators.message(peer.comm, source, tag, size), is_collective(tag)


def stray_list(objects: Objects, end: int, any_list: int) -> int:
    """The last list in ob1's module struct. Four words follow it, and perhaps one of padding."""
    last = end - 32 - objects.layout.sizes["opal_list_t"]
    for address in (last, last - 8):
        if objects.class_pointer(address) == objects.class_pointer(any_list):
            return address
    raise Untrusted("this build's mca_pml_ob1 is not the usual one")

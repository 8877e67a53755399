"""ob1's lists for each communicator and peer: unmatched messages, and counts of all messages.

ob1's headers are never installed and its types are in no stock build's debug information. Its
structs are made of parts whose sizes the layout has, and their classes confirm the sums.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from typing import Callable, NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import MOST_LISTED, Findings, Untrusted
from padbpy.agent.mpi.openmpi.communicators import ANY, Comm, Communicators, used_slots
from padbpy.agent.mpi.openmpi.objects import Items, Objects
from padbpy.model.queues import Message

_FEW = 4


def is_collective(tag: int) -> bool:
    """A program may not use negative tags, so the library takes them for itself."""
    return tag < ANY


class Peer(NamedTuple):
    """The lists that ob1 keeps for one source on one communicator."""

    comm: Comm
    rank: int  # in the communicator, or ANY for the wildcard receives
    posted: int  # the address of a list
    unexpected: int | None  # the address of a list
    early: int  # the first of the messages that overtook an earlier one, or 0


class _Offsets:
    """Places in the state of a communicator, and in that of each of its peers."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        sizes = objects.layout.sizes
        base, mutex, a_list = sizes["opal_object_t"], sizes["opal_mutex_t"], sizes["opal_list_t"]
        # A communicator's state: a counter, a lock, wildcard receives, a lock, and three words.
        self.wild_at = base + 8 + mutex
        self._procs_at = self.wild_at + a_list + mutex
        # A peer's: its process, sequence numbers, early messages, posted receives, unexpected ones.
        self.numbers_at, self.early_at, self.posted_at = base + 8, base + 16, base + 24
        self.unexpected_at = self.posted_at + a_list
        self._peer_size = self.unexpected_at + a_list

    def peer_array(self, state: int) -> tuple[int, ...]:
        """The address and length of a communicator's array of peers, each made on first use."""
        self._expect(state, "mca_pml_ob1_comm_t", self._procs_at + 24)
        return self._objects.pointers(state + self._procs_at, 2)

    def expect_peer(self, address: int) -> None:
        self._expect(address, "mca_pml_ob1_comm_proc_t", self._peer_size)

    def _expect(self, address: int, name: str, size: int) -> None:
        if self._objects.expect(address, name).size != size:
            raise Untrusted(f"this build's {name} is not the usual one")


def peers(objects: Objects, communicators: Communicators) -> list[Peer]:
    offsets = _Offsets(objects)
    found = []
    for comm in communicators.by_address.values():
        if comm.matching is None:
            continue
        procs, count = offsets.peer_array(comm.matching)
        if count != len(comm.peers):
            raise Untrusted(f"ob1 has {count} peers for {comm.name}, not {len(comm.peers)}")
        found.append(Peer(comm, ANY, comm.matching + offsets.wild_at, None, 0))
        for rank, proc in enumerate(objects.pointers(procs, count)):
            if proc:
                offsets.expect_peer(proc)
                early = objects.memory.pointer(proc + offsets.early_at)
                found.append(
                    Peer(comm, rank, proc + offsets.posted_at, proc + offsets.unexpected_at, early)
                )
    return found


class Budget:
    """Shares one queue's listing among its lists.

    A flood from one peer must not hide another's only message, nor the newest entries, which are
    those of the call that the rank is in. So both ends of every list are always read.
    """

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._left = MOST_LISTED

    def items(self, address: int) -> Items:
        items = self._objects.items(address, max(self._left, _FEW), _FEW)
        self._left -= len(items.head)
        return items


_FRAGMENT = "mca_pml_ob1_recv_frag_t"
_EAGER, _RENDEZVOUS, _GET, _CONTEXT = 65, 66, 67, 74  # the kinds of header that begin a message
_HEADER = "<BxHii4xQ"  # kind, context, source, tag, and the length unless it is eager
_CONTEXT_HEADER = 32  # comes first where the sender does not yet know our id for a communicator
# A fragment ends with a count of segments, a link to early fragments, its transport,
# 16 segments and 16 buffers of two words each, and the first byte of its data.
_COUNT_FROM_END = 3 * 8 + 2 * 16 * 16 + 8
_MOST_EARLY = 4 * MOST_LISTED


class Unexpected:
    """Adds the messages that no receive has matched to `findings`."""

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
        # The program's, then the collectives'.
        self._listed: tuple[list[Message], ...] = ([], [])
        self._unlisted = [0, 0]
        self._early_left = _MOST_EARLY

    def read(self, peers: list[Peer], strays: int) -> None:
        """`strays` is the list of messages for communicators that this rank does not have."""
        for peer in peers:
            if peer.unexpected is not None:
                self._add(self._budget.items(peer.unexpected), peer)
            if peer.early:
                self._add(Items(list(self._early(peer.early)), 0, []), peer)
        self._add(self._budget.items(strays), None)
        if skipped := sum(self._unlisted):
            self._findings.explain(
                f"{skipped} unexpected messages were counted but not read, so the split"
                " between the program's and the collectives' is that of their neighbours"
            )
        for collective, name in enumerate(("unexpected", "collective.unexpected")):
            if self._listed[collective] or not skipped:
                self._findings.add(name, self._listed[collective], self._unlisted[collective])

    def _add(self, items: Items, peer: Peer | None) -> None:
        collective = 0
        for address in items.head + items.tail:
            message, is_library = self._message(address, peer)
            self._listed[is_library].append(message)
            collective += is_library
        mostly = 2 * collective > len(items.head) + len(items.tail)
        self._unlisted[mostly] += items.skipped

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


_MOST_SLOTS = 4096
_MOST_COMMUNICATORS = 128
_MOST_MEMBERS = 1 << 16  # of all communicators together
_MOST_PEERS = 1024  # members that the rank has had to do with
_OVERTAKING = 8  # mpi_assert_allow_overtaking, in the word after a communicator's flags
_COLLECTIVES = 34  # at the head of a communicator's table: 17 that block, and their twins
_MODULE = r"(?:mca|ompi)_coll_(\w+)_module_t"
# These send through the messaging layer. Others, such as sm, hcoll and ucc, go around it.
_COUNTED = frozenset({"adapt", "base", "basic", "cuda", "han", "inter", "libnbc", "self", "tuned"})


def read_sequence(objects: Objects, table: int) -> tuple[tuple[int, ...], ...]:
    """The counts of messages for each peer. Leaving groups and names unread makes this cheap.

    Raises Untrusted if there is too much to read, or if some messages would go uncounted.
    """
    offsets = _Offsets(objects)
    # The numbers of messages in and out, and the lengths of the two lists. Messages are
    # numbered as they arrive, so only the lists show a rank that is working off a backlog.
    length_at = offsets.posted_at + objects.layout.offset("opal_list_t.length")
    between = offsets.unexpected_at - offsets.posted_at - 8
    numbers = struct.Struct(f"<H2xI{length_at - offsets.numbers_at - 8}xQ{between}xQ")
    found = []
    members_left, peers_left = _MOST_MEMBERS, _MOST_PEERS
    for slot, state in _states(objects, table):
        array, count = offsets.peer_array(state)
        if (members_left := members_left - count) < 0:
            raise Untrusted("the communicators have too many members")
        procs = objects.pointers(array, count)
        for rank in compress(range(count), procs):
            if (peers_left := peers_left - 1) < 0:
                raise Untrusted("the rank has too many peers")
            offsets.expect_peer(procs[rank])
            counts = numbers.unpack(
                objects.memory.read(procs[rank] + offsets.numbers_at, numbers.size)
            )
            if any(counts):  # a probe is enough to make a peer
                found.append((slot, rank, *counts))
    return tuple(found)


def _states(objects: Objects, table: int) -> Iterator[tuple[int, int]]:
    """Each communicator's slot, and the address of what ob1 keeps for it."""
    used = used_slots(objects, table, _MOST_SLOTS)
    if len(used) > _MOST_COMMUNICATORS:
        raise Untrusted("there are too many communicators")
    assertions_at = objects.layout.offset("ompi_communicator_t.flags") + 4
    for slot, address in used.items():
        comm = objects.checked("ompi_communicator_t", address)
        if comm.slot != slot or comm.rank < 0 or not comm.pml:
            continue
        if objects.memory.integer(address + assertions_at) & _OVERTAKING:
            raise Untrusted("messages that may overtake each other are not numbered")
        components = _collective_components(objects, address)
        # One that is being made has none yet. MPI_COMM_WORLD shows that the table can be found.
        if not components <= _COUNTED or not (components or slot):
            raise Untrusted("collectives may go around ob1")
        yield slot, comm.pml


def _collective_components(objects: Objects, comm: int) -> set[str]:
    """Their table, of functions and modules in turn, is one or two words after ob1's state."""
    after = comm + objects.layout.offset("ompi_communicator_t.pml") + 8
    for table in filter(None, objects.pointers(after, 2)):
        with suppress(Unreadable):
            modules = set(objects.pointers(table, 2 * _COLLECTIVES)[1::2]) - {0}
            names = [objects.class_at(objects.class_pointer(at)).name for at in modules]
            if any(re.fullmatch(_MODULE, name) for name in names):
                return {re.sub(_MODULE, r"\1", name) for name in names}
    return set()

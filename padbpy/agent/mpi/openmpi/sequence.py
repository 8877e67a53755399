"""ob1's counts of the messages that a running rank has exchanged with each of its peers.

Groups and names are left unread, which makes this much cheaper than reading the queues.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress

from padbpy.agent.memory import Unreadable
from padbpy.agent.mpi.findings import Untrusted
from padbpy.agent.mpi.openmpi.communicators import RESERVED, table_slots
from padbpy.agent.mpi.openmpi.matching import Ob1
from padbpy.agent.mpi.openmpi.objects import Objects

_MOST_SLOTS = 4096
_MOST_COMMUNICATORS = 128
_MOST_MEMBERS = 1 << 16  # of all communicators together
_MOST_PEERS = 1024  # members that the rank has had to do with
_OVERTAKING = 8  # mpi_assert_allow_overtaking, in the word after a communicator's flags
_COLLECTIVES = 34  # at the head of a communicator's table: 17 that block, and their twins
_MODULE = re.compile(r"(?:mca|ompi)_coll_(\w+)_module_t")
# These send through the messaging layer. Others, such as sm, hcoll and ucc, go around it.
_COUNTED = frozenset({"adapt", "base", "basic", "cuda", "han", "inter", "libnbc", "self", "tuned"})

Counts = tuple[tuple[int, ...], ...]


def read_sequence(objects: Objects, table: int) -> Counts:
    """Raises Untrusted if there is too much to read, or if some messages would go uncounted."""
    ob1 = Ob1(objects)
    # The numbers of messages in and out, and the lengths of the two lists. Messages are
    # numbered as they arrive, so only the lists show a rank that is working off a backlog.
    length_at = ob1.posted_at + objects.layout.offset("opal_list_t.length")
    between = ob1.unexpected_at - ob1.posted_at - 8
    numbers = struct.Struct(f"<H2xI{length_at - ob1.numbers_at - 8}xQ{between}xQ")
    found = []
    members_left, peers_left = _MOST_MEMBERS, _MOST_PEERS
    for slot, state in _states(objects, table):
        array, count = ob1.peer_array(state)
        if (members_left := members_left - count) < 0:
            raise Untrusted("the communicators have too many members")
        procs = objects.pointers(array, count)
        for rank in compress(range(count), procs):
            if (peers_left := peers_left - 1) < 0:
                raise Untrusted("the rank has too many peers")
            ob1.expect_peer(procs[rank])
            counts = numbers.unpack(objects.memory.read(procs[rank] + ob1.numbers_at, numbers.size))
            if any(counts):  # a probe is enough to make a peer
                found.append((slot, rank, *counts))
    return tuple(found)


def _states(objects: Objects, table: int) -> Iterator[tuple[int, int]]:
    """Each communicator's slot, and the address of what ob1 keeps for it."""
    slots = table_slots(objects, table, _MOST_SLOTS)
    used = [(slot, at) for slot, at in enumerate(slots) if at not in (0, RESERVED)]
    if len(used) > _MOST_COMMUNICATORS:
        raise Untrusted("there are too many communicators")
    assertions_at = objects.layout.offset("ompi_communicator_t.flags") + 4
    for slot, address in used:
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
            if any(map(_MODULE.fullmatch, names)):
                return {_MODULE.sub(r"\1", name) for name in names}
    return set()

"""Where ob1 keeps its lists for each communicator and peer.

ob1's headers are never installed and its types are in no stock build's debug information. Its
structs are made of parts whose sizes the layout has, and their classes confirm the sums.
"""

from __future__ import annotations

from typing import NamedTuple

from padbpy.agent.mpi.findings import MOST_LISTED, Untrusted
from padbpy.agent.mpi.openmpi.communicators import ANY, Comm, Communicators
from padbpy.agent.mpi.openmpi.objects import Items, Objects

_FEW = 4


class Peer(NamedTuple):
    comm: Comm
    rank: int  # in the communicator, or ANY for the wildcard receives
    posted: int  # the address of a list
    unexpected: int | None  # the address of a list
    early: int  # the first of the messages that overtook an earlier one, or 0


def peers(objects: Objects, communicators: Communicators) -> list[Peer]:
    sizes = objects.layout.sizes
    base, mutex, a_list = sizes["opal_object_t"], sizes["opal_mutex_t"], sizes["opal_list_t"]
    # A communicator's state: a counter, a lock, wildcard receives, a lock, and three words.
    wild_at = base + 8 + mutex
    procs_at = wild_at + a_list + mutex
    # A peer's: its process, sequence numbers, early messages, posted receives, unexpected ones.
    early_at, posted_at = base + 16, base + 24
    found = []
    for comm in communicators.by_address.values():
        if comm.matching is None:
            continue
        _expect(objects, comm.matching, "mca_pml_ob1_comm_t", procs_at + 24)
        procs, count = objects.pointers(comm.matching + procs_at, 2)
        if count != len(comm.peers):
            raise Untrusted(f"ob1 has {count} peers for {comm.name}, not {len(comm.peers)}")
        found.append(Peer(comm, ANY, comm.matching + wild_at, None, 0))
        for rank, proc in enumerate(objects.pointers(procs, count)):
            if proc:  # made on first use
                _expect(objects, proc, "mca_pml_ob1_comm_proc_t", posted_at + 2 * a_list)
                early = objects.memory.pointer(proc + early_at)
                found.append(Peer(comm, rank, proc + posted_at, proc + posted_at + a_list, early))
    return found


def _expect(objects: Objects, address: int, name: str, size: int) -> None:
    if objects.expect(address, name).size != size:
        raise Untrusted(f"this build's {name} is not the usual one")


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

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


class Ob1:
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
    ob1 = Ob1(objects)
    found = []
    for comm in communicators.by_address.values():
        if comm.matching is None:
            continue
        procs, count = ob1.peer_array(comm.matching)
        if count != len(comm.peers):
            raise Untrusted(f"ob1 has {count} peers for {comm.name}, not {len(comm.peers)}")
        found.append(Peer(comm, ANY, comm.matching + ob1.wild_at, None, 0))
        for rank, proc in enumerate(objects.pointers(procs, count)):
            if proc:
                ob1.expect_peer(proc)
                early = objects.memory.pointer(proc + ob1.early_at)
                found.append(
                    Peer(comm, rank, proc + ob1.posted_at, proc + ob1.unexpected_at, early)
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

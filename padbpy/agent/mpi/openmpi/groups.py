"""Turning the members of Open MPI's groups into world ranks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from padbpy.agent.mpi.findings import Untrusted
from padbpy.agent.mpi.openmpi.objects import Objects

_LARGEST = 1 << 22
_SPARSE = 0x38  # the flags of the three forms that --enable-sparse-groups adds


class Groups:
    def __init__(self, objects: Objects, world: int, own_proc: int) -> None:
        self._objects = objects
        self._world = objects.checked("ompi_group_t", world)
        objects.expect(own_proc, "ompi_proc_t")
        own = objects.fields("opal_proc_t", own_proc)
        if not (
            own.rank == self._world.rank < self._world.size <= _LARGEST
            and objects.memory.pointer(self._world.procs + 8 * own.rank) == own_proc
        ):
            raise Untrusted("the process is not where MPI_COMM_WORLD has it")
        self.own_rank: int = own.rank
        self._job: int = own.job
        self._members: dict[int, Sequence[int | None]] = {world: range(self._world.size)}

    def members(self, address: int) -> Sequence[int | None]:
        """World ranks in the group's order, with None for a process of another launch."""
        if address not in self._members:
            group = self._objects.checked("ompi_group_t", address)
            if not 0 <= group.size <= _LARGEST:
                raise Untrusted(f"the group at {address:#x} has {group.size} members")
            if group.flags & _SPARSE:
                raise Untrusted("Open MPI keeps groups in a sparse form, which is not read")
            ranks = list(map(self._rank, self._objects.pointers(group.procs, group.size)))
            known = [rank for rank in ranks if rank is not None]
            if len(set(known)) != len(known):
                raise Untrusted(f"the group at {address:#x} has a member twice")
            self._members[address] = ranks
        return self._members[address]

    def _rank(self, proc: int) -> int | None:
        if proc & 1:
            # Until a rank first talks to a peer on another node, the peer's name stands in for
            # the pointer: rank, job family, 15 bits of the job's number in its family, and a 1.
            rank = proc >> 32
            ours = proc & 0xFFFFFFFE == self._job & 0xFFFF0000 | (self._job & 0x7FFF) << 1
        elif proc in self._world_ranks:
            return self._world_ranks[proc]
        else:
            self._objects.expect(proc, "ompi_proc_t")
            name = self._objects.fields("opal_proc_t", proc)
            rank, ours = name.rank, name.job == self._job
        if ours and rank >= self._world.size:
            raise Untrusted(f"a group has rank {rank}, which is outside MPI_COMM_WORLD")
        return rank if ours else None

    @cached_property
    def _world_ranks(self) -> dict[int, int]:
        # This reads one array. The objects that it points to are spread over many pages.
        procs = self._objects.pointers(self._world.procs, self._world.size)
        return {proc: rank for rank, proc in enumerate(procs) if proc and not proc & 1}

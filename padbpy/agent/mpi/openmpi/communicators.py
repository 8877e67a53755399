"""The table of communicators, and messages in their terms."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

from padbpy.agent.mpi import common
from padbpy.agent.mpi.common import LARGEST_GROUP, MOST_LISTED, Findings, Members, Untrusted
from padbpy.agent.mpi.openmpi.objects import Objects
from padbpy.model.queues import Communicator, Message

ANY = -1  # MPI_ANY_SOURCE and MPI_ANY_TAG
_INTER, _NAMED, _INTRINSIC, _FREED, _PML_ADDED, _GLOBAL_INDEX = 1, 2, 4, 0x10, 0x1000, 0x10000
_WORLD, _SELF, _NULL = range(3)  # their slots in the table
_RESERVED = 1  # stands in a slot while ranks agree on an id
_MOST_SLOTS = 1 << 20
_MOST_READ = 4096  # each costs a few pages
_LARGEST_PROC = 512
_SPARSE = 0x38  # the flags of the three forms that --enable-sparse-groups adds


class _Groups:
    """The members of groups, as world ranks."""

    def __init__(self, objects: Objects, world: int, own_proc: int) -> None:
        self._objects = objects
        self._world = objects.checked("ompi_group_t", world)
        objects.expect(own_proc, "ompi_proc_t")
        own = objects.fields("opal_proc_t", own_proc)
        if not (
            own.rank == self._world.rank < self._world.size <= LARGEST_GROUP
            and objects.memory.pointer(self._world.procs + 8 * own.rank) == own_proc
        ):
            raise Untrusted("the process is not where MPI_COMM_WORLD has it")
        self.own_rank: int = own.rank
        self._job: int = own.job
        self._members: dict[int, Members] = {world: range(self._world.size)}

    def members(self, address: int) -> Members:
        if address not in self._members:
            group = self._objects.checked("ompi_group_t", address)
            if not 0 <= group.size <= LARGEST_GROUP:
                raise Untrusted(f"the group at {address:#x} has {group.size} members")
            if group.flags & _SPARSE:
                raise Untrusted("Open MPI keeps groups in a sparse form, which is not read")
            ranks = list(map(self._rank, self._objects.pointers(group.procs, group.size)))
            known = [rank for rank in ranks if rank is not None]
            if len(set(known)) != len(known):
                raise Untrusted(f"the group at {address:#x} has a member twice")
            self._members[address] = ranks
        return self._members[address]

    def procs(self, address: int) -> Iterator[tuple[int, int | None]]:
        """The object and world rank of each member that this process has had to do with."""
        group = self._objects.fields("ompi_group_t", address)
        pairs = zip(self._objects.pointers(group.procs, group.size), self.members(address))
        return ((proc, rank) for proc, rank in pairs if not proc & 1)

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


def used_slots(objects: Objects, table: int, most: int = _MOST_SLOTS) -> dict[int, int]:
    """The address of the communicator in each slot of the table that has one."""
    array = objects.checked("opal_pointer_array_t", table)
    if not _NULL < array.size <= most:
        raise Untrusted(f"the table of communicators has {array.size} slots")
    slots = objects.pointers(array.items, array.size)
    # Giving back a reserved id can leave a slot empty but counted as taken, never the reverse.
    if not 0 <= array.free <= slots.count(0):
        raise Untrusted("the table of communicators is not as full as it says")
    return {slot: at for slot, at in enumerate(slots) if at not in (0, _RESERVED)}


class Comm(NamedTuple):
    slot: int
    name: str
    id: int | None
    peers: Members  # world ranks, by the rank that a message names
    matching: int | None  # the address of the messaging layer's state, once it has been told
    rank: int
    group: int  # the address of that of the peers


class Communicators:
    """Reads the table, and adds those that the program can name to `findings`."""

    def __init__(self, objects: Objects, findings: Findings, table: int, own_proc: int) -> None:
        self._objects = objects
        self._findings = findings
        self._own_proc = own_proc
        self._endpoints: dict[int, int | None] = {}
        slots = used_slots(objects, table)
        self.complete = len(slots) <= _MOST_READ
        fields = {
            at: found
            for slot, at in islice(slots.items(), _MOST_READ)
            if (found := self._occupant(slots, slot)) is not None
        }
        self._groups = self._world_groups(fields.get(slots.get(_WORLD, 0)), own_proc)
        if slots.get(_SELF) not in fields:
            raise Untrusted("MPI_COMM_SELF is missing")
        self.by_address = {at: self._comm(at, found) for at, found in fields.items()}
        hidden = self._fold_in_helpers(fields)
        self.by_slot = {comm.slot: comm for comm in self.by_address.values()}
        shown = [(at, f) for at, f in fields.items() if at not in hidden and not f.flags & _FREED]
        self._shown = dict(shown)
        total = len(shown) + (max(0, len(slots) - _MOST_READ) if len(shown) > MOST_LISTED else 0)
        findings.add_communicators([self._describe(*pair) for pair in shown[:MOST_LISTED]], total)

    def at(self, address: int) -> Comm:
        if address not in self.by_address:
            raise Untrusted("a request is on no live communicator, so it may be stale")
        return self.by_address[address]

    def described(self, address: int) -> Communicator | None:
        """One that the program can name."""
        return self._describe(address, self._shown[address]) if address in self._shown else None

    def message(self, comm: Comm, peer: int, tag: int, size: int | None) -> Message:
        if not ANY <= peer < len(comm.peers):
            raise Untrusted(f"a message names rank {peer}, which {comm.name} does not have")
        common.check_size(size)
        return Message(
            comm.name,
            "any" if peer == ANY else comm.peers[peer],
            "any" if tag == ANY else tag,
            size,
            comm.id,
        )

    def in_slot(self, slot: int, peer: int, tag: int, size: int | None) -> Message:
        """A message that names its communicator only by number."""
        if comm := self.by_slot.get(slot):
            return self.message(comm, peer, tag, size)
        common.check_size(size)
        self._findings.explain(
            "a message is for a communicator that this rank has freed or not yet made"
        )
        return Message(
            None, "any" if peer == ANY else None, "any" if tag == ANY else tag, size, slot
        )

    def endpoints(self, comm: Comm | None) -> Iterator[tuple[tuple[int, ...], int | None]]:
        """What the transports keep for each peer that is in use, and its world rank.

        The peers' objects are spread over many pages, so they are read from the running process.
        An endpoint stays the same once it is made.
        """
        groups = [comm.group] if comm else {one.group for one in self.by_address.values()}
        places = self._endpoints_at
        for proc, rank in chain.from_iterable(map(self._groups.procs, groups)):
            yield self._objects.words_now(proc + places.start, len(places)), rank

    def peer_with(self, endpoint: int, comm: Comm | None) -> int | None:
        """The world rank of the peer that has an endpoint."""
        if endpoint not in self._endpoints:
            for words, rank in self.endpoints(comm):
                self._endpoints.update(dict.fromkeys(words, rank))
                if endpoint in words:
                    return rank
            raise Untrusted("a send is on an endpoint of no peer's, so it may be stale")
        return self._endpoints[endpoint]

    @cached_property
    def _endpoints_at(self) -> range:
        """They follow a flag, at the end of a peer's object."""
        size = min(self._objects.expect(self._own_proc, "ompi_proc_t").size, _LARGEST_PROC)
        return range(self._objects.layout.sizes["opal_proc_t"] + 8, size, 8)

    def _occupant(self, slots: dict[int, int], slot: int) -> Any:
        """The fields of the communicator in a slot, if this process is a member of one there."""
        found = self._objects.checked("ompi_communicator_t", slots[slot])
        if slots.get(found.slot) != slots[slot]:
            raise Untrusted(f"the communicator in slot {slot} has the id {found.slot}")
        # The parent holds a slot for its child while the id is agreed. MPI_COMM_NULL has a
        # negative rank, and so has the child in a process that is left out of it.
        return found if found.slot == slot and found.rank >= 0 else None

    def _world_groups(self, world: Any, own_proc: int) -> _Groups:
        if not (world and world.flags & _INTRINSIC and world.local_group == world.remote_group):
            raise Untrusted("MPI_COMM_WORLD is not where its layout has it")
        return _Groups(self._objects, world.local_group, own_proc)

    def _fold_in_helpers(self, fields: dict[int, Any]) -> set[int]:
        """An inter-communicator does its collectives on a helper, which goes by its name here."""
        helpers = set()
        for address, outer in fields.items():
            at = outer.local_comm  # which dangles once the program has freed the outer one
            if (
                outer.flags & _INTER
                and at in fields
                and fields[at].local_group == outer.local_group
                and not fields[at].flags & (_INTRINSIC | _NAMED | _INTER)
            ):
                owner = self.by_address[address]
                self.by_address[at] = self.by_address[at]._replace(name=owner.name, id=owner.id)
                helpers.add(at)
        return helpers

    def _comm(self, address: int, fields: Any) -> Comm:
        members = self._groups.members(fields.local_group)
        if fields.rank >= len(members) or members[fields.rank] != self._groups.own_rank:
            raise Untrusted(f"the process is not where communicator {fields.slot} has it")
        if not fields.flags & _INTER and fields.local_group != fields.remote_group:
            raise Untrusted(f"communicator {fields.slot} has two groups")
        id, made_up = self._identity(address, fields)
        name = self._name(address) if fields.flags & _NAMED else ""
        told = fields.pml or fields.flags & (_PML_ADDED | _INTRINSIC)
        peers = self._groups.members(fields.remote_group)
        matching = fields.pml if told else None
        return Comm(
            fields.slot, name or made_up, id, peers, matching, fields.rank, fields.remote_group
        )

    def _identity(self, address: int, fields: Any) -> tuple[int | None, str]:
        # Open MPI 5's context id has 128 bits. Where it comes from a session, each member keeps
        # the communicator in a slot of its own choosing, which identifies nothing.
        offset, width = self._objects.layout.places["ompi_communicator_t.context"]
        if width == 16 and not fields.flags & _GLOBAL_INDEX:
            base, sub = self._objects.pointers(address + offset, 2)
            return None, f"comm#{base:x}.{sub:x}"
        return fields.slot, f"comm#{fields.slot}"

    def _name(self, address: int) -> str:
        offset, width = self._objects.layout.places["ompi_communicator_t.name"]
        memory = self._objects.memory
        if width == 8:  # a pointer in Open MPI 5, and an array before
            return memory.string(memory.pointer(address + offset))
        return memory.string(address + offset, width)

    def _describe(self, address: int, fields: Any) -> Communicator:
        comm = self.by_address[address]
        members = self._groups.members(fields.local_group)
        remote = comm.peers if fields.flags & _INTER else None
        return common.describe_communicator(comm.name, comm.id, fields.rank, members, remote)

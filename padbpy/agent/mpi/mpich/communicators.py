"""The live communicators, and the context ids by which messages name them. No layout is needed."""

from __future__ import annotations

import struct
from collections import defaultdict
from functools import cached_property

from padbpy.agent.mpi import common
from padbpy.agent.mpi.common import Findings, Members, Untrusted
from padbpy.agent.mpi.mpich import pools
from padbpy.agent.mpi.mpich.library import COMM, SELF, WORLD, Globals, kind_of
from padbpy.agent.mpi.mpich.members import membership
from padbpy.agent.mpi.mpich.pools import Pool
from padbpy.model.queues import Communicator

# The low bits of a context id. Bit 0 marks a collective's message. The next three mark the
# helpers that a communicator has for its node, its nodes' leaders and its local group.
COLLECTIVE, _HELPER, _LOW_BITS = 1, 0xE, 4
_SELF_CONTEXT = 1 << _LOW_BITS  # and MPI_COMM_WORLD's is 0
_MOST_SLOTS = 1 << 14  # four objects for each of the 4,096 ids
_LONGEST_NAME = 128


class World:
    """Where communicators keep their fields, as the two that every process has show."""

    def __init__(self, state: Globals) -> None:
        self.state = state
        self.name: int = state.once("name", self._name)
        self.contexts = state.once("contexts", self._contexts)
        self.membership = membership(state)
        self.size = len(self.membership.first(state.world))
        rank = self.membership.first(state.world + state.comm_size)[0]
        if rank is None or not 0 <= rank < self.size:
            raise Untrusted("MPI_COMM_SELF's member is not in MPI_COMM_WORLD")
        self.rank = rank

    def pool(self) -> Pool | None:
        state = self.state
        layout = state.layout.pool if state.layout else pools.calibrate(state)
        return Pool.every(state, layout, COMM, state.comm_size)[0] if layout else None

    def awaits_members(self, comm: int) -> bool:
        """Whether a copy has only a list of what its members will be taken from.

        An inter-communicator's is so while the two sides exchange ids. The list's first and last
        entries each have a small type, and then the original's address.
        """
        state = self.state
        if state.memory.read(comm + self.name, 1) != b"\0":
            return False
        words = state.memory.unpack(f"<{state.comm_size // 8}Q", comm)
        for ends in (words[at : at + 2] for at in self._unused_words if words[at] >> 16):
            if len(ends) == 2 and all(map(state.is_private, ends)):
                (kind, original), last = (state.memory.unpack("<I4xQ", end) for end in ends)
                if kind < 8 and original == last[1] and state.is_private(original):
                    return kind_of(state.memory.integer(original)) == COMM
        return False

    @cached_property
    def _unused_words(self) -> list[int]:
        """Those after the name that MPI_COMM_WORLD leaves null."""
        words = self.state.memory.unpack(f"<{self.state.comm_size // 8}Q", self.state.world)
        return [at for at in range((self.name + _LONGEST_NAME) // 8, len(words)) if not words[at]]

    def _both(self) -> tuple[bytes, bytes]:
        state, size = self.state, self.state.comm_size
        return state.memory.read(state.world, size), state.memory.read(state.world + size, size)

    def _name(self) -> int:
        if self.state.layout:
            return self.state.layout.comm.name
        for data, name in zip(self._both(), (b"MPI_COMM_WORLD\0", b"MPI_COMM_SELF\0")):
            if name in data:
                return data.index(name)
        raise Untrusted("the program has renamed both MPI_COMM_WORLD and MPI_COMM_SELF")

    def _contexts(self) -> tuple[str, int]:
        """The form and place of the ids on which it sends and receives."""
        world, own = self._both()
        found = [
            (form, offset)
            for form in ("<HH", "<II")
            for offset in range(8, self.name, 4)
            if struct.unpack_from(form, own, offset) == (_SELF_CONTEXT, _SELF_CONTEXT)
            and struct.unpack_from(form, world, offset) == (0, 0)
        ]
        if len(found) != 1:
            raise Untrusted("the library keeps its communicators' ids in an unknown form")
        return found[0]


class Comm:
    """An MPIR_Comm, which may be one that only the library uses."""

    def __init__(self, world: World, address: int) -> None:
        self._world = world
        self._memory = world.state.memory
        self._address = address
        form, offset = world.contexts
        # Each side of an inter-communicator chooses the id on which it receives.
        self.sending: int
        self.receiving: int
        self.sending, self.receiving = self._memory.unpack(form, address + offset)
        # Until MPI_Comm_idup has agreed on its ids, they are zero or have every low bit set.
        self.finished = address == world.state.world or (
            min(self.sending, self.receiving) > 0
            and not (self.sending | self.receiving) & COLLECTIVE
        )
        if self.finished and self.sending == self.receiving and not self.receiving & _HELPER:
            self.finished = not world.awaits_members(address)
        self.hidden = bool(self.receiving & _HELPER) or not self.finished

    @cached_property
    def id(self) -> int:
        """The same on every member, on both sides."""
        low, high = sorted((self.sending >> _LOW_BITS, self.receiving >> _LOW_BITS))
        return low if low == high else high << 12 | low

    @cached_property
    def name(self) -> str:
        name = self._memory.string(self._address + self._world.name, _LONGEST_NAME)
        return name or f"comm#{self.id}"

    @property
    def rank(self) -> int:
        return self._sides[0]

    @property
    def peers(self) -> Members:
        """World ranks, by the rank that a message names."""
        _, members, remote = self._sides
        return remote or members

    @property
    def alone(self) -> bool:
        _, members, remote = self._sides
        return len(members) == 1 and not remote

    def describe(self) -> Communicator:
        return common.describe_communicator(self.name, self.id, *self._sides)

    @cached_property
    def _sides(self) -> tuple[int, Members, Members | None]:
        world = self._world
        members, remote = world.membership.sides(self._address, world.rank)
        for side in filter(None, (members, remote)):
            self._check(side)
        if world.rank not in members or world.rank in (remote or ()):
            raise Untrusted(f"the process is not where communicator {self.id} has it")
        rank = members.index(world.rank)
        if layout := world.state.layout:
            stated = [
                self._memory.integer(self._address + field.offset, field.size)
                for field in (layout.comm.rank, layout.comm.members)
            ]
            # The probe cannot tell the size of its own group from that of the other.
            if stated not in ([rank, len(members)], [rank, len(remote or members)]):
                raise Untrusted(f"communicator {self.id} disagrees with its members")
        return rank, members, remote

    def _check(self, side: Members) -> None:
        if isinstance(side, range):
            known = list({side[0], side[-1]})
        else:
            known = [rank for rank in side if rank is not None]
        if len(set(known)) != len(known) or not all(0 <= r < self._world.size for r in known):
            raise Untrusted(f"communicator {self.id} has members that cannot be")


def address_of(world: World, handle: int) -> int | None:
    if handle in (WORLD, SELF):
        return world.state.world + (handle - WORLD) * world.state.comm_size
    pool = world.pool()
    return pool.at(handle) if pool else None


def by_handle(world: World, handle: int) -> Communicator | None:
    address = address_of(world, handle)
    if address is None or (comm := Comm(world, address)).hidden:
        return None
    return comm.describe()


class Communicators:
    """Reads the pool, and adds those that the program can name to `findings`."""

    def __init__(self, world: World, findings: Findings) -> None:
        self.world = world
        addresses = [world.state.world, world.state.world + world.state.comm_size]
        pool = world.pool()
        for address, _, within in pool.live(_MOST_SLOTS) if pool else ():
            if not within:
                raise Untrusted("there are too many communicators")
            addresses.append(address)
        self.by_address = {address: Comm(world, address) for address in addresses}
        self._receiving: dict[int, list[Comm]] = defaultdict(list)
        self._sending: dict[int, list[Comm]] = defaultdict(list)
        for comm in self.by_address.values():
            if comm.finished:
                self._receiving[comm.receiving].append(comm)
                self._sending[comm.sending].append(comm)
        shown = [comm for comm in self.by_address.values() if not comm.hidden]
        self.order = {comm.id: index for index, comm in enumerate(shown)}
        described = [comm.describe() for comm in shown]
        if [(comm.id, comm.size) for comm in described[:2]] != [(0, world.size), (1, 1)]:
            raise Untrusted("MPI_COMM_WORLD is not as it must be")
        self.foreign = any(comm.foreign for comm in described)
        findings.add_communicators(described, len(described))

    def receiving(self, context: int) -> Comm | None:
        return _only(self._receiving.get(context & ~COLLECTIVE, []))

    def sending(self, context: int, rank: int, peer: int | None) -> Comm | None:
        """The other side of an inter-communicator may choose an id that is in use here."""
        comms = self._sending.get(context & ~COLLECTIVE, [])
        return _only([c for c in comms if c.rank == rank and (peer is None or peer in c.peers)])

    def owner(self, comm: Comm) -> Comm | None:
        """The program's communicator, for which a helper works."""
        if not comm.finished:
            return None
        return self.receiving(comm.receiving & ~_HELPER) if comm.hidden else comm


def _only(comms: list[Comm]) -> Comm | None:
    return comms[0] if len(comms) == 1 else None

"""The live communicators, and the context ids by which messages name them."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from padbpy.agent.capture.memory import Memory
from padbpy.agent.mpi import common
from padbpy.agent.mpi.common import LARGEST_GROUP, Findings, Members, Untrusted
from padbpy.agent.mpi.mpich.library import COMM, SELF, WORLD, Globals, Pool
from padbpy.model.queues import Communicator

_GROUP = 2  # the kind in a handle
# MPIDI_rank_map_mode, halved: each of the first five has a twin for MPI_COMM_WORLD's own table.
_DIRECT, _OFFSET, _STRIDE, _BLOCKS, _TABLE, _MIXED = range(6)


def _from_rank_map(memory: Memory, address: int, size: int) -> Members:
    """MPICH 4 keeps a formula or a table in the communicator."""
    mode, launch, count, offset, stride, block, table = memory.unpack("<6i8xQ", address)
    if count != size or not 0 <= mode <= 2 * _MIXED:
        raise Untrusted(f"the map of ranks at {address:#x} does not fit its communicator")
    shape = mode // 2
    if shape == _MIXED:
        pairs = memory.unpack(f"<{2 * size}i", table)
        return [None if other else rank for other, rank in zip(pairs[::2], pairs[1::2])]
    if launch:
        return [None] * size
    if shape == _TABLE:
        return memory.unpack(f"<{size}i", table)
    if shape == _BLOCKS:
        if block <= 0:
            raise Untrusted(f"the map of ranks at {address:#x} has blocks of {block}")
        return [offset + rank // block * stride + rank % block for rank in range(size)]
    return _strided(0 if shape == _DIRECT else offset, stride if shape == _STRIDE else 1, size)


def _from_group(memory: Memory, address: int, size: int) -> Members:
    """MPICH 5 keeps them in a group, with the number of the launch above bit 32."""
    handle, references, count, listed, first, stride = memory.unpack("<Iii4x?7xqq", address)
    if handle >> 26 & 15 != _GROUP or references <= 0 or count != size:
        raise Untrusted(f"the group at {address:#x} does not fit its communicator")
    ids = memory.unpack(f"<{size}q", first) if listed else _strided(first, stride, size)
    if not listed and max(ids[0], ids[-1]) < 1 << 32:
        return ids
    return [None if id >= 1 << 32 else id for id in ids]


def _strided(first: int, stride: int, size: int) -> range:
    if size > 1 and not stride:
        raise Untrusted("a communicator has a member twice")
    return range(first, first + size * (stride or 1), stride or 1)


# The low bits of a context id. Bit 0 marks a collective's message. The next three mark the
# helpers that a communicator has for its node, its nodes' leaders and its local group.
COLLECTIVE, _HELPER, _LOW_BITS = 1, 0xE, 4
_MOST_SLOTS = 1 << 14  # four objects for each of the 4,096 ids
_MAP, _LOCAL_MAP = 784, 824  # in MPICH 4
# In MPICH 5: a helper's flag, and where a finished communicator has its choice of algorithms.
_SUBCOMM, _ALGORITHMS = 1, 1192


class Comm:
    """An MPIR_Comm, which may be one that only the library uses."""

    def __init__(self, state: Globals, address: int) -> None:
        self._state = state
        self._address = address
        if state.layout.major == 4:
            fields = state.memory.unpack("<64xHHii12xi20xi644xQ", address)
            sending, receiving, remote_size, rank, size, kind, unapplied_maps = fields
            finished = not unapplied_maps
        else:
            fields = state.memory.unpack("<8x5i4xQi136xiQ", address)
            flags, sending, receiving, rank, size = fields[:5]
            self._group, kind, remote_size, self._remote = fields[5:]
            finished = bool(flags & _SUBCOMM or state.memory.pointer(address + _ALGORITHMS))
        # Each side of an inter-communicator chooses the id on which it receives.
        self.sending: int = sending
        self.receiving: int = receiving
        self.rank: int = rank
        self.size: int = size
        self._remote_size: int = remote_size
        self._kind: int = kind
        self.inter: bool = kind == 1
        self.alone: bool = kind == 0 and size == 1
        # Until MPI_Comm_idup has finished one, its ids may be those of another.
        self.finished = finished
        self.hidden = bool(receiving & (_HELPER | COLLECTIVE)) or not finished

    @cached_property
    def id(self) -> int:
        """The same on every member, on both sides."""
        low, high = sorted((self.sending >> _LOW_BITS, self.receiving >> _LOW_BITS))
        return low if low == high else high << 12 | low

    @cached_property
    def name(self) -> str:
        name = self._state.memory.string(self._address + self._state.layout.comm_name, 128)
        return name or f"comm#{self.id}"

    @cached_property
    def members(self) -> Members:
        if self._kind not in (0, 1) or not 0 <= self.rank < self.size:
            raise Untrusted(f"the communicator at {self._address:#x} is not as its layout has it")
        members = self._read(self.size, remote=False)
        if members[self.rank] != self._state.rank:
            raise Untrusted(f"the process is not where communicator {self.id} has it")
        return members

    @cached_property
    def peers(self) -> Members:
        """World ranks, by the rank that a message names."""
        return self._read(self._remote_size, remote=True) if self.inter else self.members

    def describe(self) -> Communicator:
        remote = self.peers if self.inter else None
        return common.describe_communicator(self.name, self.id, self.rank, self.members, remote)

    def _read(self, size: int, *, remote: bool) -> Members:
        state = self._state
        if not 0 < size <= LARGEST_GROUP:
            raise Untrusted(f"communicator {self.id} has {size} members")
        if state.layout.major == 4:
            place = _LOCAL_MAP if self.inter and not remote else _MAP
            members = _from_rank_map(state.memory, self._address + place, size)
        else:
            members = _from_group(state.memory, self._remote if remote else self._group, size)
        if isinstance(members, range):
            known = list({members[0], members[-1]})
        else:
            known = [rank for rank in members if rank is not None]
        if len(set(known)) != len(known) or not all(0 <= rank < state.size for rank in known):
            raise Untrusted(f"communicator {self.id} has members that cannot be")
        return members


def by_handle(state: Globals, handle: int) -> Communicator | None:
    address: int | None = state.world + (handle - WORLD) * state.layout.comm_size
    if handle not in (WORLD, SELF):
        address = Pool(state, COMM, state.layout.comm_size).at(handle)
    if address is None or (comm := Comm(state, address)).hidden:
        return None
    return comm.describe()


class Communicators:
    """Reads the pool, and adds those that the program can name to `findings`."""

    def __init__(self, state: Globals, findings: Findings) -> None:
        addresses = [state.world, state.world + state.layout.comm_size]
        for address, _, within in Pool(state, COMM, state.layout.comm_size).live(_MOST_SLOTS):
            if not within:
                raise Untrusted("there are too many communicators")
            addresses.append(address)
        self.by_address = {address: Comm(state, address) for address in addresses}
        self._receiving: dict[int, list[Comm]] = defaultdict(list)
        self._sending: dict[int, list[Comm]] = defaultdict(list)
        for comm in self.by_address.values():
            if comm.finished:
                self._receiving[comm.receiving].append(comm)
                self._sending[comm.sending].append(comm)
        shown = [comm for comm in self.by_address.values() if not comm.hidden]
        self.order = {comm.id: index for index, comm in enumerate(shown)}
        described = [comm.describe() for comm in shown]
        if [(comm.id, comm.size) for comm in shown[:2]] != [(0, state.size), (1, 1)]:
            raise Untrusted("MPI_COMM_WORLD is not where its layout has it")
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

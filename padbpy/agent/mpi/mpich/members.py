"""The three forms in which the family keeps a communicator's members.

Each is recognised, and its place found, by what it must say of MPI_COMM_WORLD and MPI_COMM_SELF.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import LARGEST_GROUP, Members, Untrusted
from padbpy.agent.mpi.mpich.library import GROUP, Globals, kind_of


class Membership:
    """One form, at one place in every communicator."""

    def __init__(self, state: Globals, offset: int) -> None:
        self._state = state
        self._memory = state.memory
        self._offset = offset

    def sides(self, comm: int, rank: int) -> tuple[Members, Members | None]:
        """The group that holds this world rank, and an inter-communicator's other group."""
        raise NotImplementedError

    def first(self, comm: int) -> Members:
        """The group that is at the place itself."""
        raise NotImplementedError

    def is_plausible(self) -> bool:
        """Without following any word that may not be a pointer."""
        state = self._state
        comms = (state.world, state.world + state.comm_size)
        return all(state.is_private(self._memory.pointer(at + self._offset)) for at in comms)


def _checked(size: int) -> int:
    if not 0 < size <= LARGEST_GROUP:
        raise Untrusted(f"a communicator has {size} members")
    return size


def _strided(first: int, stride: int, size: int) -> range:
    if size > 1 and not stride:
        raise Untrusted("a communicator has a member twice")
    return range(first, first + size * (stride or 1), stride or 1)


# MPIDI_rank_map_mode, halved: each of the first five has a twin for MPI_COMM_WORLD's own table.
_DIRECT, _OFFSET, _STRIDE, _BLOCKS, _TABLE, _MIXED = range(6)
_NO_MAP = 2 * _MIXED + 1


class RankMap(Membership):
    """A formula or a table. An inter-communicator's own group has a second map, after the first."""

    _MAP, _SIZE = "<6i8xQ", 40  # mode, launch, size, offset, stride, block, table

    def sides(self, comm: int, rank: int) -> tuple[Members, Members | None]:
        second = comm + self._offset + self._SIZE
        if self._memory.integer(second) == _NO_MAP:
            return self.first(comm), None
        return self._read(second), self.first(comm)

    def first(self, comm: int) -> Members:
        return self._read(comm + self._offset)

    def is_plausible(self) -> bool:
        state, size = self._state, self._SIZE
        maps = (state.world + self._offset, state.world + state.comm_size + self._offset)
        return self._offset + 2 * size <= state.comm_size and all(
            0 <= self._memory.integer(at) < 2 * _STRIDE
            and self._memory.integer(at + size) == _NO_MAP
            for at in maps
        )

    def _read(self, address: int) -> Members:
        memory = self._memory
        mode, launch, size, offset, stride, block, table = memory.unpack(self._MAP, address)
        shape, size = mode // 2, _checked(size)
        if not 0 <= mode < _NO_MAP or (shape == _BLOCKS and block <= 0):
            raise Untrusted(f"the map of ranks at {address:#x} is not one that can be")
        if shape == _MIXED:
            pairs = memory.unpack(f"<{2 * size}i", table)
            return [None if other else rank for other, rank in zip(pairs[::2], pairs[1::2])]
        if launch:
            return [None] * size
        if shape == _TABLE:
            return memory.unpack(f"<{size}i", table)
        if shape == _BLOCKS:
            return [offset + rank // block * stride + rank % block for rank in range(size)]
        return _strided(0 if shape == _DIRECT else offset, stride if shape == _STRIDE else 1, size)


class Connections(Membership):
    """A table of connections. An inter-communicator's own group has a second, after the first.

    A group that is the start of its parent's shares that table, and has only a smaller size.
    """

    _HEAD, _SIZE = "<Iii4x", 16  # handle, references, size

    def sides(self, comm: int, rank: int) -> tuple[Members, Members | None]:
        first = self.first(comm)
        return (first, None) if rank in first else (self._group(comm, 1), first)

    def first(self, comm: int) -> Members:
        return self._group(comm, 0)

    def _group(self, comm: int, index: int) -> Members:
        whole: Members = range(len(self._ranks))
        if self._memory.pointer(comm + 8 * index + self._offset) != self._world_table:
            whole = [self._ranks.get(connection) for connection in self._read(comm + 8 * index)]
        size = self._memory.integer(comm + self._sizes[index])
        if not 0 < size <= len(whole):
            raise Untrusted(f"the communicator at {comm:#x} has more members than connections")
        return whole[:size]

    @cached_property
    def _sizes(self) -> list[int]:
        """Where the two groups' sizes are. They come after the ids."""
        state, learnt = self._state, self._state.library.learnt
        offsets = [
            offset
            for offset in range(learnt["contexts"][1], learnt["name"], 4)
            if self._memory.integer(state.world + offset) == len(self._ranks)
            and self._memory.integer(state.world + state.comm_size + offset) == 1
        ]
        if len(offsets) < 2:
            raise Untrusted("the library keeps its communicators' sizes in an unknown form")
        return offsets

    @cached_property
    def _world_table(self) -> int:
        return self._memory.pointer(self._state.world + self._offset)

    @cached_property
    def _ranks(self) -> dict[int, int]:
        connections = self._read(self._state.world)
        ranks = {connection: rank for rank, connection in enumerate(connections)}
        if len(ranks) < len(connections) or not self._state.is_private(connections[0]):
            raise Untrusted("MPI_COMM_WORLD has connections that cannot be")
        return ranks

    def _read(self, comm: int) -> tuple[int, ...]:
        table = self._memory.pointer(comm + self._offset)
        handle, references, size = self._memory.unpack(self._HEAD, table)
        if references <= 0 or kind_of(handle) == GROUP:
            raise Untrusted(f"the table of connections at {table:#x} is not in use")
        return self._memory.unpack(f"<{_checked(size)}Q", table + self._SIZE)


class Groups(Membership):
    """A group, with the number of each member's launch above bit 32."""

    _GROUP = "<Iii4x?7xqq"  # handle, references, size, whether it is listed, list or first, stride

    def sides(self, comm: int, rank: int) -> tuple[Members, Members | None]:
        words = (self._memory.pointer(comm + offset) for offset in self._spare)
        others = [word for word in words if self._state.is_private(word) and self._is_group(word)]
        if others[1:]:
            raise Untrusted(f"the communicator at {comm:#x} has more than two groups")
        return self.first(comm), self._read(others[0]) if others else None

    def first(self, comm: int) -> Members:
        return self._read(self._memory.pointer(comm + self._offset))

    @cached_property
    def _spare(self) -> list[int]:
        """Where the other group may be: in a word before the name that MPI_COMM_SELF leaves out."""
        own = self._state.world + self._state.comm_size
        offsets = range(self._offset + 8, self._state.library.learnt["name"] - 7, 8)
        return [offset for offset in offsets if not self._memory.pointer(own + offset)]

    def _is_group(self, address: int) -> bool:
        handle, references = self._memory.unpack("<Ii", address)
        return bool(kind_of(handle) == GROUP and handle >> 30 and references > 0)

    def _read(self, address: int) -> Members:
        if not self._is_group(address):
            raise Untrusted(f"there is no group at {address:#x}")
        size, listed, first, stride = self._memory.unpack(self._GROUP, address)[2:]
        if listed:
            ids = self._memory.unpack(f"<{_checked(size)}q", first)
            return [None if id >= 1 << 32 else id for id in ids]
        span = _strided(first, stride, _checked(size))
        if max(span[0], span[-1]) < 1 << 32:
            return span
        return [None if id >= 1 << 32 else id for id in span]


def membership(state: Globals) -> Membership:
    def calibrate() -> tuple[type[Membership], int]:
        for form in (RankMap, Connections, Groups):
            if offsets := list(_fitting(state, form)):
                if offsets[1:]:
                    break
                return form, offsets[0]
        raise Untrusted("the library keeps its communicators' members in an unknown form")

    form, offset = state.once("members", calibrate)
    return form(state, offset)


def _fitting(state: Globals, form: type[Membership]) -> Iterator[int]:
    for offset in range(8, state.comm_size - 7, 8):
        candidate = form(state, offset)
        with suppress(Untrusted, Unreadable):
            if candidate.is_plausible():
                world = candidate.first(state.world)
                own = candidate.first(state.world + state.comm_size)
                if world == range(len(world)) and len(own) == 1 and own[0] in world:
                    yield offset

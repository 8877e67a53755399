"""The members of communicators as world ranks. None is a process of another launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Optional

from padbpy.agent.memory import Memory
from padbpy.agent.mpi.findings import Untrusted

Members = Sequence[Optional[int]]

_GROUP = 2  # the kind in a handle
# MPIDI_rank_map_mode, halved: each of the first five has a twin for MPI_COMM_WORLD's own table.
_DIRECT, _OFFSET, _STRIDE, _BLOCKS, _TABLE, _MIXED = range(6)


def from_rank_map(memory: Memory, address: int, size: int) -> Members:
    """MPICH 4 keeps a formula or a table in the communicator."""
    mode, launch, count, offset, stride, block, table = memory.unpack("<6i8xQ", address)
    if count != size or not 0 <= mode <= 2 * _MIXED:
        raise Untrusted(f"the map of ranks at {address:#x} does not fit its communicator")
    form = mode // 2
    if form == _MIXED:
        pairs = memory.unpack(f"<{2 * size}i", table)
        return [None if other else rank for other, rank in zip(pairs[::2], pairs[1::2])]
    if launch:
        return [None] * size
    if form == _TABLE:
        return memory.unpack(f"<{size}i", table)
    if form == _BLOCKS:
        if block <= 0:
            raise Untrusted(f"the map of ranks at {address:#x} has blocks of {block}")
        return [offset + rank // block * stride + rank % block for rank in range(size)]
    return _strided(0 if form == _DIRECT else offset, stride if form == _STRIDE else 1, size)


def from_group(memory: Memory, address: int, size: int) -> Members:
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

"""What each family's mpi.h fixes: the size of a handle, and the ranks that are not ranks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Callable, NamedTuple

from padbpy.agent.images import Module
from padbpy.agent.memory import Memory

ANY_TAG = -1


class Dialect(NamedTuple):
    marks: tuple[str, ...]  # symbols, any of which shows that a library is of the family
    handle_size: int
    any_source: int
    root: int  # MPI_ROOT: this process, in a collective on an inter-communicator
    world: int | None  # MPI_COMM_WORLD, where that is a constant
    # An object starts with its handle, and the entry functions pass on its address instead.
    objects_hold_handles: bool
    # From the running process and its copy, the bytes in a datatype.
    type_size: Callable[[int, Memory, Memory], int | None]


def _open_mpi_type_size(handle: int, running: Memory, copy: Memory) -> int | None:
    # An opal_datatype_t starts with its class, a count, flags and size. A debug build's does not.
    layout, predefined = "<Q8xH6xQ", 2
    cls, flags, size = running.unpack(layout, handle)
    if not flags & predefined:  # so it may have been freed since the look
        cls, flags, size = copy.unpack(layout, handle)
    name = running.string(running.pointer(cls), 32)
    return size if name in ("opal_datatype_t", "ompi_datatype_t") else None


def _mpich_type_size(handle: int, running: Memory, copy: Memory) -> int | None:
    # The handle of a basic type holds its size.
    return (handle >> 8 & 0xFF or None) if handle >> 24 == 0x4C else None


_DIALECTS = (
    Dialect(("ompi_mpi_comm_world",), 8, -1, -4, None, False, _open_mpi_type_size),
    Dialect(("MPIR_Dup_fn", "MPII_Version_string"), 4, -2, -3, 0x44000000, True, _mpich_type_size),
)


def dialect_of(modules: Iterable[Module]) -> Dialect | None:
    for module in modules:
        # MPI 5's standard ABI has other constants, whichever library is behind it.
        if "mpi_abi" in module.image.name:
            return None
        for dialect in _DIALECTS:
            if any(map(module.symbol, dialect.marks)):
                return dialect
    return None

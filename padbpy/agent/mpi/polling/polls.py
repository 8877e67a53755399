"""MPI's polls, and what each gives back when it fails."""

from __future__ import annotations

from typing import NamedTuple

UNDEFINED = -32766  # MPI_UNDEFINED, in Open MPI and MPICH alike


class Poll(NamedTuple):
    outputs: dict[int, int]  # by the argument's index
    error: int  # the index of Fortran's ierror


POLLS = {
    "MPI_Test": Poll({1: 0}, 3),
    "MPI_Testall": Poll({2: 0}, 4),
    "MPI_Testany": Poll({2: UNDEFINED, 3: 0}, 5),
    "MPI_Testsome": Poll({2: 0}, 5),
    "MPI_Iprobe": Poll({3: 0}, 5),
    "MPI_Improbe": Poll({3: 0}, 6),
    "MPI_Request_get_status": Poll({1: 0}, 3),
    "MPI_Win_test": Poll({1: 0}, 2),
    "MPI_Parrived": Poll({2: 0}, 3),
}

MPI4PY: dict[str, tuple[str, object]] = {
    "Test": ("MPI_Test", False),
    "test": ("MPI_Test", (False, None)),
    "Testall": ("MPI_Testall", False),
    "testall": ("MPI_Testall", (False, None)),
    "Testany": ("MPI_Testany", (UNDEFINED, False)),
    "testany": ("MPI_Testany", (UNDEFINED, False, None)),
    "Testsome": ("MPI_Testsome", ()),
    "testsome": ("MPI_Testsome", ((), ())),
    "Iprobe": ("MPI_Iprobe", False),
    "iprobe": ("MPI_Iprobe", False),
    "Improbe": ("MPI_Improbe", None),
    "improbe": ("MPI_Improbe", None),
    "Get_status": ("MPI_Request_get_status", False),
    "get_status": ("MPI_Request_get_status", False),
    "Parrived": ("MPI_Parrived", False),
}


class Busy(Exception):
    """The loop works, can end by itself, or cannot be followed."""

"""Counts that move whenever a running rank of MPICH completes a receive."""

from __future__ import annotations

from padbpy.agent.mpi.findings import Untrusted
from padbpy.agent.mpi.mpich.library import Globals
from padbpy.agent.mpi.mpich.ucx import Ucx

_POSTED_BEFORE_UNEXPECTED = 16  # from tm.expected.sn to tm.unexpected, in ucp_worker


def read_sequence(state: Globals, ucx: Ucx, freed_at: int) -> tuple[int, ...]:
    """The number of requests that MPICH has freed, and of receives that UCX has had to wait for.

    UCX's number would not do alone. It misses a receive whose message is already there, as it is
    after every probe.
    """
    manager = state.address_manager()
    if manager is None:
        raise Untrusted("MPICH's table of addresses was not found")
    posted_at = ucx.layout.worker_unexpected - _POSTED_BEFORE_UNEXPECTED
    posted = (state.memory.pointer(worker + posted_at) for worker in ucx.workers)
    return (state.memory.integer(manager + freed_at), *posted)

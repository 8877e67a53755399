"""--mpi-watch: one character a rank, as padb prints them."""

from __future__ import annotations

from padbpy.model.snapshot import Rank, Snapshot
from padbpy.model.stack import is_runtime

LEGEND = (
    "u: unexpected messages  U: unexpected and other messages",
    "s: sending  r: receiving  m: sending and receiving",
    "b: Barrier  B: Bcast  g: Gather  G: Allgather  r: Reduce  R: Allreduce  a: Alltoall",
    "w: waiting, or in another MPI call",
    ".: computing  ,: computing, with no queue data  -: sleeping or stopped  *: error",
)
_CALLS = {
    f"MPI_{name}": letter
    for letter, names in {
        "b": "Barrier",
        "B": "Bcast",
        "g": "Gather Gatherv",
        "G": "Allgather Allgatherv",
        "r": "Reduce Recv Mrecv Probe Mprobe",
        "R": "Allreduce",
        "a": "Alltoall Alltoallv Alltoallw",
        "s": "Send Ssend Bsend Rsend",
        "m": "Sendrecv Sendrecv_replace",
    }.items()
    for name in names.split()
}


def heading(snapshot: Snapshot) -> tuple[str, ...]:
    """The legend, and a ruler with a mark at every fifth rank."""
    marks = ("." if n % 5 else "5" if n % 10 else str(n)[0] for n in snapshot.numbers())
    return (*LEGEND, "".join(marks))


def characters(snapshot: Snapshot) -> str:
    """In rank order. A missing rank keeps its place."""
    found = {rank: "*" for one in snapshot.missing for rank in one.ranks or ()}
    found.update((rank.rank, character(rank)) for rank in snapshot.ranks)
    return "".join(found[rank] for rank in sorted(found))


def character(rank: Rank) -> str:
    """Messages come before the call, as in padb."""
    queues = rank.queues
    if queues:
        sending, receiving = queues.sends, queues.receives or queues.probes
        if queues.unexpected:
            return "U" if sending or receiving else "u"
        if sending or receiving:
            return "m" if sending and receiving else "s" if sending else "r"
    if rank.mpi_call:
        return _CALLS.get(rank.mpi_call.name.removesuffix("_c"), "w")
    if not rank.threads or not rank.threads[0].frames:
        return "*"  # it may be in MPI for all that is known
    if not _computes(rank):
        return "-"
    return "." if queues and queues.receives is not None else ","


def _computes(rank: Rank) -> bool:
    """A library's progress thread may spin while the program sleeps."""
    return any(
        (thread.state or rank.state) == "R"
        and (index == 0 or not all(is_runtime(frame.library) for frame in thread.frames or ()))
        for index, thread in enumerate(rank.threads or ())
    )

"""The MPI call that a rank is in, as text."""

from __future__ import annotations

from padbpy.model.calls import MpiCall
from padbpy.model.snapshot import Rank
from padbpy.views import words


def made_by(rank: Rank) -> list[MpiCall]:
    """The calls of its threads, in their order."""
    if rank.threads is None:
        return [rank.mpi_call] if rank.mpi_call else []
    return [thread.mpi_call for thread in rank.threads if thread.mpi_call]


def of_rank(rank: Rank) -> list[str]:
    """A line for each distinct call."""
    return list(dict.fromkeys(map(describe, made_by(rank))))


def describe(call: MpiCall) -> str:
    """Such as `in MPI_Recv on rows, from rank 3, tag 8, 4 bytes`. What is unknown is left out."""
    parts = [f"in {call.name}" + (f" on {call.communicator}" if call.communicator else "")]
    if call.peer is not None:
        parts.append(
            f"{'to' if call.direction == 'send' else 'from'} {words.term(call.peer, 'rank')}"
        )
    if call.tag is not None:
        parts.append(words.term(call.tag, "tag"))
    if call.root is not None:
        parts.append(f"root rank {call.root}")
    if call.bytes is not None:
        parts.append(words.count(call.bytes, "byte"))
    if call.send_peer is not None:
        tag = "" if call.send_tag is None else f" with tag {call.send_tag}"
        parts.append(f"and to rank {call.send_peer}{tag}")
    return ", ".join(parts)

"""-Q and --mpi-watch, as padb prints them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from padbpy.model.queues import Communicator, Message, Queues
from padbpy.model.ranges import spans, unfold
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.report import groups, queues
from padbpy.runtimes import is_runtime

_MOST_MEMBERS = 64  # a line for each member, on each member, grows as the square of the job
_OPERATIONS = {
    "receives": "1 (pending_receive)",
    "unexpected": "2 (unexpected_message)",
    "sends": "0 (pending_send)",
}


def per_rank(rank: Rank) -> list[str]:
    lines: list[str] = []
    if rank.queues:
        held = _by_communicator(rank.queues)
        for index, comm in enumerate(rank.queues.communicators or ()):
            lines += (f"comm{index}: {line}" for line in _communicator(comm))
            lines += _messages(held.pop(index, []), comm)
        if held:
            lines += ["comm?: name: '??'", *_messages(held[None], None)]
    return lines + queues.beyond_messages(rank)


def _by_communicator(queues: Queues) -> dict[int | None, list[tuple[str, Message]]]:
    indexes: dict[object, int | None] = {}
    for index, comm in enumerate(queues.communicators or ()):
        for key in (comm.name, (comm.name, comm.id)):
            indexes[key] = None if key in indexes else index  # names need not be unique
    held = defaultdict(list)
    for kind in _OPERATIONS:
        for message in getattr(queues, kind) or ():
            name, known = message.communicator, message.communicator_id
            held[indexes.get(name if known is None else (name, known))].append((kind, message))
    return held


def _communicator(comm: Communicator) -> Iterator[str]:
    yield f"name: '{comm.name}'"
    if comm.rank is not None:
        yield f"rank: '{comm.rank}'"
    yield f"size: '{_known(comm.size)}'"
    yield f"id: '{'??' if comm.id is None else hex(comm.id) if comm.id else 0}'"
    if comm.members is not None:
        yield from _members(comm.members)
    if comm.remote_members is not None:
        yield f"Remote group: global [{comm.remote_members}]"


@lru_cache(256)
def _members(members: str) -> tuple[str, ...]:
    size = sum(map(len, spans(members)))
    if size > _MOST_MEMBERS:
        return (f"Ranks: local [0-{size - 1}] global [{members}]",)
    return tuple(f"Rank: local {own} global {world}" for own, world in enumerate(unfold(members)))


def _messages(held: list[tuple[str, Message]], within: Communicator | None) -> Iterator[str]:
    for index, (kind, message) in enumerate(held):
        lines = (
            f"Operation {_OPERATIONS[kind]} status 0 (pending)",
            f"Rank local {_known(_local(message, within))} global {_known(message.peer)}",
            f"Size desired {_known(message.bytes)}",
            f"tag_wild {'??' if message.tag is None else int(message.tag == 'any')}",
            f"Tag desired {_known(message.tag)}",
            queues.describe_message(kind, message),
        )
        yield from (f"msg{index}: {line}" for line in lines)


def _local(message: Message, within: Communicator | None) -> int | str | None:
    if not isinstance(message.peer, int):
        return message.peer
    if within is None or within.foreign:
        return None
    before = 0
    for span in spans(within.remote_members or within.members or ""):
        if message.peer in span:
            return before + message.peer - span.start
        before += len(span)
    return None


def _known(value: int | str | None) -> str:
    return "??" if value is None else "-1" if value == "any" else str(value)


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
_CALLS |= {"barrier": "b", "broadcast": "B", "gather": "g", "all_gather": "G", "reduce": "r"}
_CALLS |= {"recv": "r", "all_reduce": "R", "all_to_all": "a", "send": "s"}


def heading(snapshot: Snapshot) -> tuple[str, ...]:
    """The legend, and a ruler with a mark at every fifth rank."""
    marks = ("." if n % 5 else "5" if n % 10 else str(n)[0] for n in snapshot.numbers())
    torch = any(groups.has_groups(rank.queues) for rank in snapshot.ranks)
    return (*(line.replace("MPI ", "") if torch else line for line in LEGEND), "".join(marks))


def characters(snapshot: Snapshot) -> str:
    """In rank order. A missing rank keeps its place."""
    found = {rank: "*" for missing in snapshot.missing for rank in missing.ranks or ()}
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

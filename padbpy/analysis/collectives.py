"""Ranks in collectives: which of them agree, and which are the odd ones out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from padbpy.analysis.standing import Standings
from padbpy.analysis.trim import own_frame
from padbpy.model.diagnosis import Finding
from padbpy.model.queues import Message
from padbpy.model.snapshot import Rank

_FAN_OUT = re.compile(r"MPI_(Bcast|Scatterv?)")
_FAN_IN = re.compile(r"MPI_(Reduce|Gatherv?)")


def parties(standings: Standings, ranks: Iterable[int]) -> list[list[int]]:
    """Split by the first that differs of operation, root, size and call site. Largest last."""
    calls = {rank: entered for rank in sorted(ranks) if (entered := standings.waits[rank].entered)}
    sites: dict[int, object] = {}

    def site(number: int) -> object:
        rank = standings.ranks[number]
        frames = next((t.frames for t in rank.threads or () if t.mpi_call), None)
        if id(frames) not in sites:
            frame = own_frame(frames or ())
            sites[id(frames)] = frame and (frame.file, frame.line, frame.function)
        return sites[id(frames)]

    for aspect in (
        lambda rank: (calls[rank].group, calls[rank].call.name),
        lambda rank: calls[rank].call.root,
        lambda rank: calls[rank].call.bytes,
        site,
    ):
        alike = defaultdict(list)
        for rank in calls:
            alike[aspect(rank)].append(rank)
        unknown = alike.pop(None, [])
        if len(alike) > 1:
            *few, most = sorted(alike.values(), key=len)
            return [*few, most + unknown]
    return [list(calls)]


def disagreement(standings: Standings, ranks: Iterable[int]) -> Finding:
    """The minority, or everyone where there is none."""
    *few, most = parties(standings, ranks)
    odd = [rank for party in few for rank in party]
    if not few:
        return Finding("entered", tuple(most))
    if len(few) == 1 and (skippers := _skippers(standings, odd, most)):
        return Finding("skipped", tuple(skippers), tuple(odd))
    if len(few[-1]) == len(most):
        return Finding("split", tuple(odd), tuple(most))
    return Finding("collective", tuple(odd), tuple(most))


def _skippers(standings: Standings, behind: list[int], ahead: list[int]) -> list[int]:
    """Most ranks can be through a rooted collective that one of them skipped.

    The few that are left in it are then not to blame, which the library's own messages show.
    """
    first = standings.ranks[behind[0]]
    name = first.mpi_call.name if first.mpi_call else ""
    awaited = {peer for rank in behind for peer in standings.waits[rank].neighbours}
    awaited.intersection_update(ahead)
    tags = {one.tag for rank in behind for one in _inner(standings.ranks[rank], "receives")}

    def holds_its_message(rank: int) -> bool:
        return any(one.tag in tags for one in _inner(standings.ranks[rank], "unexpected"))

    if _FAN_OUT.fullmatch(name):
        return sorted(filter(holds_its_message, awaited))
    others_took_part = len(behind) > 1 or any(map(holds_its_message, (*behind, *awaited)))
    return sorted(awaited) if _FAN_IN.fullmatch(name) and others_took_part else []


def _inner(rank: Rank, queue: str) -> tuple[Message, ...]:
    return getattr(rank.queues and rank.queues.collective, queue, None) or ()

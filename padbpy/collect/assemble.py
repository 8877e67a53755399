"""From agents' answers to a snapshot. Equal stacks become one object, whichever node sent them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from padbpy.collect.roster import Roster
from padbpy.model.codec import Malformed
from padbpy.model.protocol import Depth, Failure, Inspection
from padbpy.model.queues import Queues
from padbpy.model.snapshot import Missing, Note, Rank, Snapshot
from padbpy.model.stack import Frame, Thread


class NodeFacts(NamedTuple):
    """By pid."""

    threads: dict[int, tuple[Thread, ...]]
    queues: dict[int, Queues]
    failures: dict[int, Failure]


def facts_of(inspection: Inspection, stacks: dict[tuple[Frame, ...], Any]) -> NodeFacts:
    """`stacks` gathers the distinct stacks of all nodes. Raises `Malformed`."""
    threads = {}
    try:
        shapes = []
        for shape in inspection.shapes:
            frames = tuple(inspection.frames[index] for index in shape.frames or ())
            shared = stacks.setdefault(frames, frames) if frames else None
            shapes.append((shared, shape.state, shape.wait, shape.incomplete))
        for alike in inspection.alike:
            own, tids = [shapes[index] for index in alike.shapes], iter(alike.tids)
            for pid in alike.pids:
                threads[pid] = tuple([Thread(next(tids), *shape) for shape in own])
    except (IndexError, StopIteration):
        raise Malformed("its stacks refer to what it did not send") from None
    return NodeFacts(
        threads,
        {one.pid: one.queues for one in inspection.queues},
        {pid: failure for failure in inspection.failures for pid in failure.pids},
    )


def ranks_of(
    roster: Roster,
    wanted: set[int] | None,
    facts: Mapping[str, NodeFacts],
    lost: Mapping[str, str],
) -> tuple[list[Rank], list[Missing]]:
    """`lost` has the reason for each host that was surveyed but then failed."""
    ranks = []
    lacking: dict[Missing, list[int]] = defaultdict(list)
    for rank in sorted(roster.seats if wanted is None else wanted.intersection(roster.seats)):
        host, pid, found = roster.seats[rank]
        node = facts.get(host)
        if node is None:
            lacking[Missing(host, None, lost[host])].append(rank)
            continue
        if failure := node.failures.get(pid):
            lacking[Missing(host, None, failure.reason, failure.remedy, failure.part)].append(rank)
        if not failure or failure.part:
            threads, queues = node.threads.get(pid), node.queues.get(pid)
            ranks.append(
                Rank(rank, host, pid, found.exe, found.state, found.because, threads, queues)
            )
    return ranks, [replace(why, ranks=tuple(numbers)) for why, numbers in lacking.items()]


def notes_of(answers: Iterable[tuple[str, Inspection | Depth]]) -> list[Note]:
    hosts: dict[Note, list[str]] = defaultdict(list)
    for host, answer in answers:
        for note in answer.notes:
            hosts[note].append(host)
    return [replace(note, hosts=tuple(names)) for note, names in hosts.items()]


def deepened(snapshot: Snapshot, depths: Mapping[str, Depth], notes: Iterable[Note]) -> Snapshot:
    deep = {(host, one.pid): one.threads for host, depth in depths.items() for one in depth.ranks}
    ranks = tuple(
        replace(rank, threads=deep[rank.host, rank.pid]) if (rank.host, rank.pid) in deep else rank
        for rank in snapshot.ranks
    )
    return replace(snapshot, ranks=ranks, notes=(*snapshot.notes, *notes))

"""From agents' answers to a snapshot. Equal stacks become one object, whichever node sent them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from padbpy.collect.roster import Roster
from padbpy.model.activity import Activity
from padbpy.model.probes import Probed
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.snapshot import Missing, Note, Rank, Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.protocol.codec import Malformed
from padbpy.protocol.probes import Probes, Signalled
from padbpy.protocol.progress import Activities
from padbpy.protocol.requests import Failure, Inspection
from padbpy.protocol.source import Variables


class NodeFacts(NamedTuple):
    """By pid."""

    threads: dict[int, tuple[Thread, ...]]
    queues: dict[int, Queues]
    failures: dict[int, Failure]
    calls: dict[int, MpiCall]
    activities: dict[int, Activity]


def facts_of(
    inspection: Inspection, stacks: dict[tuple[Frame, ...], Any], watched: Activities | None
) -> NodeFacts:
    """`stacks` gathers the distinct stacks of all nodes. Raises `Malformed`."""
    threads = {}
    try:
        pids, callers = inspection.callers[::3], inspection.callers[1::3]
        calls = [inspection.calls[index] for index in inspection.callers[2::3]]
        call_of = dict(zip(callers, calls)).get
        shapes = []
        for shape in inspection.stacks:
            frames = tuple(inspection.frames[index] for index in shape.frames or ())
            shared = stacks.setdefault(frames, frames) if frames else None
            shapes.append((shared, shape.state, shape.wait, shape.incomplete))
        for alike in inspection.groups:
            own, tids = [shapes[index] for index in alike.stacks], iter(alike.tids)
            for pid in alike.pids:
                threads[pid] = tuple(
                    [Thread(tid := next(tids), *shape, call_of(tid)) for shape in own]
                )
    except (IndexError, StopIteration):
        raise Malformed("its stacks refer to what it did not send") from None
    return NodeFacts(
        threads,
        {one.pid: one.queues for one in inspection.queues},
        {pid: failure for failure in inspection.failures for pid in failure.pids},
        dict(zip(pids[::-1], calls[::-1])),  # so that each process's first stands
        {pid: one.activity for one in (watched.groups if watched else ()) for pid in one.pids},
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
            seen = (
                node.threads.get(pid),
                node.queues.get(pid),
                node.calls.get(pid),
                node.activities.get(pid),
            )
            ranks.append(Rank(rank, host, pid, found.exe, found.state, found.because, *seen))
    return ranks, [replace(why, ranks=tuple(numbers)) for why, numbers in lacking.items()]


def notes_of(answers: Iterable[tuple[str, Inspection | Variables]]) -> list[Note]:
    hosts: dict[Note, list[str]] = defaultdict(list)
    for host, answer in answers:
        for note in answer.notes:
            hosts[note].append(host)
    return [replace(note, hosts=tuple(names)) for note, names in hosts.items()]


def deepened(
    snapshot: Snapshot, depths: Mapping[str, Variables], notes: Iterable[Note]
) -> Snapshot:
    deep = {(host, one.pid): one.threads for host, depth in depths.items() for one in depth.ranks}
    ranks = tuple(
        _with_threads(rank, deep[rank.host, rank.pid]) if (rank.host, rank.pid) in deep else rank
        for rank in snapshot.ranks
    )
    return replace(snapshot, ranks=ranks, notes=(*snapshot.notes, *notes))


def _with_threads(rank: Rank, threads: tuple[Thread, ...]) -> Rank:
    calls = {thread.tid: thread.mpi_call for thread in rank.threads or ()}
    return replace(rank, threads=tuple(replace(t, mpi_call=calls.get(t.tid)) for t in threads))


ByPlace = Mapping[tuple[str, int], Probed]  # by host and pid


def by_place(answers: Mapping[str, Probes]) -> ByPlace:
    return {(host, one.pid): one for host, answer in answers.items() for one in answer.ranks}


def attach(snapshot: Snapshot, found: ByPlace) -> Snapshot:
    ranks = []
    lacking: dict[Missing, list[int]] = defaultdict(list)
    for rank in snapshot.ranks:
        probed = found.get((rank.host, rank.pid))
        if probed is None or probed.gone:
            reason = "it has just exited" if probed else "its agent said nothing of it"
            lacking[Missing(rank.host, None, reason, gone=bool(probed))].append(rank.rank)
            continue
        ranks.append(replace(rank, probed=probed))
        if probed.problem:
            part = snapshot.collected[0]
            lacking[Missing(rank.host, None, probed.problem, part=part)].append(rank.rank)
    more = (replace(why, ranks=tuple(numbers)) for why, numbers in lacking.items())
    return replace(snapshot, ranks=tuple(ranks), missing=(*snapshot.missing, *more))


def signalled(
    snapshot: Snapshot, answers: Mapping[str, Signalled], failures: Mapping[str, str]
) -> Snapshot:
    found = {}
    for rank in snapshot.ranks:
        answer, pid = answers.get(rank.host), rank.pid
        if answer is None:
            why = failures.get(rank.host, "its agent was lost")
            probed = Probed(pid, problem=f"it may or may not have been sent: {why}")
        elif pid in answer.refused:
            probed = Probed(pid, signalled=False, problem="the kernel refused to send it")
        else:
            probed = Probed(pid, signalled=True, gone=pid not in answer.sent)
        found[rank.host, pid] = probed
    return attach(snapshot, found)

"""From agents' answers to a snapshot. Equal stacks become one object, whichever node sent them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from padbpy.collect import exits
from padbpy.collect.roster import Roster
from padbpy.model.activity import Activity
from padbpy.model.job import Missing, Note
from padbpy.model.probes import Probed
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.protocol.codec import Malformed
from padbpy.protocol.probes import Signalled
from padbpy.protocol.progress import Activities
from padbpy.protocol.requests import Failure, Inspection
from padbpy.protocol.source import Variables


class _Noted(Protocol):
    @property
    def notes(self) -> tuple[Note, ...]: ...


class NodeFacts(NamedTuple):
    """What one node's agent said of its ranks, by pid."""

    threads: dict[int, tuple[Thread, ...]]
    queues: dict[int, Queues]
    failures: dict[int, Failure]
    calls: dict[int, MpiCall]
    activities: dict[int, Activity]
    exited: frozenset[int]


def facts_by_host(
    answers: Mapping[str, Inspection], activities: Mapping[str, Activities]
) -> tuple[dict[str, NodeFacts], dict[str, str]]:
    """Also why each host whose answer makes no sense is left out."""
    facts, malformed = {}, {}
    stacks: dict[tuple[Frame, ...], Any] = {}
    for host, answer in answers.items():
        try:
            facts[host] = facts_of(answer, stacks, activities.get(host))
        except Malformed as error:
            malformed[host] = f"its agent failed: {error}"
    return facts, malformed


def facts_of(
    inspection: Inspection, stacks: dict[tuple[Frame, ...], Any], watched: Activities | None
) -> NodeFacts:
    """`stacks` gathers the distinct stacks of all nodes. Raises `Malformed`."""
    threads = {}
    try:
        pids, callers = inspection.callers[::3], inspection.callers[1::3]
        calls = [inspection.calls[index] for index in inspection.callers[2::3]]
        call_of = dict(zip(callers, calls)).get
        sent = []
        for stack in inspection.stacks:
            frames = tuple(inspection.frames[index] for index in stack.frames or ())
            shared = stacks.setdefault(frames, frames) if frames else None
            sent.append((shared, stack.state, stack.wait, stack.incomplete))
        for group in inspection.groups:
            own, tids = [sent[index] for index in group.stacks], iter(group.tids)
            for pid in group.pids:
                threads[pid] = tuple(
                    [Thread(tid := next(tids), *stack, call_of(tid)) for stack in own]
                )
    except (IndexError, StopIteration):
        raise Malformed("its stacks refer to what it did not send") from None
    return NodeFacts(
        threads,
        {rank.pid: rank.queues for rank in inspection.queues},
        {pid: failure for failure in inspection.failures for pid in failure.pids},
        dict(zip(pids[::-1], calls[::-1])),  # so that each process's first stands
        {pid: like.activity for like in (watched.groups if watched else ()) for pid in like.pids},
        frozenset(watched.exited if watched else ()),
    )


def ranks_of(
    roster: Roster, wanted: set[int], facts: Mapping[str, NodeFacts], lost: Mapping[str, str]
) -> tuple[list[Rank], list[Missing]]:
    """Each of `wanted` has a process. `lost` says why each surveyed host then failed."""
    ranks = []
    lacking: dict[Missing, list[int]] = defaultdict(list)
    for rank in sorted(wanted):
        host, pid, found = roster.processes[rank]
        node = facts.get(host)
        if node is None:
            lacking[Missing(host, None, lost[host])].append(rank)
            continue
        failure, exited = node.failures.get(pid), pid in node.exited
        if failure and (exited or not failure.part):
            lacking[Missing(host, None, exits.EXITED, gone=True)].append(rank)
            continue
        if failure:
            lacking[Missing(host, None, failure.reason, failure.remedy, failure.part)].append(rank)
        seen = (
            node.threads.get(pid),
            node.queues.get(pid),
            node.calls.get(pid),
            node.activities.get(pid),
        )
        state = exits.DEAD if exited else found.state
        ranks.append(Rank(rank, host, pid, found.exe, state, found.because, *seen))
    return ranks, [replace(why, ranks=tuple(numbers)) for why, numbers in lacking.items()]


def notes_of(answers: Iterable[tuple[str, _Noted]]) -> list[Note]:
    """Each note once, with the hosts that made it."""
    hosts: dict[Note, list[str]] = defaultdict(list)
    for host, answer in answers:
        for note in answer.notes:
            hosts[note].append(host)
    return [replace(note, hosts=tuple(names)) for note, names in hosts.items()]


def with_variables(
    snapshot: Snapshot, answers: Mapping[str, Variables], notes: Iterable[Note]
) -> Snapshot:
    read = {(host, r.pid): r.threads for host, answer in answers.items() for r in answer.ranks}
    ranks = tuple(
        _with_threads(rank, read[rank.host, rank.pid]) if (rank.host, rank.pid) in read else rank
        for rank in snapshot.ranks
    )
    return replace(snapshot, ranks=ranks, notes=(*snapshot.notes, *notes))


def _with_threads(rank: Rank, threads: tuple[Thread, ...]) -> Rank:
    calls = {thread.tid: thread.mpi_call for thread in rank.threads or ()}
    return replace(rank, threads=tuple(replace(t, mpi_call=calls.get(t.tid)) for t in threads))


def with_probes(snapshot: Snapshot, found: Mapping[tuple[str, int], Probed]) -> Snapshot:
    """`found` is by host and pid. A rank that is not in it, or has exited, becomes missing."""
    ranks = []
    lacking: dict[Missing, list[int]] = defaultdict(list)
    for rank in snapshot.ranks:
        probed = found.get((rank.host, rank.pid))
        if probed is None or probed.gone:
            reason = exits.EXITED if probed else "its agent said nothing of it"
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
    """With what became of a signal to each rank."""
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
    return with_probes(snapshot, found)

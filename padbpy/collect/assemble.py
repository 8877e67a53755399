"""From agents' answers to a snapshot. Equal stacks become one object, whichever node sent them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from operator import attrgetter
from typing import Protocol

from padbpy.collect import exits
from padbpy.collect.roster import Roster
from padbpy.model.job import Missing, Note
from padbpy.model.messaging import Messaging
from padbpy.model.probes import Probed
from padbpy.model.queues import MpiCall
from padbpy.model.ranks import LikeRanks, Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Thread
from padbpy.protocol import pool
from padbpy.protocol.probes import Signalled
from padbpy.protocol.progress import Activities, ActivityGroup
from padbpy.protocol.requests import Inspection, MessagingGroup, StackGroup
from padbpy.protocol.source import Variables

_SILENT = Messaging()


class _Noted(Protocol):
    @property
    def notes(self) -> tuple[Note, ...]: ...


class Answers:
    """What all the nodes said of the ranks. `lost` has the reason for each that said nothing."""

    def __init__(
        self,
        inspected: Mapping[str, Inspection],
        watched: Mapping[str, Activities],
        lost: Mapping[str, str],
    ) -> None:
        self._inspected, self._watched = inspected, watched
        self._all, unsound = pool.inspections(inspected)
        self._lost = {host: why for host, why in lost.items() if host not in inspected} | unsound
        self._activities = pool.groups(group for node in watched.values() for group in node.groups)
        frame_at = self._all.frames.__getitem__
        frames = {s.frames: tuple(map(frame_at, s.frames or ())) or None for s in self._all.stacks}
        self._stacks = [(frames[stack.frames], stack) for stack in self._all.stacks]

    def table(self, roster: Roster, wanted: Sequence[int]) -> tuple[RankTable, list[Missing]]:
        """`wanted` are in order, and each has a process."""
        missing, left_out, dead = self._troubles(roster, wanted)
        wanted = [rank for rank in wanted if rank not in left_out] if left_out else wanted
        launch, every = roster.launch.id, self._all
        tids: dict[int, tuple[int, ...]] = {}
        for group in every.groups:
            if group.launch == launch:
                tids.update(zip(group.ranks, zip(*[iter(group.tids)] * len(group.stacks))))
        of_process = attrgetter("found.exe", "found.state", "found.because")
        states = zip(
            map(of_process, map(roster.processes.__getitem__, wanted)),
            map(dead.__contains__, wanted),
            *(
                map(_places(groups, launch).get, wanted, repeat(-1))
                for groups in (every.groups, every.messaging, self._activities)
            ),
        )
        alike = defaultdict(list)
        for state, rank in zip(states, wanted):
            alike[state].append(rank)
        found = []
        for (process, is_dead, stacks, said, does), numbers in alike.items():
            number, (exe, state, because) = numbers[0], process
            messaging = every.messaging[said].state if said >= 0 else _SILENT
            calls, queues = messaging.at(number)
            pid = roster.pids[number]
            threads = self._threads(stacks, pid, tids.get(number, ()), messaging, calls)
            first = Rank(
                number,
                roster.processes[number].host,
                pid,
                exe,
                exits.DEAD if is_dead else state,
                because,
                threads,
                queues,
                calls[0] if calls else None,
                self._activities[does].state if does >= 0 else None,
            )
            others = _others(roster, tids, numbers[1:]) if len(numbers) > 1 else ((), (), ())
            found.append(LikeRanks(first, tuple(numbers), messaging.relative, *others))
        return RankTable(tuple(found)), missing

    def _threads(
        self, group: int, pid: int, tids: Iterable[int], said: Messaging, calls: list[MpiCall]
    ) -> tuple[Thread, ...] | None:
        if group < 0:
            return None
        threads = []
        callers = chain(said.callers, repeat(-1))
        for index, tid, caller in zip(self._all.groups[group].stacks, tids, callers):
            frames, stack = self._stacks[index]
            call = calls[caller] if 0 <= caller < len(calls) else None
            threads.append(
                Thread(pid + tid, frames, stack.state, stack.wait, stack.incomplete, call)
            )
        return tuple(threads)

    def _troubles(
        self, roster: Roster, wanted: Iterable[int]
    ) -> tuple[list[Missing], set[int], set[int]]:
        """What is lacking; the ranks that are left out; those that were read, and then exited."""
        failures = {
            (host, pid): failure
            for host, node in self._inspected.items()
            for failure in node.failures
            for pid in failure.pids
        }
        exited = {(host, pid) for host, node in self._watched.items() for pid in node.exited}
        troubled = roster.nodes.keys() & {*self._lost, *(host for host, _ in (*failures, *exited))}
        lacking: dict[Missing, list[int]] = defaultdict(list)
        dead = set()
        for rank in (n for n in wanted if roster.processes[n].host in troubled) if troubled else ():
            host, _ = key = roster.processes[rank].host, roster.pids[rank]
            failure = failures.get(key)
            if host in self._lost:
                lacking[Missing(host, None, self._lost[host])].append(rank)
            elif failure and (key in exited or not failure.part):
                lacking[Missing(host, None, exits.EXITED, gone=True)].append(rank)
            elif failure:
                why = Missing(host, None, failure.reason, failure.remedy, failure.part)
                lacking[why].append(rank)
            elif key in exited:
                dead.add(rank)
        left_out = {rank for why, ranks in lacking.items() if not why.part for rank in ranks}
        return [replace(why, ranks=tuple(own)) for why, own in lacking.items()], left_out, dead


def _places(
    groups: Sequence[StackGroup | MessagingGroup | ActivityGroup], launch: str
) -> dict[int, int]:
    """By rank, which of the groups has it."""
    own = ((place, group) for place, group in enumerate(groups) if group.launch == launch)
    return {rank: place for place, group in own for rank in group.ranks}


def _others(
    roster: Roster, tids: Mapping[int, tuple[int, ...]], ranks: list[int]
) -> tuple[tuple[str, ...], tuple[int, ...], tuple[int, ...]]:
    """Their hosts, pids and threads' ids."""
    return (
        tuple(map(attrgetter("host"), map(roster.processes.__getitem__, ranks))),
        tuple(map(roster.pids.__getitem__, ranks)),
        tuple(chain.from_iterable(map(tids.get, ranks, repeat(())))),
    )


def notes_of(answers: Iterable[tuple[str, _Noted]]) -> list[Note]:
    """Each note once, with the hosts that made it."""
    hosts: dict[Note, list[str]] = defaultdict(list)
    for host, answer in answers:
        for note in answer.notes:
            hosts[note].append(host)
    return [replace(note, hosts=tuple(names)) for note, names in hosts.items()]


def with_variables(
    snapshot: Snapshot,
    asked: Iterable[Rank],
    answers: Mapping[str, Variables],
    notes: Iterable[Note],
) -> Snapshot:
    read = {(host, r.pid): r.threads for host, answer in answers.items() for r in answer.ranks}
    ranks = [_with_threads(r, read[r.host, r.pid]) for r in asked if (r.host, r.pid) in read]
    table = snapshot.table.with_ranks(ranks)
    return replace(snapshot, table=table, notes=(*snapshot.notes, *notes))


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
    return replace(snapshot, table=RankTable.of(ranks), missing=(*snapshot.missing, *more))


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

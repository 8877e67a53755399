"""From agents' answers to a snapshot. Equal stacks become one object, whichever node sent them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, filterfalse, repeat
from operator import attrgetter
from typing import Optional, Protocol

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
from padbpy.protocol.progress import Activities
from padbpy.protocol.requests import Inspection, MessagingGroup, StackGroup
from padbpy.protocol.source import Variables

_Program = tuple[Optional[str], str, str]  # a rank's `exe`, `state` and `chosen_because`
_Said = tuple[int, int]  # the id of a `Messaging`, and how many figures each rank has for it
_Numbers = tuple[int, ...]
_SILENT = Messaging()
_NO_CALLS = repeat(-1)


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
        launch, size = roster.launch.id, wanted[-1] + 1 if wanted else 0
        stacks = [group for group in self._all.groups if group.launch == launch]
        does = [group for group in self._activities if group.launch == launch]
        messaging_groups = [g for g in self._all.messaging if g.launch == launch and g.ranks]
        programs, said = _programs(roster, dead), _messaging(messaging_groups)
        aspects = (
            programs.values(),
            said.values(),
            *([g.ranks for g in own] for own in (stacks, does)),
        )
        columns = [_column(aspect, size) for aspect in aspects]
        alike = defaultdict(list)
        for rank, places in zip(wanted, zip(*(map(c.__getitem__, wanted) for c in columns))):
            alike[places].append(rank)
        # Each ends in what a rank has if no group names it.
        program_at, said_at = list(programs), [*said, (0, 0)]
        stacks_at: list[StackGroup | None] = [*stacks, None]
        activity_at = [*(group.state for group in does), None]
        states = {id(group.state): group.state for group in self._all.messaging}
        others = _Others(roster, stacks, size)
        figures = _by_rank(((group.ranks, group.figures) for group in messaging_groups), size)
        found = []
        for (program, messages, stack, activity), numbers in alike.items():
            number, (key, width) = numbers[0], said_at[messages]
            messaging = states.get(key, _SILENT)
            calls, queues = messaging.at(number, figures[number])
            pid, group = roster.pids[number], stacks_at[stack]
            threads = group and self._threads(group, pid, others.tids[number], messaging, calls)
            seen = (threads, queues, calls[0] if calls else None, activity_at[activity])
            exe, state, because = program_at[program]
            first = Rank(number, roster.processes[number].host, pid, exe, state, because, *seen)
            rest = others.of(numbers[1:]) if len(numbers) > 1 else ((), (), ())
            rows = map(figures.__getitem__, numbers if width and len(numbers) > 1 else ())
            own = tuple(chain.from_iterable(rows))
            found.append(LikeRanks(first, tuple(numbers), messaging.relative, *rest, own))
        return RankTable(tuple(found)), missing

    def _threads(
        self,
        group: StackGroup,
        pid: int,
        tids: Iterable[int],
        said: Messaging,
        calls: list[MpiCall],
    ) -> tuple[Thread, ...]:
        threads = []
        for index, tid, caller in zip(group.stacks, tids, chain(said.callers, _NO_CALLS)):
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


def _programs(roster: Roster, dead: set[int]) -> dict[_Program, list[int]]:
    found: dict[_Program, list[int]] = defaultdict(list)
    for placed in roster.placed:
        own, ranks = placed.found, roster.ranks_of(placed)
        found[own.exe, own.state, own.because] += filterfalse(dead.__contains__, ranks)
        if not dead.isdisjoint(ranks):
            found[own.exe, exits.DEAD, own.because] += dead.intersection(ranks)
    return found


def _messaging(groups: Iterable[MessagingGroup]) -> dict[_Said, list[int]]:
    found: dict[_Said, list[int]] = defaultdict(list)
    for group in groups:
        found[id(group.state), len(group.figures) // len(group.ranks)] += group.ranks
    return found


def _by_rank(groups: Iterable[tuple[_Numbers, _Numbers]], size: int) -> list[_Numbers]:
    """For each rank below `size`, its numbers. A group is some ranks, and theirs in turn."""
    column: list[_Numbers] = [()] * size
    for ranks, cells in (group for group in groups if all(group)):
        first = cells[: len(cells) // len(ranks)]
        rows = repeat(first) if first * len(ranks) == cells else zip(*[iter(cells)] * len(first))
        for rank, row in zip(ranks, rows):
            if 0 <= rank < size:
                column[rank] = row
    return column


def _column(groups: Iterable[Iterable[int]], size: int) -> list[int]:
    """For each rank below `size`, which of the groups has it, or -1."""
    column = [-1] * size
    for place, ranks in enumerate(groups):
        for rank in ranks:
            if 0 <= rank < size:
                column[rank] = place
    return column


class _Others:
    """Who each rank is."""

    def __init__(self, roster: Roster, groups: Iterable[StackGroup], size: int) -> None:
        self._roster = roster
        self.tids = _by_rank(((group.ranks, group.tids) for group in groups), size)

    def of(self, ranks: list[int]) -> tuple[tuple[str, ...], tuple[int, ...], tuple[int, ...]]:
        """Their hosts, pids and threads' ids."""
        return (
            tuple(map(attrgetter("host"), map(self._roster.processes.__getitem__, ranks))),
            tuple(map(self._roster.pids.__getitem__, ranks)),
            tuple(chain.from_iterable(map(self.tids.__getitem__, ranks))),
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

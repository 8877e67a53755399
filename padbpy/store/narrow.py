"""A snapshot as it would be if less had been asked for. What is left out is gone, not hidden."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any, Callable

from padbpy.model.job import Missing, Part
from padbpy.model.probes import Fields
from padbpy.model.profile import Profile, ProfileBuilder
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import LINES_AROUND, OF_THE_JOB, Excerpt, Snapshot
from padbpy.model.stack import Thread
from padbpy.protocol.probes import Describe

VARIABLES = ("params", "locals")
# The fields that only some modes fill, with the parts that each belongs to.
OF_A_RANK: dict[str, set[Part]] = {
    "threads": {"stacks"},
    "queues": {"queues"},
    "mpi_call": {"stacks", "queues"},
    "activity": {"progress"},
    "probed": {"process", "output", "tids", "ping", "signal"},
}
OF_A_SNAPSHOT: dict[str, set[Part]] = {
    "sources": {"stacks"},
    "progress": {"progress"},
    "commands": {"commands"},
    "usage": {"usage"},
    "profile": {"profile", "progress"},
    "printed": {"values"},
}


def only_parts(snapshot: Snapshot, parts: Collection[Part]) -> Snapshot:
    remaining = tuple(part for part in snapshot.collected if part in parts)
    if not remaining:
        return Snapshot(snapshot.job, details=snapshot.details)
    missing = tuple(gap for gap in snapshot.missing if gap.part is None or gap.part in parts)
    table = RankTable() if set(remaining) <= set(OF_THE_JOB) else snapshot.table
    if blanks := _blanks(Rank, OF_A_RANK, remaining):
        filled = [attrgetter(name) for name in blanks]
        table = table.changed(lambda r: replace(r, **blanks) if any(f(r) for f in filled) else r)
    blanks = _blanks(Snapshot, OF_A_SNAPSHOT, remaining)
    snapshot = replace(snapshot, collected=remaining, table=table, missing=missing, **blanks)
    return snapshot if "variables" in remaining else only_variables(snapshot, ())


def only_variables(snapshot: Snapshot, kinds: Collection[str]) -> Snapshot:
    """`kinds` are among `VARIABLES`."""
    blanks: dict[str, Any] = {kind: None for kind in VARIABLES if kind not in kinds}
    bare = {
        index: tuple(replace(frame, **blanks) for frame in frames)
        for index, frames in enumerate(snapshot.stacks if blanks else ())
        if frames and any(getattr(frame, kind) is not None for frame in frames for kind in blanks)
    }

    def strip(rank: Rank, position: int, thread: Thread) -> Thread:
        stack = snapshot.group_of[rank.rank].stacks[position]
        return replace(thread, frames=bare[stack]) if stack in bare else thread

    return _with_threads(snapshot, strip) if bare else snapshot


def only_thread(snapshot: Snapshot, wanted: int) -> Snapshot:
    """The others lose their stacks but keep their places, since threads go by number, from 1."""

    def blank(rank: Rank, position: int, thread: Thread) -> Thread:
        if position + 1 == wanted:
            return thread
        return Thread(thread.tid, None, thread.state, None, f"thread-id was {wanted}")

    return _with_own_sources(_with_threads(snapshot, blank))


def only_fields(snapshot: Snapshot, request: Describe) -> Snapshot:
    """Of what /proc says of each rank."""

    @cache
    def is_wanted(name: str) -> bool:
        if request.only is not None:
            return name.lower() in request.only
        kinds = {"stat.": request.stat, "fd": request.fds, "maps": request.maps}
        return next((on for head, on in kinds.items() if name.startswith(head)), request.basics)

    def some(found: Fields) -> Fields:
        pairs = [pair for pair in zip(found.names, found.values) if is_wanted(pair[0])]
        return Fields(tuple(name for name, _ in pairs), tuple(value for _, value in pairs))

    def narrowed(rank: Rank) -> Rank:
        if not (probed := rank.probed):
            return rank
        tasks = probed.tasks and tuple(
            map(some, probed.tasks[: None if request.every_thread else 1])
        )
        totals = probed.totals and some(probed.totals)
        return replace(rank, probed=replace(probed, tasks=tasks, totals=totals))

    return replace(snapshot, table=snapshot.table.changed(narrowed))


def only_ranks(snapshot: Snapshot, wanted: Sequence[range]) -> Snapshot:
    def is_wanted(number: int) -> bool:
        return any(number in span for span in wanted)

    missing: list[Missing] = []
    for gap in snapshot.missing:
        numbers = gap.ranks and tuple(filter(is_wanted, gap.ranks))
        missing += [replace(gap, ranks=numbers)] if numbers or not gap.ranks else []
    table = snapshot.table.only(is_wanted)
    if usage := snapshot.usage:
        launches = (
            replace(launch, ranks=tuple(rank for rank in launch.ranks if is_wanted(rank.rank)))
            for launch in usage.launches
        )
        usage = replace(usage, launches=tuple(launch for launch in launches if launch.ranks))
        usage = replace(usage, ranks_chosen=True)
    if printed := snapshot.printed:
        values = (replace(v, ranks=tuple(filter(is_wanted, v.ranks))) for v in printed.values)
        printed = replace(printed, values=tuple(value for value in values if value.ranks))
        snapshot = replace(snapshot, printed=printed)
    profile = snapshot.profile and _of_ranks(snapshot.profile, is_wanted)
    snapshot = replace(snapshot, table=table, missing=tuple(missing), usage=usage, profile=profile)
    return _with_own_sources(snapshot)


def _of_ranks(profile: Profile, is_wanted: Callable[[int], bool]) -> Profile:
    kept = ProfileBuilder()
    for rank in profile.ranks:
        if own := tuple(filter(is_wanted, rank.numbers)):
            kept.add(replace(rank, rank=own[0], like=own[1:]), profile)
    return kept.profile(profile.seconds)


def _blanks(
    kind: type, owners: dict[str, set[Part]], remaining: Collection[Part]
) -> dict[str, Any]:
    left_out = {name for name, parts in owners.items() if parts.isdisjoint(remaining)}
    return {field.name: field.default for field in fields(kind) if field.name in left_out}


def _with_threads(snapshot: Snapshot, change: Callable[[Rank, int, Thread], Thread]) -> Snapshot:
    def changed(rank: Rank) -> Rank:
        threads = [change(rank, *pair) for pair in enumerate(rank.threads or ())]
        same = all(new is old for new, old in zip(threads, rank.threads or ()))
        return rank if same else replace(rank, threads=tuple(threads))

    return replace(snapshot, table=snapshot.table.changed(changed))


def _with_own_sources(snapshot: Snapshot) -> Snapshot:
    """Only the lines around the frames that it still has."""
    near: dict[str | None, set[int]] = defaultdict(set)
    for frames in filter(None, snapshot.stacks if snapshot.sources else ()):
        for path, line in ((frame.path, frame.line) for frame in frames if frame.line):
            near[path].update(range(line - LINES_AROUND, line + LINES_AROUND + 1))

    def pieces(excerpt: Excerpt) -> Iterator[Excerpt]:
        numbered = enumerate(excerpt.lines, excerpt.first_line)
        for is_near, run in groupby(numbered, lambda pair: pair[0] in near[excerpt.path]):
            numbers, lines = zip(*run)
            yield from [Excerpt(excerpt.path, numbers[0], lines)] if is_near else []

    sources = tuple(piece for excerpt in snapshot.sources for piece in pieces(excerpt))
    return replace(snapshot, sources=sources)

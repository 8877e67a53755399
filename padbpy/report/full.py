"""--full-report and -j: the verdict first, then the stacks and queues, or the collectives."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from padbpy import stacks
from padbpy.collect import exits
from padbpy.config.settings import Settings
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.queues import Communicator
from padbpy.model.ranges import unfold
from padbpy.model.ranks import Rank, RankGroup, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.report import ended, evidence, outside, overview, queues, symbols, tree, verdict
from padbpy.text import words
from padbpy.text.terminal import Prose, Styled
from padbpy.verdict import waits
from padbpy.verdict.rules import diagnose

_MOST_COMMUNICATORS = 50
_MOST_CALLS = 8
_ID = re.compile(r"(0x[0-9a-f]{1,16}|[0-9]{1,20})(?:\(([0-9]+)\))?", re.IGNORECASE)


def deadlock_report(
    snapshot: Snapshot, *, several: bool, only: Sequence[str] = ()
) -> Iterator[str]:
    if exits.ending(snapshot):
        yield from _head(snapshot, None, several)
        return
    yield from _head(snapshot, diagnose(snapshot), several)
    if snapshot.table:
        yield from ("", _title("Collectives"))
        unseen = [group for group in only if not communicators_named(snapshot, [group])]
        if not only or len(unseen) < len(only):
            narrowed = _only(snapshot, only) if only else snapshot
            yield from (f"  {line}" for line in _collectives(narrowed, with_idle=bool(only)))
        listed = f"-Q lists {queues.listed_communicators(snapshot.table.examples)}, with their ids"
        yield from (f"  No communicator {group} was seen; {listed}" for group in unseen)


def full_report(snapshot: Snapshot, settings: Settings, *, several: bool) -> Iterator[str]:
    diagnosis = None if exits.ending(snapshot) else diagnose(snapshot)
    yield from _head(snapshot, diagnosis, several)
    threads = tree.sort_threads(snapshot, settings.stack_strip_below)
    if diagnosis is None:
        yield from _tree("Stacks, as last seen", threads.main, settings)
        return
    progressing = diagnosis.verdict == "progressing"
    others = _tree("Other threads", threads.others, settings)
    remarks = [Prose(f"  {line}") for line in threads.remarks()]
    yield from _tree("Stacks", threads.main, settings)
    yield from () if others else remarks
    if not progressing:
        yield from (Prose(f"  {line}") for line in symbols.advice(snapshot, threads.main))
    yield from (*others, *remarks) if others else ()
    children = outside.children(snapshot, settings.stack_strip_below)
    yield from _tree("Children that ranks wait for", children, settings)
    if snapshot.table:
        yield from ("", _title(queues.title(snapshot.table.of_each_library)))
        yield from (Prose(f"  {line}") for line in queues.section(snapshot.table, diagnosis))


def _tree(title: str, threads: list[stacks.LikeThreads], settings: Settings) -> list[str]:
    root = stacks.merge(threads, fold=True)
    return ["", _title(title), *tree.lines(root, settings)] if root.children else []


def _title(text: str) -> str:
    return Styled((text, "bold"))


def _head(snapshot: Snapshot, diagnosis: Diagnosis | None, several: bool) -> Iterator[str]:
    """A launch that has ended has no diagnosis."""
    yield from (overview.headline(snapshot, several=several), "")
    if diagnosis:
        yield from verdict.lines(snapshot, diagnosis)
    elif why := exits.ending(snapshot):
        yield from ended.lines(why)
    if caveats := list(overview.caveats(ended.without_consequences(snapshot), diagnosis)):
        yield from ("", *caveats)
    if diagnosis:
        yield from outside.quoted_output(snapshot, diagnosis)


def _collectives(snapshot: Snapshot, *, with_idle: bool) -> Iterator[str]:
    """For each communicator, which members are in which collective, and which are in none."""
    inside, names = _inside(snapshot), _communicator_names(snapshot)
    seen = snapshot.table.where(lambda rank: rank.threads and rank.threads[0].frames)
    groups = [*inside, *(group for group in names if with_idle and group not in inside)]
    for group in groups[:_MOST_COMMUNICATORS]:
        members = words.cut_ranges(group.members, None)
        title = f"{names[group]}, ranks {members}" if group in names else "An unknown communicator"
        if group in inside:
            yield title
            yield from _members(group, inside[group], seen)
        else:
            yield f"{title}: no member was seen in a collective"
    if groups[_MOST_COMMUNICATORS:]:
        yield f"and {words.count(len(groups) - _MOST_COMMUNICATORS, 'more communicator')}"
    if not groups:
        yield "No rank was seen in a collective"


def _communicator_names(snapshot: Snapshot) -> dict[waits.Group, str]:
    """Of the communicators that join several ranks."""
    names: dict[waits.Group, str] = {}
    for rank in snapshot.table.examples:
        for communicator in _communicators(rank):
            members = communicator.members
            shared = members and (communicator.size != 1 or communicator.remote_members)
            if shared and (communicator.id, members) not in names:
                names.setdefault(waits.group_of(communicator), communicator.name)
    return names


def _inside(snapshot: Snapshot) -> dict[waits.Group, dict[str, list[int]]]:
    """For each communicator, the ranks in each collective call on it."""

    @cache
    def site(group: RankGroup) -> str | None:
        return next((evidence.site(t) for t in group.first.threads or () if t.mpi_call), None)

    inside: dict[waits.Group, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for like in snapshot.table.like:
        rank = like.first
        if not rank.mpi_call or rank.mpi_call.direction:
            continue
        entered, where = waits.waiting(rank).entered, site(snapshot.group_of[rank.rank])
        if entered and where is not None:
            root = "" if entered.call.root is None else f" with root {entered.call.root}"
            inside[entered.group][entered.call.name + root + where] += like.numbers
    return inside


def _members(group: waits.Group, inside: dict[str, list[int]], seen: set[int]) -> Iterator[str]:
    calls = sorted(inside.items(), key=lambda item: len(item[1]))
    yield from (f"  {words.rank_set(ranks)} in {text}" for text, ranks in calls[:_MOST_CALLS])
    if calls[_MOST_CALLS:]:
        yield f"  and {words.count(len(calls) - _MOST_CALLS, 'more call')}"
    others = set(unfold(group.members)).difference(*inside.values())
    if others & seen:
        yield f"  {words.rank_set(others & seen)} in no collective on it"
    if others - seen:
        yield f"  {words.rank_set(others - seen)} not seen"


def _is_meant(communicator: Communicator, groups: Sequence[str]) -> bool:
    """A group is a name, an id, or as padb writes it, `id(world rank of its first member)`."""
    for group in groups:
        match = _ID.fullmatch(group)
        if match and communicator.id == int(match[1], 16 if "x" in match[1].lower() else 10):
            first = re.split("[-,]", communicator.members or "", maxsplit=1)[0]
            if match[2] in (None, first):
                return True
    return communicator.name in groups


def communicators_named(snapshot: Snapshot, groups: Sequence[str]) -> list[dict[str, object]]:
    distinct = dict.fromkeys(
        (c.name, c.id, c.members) for rank in snapshot.ranks for c in _meant(rank, groups)
    )
    return [dict(zip(("name", "id", "members"), values)) for values in distinct]


def _only(snapshot: Snapshot, groups: Sequence[str]) -> Snapshot:
    """Without the other communicators, and the calls on them."""
    ranks = []
    for rank in snapshot.ranks:
        meant, call = _meant(rank, groups), rank.mpi_call
        on_one = call and any(
            c.name == call.communicator and call.communicator_id in (None, c.id) for c in meant
        )
        queues = rank.queues and replace(rank.queues, communicators=meant)
        ranks.append(replace(rank, queues=queues, mpi_call=call if on_one else None))
    return replace(snapshot, table=RankTable.of(ranks))


def _meant(rank: Rank, groups: Sequence[str]) -> tuple[Communicator, ...]:
    return tuple(c for c in _communicators(rank) if _is_meant(c, groups))


def _communicators(rank: Rank) -> tuple[Communicator, ...]:
    return (rank.queues and rank.queues.communicators) or ()

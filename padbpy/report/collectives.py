"""-j: for each communicator, which members are in which collective, and which are in none."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from padbpy.model.queues import Communicator
from padbpy.model.ranges import unfold
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.report import evidence
from padbpy.text import words
from padbpy.verdict import waits

_MOST_COMMUNICATORS = 50
_MOST_CALLS = 8


def state(snapshot: Snapshot) -> Iterator[str]:
    inside: dict[waits.Group, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    names: dict[waits.Group, str] = {}
    sites: dict[int, str] = {}
    for rank in snapshot.ranks:
        for one in (rank.queues and rank.queues.communicators) or ():
            shared = one.members and (one.size != 1 or one.remote_members)
            if shared and (one.id, one.members) not in names:
                names.setdefault(waits.group_of(one), one.name)
        if not rank.mpi_call or rank.mpi_call.direction:
            continue
        entered = waits.waiting(rank).entered
        thread = next((thread for thread in rank.threads or () if thread.mpi_call), None)
        if entered and thread:
            if id(thread.frames) not in sites:
                sites[id(thread.frames)] = evidence.site(thread)
            root = "" if entered.call.root is None else f" with root {entered.call.root}"
            text = entered.call.name + root + sites[id(thread.frames)]
            inside[entered.group][text].append(rank.rank)
    seen = {rank.rank for rank in snapshot.ranks if rank.threads and rank.threads[0].frames}
    groups = [*inside, *(group for group in names if group not in inside)]
    for group in groups[:_MOST_COMMUNICATORS]:
        members = words.cut_ranges(group.members, None)
        title = f"{names[group]}, ranks {members}" if group in names else "An unknown communicator"
        if group not in inside:
            yield f"{title}: no member was seen in a collective"
            continue
        yield title
        calls = sorted(inside[group].items(), key=lambda item: len(item[1]))
        yield from (f"  {words.rank_set(ranks)} in {text}" for text, ranks in calls[:_MOST_CALLS])
        if calls[_MOST_CALLS:]:
            yield f"  and {words.count(len(calls) - _MOST_CALLS, 'more call')}"
        others = set(unfold(group.members)).difference(*inside[group].values())
        if others & seen:
            yield f"  {words.rank_set(others & seen)} in no collective on it"
        if others - seen:
            yield f"  {words.rank_set(others - seen)} not seen"
    if groups[_MOST_COMMUNICATORS:]:
        yield f"and {words.count(len(groups) - _MOST_COMMUNICATORS, 'more communicator')}"
    if not groups:
        yield "No rank was seen in a collective"


_ID = re.compile(r"(0x[0-9a-f]{1,16}|[0-9]{1,20})(?:\(([0-9]+)\))?", re.IGNORECASE)


def is_meant(one: Communicator, groups: Sequence[str]) -> bool:
    """A group is a name, an id, or as padb writes it, `id(world rank of its first member)`."""
    for group in groups:
        match = _ID.fullmatch(group)
        if match and one.id == int(match[1], 16 if "x" in match[1].lower() else 10):
            first = re.split("[-,]", one.members or "", maxsplit=1)[0]
            if match[2] in (None, first):
                return True
    return one.name in groups


def found(snapshot: Snapshot, groups: Sequence[str]) -> list[dict[str, object]]:
    distinct = dict.fromkeys(
        (one.name, one.id, one.members) for rank in snapshot.ranks for one in _meant(rank, groups)
    )
    return [dict(zip(("name", "id", "members"), one)) for one in distinct]


def only(snapshot: Snapshot, groups: Sequence[str]) -> Snapshot:
    """Without the other communicators, and the calls on them."""
    ranks = []
    for rank in snapshot.ranks:
        kept, call = _meant(rank, groups), rank.mpi_call
        on_one = call and any(
            one.name == call.communicator and call.communicator_id in (None, one.id) for one in kept
        )
        queues = rank.queues and replace(rank.queues, communicators=kept)
        ranks.append(replace(rank, queues=queues, mpi_call=call if on_one else None))
    return replace(snapshot, ranks=tuple(ranks))


def _meant(rank: Rank, groups: Sequence[str]) -> tuple[Communicator, ...]:
    known = (rank.queues and rank.queues.communicators) or ()
    return tuple(one for one in known if is_meant(one, groups))

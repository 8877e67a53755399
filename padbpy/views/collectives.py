"""-j: for each communicator, which members are in which collective, and which are in none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from padbpy.analysis import waits
from padbpy.model.ranges import unfold
from padbpy.model.snapshot import Snapshot
from padbpy.views import evidence, words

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

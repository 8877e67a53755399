"""Joining the nodes' samples into a launch's profile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse

from padbpy.collect.assemble import notes_of
from padbpy.model.job import Missing
from padbpy.model.profile import Profile, ProfileBuilder
from padbpy.model.snapshot import Snapshot
from padbpy.protocol import pool
from padbpy.protocol.profile import NodeProfile
from padbpy.protocol.progress import Observed

_MOSTLY = 0.5
_UNREAD = "it was running at most samples, and could not be stopped safely"
_PERF = "with perf, as where kernel.perf_event_paranoid is 2 or less, no stop is needed"


def with_profile(
    snapshot: Snapshot, seconds: float, answers: Mapping[str, NodeProfile], lost: Mapping[str, str]
) -> Snapshot:
    """`lost` has the reason for each host that gave no answer."""
    found = {
        (h, pid): one
        for h, node in answers.items()
        for pid, one in zip(node.pids, node.profile.ranks)
    }
    why = {(h, p): f.reason for h, node in answers.items() for f in node.failures for p in f.pids}
    joined = ProfileBuilder()
    lacking: dict[Missing, list[int]] = defaultdict(list)
    for rank in snapshot.ranks:
        own, reason = found.get((rank.host, rank.pid)), why.get((rank.host, rank.pid))
        if own:
            joined.add(own, answers[rank.host].profile)
        if reason or not own:
            reason = reason or lost.get(rank.host, "it could not be read")
            lacking[Missing(rank.host, None, reason, part="profile")].append(rank.rank)
        elif own.unread > _MOSTLY:
            lacking[Missing(rank.host, None, _UNREAD, _PERF, "profile")].append(rank.rank)
    missing = (replace(gap, ranks=tuple(numbers)) for gap, numbers in lacking.items())
    notes = notes_of(item for item in answers.items() if item[0] in snapshot.table.hosts)
    # A node stops sampling once all its ranks have gone.
    spans = (node.profile.seconds for node in answers.values() if node.pids)
    return replace(
        snapshot,
        profile=joined.profile(max(spans, default=seconds)),
        missing=(*snapshot.missing, *missing),
        notes=(*snapshot.notes, *notes),
    )


def with_shares(snapshot: Snapshot, seconds: float, answers: Iterable[Observed]) -> Snapshot:
    """Those of a verdict's window. A verdict lacks nothing for want of them."""
    launch, ranks = snapshot.launch and snapshot.launch.id, []
    absent = {rank for gap in snapshot.missing if not gap.part for rank in gap.ranks or ()}
    for group in pool.groups(group for answer in answers for group in answer.groups):
        if group.launch == launch and (
            own := sorted(filterfalse(absent.__contains__, group.ranks))
        ):
            ranks.append(replace(group.state, rank=own[0], like=tuple(own[1:])))
    ranks.sort(key=lambda rank: rank.rank)
    return replace(snapshot, profile=Profile(seconds, tuple(ranks)))

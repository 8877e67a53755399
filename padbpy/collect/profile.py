"""Joining the nodes' samples into a launch's profile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from padbpy.collect.assemble import notes_of
from padbpy.model.job import Missing
from padbpy.model.profile import ProfileBuilder
from padbpy.model.snapshot import Snapshot
from padbpy.protocol.profile import NodeProfile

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
    profile = joined.profile(seconds)
    if "profile" not in snapshot.collected:  # a verdict lacks nothing for want of it
        return replace(snapshot, profile=profile)
    missing = (replace(gap, ranks=tuple(numbers)) for gap, numbers in lacking.items())
    hosts = {rank.host for rank in snapshot.ranks}
    notes = notes_of(item for item in answers.items() if item[0] in hosts)
    return replace(
        snapshot,
        profile=profile,
        missing=(*snapshot.missing, *missing),
        notes=(*snapshot.notes, *notes),
    )

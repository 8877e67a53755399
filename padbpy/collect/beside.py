"""Whether a job does any work besides a launch. Its programs may serve each other."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from padbpy.launch.fleet import Fleet
from padbpy.model.ranges import fold
from padbpy.model.snapshot import Snapshot
from padbpy.protocol.progress import Beside, LookBeside


def works_beside(fleet: Fleet, snapshots: Iterable[Snapshot]) -> bool:
    """A script's tools, short programs and those beside an MPI launch are no launch's ranks."""
    request = LookBeside({s.launch.id: fold(s.table) for s in snapshots if s.launch})
    return any(answer.working for answer in fleet.ask(request, Beside).values())


def with_other_work(fleet: Fleet, snapshots: list[Snapshot]) -> list[Snapshot]:
    """Tells each launch that is only blocked, as an idle server is, if the rest are at work."""
    if not any(map(_is_only_blocked, snapshots)):
        return snapshots
    busy, lively = works_beside(fleet, snapshots), list(filter(_has_run_lately, snapshots))
    return [
        replace(one, progress=replace(one.progress, others_work=True))
        if one.progress and _is_only_blocked(one) and (busy or any(o is not one for o in lively))
        else one
        for one in snapshots
    ]


def _is_only_blocked(snapshot: Snapshot) -> bool:
    activities = (rank.activity for rank in snapshot.table.examples)
    return bool(snapshot.table) and all(one and one.doing == "blocked" for one in activities)


def _has_run_lately(snapshot: Snapshot) -> bool:
    progress = snapshot.progress
    for activity in filter(None, (rank.activity for rank in snapshot.table.examples)):
        young = progress and activity.doing == "blocked" and not progress.is_long(activity.seconds)
        if activity.works or young:
            return True
    return False

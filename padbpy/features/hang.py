"""--full-report and -j: whether a job is hung, and why."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from padbpy.collect import exits
from padbpy.collect.rounds import Parts
from padbpy.collect.session import Session
from padbpy.features.mode import JobMode
from padbpy.features.request import Request
from padbpy.model.snapshot import Snapshot
from padbpy.report import ended, full

FOR_VERDICT = Parts(stacks=True, queues=True, progress=True)
FOR_REPORT = Parts(stacks=True, queues=True, progress=True, variables="some", shares=True)


def look(session: Session, parts: Parts) -> list[Snapshot]:
    """With the job's usage if a page will need it: last, so that it can cost nothing else."""
    snapshots = session.look(parts)
    if not parts.usage or any(map(exits.ending, snapshots)):
        return snapshots
    from padbpy.features.usage.mode import with_usage

    return session.confirmed(with_usage(snapshots, session, parts))


def _full_report(snapshot: Snapshot, request: Request, several: bool) -> Iterable[str]:
    return full.full_report(snapshot, request.settings, several=several)


def _deadlock_report(snapshot: Snapshot, request: Request, several: bool) -> Iterable[str]:
    return full.deadlock_report(snapshot, several=several, only=request.group_id)


def _ended_keys(snapshot: Snapshot, request: Request) -> dict[str, object]:
    """Scripts can count on a diagnosis, even where nothing was left to judge."""
    if not (why := exits.ending(snapshot)):
        return {}
    summary = ended.summary(why)
    diagnosis: dict[str, object] = {
        "verdict": "unknown",
        "suspects": [],
        "summary": summary,
        "permanent": False,
    }
    diagnosis |= {"seconds": None, "stragglers": None}
    return {"progress": None, "diagnosis": diagnosis}


def _deadlock_keys(snapshot: Snapshot, request: Request) -> dict[str, object]:
    named = request.group_id
    groups = {"groups": full.communicators_named(snapshot, named)} if named else {}
    return {**_ended_keys(snapshot, request), **groups}


FULL_REPORT = JobMode(
    "full_report",
    "--full-report",
    lambda _: FOR_REPORT,
    _full_report,
    look=look,
    self_contained=True,
    takes_tree=True,
    json_keys=_ended_keys,
)
DEADLOCK = JobMode(
    "deadlock",
    "-j",
    lambda _: replace(FOR_VERDICT, shares=True),
    _deadlock_report,
    self_contained=True,
    json_keys=_deadlock_keys,
)

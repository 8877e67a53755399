"""--usage: measuring a job that runs, or asking the scheduler about one that has finished."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from padbpy.collect.discover import Discovery
from padbpy.collect.rounds import Parts
from padbpy.collect.session import Session
from padbpy.errors import PadbError
from padbpy.features.mode import JobMode
from padbpy.features.usage import finished, measure, running
from padbpy.features.usage.metrics import of_usage
from padbpy.model.snapshot import Snapshot
from padbpy.model.usage import Usage
from padbpy.rmgr import Job, ResourceManager, Settings


class _Meter:
    """Measures a session's job, and remembers what the next measurement builds on."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._kills = measure.Kills(session.manager)
        self._last: Usage | None = None

    def measure(self, found: Discovery, parts: Parts) -> Snapshot:
        session = self._session
        found, notes = session.on_own_hosts(found, parts)
        seen = measure.look(
            session.fleet, found, session.manager, session.settings, parts, self._last
        )
        self._last = seen.usage or self._last
        return self._kills.added_to(session.up_to_date(replace(seen, notes=notes + seen.notes)))


def with_usage(snapshots: list[Snapshot], session: Session, parts: Parts) -> list[Snapshot]:
    """The snapshots of the session's latest look, with the job's usage if that can be had."""
    usage, found = None, session.found
    with contextlib.suppress(PadbError):
        seen = session.state(_Meter).measure(found, parts)
        # Beside the hosts of --hosts, part of a job's usage would pass for all of it.
        usage = seen.usage if set(seen.job.hosts) <= set(found.job.hosts) else None
    return [replace(snapshot, usage=usage) for snapshot in snapshots]


def _look(session: Session, parts: Parts) -> list[Snapshot]:
    session.retry_lost_hosts()
    seen = session.state(_Meter).measure(session.find(parts), parts)
    ranks = seen.usage.by_rank().values() if seen.usage else ()
    if seen.missing or not any(rank.memory_bytes for rank in ranks):
        session.require_running()
    return [seen]


def _ask(manager: ResourceManager, job: Job, settings: Settings) -> Snapshot:
    seen, step = finished.ask(manager, job), settings.slurm_job_step
    return finished.with_step(seen, step) if seen.account and step else seen


def _view(snapshot: Snapshot, *_: object) -> Iterable[str]:
    return running.lines(snapshot) if snapshot.collected else finished.lines(snapshot)


def _json_keys(snapshot: Snapshot, _: object) -> dict[str, object]:
    return running.keys(snapshot) if snapshot.collected else finished.keys(snapshot)


USAGE = JobMode(
    "usage",
    "--usage",
    lambda _: Parts(usage=True),
    _view,
    look=_look,
    ask=_ask,
    self_contained=True,
    defaults_to_own_job=True,
    json_keys=_json_keys,
    metrics=of_usage,
)

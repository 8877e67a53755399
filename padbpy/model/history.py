"""A job's history.

Times are ISO 8601. Those from logs have no offset, as the logs do not give their time zone.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from padbpy.model.job import State
from padbpy.model.snapshot import Note

Kind = Literal[
    "grid", "queued", "started", "requeued", "deleted", "aborted", "ended", "step", "other"
]


@dataclass(frozen=True)
class TracedJob:
    id: str
    rmgr: str
    state: State | None  # None if the logs stop before its end
    owner: str | None
    hosts: tuple[str, ...] | None  # of its last run
    name: str | None = None
    group: str | None = None
    scheduler_state: str | None = None


@dataclass(frozen=True)
class Event:
    time: str
    kind: Kind
    text: str
    source: str  # server, accounting, gatekeeper or sacct
    hosts: tuple[str, ...] = ()
    repeats: int = 1  # the time is that of the first


@dataclass(frozen=True)
class Resources:
    """Of the job's last run, as recorded, whether or not they are credible."""

    elapsed_seconds: int | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None
    virtual_memory_bytes: int | None
    cpus: int | None
    time_limit_seconds: int | None
    memory_limit_bytes: int | None


UNKNOWN_RESOURCES = Resources(None, None, None, None, None, None, None)


@dataclass(frozen=True)
class Grid:
    """How the job came through a Globus gatekeeper."""

    gatekeeper_id: str
    job_id: str | None
    subject: str | None  # of the certificate
    address: str | None
    account: str | None
    uid: int | None
    gid: int | None
    address_name: str | None = None


@dataclass(frozen=True)
class UnreadLog:
    path: str
    reason: str


@dataclass(frozen=True)
class History:
    job: TracedJob
    submit_host: str | None
    queue: str | None
    exit_status: int | None
    signal: int | None
    resources: Resources
    events: tuple[Event, ...]
    grid: Grid | None
    missing: tuple[UnreadLog, ...]
    not_credible: dict[str, str] = field(default_factory=dict)  # why, for cpu and memory
    notes: tuple[Note, ...] = ()

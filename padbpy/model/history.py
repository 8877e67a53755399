"""A job's history.

Times are ISO 8601. Those from logs have no offset, as the logs do not give their time zone.
"""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.job import Note, State
from padbpy.model.text import Label, Name, Title

Kind = Literal[
    "grid", "queued", "started", "requeued", "deleted", "aborted", "ended", "step", "other"
]


@dataclass(frozen=True)
class TracedJob:
    id: Label
    rmgr: Label
    state: State | None  # None if the logs stop before its end
    owner: Label | None
    hosts: tuple[Label, ...] | None  # of its last run
    name: Title | None = None
    group: Label | None = None
    scheduler_state: Label | None = None


@dataclass(frozen=True)
class Event:
    time: Label
    kind: Kind
    text: Name
    source: Label  # server, accounting, gatekeeper or sacct
    hosts: tuple[Label, ...] = ()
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

    gatekeeper_id: Label
    job_id: Label | None
    subject: Name | None  # of the certificate
    address: Label | None
    account: Label | None
    uid: int | None
    gid: int | None
    address_name: Label | None = None


@dataclass(frozen=True)
class UnreadLog:
    path: Name
    reason: Name


@dataclass(frozen=True)
class History:
    job: TracedJob
    submit_host: Label | None
    queue: Label | None
    exit_status: int | None
    signal: int | None
    resources: Resources
    events: tuple[Event, ...]
    grid: Grid | None
    missing: tuple[UnreadLog, ...]
    not_credible: dict[Label, Name] = field(default_factory=dict)  # why, for cpu and memory
    notes: tuple[Note, ...] = ()

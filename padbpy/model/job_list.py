"""A user's jobs and fair share."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.details import FairShare, Waiting
from padbpy.model.job import State
from padbpy.model.snapshot import Note
from padbpy.model.text import Label, Name, Title


@dataclass(frozen=True)
class ListedJob:
    id: Label
    rmgr: Label
    state: State
    owner: Label | None
    name: Title | None
    hosts: tuple[Label, ...] | None
    elapsed_seconds: int | None
    scheduler_state: Label | None = None
    queue: Label | None = None
    nodes: int | None = None
    cpus: int | None = None
    time_limit_seconds: int | None = None
    no_time_limit: bool = False
    array: Label | None = None  # the id of the array that it is part of
    elements: int | None = None  # where it stands for several that have not started
    waiting: Waiting | None = None
    ended: Label | None = None  # ISO 8601
    exit_status: int | None = None
    signal: int | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True)
class Gap:
    """Why a list or a map may lack something."""

    reason: Name
    remedy: Name | None = None


@dataclass(frozen=True)
class JobList:
    user: Label
    jobs: tuple[ListedJob, ...]
    fair_share: tuple[FairShare, ...] | None  # one for each of the user's accounts
    missing: tuple[Gap, ...]
    notes: tuple[Note, ...]
    finished_within_seconds: int | None = None  # if finished jobs were asked for

"""A user's jobs and fair share."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.details import Waiting
from padbpy.model.fair_share import FairShare
from padbpy.model.job import State
from padbpy.model.snapshot import Note


@dataclass(frozen=True)
class ListedJob:
    id: str
    rmgr: str
    state: State
    owner: str | None
    name: str | None
    hosts: tuple[str, ...] | None
    elapsed_seconds: int | None
    scheduler_state: str | None = None
    queue: str | None = None
    nodes: int | None = None
    cpus: int | None = None
    time_limit_seconds: int | None = None
    no_time_limit: bool = False
    array: str | None = None  # the id of the array that it is part of
    elements: int | None = None  # where it stands for several that have not started
    waiting: Waiting | None = None
    ended: str | None = None  # ISO 8601
    exit_status: int | None = None
    signal: int | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True)
class Gap:
    """Why a list or a map may lack something."""

    reason: str
    remedy: str | None = None


@dataclass(frozen=True)
class JobList:
    user: str
    jobs: tuple[ListedJob, ...]
    fair_share: tuple[FairShare, ...] | None  # one for each of the user's accounts
    missing: tuple[Gap, ...]
    notes: tuple[Note, ...]
    finished_within_seconds: int | None = None  # if finished jobs were asked for

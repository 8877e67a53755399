"""What the scheduler knows of a job beyond where it runs, and of all a user's jobs.

Times are ISO 8601, with the offset from UTC of the place where they were collected.
"""

from __future__ import annotations

from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.job import Note, State
from padbpy.model.text import CommandLine, Label, Name, Title

Algorithm = Literal["fair_tree", "classic", "depth_oblivious"]


@dataclass(frozen=True)
class FairShare:
    """A user's standing in one account.

    Under Fair Tree, the fractions are of what the user's or account's siblings have in all. Under
    the other algorithms they are of the whole cluster.
    """

    account: Label
    factor: float | None  # from 0 to 1, and higher is better
    algorithm: Algorithm | None
    share_fraction: float | None
    usage_fraction: float | None
    account_share_fraction: float | None = None
    account_usage_fraction: float | None = None
    queue: Label | None = None  # if it holds in only that one
    weight: int | None = None  # the points of priority that a factor of 1 gives
    half_life_seconds: int | None = None  # of past use; 0 if it never fades


@dataclass(frozen=True)
class Placement:
    """What the job has on each one of `hosts`."""

    hosts: tuple[Label, ...]
    cpus: int | None  # how many ids or slots
    cpu_ids: Label | None = None  # such as 0-3,8, in the scheduler's numbering
    slots: Label | None = None  # Torque's, which need not be processors' numbers
    memory_bytes: int | None = None
    gres: Label | None = None  # Slurm's generic resources, such as GPUs
    component: int | None = None  # of a heterogeneous job


@dataclass(frozen=True)
class Waiting:
    reason: Name | None  # in the scheduler's own words
    explanation: Name
    held: bool  # it stays until somebody releases it
    advice: Name | None = None
    dependency: Name | None = None  # in the scheduler's own words
    estimated_start: Label | None = None


@dataclass(frozen=True)
class Priority:
    value: int
    parts: dict[Label, int] | None = None  # the points from each factor that gives any
    jobs_ahead: int | None = None  # that wait in its queue with a higher value


@dataclass(frozen=True)
class Details:
    seen_at: Label
    queue: Label | None  # or partition
    time_limit_seconds: int | None
    time_left_seconds: int | None
    # For the whole job: what it asks for while it waits, and then what it was given.
    nodes: int | None
    cpus: int | None
    memory_bytes: int | None
    command: CommandLine | None  # with its arguments, which no other field holds
    folder: Name | None
    placement: tuple[Placement, ...] | None
    no_time_limit: bool = False
    gpus: int | None = None
    account: Label | None = None
    qos: Label | None = None
    reservation: Label | None = None
    submitted: Label | None = None
    started: Label | None = None
    ended: Label | None = None
    exit_status: int | None = None
    signal: int | None = None
    waiting: Waiting | None = None
    priority: Priority | None = None
    fair_share: FairShare | None = None
    notes: tuple[Note, ...] = ()  # from a plugin; they become the snapshot's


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

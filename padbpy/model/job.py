"""A job as its resource manager describes it, its launches, and what could not be seen of them."""

from __future__ import annotations

from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.text import Label, Name, Title

State = Literal["pending", "running", "suspended", "finished"]


@dataclass(frozen=True)
class Job:
    id: Label
    rmgr: Label
    state: State
    owner: Label | None  # a login name
    hosts: tuple[Label, ...]  # unique, in the scheduler's order
    name: Title | None = None
    group: Label | None = None
    scheduler_state: Label | None = None  # the scheduler's own word, such as COMPLETING or H
    elapsed_seconds: int | None = None


@dataclass(frozen=True)
class Marks:
    """How an agent tells a job's processes from all others. Their descendants count too."""

    # Regular expressions, searched for in each of a process's cgroup paths.
    cgroups: tuple[str, ...] = ()
    # The environment variable that names the job, and a regular expression for its whole value.
    # Several names may be given, with spaces between; their values are then joined by spaces.
    variable: str | None = None
    value: str | None = None
    # A process on the host where padbpy runs, for jobs that are named by one.
    pid: int | None = None
    # That process is the whole job, as rank 0.
    single: bool = False
    # The session that the job's script leads, and the host on which that id means it.
    session: int | None = None
    session_host: str | None = None


Part = Literal[
    "stacks",
    "variables",
    "queues",
    "progress",
    "process",
    "output",
    "tids",
    "ping",
    "signal",
    "commands",
    "usage",
    "profile",
    "values",
]


@dataclass(frozen=True)
class Launch:
    """One run of srun, mpirun or the like. A job may have several going at once."""

    id: Label
    launcher: Label
    size: int | None


@dataclass(frozen=True)
class Sighting:
    """What /proc shows of a process that could not be taken for a rank."""

    pid: int
    name: Name
    state: Label


@dataclass(frozen=True)
class Missing:
    """Ranks or a host that the report lacks, wholly or (with `part`) in part."""

    host: Label | None
    ranks: tuple[int, ...] | None
    reason: Name
    remedy: Name | None = None
    part: Part | None = None
    processes: tuple[Sighting, ...] = ()
    gone: bool = False  # their node was searched, and the program is not running there


@dataclass(frozen=True)
class Note:
    """Something that the reader should know, though no rank is missing for it."""

    text: Name
    remedy: Name | None = None
    hosts: tuple[Label, ...] = ()

"""A job as its resource manager describes it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from padbpy.model.text import Label, Title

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

"""The requests about a job as a whole: its commands, and what it uses."""

from __future__ import annotations

from padbpy.lazy import dataclass
from padbpy.model.commands import Command
from padbpy.model.text import Label, Name
from padbpy.model.usage import NodeUsage, ProcessUsage


@dataclass(frozen=True)
class ListCommands:
    uid: int
    first_host: str
    first_machine: str | None
    asker_machine: str
    asker_pid: int  # padbpy itself, which may be running in the job
    pbs_homes: tuple[str, ...] = ()
    scriptless: bool = False  # list whatever the job runs, since no node has a script


@dataclass(frozen=True)
class Shell:
    """The shell or interpreter that runs the script."""

    pid: int
    name: Name
    state: Label
    folder: Name | None
    call: Label | None  # the system call that it sleeps in


@dataclass(frozen=True)
class NodeCommands:
    commands: tuple[Command, ...] | None = None  # None: the script is not on this node
    shell: Shell | None = None


@dataclass(frozen=True)
class Measure:
    """Measure since the last `Measure`, or else for `seconds`. Answered by `Measured`."""

    seconds: float
    launches: dict[str, bool]  # the job's, by id: whether a launcher started it


@dataclass(frozen=True)
class Measured:
    window_seconds: float
    node: NodeUsage  # less what only padbpy knows: its name, the request and the history
    ranks: tuple[ProcessUsage, ...]
    outside_cgroup: bool = False  # the job has a cgroup here, but much of it runs elsewhere

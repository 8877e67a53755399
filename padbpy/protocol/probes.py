"""The requests that pause no rank: signals, /proc, shell commands, and what a node has."""

from __future__ import annotations

from dataclasses import field

from padbpy.lazy import dataclass
from padbpy.model.probes import Probed
from padbpy.model.text import Label, Name
from padbpy.protocol.requests import Options


@dataclass(frozen=True)
class Signal:
    """Signal ranks that the latest `Find` chose, and no others. Answered by `Signalled`."""

    BY_MACHINE = "pids"

    pids: dict[str, tuple[int, ...]]
    number: int  # 0 sends nothing


@dataclass(frozen=True)
class Signalled:
    """Ranks that have gone are in neither list."""

    sent: tuple[int, ...] = ()
    refused: tuple[int, ...] = ()


@dataclass(frozen=True)
class CheckNode:
    """Find out what the node has, touching no job. Answered by `Capabilities`."""

    options: Options


@dataclass(frozen=True)
class Capabilities:
    python: Name
    sent: bool  # the agent's code came over the connection
    lacking: tuple[Label, ...]  # what is unavailable for want of a Python package
    processor: Label | None  # its name, if padbpy does not know it
    libdw: bool
    gdb: Label | None  # its version
    gdb_problem: Name | None
    yama: int  # ptrace_scope
    root: bool
    traces_any: bool  # it has CAP_SYS_PTRACE
    ptrace_problem: Name | None  # in pausing a child of the agent's own
    fabrics: tuple[Label, ...] = ()  # the devices, such as InfiniBand cards
    perf_refused: bool = False  # to the job's owner
    paranoia: int | None = None  # perf_event_paranoid


@dataclass(frozen=True)
class Ping:
    """Whether each rank still lives, and with `tids`, its threads."""

    ranks: dict[str, str] = field(default_factory=dict)
    tids: bool = False


@dataclass(frozen=True)
class Describe:
    """What /proc says of each rank."""

    ranks: dict[str, str] = field(default_factory=dict)
    every_thread: bool = False
    basics: bool = True
    stat: bool = False
    fds: bool = False
    maps: bool = False
    only: tuple[str, ...] | None = None  # field names, in lower case
    seconds: float = 0.0  # over which to measure the use of processors; 0 for not at all


@dataclass(frozen=True)
class Execute:
    """Run a shell command for each rank, with %p for its pid and %r for its rank."""

    ranks: dict[str, str] = field(default_factory=dict)
    command: str = ""
    seconds: float = 0.0
    must_succeed: bool = False


@dataclass(frozen=True)
class Probes:
    ranks: tuple[Probed, ...] = ()

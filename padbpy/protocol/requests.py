"""What padbpy asks its agents, and what they answer.

An agent first sends `{"host": <the scheduler's name for the node>, "body": <Greeting>}`.
Each line of its input is then a request, which every agent gets:
`{"op": <class name>, "seconds": <deadline>, "body": ...}`. It answers each with
`{"body": ...}` or `{"error": <text>}`, and exits at the end of its input.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from padbpy.model.activity import Activity
from padbpy.model.compact import compact
from padbpy.model.job import Marks
from padbpy.model.probes import Probed
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.snapshot import Launch, Note, Part, Sighting
from padbpy.model.stack import Frame, Thread, Wait
from padbpy.model.text import ErrorLine, Label, Name

# Set for every agent, so that neither it nor its gdb is ever taken for a rank.
AGENT_VARIABLE = "PADBPY_AGENT"


def machine_id() -> str:
    """The same for two processes just when a pid means the same to both."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return os.uname().nodename


@dataclass(frozen=True)
class Greeting:
    machine: Label | None  # None asks for the agent's code, as a line that starts with `code `


@dataclass(frozen=True)
class Options:
    """The settings that matter on a node."""

    scripts: tuple[str, ...]
    launchers: tuple[str, ...]
    unwinder: str
    gdb: str
    debuginfod_urls: str | None
    # A login over ssh has not loaded the user's modules, so these come from where padbpy runs.
    path: str
    python_path: tuple[str, ...]
    mpi_dll: str | None = None


@dataclass(frozen=True)
class Find:
    """Find the ranks that `uid` runs. Answered by `Survey`."""

    options: Options
    marks: Marks
    uid: int
    machine: str  # where `marks.pid` is


@dataclass(frozen=True)
class Found:
    """Ranks of one launch that are alike but for their numbers and pids."""

    launch: Label
    ranks: tuple[int, ...]
    pids: tuple[int, ...]
    program: Name | None  # what it runs, with an interpreter's script; None if it cannot be read
    exe: Name | None
    state: Label
    because: Name
    mpi: bool  # an MPI library is loaded


@dataclass(frozen=True)
class Remains:
    """A rank of which only wrappers or helpers are left."""

    launch: Label
    rank: int
    processes: tuple[Sighting, ...]


@dataclass(frozen=True)
class LaunchHere:
    launch: Launch
    in_job: bool  # some of its processes here are known to be the job's
    origins: tuple[Label, ...]  # names for the launcher that started it
    local_size: int | None  # how many ranks were started here
    local_ranks: tuple[int, ...] | None
    reaches: tuple[Label, ...]  # hostlists of nodes on which this node started its daemons
    step: Label | None = None  # the Slurm step that holds its ranks here


@dataclass(frozen=True)
class Refusal:
    """Processes that could not be read."""

    reason: Name
    remedy: Name | None
    processes: tuple[Sighting, ...]


@dataclass(frozen=True)
class Survey:
    launches: tuple[LaunchHere, ...] = ()
    found: tuple[Found, ...] = ()
    remains: tuple[Remains, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    origins: tuple[Label, ...] = ()  # names for the job's launchers on this node
    reaches: tuple[Label, ...] = ()  # hostlists of nodes on which they started daemons
    programs: tuple[Sighting, ...] = ()  # some of the job's processes here
    groups: tuple[Label, ...] = ()  # under which the owner has processes that could not be read


@dataclass(frozen=True)
class Inspect:
    """Look at each rank and read it. Answered by `Inspection`."""

    ranks: dict[str, str]  # rank ranges by launch id
    stacks: bool
    queues: bool


@dataclass(frozen=True)
class Shape:
    """A thread without its id."""

    frames: tuple[int, ...] | None  # indexes into `Inspection.frames`
    state: Label | None = None
    wait: Wait | None = None
    incomplete: Label | None = None


@dataclass(frozen=True)
class Alike:
    """Processes whose threads are in the same places."""

    shapes: tuple[int, ...]  # indexes into `Inspection.shapes`
    pids: tuple[int, ...]
    tids: tuple[int, ...]  # for each pid in turn, one for each shape


@compact
@dataclass(frozen=True)
class RankQueues:
    pid: int
    queues: Queues


@dataclass(frozen=True)
class Failure:
    pids: tuple[int, ...]
    reason: Name
    remedy: Name | None = None
    part: Part | None = None  # None: the process has gone


@dataclass(frozen=True)
class Inspection:
    frames: tuple[Frame, ...] = ()
    shapes: tuple[Shape, ...] = ()
    alike: tuple[Alike, ...] = ()
    queues: tuple[RankQueues, ...] = ()
    failures: tuple[Failure, ...] = ()
    notes: tuple[Note, ...] = ()
    calls: tuple[MpiCall, ...] = ()
    # For each thread that is in MPI, in the threads' order: pid, tid, and an index into `calls`.
    callers: tuple[int, ...] = ()


@dataclass(frozen=True)
class Observe:
    """Watch the ranks that `Inspect` took, holding none. Answered by `Observed`."""

    seconds: float


@dataclass(frozen=True)
class Observed:
    pass


@dataclass(frozen=True)
class Revisit:
    """Once every node has finished `Observe`, look at the ranks again. Answered by `Activities`."""


@dataclass(frozen=True)
class ActingAlike:
    activity: Activity
    pids: tuple[int, ...]


@dataclass(frozen=True)
class Activities:
    alike: tuple[ActingAlike, ...] = ()
    output_age: int | None = None
    exception: ErrorLine | None = None
    oom_kills: int = 0


@dataclass(frozen=True)
class ReadVariables:
    """Add parameters and locals to stacks that `Inspect` took. Answered by `Depth`."""

    pids: dict[str, tuple[int, ...]]  # by machine, the most wanted first
    budget: float  # seconds


@dataclass(frozen=True)
class RankThreads:
    pid: int
    threads: tuple[Thread, ...]


@dataclass(frozen=True)
class Variables:
    ranks: tuple[RankThreads, ...] = ()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Signal:
    """Signal ranks that the latest `Find` chose, and no others. Answered by `Signalled`."""

    pids: dict[str, tuple[int, ...]]  # by machine
    number: int  # 0 sends nothing


@dataclass(frozen=True)
class Signalled:
    """Ranks that have gone are in neither list."""

    sent: tuple[int, ...] = ()
    refused: tuple[int, ...] = ()


@dataclass(frozen=True)
class CheckNode:
    """Touches no job. Answered by `Equipment`."""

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
    ptrace_problem: Name | None  # in pausing a child of the agent's own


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

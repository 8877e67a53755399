"""What padbpy asks its agents, and what they answer.

An agent first sends `{"host": <the scheduler's name for the node>, "body": <Greeting>}`.
Each line of its input is then a request, which every agent gets:
`{"op": <class name>, "seconds": <deadline>, "body": ...}`. It answers each with
`{"body": ...}` or `{"error": <text>}`, and exits at the end of its input.
"""

from __future__ import annotations

import os
from dataclasses import dataclass

from padbpy.model.activity import Activity
from padbpy.model.calls import MpiCall
from padbpy.model.compact import compact
from padbpy.model.job import Marks
from padbpy.model.queues import Queues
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
class Deepen:
    """Add parameters and locals to stacks that `Inspect` took. Answered by `Depth`."""

    pids: dict[str, tuple[int, ...]]  # by machine, the most wanted first
    budget: float  # seconds


@dataclass(frozen=True)
class RankThreads:
    pid: int
    threads: tuple[Thread, ...]


@dataclass(frozen=True)
class Depth:
    ranks: tuple[RankThreads, ...] = ()
    notes: tuple[Note, ...] = ()

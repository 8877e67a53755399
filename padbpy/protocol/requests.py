"""What padbpy asks its agents, and what they answer.

An agent first sends `{"host": <the scheduler's name for the node>, "body": <Greeting>}`.
Each line of its input is then a request, less other machines' entries in `BY_MACHINE`:
`{"op": <class name>, "seconds": <deadline>, "body": ...}`. It answers each with
`{"body": ...}` or `{"error": <text>}`, and exits at the end of its input. If a request has
`"log": true`, its answer may also have `"log": [<record>, ...]`.

This module has the requests of nearly every run. Building a class takes a millisecond, so the
others are in modules of their own.
"""

from __future__ import annotations

from padbpy.lazy import dataclass
from padbpy.model.compact import compact
from padbpy.model.job import Launch, Marks, Note, Part, Sighting
from padbpy.model.messaging import Messaging
from padbpy.model.stack import Frame, Wait
from padbpy.model.text import Label, Name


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
    mpi_layouts: dict[str, str] | None = None  # the text of each file, by its path


@dataclass(frozen=True)
class Find:
    """Find the ranks that `uid` runs. Answered by `Survey`."""

    options: Options
    marks: Marks
    uid: int
    machine: str  # where `marks.pid` is
    merged: dict[str, Launch] | None = None  # by id, the launch that each of some is a part of


@dataclass(frozen=True)
class FoundRanks:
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
class ExitedRank:
    """A rank of which only wrappers or helpers are left."""

    launch: Label
    rank: int
    processes: tuple[Sighting, ...]


@dataclass(frozen=True)
class LocalLaunch:
    launch: Launch
    in_job: bool  # some of its processes here are known to be the job's
    origins: tuple[Label, ...]  # names for the launcher that started it
    local_size: int | None  # how many ranks were started here
    local_ranks: tuple[int, ...] | None
    reaches: tuple[Label, ...]  # hostlists of nodes on which this node started its daemons
    step: Label | None = None  # the Slurm step that holds its ranks here
    note: Note | None = None  # for its report
    world: int | None = None  # the size of the PyTorch world that its ranks here have joined


@dataclass(frozen=True)
class UnreadableProcesses:
    """Processes that could not be read."""

    reason: Name
    remedy: Name | None
    processes: tuple[Sighting, ...]


@dataclass(frozen=True)
class Rendezvous:
    """A torchrun that has no workers, since it waits for those on other nodes."""

    agent: Sighting
    nodes: int  # the fewest with which it would start


@dataclass(frozen=True)
class Survey:
    launches: tuple[LocalLaunch, ...] = ()
    found: tuple[FoundRanks, ...] = ()
    remains: tuple[ExitedRank, ...] = ()
    refusals: tuple[UnreadableProcesses, ...] = ()
    origins: tuple[Label, ...] = ()  # names for the job's launchers on this node
    reaches: tuple[Label, ...] = ()  # hostlists of nodes on which they started daemons
    programs: tuple[Sighting, ...] = ()  # some of the job's processes here
    groups: tuple[Label, ...] = ()  # under which the owner has processes that could not be read
    unjoined: tuple[Sighting, ...] = ()  # programs that may yet join one of PyTorch's worlds
    rendezvous: tuple[Rendezvous, ...] = ()


@dataclass(frozen=True)
class Inspect:
    """Look at each rank and read it. Answered by `Inspection`."""

    BY_MACHINE = "impostors"

    ranks: dict[str, str]  # rank ranges by launch id
    stacks: bool
    queues: bool
    # The pids that have the number of one of those ranks, but are not it.
    impostors: dict[str, tuple[int, ...]] | None = None


@compact
@dataclass(frozen=True)
class ThreadStack:
    """A thread without its id."""

    frames: tuple[int, ...] | None  # indexes into `Inspection.frames`
    state: Label | None = None
    wait: Wait | None = None
    incomplete: Label | None = None


@compact
@dataclass(frozen=True)
class StackGroup:
    """Ranks whose threads are in the same places."""

    launch: Label
    ranks: tuple[int, ...]
    stacks: tuple[int, ...]  # indexes into `Inspection.stacks`
    tids: tuple[int, ...]  # for each rank in turn, how far each thread's id is from its pid


@compact
@dataclass(frozen=True)
class MessagingGroup:
    SHARED = ("state",)

    launch: Label
    ranks: tuple[int, ...]
    state: Messaging
    # If the ranks differ, but only in their peers, tags and sizes: those of each in turn.
    figures: tuple[int, ...] = ()


@dataclass(frozen=True)
class Failure:
    pids: tuple[int, ...]
    reason: Name
    remedy: Name | None = None
    part: Part | None = None  # None: the process has gone


@dataclass(frozen=True)
class Inspection:
    """`KEYED` is what is keyed by rank, so that nodes' answers merge: see `pool`."""

    KEYED = ("frames", "stacks", "groups", "messaging")
    SHARED = ("frames",)

    frames: tuple[Frame, ...] = ()
    stacks: tuple[ThreadStack, ...] = ()
    groups: tuple[StackGroup, ...] = ()
    messaging: tuple[MessagingGroup, ...] = ()
    failures: tuple[Failure, ...] = ()
    notes: tuple[Note, ...] = ()

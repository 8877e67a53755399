"""The requests that tell whether the inspected ranks are getting anywhere."""

from __future__ import annotations

from padbpy.lazy import dataclass
from padbpy.model.activity import Activity
from padbpy.model.profile import RankProfile
from padbpy.model.text import Data, ErrorLine, Label, Name


@dataclass(frozen=True)
class Observe:
    """Watch the ranks of the latest `Inspect`, holding none. Answered by `Observed`."""

    seconds: float
    shares: bool = False  # sample them meanwhile, for each one's share of time spent waiting
    gdb_seconds: float = 0  # the budget of the `ReadVariables` that will follow, if one will


@dataclass(frozen=True)
class SharesGroup:
    """Ranks that spent the window alike."""

    SHARED = ("state",)

    launch: Label
    ranks: tuple[int, ...]
    state: RankProfile  # with 0 for its rank


@dataclass(frozen=True)
class Observed:
    KEYED = ("groups",)

    groups: tuple[SharesGroup, ...] = ()


@dataclass(frozen=True)
class Revisit:
    """Once every node has finished `Observe`, look at the ranks again. Answered by `Activities`."""


@dataclass(frozen=True)
class ActivityGroup:
    """Ranks that are doing the same."""

    SHARED = ("state",)

    launch: Label
    ranks: tuple[int, ...]
    state: Activity


@dataclass(frozen=True)
class Raised:
    """A Python traceback near the end of the job's output."""

    error: ErrorLine
    ended_script: bool  # or else only a thread or a child
    rank: int | None = None  # by its label, or as the one writer of the file on this node
    file: Name | None = None  # where it has no label


@dataclass(frozen=True)
class NodeOutput:
    """The files that a node's part of the job has as its standard output and error."""

    age: float  # seconds since the last write to any
    lines: tuple[Data, ...] = ()  # the last of the newest
    raised: tuple[Raised, ...] = ()  # the latest first


@dataclass(frozen=True)
class Activities:
    KEYED = ("groups",)

    groups: tuple[ActivityGroup, ...] = ()
    output: NodeOutput | None = None
    oom_kills: int = 0
    exited: tuple[int, ...] = ()  # the pids of the ranks that have gone since they were found


@dataclass(frozen=True)
class LookBeside:
    """What the job's other processes have done since the latest `Find`. Answered by `Beside`."""

    ranks: dict[str, str]  # rank ranges by launch id: these and their children are left out


@dataclass(frozen=True)
class Beside:
    working: bool


@dataclass(frozen=True)
class ReadCounters:
    """Read the counters of the ranks of the latest `Inspect`. Answered by `NodeCounters`."""


@dataclass(frozen=True)
class ThreadCounters:
    """One thread of a rank's program, or of a process that the rank started."""

    tid: int
    seconds: float  # on a processor
    wakes: int
    in_mpi: bool = False  # where waiting takes processor time too
    running: bool = False  # outside MPI, at look after look


@dataclass(frozen=True)
class RankCounters:
    pid: int
    characters: int  # read and written, with what its children and wrappers did
    messages: int | None  # a checksum of all counts of them; None if some would not be counted
    frames: int  # a checksum of the program's frames, in the threads that wait in MPI
    efforts: tuple[ThreadCounters, ...]
    sleeping: bool = False  # for a set time, outside MPI, after which it will go on
    sleeping_in_handler: bool = False  # which it may do over and over, having crashed
    packets: int = 0  # through the cards whose messages `messages` misses, whoever sent them


@dataclass(frozen=True)
class NodeCounters:
    ranks: tuple[RankCounters, ...] = ()  # without those that could not be read

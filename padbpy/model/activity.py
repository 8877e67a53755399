"""What was seen to change while a job was watched. See docs/internals/verdict.md."""

from __future__ import annotations

from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.stack import Frame, Wait
from padbpy.model.text import CommandLine, Data, ErrorLine, Label, Name

Doing = Literal[
    "mpi",  # waiting in the same call at every look
    "polling",  # in a loop that only tests for a message
    "busy",  # going in and out of MPI, or copying data within it
    "computing",
    "io",
    "sleeping",  # for a set time
    "helper",  # waiting for another process, which is at work
    "blocked",  # outside MPI, with no time limit
    "uninterruptible",  # state D
    "device",  # waiting for a GPU
    "stopped",
    "crashed",
    "starved",  # it got too little processor time to tell
    "unknown",
]
Motion = Literal[
    "moved",
    "still",
    "apart",  # its call is stuck, or the library counted none; but its transport may not be silent
    "undelivered",  # the network has not taken what it sent
    "unseen",  # there is no signal
]
Awaits = Literal["loader", "lock", "debugger"]  # a data loader's worker, a file's lock, a prompt
# As `Activity.detail`.
NO_UNWINDER = "only padbpy's own unwinder, which needs libdw, can tell waiting from working"
HIDDEN_RUNTIME = "it runs but writes next to nothing, and no symbols show whether it is within MPI"


@dataclass(frozen=True)
class Child:
    """The process that a rank started and now waits for: the last in the chain, below any shell."""

    pid: int
    command: CommandLine
    wait: Wait | None = None
    frames: tuple[Frame, ...] | None = None  # of its main thread, innermost first


@dataclass(frozen=True)
class Activity:
    """One rank over the whole window."""

    doing: Doing
    messages: Motion
    thread: int = 0  # the one that `doing` describes, as an index into the rank's threads
    # The function that it polls, the signal that it handles, the GPU library, the helper's name,
    # a lock, a timer, or why it is unknown.
    detail: Name | None = None
    wait: Wait | None = None  # where it is blocked
    holder: Name | None = None  # who has the lock, or the child, that it is blocked on
    ticking: bool = False  # a timer, or a thread that wakes now and then, could end its wait
    listening: bool = False  # something less likely could, such as a signal or outside input
    waker: Name | None = None  # which, in words
    seconds: int | None = None  # for which it, or the thread that is its waker, has not run
    child: Child | None = None
    behind: int | None = None  # a thread that needs the lock, `detail`, which this one holds
    # Where it waits, and `messages` is unseen or apart:
    stuck: bool = False  # its call has not returned, and its memory is quiet
    uncounted: Name | None = None  # what may be carrying its messages, in words
    perf_refused: bool = False  # so that no breakpoint could be set
    # Where it is blocked, or waits for a helper:
    awaits: Awaits | None = None  # if that is one of the usual causes
    hopeless: bool = False  # its child waits for what no thread is left to give
    waited: int | None = None  # the seconds for which it has slept in its call

    @property
    def holding_rank(self) -> int | None:
        """If `holder` is another rank."""
        number = (self.holder or "").removeprefix("rank ")
        return int(number) if number.isascii() and number.isdigit() else None

    @property
    def naps(self) -> bool:
        """Whether it sleeps for a set time, or waits for a child that does."""
        wait = self.child.wait if self.child and self.doing == "helper" else None
        return self.doing == "sleeping" or bool(
            wait and "nanosleep" in f"{wait.syscall} {wait.channel}"
        )

    @property
    def works(self) -> bool:
        return self.moved or self.doing in ("busy", "computing", "io", "sleeping", "helper")

    @property
    def moved(self) -> bool:
        return self.messages == "moved" or (
            self.doing == "busy" and self.messages in ("unseen", "apart")
        )


@dataclass(frozen=True)
class Progress:
    """The whole launch over the window."""

    seconds: float  # for which every rank was watched and none was held
    output_age: int | None = None  # seconds since the job last wrote to its output file
    exception: ErrorLine | None = None  # the last line of a Python traceback near the file's end
    oom_kills: dict[Label, int] | None = None  # in the job's cgroup, by host
    stall_timeout: float = 0  # the seconds after which a wait on the outside world is a hang
    raised_by: int | None = None  # the rank whose exception that was
    output: tuple[Data, ...] = ()  # the file's last lines
    others_work: bool = False  # all its ranks are blocked, and another program of the job works

    def is_long(self, seconds: int | None) -> bool:
        """Whether something that has lasted so long, and through the window, has stalled."""
        return max(seconds or 0, self.seconds) >= self.stall_timeout

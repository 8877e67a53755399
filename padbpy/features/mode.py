"""The kinds of mode. A feature exports one for each of its rows in `cli.modes.MODES`.

A mode's `name` is that of its row, and its `flag` is how messages speak of it. Whatever a mode
collects passes the output gate before the mode is asked to show it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Callable, NamedTuple, Union

from padbpy.collect.rounds import Parts
from padbpy.collect.session import Session
from padbpy.features.request import Request
from padbpy.managers import Managers
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.protocol.codec import encode
from padbpy.report.padb import Layout, lay_out
from padbpy.rmgr import Job, ResourceManager, Settings

COMPLETE, NOTHING, PARTIAL = 0, 1, 3  # exit statuses

EVERY_FLAG = "*"
JOB_FLAGS = ("jobs", "all", "any", "hosts", "demo")  # they choose a live job
OUTPUT_FLAGS = ("json", "save", "html")
SETTINGS_FLAGS = ("norc", "config_option", "config_file")


class Flags(NamedTuple):
    """Which flags a mode takes. Of several that it does not, the first in `refuses` is named."""

    # Names of flags, kinds of mode such as `JobMode`, or `EVERY_FLAG`.
    refuses: tuple[str | type, ...] = ()
    takes: tuple[str, ...] = ()  # the exceptions
    remedy: str = "leave one out"


# The last argument says whether other jobs or launches are shown too.
View = Callable[[Snapshot, Request, bool], Iterable[str]]
# For --prometheus. It gets all the answers or snapshots at once, since a family stands only once.
Metrics = Callable[[Sequence[Any]], Iterable[str]]


class JobMode(NamedTuple):
    """Shows a snapshot of each job. Saving, -i, --json, --watch and --demo come with the kind."""

    name: str
    flag: str
    collects: Callable[[Request], Parts] | None  # None: the scheduler's answer is enough
    view: View
    flags: Flags = Flags()
    look: Callable[[Session, Parts], list[Snapshot]] = Session.look  # asks the agents
    # Asks the scheduler alone: of any job if `collects` is None, or else of one that has finished.
    ask: Callable[[ResourceManager, Job, Settings], Snapshot] | None = None
    # The view has its own heading and caveats. The others keep stdout to padb's layout.
    self_contained: bool = False
    takes_tree: bool = False
    defaults_to_own_job: bool = False  # within a job, it needs no id
    also_shows: tuple[str, ...] = ()  # modes whose saved probes hold what this one needs
    legend: Callable[[Snapshot], Sequence[str]] | None = None
    stderr: Callable[[Snapshot], Iterable[str]] | None = None
    json_keys: Callable[[Snapshot, Request], dict[str, object]] | None = None
    # Drops what the mode does not show, from the saved file too.
    narrow: Callable[[Snapshot, Request], Snapshot] | None = None
    # Applied before the view and the JSON, but not to what is saved.
    adjust: Callable[[Snapshot, Request], Snapshot] | None = None
    metrics: Metrics | None = None


class Question(NamedTuple):
    """Asks about a cluster, a user or a job's past, and needs no job in the queue.

    The answer is a value of the model, which lists what could not be found out in `missing`.
    """

    name: str
    flag: str
    topic: str  # the field of `Saved` that holds the answers
    ask: Callable[[Managers, Request], Any]
    view: Callable[[Any, int], Iterable[str]]  # given the width
    per_job: bool = False  # it is asked once for each job id, and its answer has a `job`
    metrics: Metrics | None = None
    takes: tuple[str, ...] = ()  # of the flags that choose jobs
    documents: Callable[[Any], Iterable[dict[str, Any]]] = lambda answer: [encode(answer)]
    caveats: Callable[[Any], Iterable[str]] = lambda _: ()  # for stderr, beside JSON or metrics
    status: Callable[[Any], int] = lambda answer: PARTIAL if answer.missing else COMPLETE
    # Whether the jobs that were named have ended, so that --watch may.
    is_over: Callable[[Any], bool] = lambda answer: bool(answer.job.state == "finished")
    worst_first: bool = False  # so --watch keeps the top of the view on the screen

    @property
    def flags(self) -> Flags:
        of_ranks = ("all", "any", "rank", "hosts", "demo", "show_jobs", "list_rmgrs")
        takes = ("jobs",) if self.per_job else self.takes
        return Flags((Question, JobMode, *of_ranks, "jobs"), takes)


class TextMode(NamedTuple):
    """Has only one view, so --save keeps its text and not its data."""

    name: str
    flag: str
    ask: Callable[[Managers, Request], Any]  # its text fields need marks, as the model's have
    show: Callable[[Any, Request], int]  # prints, and returns the exit status
    flags: Flags = Flags()


class Command(NamedTuple):
    """Does all for itself. One that shows any data belongs in `cli`, beside the output gate."""

    name: str
    flag: str
    run: Callable[[Request], int]
    flags: Flags = Flags()


Mode = Union[JobMode, Question, TextMode, Command]


def layout_of(request: Request) -> Layout:
    return "merged" if request.compress else "headers" if request.compress_long else "prefix"


def by_rank(lines: Callable[[Rank, Settings], Sequence[str]]) -> View:
    """The view that puts each rank's lines in the one of padb's layouts that was asked for."""

    def view(snapshot: Snapshot, request: Request, several: bool) -> Iterable[str]:
        layout = layout_of(request)
        # A lone rank keeps its number if it is alone only because others are missing.
        alone = len(snapshot.ranks) == 1 and all(missing.part for missing in snapshot.missing)
        blocks = ((rank.rank, lines(rank, request.settings)) for rank in snapshot.ranks)
        return lay_out(blocks, "bare" if alone and layout == "prefix" else layout)

    return view

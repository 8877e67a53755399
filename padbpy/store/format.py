"""What a snapshot file holds: all that one run of padbpy found, and how it was shown."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from padbpy.model.accounting import Account
from padbpy.model.activity import Activity
from padbpy.model.cluster import Cluster
from padbpy.model.commands import Command
from padbpy.model.details import Details, JobList
from padbpy.model.history import History
from padbpy.model.probes import Fields, Output, Probed
from padbpy.model.queues import Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.model.stack import Thread, Wait
from padbpy.model.text import Data, Label, Name
from padbpy.model.usage import Usage
from padbpy.protocol import codec

FORMAT = "padbpy snapshot"
# Raise it with any change to a class that `Saved` holds. See docs/development.md.
SCHEMA = 2

MOST_BYTES = 1 << 30
MOST_RANKS = 2_000_000
MOST_NESTING = 32
MOST_CONTAINERS = 64_000_000  # lists and objects
MOST_MEMBERS = 32 * MOST_RANKS  # of all distinct communicators together

# A rank, and all within it, is a row of values: as objects a million ranks would not fit.
_ROWS = (Rank, Thread, Wait, MpiCall, Activity, Queues, Traffic, Communicator, Message)
COLUMNS = {
    kind.__name__: [field.name for field in dataclasses.fields(kind)]
    for kind in (*_ROWS, Probed, Fields, Output)
}
THREADS = COLUMNS["Rank"].index("threads")
ACTIVITY = COLUMNS["Rank"].index("activity")
FRAMES = COLUMNS["Thread"].index("frames")  # which holds an index into the file's `stacks`

codec.LATE_NAMES.update({kind.__name__: kind for kind in (Account, Command, Details, Usage)})


@dataclass(frozen=True)
class Shown:
    """Flags go by the names of their arguments, as `full_report` does."""

    mode: Label
    flags: tuple[Label, ...] = ()  # of layout
    groups: tuple[Name, ...] = ()  # from --group-id
    settings: dict[Label, Name] = field(default_factory=dict)  # only those that shape the output


@dataclass(frozen=True)
class Report:
    """The launches of one job."""

    snapshots: tuple[Snapshot, ...]
    several: bool = False  # it was shown among others


@dataclass(frozen=True)
class Problem:
    """Why a job that was asked for has no report."""

    message: Name
    remedy: Name
    status: int


@dataclass(frozen=True)
class Transcript:
    """The output of a mode that has no other view."""

    lines: tuple[Data, ...]
    status: int


@dataclass(frozen=True)
class Saved:
    padbpy: Label  # the version that wrote it
    time: Label  # ISO 8601
    shown: Shown
    problems: tuple[Problem, ...] = ()
    transcript: Transcript | None = None
    # The answers to each `Question`, by its topic.
    job_list: tuple[JobList, ...] = ()
    cluster: tuple[Cluster, ...] = ()
    history: tuple[History, ...] = ()
    reports: tuple[Report, ...] = ()

    def snapshots(self) -> list[Snapshot]:
        return [snapshot for report in self.reports for snapshot in report.snapshots]

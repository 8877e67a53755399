"""What a snapshot file holds: all that one run of padbpy found, and how it was shown."""

from __future__ import annotations

from dataclasses import dataclass, field

from padbpy.model.accounting import Account
from padbpy.model.cluster import Cluster
from padbpy.model.commands import Command
from padbpy.model.details import Details
from padbpy.model.history import History
from padbpy.model.job_list import JobList
from padbpy.model.snapshot import Snapshot
from padbpy.model.text import Data, Label, Name
from padbpy.model.usage import Usage
from padbpy.protocol import codec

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

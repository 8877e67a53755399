"""What a snapshot file holds, its limits, and writing one."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import field, fields
from datetime import datetime, timezone
from operator import attrgetter
from typing import Any

from padbpy import __version__
from padbpy.lazy import dataclass
from padbpy.model.accounting import Account
from padbpy.model.activity import Activity
from padbpy.model.cluster import Cluster
from padbpy.model.commands import Command
from padbpy.model.details import Details, JobList
from padbpy.model.history import History
from padbpy.model.probes import Fields, Output, Probed
from padbpy.model.profile import Profile
from padbpy.model.queues import Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.ranks import LikeRanks, Rank
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Thread, Wait
from padbpy.model.sweep import Sweep
from padbpy.model.text import Data, Label, Name
from padbpy.model.usage import RankUsage, Usage
from padbpy.model.values import Printed
from padbpy.protocol import codec
from padbpy.protocol.codec import encode, json_text, pack
from padbpy.store import files

FORMAT = "padbpy snapshot"
# Raise it with any change to a class that `Saved` holds. See docs/development.md.
SCHEMA = 8
MOST_RANKS = 2_000_000
MOST_NESTING = 32
MOST_CONTAINERS = 64_000_000  # lists and objects
MOST_MEMBERS = 32 * MOST_RANKS  # of all distinct communicators together

# A rank, all within it, and its usage are rows of values: as objects a million would not fit.
_ROWS = (Rank, Thread, Wait, MpiCall, Activity, Queues, Traffic, Communicator, Message)
COLUMNS = {
    kind.__name__: [column.name for column in fields(kind)]
    for kind in (*_ROWS, Probed, Fields, Output, RankUsage)
}
LIKE = [column.name for column in fields(LikeRanks)][1:]
THREADS = COLUMNS["Rank"].index("threads")
FRAMES = COLUMNS["Thread"].index("frames")  # which holds an index into the file's `stacks`

_LATE = (Account, Command, Details, Printed, Profile, Usage)
codec.LATE_NAMES.update({kind.__name__: kind for kind in _LATE})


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
    sweep: tuple[Sweep, ...] = ()
    reports: tuple[Report, ...] = ()

    def snapshots(self) -> list[Snapshot]:
        return [snapshot for report in self.reports for snapshot in report.snapshots]


_RANKS_A_CHUNK = 500


def begin(shown: Shown) -> Saved:
    """A file with nothing in it yet."""
    return Saved(__version__, datetime.now(timezone.utc).isoformat(timespec="seconds"), shown)


def save(saved: Saved, path: str) -> None:
    files.write(path, chunks(saved))


def chunks(saved: Saved) -> Iterator[str]:
    """In pieces, since the text of a large job should never be whole in memory."""
    count = sum(len(snapshot.table) for snapshot in saved.snapshots())
    # These come first, so that a reader can refuse the file from its first bytes.
    head = {"format": FORMAT, "schema": SCHEMA, "rank_count": count}
    head.update(encode(saved, omit=("reports",)), columns=COLUMNS)
    yield json.dumps(head)[:-1] + ',\n"reports": ['
    # A stack is written once, even if several snapshots share it.
    stacks = {id(stack): stack for snapshot in saved.snapshots() for stack in snapshot.stacks}
    stacks.pop(id(None), None)
    numbers = {key: number for number, key in enumerate(stacks)}
    for index, report in enumerate(saved.reports):
        yield f'{"," * bool(index)}\n{{"several": {json_text(report.several)}, "snapshots": ['
        for place, snapshot in enumerate(report.snapshots):
            yield "," * bool(place)
            yield from _snapshot(snapshot, numbers)
        yield "]}"
    yield '],\n"stacks": ['
    for index, stack in enumerate(stacks.values()):
        yield f"{',' * bool(index)}\n{json.dumps(encode(stack))}"
    yield "]}\n"


def _snapshot(snapshot: Snapshot, numbers: dict[int, int]) -> Iterator[str]:
    """A row for each distinct state, and then the ranks that are like those."""
    head = encode(snapshot, omit=("table", "usage"))
    if snapshot.usage:
        head["usage"] = _usage(snapshot.usage)
    yield "\n" + json.dumps(head)[:-1] + ', "ranks": ['
    examples = snapshot.table.examples
    for start in range(0, len(examples), _RANKS_A_CHUNK):
        rows = (_rank(rank, numbers) for rank in examples[start : start + _RANKS_A_CHUNK])
        yield "," * bool(start) + "\n" + ",\n".join(map(json_text, rows))
    yield '],\n"like": ['
    for index, like in enumerate(like for like in snapshot.table.like if like.pids):
        yield "," * bool(index) + "\n" + json_text({name: getattr(like, name) for name in LIKE})
    yield "]}"


def _usage(usage: Usage) -> dict[str, Any]:
    row = attrgetter(*COLUMNS["RankUsage"])
    launches = [
        {**encode(launch, omit=("ranks",)), "ranks": list(map(row, launch.ranks))}
        for launch in usage.launches
    ]
    return {**encode(usage, omit=("launches",)), "launches": launches}


def _rank(rank: Rank, numbers: dict[int, int]) -> list[Any]:
    row = _row(rank, "Rank", "threads")
    if rank.threads is not None:
        row[THREADS] = [_row(thread, "Thread", "frames") for thread in rank.threads]
        for cells, thread in zip(row[THREADS], rank.threads):
            cells[FRAMES] = numbers.get(id(thread.frames))
    return row


def _row(item: Rank | Thread, kind: str, blank: str) -> list[Any]:
    values = [None if name == blank else getattr(item, name) for name in COLUMNS[kind]]
    return list(pack(tuple(values)))

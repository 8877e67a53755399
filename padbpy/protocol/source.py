"""The requests that add source lines, variables and an expression's value to an inspection."""

from __future__ import annotations

from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.job import Note
from padbpy.model.snapshot import Excerpt
from padbpy.model.stack import Thread
from padbpy.model.text import Code, Label, Name


@dataclass(frozen=True)
class LibraryLines:
    """The lines of a file that the frames of one executable or library are at."""

    library: str | None  # None for Python's frames
    lines: tuple[int, ...]


@dataclass(frozen=True)
class SourceFile:
    path: str  # as the frames have it
    pid: int  # of a rank that has such a frame
    libraries: tuple[LibraryLines, ...]


@dataclass(frozen=True)
class ReadSource:
    """Read source files as ranks of the latest `Inspect` see them. Answered by `SourceLines`."""

    BY_MACHINE = "files"

    files: dict[str, tuple[SourceFile, ...]]  # the most wanted first


@dataclass(frozen=True)
class SourceLines:
    excerpts: tuple[Excerpt, ...] = ()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class ReadVariables:
    """Add parameters and locals to the latest `Inspect`. Answered by `Variables`."""

    BY_MACHINE = "pids"

    pids: dict[str, tuple[int, ...]]  # the most wanted first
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
class Evaluate:
    """Evaluate an expression in every rank of the latest `Inspect`. Answered by `Evaluated`."""

    expression: str


Kind = Literal[
    "value",
    "unknown",  # its names were found, but not its value
    "invalid",  # it makes no sense for the program
    "absent",  # a name was not found
]


@dataclass(frozen=True)
class Outcome:
    """What an expression came to in one rank."""

    kind: Kind
    value: Code | None = None
    scope: Label | None = None
    reason: Name | None = None
    remedy: Name | None = None
    note: Name | None = None


@dataclass(frozen=True)
class LikeOutcomes:
    pids: tuple[int, ...]
    outcome: Outcome


@dataclass(frozen=True)
class Evaluated:
    groups: tuple[LikeOutcomes, ...] = ()

"""Asking agents for the source lines around frames."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.snapshot import Excerpt


@dataclass(frozen=True)
class Mention:
    """The lines of a file that the frames of one executable or library are at."""

    library: str | None  # None for Python's frames
    lines: tuple[int, ...]


@dataclass(frozen=True)
class SourceFile:
    path: str  # as the frames have it
    pid: int  # of a rank that has such a frame
    mentions: tuple[Mention, ...]


@dataclass(frozen=True)
class Quote:
    """Read source files as ranks that `Inspect` took see them. Answered by `Quoted`."""

    files: dict[str, tuple[SourceFile, ...]]  # by machine, the most wanted first


@dataclass(frozen=True)
class Quoted:
    excerpts: tuple[Excerpt, ...] = ()

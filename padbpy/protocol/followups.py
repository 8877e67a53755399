"""The requests that may follow an inspection: source lines, and the counters of `--run`."""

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


@dataclass(frozen=True)
class TakeVitals:
    """Read the counters of the ranks that `Inspect` took. Answered by `NodeVitals`."""


@dataclass(frozen=True)
class Effort:
    """One thread of a rank's program, or of a process that the rank started."""

    tid: int
    seconds: float  # on a processor
    wakes: int
    in_mpi: bool = False  # where waiting takes processor time too
    running: bool = False  # outside MPI, at look after look


@dataclass(frozen=True)
class Vitals:
    pid: int
    characters: int  # read and written, with what its children and wrappers did
    messages: int | None  # a checksum of all counts of them; None if some would not be counted
    frames: int  # a checksum of the program's frames, in the threads that wait in MPI
    efforts: tuple[Effort, ...]
    sleeping: bool = False  # for a set time, outside MPI, after which it will go on
    sleeping_in_handler: bool = False  # which it may do over and over, having crashed


@dataclass(frozen=True)
class NodeVitals:
    ranks: tuple[Vitals, ...] = ()  # without those that could not be read

"""All that was seen of one thread while its rank was watched."""

from __future__ import annotations

from dataclasses import dataclass, field

from padbpy.agent import syscalls
from padbpy.agent.progress import usage
from padbpy.agent.progress.glimpses import Glimpse, is_programs
from padbpy.model.stack import Frame, Thread, is_c_library

_LEAST_DATA = 1024  # bytes; a word from the launcher is shorter


@dataclass
class Record:
    thread: Thread  # as the report shows it
    use: usage.Use | None  # None if it has ended
    glimpses: list[Glimpse] = field(default_factory=list)
    looks: int = 0  # with those at which it had no stack
    helper: str | None = None  # a process that it waits for, and that is at work
    holder: str | None = None  # or one that is not

    @property
    def sleep(self) -> syscalls.Sleep | None:
        return self.use.sleep if self.use else None

    @property
    def is_programs(self) -> bool:
        """Whether it ran the program's code at any look, or moved data on its behalf."""
        went_on = len({one.in_program for one in self.glimpses}) > 1
        moved_data = bool(self.use and self.use.characters >= _LEAST_DATA)
        at_barrier = bool(self.glimpses) and all(one.at_barrier for one in self.glimpses)
        return (runs_program(self.thread) and not at_barrier) or went_on or moved_data

    @property
    def in_mpi(self) -> bool:
        return any(one.call for one in self.glimpses)

    @property
    def stood_still(self) -> bool:
        seen = self.glimpses
        return all(one.is_like(other) for at, one in enumerate(seen) for other in seen[:at])

    @property
    def well_seen(self) -> bool:
        """A thread that cannot be read is moving data or in the kernel: it may be at work."""
        return len(self.glimpses) >= max(2, 0.75 * self.looks)


def runs_program(thread: Thread) -> bool:
    """False for MPI's own threads, a GPU driver's, and OpenMP's between parallel regions."""
    frames = thread.frames or ()
    if thread.incomplete or thread.mpi_call or any(map(_is_own, frames)):
        return True
    # The C library starts threads of its own only on the program's behalf, as for a timer.
    return all(is_c_library(frame.library) for frame in frames)


def _is_own(frame: Frame) -> bool:
    interpreted = frame.language or frame.function == "_PyEval_EvalFrameDefault"
    return bool(interpreted) or frame.library is None or is_programs(frame.library)

"""What a node has for an agent to work with."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.protocol import Options


@dataclass(frozen=True)
class Examine:
    """Touches no job. Answered by `Equipment`."""

    options: Options


@dataclass(frozen=True)
class Equipment:
    python: str
    sent: bool  # the agent's code came over the connection
    lacking: tuple[str, ...]  # what is unavailable for want of a Python package
    processor: str | None  # its name, if padbpy does not know it
    libdw: bool
    gdb: str | None  # its version
    gdb_problem: str | None
    yama: int  # ptrace_scope
    root: bool
    ptrace_problem: str | None  # in pausing a child of the agent's own

"""What a node has for an agent to work with."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.protocol import Options
from padbpy.model.text import Label, Name


@dataclass(frozen=True)
class Examine:
    """Touches no job. Answered by `Equipment`."""

    options: Options


@dataclass(frozen=True)
class Equipment:
    python: Name
    sent: bool  # the agent's code came over the connection
    lacking: tuple[Label, ...]  # what is unavailable for want of a Python package
    processor: Label | None  # its name, if padbpy does not know it
    libdw: bool
    gdb: Label | None  # its version
    gdb_problem: Name | None
    yama: int  # ptrace_scope
    root: bool
    ptrace_problem: Name | None  # in pausing a child of the agent's own

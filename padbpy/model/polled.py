"""A memory limit that no cgroup has: Slurm adds up a job's processes, and cancels it."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.text import Label


@dataclass(frozen=True)
class PolledLimit:
    job: Label  # its number on that node
    size: int


@dataclass(frozen=True)
class Polled:
    """A request to keep within these. The answer has the one that counts the agent, if any does."""

    limits: dict[Label, PolledLimit]  # by machine

"""What a job's script is running."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ListCommands:
    pass


@dataclass(frozen=True)
class Command:
    pass


@dataclass(frozen=True)
class NodeCommands:
    pass

"""Requests that pause no rank, and their answer. `ranks` has rank ranges by launch id."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable

from padbpy.lazy import dataclass
from padbpy.model.text import Data, Label, Name


@dataclass(frozen=True)
class Fields:
    """In order. A name may be repeated."""

    names: tuple[Label, ...]
    values: tuple[Name, ...]  # but that of cmdline is a `CommandLine`

    def by_name(self) -> dict[str, Any]:
        """Under names in lower case. `maps` is a list of all its values."""
        found: dict[str, Any] = {}
        for name, value in zip(self.names, self.values):
            if name == "maps":
                found.setdefault(name, []).append(value)
            else:
                found[name.lower()] = value
        return found

    def with_command_line(self, change: Callable[[str], str]) -> Fields:
        if "cmdline" not in self.names:
            return self
        pairs = zip(self.names, self.values)
        values = tuple(change(value) if name == "cmdline" else value for name, value in pairs)
        return self if values == self.values else replace(self, values=values)


@dataclass(frozen=True)
class Output:
    stdout: tuple[Data, ...]
    stderr: tuple[Data, ...]
    status: int | None  # None if it was cut short; negative for a signal


@dataclass(frozen=True)
class Probed:
    pid: int
    tids: tuple[int, ...] | None = None  # the main thread first
    tasks: tuple[Fields, ...] | None = None  # likewise
    totals: Fields | None = None
    output: Output | None = None
    signalled: bool | None = None
    problem: Name | None = None  # why something here is unknown
    gone: bool = False

    def main_fields(self, host: str) -> dict[str, Any] | None:
        """The main thread's fields with the process's, by name. None if they are unknown."""
        if not self.tasks or self.totals is None:
            return None
        return {"hostname": host, **self.tasks[0].by_name(), **self.totals.by_name()}

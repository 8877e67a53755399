"""What the user sees while agents are awaited: warnings, and a line that names the nodes."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Collection
from functools import partial
from itertools import islice
from typing import Callable, NamedTuple

from padbpy import hostlist
from padbpy.config.settings import Settings

_NOTICEABLE_SECONDS = 0.5
_REDRAW_SECONDS = 0.25
_MOST_NAMED = 256
# By the kind of answer.
_DOING = {
    "Greeting": "Connecting",
    "Survey": "Finding ranks",
    "Inspection": "Reading ranks",
    "Observed": "Watching ranks",
    "NodeProfile": "Sampling ranks",
    "Measured": "Measuring",
    "Variables": "Reading variables",
}
# The setting for the time within which no node is slow.
_WINDOWS = {
    "Observed": "progress_window",
    "Measured": "progress_window",
    "NodeProfile": "profile_time",
}


class Display(NamedTuple):
    show: Callable[[str], None]  # in place of the last line; "" erases it
    width: Callable[[], int]


_display: Display | None = None  # only the command line has one
_write: Callable[[str], None] | None = None


def show_on(display: Display | None) -> None:
    global _display
    _display = display


def is_shown() -> bool:
    return _display is not None


def warn_on(write: Callable[[str], None]) -> None:
    global _write
    _write = write


def warn(text: str) -> None:
    """Write a warning as the command line does, or else plainly to stderr."""
    (_write or partial(print, file=sys.stderr))(f"padbpy: warning: {text}")


def show(text: str) -> None:
    """For a wait that is not for one round of answers. "" erases the line."""
    if _display:
        _display.show(text)


class Progress:
    """One round of answers."""

    def __init__(self, kind: str, waiting: Collection[str], settings: Settings) -> None:
        self.answered = 0
        self._doing, self._total = _DOING.get(kind, "Asking"), len(waiting)
        self._waiting = dict.fromkeys(waiting)
        self._window = getattr(settings, _WINDOWS[kind]) if kind in _WINDOWS else 0
        self._start = time.monotonic()
        quiet = _NOTICEABLE_SECONDS + min(1, self._window)
        self._due = self._start + quiet if _display else math.inf

    def hear(self, host: str, *, answered: bool) -> None:
        """That a host is awaited no longer. Only the first word of it counts."""
        if host in self._waiting:
            del self._waiting[host]
            self.answered += answered

    def update(self, now: float) -> float:
        """When to call again, if no answer comes first."""
        if now >= self._due and _display:
            self._due = now + _REDRAW_SECONDS
            _display.show(self._line(now - self._start, _display.width()))
        return self._due

    def close(self) -> None:
        show("")

    def _line(self, seconds: float, width: int) -> str:
        if seconds < self._window:
            return f"{self._doing}: {int(seconds)} of {self._window:g} s"
        count = f"{self.answered:,} of {self._total:,}"
        nodes = "node" if self._total == 1 else "nodes"
        heads = (
            f"{self._doing} ({int(seconds)} s): {count} {nodes} answered; waiting for ",
            f"{self._doing}: {count}; waiting for ",
            f"{count}; waiting for ",
        )
        for head in heads:
            if names := _some_of(self._waiting, width - len(head)):
                return head + names
        return f"{count} answered"


def _some_of(hosts: Collection[str], width: int) -> str | None:
    named = list(islice(hosts, _MOST_NAMED))
    while named:
        rest = len(hosts) - len(named)
        text = hostlist.compress(named) + (f" and {rest:,} more" if rest else "")
        if len(text) <= width:
            return text
        del named[len(named) // 2 :]
    return None

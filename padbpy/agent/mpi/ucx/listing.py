"""Which messages of a long queue are listed."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from padbpy.agent.mpi.common import MOST_LISTED


class Tags(NamedTuple):
    """What the MPI library uses the bits of a match word for."""

    kind: int  # those that tell its own traffic from the program's
    route: int  # those, and the bits of the communicator and the source


class Listing:
    """A flood from one peer must not hide the only message from another."""

    def __init__(self, tags: Tags) -> None:
        self._kind, self._route = tags
        self._listed: Counter[int] = Counter()  # by kind
        self._last: dict[tuple[int, int], int] = {}  # by route, a place among those listed
        self.more: list[int] = []  # for each that is listed
        self.full = False

    def admits(self, word: int, other: int = 0) -> bool:
        """Counts a message. `other` is whatever else sets its route apart."""
        route, kind = (word & self._route, other), word & self._kind
        if self._listed[kind] >= MOST_LISTED and route in self._last:
            self.more[self._last[route]] += 1
            self.full = True
            return False
        self._listed[kind] += 1
        self._last[route] = len(self.more)
        self.more.append(0)
        return True

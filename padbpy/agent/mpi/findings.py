"""What a reader finds, gathered into `Queues`. A part that fails costs only itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from padbpy.agent.capture.memory import Unreadable
from padbpy.model.queues import Communicator, Message, Queues, Traffic

MOST_LISTED = 1000  # of a long queue


class Untrusted(Exception):
    """What the process holds is not what the library keeps there, so nothing follows from it."""


@dataclass
class Queue:
    listed: list[Message] = field(default_factory=list)
    unlisted: int = 0


class Findings:
    def __init__(self, library: str) -> None:
        self.library = library
        self.communicators: tuple[Communicator, ...] | None = None
        self.totals: dict[str, int] = {}
        self._queues: dict[str, tuple[Message, ...]] = {}
        self._reasons: dict[str, None] = {}  # in order, each once

    def explain(self, reason: str) -> None:
        self._reasons[reason] = None

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except (Untrusted, Unreadable) as error:
            self.explain(f"{what} are unknown: {error}")

    def add(self, name: str, queue: Queue) -> None:
        """Record a queue as known. The names are those of `Queues.totals`."""
        self._queues[name] = tuple(queue.listed)
        if queue.unlisted:
            self.totals[name] = len(queue.listed) + queue.unlisted

    def queues(self) -> Queues:
        names = ("receives", "sends", "unexpected")
        receives, sends, unexpected = map(self._queues.get, names)
        collective = [self._queues.get(f"collective.{name}") for name in names]
        return Queues(
            self.communicators,
            receives,
            sends,
            unexpected,
            collective=None if collective == [None] * len(names) else Traffic(*collective),
            totals=self.totals or None,
            library=self.library,
            reason="; ".join(self._reasons) or None,
            probes=self._queues.get("probes"),
        )

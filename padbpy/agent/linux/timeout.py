"""Work that may block for ever, as reading a process or a file on a stalled file system can."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Generator, Iterable
from typing import Any, Callable, TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")
Turns = Generator[None, None, Result]  # work that yields where it would only wait

_UNFINISHED: Any = object()


class Overdue(Exception):
    """The work blocked, or its turn did not come before the deadline."""


def halfway(deadline: float) -> float:
    return (time.monotonic() + deadline) / 2


def each(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    patience: float,
    deadline: float,
    width: int = 1,
    linger: float = 0.0,
) -> list[Result | Exception]:
    """Do `work` on each item, in order, and give what it returned or raised.

    An item that takes more than `patience` seconds is left behind, and costs only itself. Its
    answer is still taken if it comes before the others are done, or before the time `linger`.
    """
    return _run(_Batch(work, items), patience, deadline, width, linger)


def _run(batch: _Batch, patience: float, deadline: float, width: int, linger: float) -> list[Any]:
    fresh = width
    with batch.changed:
        while True:
            for _ in range(fresh):
                threading.Thread(target=batch.serve, daemon=True).start()
            now = time.monotonic()
            busy = batch.waiting or batch.paused or batch.started
            end = deadline if busy else min(linger, deadline) if batch.late else now
            if now >= end:
                break
            batch.changed.wait(min(patience / 4, end - now))
            now = time.monotonic()
            stuck = [index for index, since in batch.started.items() if now - since > patience]
            batch.late.update({index: batch.started.pop(index) for index in stuck})
            fresh = len(stuck)
        batch.is_over = True
        batch.waiting.clear()
        batch.paused.clear()
        for index, since in batch.late.items():
            allowed = max(patience, round(min(linger, deadline) - since))
            batch.results[index] = Overdue(f"no answer within {allowed:.3g} s")
        return list(batch.results)


def by_key(
    work: Callable[[Item], Result],
    keys: Iterable[Item],
    deadline: float,
    patience: float,
    width: int = 1,
    linger: float = 0.0,
) -> dict[Item, Result | Exception]:
    keys = list(keys)
    results = each(work, keys, patience=patience, deadline=deadline, width=width, linger=linger)
    return dict(zip(keys, results))


def in_turns(
    work: Callable[[Item], Turns[Result]],
    keys: Iterable[Item],
    deadline: float,
    patience: float,
    ahead: int,
    linger: float = 0.0,
) -> dict[Item, Result | Exception]:
    """As `by_key`, but work that yields goes on once `ahead` others have, or none is left to begin.

    Only one runs at a time, and only its own turns count against `patience`.
    """

    def turn(turns: Turns[Result]) -> Result:
        try:
            next(turns)
        except StopIteration as end:
            return cast(Result, end.value)
        return cast(Result, _UNFINISHED)

    keys = list(keys)
    batch = _Batch(turn, map(work, keys), ahead)
    return dict(zip(keys, _run(batch, patience, deadline, 1, linger)))


def at_once(turns: Turns[Result]) -> Result:
    """Work that yields, with nothing done between its turns."""
    while True:
        try:
            next(turns)
        except StopIteration as end:
            return cast(Result, end.value)


class _Batch:
    def __init__(
        self, work: Callable[[Item], object], items: Iterable[Item], ahead: int = 0
    ) -> None:
        self._work, self._ahead = work, ahead
        # Each has its index, the item, and the seconds that it has taken so far.
        self.waiting = [(index, item, 0.0) for index, item in enumerate(items)][::-1]
        self.paused: deque[tuple[int, Item, float]] = deque()
        self.results: list[Any] = [Overdue("the time limit was reached")] * len(self.waiting)
        # When each item began, by its index.
        self.started: dict[int, float] = {}
        self.late: dict[int, float] = {}
        self.changed = threading.Condition()
        self.is_over = False

    def serve(self) -> None:
        while True:
            with self.changed:
                if self.is_over or not (self.waiting or self.paused):
                    self.changed.notify()
                    return
                begin = self.waiting and len(self.paused) <= self._ahead
                index, item, spent = self.waiting.pop() if begin else self.paused.popleft()
                self.started[index] = time.monotonic() - spent
            if not self._serve(index, item):
                return  # another worker has taken this one's place

    def _serve(self, index: int, item: Any) -> bool:
        """False if the item was left behind. It then takes all its turns here."""
        while True:
            try:
                result = self._work(item)
            except Exception as error:
                result = error
            with self.changed:
                since = self.started.pop(index, None)
                if result is not _UNFINISHED:
                    self.results[index] = result
                    if since is None:
                        del self.late[index]
                        self.changed.notify()
                    return since is not None
                if since is not None:
                    self.paused.append((index, item, time.monotonic() - since))
                    return True

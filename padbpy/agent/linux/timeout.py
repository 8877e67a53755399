"""Work that may block for ever, as reading a process or a file on a stalled file system can."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from typing import Any, Callable, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Overdue(Exception):
    """The work blocked, or its turn did not come before the deadline."""


def each(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    patience: float,
    deadline: float,
    width: int = 1,
) -> list[Result | Exception]:
    """Do `work` on each item, in order, and give what it returned or raised.

    An item that takes more than `patience` seconds is left behind, and costs only itself.
    """
    batch = _Batch(work, items)
    fresh = width
    while True:
        for _ in range(fresh):
            threading.Thread(target=batch.serve, daemon=True).start()
        if batch.finished.wait(max(0, min(patience / 4, deadline - time.monotonic()))):
            return batch.results
        now = time.monotonic()
        with batch.lock:
            if now >= deadline:
                batch.waiting.clear()
                batch.started.clear()
                return batch.results
            stuck = [index for index, since in batch.started.items() if now - since > patience]
            for index in stuck:
                del batch.started[index]
                batch.results[index] = Overdue(f"no answer within {patience:g} s")
        fresh = len(stuck)


def by_key(
    work: Callable[[Item], Result],
    keys: Iterable[Item],
    deadline: float,
    patience: float,
    width: int = 1,
) -> dict[Item, Result | Exception]:
    keys = list(keys)
    return dict(zip(keys, each(work, keys, patience=patience, deadline=deadline, width=width)))


class _Batch:
    def __init__(self, work: Callable[[Item], object], items: Iterable[Item]) -> None:
        self._work = work
        self.waiting = list(enumerate(items))[::-1]
        self.results: list[Any] = [Overdue("the time limit was reached")] * len(self.waiting)
        self.started: dict[int, float] = {}
        self.lock, self.finished = threading.Lock(), threading.Event()

    def serve(self) -> None:
        while True:
            with self.lock:
                if not self.waiting:
                    if not self.started:
                        self.finished.set()
                    return
                index, item = self.waiting.pop()
                self.started[index] = time.monotonic()
            try:
                result = self._work(item)
            except Exception as error:
                result = error
            with self.lock:
                if self.started.pop(index, None) is None:
                    return  # another worker has taken this one's place
                self.results[index] = result

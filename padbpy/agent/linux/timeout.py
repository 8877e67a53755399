"""Work that may block for ever, as reading a process or a file on a stalled file system can."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from typing import Callable, TypeVar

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
    waiting = list(enumerate(items))[::-1]
    results: list[Result | Exception] = [Overdue("the time limit was reached")] * len(waiting)
    started: dict[int, float] = {}
    lock = threading.Lock()
    finished = threading.Event()

    def worker() -> None:
        while True:
            with lock:
                if not waiting:
                    if not started:
                        finished.set()
                    return
                index, item = waiting.pop()
                started[index] = time.monotonic()
            result: Result | Exception
            try:
                result = work(item)
            except Exception as error:
                result = error
            with lock:
                if started.pop(index, None) is None:
                    return  # another worker has taken this one's place
                results[index] = result

    fresh = width
    while True:
        for _ in range(fresh):
            threading.Thread(target=worker, daemon=True).start()
        if finished.wait(max(0, min(patience / 4, deadline - time.monotonic()))):
            return results
        now = time.monotonic()
        with lock:
            if now >= deadline:
                waiting.clear()
                started.clear()
                return results
            stuck = [index for index, since in started.items() if now - since > patience]
            for index in stuck:
                del started[index]
                results[index] = Overdue(f"no answer within {patience:g} s")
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

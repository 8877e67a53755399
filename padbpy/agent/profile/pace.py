"""When to sample: as often as the job can afford, and in step with no rhythm of its own."""

from __future__ import annotations

import os
import random
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from padbpy.agent.linux import procfs

_SHORTEST_ROUND = 0.01  # in which each rank is sampled once
# Of one processor. What is taken from one rank is lost by all that wait for it.
# Interrupts and emptied caches cost a rank up to half as much again.
_DUTY, _MOST_DUTY = 0.01, 0.05
_SHARED_DUTY = 0.015  # of each processor, where ranks take turns on them in any case
_BRIEF_DUTY = 0.1  # which is less than the looks before and after a verdict's window take
_OVERDRAFT = 0.3  # of the duty, which is left however much has been spent
_RECENT = 31


class _Load(NamedTuple):
    time: float
    idle: float  # the seconds so far, of the processors on which the agent may run
    crowded: bool  # the node has far more to run than it has processors


class Pace:
    """Spreads the processor time that is allowed over the seconds that are left."""

    def __init__(self, seconds: float, *, brief: bool) -> None:
        self._seconds = seconds
        self._load = None if brief else _load()
        self._duty = _duty(crowded=self._load.crowded) if self._load else _BRIEF_DUTY
        self._end = self._due = 0.0
        self._round = _SHORTEST_ROUND
        self._used = 0.0  # the seconds whose allowance has been spent
        self._costs: deque[float] = deque(maxlen=_RECENT)

    def turns(self, until: float, ranks: int) -> Iterator[float]:
        """Wait for each sample of one of the ranks, and give the seconds for which it stands."""
        self._end = self._end or time.monotonic() + self._seconds
        before = time.process_time()
        while True:
            time.sleep(max(0, min(self._due, until) - time.monotonic()))
            if (began := time.monotonic()) >= until:
                return
            yield self._round
            now = time.process_time()
            self._plan(began, now - before, max(1, ranks))
            before = now

    def _plan(self, began: float, cost: float, ranks: int) -> None:
        """A place costs far more when it is first seen, so the median says what is to come."""
        self._used += cost / self._duty
        self._costs.append(cost)
        usual = sorted(self._costs)[len(self._costs) // 2] if len(self._costs) > 2 else 0
        left = max(_SHORTEST_ROUND, self._end - began)
        duty = self._duty * max((self._seconds - self._used) / left, _OVERDRAFT)
        self._round = max(_SHORTEST_ROUND, min(ranks * usual / duty, self._seconds / 2))
        self._due = began + self._round / ranks * random.uniform(0.5, 1.5)

    def review(self) -> None:
        """Allow more where a processor is idle, or where all are shared and so bear the cost."""
        if before := self._load:
            now = self._load = _load()
            if 2 * (now.idle - before.idle) > now.time - before.time:
                self._duty = _MOST_DUTY
            else:
                self._duty = _duty(crowded=now.crowded and before.crowded)


def _duty(*, crowded: bool) -> float:
    """Where no processor is idle."""
    return min(_MOST_DUTY, _SHARED_DUTY * len(os.sched_getaffinity(0))) if crowded else _DUTY


def _load() -> _Load:
    lines = procfs.read("/proc/stat").splitlines()
    rows = {row[0]: row for row in (line.split(None, 6) for line in lines)}
    allowed = (rows.get(f"cpu{cpu}".encode()) for cpu in os.sched_getaffinity(0))
    ticks = sum(int(row[4]) + int(row[5]) for row in allowed if row)
    crowded = int(rows[b"procs_running"][1]) - 1 >= 1.5 * (os.cpu_count() or 1)
    return _Load(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK"), crowded)

"""When to sample: as often as the job can afford, and in step with no rhythm of its own."""

from __future__ import annotations

import os
import random
import statistics
import time
from collections import deque
from collections.abc import Iterator

from padbpy.agent.linux import procfs

_SHORTEST_GAP = 0.01
# Of one processor. What is taken from one rank is lost by all that wait for it.
_DUTY, _DUTY_WITH_ROOM = 0.012, 0.05
_BRIEF_DUTY = 0.1  # which is less than the looks before and after a verdict's window take
_OVERDRAFT = 0.2  # of the duty, which is left however much has been spent
_RECENT_ROUNDS = 9


class Pace:
    """Spreads the processor time that is allowed over the seconds that are left."""

    def __init__(self, seconds: float, *, brief: bool) -> None:
        self._seconds = seconds
        self._duty = _BRIEF_DUTY if brief else _DUTY
        self._end = self._due = 0.0
        self._gap, self._spent = _SHORTEST_GAP, 0.0
        self._costs: deque[float] = deque(maxlen=_RECENT_ROUNDS)
        self._idle = None if brief else (time.monotonic(), _idle_seconds())

    def rounds(self, until: float) -> Iterator[float]:
        """Wait for each round, and give the seconds for which its samples stand."""
        self._end = self._end or time.monotonic() + self._seconds
        before = time.process_time()
        while True:
            time.sleep(max(0, min(self._due, until) - time.monotonic()))
            if (began := time.monotonic()) >= until:
                return
            yield self._gap
            now = time.process_time()
            self._plan(began, now - before)
            before = now

    def _plan(self, began: float, cost: float) -> None:
        """A place costs far more when it is first seen, so the median says what is to come."""
        self._spent += cost
        self._costs.append(cost)
        usual = statistics.median_low(self._costs) if len(self._costs) > 2 else 0
        left = max(_SHORTEST_GAP, self._end - began)
        duty = max((self._duty * self._seconds - self._spent) / left, self._duty * _OVERDRAFT)
        self._gap = max(_SHORTEST_GAP, usual / duty)
        self._due = began + self._gap * random.uniform(0.5, 1.5)

    def review(self) -> None:
        """Allow more while the job leaves half a processor idle."""
        if self._idle:
            (then, before), self._idle = self._idle, (time.monotonic(), _idle_seconds())
            has_room = 2 * (self._idle[1] - before) > self._idle[0] - then
            duty = _DUTY_WITH_ROOM if has_room else _DUTY
            self._spent *= duty / self._duty if duty < self._duty else 1
            self._duty = duty


def _idle_seconds() -> float:
    """Of the processors on which the agent may run, since they started."""
    allowed = {f"cpu{cpu}".encode() for cpu in os.sched_getaffinity(0)}
    rows = (line.split() for line in procfs.read("/proc/stat").splitlines() if line[:3] == b"cpu")
    ticks = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in allowed)
    return ticks / os.sysconf("SC_CLK_TCK")

"""Wall time and processor time together: a command that was short of cores shows in their ratio."""

import os
import statistics
import time
from typing import NamedTuple

import psutil


class Timing(NamedTuple):
    wall: float
    cpu: float


def own_cpu():
    """Of this process, and of all the descendants that have been waited for."""
    return sum(os.times()[:4])


def machine_cpu():
    """For work that daemons do, on a machine that is otherwise idle."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


def timed(work, cpu=own_cpu):
    start, used = time.perf_counter(), cpu()
    work()
    return Timing(time.perf_counter() - start, cpu() - used)


def median(timings):
    return Timing(*map(statistics.median, zip(*timings)))


def in_turns(works, repeats, cpu=own_cpu):
    """The median for each. Taking turns lets a slow spell of the machine's fall on all alike."""
    rounds = [[timed(work, cpu) for work in works] for _ in range(repeats)]
    return [median(timings) for timings in zip(*rounds)]

"""Threads that want a CPU, and the CPUs on which they may run."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable

from padbpy.agent import bounded, procfs
from padbpy.agent.usage.sample import Sample
from padbpy.model.ranges import fold, unfold
from padbpy.model.usage import Crowd

Thread = tuple[int, int]  # pid and tid
_CROWDED = 1.5  # threads for each CPU


def runnable(sample: Sample, pids: Collection[int], deadline: float) -> set[Thread]:
    found = {(pid, pid) for pid in pids if sample.table[pid].state == "R"}
    threaded = [pid for pid in pids if sample.table[pid].threads > 1]
    for threads in bounded.each(_runnable, threaded, patience=1, deadline=deadline):
        found.update(() if isinstance(threads, Exception) else threads)
    return found


def cpu_ids(tid: int) -> str | None:
    return fold(sorted(_allowed(tid))) or None


def crowds(wanting: Collection[Thread], ranks: Iterable[int]) -> tuple[Crowd, ...]:
    """Ranks that are bound to the same single CPU count even while they sleep."""
    machine = os.cpu_count() or 1
    by_cpus: dict[frozenset[int], list[int]] = defaultdict(list)
    for pid, tid in {*wanting, *((pid, pid) for pid in ranks)}:
        allowed = _allowed(tid)
        if allowed and ((pid, tid) in wanting or len(allowed) == 1 < machine):
            by_cpus[allowed].append(pid)
    found = (
        Crowd(fold(sorted(cpus)), len(cpus), len(pids), tuple(sorted({*pids})), len(cpus) < machine)
        for cpus, pids in by_cpus.items()
        if len(pids) >= _CROWDED * len(cpus)
    )
    return tuple(sorted(found, key=lambda crowd: (-crowd.threads / crowd.cpus, crowd.pids)))


def threads_per_core() -> int:
    with contextlib.suppress(OSError, ValueError):
        siblings = procfs.read("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list")
        return len(list(unfold(siblings.decode()))) or 1
    return 1


def _allowed(tid: int) -> frozenset[int]:
    with contextlib.suppress(OSError):
        return frozenset(os.sched_getaffinity(tid))
    return frozenset()


def _runnable(pid: int) -> list[Thread]:
    found = []
    for tid in procfs.threads(pid):
        with contextlib.suppress(OSError):
            found += [(pid, tid)] if procfs.stat(pid, tid).state == "R" else []
    return found

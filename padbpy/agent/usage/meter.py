"""Answering `Measure`. No process is paused, and none of its memory is read."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from padbpy.agent.linux.procfs import Hierarchies
from padbpy.agent.ranks.node import Node
from padbpy.agent.usage import cgroups, processes
from padbpy.agent.usage.cgroups import JobCgroups
from padbpy.agent.usage.processes import TICKS, Resident, Sample, padbpy_pids
from padbpy.model.job import Marks
from padbpy.model.usage import NodeUsage, ProcessUsage, Source
from padbpy.protocol.whole_job import Measure, Measured

_SHORTEST_SECONDS = 0.25  # /proc counts in hundredths of a second
_MOST_BUSY, _MOST_LARGE = 6, 2


class _Reading(NamedTuple):
    sample: Sample
    job: set[int]
    own: set[int]  # padbpy's
    place: JobCgroups | None  # for CPU time
    cpu: cgroups.CpuTimes | None
    cpu_read_at: float  # when that was read
    runnable: set[processes.Thread]


class _JobMemory(NamedTuple):
    needed: int
    source: Source
    counted: cgroups.Memory | None  # by the job's cgroups
    whole: cgroups.Memory | None  # the same, if they hold nearly all of the job


def measure(node: Node, request: Measure, deadline: float) -> Measured:
    meter = node.recall(_Meter) or node.remember(_Meter())
    return meter.measure(node, request, deadline)


class _Meter:
    """It keeps its last reading, from which the next window starts."""

    def __init__(self) -> None:
        self._hierarchies = Hierarchies()
        self._last: _Reading | None = None
        self._ticks = 0  # the job's, by /proc, which forgets a process when its parent goes too

    def measure(self, node: Node, request: Measure, deadline: float) -> Measured:
        # Ranks that ssh started may have no sign of the job but their launch.
        launches = {r.process.pid: r.launch for r in node.ranks if r.launch in request.launches}
        then, now = self._window(node.marks, {*node.job_pids, *launches}, request.seconds, deadline)
        ranks = set(launches) & now.job
        launched = {pid for pid in ranks if request.launches[launches[pid]]}
        window = now.sample.time - then.sample.time
        used = now.sample.ticks_since(then.sample, now.job | now.own)
        sizes = processes.resident_sizes(now.job | now.own, deadline)
        own_sizes = {pid: sizes.pop(pid) for pid in now.own if pid in sizes}
        describe = partial(_process_usage, now.sample, used, window, sizes)

        busy, cpu_seconds, cpu_source = self._cpu(then, now, used)
        needed, source, counted, whole = self._memory(node.marks, now, sizes, own_sizes, deadline)
        peak = whole.peak if whole else None
        running = now.runnable & then.runnable
        usage = NodeUsage(
            host="",
            cpus=None,
            cpus_busy=round(max(0.0, busy), 3),
            cpu_seconds=None if cpu_seconds is None else round(max(0.0, cpu_seconds), 2),
            cpu_source=cpu_source,
            memory_bytes=needed,
            memory_source=source,
            peak_memory_bytes=_peak(needed, sizes) if peak is None else peak,
            peak_source="/proc" if peak is None else source,
            requested_memory_bytes=None,
            memory_limit_bytes=whole.limit if whole else None,
            cache_bytes=whole.cache if whole else None,
            oom_kills=counted.oom_kills if counted else None,
            rank_count=len(launched),
            runnable_threads=len(running),
            threads_per_core=processes.threads_per_core(),
            crowds=processes.crowds(running, launched),
            processes=tuple(describe(pid, (pid,)) for pid in _notable(sizes, used, launched)),
        )
        of_ranks = tuple(describe(pid, _rank_family(now, pid, ranks)) for pid in ranks)
        strayed = now.place and now.place.outside and cpu_source == "/proc"
        return Measured(round(window, 2), usage, of_ranks, bool(strayed or (counted and not whole)))

    def _window(
        self, marks: Marks, roots: set[int], seconds: float, deadline: float
    ) -> tuple[_Reading, _Reading]:
        then = self._last or self._read(marks, roots, None, deadline)
        seconds = min(seconds, _SHORTEST_SECONDS) if self._last else seconds
        time.sleep(max(0, then.cpu_read_at + seconds - time.monotonic()))
        self._last = self._read(marks, roots, then, deadline)
        return then, self._last

    def _read(
        self, marks: Marks, roots: set[int], then: _Reading | None, deadline: float
    ) -> _Reading:
        sample = Sample.take()
        known = roots | (sample.survivors(then.sample, then.job) if then else set())
        own = padbpy_pids(sample, roots, marks.pid, deadline)
        # Under --run, padbpy stands between the job's script and its launcher.
        job = sample.families(known - own, without=own)
        place = cgroups.locate(self._hierarchies, "cpuacct", marks.cgroups, job, own)
        cpu, cpu_read_at = cgroups.CpuTimes.read(place) if place else None, time.monotonic()
        runnable = processes.runnable(sample, job, deadline)
        return _Reading(sample, job, own, place, cpu, cpu_read_at, runnable)

    def _cpu(
        self, then: _Reading, now: _Reading, used: Mapping[int, int]
    ) -> tuple[float, float | None, Source]:
        """The CPUs that were busy, the CPU seconds since the job began, and who says so."""
        ticks = {pid: now.sample.ticks(pid) for pid in now.job}
        lately = sum(used[pid] for pid in now.job)
        self._ticks = max(sum(ticks.values()), self._ticks + lately)
        seconds = now.cpu.since(then.cpu) if now.cpu and then.cpu else None
        if now.place and now.cpu and seconds is not None and cgroups.covers_job(now.place, ticks):
            ours = now.place.own_pids
            seconds -= sum(used[pid] for pid in ours) / TICKS
            total = now.cpu.total - sum(now.sample.ticks(pid) for pid in ours) / TICKS
            return seconds / (now.cpu_read_at - then.cpu_read_at), total, now.place.source
        window = now.sample.time - then.sample.time
        seen = self._ticks / TICKS if now.job or self._ticks else None
        return lately / TICKS / window, seen, "/proc"

    def _memory(
        self,
        marks: Marks,
        now: _Reading,
        sizes: Mapping[int, Resident],
        own_sizes: Mapping[int, Resident],
        deadline: float,
    ) -> _JobMemory:
        place = cgroups.locate(self._hierarchies, "memory", marks.cgroups, now.job, now.own)
        counted = cgroups.job_memory(place, own_sizes) if place else None
        anonymous = {pid: size.anonymous for pid, size in sizes.items()}
        if place and counted and cgroups.covers_job(place, anonymous):
            return _JobMemory(counted.needed, place.source, counted, counted)
        return _JobMemory(processes.total_memory(sizes, deadline), "/proc", counted, None)


def _rank_family(now: _Reading, pid: int, ranks: set[int]) -> set[int]:
    return now.sample.families((pid,), without=(ranks - {pid}) | now.own)


def _process_usage(
    sample: Sample,
    used: Mapping[int, int],
    window: float,
    sizes: Mapping[int, Resident],
    pid: int,
    family: Collection[int],
) -> ProcessUsage:
    """A process's own memory, and the CPU time of its whole `family`."""
    size = sizes.get(pid)
    return ProcessUsage(
        pid,
        sample.table[pid].name,
        round(sum(used[member] for member in family) / TICKS / window, 3),
        sum(sample.ticks(member) for member in family) / TICKS,
        size.now if size else None,
        size.peak if size else None,
        processes.cpu_ids(pid),
    )


def _peak(needed: int, sizes: Mapping[int, Resident]) -> int | None:
    """As if each living process were at its own peak."""
    return needed + sum(size.peak - size.now for size in sizes.values()) if sizes else None


def _notable(
    sizes: Mapping[int, Resident], used: Mapping[int, int], ranks: Collection[int]
) -> list[int]:
    others = sorted((pid for pid in sizes if pid not in ranks), key=lambda pid: -sizes[pid].now)
    busiest = sorted(others, key=lambda pid: -used[pid])[:_MOST_BUSY]
    return list(dict.fromkeys([*busiest, *others[:_MOST_LARGE]]))

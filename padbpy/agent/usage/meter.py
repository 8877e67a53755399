"""Answering `Measure`. No process is paused, and none of its memory is read."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from padbpy.agent.linux.cgroups import Hierarchies
from padbpy.agent.ranks.node import LocalRank, Node
from padbpy.agent.usage import cgroups, processes
from padbpy.agent.usage.cgroups import Place
from padbpy.agent.usage.processes import TICKS, Resident, Sample, padbpy_pids
from padbpy.model.job import Marks
from padbpy.model.usage import NodeUsage, ProcessUsage, Source
from padbpy.protocol.whole_job import Measure, Measured

_SHORTEST_SECONDS = 0.25  # /proc counts in hundredths of a second
_MOST_BUSY, _MOST_LARGE = 6, 2


def measure(node: Node, request: Measure, deadline: float) -> Measured:
    meter = node.recall(Meter) or node.remember(Meter())
    return meter.measure(request, node.marks, node.job_pids, node.ranks, deadline)


class _Reading(NamedTuple):
    sample: Sample
    job: set[int]
    own: set[int]  # padbpy's
    place: Place | None  # for CPU time
    clock: cgroups.Clock | None
    clocked: float  # when that was read
    runnable: set[processes.Thread]


class Meter:
    """It keeps its last reading, from which the next window starts."""

    def __init__(self) -> None:
        self._hierarchies = Hierarchies()
        self._last: _Reading | None = None
        self._ticks = 0  # the job's, by /proc, which forgets a process when its parent goes too

    def measure(
        self,
        request: Measure,
        marks: Marks,
        members: Sequence[int],
        chosen: Sequence[LocalRank],
        deadline: float,
    ) -> Measured:
        # Ranks that ssh started may have no sign of the job but their launch.
        chosen = [one for one in chosen if one.launch in request.launches]
        roots = {*members, *(one.process.pid for one in chosen)}
        then = self._last or self._read(marks, roots, None, deadline)
        seconds = min(request.seconds, _SHORTEST_SECONDS) if self._last else request.seconds
        time.sleep(max(0, then.clocked + seconds - time.monotonic()))
        now = self._read(marks, roots, then, deadline)
        self._last = now

        window = now.sample.moment - then.sample.moment
        used = now.sample.ticks_since(then.sample, now.job | now.own)
        sizes = processes.of_each(now.job | now.own, deadline)
        ours = {pid: sizes.pop(pid) for pid in now.own if pid in sizes}
        ranks = {one.process.pid for one in chosen} & now.job
        launched = {one.process.pid for one in chosen if request.launches[one.launch]} & ranks

        def described(pid: int, family: Collection[int]) -> ProcessUsage:
            size = sizes.get(pid)
            return ProcessUsage(
                pid,
                now.sample.table[pid].name,
                round(sum(used[one] for one in family) / TICKS / window, 3),
                sum(now.sample.table[one].ticks for one in family) / TICKS,
                size.now if size else None,
                size.peak if size else None,
                processes.cpu_ids(pid),
            )

        busy, cpu_seconds, cpu_source = self._cpu(then, now, used)
        place = cgroups.locate(self._hierarchies, "memory", marks.cgroups, now.job, now.own)
        counted = cgroups.job_memory(place, ours) if place else None
        anonymous = {pid: one.anonymous for pid, one in sizes.items()}
        whole = counted if place and cgroups.has_it_all(place, anonymous) else None
        source: Source = place.source if place and whole else "/proc"
        needed = whole.needed if whole else processes.together(sizes, deadline)
        peak = whole.peak if whole else None
        wanting = now.runnable & then.runnable
        node = NodeUsage(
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
            runnable_threads=len(wanting),
            threads_per_core=processes.threads_per_core(),
            crowds=processes.crowds(wanting, launched),
            processes=tuple(described(pid, (pid,)) for pid in _notable(sizes, used, launched)),
        )
        families = {
            pid: now.sample.families((pid,), without=(ranks - {pid}) | now.own) for pid in ranks
        }
        strayed = now.place and now.place.outside and cpu_source == "/proc"
        outside = bool(strayed or (counted and not whole))
        return Measured(
            round(window, 2), node, tuple(described(*one) for one in families.items()), outside
        )

    def _read(
        self, marks: Marks, roots: set[int], then: _Reading | None, deadline: float
    ) -> _Reading:
        sample = Sample.take()
        known = roots | (sample.still(then.sample, then.job) if then else set())
        own = padbpy_pids(sample, roots, marks.pid, deadline)
        # Under --run, padbpy stands between the job's script and its launcher.
        job = sample.families(known - own, without=own)
        place = cgroups.locate(self._hierarchies, "cpuacct", marks.cgroups, job, own)
        clock, clocked = cgroups.Clock.read(place) if place else None, time.monotonic()
        runnable = processes.runnable(sample, job, deadline)
        return _Reading(sample, job, own, place, clock, clocked, runnable)

    def _cpu(
        self, then: _Reading, now: _Reading, used: Mapping[int, int]
    ) -> tuple[float, float | None, Source]:
        """The CPUs that were busy, the CPU seconds since the job began, and who says so."""
        ticks = {pid: now.sample.table[pid].ticks for pid in now.job}
        lately = sum(used[pid] for pid in now.job)
        self._ticks = max(sum(ticks.values()), self._ticks + lately)
        seconds = now.clock.since(then.clock) if now.clock and then.clock else None
        if now.place and now.clock and seconds is not None and cgroups.has_it_all(now.place, ticks):
            ours = now.place.own_pids
            seconds -= sum(used[pid] for pid in ours) / TICKS
            total = now.clock.total - sum(now.sample.table[pid].ticks for pid in ours) / TICKS
            return seconds / (now.clocked - then.clocked), total, now.place.source
        window = now.sample.moment - then.sample.moment
        seen = self._ticks / TICKS if now.job or self._ticks else None
        return lately / TICKS / window, seen, "/proc"


def _peak(needed: int, sizes: Mapping[int, Resident]) -> int | None:
    """As if each living process were at its own peak."""
    return needed + sum(one.peak - one.now for one in sizes.values()) if sizes else None


def _notable(
    sizes: Mapping[int, Resident], used: Mapping[int, int], ranks: Collection[int]
) -> list[int]:
    others = sorted((pid for pid in sizes if pid not in ranks), key=lambda pid: -sizes[pid].now)
    busiest = sorted(others, key=lambda pid: -used[pid])[:_MOST_BUSY]
    return list(dict.fromkeys([*busiest, *others[:_MOST_LARGE]]))

"""What matters in a running job's use of its CPUs and memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Literal, TypeVar

from padbpy.model.job import Job
from padbpy.model.usage import Crowd, LaunchUsage, NodeUsage, ProcessUsage, RankUsage, Usage

MB = 1 << 20
_NEAR = 0.9  # of a limit
_WELL_USED = 0.75  # of the CPUs
_SPARE = 1.25  # times the peak, in a request
_SHORTEST_RUN = 10  # seconds, before a job says anything about the next one
_ABSURD = 1e21

Figures = TypeVar("Figures", NodeUsage, RankUsage, ProcessUsage)
Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Totals:
    """Over the nodes that answered."""

    cpus: int | None
    cpus_busy: float | None
    cpu_seconds: float | None
    average_busy: float | None  # since the job began, where cgroups have counted it all
    memory: int | None
    peak: int | None  # the sum of the nodes' peaks, which may have come at different times
    requested: int | None


@dataclass(frozen=True)
class Skew:
    """Ranks that stand out from the rest of their launch."""

    of: Literal["cpu", "memory"]
    launch: LaunchUsage
    low: list[RankUsage]
    high: list[RankUsage]


def credible(usage: Usage) -> Usage:
    """With None for any figure that no machine gives, such as a saved file may hold."""
    nodes = (
        replace(
            _credible(node),
            cpus=sound(node.cpus) or None,
            requested_memory_bytes=sound(node.requested_memory_bytes) or None,
            memory_limit_bytes=sound(node.memory_limit_bytes) or None,
            cache_bytes=sound(node.cache_bytes),
            oom_kills=sound(node.oom_kills),
            rank_count=sound(node.rank_count) or 0,
            runnable_threads=sound(node.runnable_threads) or 0,
            threads_per_core=sound(node.threads_per_core) or 1,
            processes=tuple(map(_credible, node.processes)),
            cpus_busy_history=tuple(sound(one) or 0 for one in node.cpus_busy_history),
            memory_bytes_history=tuple(sound(one) or 0 for one in node.memory_bytes_history),
        )
        for node in usage.nodes
    )
    return replace(
        usage,
        window_seconds=sound(usage.window_seconds),
        time_limit_seconds=sound(usage.time_limit_seconds) or None,
        requested_memory_bytes=sound(usage.requested_memory_bytes) or None,
        nodes=tuple(nodes),
        launches=tuple(replace(o, ranks=tuple(map(_credible, o.ranks))) for o in usage.launches),
    )


def sound(figure: Number | None) -> Number | None:
    return figure if figure is not None and 0 <= figure < _ABSURD else None


def totals(job: Job, usage: Usage) -> Totals:
    nodes = usage.nodes
    seconds, elapsed = _known(node.cpu_seconds for node in nodes), sound(job.elapsed_seconds) or 0
    # PBS brings the wall time up to date only every minute or two.
    settled = elapsed >= (600 if job.rmgr == "pbs" else _SHORTEST_RUN)
    counted = settled and all(node.cpu_source != "/proc" for node in nodes)
    whole = usage.requested_memory_bytes if len(nodes) >= len(job.hosts) else None
    return Totals(
        cpus=_all([node.cpus for node in nodes]),
        cpus_busy=_known(node.cpus_busy for node in nodes),
        cpu_seconds=seconds,
        average_busy=seconds / elapsed if counted and seconds is not None else None,
        memory=_known(node.memory_bytes for node in nodes),
        peak=_known(node.peak_memory_bytes for node in nodes),
        requested=_all([node.requested_memory_bytes for node in nodes]) or whole,
    )


def ceiling(node: NodeUsage) -> int | None:
    """The memory that the job may use here: what is enforced, or else what it asked for."""
    return min(filter(None, (node.memory_limit_bytes, node.requested_memory_bytes)), default=None)


def is_near(used: int | None, limit: int | None) -> bool:
    return bool(used and limit and used >= _NEAR * limit)


def peak_has_cache(node: NodeUsage) -> bool:
    """Whether enough page cache is there to account for much of the peak."""
    cache = node.cache_bytes or 0
    return node.peak_source != "/proc" and cache > max(8 * MB, (node.peak_memory_bytes or 0) / 10)


def own_peaks(usage: Usage) -> dict[str, int]:
    """By host, the sum of its processes' peaks, which no file that was written can raise."""
    peaks = {(n.host, p.pid): p.peak_memory_bytes for n in usage.nodes for p in n.processes}
    peaks.update({(r.host, r.pid): r.peak_memory_bytes for o in usage.launches for r in o.ranks})
    sums = {node.host: 0 for node in usage.nodes}
    for (host, _), peak in peaks.items():
        sums[host] = sums.get(host, 0) + (peak or 0)
    return sums


def idle_cpus(node: NodeUsage) -> int:
    """Not those that threads wait for: they are piled up, or something else has the CPUs."""
    if node.cpus is None or node.cpus_busy is None:
        return 0
    return max(0, math.floor(node.cpus - _wanted(node) + 0.1))


def has_idle_cpus(usage: Usage) -> bool:
    given = sum(node.cpus or 0 for node in usage.nodes)
    idle = sum(map(idle_cpus, usage.nodes))
    return idle > 0 and (idle >= (1 - _WELL_USED) * given or any(map(is_unused, usage.nodes)))


def is_unused(node: NodeUsage) -> bool:
    return node.cpus_busy is not None and _wanted(node) < 0.05 and not node.rank_count


def is_piled(node: NodeUsage, crowd: Crowd) -> bool:
    """Whether binding is to blame, rather than more threads than the job has CPUs."""
    return crowd.bound and (node.cpus is None or node.cpus > crowd.cpus)


def skews(usage: Usage) -> Iterator[Skew]:
    crowded = {(n.host, pid) for n in usage.nodes for crowd in n.crowds for pid in crowd.pids}
    for launch in usage.launches:
        ranks = [one for one in launch.ranks if None not in (one.cpus_busy, one.cpu_seconds)]
        busiest = max((one.cpus_busy or 0 for one in ranks), default=0)
        longest = max((one.cpu_seconds or 0 for one in ranks), default=0)
        # One window may catch a rank between tasks, so its whole life must show the same.
        low = [
            one
            for one in ranks
            if (one.cpus_busy or 0) < 0.4 * busiest and (one.cpu_seconds or 0) < 0.6 * longest
            if (one.host, one.pid) not in crowded
        ]
        high = [one for one in ranks if (one.cpus_busy or 0) >= 0.75 * busiest]
        if low and busiest >= 0.1 and longest >= 0.5:
            yield Skew("cpu", launch, low, high)
        sized = [one for one in launch.ranks if one.memory_bytes is not None]
        usual = median_low([one.memory_bytes or 0 for one in sized] or [0])
        large = max(2 * usual, usual + 64 * MB)
        if high := [one for one in sized if (one.memory_bytes or 0) >= large]:
            low = [one for one in sized if (one.memory_bytes or 0) < large]
            yield Skew("memory", launch, low, high)


def with_room(size: int) -> int:
    """A round request that holds this much, with some to spare."""
    step = 100 * MB if size < 4096 * MB else 1024 * MB
    return math.ceil(size * _SPARE / step) * step


def enough_memory(job: Job, usage: Usage) -> int | None:
    """A request for each node that would have held the job so far, if much below the one made."""
    nodes = usage.nodes
    peaks = [max(n.peak_memory_bytes or 0, n.memory_bytes or 0) for n in nodes]
    if not _is_telling(job, usage) or any(node.oom_kills for node in nodes) or not any(peaks):
        return None
    requested = totals(job, usage).requested or 0
    enough = with_room(max(peaks))
    return enough if enough * len(nodes) <= requested / 2 else None


def enough_cpus(job: Job, usage: Usage) -> int | None:
    """The CPUs that the whole job keeps busy, if that is half of what it has or less."""
    total = totals(job, usage)
    if not _is_telling(job, usage) or not total.cpus or any(node.crowds for node in usage.nodes):
        return None
    lately = sum(max(1, _wanted(n), n.rank_count, *n.cpus_busy_history) for n in usage.nodes)
    average = (total.cpu_seconds or 0) / (job.elapsed_seconds or 1)
    enough = math.ceil(max(lately, average) - 0.1)
    threads = max(node.threads_per_core for node in usage.nodes)
    return enough if enough * threads <= total.cpus / 2 else None


def _is_telling(job: Job, usage: Usage) -> bool:
    ran = (sound(job.elapsed_seconds) or 0) >= _SHORTEST_RUN
    return ran and job.state == "running" and len(usage.nodes) >= max(1, len(job.hosts))


def _wanted(node: NodeUsage) -> float:
    return max(node.cpus_busy or 0, node.runnable_threads)


def _credible(one: Figures) -> Figures:
    figures = one.cpus_busy, one.cpu_seconds, one.memory_bytes, one.peak_memory_bytes
    for figure in figures:
        if figure is not None and not 0 <= figure < _ABSURD:
            return replace(
                one,
                cpus_busy=sound(one.cpus_busy),
                cpu_seconds=sound(one.cpu_seconds),
                memory_bytes=sound(one.memory_bytes),
                peak_memory_bytes=sound(one.peak_memory_bytes),
            )
    return one


def _known(figures: Iterable[Number | None]) -> Number | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def _all(figures: Sequence[int | None]) -> int | None:
    return None if None in figures else _known(figures)

"""A running job's totals, and what matters in them: the most pressing first."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from statistics import median_low
from typing import Any, Callable, NamedTuple, TypeVar

from padbpy.features.usage.schedulers import MB, dialect
from padbpy.model.job import Job
from padbpy.model.usage import Crowd, LaunchUsage, NodeUsage, ProcessUsage, RankUsage, Usage
from padbpy.text import words

_NEAR = 0.9  # of a limit
_WELL_USED = 0.75  # of the CPUs
_SPARE = 1.25  # times the peak, in a request
_SHORTEST_RUN = 10  # seconds, before a job says anything about the next one
_ABSURD = 1e21
_USED = ("cpus_busy", "cpu_seconds", "memory_bytes", "peak_memory_bytes")

Figures = TypeVar("Figures", NodeUsage, RankUsage, ProcessUsage)
Number = TypeVar("Number", int, float)


class Totals(NamedTuple):
    """Over the nodes that answered."""

    cpus: int | None
    cpus_busy: float | None
    cpu_seconds: float | None
    average_busy: float | None  # since the job began, where cgroups have counted it all
    memory: int | None
    peak: int | None  # the sum of the nodes' peaks, which may have come at different times
    requested: int | None


class Advice(NamedTuple):
    kind: str  # for --json
    text: str


def credible(usage: Usage) -> Usage:
    """With None for any figure that no machine gives, such as a saved file may hold."""
    nodes = (
        replace(
            _row_in_range(node),
            cpus=_in_range(node.cpus) or None,
            requested_memory_bytes=_in_range(node.requested_memory_bytes) or None,
            memory_limit_bytes=_in_range(node.memory_limit_bytes) or None,
            cache_bytes=_in_range(node.cache_bytes),
            oom_kills=_in_range(node.oom_kills),
            rank_count=_in_range(node.rank_count) or 0,
            runnable_threads=_in_range(node.runnable_threads) or 0,
            threads_per_core=_in_range(node.threads_per_core) or 1,
            processes=rows_in_range(node.processes),
            cpus_busy_history=tuple(_in_range(past) or 0 for past in node.cpus_busy_history),
            memory_bytes_history=tuple(_in_range(past) or 0 for past in node.memory_bytes_history),
        )
        for node in usage.nodes
    )
    launches = (replace(run, ranks=rows_in_range(run.ranks)) for run in usage.launches)
    return replace(
        usage,
        window_seconds=_in_range(usage.window_seconds),
        time_limit_seconds=_in_range(usage.time_limit_seconds) or None,
        requested_memory_bytes=_in_range(usage.requested_memory_bytes) or None,
        nodes=tuple(nodes),
        launches=tuple(launches),
    )


def rows_in_range(rows: tuple[Figures, ...]) -> tuple[Figures, ...]:
    figures = [0, *filter(None, chain.from_iterable(map(attrgetter(*_USED), rows)))]
    sound = min(figures) >= 0 and max(figures) < _ABSURD and not math.isnan(sum(figures))
    return rows if sound else tuple(map(_row_in_range, rows))


def _row_in_range(row: Figures) -> Figures:
    absurd: dict[str, Any] = {name: None for name in _USED if _in_range(getattr(row, name)) is None}
    return replace(row, **absurd) if absurd else row


def _in_range(figure: Number | None) -> Number | None:
    return figure if figure is not None and 0 <= figure < _ABSURD else None


def totals(job: Job, usage: Usage) -> Totals:
    nodes = usage.nodes
    seconds = _sum_of_known(node.cpu_seconds for node in nodes)
    elapsed = _in_range(job.elapsed_seconds) or 0
    settled = elapsed >= dialect(job.rmgr).settled_seconds
    counted = settled and all(node.cpu_source != "/proc" for node in nodes)
    whole = usage.requested_memory_bytes if len(nodes) >= len(job.hosts) else None
    return Totals(
        cpus=_sum_if_all_known([node.cpus for node in nodes]),
        cpus_busy=_sum_of_known(node.cpus_busy for node in nodes),
        cpu_seconds=seconds,
        average_busy=seconds / elapsed if counted and seconds is not None else None,
        memory=_sum_of_known(node.memory_bytes for node in nodes),
        peak=_sum_of_known(node.peak_memory_bytes for node in nodes),
        requested=_sum_if_all_known([node.requested_memory_bytes for node in nodes]) or whole,
    )


def _sum_of_known(figures: Iterable[Number | None]) -> Number | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def _sum_if_all_known(figures: Sequence[int | None]) -> int | None:
    return None if None in figures else _sum_of_known(figures)


def memory_ceiling(node: NodeUsage) -> int | None:
    """The memory that the job may use here: what is enforced, or else what it asked for."""
    return min(filter(None, (node.memory_limit_bytes, node.requested_memory_bytes)), default=None)


def peak_has_cache(node: NodeUsage) -> bool:
    """Whether enough page cache is there to account for much of the peak."""
    cache = node.cache_bytes or 0
    return node.peak_source != "/proc" and cache > max(8 * MB, (node.peak_memory_bytes or 0) / 10)


def advise(job: Job, usage: Usage) -> list[Advice]:
    """`usage` has been through `credible`."""
    found = [*_kills(usage), *_memory(job, usage), *_time(job, usage)]
    if job.state == "running":
        found += [*_crowds(usage), *_idle(job, usage)]
        crowded = {(n.host, pid) for n in usage.nodes for crowd in n.crowds for pid in crowd.pids}
        for launch in usage.launches:
            where = f" in launch {launch.id}" if len(usage.launches) > 1 else ""
            found += [*_cpu_imbalance(launch, crowded, where), *_memory_imbalance(launch, where)]
    if _is_typical(job, usage):
        found += _request(job, usage)
    return found


def _kills(usage: Usage) -> Iterator[Advice]:
    if killed := [node for node in usage.nodes if node.oom_kills]:
        times = words.count(sum(node.oom_kills or 0 for node in killed), "time")
        times = "at least " * any(node.memory_source != "cgroup v2" for node in killed) + times
        text = f"The kernel has killed a process for want of memory {times}, on {_hosts(killed)}."
        yield Advice("out_of_memory", text)


def _memory(job: Job, usage: Usage) -> Iterator[Advice]:
    peaked = _nearest_limit(usage, lambda node: node.peak_memory_bytes or 0)
    total, own = totals(job, usage), _own_peaks(usage) if peaked else Counter()
    now = _nearest_limit(usage, lambda node: node.memory_bytes or 0)
    once = _nearest_limit(usage, lambda node: min(node.peak_memory_bytes or 0, own[node.host]))
    perhaps = _nearest_limit(usage, lambda n: 0 if peak_has_cache(n) else n.peak_memory_bytes or 0)
    if found := now or once:
        size, where = found
        more = f"Next time ask for more, such as {_asking(job, _with_room(size))}."
        yield Advice("memory_near_limit", f"Memory {'is' if now else 'has been'} {where}. {more}")
    elif perhaps:
        if any(node.oom_kills for node in usage.nodes):
            meaning = f"Next time ask for more than {words.size(perhaps[0])}."
        elif all(node.oom_kills == 0 for node in usage.nodes):
            meaning = "No process has been killed for it, and it may have been page cache."
        else:
            meaning = (
                "Either that was page cache, or a process was short of memory and may have been "
                "killed: check the job's output."
            )
        yield Advice("peak_near_limit", f"The peak was {perhaps[1]}. {meaning}")
    elif total.memory and total.requested and _is_near(total.memory, total.requested):
        yield Advice(
            "memory_near_limit",
            f"The job holds {words.size(total.memory)} of the {words.size(total.requested)} that "
            "it asked for in all. Next time ask for more.",
        )


def _own_peaks(usage: Usage) -> Counter[str]:
    """By host, the sum of its processes' peaks, which no file that was written can raise."""
    peaks = {(n.host, p.pid): p.peak_memory_bytes for n in usage.nodes for p in n.processes}
    for launch in usage.launches:
        peaks.update({(rank.host, rank.pid): rank.peak_memory_bytes for rank in launch.ranks})
    sums: Counter[str] = Counter()
    for (host, _), peak in peaks.items():
        sums[host] += peak or 0
    return sums


def _nearest_limit(usage: Usage, used: Callable[[NodeUsage], int]) -> tuple[int, str] | None:
    """The figure of the node that is nearest its limit, and words for all that are near."""
    near = [node for node in usage.nodes if _is_near(used(node), memory_ceiling(node))]
    if not near:
        return None
    worst = max(near, key=lambda node: used(node) / (memory_ceiling(node) or 1))
    size, limit = used(worst), memory_ceiling(worst) or 1
    noun = "limit" if limit == worst.memory_limit_bytes else "request"
    text = (
        f"{'over' if size > limit else 'near'} the {noun} on {_hosts(near)}: "
        f"{words.size(size)} of {words.size(limit)} ({words.percent(size, limit)})"
    )
    return size, f"{text} on {worst.host}" if len(near) > 1 else text


def _is_near(used: int | None, limit: int | None) -> bool:
    return bool(used and limit and used >= _NEAR * limit)


def _time(job: Job, usage: Usage) -> Iterator[Advice]:
    elapsed, limit = _in_range(job.elapsed_seconds), usage.time_limit_seconds
    if elapsed and limit and _is_near(elapsed, limit):
        left = words.duration(max(0, limit - elapsed))
        yield Advice("time_near_limit", f"Only {left} of the time limit is left.")


def _crowds(usage: Usage) -> Iterator[Advice]:
    every = [(node, crowd) for node in usage.nodes for crowd in node.crowds]
    for piled in (True, False):
        some = [pair for pair in every if _is_piled(*pair) == piled]
        if not some:
            continue
        node, crowd = some[0]
        cpus = "CPU " + crowd.cpu_ids if crowd.cpus == 1 else f"CPUs {crowd.cpu_ids}"
        others = list(dict.fromkeys(n.host for n, _ in some[1:]))
        more = f" So {'are' if piled else 'do'} others on {words.hosts(others)}." if others else ""
        who = words.sentence(_crowd_members(usage, node, crowd))
        if piled:
            given = f", though the job has {node.cpus:,} there" if node.cpus else ""
            fix = "Check the binding: --cpu-bind, --bind-to, taskset, OMP_PROC_BIND."
            text = f"{who} are piled on {cpus} of {node.host}{given}.{more} {fix}"
        else:
            cpus = words.count(crowd.cpus, "CPU")
            text = f"{who} take turns on {cpus} of {node.host}.{more} Run fewer, or get more CPUs."
        yield Advice("piled_on_core" if piled else "oversubscribed", text)


def _is_piled(node: NodeUsage, crowd: Crowd) -> bool:
    """Whether binding is to blame, rather than more threads than the job has CPUs."""
    return crowd.bound and (node.cpus is None or node.cpus > crowd.cpus)


def _crowd_members(usage: Usage, node: NodeUsage, crowd: Crowd) -> str:
    pids = set(crowd.pids)
    for launch in usage.launches if pids else ():
        ranks = [r.rank for r in launch.ranks if r.host == node.host and r.pid in pids]
        if len(ranks) == len(pids) and launch.launcher != "none":
            threads = f"{crowd.threads:,} busy threads of " if crowd.threads > len(pids) else ""
            return threads + words.ranks(ranks)
    if len(pids) == 1:
        return f"{crowd.threads:,} busy threads of pid {crowd.pids[0]}"
    return f"{crowd.threads:,} {'processes' if crowd.threads == len(pids) else 'threads'}"


def _idle(job: Job, usage: Usage) -> Iterator[Advice]:
    cpus, idle = totals(job, usage).cpus, sum(map(_idle_cpus, usage.nodes))
    unused = [node for node in usage.nodes if _is_unused(node)]
    if not cpus or not idle or (idle < (1 - _WELL_USED) * cpus and not unused):
        return
    text = f"{idle:,} of {words.count(cpus, 'CPU')} {'is' if idle == 1 else 'are'} idle now"
    if unused and len(unused) < len(usage.nodes):
        text += f": nothing is working on {_hosts(unused)}"
    elif len(usage.nodes) > 1:
        text += f", on {_hosts([node for node in usage.nodes if _idle_cpus(node)])}"
    threads = max(node.threads_per_core for node in usage.nodes)
    if threads > 1 and not unused and idle * threads <= cpus * (threads - 1):
        text += f". They may be just the spare hardware threads, since each core has {threads}"
    yield Advice("idle_cores", f"{text}.")


def _idle_cpus(node: NodeUsage) -> int:
    """Not those that threads wait for: they are piled up, or something else has the CPUs."""
    if node.cpus is None or node.cpus_busy is None:
        return 0
    return max(0, math.floor(node.cpus - _cpu_demand(node) + 0.1))


def _is_unused(node: NodeUsage) -> bool:
    return node.cpus_busy is not None and _cpu_demand(node) < 0.05 and not node.rank_count


def _cpu_demand(node: NodeUsage) -> float:
    return max(node.cpus_busy or 0, node.runnable_threads)


def _cpu_imbalance(
    launch: LaunchUsage, crowded: set[tuple[str, int]], where: str
) -> Iterator[Advice]:
    """Ranks that do far less than the busiest, other than for want of a CPU."""
    ranks = [r for r in launch.ranks if None not in (r.cpus_busy, r.cpu_seconds)]
    busy = [rank.cpus_busy or 0 for rank in ranks]
    lifetime = [rank.cpu_seconds or 0 for rank in ranks]
    busiest, longest = max(busy, default=0), max(lifetime, default=0)
    # One window may catch a rank between tasks, so its whole life must show the same.
    low = [
        rank
        for rank, now, seconds in zip(ranks, busy, lifetime)
        if now < 0.4 * busiest and seconds < 0.6 * longest and (rank.host, rank.pid) not in crowded
    ]
    if low and busiest >= 0.1 and longest >= 0.5:
        high = [rank for rank, now in zip(ranks, busy) if now >= 0.75 * busiest]
        more, less = (f"{cpu_span(some)} for {_ranks(some)}" for some in (high, low))
        yield Advice("cpu_imbalance", f"CPU use is unbalanced{where}: {more}, but {less}.")


def _memory_imbalance(launch: LaunchUsage, where: str) -> Iterator[Advice]:
    """Ranks that hold at least twice the usual amount, and enough more to matter."""
    sized = [(rank, rank.memory_bytes) for rank in launch.ranks if rank.memory_bytes is not None]
    usual = median_low([size for _, size in sized] or [0])
    large = max(2 * usual, usual + 64 * MB)
    if high := [rank for rank, size in sized if size >= large]:
        rest = [rank for rank, size in sized if size < large]
        text = f"{memory_span(high)} for {_ranks(high)}, but {memory_span(rest)} for the rest"
        yield Advice("memory_imbalance", f"Memory is unbalanced{where}: {text}.")


def _request(job: Job, usage: Usage) -> Iterator[Advice]:
    cpus, memory = _enough_cpus(job, usage), _enough_memory(job, usage)
    wishes = [words.count(cpus, "CPU") + " in all" * (len(usage.nodes) > 1)] if cpus else []
    wishes += [_asking(job, memory)] if memory else []
    if wishes:
        so_far = words.duration(job.elapsed_seconds or 0)
        text = f"If the first {so_far} are typical, next time ask for {' and '.join(wishes)}."
        yield Advice("better_request", text)


def _enough_cpus(job: Job, usage: Usage) -> int | None:
    """The CPUs that the whole job keeps busy, if that is half of what it has or less."""
    total = totals(job, usage)
    if not total.cpus or any(node.crowds for node in usage.nodes):
        return None
    lately = sum(max(1, _cpu_demand(n), n.rank_count, *n.cpus_busy_history) for n in usage.nodes)
    average = (total.cpu_seconds or 0) / (job.elapsed_seconds or 1)
    enough = math.ceil(max(lately, average) - 0.1)
    threads = max(node.threads_per_core for node in usage.nodes)
    return enough if enough * threads <= total.cpus / 2 else None


def _enough_memory(job: Job, usage: Usage) -> int | None:
    """A request for each node that would have held the job so far, if much below the one made."""
    nodes = usage.nodes
    peaks = [max(n.peak_memory_bytes or 0, n.memory_bytes or 0) for n in nodes]
    if any(node.oom_kills for node in nodes) or not any(peaks):
        return None
    requested = totals(job, usage).requested or 0
    enough = _with_room(max(peaks))
    return enough if enough * len(nodes) <= requested / 2 else None


def _is_typical(job: Job, usage: Usage) -> bool:
    """Whether enough of the job has been seen to say what the next should ask for."""
    ran = (_in_range(job.elapsed_seconds) or 0) >= _SHORTEST_RUN
    return ran and job.state == "running" and len(usage.nodes) >= max(1, len(job.hosts))


def _with_room(size: int) -> int:
    """A round request that holds this much, with some to spare."""
    step = 100 * MB if size < 4096 * MB else 1024 * MB
    return math.ceil(size * _SPARE / step) * step


def _asking(job: Job, size: int) -> str:
    return dialect(job.rmgr).node_memory(size, len(job.hosts))


def cpu_span(rows: Sequence[Figures], written: Callable[[float], str] = words.percent) -> str:
    """From the least to the greatest, such as `5% to 98%`."""
    return _span([row.cpus_busy or 0 for row in rows], written)


def memory_span(rows: Sequence[Figures]) -> str:
    return _span([row.memory_bytes or 0 for row in rows], words.size)


def _span(figures: Sequence[float], written: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys((written(min(figures)), written(max(figures)))))


def _hosts(nodes: Sequence[NodeUsage]) -> str:
    return words.hosts(node.host for node in nodes)


def _ranks(ranks: Sequence[RankUsage]) -> str:
    return words.ranks([rank.rank for rank in ranks])

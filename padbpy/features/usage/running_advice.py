"""A running job's totals, and what matters in them: the most pressing first."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Callable, Literal, NamedTuple, TypeVar

from padbpy.model.job import Job
from padbpy.model.usage import Crowd, LaunchUsage, NodeUsage, ProcessUsage, RankUsage, Usage
from padbpy.text import words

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


class Advice(NamedTuple):
    kind: str
    text: str


def advise(job: Job, usage: Usage) -> list[Advice]:
    """`usage` has been through `analysis.credible`."""
    found = [*_memory(job, usage), *_time(job, usage)]
    if job.state == "running":
        found += [*_crowds(usage), *_idle(job, usage)]
        found += [_skew(one, several=len(usage.launches) > 1) for one in skews(usage)]
    return [*found, *_request(job, usage)]


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:,.0f}%"


def _memory(job: Job, usage: Usage) -> Iterator[Advice]:
    if killed := [node for node in usage.nodes if node.oom_kills]:
        times = words.count(sum(node.oom_kills or 0 for node in killed), "time")
        times = "at least " * any(node.memory_source != "cgroup v2" for node in killed) + times
        text = f"The kernel has killed a process for want of memory {times}, on {_hosts(killed)}."
        yield Advice("out_of_memory", text)
    total, own = totals(job, usage), own_peaks(usage)
    now = _near(usage, lambda node: node.memory_bytes or 0)
    once = _near(usage, lambda node: min(node.peak_memory_bytes or 0, own[node.host]))
    perhaps = _near(usage, lambda n: 0 if peak_has_cache(n) else n.peak_memory_bytes or 0)
    if found := now or once:
        size, where = found
        more = f"Next time ask for more, such as {_asking(job, with_room(size))}."
        yield Advice("memory_near_limit", f"Memory {'is' if now else 'has been'} {where}. {more}")
    elif perhaps:
        if killed:
            meaning = f"Next time ask for more than {words.size(perhaps[0])}."
        elif all(node.oom_kills == 0 for node in usage.nodes):
            meaning = "No process has been killed for it, and it may have been page cache."
        else:
            meaning = (
                "Either that was page cache, or a process was short of memory and may have been "
                "killed: check the job's output."
            )
        yield Advice("peak_near_limit", f"The peak was {perhaps[1]}. {meaning}")
    elif total.memory and total.requested and is_near(total.memory, total.requested):
        yield Advice(
            "memory_near_limit",
            f"The job holds {words.size(total.memory)} of the {words.size(total.requested)} that "
            "it asked for in all. Next time ask for more.",
        )


def _near(usage: Usage, used: Callable[[NodeUsage], int]) -> tuple[int, str] | None:
    """The figure of the node that is nearest its limit, and words for all that are near."""
    near = [node for node in usage.nodes if is_near(used(node), ceiling(node))]
    if not near:
        return None
    worst = max(near, key=lambda node: used(node) / (ceiling(node) or 1))
    size, limit = used(worst), ceiling(worst) or 1
    noun = "limit" if limit == worst.memory_limit_bytes else "request"
    text = (
        f"{'over' if size > limit else 'near'} the {noun} on {_hosts(near)}: "
        f"{words.size(size)} of {words.size(limit)} ({percent(size, limit)})"
    )
    return size, f"{text} on {worst.host}" if len(near) > 1 else text


def _time(job: Job, usage: Usage) -> Iterator[Advice]:
    elapsed, limit = sound(job.elapsed_seconds), usage.time_limit_seconds
    if elapsed and limit and is_near(elapsed, limit):
        left = words.duration(max(0, limit - elapsed))
        yield Advice("time_near_limit", f"Only {left} of the time limit is left.")


def _crowds(usage: Usage) -> Iterator[Advice]:
    every = [(node, crowd) for node in usage.nodes for crowd in node.crowds]
    for piled in (True, False):
        some = [pair for pair in every if is_piled(*pair) == piled]
        if not some:
            continue
        node, crowd = some[0]
        cpus = "CPU " + crowd.cpu_ids if crowd.cpus == 1 else f"CPUs {crowd.cpu_ids}"
        others = list(dict.fromkeys(n.host for n, _ in some[1:]))
        more = f" So {'are' if piled else 'do'} others on {words.hosts(others)}." if others else ""
        who = words.sentence(_crowd(usage, node, crowd))
        if piled:
            given = f", though the job has {node.cpus:,} there" if node.cpus else ""
            fix = "Check the binding: --cpu-bind, --bind-to, taskset, OMP_PROC_BIND."
            text = f"{who} are piled on {cpus} of {node.host}{given}.{more} {fix}"
        else:
            cpus = words.count(crowd.cpus, "CPU")
            text = f"{who} take turns on {cpus} of {node.host}.{more} Run fewer, or get more CPUs."
        yield Advice("piled_on_core" if piled else "oversubscribed", text)


def _crowd(usage: Usage, node: NodeUsage, crowd: Crowd) -> str:
    pids = set(crowd.pids)
    for launch in usage.launches if pids else ():
        ranks = [one.rank for one in launch.ranks if one.host == node.host and one.pid in pids]
        if len(ranks) == len(pids) and launch.launcher != "none":
            threads = f"{crowd.threads:,} busy threads of " if crowd.threads > len(pids) else ""
            return threads + words.ranks(ranks)
    if len(pids) == 1:
        return f"{crowd.threads:,} busy threads of pid {crowd.pids[0]}"
    return f"{crowd.threads:,} {'processes' if crowd.threads == len(pids) else 'threads'}"


def _idle(job: Job, usage: Usage) -> Iterator[Advice]:
    total = totals(job, usage)
    if not total.cpus or not has_idle_cpus(usage):
        return
    idle = sum(map(idle_cpus, usage.nodes))
    text = f"{idle:,} of {words.count(total.cpus, 'CPU')} {'is' if idle == 1 else 'are'} idle now"
    unused = [node for node in usage.nodes if is_unused(node)]
    if unused and len(unused) < len(usage.nodes):
        text += f": nothing is working on {_hosts(unused)}"
    elif len(usage.nodes) > 1:
        text += f", on {_hosts([node for node in usage.nodes if idle_cpus(node)])}"
    threads = max(node.threads_per_core for node in usage.nodes)
    if threads > 1 and not unused and idle * threads <= total.cpus * (threads - 1):
        text += f". They may be just the spare hardware threads, since each core has {threads}"
    yield Advice("idle_cores", f"{text}.")


def _skew(skew: Skew, *, several: bool) -> Advice:
    low, high = (words.ranks([one.rank for one in some]) for some in (skew.low, skew.high))
    where = f" in launch {skew.launch.id}" if several else ""
    if skew.of == "cpu":
        less, more = (
            span([one.cpus_busy or 0 for one in some], lambda busy: percent(busy, 1))
            for some in (skew.low, skew.high)
        )
        text = f"CPU use is unbalanced{where}: {more} for {high}, but {less} for {low}."
    else:
        less, more = (
            span([one.memory_bytes or 0 for one in some], words.size)
            for some in (skew.low, skew.high)
        )
        text = f"Memory is unbalanced{where}: {more} for {high}, but {less} for the rest."
    return Advice(f"{skew.of}_imbalance", text)


def span(figures: Sequence[float], written: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys((written(min(figures)), written(max(figures)))))


def _request(job: Job, usage: Usage) -> Iterator[Advice]:
    cpus, memory = enough_cpus(job, usage), enough_memory(job, usage)
    wishes = [words.count(cpus, "CPU") + " in all" * (len(usage.nodes) > 1)] if cpus else []
    wishes += [_asking(job, memory)] if memory else []
    if wishes:
        so_far = words.duration(job.elapsed_seconds or 0)
        text = f"If the first {so_far} are typical, next time ask for {' and '.join(wishes)}."
        yield Advice("better_request", text)


def _asking(job: Job, size: int) -> str:
    """Memory for each node, as the scheduler takes it."""
    amount = f"{size // MB}M" if size % (1024 * MB) else f"{size // (1024 * MB)}G"
    if job.rmgr == "slurm":
        return f"--mem={amount}"
    # PBS's mem is for a chunk or for the whole job, which are the same only on one node.
    if job.rmgr == "pbs" and len(job.hosts) == 1:
        return f"mem={amount.lower()}b"
    return f"{words.size(size)} a node"


def _hosts(nodes: Sequence[NodeUsage]) -> str:
    return words.hosts(node.host for node in nodes)

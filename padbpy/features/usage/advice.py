"""What matters in a running job's usage, in words: the most pressing first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Callable, NamedTuple

from padbpy.features.usage import totals
from padbpy.features.usage.totals import MB, Skew
from padbpy.model.job import Job
from padbpy.model.usage import Crowd, NodeUsage, Usage
from padbpy.text import words


class Advice(NamedTuple):
    kind: str
    text: str


def advise(job: Job, usage: Usage) -> list[Advice]:
    """`usage` has been through `analysis.credible`."""
    found = [*_memory(job, usage), *_time(job, usage)]
    if job.state == "running":
        found += [*_crowds(usage), *_idle(job, usage)]
        found += [_skew(one, several=len(usage.launches) > 1) for one in totals.skews(usage)]
    return [*found, *_request(job, usage)]


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:,.0f}%"


def _memory(job: Job, usage: Usage) -> Iterator[Advice]:
    if killed := [node for node in usage.nodes if node.oom_kills]:
        times = words.count(sum(node.oom_kills or 0 for node in killed), "time")
        times = "at least " * any(node.memory_source != "cgroup v2" for node in killed) + times
        text = f"The kernel has killed a process for want of memory {times}, on {_hosts(killed)}."
        yield Advice("out_of_memory", text)
    total, own = totals.totals(job, usage), totals.own_peaks(usage)
    now = _near(usage, lambda node: node.memory_bytes or 0)
    once = _near(usage, lambda node: min(node.peak_memory_bytes or 0, own[node.host]))
    perhaps = _near(usage, lambda n: 0 if totals.peak_has_cache(n) else n.peak_memory_bytes or 0)
    if found := now or once:
        size, where = found
        more = f"Next time ask for more, such as {_asking(job, totals.with_room(size))}."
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
    elif total.memory and total.requested and totals.is_near(total.memory, total.requested):
        yield Advice(
            "memory_near_limit",
            f"The job holds {words.size(total.memory)} of the {words.size(total.requested)} that "
            "it asked for in all. Next time ask for more.",
        )


def _near(usage: Usage, used: Callable[[NodeUsage], int]) -> tuple[int, str] | None:
    """The figure of the node that is nearest its limit, and words for all that are near."""
    near = [node for node in usage.nodes if totals.is_near(used(node), totals.ceiling(node))]
    if not near:
        return None
    worst = max(near, key=lambda node: used(node) / (totals.ceiling(node) or 1))
    size, limit = used(worst), totals.ceiling(worst) or 1
    noun = "limit" if limit == worst.memory_limit_bytes else "request"
    text = (
        f"{'over' if size > limit else 'near'} the {noun} on {_hosts(near)}: "
        f"{words.size(size)} of {words.size(limit)} ({percent(size, limit)})"
    )
    return size, f"{text} on {worst.host}" if len(near) > 1 else text


def _time(job: Job, usage: Usage) -> Iterator[Advice]:
    elapsed, limit = totals.sound(job.elapsed_seconds), usage.time_limit_seconds
    if elapsed and limit and totals.is_near(elapsed, limit):
        left = words.duration(max(0, limit - elapsed))
        yield Advice("time_near_limit", f"Only {left} of the time limit is left.")


def _crowds(usage: Usage) -> Iterator[Advice]:
    every = [(node, crowd) for node in usage.nodes for crowd in node.crowds]
    for piled in (True, False):
        some = [pair for pair in every if totals.is_piled(*pair) == piled]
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
    total = totals.totals(job, usage)
    if not total.cpus or not totals.has_idle_cpus(usage):
        return
    idle = sum(map(totals.idle_cpus, usage.nodes))
    text = f"{idle:,} of {words.count(total.cpus, 'CPU')} {'is' if idle == 1 else 'are'} idle now"
    unused = [node for node in usage.nodes if totals.is_unused(node)]
    if unused and len(unused) < len(usage.nodes):
        text += f": nothing is working on {_hosts(unused)}"
    elif len(usage.nodes) > 1:
        text += f", on {_hosts([node for node in usage.nodes if totals.idle_cpus(node)])}"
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
    cpus, memory = totals.enough_cpus(job, usage), totals.enough_memory(job, usage)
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

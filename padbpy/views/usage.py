"""--usage of a running job: the totals, what matters in them, then nodes and ranks."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from padbpy.analysis import usage as analysis
from padbpy.analysis.usage import MB, Totals
from padbpy.model.snapshot import Snapshot
from padbpy.model.usage import LaunchUsage, Usage
from padbpy.views import overview, usage_tables, words
from padbpy.views.terminal import Styled, printable
from padbpy.views.usage_advice import advise, percent

_WIDTH = 100
_ROWS = 14  # for all the tables together
_MOST_ADVICE = 5
_PRESSING = ("out_of_memory", "memory_near_limit", "time_near_limit")


def lines(snapshot: Snapshot) -> Iterator[str]:
    usage = analysis.credible(snapshot.usage) if snapshot.usage else None
    yield _headline(snapshot, usage)
    if usage is None or not usage.nodes:
        yield "No node could be measured."
        yield from overview.caveats(snapshot)
        return
    total = analysis.totals(snapshot.job, usage)
    if len(usage.nodes) < len(snapshot.job.hosts):
        yield f"These figures are for {len(usage.nodes):,} of {len(snapshot.job.hosts):,} nodes."
    yield Styled(("CPU     ", "bold"), _cpu(usage, total))
    yield Styled(("Memory  ", "bold"), _memory(usage, total))
    yield Styled(("Source  ", "bold"), _sources(usage))
    yield from overview.caveats(snapshot)
    advice = advise(snapshot.job, usage)
    yield from [""] if advice else []
    for kind, text in advice[:_MOST_ADVICE]:
        style = "bold red" if kind in _PRESSING else "yellow"
        wrapped = textwrap.wrap(
            f"* {printable(text)}", _WIDTH, subsequent_indent="  ", break_on_hyphens=False
        )
        yield from (Styled((line, style)) for line in wrapped)
    if len(advice) > _MOST_ADVICE:
        yield f"And {len(advice) - _MOST_ADVICE:,} more; --json lists all."
    yield from _tables(usage)


def keys(snapshot: Snapshot) -> dict[str, object]:
    if snapshot.usage is None:
        return {"advice": None}
    advice = advise(snapshot.job, analysis.credible(snapshot.usage))
    return {"advice": [one._asdict() for one in advice]}


def _launched(usage: Usage) -> list[LaunchUsage]:
    return [one for one in usage.launches if one.launcher != "none" and one.ranks]


def _headline(snapshot: Snapshot, usage: Usage | None) -> str:
    job = snapshot.job
    text = f"Job {job.id}" + (f' "{job.name}"' if job.name else "") + f" ({job.rmgr})"
    launches = _launched(usage) if usage else []
    if launches:
        seen = sum(len(one.ranks) for one in launches)
        size = sum(max(one.size or 0, len(one.ranks)) for one in launches)
        text += f": {f'{seen:,} of ' if seen < size else ''}{words.count(size, 'rank')}"
    text += f" on {words.hosts(job.hosts)}, {job.state}" if job.hosts else f", {job.state}"
    if job.state == "running" and job.elapsed_seconds is not None:
        text += f" for {words.duration(job.elapsed_seconds)}"
        if usage and usage.time_limit_seconds:
            text += f" of {words.duration(usage.time_limit_seconds)}"
    return text


def _cpu(usage: Usage, total: Totals) -> str:
    if total.cpus_busy is None:
        return "unknown"
    text = f"{total.cpus_busy:,.1f} CPUs busy"
    if total.cpus:
        share = percent(total.cpus_busy, total.cpus)
        text = f"{total.cpus_busy:,.1f} of {words.count(total.cpus, 'CPU')} busy ({share})"
    if usage.window_seconds:
        text += f" over {usage.window_seconds:,.1f} s"
    if total.cpu_seconds is not None:
        partly = any(node.cpu_source == "/proc" for node in usage.nodes)
        text += f"; {'at least ' * partly}{usage_tables.cpu_time(total.cpu_seconds)} of CPU time"
    if total.average_busy is not None and total.cpus:
        text += f", {percent(total.average_busy, total.cpus)} since the start"
    return text


def _memory(usage: Usage, total: Totals) -> str:
    if total.memory is None:
        return "unknown"
    text = words.size(total.memory)
    if total.requested:
        share = percent(total.memory, total.requested)
        text += f" of {words.size(total.requested)} requested ({share})"
    if total.peak is not None:
        text += (
            f"; {'peaks add up to' if len(usage.nodes) > 1 else 'peak'} {words.size(total.peak)}"
        )
    if any(map(analysis.peak_has_cache, usage.nodes)):
        cache = words.size(sum(node.cache_bytes or 0 for node in usage.nodes))
        text += f", with page cache ({cache} now)"
    return text


def _sources(usage: Usage) -> str:
    hosts = defaultdict(list)
    for node in usage.nodes:
        parts = defaultdict(list)
        parts[node.cpu_source].append("CPU")
        parts[node.memory_source].append("memory")
        parts[node.peak_source].append("peak")
        named = [f"{source} for {' and '.join(some)}" for source, some in parts.items()]
        hosts[", ".join(named) if len(parts) > 1 else node.cpu_source].append(node.host)
    if len(hosts) > 1:
        return "; ".join(f"{text} on {words.hosts(some)}" for text, some in hosts.items())
    (text,) = hosts
    if text == "/proc":
        return "/proc, which misses the peaks of processes that have ended"
    return f"{text}; /proc for each process"


def _tables(usage: Usage) -> Iterator[str]:
    launches = _launched(usage)
    others = [(node.host, one) for node in usage.nodes for one in node.processes]
    if launches:  # beside ranks, shells and launchers are only clutter
        others = [
            (host, one)
            for host, one in others
            if (one.cpus_busy or 0) >= 0.1 or (one.memory_bytes or 0) >= 100 * MB
            if not usage.ranks_chosen
        ]
    for_nodes = min(len(usage.nodes), _ROWS // 2 - 1)
    for_others = min(len(others), 2 if launches else 8)
    yield ""
    yield from usage_tables.nodes(usage, for_nodes)
    if launches:
        room = None if usage.ranks_chosen else _ROWS - for_nodes - for_others
        yield ""
        yield from usage_tables.ranks(launches, room)
        if any(o.mpi and any((r.cpus_busy or 0) >= 0.25 for r in o.ranks) for o in launches):
            yield "A rank that waits in MPI looks busy too: --full-report tells the two apart."
    if others:
        yield ""
        yield from usage_tables.processes(others, for_others)

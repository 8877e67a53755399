"""--usage of a running job: the totals, what matters in them, then nodes and ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from padbpy.features.usage import running_advice
from padbpy.features.usage.running_advice import MB, Totals, advise, percent, span
from padbpy.model.snapshot import Snapshot
from padbpy.model.usage import LaunchUsage, NodeUsage, ProcessUsage, RankUsage, Usage
from padbpy.report import overview
from padbpy.text import words
from padbpy.text.layout import cut, table, wrap
from padbpy.text.terminal import Styled, printable

Row = TypeVar("Row", NodeUsage, RankUsage)

_BARS = "▁▂▃▄▅▆▇█"
_LONGEST_HISTORY = 12
_FIGURES = (">CPU", ">CPU TIME", ">RSS", ">PEAK", "ON CPUS")
_UNKNOWN = "?"


def nodes(usage: Usage, room: int) -> Iterator[str]:
    shown, rest = _extremes(usage.nodes, room)
    columns = {
        "NODE": [node.host for node in shown],
        ">CPUS BUSY": [_busy(node) for node in shown],
        ">CPU TIME": [cpu_time(node.cpu_seconds) for node in shown],
        ">MEMORY": [_size(node.memory_bytes) for node in shown],
        ">PEAK": [_size(node.peak_memory_bytes) for node in shown],
    }
    if any(node.requested_memory_bytes for node in shown):
        columns[">REQUEST"] = [_size(node.requested_memory_bytes) for node in shown]
    if any(n.memory_limit_bytes not in (None, n.requested_memory_bytes) for n in shown):
        columns[">LIMIT"] = [_size(node.memory_limit_bytes) for node in shown]
    if any(len(node.cpus_busy_history) > 1 for node in shown):
        columns["CPU HISTORY"] = [_bars(n.cpus_busy_history, n.cpus or 1) for n in shown]
        columns["MEM HISTORY"] = [
            _bars(node.memory_bytes_history, running_advice.ceiling(node) or 1) for node in shown
        ]
    yield from _table(list(columns), list(zip(*columns.values())))
    if rest:
        busy = span([node.cpus_busy or 0 for node in rest], lambda figure: f"{figure:,.1f}")
        memory = span([node.memory_bytes or 0 for node in rest], words.size)
        yield f"and {len(rest):,} more: {busy} CPUs busy, {memory}; --json lists all"


def ranks(launches: Sequence[LaunchUsage], room: int | None) -> Iterator[str]:
    """With `room` None, every one."""
    every = [one for launch in launches for one in launch.ranks]
    shown, rest = _extremes(every, len(every) if room is None else room)
    headings = ["RANK", "NODE", ">PID", *_FIGURES]
    rows = [[str(one.rank), one.host, str(one.pid), *_figures(one)] for one in shown]
    if len(launches) > 1:
        names = {id(one): launch.id for launch in launches for one in launch.ranks}
        headings = ["LAUNCH", *headings]
        rows = [[names[id(one)], *row] for one, row in zip(shown, rows)]
    yield from _table(headings, rows)
    if rest:
        busy = span([one.cpus_busy or 0 for one in rest], lambda figure: percent(figure, 1))
        memory = span([one.memory_bytes or 0 for one in rest], words.size)
        yield f"and {len(rest):,} more: {busy} CPU, {memory}; -r chooses ranks"


def processes(found: Sequence[tuple[str, ProcessUsage]], room: int) -> Iterator[str]:
    busiest = sorted(found, key=lambda p: (-(p[1].cpus_busy or 0), -(p[1].memory_bytes or 0)))
    largest = max(found, key=lambda pair: pair[1].memory_bytes or 0)
    shown = busiest[:room] if largest in busiest[:room] else [*busiest[: room - 1], largest]
    rows = [[one.name, host, str(one.pid), *_figures(one)] for host, one in shown]
    yield from _table(["PROCESS", "NODE", ">PID", *_FIGURES], rows)


def cpu_time(seconds: float | None) -> str:
    if seconds is None:
        return _UNKNOWN
    return f"{seconds:.1f}s" if seconds < 59.95 else words.duration(round(seconds))


def _extremes(rows: Sequence[Row], room: int) -> tuple[list[Row], list[Row]]:
    """The busiest, the idlest and the largest in turn, in their first order; and the rest."""
    if len(rows) <= room:
        return list(rows), []
    places = range(len(rows))
    by_cpu = sorted(places, key=lambda place: rows[place].cpus_busy or 0)
    by_memory = sorted(places, key=lambda place: -(rows[place].memory_bytes or 0))
    turns = zip(by_cpu[::-1], by_cpu, by_memory[:room])
    kept = set(list(dict.fromkeys(place for turn in turns for place in turn))[: room - 1])
    return [rows[p] for p in sorted(kept)], [rows[p] for p in places if p not in kept]


def _figures(one: RankUsage | ProcessUsage) -> list[str]:
    return [
        _UNKNOWN if one.cpus_busy is None else percent(one.cpus_busy, 1),
        cpu_time(one.cpu_seconds),
        _size(one.memory_bytes),
        _size(one.peak_memory_bytes),
        cut(one.cpu_ids or _UNKNOWN, 20, fit=True, at=","),
    ]


def _busy(node: NodeUsage) -> str:
    busy = _UNKNOWN if node.cpus_busy is None else f"{node.cpus_busy:,.1f}"
    return f"{busy} of {node.cpus:,}" if node.cpus else busy


def _size(size: int | None) -> str:
    return _UNKNOWN if size is None else words.size(size)


def _bars(history: Sequence[float], full: float) -> str:
    history = history[-_LONGEST_HISTORY:]
    full = max([full, *history])
    return "".join(_BARS[round(figure / full * (len(_BARS) - 1))] for figure in history)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A heading that starts with > is of a column that is set to the right."""
    cells = [[heading.lstrip(">") for heading in headings], *([*map(printable, r)] for r in rows)]
    first, *rest = table(cells, "".join(">" if h.startswith(">") else "<" for h in headings))
    yield Styled((first, "bold"))
    yield from rest


_WIDTH = 100
_ROWS = 14  # for all the tables together
_MOST_ADVICE = 5
_PRESSING = ("out_of_memory", "memory_near_limit", "time_near_limit")


def lines(snapshot: Snapshot) -> Iterator[str]:
    usage = running_advice.credible(snapshot.usage) if snapshot.usage else None
    yield _headline(snapshot, usage)
    if usage is None or not usage.nodes:
        yield "No node could be measured."
        yield from overview.caveats(snapshot)
        return
    total = running_advice.totals(snapshot.job, usage)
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
        wrapped = wrap(f"* {printable(text)}", _WIDTH, hanging="  ")
        yield from (Styled((line, style)) for line in wrapped)
    if len(advice) > _MOST_ADVICE:
        yield f"And {len(advice) - _MOST_ADVICE:,} more; --json lists all."
    yield from _tables(usage)


def keys(snapshot: Snapshot) -> dict[str, object]:
    if snapshot.usage is None:
        return {"advice": None}
    advice = advise(snapshot.job, running_advice.credible(snapshot.usage))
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
        text += f"; {'at least ' * partly}{cpu_time(total.cpu_seconds)} of CPU time"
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
    if any(map(running_advice.peak_has_cache, usage.nodes)):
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
    yield from nodes(usage, for_nodes)
    if launches:
        room = None if usage.ranks_chosen else _ROWS - for_nodes - for_others
        yield ""
        yield from ranks(launches, room)
        if any(o.mpi and any((r.cpus_busy or 0) >= 0.25 for r in o.ranks) for o in launches):
            yield "A rank that waits in MPI looks busy too: --full-report tells the two apart."
    if others:
        yield ""
        yield from processes(others, for_others)

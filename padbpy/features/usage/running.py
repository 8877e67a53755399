"""--usage of a running job: the totals, what matters in them, then nodes and ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Callable, TypeVar

from padbpy.features.usage import running_advice
from padbpy.features.usage.running_advice import Totals, cpu_span, credible, memory_span
from padbpy.features.usage.schedulers import MB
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
_WIDTH = 100
_ROWS = 14  # for all the tables together
_MOST_ADVICE = 5
_PRESSING = ("out_of_memory", "memory_near_limit", "time_near_limit")


def lines(snapshot: Snapshot) -> Iterator[str]:
    usage = credible(snapshot.usage) if snapshot.usage else None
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
    advice = running_advice.advise(snapshot.job, usage)
    yield from [""] if advice else []
    for kind, text in advice[:_MOST_ADVICE]:
        style = "bold red" if kind in _PRESSING else "yellow"
        wrapped = wrap(f"* {printable(text)}", _WIDTH, hanging="  ")
        yield from (Styled((line, style)) for line in wrapped)
    if len(advice) > _MOST_ADVICE:
        yield f"And {len(advice) - _MOST_ADVICE:,} more; --json lists all."
    yield from _tables(usage)


def keys(snapshot: Snapshot) -> dict[str, object]:
    """What --json adds to the snapshot."""
    if snapshot.usage is None:
        return {"advice": None}
    advice = running_advice.advise(snapshot.job, credible(snapshot.usage))
    return {"advice": [item._asdict() for item in advice]}


def _launched(usage: Usage) -> list[LaunchUsage]:
    return [launch for launch in usage.launches if launch.launcher != "none" and launch.ranks]


def _headline(snapshot: Snapshot, usage: Usage | None) -> str:
    job = snapshot.job
    text = words.job_title(job)
    launches = _launched(usage) if usage else []
    if launches:
        seen = sum(len(launch.ranks) for launch in launches)
        size = sum(max(launch.size or 0, len(launch.ranks)) for launch in launches)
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
        share = words.percent(total.cpus_busy, total.cpus)
        text = f"{total.cpus_busy:,.1f} of {words.count(total.cpus, 'CPU')} busy ({share})"
    if usage.window_seconds:
        text += f" over {usage.window_seconds:,.1f} s"
    if total.cpu_seconds is not None:
        partly = any(node.cpu_source == "/proc" for node in usage.nodes)
        text += f"; {'at least ' * partly}{words.cpu_time(total.cpu_seconds)} of CPU time"
    if total.average_busy is not None and total.cpus:
        text += f", {words.percent(total.average_busy, total.cpus)} since the start"
    return text


def _memory(usage: Usage, total: Totals) -> str:
    if total.memory is None:
        return "unknown"
    text = words.size(total.memory)
    if total.requested:
        share = words.percent(total.memory, total.requested)
        text += f" of {words.size(total.requested)} requested ({share})"
    if total.peak is not None:
        peak = "peaks add up to" if len(usage.nodes) > 1 else "peak"
        text += f"; {peak} {words.size(total.peak)}"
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
    others = [(node.host, process) for node in usage.nodes for process in node.processes]
    if launches:  # beside ranks, shells and launchers are only clutter
        others = [
            (host, process)
            for host, process in others
            if (process.cpus_busy or 0) >= 0.1 or (process.memory_bytes or 0) >= 100 * MB
            if not usage.ranks_chosen
        ]
    for_nodes = min(len(usage.nodes), _ROWS // 2 - 1)
    for_others = min(len(others), 2 if launches else 8)
    yield ""
    yield from _node_table(usage, for_nodes)
    if launches:
        room = None if usage.ranks_chosen else _ROWS - for_nodes - for_others
        yield ""
        yield from _rank_table(launches, room)
        mpi_ranks = (rank for launch in launches if launch.mpi for rank in launch.ranks)
        if any((rank.cpus_busy or 0) >= 0.25 for rank in mpi_ranks):
            yield "A rank that waits in MPI looks busy too: --full-report tells the two apart."
    if others:
        yield ""
        yield from _process_table(others, for_others)


def _node_table(usage: Usage, room: int) -> Iterator[str]:
    places, rest = _extremes(usage.nodes, room)
    shown = [usage.nodes[place] for place in places]
    columns: dict[str, Callable[[NodeUsage], str]] = {
        "NODE": lambda node: node.host,
        ">CPUS BUSY": _busy,
        ">CPU TIME": lambda node: _cpu_time(node.cpu_seconds),
        ">MEMORY": lambda node: _size(node.memory_bytes),
        ">PEAK": lambda node: _size(node.peak_memory_bytes),
    }
    if any(node.requested_memory_bytes for node in shown):
        columns[">REQUEST"] = lambda node: _size(node.requested_memory_bytes)
    if any(n.memory_limit_bytes not in (None, n.requested_memory_bytes) for n in shown):
        columns[">LIMIT"] = lambda node: _size(node.memory_limit_bytes)
    if any(len(node.cpus_busy_history) > 1 for node in shown):
        columns["CPU HISTORY"] = lambda n: _bars(n.cpus_busy_history, n.cpus or 1)
        ceiling = running_advice.memory_ceiling
        columns["MEM HISTORY"] = lambda n: _bars(n.memory_bytes_history, ceiling(n) or 1)
    yield from _table(list(columns), [[cell(node) for cell in columns.values()] for node in shown])
    if rest:
        busy = cpu_span(rest, "{:,.1f}".format)
        yield f"and {len(rest):,} more: {busy} CPUs busy, {memory_span(rest)}; --json lists all"


def _rank_table(launches: Sequence[LaunchUsage], room: int | None) -> Iterator[str]:
    """With `room` None, every rank."""
    every = [(launch.id, rank) for launch in launches for rank in launch.ranks]
    shown, rest = _extremes([rank for _, rank in every], len(every) if room is None else room)
    rows = [["LAUNCH", "RANK", "NODE", ">PID", *_FIGURES]]
    for launch_id, rank in (every[place] for place in shown):
        rows.append([launch_id, str(rank.rank), rank.host, str(rank.pid), *_figures(rank)])
    headings, *rows = rows if len(launches) > 1 else [row[1:] for row in rows]
    yield from _table(headings, rows)
    if rest:
        yield f"and {len(rest):,} more: {cpu_span(rest)} CPU, {memory_span(rest)}; -r chooses ranks"


def _process_table(found: Sequence[tuple[str, ProcessUsage]], room: int) -> Iterator[str]:
    busiest = sorted(found, key=lambda p: (-(p[1].cpus_busy or 0), -(p[1].memory_bytes or 0)))
    largest = max(found, key=lambda pair: pair[1].memory_bytes or 0)
    shown = busiest[:room] if largest in busiest[:room] else [*busiest[: room - 1], largest]
    rows = [[process.name, host, str(process.pid), *_figures(process)] for host, process in shown]
    yield from _table(["PROCESS", "NODE", ">PID", *_FIGURES], rows)


def _cpu_time(seconds: float | None) -> str:
    return _UNKNOWN if seconds is None else words.cpu_time(seconds)


def _extremes(rows: Sequence[Row], room: int) -> tuple[list[int], list[Row]]:
    """The places of the busiest, the idlest and the largest in turn; and the other rows."""
    if len(rows) <= room:
        return list(range(len(rows))), []
    places = range(len(rows))
    by_cpu = sorted(places, key=lambda place: rows[place].cpus_busy or 0)
    by_memory = sorted(places, key=lambda place: -(rows[place].memory_bytes or 0))
    turns = zip(by_cpu[::-1], by_cpu, by_memory[:room])
    shown = set(list(dict.fromkeys(place for turn in turns for place in turn))[: room - 1])
    return sorted(shown), [rows[p] for p in places if p not in shown]


def _figures(process: RankUsage | ProcessUsage) -> list[str]:
    return [
        _UNKNOWN if process.cpus_busy is None else words.percent(process.cpus_busy),
        _cpu_time(process.cpu_seconds),
        _size(process.memory_bytes),
        _size(process.peak_memory_bytes),
        cut(process.cpu_ids or _UNKNOWN, 20, fit=True, at=","),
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

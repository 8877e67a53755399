"""A running job's nodes, ranks and processes, each cut down to the rows that stand out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

from padbpy.analysis import usage as analysis
from padbpy.model.usage import LaunchUsage, NodeUsage, ProcessUsage, RankUsage, Usage
from padbpy.views import words
from padbpy.views.terminal import Styled, printable
from padbpy.views.usage_advice import percent, span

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
            _bars(node.memory_bytes_history, analysis.ceiling(node) or 1) for node in shown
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
        _cut(one.cpu_ids or _UNKNOWN),
    ]


def _cut(cpu_ids: str) -> str:
    return cpu_ids if len(cpu_ids) <= 20 else cpu_ids[:17].rpartition(",")[0] + ",..."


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
    widths = [max(map(len, column)) for column in zip(*cells)]
    pads = [str.rjust if heading.startswith(">") else str.ljust for heading in headings]
    for index, row in enumerate(cells):
        line = "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths)).rstrip()
        yield line if index else Styled((line, "bold"))

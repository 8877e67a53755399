"""--node-map: the nodes as rows of cells."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Callable, Optional

from padbpy import hostlist
from padbpy.model.cluster import Node
from padbpy.views.cluster_cells import Cell, Cells, load, memory, memory_kind, percent
from padbpy.views.cluster_text import painted, plain, wrapped
from padbpy.views.terminal import Styled

_BLOCK = 10  # cells between spaces
_FIGURES = 12  # the columns that a row's load and memory take
_MOST_PANEL_ROWS = 20
_DIGITS = re.compile(r"[0-9]+")
Gauge = Callable[[Sequence[Node]], Optional[float]]
Row = tuple[str, Sequence[Node]]


def lines(nodes: Sequence[Node], cells: Cells, width: int) -> Iterator[str]:
    kind = memory_kind(nodes)
    gauges: dict[str, Gauge] = {"load": load, "memory": lambda some: memory(some, kind)}
    gauges = {title: gauge for title, gauge in gauges.items() if gauge(nodes) is not None}
    panels = 1 + len(gauges)
    # Where there is room, each node has a cell for its load and one for its memory too.
    roomy = bool(gauges) and len(nodes) * panels <= _MOST_PANEL_ROWS * width
    rows = _rows(nodes, width, panels, 0) if roomy else []
    roomy = roomy and len(rows) <= _MOST_PANEL_ROWS and max(len(r) for _, r in rows) >= _BLOCK
    if not roomy:
        gauges = gauges if width >= 60 else {}
        rows = _rows(nodes, width, 1, _FIGURES * bool(gauges))
    left = max(len(label) for label, _ in rows)
    across = _span(max(len(row) for _, row in rows))
    if roomy:
        titles = "".join(f"  {title:<{across}}" for title in ("jobs", *gauges))
        yield Styled((" " * left + titles.rstrip(), "bold"))
    elif gauges:
        titles = "".join(f"{title.replace('memory', 'mem'):>6}" for title in gauges)
        yield Styled((" " * (left + 2 + across) + titles, "bold"))
    for label, row in rows:
        parts = [f"{label:<{left}}  ", _blocks([cells.of_node(node) for node in row])]
        gap = " " * (across - _span(len(row)))
        for index, gauge in enumerate(gauges.values()):
            if roomy:
                parts += [gap + "  ", _blocks([_tenths(gauge([node])) for node in row])]
            else:
                parts += [gap * (index == 0), f"{percent(gauge(row)):>6}"]
        yield Styled(*parts)
    if gauges:
        meanings = {"load": "load per CPU", "memory": f"memory {kind}"}
        what = " and ".join(meanings[title] for title in gauges)
        scale = " in tenths (* over 125%, _ unknown)" if roomy else ", for each row"
        yield from wrapped(f"Figures: {what}{scale}", width)


def _tenths(fraction: float | None) -> Cell:
    if fraction is None:
        return "_", "dim"
    if fraction > 1.25:
        return "*", "bold red"
    tenths = min(9, int(fraction * 10))
    return str(tenths), "dim" if tenths == 0 else "green" if tenths < 8 else "yellow"


def _span(count: int) -> int:
    return count + (count - 1) // _BLOCK


def _blocks(cells: Sequence[Cell]) -> Styled:
    spaced: list[Cell] = []
    for start in range(0, len(cells), _BLOCK):
        spaced += [(" ", "")] * bool(start) + list(cells[start : start + _BLOCK])
    return painted(spaced)


def _rows(nodes: Sequence[Node], width: int, panels: int, kept: int) -> list[Row]:
    """The longest rows that leave room for their labels, and `kept` columns more."""
    runs = [list(run) for _, run in groupby(nodes, key=lambda node: _DIGITS.sub("0", node.name))]
    domain = _domain(nodes)
    longest = max(len(node.name) for node in nodes) - len(domain)
    left = max(6, min(longest * 2 + 2, width // 3 + 2))

    def cut_up(left: int) -> list[Row]:
        room = (width - left - kept) // panels - 2
        count = (room + 1) // (_BLOCK + 1) * _BLOCK or max(1, room)
        rows = [
            run[i : i + count] for run in _joined(runs, count) for i in range(0, len(run), count)
        ]
        return [(_label([n.name.removesuffix(domain) for n in row], left), row) for row in rows]

    rows = cut_up(left)
    needed = max(len(label) for label, _ in rows)
    if needed < left:
        longer = cut_up(needed)
        if sum(".." in label for label, _ in longer) <= sum(".." in label for label, _ in rows):
            return longer
    return rows


def _joined(runs: list[list[Node]], count: int) -> list[list[Node]]:
    """Each kind of name starts a row, unless there are so many kinds that the rows are empty."""
    if len(runs) <= 12 + sum(map(len, runs)) // count // 2:
        return runs
    joined: list[list[Node]] = []
    for short, group in groupby(runs, key=lambda run: len(run) < count):
        some = list(group)
        joined += [[node for run in some for node in run]] if short else some
    return joined


def _domain(nodes: Sequence[Node]) -> str:
    domains = {node.name.partition(".")[2] for node in nodes}
    domain = domains.pop()
    return f".{domain}" if not domains and domain[:1].isalpha() else ""


def _label(names: Sequence[str], size: int) -> str:
    first, last = plain(names[0]), plain(names[-1])
    forms = (plain(hostlist.compress(names)), f"{first}..{last}", f"{first}..")
    return next((form for form in forms if len(form) <= size), ".." + first[2 - size :])

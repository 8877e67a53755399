"""--node-map: each node's character and colour, and the nodes as rows of cells."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from string import ascii_letters
from typing import Callable, NamedTuple, Optional

from padbpy import hostlist
from padbpy.model.cluster import Cluster, Node, PlacedJob
from padbpy.text import words
from padbpy.text.layout import cut, table, wrap
from padbpy.text.terminal import Styled, printable


class Column(NamedTuple):
    title: str
    need: int  # where room is short, the columns with the lowest go first
    right: bool = False
    most: int = 30


def fitted_table(
    columns: Sequence[Column], rows: Sequence[Sequence[str]], width: int
) -> Iterator[str]:
    """The last column is cut to fit. One with nothing known in it is left out."""
    rows = [[c if isinstance(c, Styled) else plain(c) for c in row] for row in rows]
    sizes = {
        index: max(len(column.title), *(min(column.most, len(row[index])) for row in rows))
        for index, column in enumerate(columns)
        if any(row[index] not in ("", "?") for row in rows)
    }
    last = len(columns) - 1

    def spare() -> int:
        return width + 2 - sum(2 + (min(s, 12) if i == last else s) for i, s in sizes.items())

    while len(sizes) > 2 and spare() < 0:
        del sizes[min(sizes, key=lambda index: columns[index].need)]
    if sizes:
        last = max(sizes)
        sizes[last] = max(3, width - sum(s + 2 for i, s in sizes.items() if i != last))
        if columns[last].right:
            sizes[last] = max(len(columns[last].title), *(len(row[last]) for row in rows))
    titles: Sequence[str] = [Styled((column.title, "bold")) for column in columns]
    cells = [[cut(row[i], size, fit=True) for i, size in sizes.items()] for row in (titles, *rows)]
    align = "".join(">" if columns[index].right else "<" for index in sizes)
    return table(cells, align, join=Styled.joined)


def plain(text: str) -> str:
    return printable(text).replace("\t", " ")


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return wrap(plain(text), max(width, 20), indent=indent, hanging=indent + "  ")


def flowed(items: Iterable[str], width: int) -> Iterator[str]:
    """As many whole items on each line as fit."""
    line = Styled()
    for item in items:
        if line and len(line) + 2 + len(item) > width:
            yield line
            line = Styled()
        line = Styled(line, "  " if line else "", item)
    if line:
        yield line


def painted(cells: Iterable[Cell]) -> Styled:
    runs = groupby(cells, key=lambda cell: cell[1])
    return Styled(*(("".join(text for text, _ in run), style) for style, run in runs))


def hosts(names: Sequence[str], size: int) -> str:
    text = plain(hostlist.compress(names[: 200 * max(size, 1)]))
    if len(text) <= size and len(names) <= 200 * size:
        return text
    start = text[: max(0, size - 5)].rpartition(",")[0] or plain(names[0] if names else "")
    return start + (",...]" if start.count("[") > start.count("]") else ",..." * (len(names) > 1))


def size(number: int | None) -> str:
    return "?" if number is None else words.size(bounded(number))


def duration(seconds: int | None) -> str:
    return "?" if seconds is None else words.duration(int(bounded(seconds)))


Cell = tuple[str, str]  # a character and its style

_PLAIN = ("green", "cyan", "magenta", "blue", "yellow")
_COLOURS = (*_PLAIN, *(f"bright_{colour}" for colour in _PLAIN))
STATES: dict[str, Cell] = {
    "idle": (".", "dim"),
    "busy": ("=", ""),
    "mixed": ("=", ""),
    "reserved": (":", "blue"),
    "starting": ("^", "cyan"),
    "off": ("~", "dim"),
    "draining": (">", "bold yellow"),
    "drained": ("-", "bold reverse yellow"),
    "down": ("!", "bold reverse red"),
    "unknown": ("?", "bold red"),
}
_OWN = "bold reverse"
MEANINGS = {
    "@": "{user}'s job with no letter",
    "&": "several jobs, {user}'s among them",
    "#": "a job with no letter",
    "+": "several jobs",
    "=": "in use, job unknown",
    ".": "idle",
    ":": "reserved",
    "^": "starting",
    "~": "powered off",
    ">": "draining",
    "-": "drained",
    "!": "down",
    "?": "not responding, or state unknown",
}


class Cells:
    def __init__(self, cluster: Cluster) -> None:
        self._user = cluster.user
        self._jobs = {job.id: job for job in cluster.jobs or ()}

    def jobs_on(self, node: Node) -> list[PlacedJob]:
        """One of each family."""
        jobs = (self._jobs.get(job) or _unknown(job) for job in node.jobs or ())
        return list({job.family: job for job in jobs}.values())

    def is_own(self, job: PlacedJob) -> bool:
        return job.owner is not None and job.owner == self._user

    def of_job(self, job: PlacedJob) -> Cell:
        own = self.is_own(job)
        if job.letter is None or len(job.letter) != 1 or job.letter not in ascii_letters:
            return ("@", _OWN) if own else ("#", "")
        colour = _COLOURS[ascii_letters.index(job.letter) % len(_COLOURS)]
        return job.letter, f"{_OWN} {colour}" if own else colour

    def of_node(self, node: Node) -> Cell:
        jobs = self.jobs_on(node)
        # A suspended job's node goes by the job that took its place.
        jobs = [job for job in jobs if job.state != "suspended"] or jobs
        if node.state not in ("busy", "mixed") or not jobs:
            return STATES[node.state]
        if len(jobs) + node.unlisted_jobs > 1:
            return ("&", _OWN) if any(map(self.is_own, jobs)) else ("+", "")
        return self.of_job(jobs[0])


def _unknown(job_id: str) -> PlacedJob:
    return PlacedJob(job_id, None, None, None, None, None)


def bounded(number: float) -> float:
    """Safe to divide and round, whatever a saved file holds."""
    return min(number, 1e30) if number > 0 else 0


def share(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """The sum of the parts over the sum of the wholes, where both are known."""
    known = [
        (bounded(a), bounded(b)) for a, b in pairs if a is not None and b is not None and b > 0
    ]
    return sum(a for a, _ in known) / sum(b for _, b in known) if known else None


def load(nodes: Iterable[Node]) -> float | None:
    return share((node.load, node.cpus) for node in nodes)


def memory_kind(nodes: Sequence[Node]) -> str:
    """Torque gives only what is used. Slurm's free memory counts the page cache as used."""
    return "allocated" if any(n.memory_allocated_bytes is not None for n in nodes) else "used"


def memory(nodes: Iterable[Node], kind: str) -> float | None:
    if kind == "allocated":
        return share((node.memory_allocated_bytes, node.memory_bytes) for node in nodes)
    free = share((node.memory_free_bytes, node.memory_bytes) for node in nodes)
    return None if free is None else max(0, 1 - free)


def percent(fraction: float | None) -> str:
    return "?" if fraction is None else f"{fraction:.0%}" if fraction < 9.99 else ">999%"


def total(numbers: Iterable[int | None]) -> int | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


def figure(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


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

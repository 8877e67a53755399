"""The cells of --node-map: each job's letter, each node's character and colour, and the rows."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from string import ascii_letters, ascii_lowercase, ascii_uppercase
from typing import Callable, Optional

from padbpy import hostlist
from padbpy.model.cluster import Cluster, Node, PlacedJob
from padbpy.text.layout import wrap
from padbpy.text.terminal import Styled, printable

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
_UNKNOWN = PlacedJob("", None, None, None, None, None)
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
_BLOCK = 10  # cells between spaces
_FIGURES = 12  # the columns that a row's load and memory take
_MOST_PANEL_ROWS = 20
_NUMBERS = re.compile(r"([0-9]{1,18})")
_DIGITS = re.compile(r"[0-9]+")
Gauge = Callable[[Sequence[Node]], Optional[float]]
Row = tuple[str, Sequence[Node]]


def arranged(cluster: Cluster, user: str, before: dict[str, str]) -> Cluster:
    """Sorted, counted and lettered. `before` has the last refresh's letters, by family."""
    states: dict[str, Counter[str]] = defaultdict(Counter)
    for (names, state), count in Counter((n.partitions, n.state) for n in cluster.nodes).items():
        for name in names or ():
            states[name][state] += count
    letters = _letters(cluster, user, before)
    return replace(
        cluster,
        user=user,
        nodes=tuple(sorted(cluster.nodes, key=_by_name)),
        jobs=cluster.jobs and tuple(replace(j, letter=letters.get(j.family)) for j in cluster.jobs),
        partitions=cluster.partitions
        and tuple(replace(p, node_states=dict(states[p.name])) for p in cluster.partitions),
    )


def _by_name(node: Node) -> tuple[list[str], list[int]]:
    pieces = _NUMBERS.split(node.name)
    return pieces[::2], [int(piece) for piece in pieces[1::2]]


def _letters(cluster: Cluster, user: str, before: dict[str, str]) -> dict[str, str]:
    """Capitals for the user's jobs and small letters for the rest, to those with most nodes."""
    family = {job.id: job.family for job in cluster.jobs or ()}
    own = {job.family for job in cluster.jobs or () if job.owner == user}
    weight = dict.fromkeys(family.values(), 0.0)
    for node in cluster.nodes:
        here = {family[job] for job in node.jobs or () if job in family}
        for name in here:
            weight[name] += 1 if len(here) == 1 else 0.01  # a shared cell shows no letter
    # Only a job of more than twice the size takes a letter away.
    order = sorted(weight, key=lambda n: (-weight[n] * (2 if n in before else 1), n not in before))
    letters, in_use = {}, set(before.values())
    for alphabet, wanted in ((ascii_uppercase, True), (ascii_lowercase, False)):
        chosen = [name for name in order if (name in own) == wanted][: len(alphabet)]
        held = {name: before[name] for name in chosen if before.get(name, "-") in alphabet}
        # A letter that has just come free is used last, or the new job would pass for the old.
        free = sorted(set(alphabet) - set(held.values()), key=lambda c: (c in in_use, c))
        letters.update({**held, **dict(zip((name for name in chosen if name not in held), free))})
    return letters


class Cells:
    """The character and colour of each job and node."""

    def __init__(self, cluster: Cluster) -> None:
        self._user = cluster.user
        self._jobs = {job.id: job for job in cluster.jobs or ()}

    def jobs_on(self, node: Node) -> list[PlacedJob]:
        """One of each family."""
        jobs = (self._jobs.get(job) or replace(_UNKNOWN, id=job) for job in node.jobs or ())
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


def lines(nodes: Sequence[Node], cells: Cells, width: int) -> Iterator[str]:
    kind = memory_kind(nodes)
    gauges: dict[str, Gauge] = {"load": load, "memory": lambda some: memory(some, kind)}
    gauges = {title: gauge for title, gauge in gauges.items() if gauge(nodes) is not None}
    if gauges and (rows := _panel_rows(nodes, width, 1 + len(gauges))):
        yield from _with_panels(rows, cells, gauges)
        scale = " in tenths (* over 125%, _ unknown)"
    else:
        gauges = gauges if width >= 60 else {}
        yield from _with_figures(_rows(nodes, width, 1, _FIGURES * bool(gauges)), cells, gauges)
        scale = ", for each row"
    if gauges:
        meanings = {"load": "load per CPU", "memory": f"memory {kind}"}
        what = " and ".join(meanings[title] for title in gauges)
        yield from wrapped(f"Figures: {what}{scale}", width)


def _panel_rows(nodes: Sequence[Node], width: int, panels: int) -> list[Row]:
    """Empty unless there is room for each node to have a cell in each panel."""
    if len(nodes) * panels > _MOST_PANEL_ROWS * width:
        return []
    rows = _rows(nodes, width, panels, 0)
    fits = len(rows) <= _MOST_PANEL_ROWS and max(len(row) for _, row in rows) >= _BLOCK
    return rows if fits else []


def _with_panels(rows: list[Row], cells: Cells, gauges: dict[str, Gauge]) -> Iterator[str]:
    """Each node has a cell for its load and one for its memory too."""
    left, across = _widths(rows)
    titles = "".join(f"  {title:<{across}}" for title in ("jobs", *gauges))
    yield Styled((" " * left + titles.rstrip(), "bold"))
    for label, row in rows:
        parts = [f"{label:<{left}}  ", _blocks([cells.of_node(node) for node in row])]
        gap = " " * (across - _span(len(row)) + 2)
        for gauge in gauges.values():
            parts += [gap, _blocks([_tenths(gauge([node])) for node in row])]
        yield Styled(*parts)


def _with_figures(rows: list[Row], cells: Cells, gauges: dict[str, Gauge]) -> Iterator[str]:
    """Each row ends with its load and memory."""
    left, across = _widths(rows)
    if gauges:
        titles = "".join(f"{title.replace('memory', 'mem'):>6}" for title in gauges)
        yield Styled((" " * (left + 2 + across) + titles, "bold"))
    for label, row in rows:
        gap = " " * (across - _span(len(row))) if gauges else ""
        figures = "".join(f"{percent(gauge(row)):>6}" for gauge in gauges.values())
        yield Styled(f"{label:<{left}}  ", _blocks([cells.of_node(n) for n in row]), gap + figures)


def _widths(rows: list[Row]) -> tuple[int, int]:
    """Of the labels, and of the cells."""
    return max(len(label) for label, _ in rows), _span(max(len(row) for _, row in rows))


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


def painted(cells: Iterable[Cell]) -> Styled:
    runs = groupby(cells, key=lambda cell: cell[1])
    return Styled(*(("".join(text for text, _ in run), style) for style, run in runs))


def _rows(nodes: Sequence[Node], width: int, panels: int, reserved: int) -> list[Row]:
    """The longest rows that leave room for their labels, and `reserved` columns more."""
    runs = [list(run) for _, run in groupby(nodes, key=lambda node: _DIGITS.sub("0", node.name))]
    domain = _domain(nodes)
    longest = max(len(node.name) for node in nodes) - len(domain)
    left = max(6, min(longest * 2 + 2, width // 3 + 2))

    def cut_up(left: int) -> list[Row]:
        room = (width - left - reserved) // panels - 2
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
    labels = (plain(hostlist.compress(names)), f"{first}..{last}", f"{first}..")
    return next((label for label in labels if len(label) <= size), ".." + first[2 - size :])


def load(nodes: Iterable[Node]) -> float | None:
    return _ratio((node.load, node.cpus) for node in nodes)


def memory_kind(nodes: Sequence[Node]) -> str:
    """Torque gives only what is used. Slurm's free memory counts the page cache as used."""
    return "allocated" if any(n.memory_allocated_bytes is not None for n in nodes) else "used"


def memory(nodes: Iterable[Node], kind: str) -> float | None:
    if kind == "allocated":
        return _ratio((node.memory_allocated_bytes, node.memory_bytes) for node in nodes)
    free = _ratio((node.memory_free_bytes, node.memory_bytes) for node in nodes)
    return None if free is None else max(0, 1 - free)


def _ratio(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """The sum of the parts over the sum of the wholes, where both are known."""
    known = [(clamped(a), clamped(b)) for a, b in pairs if a is not None and b and b > 0]
    return sum(a for a, _ in known) / sum(b for _, b in known) if known else None


def clamped(number: float) -> float:
    """Safe to divide and round, whatever a saved file holds."""
    return min(number, 1e30) if number > 0 else 0


def percent(fraction: float | None) -> str:
    return "?" if fraction is None else f"{fraction:.0%}" if fraction < 9.99 else ">999%"


def plain(text: str) -> str:
    """Printable and without tabs, so that its length is its width."""
    return printable(text).replace("\t", " ")


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return wrap(plain(text), max(width, 20), indent=indent, hanging=indent + "  ")

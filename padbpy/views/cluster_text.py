"""--node-map: fitting text to the terminal's width."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from padbpy import hostlist
from padbpy.views import words
from padbpy.views.cluster_cells import Cell, bounded
from padbpy.views.terminal import Styled, printable


class Column(NamedTuple):
    title: str
    need: int  # where room is short, the columns with the lowest go first
    right: bool = False
    most: int = 30


def table(columns: Sequence[Column], rows: Sequence[Sequence[str]], width: int) -> Iterator[str]:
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
    for row in (titles, *rows):
        parts: list[str] = []
        for index, size in sizes.items():
            text = cut(row[index], size)
            gap = " " * (size - len(text))
            parts += [gap, text, "  "] if columns[index].right else [text, gap, "  "]
        while parts and not parts[-1].strip():
            parts.pop()
        yield Styled(*parts)


def plain(text: str) -> str:
    return printable(text).replace("\t", " ")


def cut(text: str, size: int) -> str:
    return text if len(text) <= size else text[: max(0, size - 3)] + "..."


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        plain(text),
        max(width, 20),
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_on_hyphens=False,
    )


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

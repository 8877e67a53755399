"""Fitting text to a width: cutting, tables and wrapping."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

QUOTED = r"`[^`]*`"
# A command runs to the end of its clause. A line break within it would be copied with it.
_COMMAND = (
    r"(?:(?:sudo|sysctl|setcap|chmod|pip|ssh-keyscan|ssh-keygen|module load|export) "
    r"|(?:[Pp]adbpy|ssh|sg|gdb|srun|mpirun|sacct|squeue|qstat|qsub|tracejob|ulimit) (?=-|\S+ -))"
    r".*?(?:[,;:](?= )|(?= (?:and|or|to|for|if|lists|shows|says) )|$)"
)


def cut(text: str, limit: int, *, mark: str = "...", fit: bool = False, at: str = "") -> str:
    """At most `limit` characters of the text, and then `mark` if there were more.

    With `fit`, the mark counts towards the limit. With `at`, such as a comma, only whole items of
    a list are left.
    """
    if len(text) <= limit:
        return text
    start = text[: max(0, limit - len(mark)) if fit else limit]
    return (start.rpartition(at)[0] + at if at else start) + mark


def table(
    rows: Sequence[Sequence[str]],
    align: str,
    *,
    align_first: str = "",
    gap: str = "  ",
    trim: bool = True,
    join: Callable[[list[str]], str] = "".join,
) -> Iterator[str]:
    """A line for each row, with each column as wide as its widest cell.

    `align` has a `<` or a `>` for each column, and `align_first` the same for headings that
    differ. `trim` leaves no padding at a line's end. `Styled.joined` as `join` keeps colours.
    """
    widths = [max(map(len, column)) for column in zip(*rows)]
    for index, row in enumerate(rows):
        parts: list[str] = []
        for cell, width, side in zip(row, widths, align if index else align_first or align):
            padding = " " * (width - len(cell))
            parts += (gap, padding, cell) if side == ">" else (gap, cell, padding)
        while trim and parts and not parts[-1].strip():
            parts.pop()
        yield join(parts[1:])


def wrap(
    text: str,
    width: int,
    *,
    indent: str = "",
    hanging: str = "",
    whole: str = "",
    split_words: bool = True,
    split_hyphens: bool = False,
) -> list[str]:
    """Lines of at most `width`: the first after `indent`, and the rest after `hanging`.

    What matches the pattern `whole` counts as one word. A word too long for any line is split,
    unless `split_words` is false.
    """
    lines = textwrap.wrap(
        re.sub(whole, lambda match: match[0].replace(" ", "\0"), text) if whole else text,
        width,
        initial_indent=indent,
        subsequent_indent=hanging,
        break_long_words=split_words,
        break_on_hyphens=split_hyphens,
    )
    return [line.replace("\0", " ") for line in lines] if whole else lines


def cells(text: str) -> int:
    """How many a terminal gives it."""
    if text.isascii() and text.isprintable():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def line_spans(text: str, columns: int) -> Iterator[tuple[int, int, int]]:
    """Where a terminal breaks coloured prose: each line's indent, start and end.

    Unlike `wrap`, this gives offsets, for the colours to follow, and counts wide characters as
    two. A word or command too long for a line stays whole.
    """
    hanging = max(4, len(text) - len(text.lstrip(" ")) + 2)
    indent = start = end = 0
    for word in re.finditer(rf"{QUOTED}[^ ]*|{_COMMAND}|[^ ]+", text):
        if end and indent + cells(text[start : word.end()]) > columns:
            yield indent, start, end
            indent, start = hanging, word.start()
        end = word.end()
    yield indent, start, end

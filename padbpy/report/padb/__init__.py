"""padb's own output. Here are its three layouts for the lines that each rank has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from padbpy.model.ranges import fold
from padbpy.text.terminal import OwnFrame

# "bare" is "prefix" for a single rank, which padb does not number.
Layout = Literal["prefix", "bare", "headers", "merged"]
JOB_HEADING = "Collecting information for job "
_RULE = "-" * 16


def lay_out(blocks: Iterable[tuple[int, Sequence[str]]], layout: Layout) -> Iterator[str]:
    """`blocks` are (rank, lines) pairs, in rank order. A rank with no lines is left out."""
    blocks = (block for block in blocks if block[1])
    if layout == "prefix":
        for rank, lines in blocks:
            prefix = f"{rank}:"
            for line in lines:
                yield OwnFrame(prefix + line) if type(line) is OwnFrame else prefix + line
    elif layout == "bare":
        yield from (line for _, lines in blocks for line in lines)
    elif layout == "headers":
        for rank, lines in blocks:
            yield from (_RULE, str(rank), _RULE, *lines)
    else:
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for rank, lines in blocks:
            alike[tuple(lines)].append(rank)
        for lines, ranks in alike.items():
            yield from (_RULE, f"[{fold(ranks)}]", _RULE, *lines)

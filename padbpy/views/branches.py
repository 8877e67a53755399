"""padb's tree: a numbered line for each level, and a heading wherever the ranks part."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Callable

from padbpy.analysis.tree import Branch
from padbpy.config import Settings
from padbpy.model.ranges import fold
from padbpy.views.terminal import OwnFrame, Styled

_RULE = "-" * 17
_DEEPEST_INDENT = 200

# A branch's own lines, and the details that go under them.
Describer = Callable[[Branch], tuple[list[str], list[str]]]


def draw(root: Branch, total: int, settings: Settings, describe: Describer) -> Iterator[str]:
    """`total` is the number of ranks, those that could not be seen among them."""
    pending = _children(root, 0, True, describe)
    while pending:
        branch, depth, place, (own, details), heads_children = pending.pop()
        margin = f"{depth + 1:3}:{' ' * min(depth * settings.tree_indent, _DEEPEST_INDENT)} "
        if place:
            heading = f"Branch {place}, {_share(branch.ranks, total, settings)}"
            yield from (margin + line for line in (_RULE, heading, _RULE))
        for line in own:
            yield Styled(margin, line) if isinstance(line, OwnFrame) else margin + line
        yield from (f"{margin}      {line}" for line in details)
        pending += _children(branch, depth + 1, heads_children, describe)


def rank_spec(ranks: Collection[int], settings: Settings) -> str:
    terms = fold(sorted(ranks)).split(",")
    most = settings.rankspec_length or len(terms)
    return f"[{','.join(terms[:most])}{'...' if terms[most:] else ''}]"


def _children(
    parent: Branch, depth: int, headed: bool, describe: Describer
) -> list[tuple[Branch, int, str | None, tuple[list[str], list[str]], bool]]:
    """The last first, since they are taken from the end."""
    children = list(parent.children.values())
    if len(children) > 1:
        children.sort(key=lambda child: min(child.ranks))
    entries, detailed = [], False
    for number, child in enumerate(children, 1):
        lines = describe(child)
        detailed = detailed or bool(lines[1])
        parts = headed or len(children) > 1 or len(child.ranks) != len(parent.ranks)
        place = f"{number} of {len(children)}" if parts else None
        entries.append((child, depth, place, lines, detailed))
    return entries[::-1]


def _share(ranks: Collection[int], total: int, settings: Settings) -> str:
    count = len(ranks)
    percent = 100 if count == total else min(99.9, 100 * count / total)
    noun = "process" if count == 1 else "processes"
    return f"{count} {noun}, {percent:.3g}% of total {rank_spec(ranks, settings)}"

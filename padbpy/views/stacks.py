"""Stacks in padb's layouts: `main` first, each frame as `name() at file:line`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from padbpy.analysis import tree, trim
from padbpy.config import Settings
from padbpy.model.ranges import fold
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.views import variables, words

_RULE = "-" * 17
_DEEPEST_INDENT = 80


def per_rank(rank: Rank, settings: Settings) -> list[str]:
    lines = []
    threads = rank.threads or ()
    for number, thread in enumerate(threads, 1):
        if len(threads) > 1:
            lines.append(f"ThreadId: {number}")
        frames = _trimmed((thread.frames or ())[::-1], settings)
        if not frames:
            state = words.STATES.get(thread.state or "", "in an unknown state")
            lines.append(f"(no stack: {state}{words.wait(thread.wait)})")
        elif thread.incomplete and frames[0].function != "main":
            lines.append(f"(outer frames unknown: {thread.incomplete})")
        for frame in frames:
            lines.append(_frame(frame, params=settings.stack_shows_params))
            for local in (settings.stack_shows_locals and frame.locals) or ():
                lines.append(f"  {words.declaration(local)} = {words.value(local.value)}")
    return lines or ["(no stack)"]


def as_tree(snapshot: Snapshot, settings: Settings) -> Iterator[str]:
    by_number: dict[int, list[tuple[int, Thread]]] = defaultdict(list)
    for rank in snapshot.ranks:
        for number, thread in enumerate(rank.threads or (), 1):
            by_number[number].append((rank.rank, thread))
    for number, threads in by_number.items():
        if len(by_number) > 1:
            yield f"ThreadId: {number}"
        root = tree.merge(threads, lambda frames: _trimmed(frames, settings))
        pending = [(child, 0, True) for child in reversed(root.ordered())]
        while pending:
            branch, depth, headed = pending.pop()
            indent = " " * min(2 * depth, _DEEPEST_INDENT)
            yield from (indent + line for line in _branch(branch, settings, headed=headed))
            for child in reversed(branch.ordered()):
                pending.append((child, depth + 1, child.ranks != branch.ranks))


def _branch(branch: tree.Branch, settings: Settings, *, headed: bool) -> Iterator[str]:
    assert branch.frame
    if headed:
        yield from (_RULE, f"[{fold(sorted(branch.ranks))}] ({len(branch.ranks)} processes)", _RULE)
    yield from (f"(outer frames unknown: {why})" for why in sorted(branch.incomplete))
    yield _frame(branch.frame, params=False)
    for line in variables.lines(
        branch,
        settings.max_distinct_values,
        params=settings.stack_shows_params,
        locals=settings.stack_shows_locals,
    ):
        yield f"      {line}"


def _trimmed(frames: trim.Stack, settings: Settings) -> trim.Stack:
    return trim.up_to(
        trim.from_main(frames, settings.stack_strip_below), settings.stack_strip_above
    )


def _frame(frame: Frame, *, params: bool) -> str:
    if frame.signal:
        return frame.function or ""
    arguments = ", ".join(
        f"{words.declaration(param)} = {words.value(param.value)}"
        for param in (params and frame.params) or ()
    )
    place = f"{frame.file or '?'}:{frame.line or '?'}"
    if frame.function:
        return f"{frame.function}({arguments}) at {place}"
    return f"??() at {place} in {words.address(frame)}"

"""Frames, whole stacks and the merged tree, as tables for tree.js and rank.js."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from padbpy.analysis import tree, trim
from padbpy.config import Settings
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread, is_own_code, is_runtime
from padbpy.views import variables, words
from padbpy.views.terminal import printable

_MANY_BRANCHES = 20
_CONTEXT = 2  # lines of source on each side of a frame's


class Stacks:
    """Each distinct frame and stack once. A stack is a list of frames, the outermost first."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._settings = snapshot, settings
        self._text: dict[str | None, dict[int, str]] = defaultdict(dict)
        for excerpt in snapshot.sources:
            self._text[excerpt.path].update(enumerate(excerpt.lines, excerpt.first_line))
        self._sources: dict[tuple[int, int, tuple[str, ...]], int] = {}
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[int, ...], int] = {}
        self._by_identity: dict[int, int] = {}
        self._background: dict[int, bool] = {}

    def number(self, thread: Thread) -> int:
        key = id(thread.frames)
        if key not in self._by_identity:
            frames = trim.from_main((thread.frames or ())[::-1], self._settings.stack_strip_below)
            stack = tuple(map(self._frame, frames))
            self._by_identity[key] = self._stacks.setdefault(stack, len(self._stacks))
        return self._by_identity[key]

    def is_background(self, thread: Thread) -> bool:
        key = id(thread.frames)
        if key not in self._background:
            self._background[key] = trim.is_background(thread.frames or ())
        return self._background[key]

    def tables(self) -> dict[str, object]:
        """Call this last: it has the stacks that `number` was asked for."""
        rows: list[list[object]] = []
        main, others, _ = tree.sort_threads(self._snapshot.ranks, self._settings.stack_strip_below)
        for title, threads in (("", main), ("other thread", others)):
            self._add(rows, title, tree.merge(threads, lambda frames: frames))
        frames = [self._described(frame) for frame in self._frames]
        return {
            "tree": rows,
            "frames": frames,
            "stacks": list(self._stacks),
            "sources": list(self._sources),
        }

    def _frame(self, frame: Frame) -> int:
        return self._frames.setdefault(frame, len(self._frames))

    def _add(self, rows: list[list[object]], title: str, root: tree.Branch) -> None:
        """A row comes after its parent's, and names its ranks only where they differ from those."""
        pending = [(child, -1, 0) for child in reversed(_ordered(root))]
        while pending:
            branch, parent, above = pending.pop()
            notes = [f"callers unknown: {why}" for why in sorted(branch.incomplete)]
            branch, repeats = tree.past_recursion(branch)
            assert branch.frame
            notes += variables.lines(branch, max(1, self._settings.max_distinct_values))
            ranks = "" if len(branch.ranks) == above else words.rank_set(branch.ranks)
            remark = (title if parent < 0 else "", f"{repeats:,} times" if repeats > 1 else "")
            frame = self._frame(replace(branch.frame, params=None, locals=None))
            own = [frame, ranks, len(branch.ranks), min(branch.ranks)]
            rows.append([parent, *own, ", ".join(filter(None, remark)), [*map(printable, notes)]])
            children = _ordered(branch)
            shared = len(branch.ranks) if len(children) == 1 else 0
            pending += [(child, len(rows) - 1, shared) for child in reversed(children)]

    def _described(self, frame: Frame) -> list[object]:
        name = frame.function or f"?? in {words.address(frame)}"
        plain = not frame.function or not frame.library or name.startswith("MPI_")
        where = "" if plain else f"in {frame.library}"
        if frame.file and frame.line:
            where = f"at {frame.file}:{frame.line}"
        kind = "own" if is_own_code(frame) else "runtime" if is_runtime(frame.library) else ""
        values = [*map(printable, _values(frame))]
        return [printable(name), printable(where), kind, self._source(frame), values]

    def _source(self, frame: Frame) -> int | None:
        """The number of (a first line, the frame's place among the lines, the lines)."""
        text, line = self._text.get(frame.path, {}), frame.line
        if line is None or line not in text:
            return None
        first = last = line
        while first > line - _CONTEXT and first - 1 in text:
            first -= 1
        while last < line + _CONTEXT and last + 1 in text:
            last += 1
        lines = tuple(printable(text[number]) for number in range(first, last + 1))
        return self._sources.setdefault((first, line - first, lines), len(self._sources))


def _ordered(branch: tree.Branch) -> list[tree.Branch]:
    """The rarest first, unless that would put the commonest out of sight."""
    children = branch.ordered()
    return children if len(children) <= _MANY_BRANCHES else children[-1:] + children[:-1]


def _values(frame: Frame) -> Iterator[str]:
    for one in (*(frame.params or ()), *(frame.locals or ())):
        yield f"{words.declaration(one)} = {'<unknown>' if one.value is None else one.value}"

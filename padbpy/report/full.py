"""--full-report and -j: the verdict first, then the stacks and queues, or the collectives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from padbpy import stacks
from padbpy.config.settings import Settings
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame
from padbpy.report import collectives, overview, queues, verdict
from padbpy.report.padb.stacks import marked, unread, variable_lines
from padbpy.runtimes import entry_name, is_runtime
from padbpy.text import words
from padbpy.text.terminal import Prose, Styled
from padbpy.verdict.rules import diagnose

_MOST_BRANCHES = 50  # under one frame


def deadlock_report(
    snapshot: Snapshot, *, several: bool, only: Sequence[str] = ()
) -> Iterator[str]:
    yield from _head(snapshot, several)
    if snapshot.ranks:
        yield from ("", _title("Collectives"))
        unseen = [group for group in only if not collectives.communicators_named(snapshot, [group])]
        if not only or len(unseen) < len(only):
            narrowed = collectives._only(snapshot, only) if only else snapshot
            yield from (f"  {line}" for line in collectives._state(narrowed))
        yield from (f"  No communicator {group} was seen; -Q gives their ids" for group in unseen)


def full_report(snapshot: Snapshot, settings: Settings, *, several: bool) -> Iterator[str]:
    yield from _head(snapshot, several)
    main, others, background = stacks.sort_threads(snapshot, settings.stack_strip_below)
    for title, threads in (("Stacks", main), ("Other threads", others)):
        root = stacks.merge(threads)
        if root.children:
            yield from ("", _title(title))
            yield from _tree(root, settings)
    yield from (Prose(f"  {line}") for line in unread(others))
    if background:
        hidden = words.count(background, "thread")
        yield Prose(f"  ({hidden} of the MPI library's own not shown; see -x)")
    if snapshot.ranks:
        libraries = {rank.queues.library for rank in snapshot.ranks if rank.queues} - {None}
        named = f" ({', '.join(sorted(map(str, libraries)))})" if libraries else ""
        yield from ("", _title(f"Message queues{named}"))
        yield from (Prose(f"  {line}") for line in queues.summary(snapshot.ranks))


def _title(text: str) -> str:
    return Styled((text, "bold"))


def _head(snapshot: Snapshot, several: bool) -> Iterator[str]:
    yield from (overview.headline(snapshot, several=several), "")
    yield from verdict.lines(snapshot, diagnose(snapshot))
    if caveats := list(overview.caveats(snapshot)):
        yield ""
        yield from caveats


def _tree(root: stacks.Branch, settings: Settings) -> Iterator[str]:
    # Each entry: a branch, what starts its first line, and what starts the lines under that.
    pending = [(child, "  ", "  ") for child in reversed(root.ordered()[:_MOST_BRANCHES])]
    while pending:
        branch, first, margin = pending.pop()
        yield Styled(f"{first}{words.rank_set(branch.ranks)} ", _marked(branch.frame))
        yield from (f"{margin}    (callers unknown: {why})" for why in sorted(branch.incomplete))
        while True:
            values = variable_lines(branch, max(1, settings.max_distinct_values))
            yield from (f"{margin}      {line}" for line in values)
            children = branch.ordered()
            if len(children) != 1 or children[0].ranks != branch.ranks:
                break
            branch, repeats = stacks.past_recursion(children[0])
            times = f" ({repeats} times)" if repeats > 1 else ""
            yield Styled(f"{margin}  ", _marked(branch.frame), times)
        shown = children
        if len(children) > _MOST_BRANCHES:
            shown = children[: _MOST_BRANCHES - 1] + children[-1:]  # the rarest, and the commonest
            yield f"{margin}({len(children) - len(shown):,} branches not shown; see -x -t)"
        for child in reversed(shown):
            corner, below = ("└─ ", "   ") if child is shown[-1] else ("├─ ", "│  ")
            pending.append((child, margin + corner, margin + below))
    if len(root.children) > _MOST_BRANCHES:
        yield f"  ({len(root.children) - _MOST_BRANCHES:,} stacks not shown; see -x -t)"


def _marked(frame: Frame | None) -> str:
    assert frame
    return marked(frame, _frame(frame))


def _frame(frame: Frame) -> str:
    name = frame.function or f"?? in {words.address(frame)}"
    if frame.file and frame.line:
        return f"{name} at {frame.file}:{frame.line}"
    plain = frame.signal or not frame.function or not frame.library or entry_name(name) == name
    return name if plain or is_runtime(frame.library) else f"{name} in {frame.library}"

"""Stacks in padb's layouts: `main` first, each frame as `name() at file:line`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Callable, Optional

from padbpy import stacks
from padbpy.config.settings import Settings
from padbpy.model.job import Missing
from padbpy.model.ranges import fold
from padbpy.model.ranks import RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread, Variable
from padbpy.runtimes.packages import origin
from padbpy.stacks import Branch, LikeThreads
from padbpy.text import words
from padbpy.text.names import bounded
from padbpy.text.terminal import OwnFrame, Styled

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


Values = dict[Optional[str], set[int]]  # the ranks that hold each


def _padb_variables(branch: Branch, kind: str, settings: Settings) -> Iterator[str]:
    """A merged frame's variables, each value with its ranks. `kind` is params or locals."""
    found = values_by_variable(branch, (kind,))
    if not found:
        return
    if kind == "locals":
        found.sort(key=lambda item: item[0].name)
    yield kind
    for name, (_, seen) in zip(aligned([(v.type, v.name) for v, _ in found]), found):
        if len(seen) > max(1, settings.max_distinct_values):
            yield f"  {name}: more than {settings.max_distinct_values} distinct values"
            continue
        texts = [
            f"'{'??' if value is None else words.value(value)}' " + rank_spec(seen[value], settings)
            for value in sorted(seen, key=str)
        ]
        if len(texts) == 1:
            yield f"  {name} = {texts[0]}"
        else:
            yield from (f"  {name}:", *(f"      {text}" for text in texts))


def aligned(declared: Sequence[tuple[str | None, str]]) -> list[str]:
    """(type, name) pairs at one width: the types to the left, and the names to the right."""
    pairs = [(bounded(kind or ""), name) for kind, name in declared]
    width = max(len(kind) + len(name) for kind, name in pairs) + 1
    return [kind.ljust(width - len(name)) + name for kind, name in pairs]


def values_by_variable(branch: Branch, kinds: Sequence[str]) -> list[tuple[Variable, Values]]:
    found: dict[tuple[str | None, str, int], tuple[Variable, Values]] = {}
    for frame, ranks in branch.with_variables:
        shadowed: dict[str, int] = defaultdict(int)  # nested blocks may reuse a name
        for variable in (v for kind in kinds for v in getattr(frame, kind) or ()):
            shadowed[variable.name] += 1
            key = (variable.type, variable.name, shadowed[variable.name])
            _, seen = found.setdefault(key, (variable, {}))
            seen.setdefault(variable.value, set()).update(ranks)
    return list(found.values())


def one_thread(snapshot: Snapshot, number: int) -> Snapshot:
    """Each rank with only that thread. They are numbered from 1, as in gdb."""
    lacking = tuple(r.rank for r in snapshot.ranks if r.threads and len(r.threads) < number)
    why = Missing(None, lacking, f"no thread {number}", "see --list-threads", "stacks")
    ranks = (
        replace(rank, threads=rank.threads and rank.threads[number - 1 : number])
        for rank in snapshot.ranks
    )
    return replace(
        snapshot, table=RankTable.of(ranks), missing=snapshot.missing + (why,) * bool(lacking)
    )


def brief(threads: Sequence[Thread] | None, settings: Settings) -> list[str]:
    kinds = kinds_of_variables(settings)

    def stack(thread: Thread) -> Iterator[str]:
        frames = trimmed(_named(thread, threads)[::-1], settings)
        if thread.incomplete and frames[0].function != "main":
            yield f"(outer frames unknown: {thread.incomplete})"
        for frame in frames:
            yield _frame(frame)
            for kind in kinds:
                if some := getattr(frame, kind):
                    yield f"  {kind}:"
                    names = aligned([(v.type, v.name) for v in some])
                    yield from (f"    {name} = {_value(v)}" for name, v in zip(names, some))
            yield from _fold_mark({stacks.hidden_by(frame)})

    return _by_thread(threads, stack)


def full(threads: Sequence[Thread] | None, settings: Settings) -> list[str]:
    """As gdb's `where full`, which is what padb prints for -X: the innermost frame first."""

    def stack(thread: Thread) -> Iterator[str]:
        frames, level = _named(thread, threads), 0
        ends = (i + 1 for i, f in enumerate(frames) if f.function == "main" and not f.language)
        end = max(ends, default=None)
        for frame in for_python(frames[:end][::-1], settings)[::-1]:
            yield from _fold_mark({hidden := stacks.hidden_by(frame)})
            yield marked(frame, f"#{level + hidden:<2} {_gdb_frame(frame)}")
            level += hidden + 1
            yield from (f"        {v.name} = {_value(v)}" for v in frame.locals or ())
            if not (frame.locals or frame.signal or (frame.language and origin(frame) != "local")):
                unread = "Locals unknown." if frame.line else "No symbol table info available."
                yield "No locals." if frame.locals == () and frame.line else unread
        if thread.incomplete and end is None:
            yield f"(outer frames unknown: {thread.incomplete})"

    return _by_thread(threads, stack)


def as_tree(snapshot: Snapshot, settings: Settings) -> Iterator[str]:
    by_number: dict[int, list[LikeThreads]] = defaultdict(list)
    for alike in stacks.like_threads(snapshot):
        main = stacks.main_stack(snapshot, alike.ranks[0])
        named = replace(alike.thread, frames=stacks.with_folders(alike.thread.frames or (), main))
        by_number[alike.position + (settings.thread_id or 1)].append(alike._replace(thread=named))
    total, kinds = len(snapshot.numbers()), kinds_of_variables(settings)

    def shown(frames: stacks.Stack) -> stacks.Stack:
        """Frames with no name look alike here, so they are merged."""
        return tuple(
            frame if frame.function else replace(frame, library=None, offset=None)
            for frame in trimmed(frames, settings)
        )

    def describe(branch: stacks.Branch) -> tuple[list[str], list[str]]:
        assert branch.frame
        own = [f"(outer frames unknown: {why})" for why in sorted(branch.incomplete)]
        details = [line for kind in kinds for line in _padb_variables(branch, kind, settings)]
        return [*own, _frame(branch.frame), *_fold_mark(branch.hidden)], details

    for number, threads in by_number.items():
        yield f"Stack trace(s) for thread: {number}"
        yield from draw(stacks.merge(threads, shown), total, settings, describe)
        if number > 1:  # a main thread with no stack is named as missing
            yield from unread(threads)


def trimmed(frames: stacks.Stack, settings: Settings) -> stacks.Stack:
    if settings.strip_below_main:
        frames = stacks.from_main(frames, settings.stack_strip_below)
    if settings.strip_above_wait:
        frames = stacks.up_to(frames, settings.stack_strip_above)
    return for_python(frames, settings)


def for_python(frames: stacks.Stack, settings: Settings) -> stacks.Stack:
    frames = stacks.from_script(frames) if settings.strip_below_main else frames
    return stacks.fold_libraries(frames) if settings.strip_above_wait else frames


def _named(thread: Thread, threads: Sequence[Thread] | None) -> stacks.Stack:
    return stacks.with_folders(thread.frames or (), (threads or [thread])[0].frames or ())


def library_frames(counts: Collection[int]) -> str:
    least, most = min(counts), max(counts)
    return f"{least:,} to " * (least != most) + words.count(most, "library frame")


def _fold_mark(counts: Collection[int]) -> list[str]:
    return [f"({library_frames(counts)}; see --nostrip-above-wait)"] if any(counts) else []


def marked(frame: Frame, text: str) -> str:
    """The frame's text, which stands out on a terminal if the code is the user's own."""
    # With no source, only the executable is taken for the user's.
    likely = frame.line or (frame.function and frame.library and ".so" not in frame.library)
    return OwnFrame(text) if likely and origin(frame) == "local" else text


def _by_thread(
    threads: Sequence[Thread] | None, stack: Callable[[Thread], Iterator[str]]
) -> list[str]:
    if threads is None:
        return ["(no stack)"]
    lines = []
    for number, thread in enumerate(threads, 1):
        if len(threads) > 1:
            lines.append(f"ThreadId: {number}")
        if thread.frames:
            lines += stack(thread)
        else:
            why = f"; {thread.incomplete}" if thread.incomplete else ""
            lines.append(f"(no stack: {words.thread_state(thread)}{why})")
    return lines


def unread(threads: Iterable[LikeThreads]) -> Iterator[str]:
    """For the threads that a tree leaves out for want of frames."""
    by_reason: dict[str, set[int]] = defaultdict(set)
    for thread, ranks, _ in threads:
        if thread.incomplete and not thread.frames:
            by_reason[thread.incomplete].update(ranks)
    for why, numbers in by_reason.items():
        yield f"(no stack for a thread of {words.ranks(numbers)}: {why})"


def kinds_of_variables(settings: Settings) -> tuple[str, ...]:
    return ("params",) * settings.stack_shows_params + ("locals",) * settings.stack_shows_locals


def _value(variable: Variable) -> str:
    return "??" if variable.value is None else variable.value


def _frame(frame: Frame) -> str:
    name = bounded(frame.function or "??")
    return marked(frame, f"{name}() at {frame.file or '?'}:{frame.line or '?'}")


def _gdb_frame(frame: Frame) -> str:
    if frame.signal:
        return frame.function or ""
    arguments = ", ".join(f"{v.name}={_value(v)}" for v in frame.params or ())
    unknown = frame.line and frame.params is None
    call = f"{bounded(frame.function or '??')} ({'...' if unknown else arguments})"
    if frame.line:
        return f"{call} at {frame.file}:{frame.line}"
    return f"{call} from {words.address(frame)}" if frame.library else call

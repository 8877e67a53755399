"""Stacks in padb's layouts: `main` first, each frame as `name() at file:line`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Callable

from padbpy.analysis import tree, trim
from padbpy.config import Settings
from padbpy.model.snapshot import Missing, Snapshot
from padbpy.model.stack import Frame, Thread, Variable
from padbpy.views import branches, variables, words
from padbpy.views.terminal import OwnFrame


def one_thread(snapshot: Snapshot, number: int) -> Snapshot:
    """Each rank with only that thread. They are numbered from 1, as in gdb."""
    lacking = tuple(r.rank for r in snapshot.ranks if r.threads and len(r.threads) < number)
    why = Missing(None, lacking, f"no thread {number}", "see --list-threads", "stacks")
    ranks = (
        replace(rank, threads=rank.threads and rank.threads[number - 1 : number])
        for rank in snapshot.ranks
    )
    return replace(snapshot, ranks=tuple(ranks), missing=snapshot.missing + (why,) * bool(lacking))


def brief(threads: Sequence[Thread] | None, settings: Settings) -> list[str]:
    kinds = kinds_of_variables(settings)

    def stack(thread: Thread) -> Iterator[str]:
        frames = trimmed((thread.frames or ())[::-1], settings)
        if thread.incomplete and frames[0].function != "main":
            yield f"(outer frames unknown: {thread.incomplete})"
        for frame in frames:
            yield _frame(frame)
            for kind in kinds:
                if some := getattr(frame, kind):
                    yield f"  {kind}:"
                    names = variables.aligned([(one.type, one.name) for one in some])
                    yield from (f"    {name} = {_value(one)}" for name, one in zip(names, some))

    return _by_thread(threads, stack)


def full(threads: Sequence[Thread] | None) -> list[str]:
    """As gdb's `where full`, which is what padb prints for -X: the innermost frame first."""

    def stack(thread: Thread) -> Iterator[str]:
        frames = thread.frames or ()
        end = max((i + 1 for i, f in enumerate(frames) if f.function == "main"), default=None)
        for level, frame in enumerate(frames[:end]):
            yield marked(frame, f"#{level:<2} {_gdb_frame(frame)}")
            yield from (f"        {one.name} = {_value(one)}" for one in frame.locals or ())
            if not frame.locals and not frame.signal:
                unread = "Locals unknown." if frame.line else "No symbol table info available."
                yield "No locals." if frame.locals == () and frame.line else unread
        if thread.incomplete and end is None:
            yield f"(outer frames unknown: {thread.incomplete})"

    return _by_thread(threads, stack)


def as_tree(snapshot: Snapshot, settings: Settings) -> Iterator[str]:
    by_number: dict[int, list[tuple[int, Thread]]] = defaultdict(list)
    for rank in snapshot.ranks:
        for number, thread in enumerate(rank.threads or (), settings.thread_id or 1):
            by_number[number].append((rank.rank, thread))
    total = len(snapshot.numbers())

    def shown(frames: trim.Stack) -> trim.Stack:
        """Frames with no name look alike here, so they are merged."""
        return tuple(
            frame if frame.function else replace(frame, library=None, offset=None)
            for frame in trimmed(frames, settings)
        )

    def describe(branch: tree.Branch) -> tuple[list[str], list[str]]:
        assert branch.frame
        own = [f"(outer frames unknown: {why})" for why in sorted(branch.incomplete)]
        details = [
            line
            for kind in kinds_of_variables(settings)
            for line in variables.in_tree(branch, kind, settings)
        ]
        return [*own, _frame(branch.frame)], details

    for number, threads in by_number.items():
        yield f"Stack trace(s) for thread: {number}"
        yield from branches.draw(tree.merge(threads, shown), total, settings, describe)
        if number > 1:  # a main thread with no stack is named as missing
            yield from unread(threads)


def trimmed(frames: trim.Stack, settings: Settings) -> trim.Stack:
    if settings.strip_below_main:
        frames = trim.from_main(frames, settings.stack_strip_below)
    return trim.up_to(frames, settings.stack_strip_above) if settings.strip_above_wait else frames


def marked(frame: Frame, text: str) -> str:
    """The frame's text, which stands out on a terminal if the code is the user's own."""
    own = not frame.signal and _is_own(frame.function, frame.line, frame.library, frame.path)
    return OwnFrame(text) if own else text


@lru_cache(maxsize=4096)
def _is_own(function: str | None, line: int | None, library: str | None, path: str | None) -> bool:
    """With no source, only the executable is taken for the user's."""
    likely = line or (library and ".so" not in library and function not in (None, "_start"))
    return bool(likely and trim.own_frame([Frame(function, None, line, library, path)]))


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
            state = words.STATES.get(thread.state or "", "in an unknown state")
            why = f"; {thread.incomplete}" if thread.incomplete else ""
            lines.append(f"(no stack: {state}{words.wait(thread.wait)}{why})")
    return lines


def unread(threads: Iterable[tuple[int, Thread]]) -> Iterator[str]:
    """For the threads, each with its rank, that a tree leaves out for want of frames."""
    by_reason: dict[str, set[int]] = defaultdict(set)
    for rank, thread in threads:
        if thread.incomplete and not thread.frames:
            by_reason[thread.incomplete].add(rank)
    for why, ranks in by_reason.items():
        yield f"(no stack for a thread of {words.ranks(ranks)}: {why})"


def kinds_of_variables(settings: Settings) -> tuple[str, ...]:
    return ("params",) * settings.stack_shows_params + ("locals",) * settings.stack_shows_locals


def _value(variable: Variable) -> str:
    return "??" if variable.value is None else variable.value


def _frame(frame: Frame) -> str:
    return marked(frame, f"{frame.function or '??'}() at {frame.file or '?'}:{frame.line or '?'}")


def _gdb_frame(frame: Frame) -> str:
    if frame.signal:
        return frame.function or ""
    arguments = ", ".join(f"{one.name}={_value(one)}" for one in frame.params or ())
    call = (
        f"{frame.function or '??'} ({'...' if frame.line and frame.params is None else arguments})"
    )
    if frame.line:
        return f"{call} at {frame.file}:{frame.line}"
    return f"{call} from {words.address(frame)}" if frame.library else call

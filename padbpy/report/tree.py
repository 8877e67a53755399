"""The report's tree of stacks, without what would not help to find a bug. -x leaves all in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from padbpy import stacks
from padbpy.config.settings import Settings
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.report import symbols
from padbpy.report.padb.stacks import library_frames, marked, unread
from padbpy.report.variables import variable_lines
from padbpy.runtimes import entry_name, is_c_library, is_runtime
from padbpy.runtimes.packages import origin
from padbpy.stacks import Branch, LikeThreads, Stack
from padbpy.text import words
from padbpy.text.names import short
from padbpy.text.terminal import Styled

_MOST_BRANCHES = 50  # under one frame
_MOST_VARIABLES = 16  # of one frame
# What starts a program or a thread, in C, C++, OpenMP and Python.


class Threads(NamedTuple):
    main: list[LikeThreads]
    others: list[LikeThreads]
    hidden: Counter[str]  # how many run none of the program, by whose they are
    matched: list[int]  # ranks whose stacks have names that another node found

    def remarks(self) -> Iterator[str]:
        yield from unread(self.others)
        for whose, number in self.hidden.items():
            yield f"({words.count(number, 'thread')} of {whose} own not shown; see -x)"
        if self.matched:
            yield symbols.matched_by_shape(self.matched)


def sort_threads(snapshot: Snapshot, strip_below: Collection[str]) -> Threads:
    """Main threads and the program's other threads, trimmed. A rank is there once a thread."""
    found = Threads([], [], Counter(), [])
    alike: dict[tuple[object, ...], LikeThreads] = {}
    for thread, ranks, position in stacks.like_threads(snapshot):
        key = (not position, id(thread.frames), thread.incomplete, _call(thread))
        alike.setdefault(key, LikeThreads(thread, [], position)).ranks.extend(ranks)
    for thread, ranks, position in alike.values():
        if position and (whose := stacks.owner(thread)):
            found.hidden[whose] += len(ranks)
            continue
        main = stacks.main_stack(snapshot, ranks[0])
        frames = trimmed((thread.frames or ())[::-1], strip_below, _call(thread), main)
        shown = LikeThreads(replace(thread, frames=frames[::-1]), ranks, position)
        (found.others if position else found.main).append(shown)
    for threads in (found.main, found.others):
        found.matched.extend(symbols.share_names(snapshot, threads))
    return found


def trimmed(
    frames: Stack, strip_below: Collection[str], call: str | None = None, main: Stack = ()
) -> Stack:
    """From the program's first frame to its call, or to the last frame that has a name.

    `main` is the stack of the process's main thread, if that is another.
    """
    main = main or frames[::-1]
    frames = stacks.up_to_runtime(stacks.from_main(frames, strip_below), call)
    frames = stacks.fold_extension(stacks.fold_libraries(stacks.from_script(frames)))
    frames = stacks.with_folders(frames, main)
    if frames[1:] and frames[-2].function == call and origin(frames[-2]) == "library":
        frames = (*frames[:-2], frames[-1])  # the Python function that the call is named after
    return stacks.without_ends(frames)


def _call(thread: Thread) -> str | None:
    return thread.mpi_call.name if thread.mpi_call else None


def lines(root: Branch, settings: Settings) -> Iterator[str]:
    # Each entry: a branch, what starts its first line, and what starts the lines under that.
    pending = [(child, "  ", "  ", child) for child in reversed(root.ordered()[:_MOST_BRANCHES])]
    while pending:
        branch, first, margin, top = pending.pop()
        # A program may live in a library's own source tree, as its examples do.
        foreign = ("system",) if origin(_frame(top)) == "library" else ("system", "library")
        chain = _chain(branch)
        for index, (link, left_out) in enumerate(_shown(chain, foreign)):
            lead = f"{margin}  " if index else f"{first}{words.rank_set(branch.ranks)} "
            remarks = ["" if index else threads(branch), repeats(link), left_out or folded(link)]
            remark = f" ({', '.join(filter(None, remarks))})" if any(remarks) else ""
            yield Styled(lead, marked(_frame(link), _text(_frame(link))), remark)
            if not index:
                yield from (
                    f"{margin}    (callers unknown: {w})" for w in sorted(branch.incomplete)
                )
            if origin(_frame(link)) not in foreign:
                values = variable_lines(link, settings, _MOST_VARIABLES)
                yield from (f"{margin}      {line}" for line in values)
        shown = children = chain[-1].ordered()
        if len(children) > _MOST_BRANCHES:
            shown = children[: _MOST_BRANCHES - 1] + children[-1:]  # the rarest, and the commonest
            yield f"{margin}({len(children) - len(shown):,} branches not shown; see -x -t)"
        for child in reversed(shown):
            corner, below = ("└─ ", "   ") if child is shown[-1] else ("├─ ", "│  ")
            pending.append((child, margin + corner, margin + below, top))
    if len(root.children) > _MOST_BRANCHES:
        yield f"  ({len(root.children) - _MOST_BRANCHES:,} stacks not shown; see -x -t)"


def threads(branch: Branch) -> str:
    """Empty if each rank has only one here."""
    if branch.threads == len(branch.ranks):
        return ""
    return f"{branch.threads:,} threads" + (" in all" if len(branch.ranks) > 1 else "")


def repeats(branch: Branch) -> str:
    least, most = min(branch.repeats), max(branch.repeats)
    if least != most:
        return f"{least:,} to {most:,} times"
    return f"{most:,} times" if most > 1 else ""


def folded(branch: Branch) -> str:
    """What only passes a call from one of the program's frames to the next goes unsaid."""
    if not any(branch.hidden) or origin(_frame(branch)) not in ("system", "library"):
        return ""
    return f"and {library_frames(branch.hidden)}"


def _chain(branch: Branch) -> list[Branch]:
    """The branch, and what is under it until its threads part."""
    chain = [branch]
    while len(chain[-1].children) == 1:
        (child,) = chain[-1].children.values()
        if child.threads != branch.threads:
            break
        chain.append(child)
    return chain


def _shown(chain: Sequence[Branch], foreign: Collection[str]) -> Iterator[tuple[Branch, str]]:
    """Of a run of libraries' frames: the way in, the call of the C library, and where it ends."""

    def is_quiet(branch: Branch) -> bool:
        frame = _frame(branch)
        if frame.signal or frame.language or entry_name(frame.function):
            return False
        return origin(frame) in foreign or (not frame.function and ".so" in (frame.library or ""))

    for quiet, group in groupby(chain, is_quiet):
        run = kept = list(group)
        if quiet:
            named = [link for link in run if _frame(link).function] or run
            in_c = [link for link in named if is_c_library(_frame(link).library)]
            # What a language puts between the program's own frames ends nowhere of interest.
            between = run[-1] is not chain[-1] and origin(_frame(run[-1])) == "system"
            ends = {id(link) for link in (named[0], *in_c[:1], named[0 if between else -1])}
            kept = [link for link in run if id(link) in ends]
        if len(run) - len(kept) < 2:  # to say so would be no shorter
            yield from ((link, "") for link in run)
        else:
            yield kept[0], f"and {len(run) - len(kept):,} library frames"
            yield from ((link, "") for link in kept[1:])


def _frame(branch: Branch) -> Frame:
    assert branch.frame
    return branch.frame


def _text(frame: Frame) -> str:
    name = short(frame.function) if frame.function else f"?? in {words.address(frame)}"
    if frame.file and frame.line:
        return f"{name} at {frame.file}:{frame.line}"
    plain = frame.signal or not frame.function or not frame.library or entry_name(name) == name
    return name if plain or is_runtime(frame.library) else f"{name} in {frame.library}"

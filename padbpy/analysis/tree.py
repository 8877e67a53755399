"""Stacks merged across ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Callable

from padbpy.analysis import trim
from padbpy.analysis.trim import Stack
from padbpy.model.snapshot import Rank
from padbpy.model.stack import Frame, Thread


@dataclass
class Branch:
    frame: Frame | None  # None at the root
    ranks: set[int] = field(default_factory=set)
    children: dict[object, Branch] = field(default_factory=dict)
    # The frame as each rank that has variables in it holds it.
    deep: list[tuple[Frame, list[int]]] = field(default_factory=list)
    # At the outermost frame that is known: why there are none beyond it.
    incomplete: set[str] = field(default_factory=set)

    def ordered(self) -> list[Branch]:
        """The rarest first: the odd one out is usually the one to look at."""
        return sorted(
            self.children.values(), key=lambda child: (len(child.ranks), min(child.ranks))
        )


def merge(threads: Iterable[tuple[int, Thread]], cut: Callable[[Stack], Stack]) -> Branch:
    """`threads` are (rank, thread) pairs. `cut` gets each distinct stack, outermost first."""
    members: dict[tuple[int, str | None], list[int]] = defaultdict(list)
    stacks = {}
    for rank, thread in threads:
        if thread.frames:
            stacks[id(thread.frames)] = thread.frames
            members[id(thread.frames), thread.incomplete].append(rank)
    root = Branch(None)
    for (identity, incomplete), ranks in members.items():
        whole = stacks[identity][::-1]
        frames = cut(whole)
        branch = root
        for depth, frame in enumerate(frames):
            branch.ranks.update(ranks)
            place = (frame.function, frame.file, frame.line, frame.offset)
            key = place if frame.function else (*place, frame.library)
            branch = branch.children.setdefault(key, Branch(frame))
            if frame.params or frame.locals:
                branch.deep.append((frame, ranks))
            if depth == 0 and incomplete and frame.function != "main":
                branch.incomplete.add(incomplete)
        if frames:
            branch.ranks.update(ranks)
    return root


def sort_threads(
    ranks: Iterable[Rank], strip_below: Collection[str]
) -> tuple[list[tuple[int, Thread]], list[tuple[int, Thread]], int]:
    """Main threads and the program's other threads, trimmed, and how many are MPI's."""
    main, others, background = [], [], 0
    is_background: dict[int, bool] = {}
    trimmed: dict[tuple[int, str | None, str | None], Thread] = {}

    def shown(thread: Thread) -> Thread:
        call = thread.mpi_call.name if thread.mpi_call else None
        key = (id(thread.frames), call, thread.incomplete)
        if key not in trimmed:
            frames = trim.from_main((thread.frames or ())[::-1], strip_below)
            trimmed[key] = replace(thread, frames=trim.up_to_mpi(frames, call)[::-1])
        return trimmed[key]

    for rank in ranks:
        for index, thread in enumerate(rank.threads or ()):
            key = id(thread.frames)
            if key not in is_background:
                is_background[key] = trim.is_background(thread.frames or ())
            if index == 0:
                main.append((rank.rank, shown(thread)))
            elif is_background[key]:
                background += 1
            else:
                others.append((rank.rank, shown(thread)))
    return main, others, background


def past_recursion(branch: Branch) -> tuple[Branch, int]:
    """The innermost of a long run of one frame, and the run's length."""
    last, repeats = branch, 1
    while len(last.children) == 1:
        (child,) = last.children.values()
        if len(child.ranks) != len(last.ranks) or _site(child.frame) != _site(last.frame):
            break
        last, repeats = child, repeats + 1
    return (last, repeats) if repeats > 3 else (branch, 1)


def _site(frame: Frame | None) -> object:
    return frame and (frame.function, frame.file, frame.line, frame.library, frame.offset)

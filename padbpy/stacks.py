"""Stacks as a reader wants them: trimmed, and merged across ranks. They run outermost first."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Callable

from padbpy.model.snapshot import Rank
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes import entry_name, is_gpu, is_own_code, is_parallel, is_runtime, is_transport

Stack = tuple[Frame, ...]

_SUPPLIED = re.compile(r"^/usr/include/|/include/c\+\+/|/lib/python3[\d.]*/(?!site-|dist-)")


def from_main(frames: Sequence[Frame], names: Collection[str]) -> Stack:
    """Drop what called `main`, or whichever of `names` comes last among the start-up frames."""
    start = 0
    for index, frame in enumerate(frames):
        if frame.function in names:
            start = index
            if frame.function == "main":
                break
    return tuple(frames[start:])


def up_to(frames: Sequence[Frame], names: Collection[str]) -> Stack:
    """Drop what one of `names` called, unless the program's own code is running under it."""
    for index, frame in enumerate(frames):
        named = frame.function in names or entry_name(frame.function) in names
        if named and not _interrupted(frames, index):
            return tuple(frames[: index + 1])
    return tuple(frames)


def up_to_mpi(frames: Sequence[Frame], call: str | None = None) -> Stack:
    """End at the MPI call. A waiting rank spins, so what lies within differs at every look.

    `call` is its standard name, where that is known.
    """
    for index, frame in enumerate(frames):
        entered = entry_name(frame.function) or is_parallel(frame.library)
        if entered and not _interrupted(frames, index):
            # Fortran's bindings come first, and call the C function.
            names = (entry_name(inner.function) for inner in frames[index : index + 4])
            name = next(filter(None, names), None)
            named = call or name or frame.function
            return (*frames[:index], Frame(named, None, None, frame.library))
    return tuple(frames)


def own_frame(innermost_first: Sequence[Frame]) -> Frame | None:
    """Where the program itself is: its innermost frame, with a line if one is near."""
    own = [
        frame
        for frame in innermost_first
        if not (frame.signal or is_runtime(frame.library) or is_gpu(frame.library))
        if not _SUPPLIED.search(frame.path or "") and not entry_name(frame.function)
    ]
    return next((frame for frame in own if frame.line), own[0] if own else None)


def is_background_thread(frames: Sequence[Frame]) -> bool:
    """Whether a thread is one of MPI's own, running none of the program."""
    inside = any(is_parallel(f.library) or is_transport(f.library) for f in frames)
    return inside and all(is_runtime(frame.library) for frame in frames)


def _interrupted(frames: Sequence[Frame], index: int) -> bool:
    """Whether a signal handler or a callback of the program's runs within this frame."""
    within = frames[index + 1 :]
    shared = is_runtime(frames[index].library)  # a static MPI cannot be told from the program
    return any(frame.signal or (shared and is_own_code(frame)) for frame in within)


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
            frames = from_main((thread.frames or ())[::-1], strip_below)
            trimmed[key] = replace(thread, frames=up_to_mpi(frames, call)[::-1])
        return trimmed[key]

    for rank in ranks:
        for index, thread in enumerate(rank.threads or ()):
            key = id(thread.frames)
            if key not in is_background:
                is_background[key] = is_background_thread(thread.frames or ())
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

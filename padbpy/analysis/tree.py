"""Stacks merged across ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Callable

from padbpy.analysis.trim import Stack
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


def merge(threads: Iterable[tuple[int, Thread]], trim: Callable[[Stack], Stack]) -> Branch:
    """`threads` are (rank, thread) pairs. `trim` gets each distinct stack, outermost first."""
    members: dict[tuple[int, str | None], list[int]] = defaultdict(list)
    stacks = {}
    for rank, thread in threads:
        if thread.frames:
            stacks[id(thread.frames)] = thread.frames
            members[id(thread.frames), thread.incomplete].append(rank)
    root = Branch(None)
    for (identity, incomplete), ranks in members.items():
        whole = stacks[identity][::-1]
        frames = trim(whole)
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

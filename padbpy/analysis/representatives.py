"""The ranks whose variables are worth gdb's time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from padbpy.model.snapshot import Rank
from padbpy.model.stack import Frame, is_own_code


def representatives(ranks: Sequence[Rank], *, everyone: bool = False) -> list[Rank]:
    """One rank for each distinct stack, or `everyone`; the rarest stacks first.

    Only the program's own compiled frames count: the rest have no variables to show.
    """
    places: dict[int, int] = {}  # by the identity of a stack, which ranks share
    numbers: dict[tuple[Frame, ...], int] = {(): 0}
    groups: dict[frozenset[int], list[Rank]] = defaultdict(list)
    for rank in ranks:
        own = []
        for thread in rank.threads or ():
            place = places.get(id(thread.frames))
            if place is None:
                frames = tuple(f for f in thread.frames or () if is_own_code(f) and not f.language)
                place = places[id(thread.frames)] = numbers.setdefault(frames, len(numbers))
            if place:
                own.append(place)
        if own:
            groups[frozenset(own)].append(rank)
    ordered = sorted(groups.values(), key=len)
    firsts = [group[0] for group in ordered]
    return firsts + [rank for group in ordered for rank in group[1:]] if everyone else firsts

"""One text for all like ranks, with gaps that rank.js fills from a rank's own numbers.

A rank's own numbers are its rank, its pid, each of its threads' ids, and any figures that it does
not share. To find where a text has them, it is also made for a stand-in, in which the first of them
is one more, the second two more, and so on. A number that differs between the two texts tells by
how much it differs which it follows. All else is the same in both, be it a tag that equals a peer
or a name from the job.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Callable

from padbpy.model.ranks import LikeRanks, Rank, RankTable, with_figures
from padbpy.page import markup

_NUMBER = re.compile(r"([0-9]{1,3}(?:,[0-9]{3})* bytes?|-?[0-9]+)")
_GAP = "\x1e{}{:+}{}\x1e"  # which of a rank's own numbers, what to add to it, and `b` for bytes


class States:
    def __init__(self, table: RankTable) -> None:
        self._table = table
        self._stand_ins = {like: _pair(like) for like in table.like if like.pids}

    def tables(self, numbers: Iterable[int]) -> dict[str, object]:
        """The state of each of these ranks or -1, and the ids of those that share one."""
        places = dict(zip(self._table.like, count()))
        states = map(self._table.like_of.get, numbers)
        return {
            "stateOf": markup.runs([-1 if like is None else places[like] for like in states]),
            "ids": {places[like]: list(map(markup.runs, _ids(like))) for like in self._stand_ins},
            "figures": {
                places[like]: list(map(markup.runs, like.columns()))
                for like in self._stand_ins
                if like.figures
            },
        }

    def column(self, text_of: Callable[[Rank, int], str]) -> dict[str, object]:
        """A row for each state. `text_of` also gets the number of the state's first rank."""

        def text(like: LikeRanks) -> str:
            if like not in self._stand_ins:
                return text_of(like.first, like.first.rank)
            own, other = (text_of(rank, like.first.rank) for rank in self._stand_ins[like])
            return _with_gaps(own, other, like)

        return markup.column(map(text, self._table.like))


def _ids(like: LikeRanks) -> list[list[int]]:
    """All the ranks' pids; and for each thread, how far its id is from the pid in each."""
    pid, threads = like.first.pid, like.first.threads or ()
    tids = ([one.tid - pid, *like.tids[at :: len(threads)]] for at, one in enumerate(threads))
    return [[pid, *like.pids], *tids]


def _pair(like: LikeRanks) -> tuple[Rank, Rank]:
    """The first, numbered if it has figures of its own, and its stand-in."""
    first = like.first
    tids = tuple(one.tid - first.pid + step for step, one in enumerate(first.threads or (), 1))
    numbers, pids = (first.rank, first.rank + 1), (first.pid + 2,)
    other = next(replace(like, numbers=numbers, pids=pids, tids=tids, figures=()).ranks([1]))
    if not like.figures:
        return first, other
    return like.numbered(), with_figures(other, count(len(tids) + 3, 2))


def _with_gaps(text: str, other: str, like: LikeRanks) -> str:
    """The texts are those of its `_pair`."""
    first = like.first
    own = (first.rank, first.pid, *(one.tid for one in first.threads or ()), *range(like.width))
    parts = _NUMBER.split(text)
    for place, moved in enumerate(_NUMBER.split(other)):
        if moved != parts[place]:
            number = _value(parts[place])
            which = _value(moved) - number - 1
            parts[place] = _GAP.format(which, number - own[which], "b" * ("byte" in moved))
    return "".join(parts)


def _value(text: str) -> int:
    return int(text.partition(" ")[0].replace(",", ""))

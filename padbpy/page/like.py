"""One text for all like ranks, with gaps that rank.js fills from a rank's own numbers.

A rank's own numbers are its rank, its pid, each of its threads' ids, any figures that it does not
share, and one for the members of each of its rows and columns. To find where a text has them, it is
also made for a stand-in, in which the first of them is one more, the second two more, and so on. A
number that differs between the two texts tells by how much it differs which it follows. All else is
the same in both, be it a tag that equals a peer or a name from the job.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Callable

from padbpy.model.messaging import line_through, members_of, shape_of
from padbpy.model.ranks import LikeRanks, Rank, RankTable, messaging_of, with_figures
from padbpy.page import markup
from padbpy.text import words

_NUMBER = re.compile(r"([0-9]{1,3}(?:,[0-9]{3})* bytes?|-?[0-9]+)")
# Which of a rank's own numbers, what to add to it, and `b` for bytes or `m` for members.
_GAP = "\x1e{}{:+}{}\x1e"


class States:
    def __init__(self, table: RankTable) -> None:
        self._table = table
        self._shared = {like: _Shared(like) for like in table.like if like.pids}

    def tables(self, numbers: Iterable[int]) -> dict[str, object]:
        """The state of each of these ranks or -1, and the own numbers of those that share one."""
        places = dict(zip(self._table.like, count()))
        states = map(self._table.like_of.get, numbers)
        ids, figures = {}, {}
        lines: dict[range, int] = {}
        for like, shared in self._shared.items():
            ids[places[like]] = list(map(markup.runs, _ids(like)))
            columns = like.columns() if like.figures else []
            for shape in shared.shapes.values():
                own = (line_through(number, shape) for number in like.numbers)
                columns.append([lines.setdefault(line, len(lines)) for line in own])
            if columns:
                figures[places[like]] = list(map(markup.runs, columns))
        return {
            "stateOf": markup.runs([-1 if like is None else places[like] for like in states]),
            "ids": ids,
            "figures": figures,
            "members": [words.cut_ranges(members_of(line), None)[1:-1] for line in lines],
        }

    def column(self, text_of: Callable[[Rank, int], str]) -> dict[str, object]:
        """A row for each state. `text_of` also gets the number of the state's first rank."""

        def text(like: LikeRanks) -> str:
            if not (shared := self._shared.get(like)):
                return text_of(like.first, like.first.rank)
            return shared.with_gaps(*(text_of(rank, like.first.rank) for rank in shared.pair))

        return markup.column(map(text, self._table.like))


def _ids(like: LikeRanks) -> list[list[int]]:
    """All the ranks' pids; and for each thread, how far its id is from the pid in each."""
    pid, threads = like.first.pid, like.first.threads or ()
    tids = ([one.tid - pid, *like.tids[at :: len(threads)]] for at, one in enumerate(threads))
    return [[pid, *like.pids], *tids]


class _Shared:
    """`pair` is the first of some like ranks, with indexes for its figures, and its stand-in."""

    def __init__(self, like: LikeRanks) -> None:
        first, threads = like.first, like.first.threads or ()
        queues = messaging_of(first, relative=False).queues
        shapes = enumerate(map(shape_of, (queues and queues.communicators) or ()))
        # By their places among its communicators. A line of one is the rank's own number.
        self.shapes = {place: shape for place, shape in shapes if shape and shape[1:]}
        tids = tuple(one.tid - first.pid + step for step, one in enumerate(threads, 1))
        numbers, pids = (first.rank, first.rank + 1), (first.pid + 2,)
        (other,) = replace(like, numbers=numbers, pids=pids, tids=tids, figures=()).ranks([1])
        ids = (first.rank, first.pid, *(one.tid for one in threads))
        self._own = (*ids, *range(like.width + len(self.shapes)))
        self._first_line = len(ids) + like.width
        ranks = zip((first, other), (count(), count(len(ids) + 1, 2)))
        self.pair = [self._numbered(rank, like.width, numbers) for rank, numbers in ranks]

    def _numbered(self, rank: Rank, width: int, numbers: Iterator[int]) -> Rank:
        rank = with_figures(rank, numbers) if width else rank
        if not (self.shapes and rank.queues):
            return rank
        listed = tuple(
            replace(one, members=str(next(numbers))) if place in self.shapes else one
            for place, one in enumerate(rank.queues.communicators or ())
        )
        return replace(rank, queues=replace(rank.queues, communicators=listed))

    def with_gaps(self, text: str, other: str) -> str:
        parts = _NUMBER.split(text)
        for place, moved in enumerate(_NUMBER.split(other)):
            if moved != parts[place]:
                number = _value(parts[place])
                which = _value(moved) - number - 1
                kind = "m" if which >= self._first_line else "b" * ("byte" in moved)
                parts[place] = _GAP.format(which, number - self._own[which], kind)
        return "".join(parts)


def _value(text: str) -> int:
    return int(text.partition(" ")[0].replace(",", ""))

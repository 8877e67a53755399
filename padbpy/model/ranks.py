"""A launch's ranks, kept as one example of each distinct state. See docs/internals/scale.md."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress
from operator import attrgetter
from typing import Any, Callable

from padbpy.lazy import dataclass
from padbpy.model.activity import Activity
from padbpy.model.compact import compact
from padbpy.model.messaging import Messaging
from padbpy.model.probes import Probed
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.ranges import by_value
from padbpy.model.stack import Thread
from padbpy.model.text import Label, Name

_NUMBERS = attrgetter("numbers")


@compact
@dataclass(frozen=True)
class Rank:
    rank: int
    host: Label
    pid: int
    exe: Name | None
    state: Label | None = None  # the letter from /proc
    chosen_because: Name | None = None
    threads: tuple[Thread, ...] | None = None  # the main thread first
    queues: Queues | None = None
    mpi_call: MpiCall | None = None  # of the first thread that is in MPI
    activity: Activity | None = None
    probed: Probed | None = None  # in the modes that pause no rank


@compact
@dataclass(frozen=True, eq=False)
class LikeRanks:
    """Ranks that differ only in who they are and, if `relative`, in their peers."""

    first: Rank
    numbers: tuple[int, ...]  # rising
    relative: bool = False  # each has its peers at the same distances as the first has
    # Of all but the first:
    hosts: tuple[Label, ...] = ()
    pids: tuple[int, ...] = ()
    tids: tuple[int, ...] = ()  # for each in turn, how far each thread's id is from its pid

    @property
    def varies(self) -> bool:
        """Whether its ranks' peers, if they have any, differ."""
        return self.relative and len(self.numbers) > 1

    def ranks(self, places: Iterable[int] | None = None) -> Iterator[Rank]:
        """Those at some places in `numbers`, or all."""
        first, threads, messaging = self.first, self.first.threads, None
        count = len(threads or ())
        for place in range(len(self.numbers)) if places is None else places:
            if not place:
                yield first
                continue
            messaging = messaging or messaging_of(first, relative=self.relative)
            number, pid = self.numbers[place], self.pids[place - 1]
            calls, queues = messaging.at(number)
            tids = self.tids[(place - 1) * count : place * count]
            own = threads and tuple(
                [
                    Thread(
                        pid + tid, t.frames, t.state, t.wait, t.incomplete, t.mpi_call and calls[i]
                    )
                    for t, tid, i in zip(threads, tids, messaging.callers)
                ]
            )
            who = (number, self.hosts[place - 1], pid, first.exe, first.state, first.chosen_because)
            yield Rank(*who, own, queues, first.mpi_call and calls[0], first.activity, first.probed)

    def only(self, kept: Sequence[bool]) -> LikeRanks | None:
        """`kept` says of each of `numbers` whether it stays."""
        if all(kept) or not any(kept):
            return self if kept[0] else None
        start, count = kept.index(True), len(self.first.threads or ())
        rest = kept[start + 1 :]
        of_threads = chain.from_iterable(zip(*[rest] * count))
        return LikeRanks(
            next(self.ranks([start])),
            tuple(compress(self.numbers, kept)),
            self.relative,
            tuple(compress(self.hosts[start:], rest)),
            tuple(compress(self.pids[start:], rest)),
            tuple(compress(self.tids[start * count :], of_threads)),
        )


def messaging_of(rank: Rank, *, relative: bool) -> Messaging:
    by_thread = [thread.mpi_call for thread in rank.threads or ()]
    return Messaging.of(rank.rank, rank.mpi_call, by_thread, rank.queues, relative=relative)


@dataclass(frozen=True, eq=False)
class RankTable(Mapping[int, Rank]):
    """By number, in order. A rank other than an example is made when it is asked for."""

    like: tuple[LikeRanks, ...] = ()  # in the order of their first

    @staticmethod
    def of(ranks: Iterable[Rank]) -> RankTable:
        """Each by itself."""
        return RankTable.joined(LikeRanks(rank, (rank.rank,)) for rank in ranks)

    @staticmethod
    def joined(parts: Iterable[LikeRanks | None]) -> RankTable:
        return RankTable(tuple(sorted(filter(None, parts), key=attrgetter("first.rank"))))

    @cached_property
    def like_of(self) -> dict[int, LikeRanks]:
        """In rank order."""
        found: dict[int, Any] = dict.fromkeys(sorted(chain.from_iterable(map(_NUMBERS, self.like))))
        for like in self.like:
            for number in like.numbers:
                found[number] = like
        return found

    @cached_property
    def examples(self) -> list[Rank]:
        return [like.first for like in self.like]

    @cached_property
    def of_each_library(self) -> list[Rank]:
        """An example for each library, each reason for lacking queues, and having histories."""
        found = ((rank.queues, rank) for rank in self.examples)
        return list({q and (q.library, q.reason, not q.histories): r for q, r in found}.values())

    @cached_property
    def hosts(self) -> set[str]:
        return {rank.host for rank in self.examples}.union(*(like.hosts for like in self.like))

    @cached_property
    def _size(self) -> int:
        return sum(map(len, map(_NUMBERS, self.like)))

    def __len__(self) -> int:
        return self._size

    def __hash__(self) -> int:
        """Equal tables may group their ranks differently."""
        return hash(tuple(self))

    def __bool__(self) -> bool:
        return bool(self.like)

    def __iter__(self) -> Iterator[int]:
        return iter(self.like_of)

    def __contains__(self, number: object) -> bool:
        return number in self.like_of

    def __getitem__(self, number: int) -> Rank:
        like = self.like_of[number]
        place = bisect_left(like.numbers, number)
        return next(like.ranks([place])) if place else like.first

    def ranks(self) -> Iterator[Rank]:
        """Every one."""
        made = {like: like.ranks() for like in self.like if like.pids}
        return (next(made[like]) if like.pids else like.first for like in self.like_of.values())

    def example(self, number: int) -> Rank:
        """One that is in the same state, for what does not depend on its peers or who it is."""
        return self.like_of[number].first

    def host(self, number: int) -> str:
        like = self.like_of[number]
        place = bisect_left(like.numbers, number)
        return like.hosts[place - 1] if place else like.first.host

    def examples_of(self, numbers: Iterable[int]) -> list[Rank]:
        """One for each of the states that these ranks are in."""
        return [like.first for like in dict.fromkeys(map(self.like_of.__getitem__, numbers))]

    def split(self, numbers: Iterable[int]) -> dict[LikeRanks, list[int]]:
        return by_value(self.like_of, numbers)

    def where(self, test: Callable[[Rank], object]) -> set[int]:
        """The ranks whose example passes."""
        return set(chain.from_iterable(like.numbers for like in self.like if test(like.first)))

    def among(self, numbers: Collection[int], test: Callable[[Rank], object]) -> set[int]:
        """Those of `numbers` whose example passes, in a time that does not grow with the rest."""
        if len(numbers) > len(self.like):
            return self.where(test).intersection(numbers)
        return {number for number in numbers if number in self and test(self.example(number))}

    def changed(self, change: Callable[[Rank], Rank]) -> RankTable:
        """With the same change to each. It may drop all of a rank's threads, but not just some."""
        made = ((like, change(like.first)) for like in self.like)
        return RankTable(
            tuple(
                like
                if first is like.first
                else replace(like, first=first, tids=like.tids if first.threads else ())
                for like, first in made
            )
        )

    def only(self, is_wanted: Callable[[int], bool]) -> RankTable:
        return RankTable.joined(like.only(list(map(is_wanted, like.numbers))) for like in self.like)

    def with_ranks(self, ranks: Sequence[Rank]) -> RankTable:
        """With these in place of the ones that have their numbers."""
        gone = {rank.rank for rank in ranks}
        kept = (
            like
            if gone.isdisjoint(like.numbers)
            else like.only([n not in gone for n in like.numbers])
            for like in self.like
        )
        return RankTable.joined((*kept, *RankTable.of(ranks).like))

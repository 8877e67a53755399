"""A launch's ranks, kept as one example of each distinct state. See docs/internals/scale.md."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress, count
from operator import add, attrgetter
from typing import Any, Callable

from padbpy.lazy import dataclass
from padbpy.model.activity import Activity
from padbpy.model.compact import compact
from padbpy.model.messaging import Messaging, messages_of
from padbpy.model.probes import Probed
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.ranges import by_value
from padbpy.model.stack import Frame, Thread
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
    """Ranks that differ only in who they are, and perhaps in their peers, tags and sizes."""

    first: Rank
    numbers: tuple[int, ...]  # rising
    relative: bool = False  # peers are kept as distances from the rank
    # Of all but the first:
    hosts: tuple[Label, ...] = ()
    pids: tuple[int, ...] = ()
    tids: tuple[int, ...] = ()  # for each in turn, how far each thread's id is from its pid
    # If they differ in those, the figures of all in turn, as `Messaging.apart` gives them.
    figures: tuple[int, ...] = ()

    @property
    def varies(self) -> bool:
        """Whether its ranks' peers, if they have any, follow their numbers."""
        return self.relative and len(self.numbers) > 1

    @property
    def width(self) -> int:
        """How many of `figures` each has."""
        return len(self.figures) // len(self.numbers)

    def place(self, number: int) -> int:
        return bisect_left(self.numbers, number)

    def ranks(self, places: Iterable[int] | None = None) -> Iterator[Rank]:
        """Those at some places in `numbers`, or all."""
        first, threads, messaging = self.first, self.first.threads, None
        each, width = len(threads or ()), self.width
        for place in range(len(self.numbers)) if places is None else places:
            if not place:
                yield first
                continue
            messaging = messaging or messaging_of(first, relative=self.relative)
            number, pid = self.numbers[place], self.pids[place - 1]
            calls, queues = messaging.at(number, self.figures[place * width : (place + 1) * width])
            tids = self.tids[(place - 1) * each : place * each]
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

    def numbered(self) -> Rank:
        """The first, with an index into `columns` in place of each peer, tag and size."""
        return with_figures(self.first, count())

    def columns(self) -> list[Sequence[int]]:
        """For each figure, every rank's. Peers are world ranks."""
        distances = messaging_of(self.first, relative=self.relative).distances()
        kept = (self.figures[index :: self.width] for index in range(self.width))
        return [list(map(add, one, self.numbers)) if d else one for one, d in zip(kept, distances)]

    def exact(self) -> Iterator[LikeRanks]:
        """Split into parts that need no `figures`."""
        if not self.figures:
            yield self
            return
        alike, each = defaultdict(list), len(self.first.threads or ())
        for place, figures in enumerate(zip(*[iter(self.figures)] * self.width)):
            alike[figures].append(place)
        for first, (_, *rest) in zip(self.ranks(own[0] for own in alike.values()), alike.values()):
            if not rest:
                yield LikeRanks(first, (first.rank,), self.relative)
                continue
            yield LikeRanks(
                first,
                (first.rank, *[self.numbers[place] for place in rest]),
                self.relative,
                tuple([self.hosts[place - 1] for place in rest]),
                tuple([self.pids[place - 1] for place in rest]),
                tuple([n for place in rest for n in self.tids[(place - 1) * each : place * each]]),
            )

    def sizeless(self) -> LikeRanks:
        """With its index for each size in `figures`, so that distinct calls stay distinct."""
        if not self.figures:
            return self
        numbered = messaging_of(self.numbered(), relative=False)
        held = messages_of(numbered.queues) if numbered.queues else ()
        own, figures = figures_of(self.first), list(self.figures)
        for index in {one.bytes for one in (*numbered.calls, *held)}:
            if index is not None:
                own[index], figures[index :: self.width] = index, [index] * len(self.numbers)
        return replace(self, first=with_figures(self.first, own), figures=tuple(figures))

    def only(self, kept: Sequence[bool]) -> LikeRanks | None:
        """`kept` says of each of `numbers` whether it stays."""
        if all(kept) or not any(kept):
            return self if kept[0] else None
        start, each = kept.index(True), len(self.first.threads or ())
        rest = kept[start + 1 :]
        return LikeRanks(
            next(self.ranks([start])),
            tuple(compress(self.numbers, kept)),
            self.relative,
            tuple(compress(self.hosts[start:], rest)),
            tuple(compress(self.pids[start:], rest)),
            _rows(self.tids[start * each :], each, rest),
            _rows(self.figures, self.width, kept) if any(rest) else (),
        )

    def changed(self, change: Callable[[Rank], Rank]) -> list[LikeRanks]:
        if (first := change(self.first)) is self.first:
            return [self]
        if self.figures and len(figures_of(first)) != self.width:
            return [one for part in self.exact() for one in part.changed(change)]
        return [replace(self, first=first, tids=self.tids if first.threads else ())]


def _rows(cells: Sequence[int], width: int, kept: Sequence[bool]) -> tuple[int, ...]:
    return tuple(compress(cells, chain.from_iterable(zip(*[kept] * width))))


def figures_of(rank: Rank) -> list[int]:
    return messaging_of(rank, relative=False).apart()[1]


def with_figures(rank: Rank, figures: Iterable[int]) -> Rank:
    """With these as its peers, tags and sizes."""
    messaging = messaging_of(rank, relative=False)
    calls, queues = messaging.at(rank.rank, figures)
    threads = rank.threads and tuple(
        replace(thread, mpi_call=thread.mpi_call and calls[index])
        for thread, index in zip(rank.threads, messaging.callers)
    )
    return replace(rank, threads=threads, queues=queues, mpi_call=rank.mpi_call and calls[0])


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

    def exact_where(self, test: Callable[[Rank], object]) -> RankTable:
        """The same ranks, with no `figures` in a state whose example passes."""
        if not (split := {like for like in self.like if like.figures and test(like.first)}):
            return self
        parts = (like.exact() if like in split else (like,) for like in self.like)
        return RankTable.joined(chain.from_iterable(parts))

    @cached_property
    def envelopes(self) -> RankTable:
        """For matching messages: no state has `figures`, and sizes are not to be trusted."""
        if not any(like.figures for like in self.like):
            return self
        return RankTable.joined(part for like in self.like for part in like.sizeless().exact())

    @cached_property
    def like_of(self) -> dict[int, LikeRanks]:
        """In rank order."""
        found: dict[int, Any] = dict.fromkeys(sorted(chain.from_iterable(map(_NUMBERS, self.like))))
        for like in self.like:
            for number in like.numbers:
                found[number] = like
        return found

    @cached_property
    def grouped(self) -> Grouping:
        return Grouping(self)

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
        place = like.place(number)
        return next(like.ranks([place])) if place else like.first

    def ranks(self) -> Iterator[Rank]:
        """Every one."""
        made = {like: like.ranks() for like in self.like if like.pids}
        return (next(made[like]) if like.pids else like.first for like in self.like_of.values())

    def example(self, number: int) -> Rank:
        """One that is in the same state, though its peers, tags and sizes may be others."""
        return self.like_of[number].first

    def host(self, number: int) -> str:
        like = self.like_of[number]
        place = like.place(number)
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
        return RankTable.joined(part for like in self.like for part in like.changed(change))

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


class RankGroup:
    """Ranks whose threads have the same stacks, are in the same functions and do the same.

    Their pids, queues and calls' arguments may differ. A group can be a dictionary's key.
    """

    __slots__ = ("first", "numbers", "stacks")

    def __init__(self, first: Rank, stacks: list[int]) -> None:
        self.first = first  # the example
        self.numbers: list[int] = []
        self.stacks = stacks  # for each thread, an index into `Snapshot.stacks`


class Grouping:
    def __init__(self, table: RankTable) -> None:
        self.of_example: dict[int, RankGroup] = {}
        # Collecting and loading make equal stacks one object, which is far quicker to compare.
        groups: dict[tuple[object, ...], RankGroup] = {}
        stacks: dict[int, tuple[int, tuple[Frame, ...] | None]] = {}
        for like in table.like:
            rank = like.first
            threads, activity = rank.threads or (), rank.activity
            key = (
                rank.mpi_call and rank.mpi_call.name,
                activity and (activity.doing, activity.detail, activity.thread),
                *[(id(t.frames), t.incomplete, t.mpi_call and t.mpi_call.name) for t in threads],
            )
            if (group := groups.get(key)) is None:
                own = [stacks.setdefault(id(t.frames), (len(stacks), t.frames))[0] for t in threads]
                group = groups[key] = RankGroup(rank, own)
            group.numbers += like.numbers
            self.of_example[rank.rank] = group
        for group in groups.values():
            group.numbers.sort()
        self.groups, self.stacks = list(groups.values()), [frames for _, frames in stacks.values()]

"""All members' histories of a communicator, compared by the numbers of its collectives.

A rank need not stay in a collective that it has issued: it may be through already, or have left
it to run in the background or on a GPU. So the number, not the call, says who has arrived.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property
from typing import Callable, NamedTuple

from padbpy.model.histories import Collective, GroupHistory
from padbpy.model.queues import Communicator, MpiCall
from padbpy.model.ranges import unfold
from padbpy.model.ranks import Rank, RankTable
from padbpy.runtimes import operation
from padbpy.runtimes.torch import ON_GPU
from padbpy.verdict.waits import Group, Waiting, group_of


class Conflict(NamedTuple):
    """Members have issued different operations under one number, so it cannot finish."""

    number: int
    parties: list[list[int]]  # those that agree with each other


def of_rank(rank: Rank) -> Iterator[tuple[Communicator, GroupHistory]]:
    queues = rank.queues
    if queues and queues.histories:
        by_id = {history.communicator_id: history for history in queues.histories.groups}
        for communicator in reversed(queues.communicators or ()):  # which are after any of MPI's
            if communicator.id is not None and (history := by_id.pop(communicator.id, None)):
                yield communicator, history


class Histories:
    def __init__(self, ranks: RankTable, waits: Mapping[int, Waiting]) -> None:
        self._ranks, self._waits = ranks, waits
        self._foreign: dict[Group, bool] = {}
        self.of: dict[Group, dict[int, GroupHistory]] = defaultdict(dict)
        self._with_histories = sorted(ranks.where(lambda r: r.queues and r.queues.histories))
        own = cache(lambda like: [(group_of(c), h) for c, h in of_rank(like.first) if c.members])
        for number in self._with_histories:
            for group, history in own(ranks.like_of[number]):
                self.of[group][number] = history
        found = ((group, self._conflict(group)) for group in self.of)
        self.conflicts = {group: conflict for group, conflict in found if conflict}

    @property
    def on_gpu(self) -> bool:
        ranks = self._ranks.examples_of(self._with_histories)
        return any(history.backend in ON_GPU for rank in ranks for _, history in of_rank(rank))

    @cached_property
    def groups_made(self) -> dict[int, int]:
        """By rank."""
        queues = ((n, self._ranks.example(n).queues) for n in self._with_histories)
        kept = ((number, own and own.histories) for number, own in queues)
        return {number: one.groups_made for number, one in kept if one and one.groups_made}

    @cached_property
    def contested(self) -> dict[int, list[list[int]]]:
        """By each counted name that ranks have given to different groups, those that agree."""
        claims: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for rank, count in self.groups_made.items():
            queues = self._ranks.example(rank).queues
            for one in (queues and queues.communicators) or ():
                if one.id and one.id < count and one.members and one.size != 1:
                    claims[one.id][one.members].append(rank)
        return {name: list(sides.values()) for name, sides in claims.items() if len(sides) > 1}

    def is_foreign(self, rank: int, call: MpiCall, size: int) -> bool:
        """Whether a rank's call is on a group that has members outside the launch."""
        queues = self._ranks.example(rank).queues
        if not (queues and queues.histories and call.communicator_id):
            return False
        own = next((c for c in queues.communicators or () if c.name == call.communicator), None)
        if not (own and own.members):
            return False
        if (group := group_of(own)) not in self._foreign:
            counted = call.communicator_id < self.groups_made.get(rank, 0)
            making = operation(call.name).makes_group
            # One that torch's count names is the launch's, though a member may not have made it.
            self._foreign[group] = not counted and any(
                member >= size or (not making and self._lacks(member, own, place))
                for place, member in enumerate(unfold(own.members))
            )
        return self._foreign[group]

    def _lacks(self, rank: int, communicator: Communicator, place: int) -> bool:
        queues = self._ranks[rank].queues if rank in self._ranks else None
        listed = queues.communicators if queues and queues.histories else None
        same = (one for one in listed or () if one.id == communicator.id)
        return listed is not None and not any(one.rank in (place, None) for one in same)

    def is_doomed(self, group: Group, number: int | None) -> bool:
        return group in self.conflicts and self.conflicts[group].number == number

    def routine(self, group: Group, number: int | None, rank: int) -> int:
        """Of a rank's collective: more if it goes on as before, -1 if its rank decides it."""
        history = self.of[group].get(rank)
        if not (history and (own := history.collective(number)) and own.site):
            return 0
        earlier = [one.site for one in history.collectives if one.number < own.number]
        if own.site in earlier:
            return 1
        # With no record of the past, one that is in a loop is likely to have been there before.
        return -1 if own.site.condition else len(own.site.loops or ()) * (not earlier)

    def absent(
        self, group: Group, number: int, members: Iterable[int], frozen: Collection[int]
    ) -> set[int]:
        """The members without which a collective cannot finish.

        `frozen` ranks do not even carry out what they have issued.
        """

        def is_absent(rank: int) -> bool:
            history = self.of[group].get(rank)
            if history is None or history.issued is None or history.unfinished is None:
                return not self._may_have_issued(rank, listed=history is not None)
            behind = history.unfinished < number + (rank in frozen)
            return history.issued < number or behind

        return set(filter(is_absent, members))

    def _may_have_issued(self, rank: int, *, listed: bool) -> bool:
        """For one whose numbers are unknown. Any but a waiting rank is a way out in any case."""
        if rank not in self._waits:
            return False
        queues = self._ranks.example(rank).queues
        return listed or not (queues and queues.histories and queues.communicators is not None)

    def _conflict(self, group: Group) -> Conflict | None:
        """At the lowest unfinished number. Whatever follows it is only out of step."""
        histories = self.of[group]
        number = min(filter(None, (history.pending for history in histories.values())), default=0)
        issuers = [rank for rank, history in histories.items() if (history.issued or 0) >= number]
        if not number:
            return None
        entries = {rank: histories[rank].collective(number) for rank in issuers}
        # A root may send less than the others have room for.
        comparable = len(issuers) == len(list(unfold(group.members))) or not any(
            operation(entry.name).from_root for entry in entries.values() if entry
        )
        aspects: tuple[Callable[[int], object], ...] = (
            lambda rank: _comparable(entries[rank]),
            lambda rank: entry.bytes if comparable and (entry := entries[rank]) else None,
            lambda rank: self._root(rank, group, number),
        )
        for aspect in aspects:
            alike = defaultdict(list)
            for rank in issuers:
                alike[aspect(rank)].append(rank)
            unknown = alike.pop(None, [])
            if len(parties := list(alike.values())) > 1:
                # Those that got through made a call that can be left early.
                early = [p for p in parties if (e := entries[p[0]]) and _is_rooted(e.name)]
                through = [rank for rank in unknown if (histories[rank].unfinished or 0) > number]
                for party in early if len(early) == 1 else ():
                    party += through
                return Conflict(number, parties)
        parties = _by_launches(histories)
        return Conflict(number, parties) if parties else None

    def _root(self, rank: int, group: Group, number: int) -> int | None:
        """Only a call has one, and it is of that number only if the rank has issued no other."""
        entered = self._waits[rank].entered if rank in self._waits else None
        if entered and (entered.group, entered.number) == (group, number):
            return entered.call.root if self.of[group][rank].issued == number else None
        return None


def _is_rooted(name: str) -> bool:
    return operation(name).from_root or operation(name).to_root


def _comparable(entry: Collective | None) -> str | None:
    return entry.name if entry and not operation(entry.name).batches else None


def _by_launches(histories: Mapping[int, GroupHistory]) -> list[list[int]]:
    """Of two ranks that are in step, one cannot have more of one kind and fewer of another."""
    counts = {rank: Counter(one.launched) for rank, one in histories.items() if one.launched}
    kinds = Counter(frozenset(own.items()) for own in counts.values())
    usual = Counter(dict(kinds.most_common(1)[0][0])) if kinds else Counter()
    odd = [rank for rank, own in counts.items() if own - usual and usual - own]
    return [odd, [rank for rank, own in counts.items() if own == usual]] if odd else []

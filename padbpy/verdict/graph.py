"""Which waiting ranks nothing can free. This graph errs only towards freeing them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from padbpy import graphs
from padbpy.verdict.blame import parties
from padbpy.verdict.states import RankStates
from padbpy.verdict.waits import EVERYONE, Group

_MOST_EDGES = 8  # to a rank, on average, from nodes that need all of a collective's members


class WaitGraph:
    """Nodes below zero stand for communicators, so that no pair of members needs an edge."""

    def __init__(self, standings: RankStates) -> None:
        self._standings = standings
        self._needs: dict[int, list[int]] = {}
        self._needs_all: dict[int, list[int]] = {}
        self._nodes: dict[object, int] = {}
        self._room = _MOST_EDGES * standings.size
        self.free = {rank for rank, wait in standings.waits.items() if wait.free}
        for rank, wait in standings.waits.items():
            self._needs[rank] = [*wait.peers, *map(self._any_of, wait.anyone)]
            activity = standings.ranks[rank].activity
            if activity and activity.doing == "polling":  # its loop may test for more than was seen
                self._needs[rank].append(self._any_of(EVERYONE))
        for group, ranks in standings.entered.items():
            self._add_collectives(group, ranks)

    def stuck(self, able: Iterable[int]) -> set[int]:
        free = graphs.freed(self._needs, self._needs_all, self.free.union(able))
        return self._standings.of["waiting"] - free

    def _add_collectives(self, group: Group, ranks: list[int]) -> None:
        standings = self._standings
        if len(ranks) == standings.count(group.members) and len(parties(standings, ranks)) == 1:
            self.free.update(ranks)  # all are there and agree, so only the library can be waiting
            return
        by_name = defaultdict(list)
        for rank in ranks:
            entered = standings.waits[rank].entered
            by_name[entered.call.name if entered and entered.synchronizing else None].append(rank)
        for name, inside in by_name.items():
            node = self._all_of(group, name, inside) if name else None
            for rank in inside:
                near = standings.waits[rank].neighbours
                self._needs[rank] += [node] if node else near or [self._any_of(group.members)]

    def _any_of(self, members: str) -> int:
        if members not in self._nodes:
            node = self._nodes[members] = -1 - len(self._nodes)
            self._needs[node] = self._standings.members(members)
        return self._nodes[members]

    def _all_of(self, group: Group, name: str, inside: list[int]) -> int | None:
        """A node that needs every other member, if none of those can have been through already."""
        standings = self._standings
        self._room -= standings.count(group.members)
        if self._room < 0 or not self.free.isdisjoint(inside):
            return None
        absent = set(standings.members(group.members)).difference(inside)
        if not absent or any(self._may_owe(rank, name) for rank in absent):
            return None
        node = self._nodes[group, name] = -1 - len(self._nodes)
        self._needs_all[node] = list(absent)
        return node

    def _may_owe(self, number: int, name: str) -> bool:
        """Whether a rank may be in the call, or have left it with its last messages unsent."""
        standings = self._standings
        if number in standings.of["dead"] or number in standings.of["finalizing"]:
            return False
        rank = standings.ranks.get(number)
        if rank is None or number in standings.of["unknown"] or number in standings.of["moving"]:
            return True
        if number in standings.waits:
            return bool(
                rank.mpi_call and rank.mpi_call.name == name and standings.waits[number].free
            )
        inner = rank.queues and rank.queues.collective
        return not (inner and inner.sends == ()) or bool(rank.mpi_call)

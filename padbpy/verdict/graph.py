"""The wait-for graph: who waits for whom, and which waiting ranks nothing can free.

A node below zero is a hub: a set of ranks that many wait for, such as a communicator's members.
With hubs, no pair of members needs an edge of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from padbpy import graphs
from padbpy.runtimes import operation
from padbpy.verdict.edges import Edges
from padbpy.verdict.states import RankStates
from padbpy.verdict.waits import EVERYONE, Group, Waiting

_MOST_EDGES = 8  # to a rank, on average, from hubs that need all of a collective's members


class Hub(NamedTuple):
    """Any one of `members`; or, with `collective` or `finalize`, those that have not entered it."""

    members: str
    collective: Group | None = None
    finalize: bool = False
    number: int | None = None  # of the collective

    @property
    def is_vague(self) -> bool:
        """Whether any one rank would do, or which ranks are meant is not known."""
        return not self.finalize and (self.collective is None or self.members == EVERYONE)


class WaitGraph:
    def __init__(self, states: RankStates) -> None:
        self.states = states
        self.hubs: dict[int, Hub] = {}  # by node
        self._nodes: dict[Hub, int] = {}
        # Ranks whose wait may end with no help from any rank.
        self.free = set(states.waiting(states.waits, attrgetter("free")))
        # Those in a collective that all have entered alike, as far as its arguments can be read.
        self.agreed: set[int] = set()
        # What would free a hub: one of its `_needs_any`, or all of its `_needs_all`.
        self._needs_any: dict[int, list[int]] = {}
        self._needs_all: dict[int, list[int]] = {}
        self._room = _MOST_EDGES * states.size
        self._also: dict[Waiting, tuple[Iterable[int], int | None]] = {}  # more peers, and a hub
        for group, ranks in states.entered.items():
            by_number: dict[int | None, dict[Waiting, list[int]]] = defaultdict(dict)
            for wait, inside in states.by_wait(ranks).items():
                by_number[wait.entered.number if wait.entered else None][wait] = inside
            if unnumbered := by_number.pop(None, None):
                self._add_collective(group, ranks, unnumbered)
            for number, parts in by_number.items():
                self._add_numbered(Hub(group.members, group, number=number), parts)

    def stuck(self, able: Iterable[int]) -> set[int]:
        """The waiting ranks that nothing `able` can do would free. It errs only towards freeing."""
        waiting, free = self.states.of["waiting"], self.free.union(able)
        return waiting - graphs.freed(self._needs, self._needs_all, free) if free else waiting

    def edges(self, waiters: set[int], among: set[int], *, only_stuck: bool = False) -> Edges:
        """The waits of `waiters` for `among`, as a programmer sees them.

        A collective waits for the members that are not in it, however the library passes it on.
        `only_stuck` leaves out a wait for just anyone, if it may also end by itself.
        """
        edges = Edges(self.states.waits, waiters, among)
        for wait in dict.fromkeys(map(self.states.waits.get, sorted(waiters))):
            hubs = self._hubs_of(wait, only_stuck) if wait else [Hub(EVERYONE, finalize=True)]
            edges.add(wait, wait.peers if wait else [], nodes := list(map(self._node, hubs)))
            for node, hub in zip(nodes, hubs):
                if node not in edges:
                    edges.of_hubs[node] = sorted(self._awaited(hub) & among)
        return edges

    @cached_property
    def _needs(self) -> Edges:
        """Any one of its edges would free a node."""
        needs = Edges(self.states.waits, self.states.waits, None)
        for wait in self.states.every_wait:
            peers, node = self._also.get(wait, ((), None))
            anyone = (*wait.anyone, EVERYONE) if wait.polls else wait.anyone
            hubs = [*map(self._any_of, anyone), *([node] if node else ())]
            needs.add(wait, [*wait.peers, *peers], hubs)
        needs.of_hubs = self._needs_any
        return needs

    def _hubs_of(self, wait: Waiting, only_stuck: bool) -> list[Hub]:
        hubs = [] if only_stuck and wait.free else [Hub(members) for members in wait.anyone]
        if entered := wait.entered:
            hubs.append(Hub(entered.group.members, entered.group, number=entered.number))
        return hubs

    def _awaited(self, hub: Hub) -> set[int]:
        members = set(self.states.members(hub.members))
        if hub.collective and hub.number:
            states = self.states
            if states.histories.is_doomed(hub.collective, hub.number):
                return set()
            frozen = states.among("stopped", "crashed")
            return states.histories.absent(hub.collective, hub.number, members, frozen)
        if hub.collective:
            return self._absent(members, self.states.entered[hub.collective])
        return members - self.states.of["finalizing"] if hub.finalize else members

    def _absent(self, members: set[int], inside: list[int]) -> set[int]:
        """The members that a collective lacks.

        Some may have left it early. They are passed over if there is a better explanation: a rank
        that the library's requests wait for, or one within it that makes another call.
        """
        states, absent = self.states, members.difference(inside)
        waits = states.by_wait(inside)
        if any(wait.entered and wait.entered.synchronizing for wait in waits):
            return absent
        finalizing = states.of["finalizing"]
        gone_on = states.waiters if all(wait.neighbours for wait in waits) else finalizing
        needed = {
            peer for wait in waits for rank in waits[wait] for peer in wait.neighbours_of(rank)
        }
        kept = {rank for rank in absent if rank in needed or rank not in gone_on}
        disagree = not kept and absent and len(states.parties(inside)) > 1
        return kept if disagree or not kept <= finalizing else absent

    def _node(self, hub: Hub) -> int:
        if hub not in self._nodes:
            self._nodes[hub] = self._new_node(hub)
        return self._nodes[hub]

    def _new_node(self, hub: Hub) -> int:
        node = -1 - len(self.hubs)
        self.hubs[node] = hub
        return node

    def _any_of(self, members: str) -> int:
        node = self._node(Hub(members))
        if node not in self._needs_any:
            self._needs_any[node] = self.states.members(members)
        return node

    def _add_numbered(self, hub: Hub, parts: dict[Waiting, list[int]]) -> None:
        """Once every member has issued it alike, it only takes time."""
        states = self.states
        if hub.collective and states.histories.is_doomed(hub.collective, hub.number):
            return
        if not (absent := self._awaited(hub)):
            self.free.update(*parts.values())
            return
        node = self._node(hub)
        if all(wait.entered and wait.entered.synchronizing for wait in parts):
            self._needs_all[node] = list(absent)
        else:
            self._needs_any[node] = list(absent)
        for wait in parts:
            self._also[wait] = (), node

    def _add_collective(
        self, group: Group, ranks: list[int], unnumbered: dict[Waiting, list[int]]
    ) -> None:
        """`ranks` are all that are in some collective on the group."""
        states = self.states
        if len(ranks) == states.count(group.members) and len(states.parties(ranks)) == 1:
            # A synchronizing one has no other arguments that could differ, so only the library
            # can be waiting. That may also be waiting for any rank that is at work.
            entered = states.waits[ranks[0]].entered
            only_slow = states.active or (entered and entered.synchronizing)
            if entered and operation(entered.call.name).makes_group:
                # They may have been given the addresses of another group of the same name.
                only_slow = group.id not in states.histories.contested
            (self.free if only_slow else self.agreed).update(ranks)
            return
        by_name = defaultdict(list)
        for wait in unnumbered:
            entered = wait.entered
            by_name[entered.call.name if entered and entered.synchronizing else None].append(wait)
        for name, waits in by_name.items():
            inside = [rank for wait in waits for rank in unnumbered[wait]]
            node = self._all_of(group, name, inside) if name else None
            for wait in waits:
                if wait.neighbours and not node:
                    self._also[wait] = wait.neighbours, None
                else:
                    self._also[wait] = (), node or self._any_of(group.members)

    def _all_of(self, group: Group, name: str, inside: list[int]) -> int | None:
        """A hub that needs every other member, if none of those can have been through already."""
        self._room -= self.states.count(group.members)
        if self._room < 0 or not self.free.isdisjoint(inside):
            return None
        absent = set(self.states.members(group.members)).difference(inside)
        if not absent or any(self._may_owe(rank, name) for rank in absent):
            return None
        node = self._new_node(Hub(group.members, group))
        self._needs_all[node] = list(absent)
        return node

    def _may_owe(self, number: int, name: str) -> bool:
        """Whether a rank may be in the call, or have left it with its last messages unsent."""
        states = self.states
        if number in states.of["dead"] or number in states.of["finalizing"]:
            return False
        rank = states.ranks.example(number) if number in states.ranks else None
        if rank is None or number in states.of["unknown"] or number in states.of["moving"]:
            return True
        if number in states.waits:
            return bool(rank.mpi_call and rank.mpi_call.name == name and states.waits[number].free)
        traffic = rank.queues and rank.queues.collective
        return not (traffic and traffic.sends == ()) or bool(rank.mpi_call)

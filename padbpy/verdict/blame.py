"""From waiting ranks to those at the root of their waits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Callable

from padbpy.model.diagnosis import Finding, Kind
from padbpy.model.queues import Message
from padbpy.model.ranks import Rank
from padbpy.runtimes import operation
from padbpy.verdict import groups, waits
from padbpy.verdict.graph import WaitGraph
from padbpy.verdict.inboxes import Inbox, inboxes
from padbpy.verdict.states import RankStates


class Blame:
    """Where the waits of `waiters` for `among` lead."""

    def __init__(self, graph: WaitGraph, waiters: set[int], among: set[int]) -> None:
        self._states, self._hubs = graph.states, graph.hubs
        self._edges = graph.edges(waiters, among)
        # A rank that only waits for another says nothing, and a chain may have a million.
        self._components = [
            (nodes, closed)
            for nodes, closed in self._edges.components(graph.states.size)
            if closed or len(nodes) > 1 or nodes[0] < 0
        ]

    def awaited(self) -> set[int]:
        """The ranks that are waited for, and do not wait."""
        return {nodes[0] for nodes, _ in self._components if nodes[0] not in self._edges}

    def rests_on(self, ranks: set[int]) -> bool:
        """Whether any of these ranks could be going round a healthy loop with others."""
        return bool(ranks) and any(
            not ranks.isdisjoint(nodes if nodes[1:] else self._all_entered(nodes, closed))
            for nodes, closed in self._components
        )

    def findings(self) -> tuple[Finding, ...]:
        """Why the waiters are deadlocked: one or more for each part that no edge leaves."""
        found = []
        for nodes, closed in self._components:
            if conflict := self._conflict(nodes[0]):
                found.append(conflict)
            elif entered := self._all_entered(nodes, closed):
                miscounted = groups.miscounted(self._states, entered)
                found.append(miscounted or _disagreement(self._states, entered))
            elif closed and nodes[0] in self._edges and max(nodes) >= 0:
                ranks = sorted(filter((0).__le__, nodes))
                found += _plain_errors(self._states, ranks) or [self._cycle(ranks)]
        finished = self.awaited() & self._states.of["finalizing"]
        return (*dict.fromkeys(found), *(self._finished(finished) if finished else ()))

    def _conflict(self, node: int) -> Finding | None:
        """If the node is a collective whose members have issued different operations."""
        hub, histories = self._hubs.get(node), self._states.histories
        if not (hub and hub.collective and histories.is_doomed(hub.collective, hub.number)):
            return None
        parties = histories.conflicts[hub.collective].parties
        found = _minority(
            self._states, parties, partial(histories.routine, hub.collective, hub.number)
        )
        return replace(found, communicator_id=hub.collective.id, number=hub.number)

    def _all_entered(self, nodes: list[int], closed: bool) -> list[int]:
        """If the component is a collective that waits for nobody, the ranks in it."""
        hub = self._hubs.get(nodes[0]) if closed and len(nodes) == 1 else None
        return self._states.entered[hub.collective] if hub and hub.collective else []

    def _cycle(self, ranks: list[int]) -> Finding:
        """Ranks that all wait for each other, in collectives, for messages or both."""
        states = self._states
        inside = set(states.waiting(ranks, attrgetter("entered")))
        outside = [rank for rank in ranks if rank not in inside] if inside else ranks
        if not outside:
            return _disagreement(states, self._in_same_collectives(inside))
        if inside:
            return self._collective_against_messages(inside, outside)
        # A few that would take a message from anyone, as a master does, hold up the many.
        masters = states.waiting(ranks, lambda wait: wait.anyone and not wait.blind)
        if 0 < 2 * len(masters) < len(ranks):
            return Finding("hub", tuple(masters), tuple(sorted(set(ranks).difference(masters))))
        return Finding("cycle", tuple(ranks))

    def _collective_against_messages(self, inside: set[int], outside: list[int]) -> Finding:
        """Some are in a collective and some wait for their messages. The fewer are to blame."""
        direct = [rank for rank in outside if not inside.isdisjoint(self._edges[rank])]
        awaited = sorted({peer for rank in direct for peer in self._edges[rank]} & inside)
        locking = any(
            operation(c.name).locks for c in waits.calls_of(self._states.ranks.example(outside[0]))
        )
        if not (direct or locking) and len(outside) > len(inside):  # any rank's message would do
            direct, awaited = outside, sorted(inside)
        if not awaited or len(direct) < len(awaited):
            others = sorted(self._in_same_collectives(inside))
            return Finding("absent", tuple(direct or outside), tuple(others))
        kind: Kind = "ahead" if len(direct) > len(awaited) else "crossed"
        return Finding(kind, tuple(awaited), tuple(direct))

    def _in_same_collectives(self, ranks: Iterable[int]) -> list[int]:
        groups = {wait.entered.group for wait in self._states.distinct_waits(ranks) if wait.entered}
        return [rank for group in groups for rank in self._states.entered[group]]

    def _finished(self, finished: set[int]) -> list[Finding]:
        """If few ranks are finalizing, they are early. If most are, the rest wait for too much."""
        states, edges = self._states, self._edges
        leading = finished | {n for n, to in edges.items() if n < 0 and not finished.isdisjoint(to)}
        direct = [rank for rank, to in edges.items() if rank >= 0 and not leading.isdisjoint(to)]
        if mismatches := _mismatches(states, direct):
            return mismatches
        if 2 * len(states.of["finalizing"]) <= states.size:
            return [Finding("finalized", tuple(sorted(finished)), tuple(direct))]
        if len(finished) == len(direct) == 1:
            return [Finding("unanswered", tuple(finished), tuple(direct))]
        return [Finding("left", tuple(direct), tuple(sorted(finished)))]


def _plain_errors(states: RankStates, ranks: list[int]) -> list[Finding]:
    """What some members of a cycle are seen to do wrong, which clears the rest."""
    odd = states.ranks.among(
        ranks, lambda r: (one := r.activity) and (one.awaits or one.behind is not None)
    )
    activities = [(rank, one) for rank in sorted(odd) if (one := states.activity(rank))]
    holding = [rank for rank, one in activities if one.behind is not None]
    if 0 < 2 * len(holding) <= len(ranks):  # what most of them do sets none apart
        return [Finding("holding", tuple(holding))]
    needing = {rank: one.holding_rank for rank, one in activities if one.awaits}
    if holders := sorted({holder for holder in needing.values() if holder is not None}):
        return [Finding("locked", tuple(holders), tuple(needing))]
    if miscounted := groups.miscounted(states, ranks):
        return [miscounted]
    leaders = states.waiting(ranks, attrgetter("leads"))
    if misled := [rank for rank in leaders if _takes_a_member_for_the_leader(states, rank)]:
        return [Finding("misled", tuple(misled))]
    return _mismatches(states, ranks)


def _takes_a_member_for_the_leader(states: RankStates, rank: int) -> bool:
    other = states.waits.get(states.waits[rank].peers_of(rank)[0])
    return bool(other and other.entered and operation(other.entered.call.name).bridges)


def _disagreement(states: RankStates, ranks: Iterable[int]) -> Finding:
    """Ranks in different collectives, or all in one."""
    parties = states.parties(ranks)
    if len(parties) == 1:
        return Finding("agreed", tuple(parties[0]))
    found = _minority(states, parties)
    odd, most = list(found.ranks), list(found.others)
    if len(parties) == 2 and (skippers := _skippers(states, odd, most) or _left_out(states, odd)):
        return Finding("skipped", tuple(skippers), found.ranks)
    return _among_members(states, odd, most) if len(parties) == 2 else found


def _among_members(states: RankStates, odd: list[int], most: list[int]) -> Finding:
    """Ranks outside the group of a numbered collective have no vote on whether it was due."""

    def routine(rank: int) -> int:
        own = states.waits[rank].entered
        return states.histories.routine(own.group, own.number, rank) if own else 0

    if (entered := states.waits[odd[0]].entered) and entered.number:
        members = set(states.members(entered.group.members))
        most = [rank for rank in most if rank in members] or most
    return _minority(states, [odd, most], routine)


def _minority(
    states: RankStates, parties: list[list[int]], routine: Callable[[int], int] = lambda _: 0
) -> Finding:
    """The minority is to blame, or everyone where there is none.

    Of two equal sides, the majority is the one whose call is the more `routine`, or else the one
    that does as more of the job's other ranks do.
    """

    def weight(party: list[int]) -> tuple[int, int, int]:
        return len(party), routine(party[0]), states.doing_likewise(party)

    *few, most = sorted(parties, key=weight)
    kind: Kind = "split" if weight(few[-1]) == weight(most) else "collective"
    return Finding(kind, tuple(rank for party in few for rank in party), tuple(most))


def _left_out(states: RankStates, behind: list[int]) -> list[int]:
    """The members that a collective lacks, if other groups have finished theirs from its line."""
    entered = states.waits[behind[0]].entered
    if not (entered and entered.number):
        return []
    number = entered.number
    every, members = states.histories.of, states.members(entered.group.members)
    own = every[entered.group][behind[0]].collective(number)
    siblings = (by_rank for by_rank in every.values() if by_rank.keys().isdisjoint(members))
    alike = (history for by_rank in siblings for history in by_rank.values())
    through = (h.collective(number) for h in alike if (h.unfinished or 0) > number)
    # With no record of the past, it is enough that they have finished as many.
    if own and any(not one or (own.site and one.site == own.site) for one in through):
        return sorted(states.histories.absent(entered.group, number, members, ()))
    return []


def _skippers(states: RankStates, behind: list[int], ahead: list[int]) -> list[int]:
    """Most ranks can be through a rooted collective that one of them skipped.

    The few that are left in it are then not to blame, which the library's own messages show.
    """
    call = states.ranks.example(behind[0]).mpi_call
    collective = operation(call.name if call else "")
    awaited = {peer for rank in behind for peer in states.waits[rank].neighbours_of(rank)}
    awaited.intersection_update(ahead)
    table = states.ranks.envelopes
    tags = {m.tag for rank in table.examples_of(behind) for m in _own_messages(rank, "receives")}

    def holds_its_message(rank: int) -> bool:
        return any(m.tag in tags for m in _own_messages(table.example(rank), "unexpected"))

    if collective.from_root:
        return sorted(filter(holds_its_message, awaited))
    others_took_part = len(behind) > 1 or any(map(holds_its_message, (*behind, *awaited)))
    return sorted(awaited) if collective.to_root and others_took_part else []


def _own_messages(rank: Rank, queue: str) -> tuple[Message, ...]:
    """Those that the library sends for collectives."""
    return getattr(rank.queues and rank.queues.collective, queue, None) or ()


def _mismatches(states: RankStates, ranks: Collection[int]) -> list[Finding]:
    """Receives that a waiting message would satisfy, but for its tag or communicator."""
    found: dict[bool, list[tuple[Inbox, tuple[Message, Message]]]] = defaultdict(list)
    for inbox in sorted(_offered(states, set(ranks)), key=lambda inbox: inbox.ranks[0]):
        receiver = states.ranks.envelopes[inbox.ranks[0]]
        if pair := _near_miss(waits.wanted(receiver, "receive"), inbox.sent):
            found[pair[0].communicator_id == pair[1].communicator_id].append((inbox, pair))
    return [
        Finding(
            "mismatch",
            tuple(sorted(rank for inbox, _ in alike for rank in inbox.ranks)),
            tuple(sorted({n for inbox, (_, sent) in alike for n in _senders(states, inbox, sent)})),
            alike[0][1],
        )
        for alike in found.values()
    ]


def _senders(states: RankStates, inbox: Inbox, message: Message) -> Iterable[int]:
    if not isinstance(message.peer, int):
        return ()
    relative = states.ranks.like_of[inbox.ranks[0]].relative
    return inbox.senders(message) if relative else [message.peer]


def _offered(states: RankStates, ranks: set[int]) -> Iterator[Inbox]:
    """Messages that have arrived or are being sent, with the sender as their peer."""

    def sends(rank: Rank) -> list[Message]:
        return [] if rank.queues and rank.queues.sends == () else waits.wanted(rank, "send")

    def with_arrived(inbox: Inbox) -> Inbox:
        own = inbox.ranks[0]
        queues, sent = states.ranks.envelopes[own].queues, inbox.sent
        earlier = sum(isinstance(one.peer, int) and one.peer < own for one in sent)
        arrived = queues.seen("unexpected") if queues else ()
        return Inbox(inbox.ranks, [*sent[:earlier], *arrived, *sent[earlier:]])

    rest = states.ranks.among(ranks, lambda rank: rank.queues and rank.queues.seen("unexpected"))
    for inbox in inboxes(states.ranks, ranks, sends):
        rest.difference_update(inbox.ranks)
        yield with_arrived(inbox)
    for alike in states.ranks.envelopes.split(sorted(rest)).values() if rest else ():
        yield with_arrived(Inbox(alike, []))


def _near_miss(wanted: list[Message], offered: list[Message]) -> tuple[Message, Message] | None:
    by_sender: dict[object, list[Message]] = defaultdict(list)
    for sent in offered:
        for key in (sent.peer, "any"):
            by_sender[key] += [sent] if len(by_sender[key]) < 8 else []
    for receive in wanted:
        for sent in by_sender.get(receive.peer, ()) if receive.peer is not None else ():
            if None in (receive.tag, sent.tag, receive.communicator, sent.communicator):
                continue
            same_tag = receive.tag in (sent.tag, "any")
            if same_tag != (receive.communicator_id == sent.communicator_id):
                return replace(receive, bytes=None), replace(sent, bytes=None)
    return None

"""From waiting ranks to those at the root of their waits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from padbpy import graphs
from padbpy.model.diagnosis import Finding
from padbpy.model.queues import Message
from padbpy.model.snapshot import Rank
from padbpy.runtimes import operation
from padbpy.stacks import own_frame
from padbpy.verdict import waits
from padbpy.verdict.states import RankStates
from padbpy.verdict.waits import EVERYONE, Group


def parties(standings: RankStates, ranks: Iterable[int]) -> list[list[int]]:
    """Split by the first that differs of operation, root, size and call site. Largest last."""
    calls = {rank: entered for rank in sorted(ranks) if (entered := standings.waits[rank].entered)}
    sites: dict[int, object] = {}

    def site(number: int) -> object:
        rank = standings.ranks[number]
        frames = next((t.frames for t in rank.threads or () if t.mpi_call), None)
        if id(frames) not in sites:
            frame = own_frame(frames or ())
            sites[id(frames)] = frame and (frame.file, frame.line, frame.function)
        return sites[id(frames)]

    for aspect in (
        lambda rank: (calls[rank].group, calls[rank].call.name),
        lambda rank: calls[rank].call.root,
        lambda rank: calls[rank].call.bytes,
        site,
    ):
        alike = defaultdict(list)
        for rank in calls:
            alike[aspect(rank)].append(rank)
        unknown = alike.pop(None, [])
        if len(alike) > 1:
            *few, most = sorted(alike.values(), key=len)
            return [*few, most + unknown]
    return [list(calls)]


def disagreement(standings: RankStates, ranks: Iterable[int]) -> Finding:
    """The minority, or everyone where there is none."""
    *few, most = parties(standings, ranks)
    odd = [rank for party in few for rank in party]
    if not few:
        return Finding("entered", tuple(most))
    if len(few) == 1 and (skippers := _skippers(standings, odd, most)):
        return Finding("skipped", tuple(skippers), tuple(odd))
    if len(few[-1]) == len(most):
        return Finding("split", tuple(odd), tuple(most))
    return Finding("collective", tuple(odd), tuple(most))


def _skippers(standings: RankStates, behind: list[int], ahead: list[int]) -> list[int]:
    """Most ranks can be through a rooted collective that one of them skipped.

    The few that are left in it are then not to blame, which the library's own messages show.
    """
    first = standings.ranks[behind[0]]
    name = first.mpi_call.name if first.mpi_call else ""
    awaited = {peer for rank in behind for peer in standings.waits[rank].neighbours}
    awaited.intersection_update(ahead)
    tags = {one.tag for rank in behind for one in _inner(standings.ranks[rank], "receives")}

    def holds_its_message(rank: int) -> bool:
        return any(one.tag in tags for one in _inner(standings.ranks[rank], "unexpected"))

    if operation(name).from_root:
        return sorted(filter(holds_its_message, awaited))
    others_took_part = len(behind) > 1 or any(map(holds_its_message, (*behind, *awaited)))
    return sorted(awaited) if operation(name).to_root and others_took_part else []


def _inner(rank: Rank, queue: str) -> tuple[Message, ...]:
    return getattr(rank.queues and rank.queues.collective, queue, None) or ()


class Blame:
    """The waits as a programmer sees them: a collective waits for the members that are not in one.

    Only edges from `waiters` to `among` are kept. Nodes below zero stand for communicators.
    """

    def __init__(self, standings: RankStates, waiters: set[int], among: set[int]) -> None:
        self._standings = standings
        self._among = among
        self._nodes: dict[Group | str, int] = {}
        self._groups: dict[int, Group] = {}
        self.edges: dict[int, list[int]] = {}
        for rank in sorted(waiters):
            wait = standings.waits.get(rank)
            if wait is None:  # in MPI_Finalize
                self.edges[rank] = [self._node(EVERYONE)]
                continue
            self.edges[rank] = others = [peer for peer in wait.peers if peer in among]
            if wait.anyone or wait.entered:
                others += map(self._node, wait.anyone)
                others += [self._node(wait.entered.group)] if wait.entered else ()
        self._components = list(graphs.components(self.edges))

    def ends(self) -> set[int]:
        """The ranks that are waited for, and do not wait."""
        found = (members[0] for members, _ in self._components if members[0] not in self.edges)
        return set(found)

    def rests_on(self, ranks: set[int]) -> bool:
        """Whether any of these ranks could be going round a healthy loop with others."""
        for members, closed in self._components if ranks else ():
            group = self._groups.get(members[0]) if closed else None
            circle = (
                members if len(members) > 1 else self._standings.entered[group] if group else ()
            )
            if not ranks.isdisjoint(circle):
                return True
        return False

    def findings(self) -> list[Finding]:
        """Why the waiters are deadlocked."""
        standings, found = self._standings, []
        for members, closed in self._components:
            first = members[0]
            if closed and len(members) == 1 and first in self._groups:
                found.append(disagreement(standings, standings.entered[self._groups[first]]))
            elif closed and first in self.edges and max(members) >= 0:
                found += self._circle(members)
        finished = self.ends() & standings.of["finalizing"]
        return found + (self._finished(finished) if finished else [])

    def _node(self, key: Group | str) -> int:
        if key not in self._nodes:
            node = self._nodes[key] = -1 - len(self._nodes)
            members = self._among.intersection(
                self._standings.members(key if isinstance(key, str) else key.members)
            )
            if isinstance(key, Group):
                self._groups[node] = key
                members.difference_update(self._standings.entered[key])
            self.edges[node] = sorted(members)
        return self._nodes[key]

    def _circle(self, members: list[int]) -> list[Finding]:
        standings = self._standings
        ranks = sorted(member for member in members if member >= 0)
        if mismatches := _mismatches(standings, ranks):
            return mismatches
        inside = {rank for rank in ranks if standings.waits[rank].entered}
        outside = [rank for rank in ranks if rank not in inside]
        if not outside:
            return [disagreement(standings, self._with_fellows(inside))]
        if inside:
            direct = [rank for rank in outside if not inside.isdisjoint(self.edges[rank])]
            awaited = sorted({peer for rank in direct for peer in self.edges[rank]} & inside)
            if not awaited or len(direct) < len(awaited):
                fellows = sorted(self._with_fellows(inside))
                return [Finding("absent", tuple(direct or outside), tuple(fellows))]
            return [
                Finding(
                    "ahead" if len(direct) > len(awaited) else "crossed",
                    tuple(awaited),
                    tuple(direct),
                )
            ]
        hubs = [rank for rank in ranks if standings.waits[rank].anyone]
        if 0 < 2 * len(hubs) < len(ranks):
            return [Finding("hub", tuple(hubs), tuple(sorted(set(ranks).difference(hubs))))]
        return [Finding("cycle", tuple(ranks))]

    def _with_fellows(self, ranks: Iterable[int]) -> list[int]:
        entered = (self._standings.waits[rank].entered for rank in ranks)
        groups = {one.group for one in entered if one}
        return [rank for group in groups for rank in self._standings.entered[group]]

    def _finished(self, finished: set[int]) -> list[Finding]:
        """Few ranks in MPI_Finalize got there early. If most are, the rest wait for too much."""
        standings = self._standings
        leading = finished | {
            n for n, to in self.edges.items() if n < 0 and not finished.isdisjoint(to)
        }
        direct = [r for r, to in self.edges.items() if r >= 0 and not leading.isdisjoint(to)]
        if mismatches := _mismatches(standings, direct):
            return mismatches
        most = 2 * len(standings.of["finalizing"]) > standings.size
        if not most or len(finished) == len(direct) == 1:
            return [
                Finding(
                    "unanswered" if most else "finalized", tuple(sorted(finished)), tuple(direct)
                )
            ]
        return [Finding("left", tuple(direct), tuple(sorted(finished)))]


def _mismatches(standings: RankStates, ranks: Collection[int]) -> list[Finding]:
    """Receives that a waiting message would satisfy, but for its tag or communicator."""
    offered: dict[int, list[Message]] = defaultdict(list)  # by receiver, with the sender as peer
    for number in ranks:
        rank = standings.ranks[number]
        if rank.queues and rank.queues.unexpected:
            offered[number] += rank.queues.unexpected
        if not rank.queues or rank.queues.sends != ():
            for one in waits.wanted(rank, "send"):
                if isinstance(one.peer, int):
                    sent = Message(
                        one.communicator, number, one.tag, one.bytes, one.communicator_id
                    )
                    offered[one.peer].append(sent)
    pairs: dict[bool, dict[int, tuple[Message, Message]]] = defaultdict(dict)
    for number in sorted(offered.keys() & set(ranks)):
        if pair := _near_miss(waits.wanted(standings.ranks[number], "receive"), offered[number]):
            pairs[pair[0].communicator_id == pair[1].communicator_id][number] = pair
    return [
        Finding(
            "mismatch",
            tuple(alike),
            tuple(sorted({sent.peer for _, sent in alike.values() if isinstance(sent.peer, int)})),
            next(iter(alike.values())),
        )
        for alike in pairs.values()
    ]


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
                return receive, sent
    return None

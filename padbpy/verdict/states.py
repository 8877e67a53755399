"""Every rank sorted by whether it can act, and the waits of those that cannot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from padbpy.model.activity import Doing
from padbpy.model.queues import Message
from padbpy.model.ranges import spans, unfold
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.runtimes import operation
from padbpy.verdict import waits
from padbpy.verdict.waits import EVERYONE, Group, Waiting

Standing = Literal[
    "waiting", "finalizing", "dead", "crashed", "stopped", "blocked", "working", "moving", "unknown"
]
_BY_DOING: dict[Doing, Standing] = {
    "busy": "working",
    "computing": "working",
    "io": "working",
    "sleeping": "working",
    "helper": "working",
    "blocked": "blocked",
    "uninterruptible": "blocked",
    "stopped": "stopped",
    "crashed": "crashed",
}


class RankStates:
    def __init__(self, snapshot: Snapshot) -> None:
        self.ranks = {rank.rank: rank for rank in snapshot.ranks}
        lacking = [rank for one in snapshot.missing for rank in one.ranks or ()]
        counted = max(max(self.ranks, default=-1), max(lacking, default=-1)) + 1
        self.size = max(counted, (snapshot.launch and snapshot.launch.size) or 0)
        self.of: dict[Standing, set[int]] = defaultdict(set)
        self.waits: dict[int, Waiting] = {}
        self.unsure: set[int] = set()  # in the same place each time, but with no proof of stillness
        self.entered: dict[Group, list[int]] = defaultdict(list)
        self.moved = False
        # Those whose wait something other than a rank could end: see `Activity`.
        self.ticking = {r.rank for r in snapshot.ranks if r.activity and r.activity.ticking}
        self.listening = {r.rank for r in snapshot.ranks if r.activity and r.activity.listening}
        for rank in snapshot.ranks:
            self.of[self._standing(rank)].add(rank.rank)
        if len(self.ranks) < self.size:
            absent = set(range(self.size)).difference(self.ranks)
            gone = {rank for one in snapshot.missing if one.gone for rank in one.ranks or ()}
            # MPI_Init waits for all, so a rank that others have got past it with did once run.
            begun = any(_is_past_init(rank) for rank in snapshot.ranks)
            self.of["dead"] = absent & gone if begun else set()
            self.of["unknown"] |= absent - self.of["dead"]
        for sender, receiver in self._transfers():
            for number in {sender, receiver}.intersection(self.waits):
                self.waits[number].free = True

    def members(self, text: str) -> list[int]:
        if text == EVERYONE:
            return list(range(self.size))
        return [rank for rank in unfold(text) if rank < self.size]

    def count(self, text: str) -> int:
        return sum(map(len, spans(text))) if text != EVERYONE else self.size

    def _standing(self, rank: Rank) -> Standing:
        activity = rank.activity
        if activity is None:
            return "unknown"
        self.moved |= activity.moved
        if activity.doing == "busy" and activity.moved:
            return "moving"
        if activity.doing not in ("mpi", "polling"):
            return _BY_DOING.get(activity.doing, "unknown")
        if rank.mpi_call and operation(rank.mpi_call.name).kind == "finalize":
            return "finalizing"
        if activity.messages in ("moved", "undelivered"):
            return "moving" if activity.messages == "moved" else "unknown"
        self.waits[rank.rank] = wait = waits.waiting(rank)
        if wait.entered:
            self.entered[wait.entered.group].append(rank.rank)
        if activity.messages == "unseen" or (activity.messages == "apart" and not wait.visible):
            self.unsure.add(rank.rank)
        return "waiting"

    def _transfers(self) -> Iterator[tuple[int, int]]:
        """Senders and receivers, both in MPI, of messages that match: these only take time."""
        inside = self.of["waiting"] | self.of["finalizing"]
        posted: dict[int, set[tuple[object, ...]]] = {}
        for sender in inside:
            for message in _pending(self.ranks[sender], "send"):
                receiver = message.peer
                if isinstance(receiver, int) and receiver in inside:
                    if receiver not in posted:
                        wanted = _pending(self.ranks[receiver], "receive")
                        posted[receiver] = {(m.communicator_id, m.peer, m.tag) for m in wanted}
                    if _matches(posted[receiver], sender, message):
                        yield sender, receiver


def _pending(rank: Rank, direction: str) -> list[Message]:
    queues = rank.queues
    inner = queues and queues.collective
    own = inner and (inner.sends if direction == "send" else inner.receives)
    if direction == "send" and queues and queues.sends == () and not own:
        return []
    return [*waits.wanted(rank, direction), *(own or ())]


def _matches(posted: set[tuple[object, ...]], sender: int, message: Message) -> bool:
    """What is unknown of a receive may match."""
    # A wildcard does not match the negative tags of the library's own messages.
    own = isinstance(message.tag, int) and message.tag < 0
    return any(
        (communicator, peer, tag) in posted
        for communicator in (message.communicator_id, None)
        for peer in (sender, "any", None)
        for tag in ((message.tag,) if own else (message.tag, "any", None))
    )


def _is_past_init(rank: Rank) -> bool:
    return bool(rank.mpi_call and not operation(rank.mpi_call.name).starts)

"""The state of each rank: whether it can act, and if not, what it waits for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from typing import Callable, Literal

from padbpy.model.activity import Activity, Doing
from padbpy.model.queues import Message, MpiCall
from padbpy.model.ranges import by_value, spans
from padbpy.model.ranks import LikeRanks, Rank, RankGroup
from padbpy.model.snapshot import Snapshot
from padbpy.runtimes import operation
from padbpy.stacks import own_frame
from padbpy.verdict import waits
from padbpy.verdict.histories import Histories
from padbpy.verdict.inboxes import inboxes
from padbpy.verdict.waits import EVERYONE, Entered, Group, Waiting

State = Literal[
    "waiting", "finalizing", "dead", "crashed", "stopped", "blocked", "working", "moving", "unknown"
]
_SLOWEST_TRANSFER = 1 << 20  # bytes a second
_BY_DOING: dict[Doing, State] = {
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
    """`of` has the ranks in each state, and `waits` what each waiting rank waits for."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.ranks = table = snapshot.table
        self.size = _size(snapshot)
        self.of: dict[State, set[int]] = defaultdict(set)
        self.waits: dict[int, Waiting] = {}
        self.unsure: set[int] = set()  # in the same place each time, but with no proof of stillness
        self.entered: dict[Group, list[int]] = defaultdict(list)  # those in a collective on each
        # Those whose wait something other than a rank could end: see `Activity`.
        self.ticking = table.where(lambda r: r.activity and r.activity.ticking)
        self.listening = table.where(lambda r: r.activity and r.activity.listening)
        # A thread that has not waited long for the outside world is likely to get its answer.
        self.ticking |= table.among(self.listening, self._is_young)
        self.messages_move = any(r.activity and r.activity.moved for r in table.examples)
        for like in table.like:
            self.of[self._state_of(like)].update(like.numbers)
        for ranks in self.entered.values():
            ranks.sort()
        self.others_work = bool(snapshot.progress and snapshot.progress.others_work)
        self.unjoined: set[int] = set()  # awaited at the runtime's start, and they do not exist
        self._add_absent()
        self.histories = Histories(self.ranks, self.waits)
        self._free_foreign()
        self._add_doomed()
        self._add_lock_waiters()
        self._doubt_gpus()
        self.transferring = set(self._transferring())
        for wait, ranks in self.by_wait(self.transferring.intersection(self.waits)).items():
            self.waits.update(dict.fromkeys(ranks, replace(wait, free=True)))
        self.every_wait = list(dict.fromkeys(self.waits.values()))
        self.waiters = self.among("waiting", "finalizing")
        self.halted = self.among("blocked", "stopped", "crashed")  # outside the runtime
        self.stalled = table.among(self.halted, self._has_stalled)  # for too long
        self.active = self.among("moving", "working", "unknown")  # at work, or they may be

    def among(self, *states: State) -> set[int]:
        return set().union(*(self.of[state] for state in states))

    def activity(self, rank: int) -> Activity | None:
        like = self.ranks.like_of.get(rank)
        return like.first.activity if like else None

    def distinct_waits(self, ranks: Iterable[int]) -> list[Waiting]:
        return list(dict.fromkeys(map(self.waits.__getitem__, ranks)))

    def waiting(self, ranks: Collection[int], test: Callable[[Waiting], object]) -> list[int]:
        """Those of some waiting ranks whose wait passes."""
        few = len(ranks) < len(self.every_wait)  # as in each of many small cycles
        passed = set(filter(test, self.distinct_waits(ranks) if few else self.every_wait))
        return [rank for rank in ranks if self.waits[rank] in passed] if passed else []

    def by_wait(self, ranks: Iterable[int]) -> dict[Waiting, list[int]]:
        return by_value(self.waits, ranks)

    def members(self, text: str) -> list[int]:
        ranges = [range(self.size)] if text == EVERYONE else spans(text)
        return [rank for span in ranges for rank in range(span.start, min(span.stop, self.size))]

    def count(self, text: str) -> int:
        return sum(map(len, spans(text))) if text != EVERYONE else self.size

    def parties(self, ranks: Iterable[int]) -> list[list[int]]:
        """Ranks in collectives, split by the first of these that differs. The largest is last.

        They are the operation, its root, its size and the line that called it.
        """
        like = self.by_wait(sorted(ranks))
        calls = {wait: wait.entered for wait in like if wait.entered}
        site = cache(_call_site)
        aspects: tuple[Callable[[Waiting], object], ...] = (
            lambda wait: (calls[wait].group, calls[wait].name, calls[wait].number),
            lambda wait: calls[wait].call.root,
            lambda wait: calls[wait].call.bytes,
            lambda wait: site(self._snapshot.group_of[like[wait][0]]),
        )
        for aspect in aspects:
            alike: dict[object, list[int]] = defaultdict(list)
            for wait in calls:
                alike[aspect(wait)] += like[wait]
            unknown = sorted(alike.pop(None, []))
            if len(alike) > 1:
                *few, most = sorted(map(sorted, alike.values()), key=len)
                return [*few, most + unknown]
        return [sorted(rank for wait in calls for rank in like[wait])]

    def _has_stalled(self, rank: Rank) -> bool:
        activity = rank.activity
        if not activity or activity.doing == "crashed" or activity.hopeless:
            return True
        if activity.awaits and (progress := self._snapshot.progress):  # it was not watched at rest
            return (activity.seconds or 0) >= progress.stall_timeout
        return self.is_long(activity.seconds)

    def is_long(self, seconds: int | None) -> bool:
        progress = self._snapshot.progress
        return not progress or progress.is_long(seconds)

    def _is_young(self, rank: Rank) -> bool:
        activity = rank.activity
        return bool(activity and activity.seconds is not None) and not self._has_stalled(rank)

    def doing_likewise(self, ranks: list[int]) -> int:
        """How many other ranks are in the same function as one of these, from the same line."""
        groups = {self._snapshot.group_of[rank.rank] for rank in self.ranks.examples_of(ranks)}
        return sum(self._places[place] for place in set(map(_place, groups))) - len(ranks)

    @cached_property
    def _places(self) -> Counter[object]:
        places: Counter[object] = Counter()
        for group in self._snapshot.groups:
            places[_place(group)] += len(group.numbers)
        return places

    def _add_absent(self) -> None:
        """A rank that is not there has died only if it is known to have run."""
        snapshot, launched = self._snapshot, self.size
        # torch's world may be larger than the launch.
        examples = self.ranks.examples
        queues = (rank.queues for rank in examples if rank.queues and rank.queues.histories)
        worlds = {c.members or "" for own in queues for c in own.communicators or () if c.id == 0}
        self.size = max([launched, *(span.stop for members in worlds for span in spans(members))])
        if len(self.ranks) == self.size:
            return
        absent = set(range(self.size)).difference(self.ranks.like_of)
        searched = (missing.ranks or () for missing in snapshot.missing if missing.gone)
        gone = absent & set().union(*searched)
        # A runtime's start waits for every rank, so one that is past it shows that all did run.
        calls = [rank.mpi_call for rank in examples if rank.mpi_call]
        if any(not operation(call.name).starts for call in calls):
            self.of["dead"] = gone
        elif any(wait.entered for wait in self.waits.values()):
            launch, hosts = snapshot.launch, self.ranks.hosts
            told = launch and launch.size and launch.launcher != "none"
            beyond = set(range(launched, self.size) if told else ())
            if self.is_long(max(waits.age(rank) or 0 for rank in examples)):
                self.unjoined = gone | beyond
            elif hosts.issuperset(snapshot.job.hosts):  # no other node is about to start them
                self.unjoined = beyond
            self.of["dead"] = set(self.unjoined)
        self.of["unknown"] |= absent - self.of["dead"]

    def _free_foreign(self) -> None:
        """A group that is shared with another launch has its own numbers for its members."""
        for number, wait in self.waits.items() if self.histories.of else ():
            calls = waits.calls_of(self.ranks.example(number))
            if any(self.histories.is_foreign(number, call, self.size) for call in calls):
                if wait.entered:
                    self.entered[wait.entered.group].remove(number)
                self.waits[number] = Waiting(free=True)
        self.entered = defaultdict(list, {key: one for key, one in self.entered.items() if one})

    def _add_doomed(self) -> None:
        """Nothing that a rank goes on to do can mend a collective on which the members differ."""
        for group, (number, _) in self.histories.conflicts.items():
            for rank, history in self.histories.of[group].items():
                activity, wait = self.activity(rank), self.waits.get(rank)
                entered, own = wait.entered if wait else None, history.collective(number)
                at_work = activity and not activity.moved and rank in self.of["working"]
                if at_work and own and history.pending == number:
                    entered = Entered(group, MpiCall.named(own.name), False, number)
                    self._move(rank, self._wait((rank,), Waiting(entered=entered)))
                if not entered or (entered.group, entered.number) != (group, number):
                    continue
                if at_work or rank in self.ticking:
                    self.listening.add(rank)
                self.ticking.discard(rank)
                self.unsure.discard(rank)
                polls = bool(activity and activity.doing == "polling")
                self.waits[rank] = Waiting(entered=entered, visible=True, polls=polls)

    def _add_lock_waiters(self) -> None:
        """A rank that needs a waiting rank's lock waits for that rank."""
        for number in sorted(self.of["blocked"]):
            activity = self.activity(number)
            holder = activity.holding_rank if activity and activity.awaits == "lock" else None
            if holder is not None and holder in self.waits:
                self.waits[number] = Waiting(peers=[holder], visible=True)
                self._move(number, "waiting")

    def _doubt_gpus(self) -> None:
        """What a GPU has yet to finish may only be queued behind a long kernel."""
        for wait in set(self.waits.values()) if self.histories.of else ():
            wait.free |= wait.gpu_seconds is not None and not self.is_long(wait.gpu_seconds)

    def _move(self, rank: int, state: State) -> None:
        for ranks in self.of.values():
            ranks.discard(rank)
        self.of[state].add(rank)

    def _state_of(self, like: LikeRanks) -> State:
        rank = like.first
        activity = rank.activity
        if activity is None:
            return "unknown"
        if activity.doing == "busy" and activity.moved:
            return "moving"
        if activity.doing not in ("mpi", "polling") and not waits.awaits_gpu(rank):
            return _BY_DOING.get(activity.doing, "unknown")
        if activity.messages == "moved":
            return "moving"
        if rank.mpi_call and operation(rank.mpi_call.name).kind == "finalize":
            return "finalizing"
        if activity.messages == "undelivered":
            return "unknown"
        self._add_waits(like, activity)
        return "waiting"

    def _add_waits(self, like: LikeRanks, activity: Activity) -> None:
        rank = like.numbered() if like.figures else like.first
        wait = waits.waiting(rank)
        doubtful = activity.messages == "apart" and not wait.visible
        if like.figures and (doubtful or wait.entered):  # then their sizes count too
            for part in like.exact():
                self._add_waits(part, activity)
            return
        seen = not doubtful or (activity.stuck and self._awaits_little(rank))
        if activity.messages == "unseen" or not seen:
            self.unsure.update(like.numbers)
        if like.figures:
            self.waits.update(waits.by_peers(like, wait))
        else:
            wait.origin = rank.rank if like.varies else None
            self._wait(like.numbers, wait)

    def _wait(self, ranks: Sequence[int], wait: Waiting) -> State:
        for rank in ranks:
            self.waits[rank] = wait
        if wait.entered:
            self.entered[wait.entered.group] += ranks
        return "waiting"

    def _awaits_little(self, rank: Rank) -> bool:
        """Whether its calls can be in no transfer so large that it outlasts the window."""
        return all(
            operation(call.name).bodiless
            or self._is_small(waits.most_bytes(call, self.size))
            or (operation(call.name).kind in waits.POINT_TO_POINT and self._all_receive_little)
            for call in waits.calls_of(rank)
        )

    @cached_property
    def _all_receive_little(self) -> bool:
        """A long transfer needs a large receive. A rank at work is a way out in any case."""
        activities = ((rank, rank.activity) for rank in self.ranks.exact_where(bool).examples)
        inside = (rank for rank, does in activities if does and does.doing in ("mpi", "polling"))
        return all(self._is_small(waits.bytes_to_receive(rank)) for rank in inside)

    def _is_small(self, size: int | None) -> bool:
        seconds = self._snapshot.progress.seconds if self._snapshot.progress else 0
        return size is not None and size <= _SLOWEST_TRANSFER * max(1, seconds)

    def _transferring(self) -> Iterator[int]:
        """Waiting senders and receivers of matching messages, which only take time."""
        waiting, finalizing = self.of["waiting"], self.of["finalizing"]
        inside = waiting | finalizing if finalizing else waiting
        for inbox in inboxes(self.ranks, inside, lambda rank: _pending(rank, "send")):
            wanted = _pending(self.ranks.envelopes[inbox.ranks[0]], "receive")
            posted: set[tuple[object, ...]] = {(m.communicator_id, m.peer, m.tag) for m in wanted}
            if matching := [message for message in inbox.sent if _matches(posted, message)]:
                yield from inbox.ranks
                yield from chain.from_iterable(map(inbox.senders, matching))


def _size(snapshot: Snapshot) -> int:
    """The launch's, or more if higher ranks were seen or are missing."""
    absent = (max(missing.ranks) for missing in snapshot.missing if missing.ranks)
    highest = max([*absent, *(like.numbers[-1] for like in snapshot.table.like)], default=-1)
    return max(highest + 1, (snapshot.launch and snapshot.launch.size) or 0)


def _place(group: RankGroup) -> object:
    return group.first.mpi_call and group.first.mpi_call.name, _call_site(group)


def _call_site(group: RankGroup) -> object:
    if group.first.activity and group.first.activity.doing == "polling":  # anywhere in its loop
        return None
    frames = next((thread.frames for thread in group.first.threads or () if thread.mpi_call), None)
    frame = own_frame(frames or ())
    return frame and (frame.file, frame.line, frame.function)


def _pending(rank: Rank, direction: str) -> list[Message]:
    queues = rank.queues
    traffic = queues and queues.collective
    own = traffic and (traffic.sends if direction == "send" else traffic.receives)
    if direction == "send" and queues and queues.sends == () and not own:
        return []
    # A probe needs only a message's envelope, which takes no time.
    return [*waits.wanted(rank, direction, probes=False), *(own or ())]


def _matches(posted: set[tuple[object, ...]], message: Message) -> bool:
    """The message has its sender as its peer. What is unknown of a receive may match."""
    # A wildcard does not match the negative tags of the library's own messages.
    own = isinstance(message.tag, int) and message.tag < 0
    return any(
        (communicator, peer, tag) in posted
        for communicator in (message.communicator_id, None)
        for peer in (message.peer, "any", None)
        for tag in ((message.tag,) if own else (message.tag, "any", None))
    )

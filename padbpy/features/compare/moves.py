"""Which ranks moved between two snapshots of a launch, and which did not."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, Union

from padbpy.features.compare.positions import (
    HIDDEN,
    Change,
    Kind,
    Place,
    Position,
    Positions,
    comparable,
    difference,
    of_calls,
    of_queues,
)
from padbpy.model.activity import Activity, Doing
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.model.stack import Thread
from padbpy.model.text import Code, Label

Reason = Literal["only_old", "only_new", "in_neither", "no_stack", "other_process"]
Watched = Union[Doing, Literal["messaging"]]
AT_WORK: tuple[Watched, ...] = ("messaging", "busy", "computing", "io", "helper")


@dataclass(frozen=True)
class Move:
    ranks: tuple[int, ...]
    old: Place
    new: Place
    change: Kind  # the plainest sign of it; there may be others
    name: Label | None = None  # of the argument, queue or variable
    # For the first of the ranks: the values, the lengths of the queue, or the callers.
    old_value: Code | None = None
    new_value: Code | None = None
    other_thread: bool = False  # the main thread shows no change, and the places are another's


@dataclass(frozen=True)
class Stay:
    ranks: tuple[int, ...]
    place: Place
    # What they did while each snapshot watched them; None if it did not.
    old_activity: Watched | None
    new_activity: Watched | None


@dataclass(frozen=True)
class Uncompared:
    ranks: tuple[int, ...]
    reason: Reason


@dataclass(frozen=True)
class Comparison:
    moved: tuple[int, ...]
    unmoved: tuple[int, ...]  # nothing differs, which a loop can also bring about
    # The smallest groups first.
    moves: tuple[Move, ...]
    stays: tuple[Stay, ...]
    uncompared: tuple[Uncompared, ...]
    hidden_values: bool = False  # some were masked or redacted, and may have changed


class _Finding(NamedTuple):
    old: Position
    new: Position
    change: Change | None
    other_thread: bool = False


def compare(old: Snapshot, new: Snapshot) -> Comparison:
    before, after = ({rank.rank: rank for rank in one.ranks} for one in (old, new))
    judge = _Judge()
    moves: dict[tuple[object, ...], tuple[_Finding, Change, list[int]]] = {}
    stays: dict[tuple[Place, Watched | None, Watched | None], list[int]] = defaultdict(list)
    apart: dict[Reason, list[int]] = defaultdict(list)
    for number in sorted({*old.numbers(), *new.numbers()}):
        was, now = before.get(number), after.get(number)
        if was is None or now is None:
            apart["only_old" if was else "only_new" if now else "in_neither"].append(number)
        elif (was.host, was.pid) != (now.host, now.pid):
            apart["other_process"].append(number)
        elif (found := judge.rank(was, now)) is None:
            apart["no_stack"].append(number)
        elif change := found.change:
            key = (found.old.place, found.new.place, change.kind, change.name, found.other_thread)
            moves.setdefault(key, (found, change, []))[2].append(number)
        else:
            stays[found.new.place, _watched(was.activity), _watched(now.activity)].append(number)
    moved = [
        Move(tuple(ranks), found.old.place, found.new.place, *change, found.other_thread)
        for found, change, ranks in moves.values()
    ]
    unmoved = [Stay(tuple(ranks), *key) for key, ranks in stays.items()]
    return Comparison(
        tuple(sorted(rank for group in moved for rank in group.ranks)),
        tuple(sorted(rank for group in unmoved for rank in group.ranks)),
        tuple(sorted(moved, key=lambda group: len(group.ranks))),
        tuple(sorted(unmoved, key=lambda group: len(group.ranks))),
        tuple(Uncompared(tuple(ranks), reason) for reason, ranks in apart.items()),
        _hides_values(old) or _hides_values(new),
    )


def _hides_values(snapshot: Snapshot) -> bool:
    stacks = {id(one.frames): one.frames for rank in snapshot.ranks for one in rank.threads or ()}
    return any(
        HIDDEN.search(variable.value or "")
        for frames in stacks.values()
        for frame in frames or ()
        for variable in (*(frame.params or ()), *(frame.locals or ()))
    )


class _Judge:
    def __init__(self) -> None:
        self._position = Positions().of
        self._difference = cache(difference)

    def rank(self, old: Rank, new: Rank) -> _Finding | None:
        """None if the main thread's place is not known both times."""
        if not old.threads or not new.threads or old.threads[0].tid != new.threads[0].tid:
            return None
        polling = _polling_thread(old)
        if polling is not None and polling != _polling_thread(new):
            polling = None
        main = self._thread(old.threads[0], new.threads[0], polling)
        if main is None or main.change:
            return main
        earlier = {thread.tid: thread for thread in old.threads[1:]}
        unpaired = []
        for thread in new.threads[1:]:
            was = earlier.pop(thread.tid, None)
            if was is None:
                unpaired.append(thread)
            elif self._is_programs(thread, new) or self._is_programs(was, old):
                found = self._thread(was, thread, polling)
                if found and found.change:
                    return found._replace(other_thread=True)
        # -Othread-id leaves a snapshot with one thread.
        if len(old.threads) > 1 and len(new.threads) > 1:
            for thread in (*unpaired, *earlier.values()):
                if self._is_programs(thread, new):
                    return main._replace(change=Change("threads"))
        change = of_queues(old.queues, new.queues)
        return main._replace(change=change) if change else main

    def _thread(self, old: Thread, new: Thread, polling: int | None) -> _Finding | None:
        was, now = self._position(old), self._position(new)
        if was is None or now is None or not comparable(was, now):
            return None
        change = self._difference(was, now, polling == new.tid)
        if polling != new.tid and (change is None or change.kind == "variable"):
            change = of_calls(old.mpi_call, new.mpi_call) or change
        return _Finding(was, now, change)

    def _is_programs(self, thread: Thread, rank: Rank) -> bool:
        """Libraries that padbpy has never heard of keep threads of their own too."""
        position = self._position(thread)
        if position is None:
            return False
        program = (rank.exe or "").rpartition("/")[2]
        return position.has_lines or any(frame.library == program for frame in position.frames)


def _polling_thread(rank: Rank) -> int | None:
    activity, threads = rank.activity, rank.threads or ()
    if activity and _watched(activity) == "polling" and 0 <= activity.thread < len(threads):
        return threads[activity.thread].tid
    return None


def _watched(activity: Activity | None) -> Watched | None:
    if activity is None:
        return None
    return "messaging" if activity.messages == "moved" else activity.doing

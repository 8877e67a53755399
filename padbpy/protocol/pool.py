"""Merging what several nodes said of their ranks, so that each distinct state stands once.

It is keyed by rank, so a merged answer has the form of one node's, and can be merged again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from padbpy.model.stack import Frame
from padbpy.protocol.codec import pack
from padbpy.protocol.requests import Inspection, MessagingGroup, StackGroup, ThreadStack

if TYPE_CHECKING:
    from padbpy.protocol.progress import ActivityGroup, SharesGroup

Group = TypeVar("Group", MessagingGroup, "ActivityGroup", "SharesGroup")

_UNSOUND = "its agent failed: its stacks refer to what it did not send"


def groups(
    every: Iterable[Group], key: Callable[[object], Hashable] = lambda state: state
) -> tuple[Group, ...]:
    alike: dict[Hashable, list[Group]] = defaultdict(list)
    for group in every:
        alike[group.launch, key(group.state)].append(group)
    return tuple(
        type(same[0])(same[0].launch, tuple([n for one in same for n in one.ranks]), same[0].state)
        if same[1:]
        else same[0]
        for same in alike.values()
    )


def inspections(answers: Mapping[str, Inspection]) -> tuple[Inspection, dict[str, str]]:
    """Without their failures and notes. Also why any host's answer is left out."""
    stacks, unsound = _Stacks(), {}
    for host, answer in answers.items():
        try:
            stacks.add(answer)
        except IndexError:
            unsound[host] = _UNSOUND
    sound = (answer for host, answer in answers.items() if host not in unsound)
    # The codec has made equal states one object, and not all have a hash.
    every = [group for answer in sound for group in answer.messaging]
    messaging = groups((group for group in every if not group.figures), id)
    messaging += tuple(group for group in every if group.figures)
    threads = tuple(ThreadStack(*values) for values in stacks.stacks)  # type: ignore[arg-type]
    alike = tuple(
        StackGroup(launch, tuple(ranks), own, tuple(tids))
        for (launch, own), (ranks, tids) in stacks.groups.items()
    )
    return Inspection(tuple(stacks.frames), threads, alike, messaging), unsound


def keyed_part(answers: Mapping[str, Any]) -> tuple[list[tuple[int, Any]], set[str]]:
    """The `KEYED` fields of answers of one class, merged and packed, each with its place.

    Also the hosts whose answers are in them.
    """
    kind = type(next(iter(answers.values())))
    if kind is Inspection:
        merged, unsound = inspections(answers)
    else:
        merged, unsound = kind(groups(g for one in answers.values() for g in one.groups)), {}
    places = (place for place, field in enumerate(fields(kind)) if field.name in kind.KEYED)
    packed = pack(merged)
    return [(place, packed[place]) for place in places], answers.keys() - unsound


def rest_of(answer: Any) -> Any:
    """What must stay with its own host."""
    return replace(answer, **dict.fromkeys(answer.KEYED, ()))


class _Stacks:
    def __init__(self) -> None:
        self.frames: dict[Frame, int] = {}
        self.stacks: dict[tuple[object, ...], int] = {}
        self.groups: dict[tuple[str, tuple[int, ...]], tuple[list[int], list[int]]] = defaultdict(
            lambda: ([], [])
        )
        self._by_id: dict[int, int] = {}  # which is quicker than by value

    def add(self, answer: Inspection) -> None:
        """Raises IndexError before it takes any rank."""
        for frame in answer.frames:
            if id(frame) not in self._by_id:
                self._by_id[id(frame)] = self.frames.setdefault(frame, len(self.frames))
        frame_at = [self._by_id[id(frame)] for frame in answer.frames].__getitem__
        stack_at = [
            self.stacks.setdefault(
                (tuple(map(frame_at, s.frames or ())) or None, s.state, s.wait, s.incomplete),
                len(self.stacks),
            )
            for s in answer.stacks
        ].__getitem__
        keys = [(group.launch, tuple(map(stack_at, group.stacks))) for group in answer.groups]
        if any(len(one.tids) != len(one.ranks) * len(one.stacks) for one in answer.groups):
            raise IndexError
        for key, group in zip(keys, answer.groups):
            ranks, tids = self.groups[key]
            ranks += group.ranks
            tids += group.tids

"""Where each rank is. A place has one letter and one colour all over the page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from padbpy.model.activity import Doing
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.report import evidence
from padbpy.stacks import own_frame
from padbpy.text import words

LETTERS = "ABCDEFGHIJ"  # page.css has a colour for each
_DOING: dict[Doing, str] = {
    "busy": "at work",
    "computing": "computing",
    "io": "reading or writing",
    "sleeping": "in a timed sleep",
    "helper": "waiting for a helper",
    "blocked": "blocked",
    "uninterruptible": "in state D",
    "device": "waiting for a GPU",
    "stopped": "stopped",
    "crashed": "crashed",
    "starved": "getting no processor",
}


class Place(NamedTuple):
    what: str
    where: str = ""

    def __str__(self) -> str:
        return f"{self.what} {self.where}".strip()


MISSING, UNKNOWN = Place("missing"), Place("place unknown")


class Key(NamedTuple):
    """A line of the legend."""

    letter: str
    colour: str  # a class in page.css
    label: str
    ranks: list[int]


class Places:
    def __init__(self, snapshot: Snapshot, suspects: Collection[int]) -> None:
        self.of = dict.fromkeys(snapshot.numbers(), MISSING)
        for group in snapshot.groups:
            self.of.update(dict.fromkeys(group.numbers, _place(group.first)))
        members: dict[Place, list[int]] = defaultdict(list)
        for number, place in self.of.items():
            members[place].append(number)

        real = [place for place in members if place not in (MISSING, UNKNOWN)]
        real.sort(key=lambda place: -len(members[place]))
        suspected = {self.of.get(number) for number in suspects}
        first = [place for place in real if place in suspected][: len(LETTERS) // 2]
        lettered = set(list(dict.fromkeys(first + real))[: len(LETTERS)])
        self.keys: list[Key] = []
        self.index: dict[Place, int] = {}  # into `keys`

        def add(letter: str, colour: str, label: str, places: list[Place]) -> None:
            if ranks := sorted(number for place in places for number in members.get(place, ())):
                self.index.update(dict.fromkeys(places, len(self.keys)))
                self.keys.append(Key(letter, colour, label, ranks))

        for letter, place in zip(LETTERS, (place for place in real if place in lettered)):
            add(letter, f"place-{letter.lower()}", str(place), [place])
        rest = [place for place in real if place not in lettered]
        add("+", "place-other", words.count(len(rest), "other place"), rest)
        add("?", "place-unknown", str(UNKNOWN), [UNKNOWN])
        add("\N{MULTIPLICATION SIGN}", "place-missing", str(MISSING), [MISSING])


def _place(rank: Rank) -> Place:
    thread, activity = evidence.thread_of(rank), rank.activity
    call = thread.mpi_call if thread else rank.mpi_call
    where = evidence.site(thread).strip() if thread else ""
    if activity and activity.doing == "polling":
        return Place(f"polling {activity.detail or (call.name if call else 'MPI')}", where)
    if activity and activity.doing in _DOING:
        return Place(_DOING[activity.doing] + (f" in {call.name}" if call else ""), where)
    if call:
        return Place(call.name, where)
    if not thread or not thread.frames:
        return UNKNOWN
    frame = own_frame(thread.frames) or thread.frames[0]
    return Place(frame.function or words.address(frame), where if frame.line else "")

"""Who waits for whom, with like ranks merged until a few boxes are left."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from padbpy.analysis.graph import components
from padbpy.analysis.standing import Standings
from padbpy.analysis.waits import EVERYONE
from padbpy.html.places import Place, Places
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.ranges import spans

_MOST_BOXES = 6
_LONGEST_CYCLE = 6  # that is drawn rank by rank
_DISAGREEING = ("collective", "split", "skipped")
_CIRCULAR = ("cycle", "hub", "mismatch", "absent", "ahead", "crossed", *_DISAGREEING)
_UNASKED = Place("not looked at")

# A position in the cycle, then: not a suspect, not a finding's first side, not in a cycle.
Role = tuple[int, bool, bool, bool]


class Box(NamedTuple):
    ranks: list[int]
    place: Place
    suspects: int


class Arrow(NamedTuple):
    """Some rank of one box waits for some rank of another, or of the same."""

    source: int
    target: int
    certain: bool  # or else any one of several ranks would do, or which is not known
    cycle: bool


class Graph(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]


class _Waits:
    """Edges between ranks. A node below zero is a set of ranks that many may wait for."""

    def __init__(self, standings: Standings, diagnosis: Diagnosis) -> None:
        self._size = size = standings.size
        self._nodes: dict[object, int] = {}
        self.edges: dict[int, list[int]] = {}
        self.vague: set[int] = set()
        for rank, wait in standings.waits.items():
            if rank < 0:
                continue
            self.edges[rank] = others = [peer for peer in wait.peers if 0 <= peer < size]
            for members in () if wait.free else wait.anyone:
                others.append(self._node(members, self._members(members), vague=True))
            if wait.entered:
                group = wait.entered.group
                absent = self._members(group.members, standings.entered[group])
                others.append(self._node(group, absent, vague=group.members == EVERYONE))
        finalizing = [rank for rank in standings.of["finalizing"] if rank >= 0]
        for rank in finalizing:
            self.edges[rank] = [self._node(None, self._members(EVERYONE, finalizing))]
        # All the members are in a collective then, but not in the same one.
        for index, one in enumerate(diagnosis.findings):
            sides = [(one.others, one.ranks), (one.ranks, one.others)][: 1 + (one.kind == "split")]
            for side, (waiters, awaited) in enumerate(sides if one.kind in _DISAGREEING else ()):
                node = self._node((index, side), (rank for rank in awaited if rank >= 0))
                for rank in waiters:
                    self.edges.get(rank, []).append(node)

    def _members(self, text: str, without: list[int] | None = None) -> Iterator[int]:
        inside = set(without or ())
        for span in [range(self._size)] if text == EVERYONE else spans(text):
            yield from (r for r in range(span.start, min(span.stop, self._size)) if r not in inside)

    def _node(self, key: object, members: Iterator[int], *, vague: bool = False) -> int:
        if key not in self._nodes:
            node = self._nodes[key] = -1 - len(self._nodes)
            self.edges[node] = list(members)
            self.vague.update([node] if vague else ())
        return self._nodes[key]


def merged(standings: Standings, diagnosis: Diagnosis, places: Places) -> Graph:
    waits = _Waits(standings, diagnosis)
    edges, suspects = waits.edges, set(diagnosis.suspects)
    cycles = _cycles(edges, diagnosis)
    order = _cycle_order(edges, diagnosis, cycles)
    leading = {rank for finding in diagnosis.findings for rank in finding.ranks}
    involved = suspects.union(*edges.values())
    involved.update(r for r, to in edges.items() if any(n >= 0 or edges[n] for n in to))

    alike: dict[tuple[Role, Place], list[int]] = defaultdict(list)
    for rank in sorted(rank for rank in involved if rank >= 0):
        position = order.get(rank, _LONGEST_CYCLE)
        role = (position, rank not in suspects, rank not in leading, rank not in cycles)
        alike[role, places.of.get(rank, _UNASKED)].append(rank)
    boxes = []
    for group in _few(alike, max(_MOST_BOXES, len(set(order.values())) + 2)):
        ranks = sorted(rank for key in group for rank in alike[key])
        place = _common({place for _, place in group})
        boxes.append(Box(ranks, place, len(suspects.intersection(ranks))))
    return Graph(boxes, _arrows(waits, boxes, cycles))


def _few(alike: dict[tuple[Role, Place], list[int]], most: int) -> list[list[tuple[Role, Place]]]:
    """Groups by place; or by what they do; or by role alone; or at last, all the rest in one."""
    keys = sorted(alike, key=lambda key: (key[0], -len(alike[key])))
    for detail in (2, 1, 0):
        groups: dict[object, list[tuple[Role, Place]]] = defaultdict(list)
        for role, place in keys:
            groups[role, place[:detail]].append((role, place))
        found = list(groups.values())
        if len(found) <= most:
            return found
    return [*found[: most - 1], [key for group in found[most - 1 :] for key in group]]


def _common(places: set[Place]) -> Place:
    if len(places) == 1:
        return next(iter(places))
    doings, where = {place.what for place in places}, f"in {len(places):,} places"
    return Place(doings.pop(), where) if len(doings) == 1 else Place(where)


def _cycles(edges: dict[int, list[int]], diagnosis: Diagnosis) -> dict[int, int]:
    """For each node in a circle of waits that the verdict blames, which circle."""
    blamed = {rank for one in diagnosis.findings if one.kind in _CIRCULAR for rank in one.ranks}
    found: dict[int, int] = {}
    for index, (members, _) in enumerate(components(edges) if blamed else ()):
        round_trip = len(members) > 1 or members[0] in edges.get(members[0], ())
        if round_trip and not blamed.isdisjoint(members):
            found.update(dict.fromkeys(members, index))
    return found


def _cycle_order(
    edges: dict[int, list[int]], diagnosis: Diagnosis, cycles: dict[int, int]
) -> dict[int, int]:
    """A position for each rank of the first cycle. The middle of a long one shares a position."""
    first = next((one for one in diagnosis.findings if one.kind == "cycle"), None)
    rank = first.ranks[0] if first else None
    path: dict[int, int] = {}
    while rank in cycles and rank is not None and rank not in path:
        path[rank] = len(path)
        rank = next((n for n in edges[rank] if n >= 0 and cycles.get(n) == cycles[rank]), None)
    if rank is None or rank not in path:
        return {}
    ring = list(path)[path[rank] :]
    if len(ring) <= _LONGEST_CYCLE:
        return {rank: position for position, rank in enumerate(ring)}
    return {**{rank: min(position, 2) for position, rank in enumerate(ring)}, ring[-1]: 3}


def _arrows(waits: _Waits, boxes: list[Box], cycles: dict[int, int]) -> list[Arrow]:
    box_of = {rank: index for index, box in enumerate(boxes) for rank in box.ranks}
    # The boxes that a set of ranks reaches, each with whether it does so within a circle.
    reached = {
        node: {(box_of[n], node in cycles and cycles.get(n) == cycles[node]) for n in members}
        for node, members in waits.edges.items()
        if node < 0
    }
    kinds: dict[tuple[int, int], set[tuple[bool, bool]]] = defaultdict(set)
    for rank, source in box_of.items():
        circle = cycles.get(rank)
        for node in waits.edges.get(rank, ()):
            circular = circle is not None and cycles.get(node) == circle
            for target, onward in reached[node] if node < 0 else [(box_of[node], True)]:
                if node >= 0 or target != source or len(boxes[source].ranks) > 1:
                    kinds[source, target].add((circular and onward, node not in waits.vague))
    return [
        Arrow(source, target, max(found)[1], max(found)[0])
        for (source, target), found in sorted(kinds.items())
    ]

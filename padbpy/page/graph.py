"""The wait-for graph, with like ranks merged until a few boxes are left."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, count, repeat
from operator import not_
from typing import Any, NamedTuple

from padbpy.graphs import components
from padbpy.model.diagnosis import Diagnosis
from padbpy.page.ranks import Place, Places
from padbpy.verdict.edges import Edges
from padbpy.verdict.graph import WaitGraph

_MOST_BOXES = 6
_LONGEST_CYCLE = 6  # that is drawn rank by rank
_DISAGREEING = ("collective", "split", "skipped")
_CIRCULAR = (
    "cycle",
    "hub",
    "mismatch",
    "absent",
    "ahead",
    "crossed",
    "holding",
    "misled",
    *_DISAGREEING,
)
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


def _edges(graph: WaitGraph, every: Edges, diagnosis: Diagnosis) -> dict[int, list[int]]:
    """The graph's, and those between ranks that are all in a collective, but not in the same."""
    edges = dict(zip(every, map(every.get, every)))
    hubs = count(-1 - len(graph.hubs), -1)
    for finding in diagnosis.findings:
        sides = [(finding.others, finding.ranks)] if finding.kind in _DISAGREEING else []
        sides += [(finding.ranks, finding.others)] if finding.kind == "split" else []
        for (waiters, awaited), hub in zip(sides, hubs):
            edges[hub] = list(awaited)
            for rank in waiters:
                edges[rank] = [*edges[rank], hub]
    return edges


def merged(graph: WaitGraph, diagnosis: Diagnosis, places: Places) -> Graph:
    size = graph.states.size
    every = graph.edges(graph.states.waiters, set(range(size)), only_stuck=True)
    edges, suspects = _edges(graph, every, diagnosis), set(diagnosis.suspects)
    circles = every.components(size) if len(edges) == len(every) else components(edges)
    cycles = _cycles(edges, circles, diagnosis)
    order = _cycle_order(edges, diagnosis, cycles)
    leading = {rank for finding in diagnosis.findings for rank in finding.ranks}
    involved = suspects.union(*edges.values())
    nobody = {node for node in involved if node < 0 and not edges[node]}
    involved.update(rank for rank, to in edges.items() if not nobody.issuperset(to))

    shown = sorted(rank for rank in involved if rank >= 0)
    outside = (map(not_, map(some.__contains__, shown)) for some in (suspects, leading, cycles))
    roles: Iterator[Any] = zip(map(order.get, shown, repeat(_LONGEST_CYCLE)), *outside)
    alike: dict[tuple[Role, Place], list[int]] = defaultdict(list)
    for key, rank in zip(zip(roles, map(places.of.get, shown, repeat(_UNASKED))), shown):
        alike[key].append(rank)
    boxes = []
    for group in _few(alike, max(_MOST_BOXES, len(set(order.values())) + 2)):
        ranks = sorted(chain.from_iterable(map(alike.__getitem__, group)))
        place = _common({place for _, place in group})
        boxes.append(Box(ranks, place, len(suspects.intersection(ranks))))
    vague = {node for node, hub in graph.hubs.items() if hub.is_vague}
    return Graph(boxes, _arrows(edges, vague, boxes, cycles))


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


def _cycles(
    edges: dict[int, list[int]], circles: Iterable[tuple[list[int], bool]], diagnosis: Diagnosis
) -> dict[int, int]:
    """For each node in a circle of waits that the verdict blames, which circle."""
    blamed = {rank for f in diagnosis.findings if f.kind in _CIRCULAR for rank in f.ranks}
    found: dict[int, int] = {}
    for index, (members, _) in enumerate(circles if blamed else ()):
        round_trip = len(members) > 1 or members[0] in edges.get(members[0], ())
        if round_trip and not blamed.isdisjoint(members):
            found.update(dict.fromkeys(members, index))
    return found


def _cycle_order(
    edges: dict[int, list[int]], diagnosis: Diagnosis, cycles: dict[int, int]
) -> dict[int, int]:
    """A position for each rank of the first cycle. The middle of a long one shares a position."""
    first = next((finding for finding in diagnosis.findings if finding.kind == "cycle"), None)
    if not first or (rank := first.ranks[0]) not in cycles:
        return {}
    circle = cycles[rank]
    path: dict[int, int] = {}
    while rank not in path:
        path[rank] = len(path)
        for node in edges[rank]:
            if node >= 0 and cycles.get(node) == circle:
                rank = node
                break
        else:
            return {}
    ring = list(path)[path[rank] :]
    if len(ring) <= _LONGEST_CYCLE:
        return {rank: position for position, rank in enumerate(ring)}
    return {**dict.fromkeys(ring, 2), ring[0]: 0, ring[1]: 1, ring[-1]: 3}


def _arrows(
    edges: dict[int, list[int]], vague: set[int], boxes: list[Box], cycles: dict[int, int]
) -> list[Arrow]:
    box_of = {rank: index for index, box in enumerate(boxes) for rank in box.ranks}
    # The boxes that a set of ranks reaches, each with whether it does so within a circle.
    reached = {
        node: {(box_of[n], node in cycles and cycles.get(n) == cycles[node]) for n in members}
        for node, members in edges.items()
        if node < 0
    }
    kinds: dict[tuple[int, int], set[tuple[bool, bool]]] = defaultdict(set)
    # Each from a box, to a box or a hub, with whether it is within a circle.
    waits = {
        (source, box_of.get(node, node), rank in cycles and cycles.get(node) == cycles[rank])
        for rank, source in box_of.items()
        for node in edges.get(rank, ())
    }
    for source, end, circular in waits:
        for target, onward in reached[end] if end < 0 else [(end, True)]:
            if end >= 0 or target != source or len(boxes[source].ranks) > 1:
                kinds[source, target].add((circular and onward, end not in vague))
    return [
        Arrow(source, target, max(found)[1], max(found)[0])
        for (source, target), found in sorted(kinds.items())
    ]

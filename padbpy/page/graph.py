"""The wait-for graph, with like ranks merged until a few boxes are left."""

from __future__ import annotations

from collections import defaultdict
from itertools import count
from typing import NamedTuple

from padbpy.graphs import components
from padbpy.model.diagnosis import Diagnosis
from padbpy.page.ranks import Place, Places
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


def _edges(graph: WaitGraph, diagnosis: Diagnosis) -> dict[int, list[int]]:
    """The graph's, and those between ranks that are all in a collective, but not in the same."""
    every = graph.edges(graph.states.waiters, set(range(graph.states.size)), only_stuck=True)
    edges = dict(every)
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
    edges, suspects = _edges(graph, diagnosis), set(diagnosis.suspects)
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


def _cycles(edges: dict[int, list[int]], diagnosis: Diagnosis) -> dict[int, int]:
    """For each node in a circle of waits that the verdict blames, which circle."""
    blamed = {rank for f in diagnosis.findings if f.kind in _CIRCULAR for rank in f.ranks}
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
    first = next((finding for finding in diagnosis.findings if finding.kind == "cycle"), None)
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
    for rank, source in box_of.items():
        circle = cycles.get(rank)
        for node in edges.get(rank, ()):
            circular = circle is not None and cycles.get(node) == circle
            for target, onward in reached[node] if node < 0 else [(box_of[node], True)]:
                if node >= 0 or target != source or len(boxes[source].ranks) > 1:
                    kinds[source, target].add((circular and onward, node not in vague))
    return [
        Arrow(source, target, max(found)[1], max(found)[0])
        for (source, target), found in sorted(kinds.items())
    ]

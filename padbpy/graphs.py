"""Two walks over a directed graph, neither recursive: a ring may have a million ranks."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
Edges = Mapping[int, Sequence[int]]


def freed(needs: Edges, needs_all: Edges, able: Iterable[int]) -> set[int]:
    """`able`, and each node that has one of its `needs`, or all of its `needs_all`, among those."""
    free = set(able)
    if not free:
        return free
    needed_by = defaultdict(list)
    for edges in (needs, needs_all):
        for node, others in edges.items():
            for other in others:
                needed_by[other].append(node)
    lacking = {node: len(others) for node, others in needs_all.items()}
    pending = list(free)
    while pending:
        for node in needed_by.get(pending.pop(), ()):
            lacking[node] = lacking.get(node, 1) - 1
            if lacking[node] == 0 and node not in free:
                free.add(node)
                pending.append(node)
    return free


def components(edges: Mapping[Node, Iterable[Node]]) -> Iterator[tuple[list[Node], bool]]:
    """The strongly connected components, by Gabow's method, each with whether no edge leaves it."""
    places: dict[Node, int] = {}  # on the stack; -1 once a node's component is complete
    stack: list[Node] = []
    starts: list[int] = []  # the places at which the components in the making begin
    exits = [-1]  # places of theirs from which an edge goes to one that is complete
    path: list[int] = []  # places
    rests: list[list[Node] | None] = []  # of the edges, of each node before one on the path
    others: list[Node] | None = list(edges)[::-1]
    while others or path:
        if not others:
            place, others = path.pop(), rests.pop()
            if starts[-1] == place:
                members, closed = stack[starts.pop() :], exits[-1] < place
                del stack[place:], exits[bisect_left(exits, place) :]
                places.update(dict.fromkeys(members, -1))
                exits.append(place - 1)
                yield members, closed
        elif (place := places.setdefault(other := others.pop(), len(stack))) == len(stack):
            stack.append(other)
            starts.append(place)
            path.append(place)
            rests.append(others or None)
            others = list(edges.get(other, ()))[::-1]
        elif place < 0:
            exits.append(len(stack) - 1)
        else:
            while starts[-1] > place:
                starts.pop()

"""Walks over a directed graph, none recursive: a ring may have a million ranks."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse, repeat
from typing import Callable, TypeVar

Node = TypeVar("Node", bound=Hashable)
Edges = Mapping[int, Sequence[int]]
_MOST_TURNS = 32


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


def shifted(nodes: int, step: int) -> int:
    """Of a bit set."""
    return nodes << step if step >= 0 else nodes >> -step


def reached(start: int, shifts: Mapping[int, int], jumps: Sequence[tuple[int, int]]) -> int:
    """The nodes to which those of `start` lead, as bit sets. 0 if the way has too many turns.

    `shifts` has, for each step, the nodes with an edge to the node that is so far on. A jump is an
    edge from each of some nodes to each of others.
    """
    found = start
    for _ in range(_MOST_TURNS):
        before = found
        for step, sources in shifts.items():
            while step and found & sources:  # twice as far each time, for those that can go on
                found |= shifted(found & sources, step)
                sources, step = sources & shifted(sources, -step), 2 * step
        for sources, targets in jumps:
            found |= targets if found & sources else 0
        if found == before:
            return found
    return 0


def components(
    edges: Mapping[Node, Iterable[Node]],
    roots: Iterable[Node] | None = None,
    known: Iterable[Node] = (),
) -> Iterator[tuple[list[Node], bool]]:
    """The strongly connected components, by Gabow's method, each with whether no edge leaves it.

    They are those to which `roots` lead, or else all, less any with `known` nodes.
    """
    places = dict.fromkeys(known, -1)  # on the stack; -1 once a node's component is complete
    for root in filterfalse(places.__contains__, edges if roots is None else roots):
        yield from _components_from(root, edges.get, places)


def _components_from(
    root: Node, ends_of: Callable[[Node, tuple[()]], Iterable[Node]], places: dict[Node, int]
) -> Iterator[tuple[list[Node], bool]]:
    stack: list[Node] = []
    starts: list[int] = []  # the places at which the components in the making begin
    exits = [-1]  # places of theirs from which an edge goes to one that is complete
    path: list[int] = []  # places
    rests: list[list[Node] | None] = []  # for each of those, its caller's edges yet to follow
    others: list[Node] | None = [root]
    size = 0  # of the stack
    while True:
        while others:
            place = places.setdefault(other := others.pop(), size)
            if place == size:
                size += 1
                stack.append(other)
                starts.append(place)
                path.append(place)
                rests.append(others or None)
                others = [*ends_of(other, ())]
                others.reverse()
            elif place < 0:
                exits.append(size - 1)
            else:
                while starts[-1] > place:
                    starts.pop()
        if not path:
            return
        place, others = path.pop(), rests.pop()
        if starts[-1] == place:
            members, closed, size = stack[starts.pop() :], exits[-1] < place, place
            del stack[place:], exits[bisect_left(exits, place) :]
            places.update(zip(members, repeat(-1)))
            exits.append(place - 1)
            yield members, closed

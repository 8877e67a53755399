"""Two walks over a directed graph, neither recursive: a ring may have a million ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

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


class _Visit(Generic[Node]):
    __slots__ = ("leaves", "low", "others", "place")

    def __init__(self, place: int, others: Iterable[Node]) -> None:
        self.place = self.low = place  # on the stack, and the lowest that it leads back to
        self.others = iter(others)
        self.leaves = False  # an edge goes from its component to one that is complete


def components(edges: Mapping[Node, Iterable[Node]]) -> Iterator[tuple[list[Node], bool]]:
    """Tarjan's strongly connected components, each with whether no edge leaves it."""
    places: dict[Node, int] = {}  # -1 once a node's component is complete
    stack: list[Node] = []
    path = [_Visit(-1, edges)]
    while True:
        visit = path[-1]
        for other in visit.others:
            place = places.get(other)
            if place is None:
                places[other] = len(stack)
                path.append(_Visit(len(stack), edges.get(other, ())))
                stack.append(other)
                break
            if place < 0:
                visit.leaves = True
            elif place < visit.low:
                visit.low = place
        else:
            path.pop()
            if not path:
                return
            above = path[-1]
            if visit.low == visit.place:
                members = stack[visit.place :]
                del stack[visit.place :]
                places.update(dict.fromkeys(members, -1))
                above.leaves = True
                yield members, not visit.leaves
            else:
                above.leaves |= visit.leaves
                if visit.low < above.low:
                    above.low = visit.low

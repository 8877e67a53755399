"""The loops of a directed graph, and the loops within them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def nest(edges: Mapping[Node, Collection[Node]]) -> Iterator[tuple[set[Node], set[Node]]]:
    """Each loop's nodes, and those by which it is entered. A loop precedes those within it."""
    sources = sources_of(edges)
    pending = [edges]
    while pending:
        graph = pending.pop()
        for body in _components(graph):
            heads = {node for node in body if not sources[node] <= body} or {next(iter(body))}
            yield body, heads
            inner = body - heads
            pending.append({node: [to for to in graph[node] if to in inner] for node in inner})


def sources_of(edges: Mapping[Node, Collection[Node]]) -> dict[Node, set[Node]]:
    sources = defaultdict(set)
    for node, targets in edges.items():
        for target in targets:
            sources[target].add(node)
    return sources


def _components(edges: Mapping[Node, Collection[Node]]) -> Iterator[set[Node]]:
    """The strongly connected components that hold a cycle, by Kosaraju's method."""
    finished: list[Node] = []
    left: set[Node] = set()
    for root in edges:
        path = [] if root in left else [(root, iter(edges[root]))]
        left.add(root)
        while path:
            for node in path[-1][1]:
                if node not in left:
                    left.add(node)
                    path.append((node, iter(edges.get(node, ()))))
                    break
            else:
                finished.append(path.pop()[0])
    sources = sources_of(edges)
    for root in reversed(finished):
        body, pending = set(), [root]
        while pending:
            if (node := pending.pop()) in left:
                left.remove(node)
                body.add(node)
                pending += sources[node]
        if len(body) > 1 or (body and root in sources[root]):
            yield body

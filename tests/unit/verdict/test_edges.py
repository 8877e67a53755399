"""Bit sets must find the components that a walk of the graph finds."""

import random

from padbpy import graphs
from padbpy.verdict import edges
from padbpy.verdict.waits import Waiting


def made_up(seed):
    chance = random.Random(seed)
    size = chance.choice((40, 97, 300))
    kinds = [
        Waiting(chance.sample((1, -1, 2, 10, -10, 0), chance.randint(1, 3)), origin=0)
        for _ in range(chance.randint(1, 3))
    ]
    period = chance.choice((1, 10, size // 2))
    waits = {rank: kinds[rank // period % len(kinds)] for rank in range(size)}
    for rank in (0, size - 1, *chance.sample(range(size), 2)):
        waits[rank] = Waiting(chance.sample(range(size), chance.randint(0, 2)))
    waiters = set(waits).difference(chance.sample(range(size), chance.choice((0, 0, 2))))
    found = edges.Edges(waits, waiters, chance.choice((waiters, set(waits))))
    found.of_hubs = {hub: chance.sample(sorted(waiters), chance.randint(0, 3)) for hub in (-1, -3)}
    for wait in dict.fromkeys(waits.values()):
        found.add(wait, wait.peers, [hub for hub in found.of_hubs if chance.random() < 0.2])
    return found, size


def test_the_giant_component_is_that_of_a_plain_walk(monkeypatch):
    monkeypatch.setattr(edges, "_MANY_RANKS", 0)
    giants = set()
    for seed in range(400):
        graph, size = made_up(seed)
        walked = sorted((sorted(nodes), closed) for nodes, closed in graphs.components(graph))
        assert sorted((sorted(n), closed) for n, closed in graph.components(size)) == walked, seed
        nodes, beyond = graph._giant_component(size)
        giants.add((len(nodes) > size // 2, not beyond))
    assert len(giants) == 4

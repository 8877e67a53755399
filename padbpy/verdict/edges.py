"""The edges of a wait-for graph, held once for like ranks. A node below zero is a hub."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, count
from typing import Any, cast

from padbpy import graphs
from padbpy.verdict.waits import Waiting

# Bit sets pay where the ranks are many, and their waits are of a few kinds.
_MANY_RANKS, _MOST_KINDS = 4096, 200


class Edges(Mapping[int, list[int]]):
    """Like ranks share one entry, from which each one's list is made when it is asked for."""

    def __init__(
        self, waits: Mapping[int, Waiting], ranks: Collection[int], among: Collection[int] | None
    ) -> None:
        """They are the edges of `ranks`. With `among`, those to any other rank are left out."""
        self._wait_of, self._ranks, self._among = waits.get, ranks, among
        # By wait: how far away some of its edges end, and where the others do.
        self._entries: dict[Waiting | None, tuple[Sequence[int], list[int]]] = {}
        self.of_hubs: dict[int, list[int]] = {}

    def add(self, wait: Waiting | None, peers: list[int], hubs: list[int]) -> None:
        """For the ranks with that wait, or with none. `peers` are some of those that it has."""
        if wait and (origin := wait.origin) is not None:
            self._entries[wait] = [peer - origin for peer in peers], hubs
        else:
            among = self._among
            self._entries[wait] = (), [p for p in peers if among is None or p in among] + hubs

    def get(self, node: int, default: Any = None) -> Any:
        if node not in self._ranks:
            return self.of_hubs.get(node, default)
        steps, ends = self._entries[self._wait_of(node)]
        found, among = [], self._among
        for step in steps:
            if among is None or node + step in among:
                found.append(node + step)
        return found + ends

    def __getitem__(self, node: int) -> list[int]:
        if node not in self:
            raise KeyError(node)
        return cast("list[int]", self.get(node))

    def __contains__(self, node: object) -> bool:
        return node in self._ranks or node in self.of_hubs

    def __iter__(self) -> Iterator[int]:
        return chain(sorted(self._ranks), self.of_hubs)

    def __len__(self) -> int:
        return len(self._ranks) + len(self.of_hubs)

    def components(self, size: int) -> Iterator[tuple[list[int], bool]]:
        """As `graphs.components`, for ranks below `size`. Most of a ring or a halo is in one."""
        giant, beyond = self._giant_component(size) if len(self) >= _MANY_RANKS else ([], [])
        if giant:
            yield giant, not beyond
        if beyond or len(giant) < len(self):
            yield from graphs.components(self, chain(self, beyond), giant)

    def _giant_component(self, size: int) -> tuple[list[int], list[int]]:
        """What both leads to and follows from a rank with the commonest wait; what only follows."""
        if len(self._entries) > len(self._ranks) // 4:
            return [], []
        kinds: dict[tuple[tuple[int, ...], tuple[int, ...]], int] = {}
        kind_of = {
            wait: kinds.setdefault((tuple(steps), tuple(ends)), len(kinds) + 1)
            for wait, (steps, ends) in self._entries.items()
        }
        if len(kinds) + len(self.of_hubs) > _MOST_KINDS:
            return [], []
        # The hubs come after the ranks, and so are found by their own negative indexes.
        width = size - min(self.of_hubs, default=0)
        column, wait_of = bytearray(width), self._wait_of
        for rank in self._ranks:
            column[rank] = kind_of[wait_of(rank)]
        among = _bits(range(size) if self._among is None else self._among, size)
        shifts: dict[int, int] = defaultdict(int)
        jumps = [(1 << width + hub, _bits(ends, width)) for hub, ends in self.of_hubs.items()]
        for (steps, ends), kind in kinds.items():
            ranks = _bits_of(column, kind)
            jumps += [(ranks, _bits(ends, width))] if ends else []
            for step in steps:
                shifts[step] |= ranks & graphs.shifted(among, -step)
        commonest = max(kinds.values(), key=column.count)
        start = 1 << column.index(commonest)
        onward = graphs.reached(start, shifts, jumps)
        back = {-step: graphs.shifted(ranks, step) for step, ranks in shifts.items()}
        both = onward & graphs.reached(start, back, [pair[::-1] for pair in jumps])
        return (_nodes(both, size, width), _nodes(onward - both, size, width)) if both else ([], [])


def _nodes(bits: int, size: int, width: int) -> list[int]:
    digits = f"{bits:b}".encode()[::-1].replace(b"0", b"\0")
    return [*compress(range(size), digits), *compress(count(size - width), digits[size:])]


def _bits(nodes: Iterable[int], width: int) -> int:
    column = bytearray(width)
    for node in nodes:
        column[node] = 1
    return _bits_of(column, 1)


def _bits_of(column: bytearray, value: int) -> int:
    digits = bytearray(b"0" * 256)
    digits[value] = ord("1")
    return int(column.translate(digits)[::-1], 2)

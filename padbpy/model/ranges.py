"""Many ranks at a time: as text, `0-3,8`, and by what they share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress, count, islice
from operator import eq, sub
from typing import TypeVar

from padbpy import lazy

T = TypeVar("T")

_TERM = lazy.pattern(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")


def fold(numbers: Iterable[int]) -> str:
    """Write rising runs as ranges. The order is kept, so sort a set first."""
    every = list(numbers)
    if (
        every[1:]
        and every[-1] - every[0] == len(every) - 1
        and all(map(eq, every, count(every[0])))
    ):
        return f"{every[0]}-{every[-1]}"
    steps = map(sub, islice(every, 1, None), every)
    starts = [0, *compress(count(1), map((1).__ne__, steps))] if every else []
    runs = ((every[start], every[end - 1]) for start, end in zip(starts, [*starts[1:], 0]))
    return ",".join([str(low) if low == high else f"{low}-{high}" for low, high in runs])


def spans(text: str) -> list[range]:
    """Read `fold`'s form, with or without brackets and spaces. Raises ValueError."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    found = []
    for term in text.split(",") if text else ():
        match = _TERM.fullmatch(term.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(f"{term!r} is not a number or a rising range")
        found.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return found


def unfold(text: str) -> Iterator[int]:
    for span in spans(text):
        yield from span


def by_value(values: Mapping[int, T], numbers: Iterable[int]) -> dict[T, list[int]]:
    """These ranks by their values, each in the order in which they came."""
    found = defaultdict(list)
    for number in numbers:
        found[values[number]].append(number)
    return found

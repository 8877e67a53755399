"""Sequences of ranks as text: `0-3,8`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

_TERM = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")


def fold(numbers: Iterable[int]) -> str:
    """Write rising runs as ranges. The order is kept, so sort a set first."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)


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

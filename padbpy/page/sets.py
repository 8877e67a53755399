"""The sets of ranks that a page shows cut short, kept whole for its script."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from padbpy.text import words

_CUT = "...]"


@contextmanager
def noted() -> Iterator[dict[str, str]]:
    """The whole of each set that is cut meanwhile, by the text that stands for it.

    Sets that would look the same get a number, as in `[0,2,...#2]`, which sets.js hides.
    """
    whole: dict[str, str] = {}
    labels: dict[tuple[str, str], str] = {}
    alike: Counter[str] = Counter()

    def note(label: str, text: str) -> str:
        if (label, text) not in labels:
            alike[label] += 1
            own = label.replace(_CUT, f"...#{alike[label]}]") if alike[label] > 1 else label
            labels[label, text], whole[own] = own, text
        return labels[label, text]

    before = words.ON_CUT.set(note)
    try:
        yield whole
    finally:
        words.ON_CUT.reset(before)

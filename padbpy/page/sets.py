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

    The page quotes the text report, whose every view cuts its sets in `words.cut_ranges`. Sets
    that would look the same get a number, as in `[0,2,...#2]`, which sets.js hides.
    """
    whole: dict[str, str] = {}
    labels: dict[tuple[str, int | None], str] = {}
    alike: Counter[str] = Counter()
    cut_ranges = words.cut_ranges

    def noting(text: str, size: int | None) -> str:
        label = cut_ranges(text, size)
        if _CUT not in label:
            return label
        if (text, size) not in labels:
            alike[label] += 1
            if alike[label] > 1:
                label = label.replace(_CUT, f"...#{alike[label]}]")
            labels[text, size], whole[label] = label, text
        return labels[text, size]

    words.cut_ranges = noting
    try:
        yield whole
    finally:
        words.cut_ranges = cut_ranges

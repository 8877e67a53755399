"""How text and data enter the page. Any of it may have come from the job."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain, count, groupby, product
from operator import sub
from string import ascii_letters

from padbpy.text.terminal import printable


def text(value: str) -> str:
    """For an element's content or a quoted attribute. The result is ASCII."""
    return html.escape(printable(value)).encode("ascii", "xmlcharrefreplace").decode()


def data(value: object) -> str:
    """For the script, which shows its strings as they are: make them `printable` first."""
    # A browser finds `</script` and `<!--` before it knows that they are within a string.
    encoded = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json">{encoded}</script>'


# No leading zeros, which would be lost, and few enough digits for JavaScript's numbers.
_NUMBER = re.compile(r"([0-9](?:(?<!0)[0-9]{0,8})?)")


def runs(numbers: Sequence[int]) -> list[int]:
    """Pairs of a step from one number to the next, and how many times it is taken."""
    steps = map(sub, numbers, chain([0], numbers))
    return [figure for step, same in groupby(steps) for figure in (step, len(list(same)))]


def coded(texts: Iterable[str]) -> dict[str, object]:
    """For many texts in no order, of which few are distinct: a short code for each."""
    every = list(texts)
    distinct = dict.fromkeys(every)
    width = next(width for width in count() if len(ascii_letters) ** width >= len(distinct))
    codes = dict(zip(distinct, map("".join, product(ascii_letters, repeat=width))))
    rows = "".join(map(codes.__getitem__, every))
    return {"width": width, "texts": dict(zip(codes.values(), codes)), "rows": rows}


def column(texts: Iterable[str]) -> dict[str, object]:
    """Ranks' texts differ mostly in their numbers, and those by the same steps.

    A form is a text without its numbers. A change is a form, and what to add to the numbers that
    it last had. A row is a change.
    """
    forms: dict[tuple[str, ...], int] = {}
    changes: dict[tuple[int, ...], int] = {}
    last: dict[int, list[int]] = {}
    rows: list[int] = []
    previous = repeated = None
    for text in texts:
        if text == previous == repeated:  # so the last change added nothing
            rows.append(rows[-1])
            continue
        repeated, previous, parts = previous, text, _NUMBER.split(text)
        form = forms.setdefault(tuple(parts[::2]), len(forms))
        numbers = list(map(int, parts[1::2]))
        steps = map(sub, numbers, last[form]) if form in last else numbers
        rows.append(changes.setdefault((form, *steps), len(changes)))
        last[form] = numbers
    return {"forms": list(forms), "changes": list(changes), "rows": runs(rows)}

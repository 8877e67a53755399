"""Reading a text as it was before gdb, a shell, Python or a URL escaped it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_CHARACTER = r"\\[0-7]{3}|\\.|[^\\]"
_ESCAPE = (
    rf"""(?:["'], )?'(?P<repeated>{_CHARACTER})' <repeats (?P<times>\d{{1,9}}) times>"""
    r"""(?:, "|, (?='))?"""
    rf"|(?<!\d)-?\d{{1,3}} '(?P<element>{_CHARACTER})'(?:, (?=-?\d))?"  # of a std::vector<char>
    rf"|(?<=[( ])'(?P<letter>{_CHARACTER})'(?:, (?=')|(?=\)|\.\.\.))"  # of an array in Fortran
    r"""|(?P<quote>'\\''|'"'"'|'')"""
    r"|\\[0-7]{3}|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\."
)
_PERCENT = "%[0-9a-fA-F]{2}"
_CODE = r"(?<=[{( ])(?P<code>\d{2,3})(?:, (?=\d)|(?![\w.]))"  # of an array of integers
_CONTROLS = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v"))
_MOST_REPEATS = 256


class Reading(NamedTuple):
    """An escaped byte is read as the Latin-1 character of that number."""

    text: str
    # For each character, where it is written in the original.
    starts: Sequence[int]
    ends: Sequence[int]


def readings(text: str) -> Iterator[Reading]:
    """The text as it stands, and then with each kind of escape that it has undone."""
    yield Reading(text, range(len(text)), range(1, len(text) + 1))
    for pattern, likely in (
        (_ESCAPE, "\\" in text or "'" in text),
        (_PERCENT, "%" in text),
        (_CODE, text.count(", ") > 2),
    ):
        if likely and (matches := list(re.finditer(pattern, text))):
            yield _undone(text, matches)


def _undone(text: str, escapes: list[re.Match[str]]) -> Reading:
    pieces: list[str] = []
    starts: list[int] = []
    ends: list[int] = []
    done = 0
    for escape in escapes:
        meaning = _meaning(escape)
        pieces += (text[done : escape.start()], meaning)
        starts += (*range(done, escape.start()), *[escape.start()] * len(meaning))
        ends += (*range(done + 1, escape.start() + 1), *[escape.end()] * len(meaning))
        done = escape.end()
    starts += range(done, len(text))
    ends += range(done + 1, len(text) + 1)
    return Reading("".join(pieces) + text[done:], starts, ends)


def _meaning(escape: re.Match[str]) -> str:
    parts = escape.groupdict()
    if parts.get("quote"):
        return "'"
    if parts.get("code"):
        return chr(int(parts["code"]))
    written = parts.get("repeated") or parts.get("element") or parts.get("letter") or escape[0]
    return _character(written) * min(int(parts.get("times") or 1), _MOST_REPEATS)


def _character(written: str) -> str:
    if len(written) <= 2:
        return _CONTROLS.get(written[1], written[1]) if len(written) == 2 else written
    digits = written.lstrip("\\%xu")
    return chr(int(digits, 8 if written[0] == "\\" and written[1].isdigit() else 16))

"""Writing lines in which anything may have come from a job or a scheduler."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TextIO

_ASCII = str.maketrans("├└│─", "+`|-")


def printable(text: str) -> str:
    """Control characters, newlines among them but not tabs, are shown as escapes."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c == "\t" else c.encode("unicode_escape").decode() for c in text
    )


def write(lines: Iterable[str], stream: TextIO) -> None:
    encoding = stream.encoding or "ascii"
    unicode = encoding.lower().startswith("utf")
    for line in map(printable, lines):
        if not unicode:
            line = line.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
        stream.write(line + "\n")
    stream.flush()

"""Writing lines in which anything may have come from a job or a scheduler."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import Callable, TextIO

_ASCII = str.maketrans("├└│─▁▂▃▄▅▆▇█", "+`|-_.-:=+*#")
_USUAL_WIDTH = 100


class Styled(str):
    """A line whose parts, each a text or a (text, style) pair, are coloured on a terminal.

    Styles are in rich's words, such as `bold red`. Any operation on it gives plain text.
    """

    parts: list[tuple[str, str]]

    def __new__(cls, *parts: str | tuple[str, str]) -> Styled:
        pairs = [
            pair
            for part in parts
            for pair in (
                [part] if isinstance(part, tuple) else getattr(part, "parts", [(part, "")])
            )
        ]
        line = super().__new__(cls, "".join(text for text, _ in pairs))
        line.parts = pairs
        return line


def printable(text: str) -> str:
    """Control characters, newlines among them but not tabs, are shown as escapes."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c == "\t" else c.encode("unicode_escape").decode() for c in text
    )


def width() -> int:
    """The columns of standard output. Files and pipes always get the same."""
    try:
        return max(20, os.get_terminal_size(sys.stdout.fileno()).columns or _USUAL_WIDTH)
    except (OSError, ValueError):
        return _USUAL_WIDTH


def has_colour(stream: TextIO) -> bool:
    wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM", "dumb") != "dumb"
    return wanted and stream.isatty()


def write(lines: Iterable[str], stream: TextIO) -> None:
    encoding = stream.encoding or "ascii"
    unicode = encoding.lower().startswith("utf")
    colour = has_colour(stream)
    for line in lines:
        if colour and isinstance(line, Styled):
            line = "".join(_painter(style)(printable(text)) for text, style in line.parts)
        else:
            line = printable(line)
        if not unicode:
            line = line.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
        stream.write(line + "\n")
    stream.flush()


@cache
def _painter(style: str) -> Callable[[str], str]:
    from rich.color import ColorSystem
    from rich.style import Style

    rich_enough = "256" in os.environ.get("TERM", "") or os.environ.get("COLORTERM")
    system = ColorSystem.EIGHT_BIT if rich_enough else ColorSystem.STANDARD
    parsed = Style.parse(style or "none")
    return lambda text: parsed.render(text, color_system=system)

"""Writing lines in which anything may have come from a job or a scheduler."""

from __future__ import annotations

import locale
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Callable, TextIO

from padbpy import lazy
from padbpy.text.layout import line_spans

_ASCII = str.maketrans("├└│─▁▂▃▄▅▆▇█", "+`|-_.-:=+*#")
_USUAL_WIDTH = 100
_RANK_PREFIX = lazy.pattern(r"(?:[0-9]+:)?")

Part = tuple[str, str]  # a text and its style


class Styled(str):
    """A line whose parts, each a text or a (text, style) pair, are coloured on a terminal.

    Styles are in rich's words, such as `bold red`. Any operation on it gives plain text.
    """

    parts: list[Part]

    def __new__(cls, *parts: str | Part) -> Styled:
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

    @classmethod
    def joined(cls, parts: Iterable[str | Part]) -> Styled:
        return cls(*parts)


class Prose(Styled):
    """Sentences, which a terminal gets wrapped to its width, with a hanging indent."""


class OwnFrame(str):
    """A frame of the user's own code, after any `RANK:`. Far cheaper to make than a `Styled`."""

    __slots__ = ()

    @property
    def parts(self) -> list[Part]:
        prefix = _RANK_PREFIX.match(self)
        assert prefix
        return [(prefix[0], ""), (self[prefix.end() :], "bold cyan")]


class _Status:
    lock = threading.RLock()  # the links' threads write too, under --debug
    shown = False


_status = _Status()


def printable(text: str) -> str:
    """Control characters, newlines among them but not tabs, are shown as escapes."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c == "\t" else c.encode("unicode_escape").decode() for c in text
    )


def width() -> int:
    """The columns of standard output. Files and pipes always get the same."""
    return max(20, columns(sys.stdout) or _USUAL_WIDTH)


def columns(stream: TextIO) -> int:
    """0 for a file or a pipe, and for a terminal that does not say."""
    try:
        return os.get_terminal_size(stream.fileno()).columns
    except (OSError, ValueError):
        return 0


def is_capable(stream: TextIO) -> bool:
    """Whether it is a terminal that takes escape sequences."""
    return (os.environ.get("TERM") or "dumb") != "dumb" and stream.isatty()


def has_colour(stream: TextIO) -> bool:
    return not os.environ.get("NO_COLOR") and is_capable(stream)


def write(lines: Iterable[str], stream: TextIO) -> None:
    """With control characters escaped. Only a terminal gets colours and wrapped prose."""
    encoding = _encoding(stream)
    if stream.isatty():
        lines = _for_terminal(lines, encoding, has_colour(stream), columns(stream))
        for batch in _batches(lines):
            with _status.lock:
                status("")
                stream.write("\n".join(batch) + "\n")
    else:
        for batch in _batches(lines):
            safe = batch if "".join(batch).isprintable() else map(printable, batch)
            stream.write(_encodable("\n".join(safe), encoding) + "\n")
    stream.flush()


def status(text: str) -> None:
    """Show a line on stderr, a capable terminal, until anything else is written. "" erases it."""
    with _status.lock:
        if text or _status.shown:
            text = _encodable(printable(text), "ascii")[: status_width()]
            _status.shown = True  # first, since a signal may come at any point
            with suppress(OSError):
                sys.stderr.write(f"\r{text}\033[K")
                sys.stderr.flush()
            _status.shown = bool(text)


def status_width() -> int:
    """A line that wrapped could not be erased, and Ctrl-C echoes two characters after it."""
    return max(1, (columns(sys.stderr) or 80) - 3)


def _batches(lines: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(lines)
    return iter(lambda: list(islice(rest, 256)), [])


def _for_terminal(lines: Iterable[str], encoding: str, colour: bool, window: int) -> Iterator[str]:
    for line in lines:
        parts = [
            (_encodable(printable(text), encoding), style if colour else "")
            for text, style in getattr(line, "parts", None) or [(line, "")]
        ]
        for row in _wrapped(parts, window) if window and isinstance(line, Prose) else [parts]:
            yield "".join(_painter(style)(text) if style else text for text, style in row)


def _wrapped(parts: list[Part], window: int) -> Iterator[list[Part]]:
    for indent, start, end in line_spans("".join(text for text, _ in parts), window):
        row, offset = [(" " * indent, "")], 0
        for text, style in parts:
            row.append((text[max(0, start - offset) : max(0, end - offset)], style))
            offset += len(text)
        yield row


def _encodable(text: str, encoding: str) -> str:
    if encoding.startswith("utf") or text.isascii():
        return text
    return text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)


def _encoding(stream: TextIO) -> str:
    encoding = (stream.encoding or "ascii").lower()
    unasked = encoding.startswith("utf") and not os.environ.get("PYTHONIOENCODING")
    return "ascii" if unasked and stream.isatty() and not _locale_is_utf8() else encoding


@cache
def _locale_is_utf8() -> bool:
    """In the C locale Python writes UTF-8 all the same, and may set LC_CTYPE for itself."""
    if own := os.environb.get(b"LC_CTYPE"):
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            if b"LC_CTYPE=" + own not in file.read().split(b"\0"):
                return False
    return locale.nl_langinfo(locale.CODESET) == "UTF-8"


@cache
def _painter(words: str) -> Callable[[str], str]:
    from rich import color, style

    many_colours = "256" in os.environ.get("TERM", "") or os.environ.get("COLORTERM")
    system = color.ColorSystem.EIGHT_BIT if many_colours else color.ColorSystem.STANDARD
    parsed = style.Style.parse(words)
    return lambda text: parsed.render(text, color_system=system)

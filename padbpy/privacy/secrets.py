"""The values that are known to be secret, and their copies in a text: whole, cut or escaped."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from padbpy.model.text import MASKED, REDACTED
from padbpy.privacy import patterns
from padbpy.privacy.patterns import Span, grade_of, is_secret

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
_SHORTEST = 4  # anything shorter turns up everywhere by chance
_SHORTEST_NUMBER = 6
_TELLING = 6  # a shorter piece of a secret gives little away
_DISTINCT = 8  # from this length, a match is no accident unless it is a word
_CERTAIN = 16
_LONGEST = 16 << 10
_MOST_PLACES = 16  # for one run of characters; a longer match is found by its other runs
_MOST_RUNS = 200_000
_WORD = r"(?:[A-Z]?[a-z]{1,11}|[A-Z]{1,11})"
_ONE_WORD = rf"[\W_]*{_WORD}[\W_]*"
_WORDS = rf"[\W_]*(?:{_WORD}(?:[\W_]+|$))*"


class _Unescaped(NamedTuple):
    """A text with its escapes undone. A byte becomes the Latin-1 character of that number."""

    text: str
    # For each character, where it is written in the original.
    starts: Sequence[int]
    ends: Sequence[int]


def _unescapings(text: str) -> Iterator[_Unescaped]:
    """The text as it is, and then with each kind of escape that it has undone."""
    yield _Unescaped(text, range(len(text)), range(1, len(text) + 1))
    for pattern, likely in (
        (_ESCAPE, "\\" in text or "'" in text),
        (_PERCENT, "%" in text),
        (_CODE, text.count(", ") > 2),
    ):
        if likely and (matches := list(re.finditer(pattern, text))):
            yield _undone(text, matches)


def _undone(text: str, escapes: list[re.Match[str]]) -> _Unescaped:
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
    return _Unescaped("".join(pieces) + text[done:], starts, ends)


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


class Secrets:
    """Learns values, and then finds their copies."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._places: dict[str, list[tuple[str, int]]] = {}  # of each run of _SHORTEST characters

    def __len__(self) -> int:
        return len(self._values)

    def learn_environment(self, variables: Iterable[tuple[str, str]]) -> None:
        for name, value in variables:
            if name == "PWD" and value.startswith("/"):  # the shell's own
                continue
            if is_secret(grade_of(name), value, expanded=True):
                self._learn(value.strip())
            # Any variable may hold a URL with a password, or a program's options.
            self.learn_text(value)

    def learn_text(self, text: str) -> None:
        self.learn_spans(text, patterns.in_text(text))

    def learn_arguments(self, argv: Sequence[str]) -> None:
        line = " ".join(argv)
        for start, end in patterns.in_arguments(argv):
            self._learn(line[start:end])

    def learn_spans(self, text: str, spans: Iterable[Span]) -> None:
        """Patterns can be wrong, so a short word that one finds is not looked for elsewhere."""
        for start, end in spans:
            for unescaped in _unescapings(text[start:end].partition("\\000")[0]):
                if len(unescaped.text) >= _DISTINCT or not unescaped.text.isalpha():
                    self._learn(unescaped.text)

    def copies(self, text: str, *, in_name: bool) -> Iterator[Span]:
        """`in_name`: the text is a name or a path, which may share a word with a secret."""
        for plain, starts, ends in _unescapings(text) if self._values else ():
            for start, end in self._copies(plain, in_name):
                yield starts[start], ends[end - 1]

    def _learn(self, value: str) -> None:
        shortest = _SHORTEST_NUMBER if value.isdigit() else _SHORTEST
        if len(value) < shortest or MASKED in value or REDACTED in value:
            return
        if value.lower() == "password":  # masking the word everywhere would give it away
            return
        as_bytes = value.encode(errors="surrogateescape" if _is_raw(value) else "replace")
        for variant in {value[:_LONGEST], as_bytes.decode("latin-1")[:_LONGEST]} - self._values:
            self._values.add(variant)
            # With no more room, a copy is still found by how it begins.
            roomy = len(self._places) < _MOST_RUNS
            for start in range(len(variant) - _SHORTEST + 1 if roomy else 1):
                places = self._places.setdefault(variant[start : start + _SHORTEST], [])
                if len(places) < _MOST_PLACES:
                    places.append((variant, start))

    def _copies(self, text: str, in_name: bool) -> Iterator[Span]:
        places, covered = self._places, 0
        hits = [
            at for at in range(len(text) - _SHORTEST + 1) if text[at : at + _SHORTEST] in places
        ]
        for at in hits:
            for secret, offset in places[text[at : at + _SHORTEST]]:
                if at + _SHORTEST <= covered:
                    break
                start, end, shift = at, at + _SHORTEST, offset - at
                while min(start, start + shift) and text[start - 1] == secret[start + shift - 1]:
                    start -= 1
                last = min(len(text), len(secret) - shift)
                while end < last and text[end] == secret[end + shift]:
                    end += 1
                if _is_copy(text, start, end, secret, in_name):
                    covered = end
                    yield start, end


def _is_raw(value: str) -> bool:
    """Whether its only surrogates stand for bytes, as those from os.fsdecode do."""
    return not any("\ud800" <= c < "\udc80" or "\udcff" < c <= "\udfff" for c in value)


def _is_copy(text: str, start: int, end: int, secret: str, in_name: bool) -> bool:
    """Whether a stretch that the text has in common with a secret is more than chance."""
    piece = text[start:end]
    if len(piece) >= _CERTAIN:
        return True
    if piece == secret:
        return _is_whole_copy(text, start, end, in_name)
    common = len(set(piece)) < 5 or re.fullmatch(_WORDS if in_name else _ONE_WORD, piece)
    likely = in_name or re.fullmatch("[0-9a-fx]+", piece)  # as part of an address, say
    if len(piece) >= (_DISTINCT if likely else _TELLING) and not common:
        return True
    # What is left of it in a buffer that was too small, or where gdb or padbpy cut it.
    if not secret.startswith(piece):
        return False
    if text.startswith(("...", '"...', "'..."), end):
        return True
    at_the_end = text[end : end + 1] in ("", '"', "'", "\0")
    return at_the_end and (
        len(piece) >= _DISTINCT and not in_name if common else len(piece) >= _TELLING
    )


def _is_whole_copy(text: str, start: int, end: int, in_name: bool) -> bool:
    """A short secret that could be part of any word or number counts only where it stands alone."""
    piece = text[start:end]
    plain = piece.isalpha() or piece.isdigit()
    if len(piece) >= _DISTINCT or not (plain or re.fullmatch(r"[0-9a-f]+|.{0,5}", piece)):
        return True
    alone = not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
    return alone and not (in_name and plain)

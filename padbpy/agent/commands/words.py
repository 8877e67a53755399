"""Reading a shell script's words, with their quotes and expansions."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_PLAIN = re.compile(r"[\w./:,=+%@^-]+")
_ANSI_QUOTED = re.compile(r"\$'(?:[^'\\]|\\.)*'", re.DOTALL)
_ENDS_A_WORD = " \t\n;&|<>()"


class Unparsed(Exception):
    """The text is not a script, or has syntax that is not known here."""


class Words(ABC):
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self._backquoted = False

    @abstractmethod
    def substitution(self, closer: str, *, background: bool = False) -> None:
        """Read commands, and the `closer` after them."""

    def sees(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.at)

    def take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.at)
        self.at = match.end() if match else self.at
        return match[0] if match else ""

    def skip_blanks(self) -> None:
        self.take(_BLANKS)

    def at_word(self) -> bool:
        if self.at >= len(self.text) or (self._backquoted and self.sees("`")):
            return False
        return self.text[self.at] not in _ENDS_A_WORD or self.sees("<(", ">(")

    def word(self) -> str | None:
        """Its value, or None if that depends on an expansion."""
        if not self.at_word():
            raise Unparsed
        parts = []
        while self.at_word():
            parts.append(self.take(_PLAIN) or self._part())
            if self.sees("(") and self.text[self.at - 1] in "=?*+@!":  # an array, or an extglob
                self.balanced("(", ")")
                parts.append(None)
        return None if None in parts else "".join(filter(None, parts))

    def balanced(self, opener: str, closer: str) -> None:
        """Pass over brackets, reading any commands that are substituted within them."""
        depth = 0
        while True:
            if self.sees(opener, closer):
                depth += 1 if self.sees(opener) else -1
                self.at += 1
                if not depth:
                    return
            else:
                self._part()

    def _next(self) -> str:
        if self.at >= len(self.text):
            raise Unparsed
        self.at += 1
        return self.text[self.at - 1]

    def _part(self) -> str | None:
        if self.take(_ANSI_QUOTED):
            return None
        if self.sees("<(", ">("):
            self.at += 2
            self.substitution(")", background=True)
            return None
        if self.sees("$", "`"):
            self._expansion()
            return None
        character = self._next()
        if character == "\\":
            return self._next().strip("\n")
        if character == "'":
            return "".join(iter(self._next, "'"))
        if character == '"':
            return self._quoted()
        return None if character in "*?[{~" else character

    def _quoted(self) -> str | None:
        parts, known = [], True
        while not self.sees('"'):
            if self.sees("$", "`"):
                self._expansion()
                known = False
            elif self.sees("\\$", "\\`", '\\"', "\\\\", "\\\n"):
                self.at += 1
                parts.append(self._next().strip("\n"))
            else:
                parts.append(self._next())
        self.at += 1
        return "".join(parts) if known else None

    def _expansion(self) -> None:
        if self._next() == "`":
            if self._backquoted:
                raise Unparsed
            self._backquoted = True
            self.substitution("`")
            self._backquoted = False
        elif self.sees("(("):
            self.balanced("(", ")")
        elif self.sees("("):
            self.at += 1
            self.substitution(")")
        elif self.sees("{"):
            self.balanced("{", "}")
        elif self.sees("$"):
            self.at += 1

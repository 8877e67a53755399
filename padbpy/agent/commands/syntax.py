"""The simple commands of a script in the language of sh and bash. Nothing is run or expanded."""

from __future__ import annotations

import re

from padbpy.lazy import dataclass

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_PLAIN = re.compile(r"[\w./:,=+%@^-]+")
_ANSI_QUOTED = re.compile(r"\$'(?:[^'\\]|\\.)*'", re.DOTALL)
_ENDS_A_WORD = " \t\n;&|<>()"
_END = r"(?![^\s;&|<>()`])"
_OPENER = re.compile(rf"(?:if|while|until|for|select|case|\{{|\[\[){_END}|\(\(?")
_CLOSER = re.compile(rf"(?:then|elif|else|fi|do|done|esac|\}}){_END}|\)|;;&?|;&")
_PREFIX = re.compile(r"(?:(?:!|time(?:[ \t]+-p)?)[ \t]+)+")
_FUNCTION = re.compile(r"function[ \t]+[\w:.-]+(?:[ \t]*\([ \t]*\))?|[\w:.-]+[ \t]*\([ \t]*\)")
_REDIRECTION = re.compile(r"(?:\d*|\{\w+\})(?:<<<|<<-?|>>|[<>]&|<>|>\||[<>](?!\())|&>>?")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[[^]\n]*\])?\+?=")
_JOINER = re.compile(r"&&|\|\||\|&?")
_SEPARATOR = re.compile(r";(?![;&])|&")
_IN = re.compile(rf"in{_END}")
_TEST_END = re.compile(rf"\]\]{_END}")
_LINE = re.compile(r"[^\n]*\n?")
# The keywords that may follow each one's commands.
_NEXT = {
    "if": ("then",),
    "elif": ("then",),
    "then": ("elif", "else", "fi"),
    "else": ("fi",),
    **dict.fromkeys(("while", "until", "for", "select"), ("do",)),
    "do": ("done",),
    "{": ("}",),
    "(": (")",),
}


class _Unparsed(Exception):
    """The text is not a script, or has syntax that is not known here."""


@dataclass(eq=False)
class Simple:
    words: tuple[str | None, ...]  # None stands for an expansion, which gives any number of words
    start: int
    end: int
    unit: int  # the shell reads a unit, which is a line or a whole construct, and then runs it
    function: str | None
    background: bool = False


@dataclass(frozen=True)
class Script:
    commands: list[Simple]
    ends: list[int]  # of each unit


def parse(text: str) -> Script | None:
    parser = _Parser(text)
    try:
        if parser.commands_until(top=True):
            return None
    except (_Unparsed, RecursionError):
        return None
    return Script(parser.found, parser.ends)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.found: list[Simple] = []
        self.ends: list[int] = []
        self._backquoted = False
        self._function: str | None = None
        self._documents: list[tuple[str, bool, bool]] = []  # its last line, <<-, and unquoted

    def substitution(self, closer: str, *, background: bool = False) -> None:
        """Read commands, and the `closer` after them."""
        first = len(self.found)
        if self.commands_until() != closer:
            raise _Unparsed
        for command in self.found[first:]:
            command.background |= background

    def commands_until(self, *, top: bool = False) -> str:
        """Read as far as a closing keyword and give that, or the empty string at the end."""
        begun = False
        while True:
            self.skip_blanks()
            if self.sees("\n") or self.at == len(self.text):
                self._newline()
                self.ends += [self.at] if top and begun else []
                begun = False
                if self.at == len(self.text):
                    return ""
            elif closer := self.take(_CLOSER):
                return closer
            elif self._backquoted and self.sees("`"):
                return self._next()
            else:
                begun = True
                self._list()

    def _list(self) -> None:
        first = len(self.found)
        self._command()
        while self.take(_JOINER):
            self._skip_lines()
            self._command()
        if self.take(_SEPARATOR) == "&":
            for command in self.found[first:]:
                command.background = True

    def _command(self) -> None:
        self.take(_PREFIX)
        if heading := self.take(_FUNCTION):
            outer, self._function = self._function, re.findall(r"[\w:.-]+", heading)[-1]
            self._skip_lines()
            self._command()
            self._function = outer
            return
        start, opener = self.at, self.take(_OPENER)
        if opener:
            self._compound(opener)
        words = self._words(assignments=True) if not opener or self._redirection() else []
        self.skip_blanks()
        if self.at == start or (opener and words) or words[:1] in (["coproc"], ["alias"]):
            raise _Unparsed
        if words:
            self._add(tuple(words), start)

    def _words(self, *, assignments: bool) -> list[str | None]:
        words: list[str | None] = []
        while True:
            self.skip_blanks()
            if self._redirection():
                continue
            if not self.at_word():
                return words
            skipped = assignments and not words and _ASSIGNMENT.match(self.text, self.at)
            word = self.word()
            words += [] if skipped else [word]

    def _redirection(self) -> bool:
        self.skip_blanks()
        operator = self.take(_REDIRECTION).lstrip("0123456789")
        if operator:
            self.skip_blanks()
            start, word = self.at, self.word()
            if operator in ("<<", "<<-"):
                if word is None:
                    raise _Unparsed
                self._documents.append((word, operator == "<<-", self.at - start == len(word)))
        return bool(operator)

    def _compound(self, keyword: str) -> None:
        if keyword == "((":
            self.at -= 2
            self.balanced("(", ")")
        elif keyword == "[[":
            while not self.take(_TEST_END):
                self.word() if self.at_word() else self._next()
        elif keyword == "case":
            self._case()
        elif keyword in ("for", "select"):
            self._loop_heading()
        while keyword in _NEXT:
            expected, keyword = _NEXT[keyword], self.commands_until()
            if keyword not in expected:
                raise _Unparsed

    def _loop_heading(self) -> None:
        self.skip_blanks()
        self.balanced("(", ")") if self.sees("((") else self.word()
        self._skip_lines()
        if self.take(_IN):
            self._words(assignments=False)
        self.take(_SEPARATOR)

    def _case(self) -> None:
        self.skip_blanks()
        self.word()
        self._skip_lines()
        closer = self.take(_IN)
        while closer in ("in", ";;", ";&", ";;&"):
            self._skip_lines()
            if not (closer := self.take(_CLOSER)):
                while not self.sees(")"):
                    self.word() if self.at_word() else self._next()
                self.at += 1
                closer = self.commands_until()
        if closer != "esac":
            raise _Unparsed

    def _skip_lines(self) -> None:
        self.skip_blanks()
        while self.sees("\n"):
            self._newline()
            self.skip_blanks()

    def _newline(self) -> None:
        self.take(_LINE)
        documents, self._documents = self._documents, []
        for last, tabs, expanded in documents:
            while line := self.take(_LINE):
                if (line.lstrip("\t") if tabs else line).removesuffix("\n") == last:
                    break
                if expanded and ("$(" in line or "`" in line):
                    self._add((None,), self.at - len(line), self.at - 1)

    def _add(self, words: tuple[str | None, ...], start: int, end: int | None = None) -> None:
        self.found.append(Simple(words, start, end or self.at, len(self.ends), self._function))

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
            raise _Unparsed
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
            raise _Unparsed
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
                raise _Unparsed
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

"""Which line of a script started a process: known only if every other line can be ruled out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Callable, NamedTuple

from padbpy.agent.commands import facts
from padbpy.agent.commands.syntax import Simple, parse

# These start no program. csh's are last.
_BUILTIN = re.compile(
    r":|break|cd|continue|declare|disown|echo|exit|export|false|getopts|hash|kill|let|local|mapfile"
    r"|popd|printf|pushd|pwd|read|readarray|readonly|return|set|shift|shopt|test|true|type|typeset"
    r"|ulimit|umask|unset|wait|\[|setenv|unsetenv|limit|unlimit"
)
_RUNS_ANYTHING = (".", "source", "eval")
# These become the program that their arguments name.
_PREFIX = re.compile(
    r"exec|command|builtin|env|nice|nohup|stdbuf|taskset|numactl|ionice|chrt|setsid|setarch|prlimit"
)
_SMALLEST_BUFFER = 4096  # of the versions of bash


class Origin(NamedTuple):
    line: int | None = None
    text: str | None = None
    background: bool | None = None


class Lines:
    """bash reads ahead, but before each fork it seeks back to the end of the unit that it runs.

    So `offset` names the unit of a foreground command. While a builtin runs, it may be further on.
    `may_exec` says whether a program might replace itself with some other.
    """

    def __init__(self, data: bytes, offset: int | None, may_exec: Callable[[str], bool]) -> None:
        self._text, self._may_exec = facts.text_of(data), may_exec
        read = facts.text_of(data[:offset])
        script = parse(read) if offset else None
        placed = script is not None and script.ends[-1:] == [len(read)]
        script = script if placed else parse(self._text)
        self._all = script.commands if script else []
        self._functions = {one.function for one in self._all if one.function}
        self._any, self._newest = self._all, None
        if not (script and placed):
            return
        unit = len(script.ends) - 1
        outside = [one for one in self._all if not one.function]
        now = self._with_calls([c for c in outside if c.unit == unit or c.words[0] == "trap"])
        lasting = [c for c in self._all if c.background or c.words[0] in _RUNS_ANYTHING]
        self._any = self._with_calls(now + lasting)
        # Short of the end of a script that fits the buffer, the offset is not from reading ahead.
        exact = len(read) < len(self._text) and len(data) <= _SMALLEST_BUFFER
        waits = any(one.words[0] == "wait" for one in (now if exact else self._all))
        if not (waits or any(one.words[0] in _RUNS_ANYTHING for one in now)):
            self._newest = now

    def origin(self, argv: Sequence[str], *, awaited: bool) -> Origin:
        """`awaited`: the shell is waiting for a child, and has started nothing since this one."""
        pool = self._newest if awaited and self._newest is not None else self._any
        pool = [one for one in pool if self._starts_a_program(one)]
        if len(pool) > 1 or (pool and pool[0].words[0] == "trap"):
            named = {one for one in pool if _names(one, argv)}
            # With none that names it, it came by way of a program that is not known to exec.
            pool = [one for one in pool if not named or one in named or self._could_be(one, argv)]
        starts = {self._text.rfind("\n", 0, one.start) + 1 for one in pool}
        # A function, or a sourced file, may put in the background what does not seem to be there.
        kinds = {
            one.background or (None if one.function or one.words[0] in _RUNS_ANYTHING else False)
            for one in pool
        }
        background = kinds.pop() if len(kinds) == 1 else None
        if len(starts) != 1 or pool[0].words[0] == "trap":
            return Origin(background=background)
        start = starts.pop()
        text = self._text[start : self._end(start, max(one.end for one in pool))]
        return Origin(self._text.count("\n", 0, start) + 1, text, background)

    def _end(self, start: int, least: int) -> int:
        """Of the line, and of those onto which any of its commands or a backslash continues it."""
        while True:
            end = f"{self._text}\n".find("\n", min(least, len(self._text)))
            last = max(one.end for one in self._all if start <= one.start <= end)
            tail = self._text[last:end]
            if last <= end and (end == len(self._text) or "#" in tail or tail[-1:] != "\\"):
                return end
            least = max(last, end + 1)

    def _with_calls(self, commands: list[Simple]) -> list[Simple]:
        """Add the bodies of the functions that these may call."""
        found, left = list(dict.fromkeys(commands)), set(self._functions)
        for command in found:
            anything = command.words[0] in (None, *_RUNS_ANYTHING)
            called = set(left) if anything else left.intersection(self._mentions(command))
            left -= called
            found += [one for one in self._all if one.function in called] if called else []
        return found

    def _mentions(self, command: Simple) -> list[str]:
        return re.findall(r"[\w:.+-]+", self._text[command.start : command.end])

    def _starts_a_program(self, command: Simple) -> bool:
        first = command.words[0]
        if first == "exec" and len(command.words) == 1:
            return False
        return first is None or not (first in self._functions or _BUILTIN.fullmatch(first))

    def _could_be(self, command: Simple, argv: Sequence[str]) -> bool:
        first, *rest = command.words
        if first is None or first in _RUNS_ANYTHING or facts.is_shell_name(first):
            return True
        mentioned = _base(argv[0]) in self._mentions(command)[1:]
        if first == "trap":
            return mentioned or not re.fullmatch(r"[^$`/]*", rest[0] or "$" if rest else "")
        if _PREFIX.fullmatch(_base(first)):
            words = (word for word in rest if not re.match(r"-|\d|\w+=", word or ""))
            program = next(words, None)
            return program is None or facts.is_shell_name(program) or self._may_exec(program)
        return mentioned or self._may_exec(first)


def _names(command: Simple, argv: Sequence[str]) -> bool:
    """Whether it names this program, with these arguments."""
    words = command.words
    prefixed = _PREFIX.fullmatch(_base(words[0] or ""))
    return any(
        word and _base(word) == _base(name) and _fit(words[i:], argv[k:])
        for i, word in enumerate(words if prefixed else words[:1], 1)
        # `#!` puts an interpreter, and perhaps an option, before a script's name.
        for k, name in enumerate(argv[:3], 1)
    )


def _fit(words: Sequence[str | None], arguments: Sequence[str]) -> bool:
    places = {0}  # how many of the arguments the words so far may have given
    for word in words:
        if word is None and places:
            places = set(range(min(places), len(arguments) + 1))
        else:
            places = {n + 1 for n in places if n < len(arguments) and arguments[n] == word}
    return len(arguments) in places


def _base(path: str) -> str:
    return path.rpartition("/")[2]

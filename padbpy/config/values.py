"""The kinds of value that a setting can take, read from text as people type it."""

from __future__ import annotations

import os
import re
import shlex
import signal
from collections.abc import Callable, Iterable

from padbpy import lazy

# Word processors and wikis curl quotes, and not always the right way round.
QUOTES = "\"'\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"

_TRUE = ("1", "yes", "y", "on", "true", "enabled", "enable")
_FALSE = ("0", "no", "n", "off", "false", "disabled", "disable")
_UNITS = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_TERM = lazy.pattern(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z]*)\s*")
# poll() takes milliseconds as a C int, which overflows after 24 days.
_LONGEST = 7 * 24 * 3600


class BadValue(Exception):
    """The argument says what to write instead."""


def nearest(word: str, known: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word, list(known), 1, cutoff)), None)


def unquote(text: str) -> str:
    return text.strip().strip(QUOTES).strip()


def boolean(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise BadValue("write yes or no")
    return text.lower() in _TRUE


def count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", text) or int(text) < 1:
        raise BadValue("write a whole number, 1 or more")
    return int(text)


def whole(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", text):
        raise BadValue("write a whole number")
    return int(text)


def whole_or_unset(text: str) -> int | None:
    return (whole(text) or None) if text else None


def some_text(text: str) -> str:
    if not text.strip(" ,"):
        raise BadValue("give it a value")
    return text


def signal_number(text: str) -> int:
    """With Perl's ZERO and NUM34, which padb takes."""
    name = text.upper().removeprefix("SIG").removeprefix("NUM").replace("ZERO", "0")
    if re.fullmatch(r"[0-9]{1,2}", name) and int(name) < signal.NSIG:
        return int(name)
    if f"SIG{name}" not in signal.Signals.__members__:
        raise BadValue("write a signal's name, such as TERM, KILL or USR1")
    return int(signal.Signals[f"SIG{name}"])


def signal_name(text: str) -> str:
    signal_number(text)
    return text.upper()


def seconds(text: str) -> float:
    """One number and its unit, or several as padbpy prints them: `1d00h`."""
    terms = _TERM.findall(text.lower())
    units = [unit for _, unit in terms]
    sizes = [_UNITS.get(unit, 0) for unit in units]
    falling = sizes == sorted(set(sizes), reverse=True) and (len(units) == 1 or all(units))
    if not (terms and all(sizes) and falling) or _TERM.sub("", text.lower()):
        raise BadValue("write a time such as 10, 2.5s, 2m, 1h30m or 2d")
    value = sum(float(number) * _UNITS[unit] for number, unit in terms)
    if value > _LONGEST:
        raise BadValue("write a time of at most 7d")
    return value


def deadline(text: str) -> float:
    if not (value := seconds(text)):
        raise BadValue("write a time above zero, such as 10s")
    return value


def functions(text: str) -> tuple[str, ...]:
    """A list whose items may hold spaces, as C++ names do."""
    if ";" in text:
        raise BadValue("separate the names with commas, and start a comment with #")
    return tuple(dict.fromkeys(filter(None, map(unquote, text.split(",")))))


def names(text: str) -> tuple[str, ...]:
    """A list of words."""
    if "=" in text:
        raise BadValue("give one setting at a time, with commas between the names")
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    return functions(",".join(text.split()))


def program(text: str) -> str:
    if not text:
        raise BadValue("write a command's name or its path")
    return os.path.expanduser(text)


def command(text: str) -> str:
    """Words as a shell would split them."""
    try:
        shlex.split(text)
    except ValueError:
        raise BadValue("close its quotes") from None
    return text


def wrapper(text: str) -> str:
    fields = set(re.findall(r"\{[^{}]*\}", command(text)))
    if unknown := fields - {"{command}", "{group}", "{user}"}:
        raise BadValue(f"in place of {min(unknown)}, write {{command}}, {{group}} or {{user}}")
    if "{command}" not in fields:
        raise BadValue("write {command} where the command that it runs belongs")
    return text


def choice(*choices: str, **aliases: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        word = text.lower().replace("_", "-")
        word = aliases.get(word, word)
        if word not in choices:
            guess = nearest(word, choices)
            hint = f"did you mean {guess}? " if guess else ""
            raise BadValue(f"{hint}choose from {', '.join(choices)}")
        return word

    return read


def launch_modes(text: str) -> tuple[str, ...]:
    read = choice("local", "rmgr", "ssh", "pdsh", "clush", "paramiko")
    return tuple(dict.fromkeys(map(read, names(text) or ("",))))


def manager(text: str) -> str | None:
    # Sites add managers as plugins, so the name itself is checked where they are loaded.
    name = _optional(text.lower(), r"\w([\w.-]*\w)?", "write one name from padbpy --list-rmgrs")
    aliases = {"orte": "mpirun", "pytorch": "mpirun", "local-fd": "local", "local_fd": "local"}
    return name and aliases.get(name, name)


def step(text: str) -> str | None:
    pattern = r"[0-9]{1,10}|batch|extern|interactive"
    name = _optional(text.lower(), pattern, "write a step's number, or batch")
    return str(int(name)) if name and name.isdigit() else name


def server(text: str) -> str | None:
    pattern = r"\w[\w.-]*(:[0-9]+)?"
    return _optional(text.removeprefix("@"), pattern, "write one host name, or host:port")


def _optional(text: str, pattern: str, fix: str) -> str | None:
    if text and not re.fullmatch(pattern, text, re.ASCII):
        raise BadValue(fix)
    return text or None

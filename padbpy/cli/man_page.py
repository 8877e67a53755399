"""--man-page: the parser and the table of settings, in man(7)'s macros."""

from __future__ import annotations

from argparse import Action, ArgumentParser
from collections.abc import Iterable, Iterator

from padbpy import __version__
from padbpy.cli import helping
from padbpy.config import Settings, describe_settings
from padbpy.config.load import SITE_FILE
from padbpy.views.words import sentence

_ABOUT = (
    "padbpy asks the resource manager where a job runs, starts an agent on each of its nodes, and "
    "reads each rank without disturbing it. The report begins with a verdict: hung, slow, "
    "progressing or unknown. What could not be seen is named, with the reason."
)
_SETTINGS = (
    f"Each of these overrides the one before: {SITE_FILE}, ~/.padbrc, PADB_ variables, and -O. "
    "The files hold lines of key = value, and # starts a comment. The values below are the "
    "defaults; -Ohelp prints those in force."
)
_ENVIRONMENT = (
    ("PADB_KEY", "a setting, such as PADB_LAUNCH_MODE=ssh"),
    ("NO_COLOR", "unless it is empty, nothing is coloured"),
    ("TERM", "if it is dumb or unset, there is neither colour nor a line of progress"),
    ("LC_ALL, LC_CTYPE, LANG", "in the C locale, a terminal gets only ASCII"),
    ("DEBUGINFOD_URLS", "where -Odebuginfod=yes downloads debugging information from"),
)
_FILES = (
    (SITE_FILE, "the site's settings, unless --config-file names another file"),
    ("~/.padbrc", "your own settings, unless --norc is given"),
)
# groff would typeset these, and what it printed could not be pasted into a shell.
_ESCAPES = str.maketrans(
    {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha", '"': r"\(dq"}
)


def page(parser: ArgumentParser) -> str:
    return "\n".join(_lines(parser)) + "\n"


def _lines(parser: ArgumentParser) -> Iterator[str]:
    yield f'.TH {parser.prog.upper()} 1 "" "padbpy {__version__}" "User Commands"'
    yield from (".nh", ".ad l", ".SH NAME", rf"{parser.prog} \- a parallel job debugger")
    yield from (".SH SYNOPSIS", ".nf", *map(_text, helping.usages(parser)), ".fi")
    yield from (".SH DESCRIPTION", _text(parser.description or ""), ".PP", _text(_ABOUT))
    yield ".SH EXAMPLES"
    yield from _list((_bold(f"{parser.prog} {words}"), why) for words, why in helping.EXAMPLES)
    yield ".SH OPTIONS"
    for title, actions in helping.groups(parser):
        yield f".SS {_text(sentence(title))}"
        yield from _list((_flags(action), helping.purpose(action)) for action in actions)
    yield from (".SH SETTINGS", _text(_SETTINGS))
    rows = (block.split("\n") for block in describe_settings(Settings()).split("\n\n"))
    yield from _list((_setting(line), comment.removeprefix("# ")) for comment, line in rows)
    for title, table in (
        ("EXIT STATUS", helping.STATUSES),
        ("ENVIRONMENT", _ENVIRONMENT),
        ("FILES", _FILES),
    ):
        yield f".SH {title}"
        yield from _list((_bold(term), meaning) for term, meaning in table)
    yield from (".SH SEE ALSO", ".BR gdb (1),", ".BR mpirun (1),", ".BR srun (1)")


def _list(rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, meaning in rows:
        yield from (".TP", term, _text(meaning))


def _flags(action: Action) -> str:
    operands = (rf"\fI{_text(name)}\fR" for name in helping.operands(action))
    return " ".join([", ".join(map(_bold, action.option_strings)), *operands]).strip()


def _setting(line: str) -> str:
    key, _, value = line.partition(" ")
    return f"{_bold(key)} " + _text(value).replace(",", r",\:")  # a long list may break there


def _bold(text: str) -> str:
    return rf"\fB{_text(text)}\fR"


def _text(text: str) -> str:
    return (r"\&" if text.startswith(".") else "") + text.translate(_ESCAPES)

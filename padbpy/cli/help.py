"""--help and --man-page, from the parser and the table of settings."""

from __future__ import annotations

from argparse import SUPPRESS, Action, ArgumentParser
from collections.abc import Iterable, Iterator

from padbpy import __version__
from padbpy.config.load import SITE_FILE
from padbpy.config.settings import Settings, describe_settings
from padbpy.text import terminal
from padbpy.text.layout import wrap
from padbpy.text.words import sentence

EXAMPLES = (
    ("--full-report 4711", "is job 4711 hung, where, and why"),
    ("-x -t 4711", "its stacks, merged into a tree"),
    ("-X -r 2 4711", "rank 2's stack, with its variables"),
    ("-Ormgr=mpirun -Q 8812", "the message queues of mpirun, pid 8812"),
    ("--run -- srun ./solver", "run it, and end it if it deadlocks"),
    ("--full-report --save a.gz 4711", "keep the evidence in a snapshot"),
    ("-i a.gz", "show that again, with no cluster"),
    ("-i a.gz --html hang.html", "make one web page of it"),
    ("--compare a.gz b.gz", "which ranks moved between the two"),
    ("--current-command 4711", "what the batch script is running now"),
    ("--usage 4711", "does it use what it asked for"),
    ("--job-info 4711", "its limits, or why it waits"),
    ("--trace 4711", "what became of it"),
    ("--jobs", "your jobs and your fair share"),
    ("--node-map", "which nodes are free"),
)
STATUSES = (
    ("0", "complete"),
    ("1", "nothing could be collected, or a file could not be read or written"),
    ("2", "bad usage, or a bad setting"),
    ("3", "some ranks, hosts or jobs are missing; the output names them"),
    ("124", "--run ended a hung command; otherwise --run gives the command's own status"),
    ("126, 127", "--run's command cannot be run, or was not found"),
    ("128+N", "ended by signal N, or by a closed pipe (141)"),
)
_LEAST_HELP = 30  # columns, or else it goes under its flag


def groups(parser: ArgumentParser) -> Iterator[tuple[str, list[Action]]]:
    """Each task, and its arguments that are not hidden."""
    for group in parser._action_groups:
        if shown := [action for action in group._group_actions if action.help != SUPPRESS]:
            yield group.title or "", shown


def operands_of(action: Action) -> tuple[str, ...]:
    """The names of the words that it takes."""
    if action.nargs == 0:
        return ()
    name = action.metavar or "|".join(action.choices or [action.dest.upper()])
    return name if isinstance(name, tuple) else (name,)


def purpose(action: Action) -> str:
    return (action.help or "").replace("%%", "%")


def usages(parser: ArgumentParser) -> list[str]:
    return [line.strip() for line in ((parser.usage or "") % {"prog": parser.prog}).split("\n")]


def text(parser: ArgumentParser) -> str:
    width = terminal.width()
    lines = [f"{'' if n else 'usage:':6} {line}" for n, line in enumerate(usages(parser))]
    lines += ["", *wrap(parser.description or "", width, split_hyphens=True), "", "examples:"]
    lines += _terms([(f"{parser.prog} {words}", why) for words, why in EXAMPLES], 41, width)
    for title, actions in groups(parser):
        rows = [
            (" ".join([", ".join(flag.option_strings), *operands_of(flag)]).strip(), purpose(flag))
            for flag in actions
        ]
        lines += ["", *wrap(f"{title}:", width, split_hyphens=True), *_terms(rows, 26, width)]
    lines += ["", "exit status:", *_terms(list(STATUSES), 12, width)]
    lines += ["", "the manual, with the settings:", f"  {parser.prog} --man-page | man -l -", ""]
    return "\n".join(lines)


def _terms(rows: list[tuple[str, str]], column: int, width: int) -> Iterator[str]:
    """The terms, which are there to be copied, are never broken."""
    column = column if width - column >= _LEAST_HELP else 6
    for term, meaning in rows:
        start, margin = f"  {term:{column - 2}}", " " * column
        if len(term) + 4 > column:
            yield f"  {term}"
            start = margin
        yield from wrap(meaning, width, indent=start, hanging=margin)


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
    yield from (".SH SYNOPSIS", ".nf", *map(_text, usages(parser)), ".fi")
    yield from (".SH DESCRIPTION", _text(parser.description or ""), ".PP", _text(_ABOUT))
    yield ".SH EXAMPLES"
    yield from _list((_bold(f"{parser.prog} {words}"), why) for words, why in EXAMPLES)
    yield ".SH OPTIONS"
    for title, actions in groups(parser):
        yield f".SS {_text(sentence(title))}"
        yield from _list((_flags(action), purpose(action)) for action in actions)
    yield from (".SH SETTINGS", _text(_SETTINGS))
    rows = (block.split("\n") for block in describe_settings(Settings()).split("\n\n"))
    yield from _list((_setting(line), comment.removeprefix("# ")) for comment, line in rows)
    for title, table in (
        ("EXIT STATUS", STATUSES),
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
    operands = (rf"\fI{_text(name)}\fR" for name in operands_of(action))
    return " ".join([", ".join(map(_bold, action.option_strings)), *operands]).strip()


def _setting(line: str) -> str:
    key, _, value = line.partition(" ")
    return f"{_bold(key)} " + _text(value).replace(",", r",\:")  # a long list may break there


def _bold(text: str) -> str:
    return rf"\fB{_text(text)}\fR"


def _text(text: str) -> str:
    return (r"\&" if text.startswith(".") else "") + text.translate(_ESCAPES)

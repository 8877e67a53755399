"""--help, and what the manual page and the completions share with it."""

from __future__ import annotations

import textwrap
from argparse import SUPPRESS, Action, ArgumentParser
from collections.abc import Iterator

from padbpy.views import terminal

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


def operands(action: Action) -> tuple[str, ...]:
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
    lines += ["", *textwrap.wrap(parser.description or "", width), "", "examples:"]
    lines += _table([(f"{parser.prog} {words}", why) for words, why in EXAMPLES], 41, width)
    for title, actions in groups(parser):
        rows = [
            (" ".join([", ".join(one.option_strings), *operands(one)]).strip(), purpose(one))
            for one in actions
        ]
        lines += ["", *textwrap.wrap(f"{title}:", width), *_table(rows, 26, width)]
    lines += ["", "exit status:", *_table(list(STATUSES), 12, width)]
    lines += ["", "the manual, with the settings:", f"  {parser.prog} --man-page | man -l -", ""]
    return "\n".join(lines)


def _table(rows: list[tuple[str, str]], column: int, width: int) -> Iterator[str]:
    """The terms, which are there to be copied, are never broken."""
    column = column if width - column >= _LEAST_HELP else 6
    for term, meaning in rows:
        lines = textwrap.wrap(meaning, width - column, break_on_hyphens=False)
        fits = len(term) + 4 <= column
        yield f"  {term:{column - 2}}{lines.pop(0)}" if fits else f"  {term}"
        yield from (" " * column + line for line in lines)

"""-i and --core-stack, which read files and need no job."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterable

from padbpy.cli import modes, saved
from padbpy.cli.parser import refuse_with
from padbpy.cli.show import COMPLETE, PARTIAL, layout_of, wanted_ranks
from padbpy.config import Settings
from padbpy.errors import PadbError, UsageError
from padbpy.model.codec import encode
from padbpy.views import saved as saved_view
from padbpy.views import stacks, terminal, words
from padbpy.views.document import SCHEMA
from padbpy.views.layout import lay_out

_JOBS = ("jobs", "all", "any", "hosts", "demo")
_BY_RANK = ("stack_trace", "stack_trace_full", "mpi_queue", "proc_info")


def show_saved(arguments: Namespace, settings: Settings) -> int:
    others = [name for name in modes.MODES if name not in _BY_RANK]
    refuse_with("-i", arguments, (*_JOBS, *others, "core_stack"))
    path, wanted = arguments.input_file, wanted_ranks(arguments.rank)
    if path == "-":
        refuse_with("-i -", arguments, ("watch",))
    name = "standard input" if path == "-" else path
    jobs, strays = saved.parse(saved.read(path))
    if not jobs:
        raise PadbError(
            f"{name} has no RANK:line text",
            remedy="save the output of -x or -Q for two or more ranks, with no -c, -C or -t",
        )
    if strays:
        problem = f"{words.count(len(strays), 'line')} with no rank, from line {strays[0]}"
        terminal.write([f"padbpy: warning: {name}: left out {problem}"], sys.stderr)
    shown = False
    for heading, every in jobs:
        ranks = {
            rank: saved_view.stripped(lines, settings) if arguments.stack_trace else lines
            for rank, lines in every.items()
            if wanted is None or any(rank in span for span in wanted)
        }
        shown = shown or bool(ranks)
        if ranks:
            terminal.write(_saved_lines(heading, ranks, arguments, settings), sys.stdout)
    if not shown:
        raise UsageError(f"{name} has no such rank", remedy="leave out -r to see its ranks")
    return COMPLETE


def _saved_lines(
    heading: str | None, ranks: dict[int, list[str]], arguments: Namespace, settings: Settings
) -> Iterable[str]:
    if arguments.json:
        listed = [{"rank": rank, "lines": lines} for rank, lines in ranks.items()]
        yield json.dumps({"schema": SCHEMA, "heading": heading, "ranks": listed})
        return
    yield from ("", heading, "") if heading else ()
    if arguments.tree:
        yield from saved_view.as_tree(ranks, settings)
    else:
        yield from lay_out(ranks.items(), layout_of(arguments))


def show_core(arguments: Namespace, settings: Settings) -> int:
    from padbpy.collect import core

    others = [name for name in modes.MODES if not name.startswith("stack_trace")]
    refuse_with("--core-stack", arguments, (*_JOBS, *others, "rank"))
    if not arguments.core or not arguments.exe:
        raise UsageError(
            "--core-stack needs a core file and its program",
            remedy="write padbpy --core-stack --core=FILE --exe=PROGRAM",
        )
    full = arguments.stack_trace_full
    variables = full or settings.stack_shows_params or settings.stack_shows_locals
    origin, threads, warnings = core.read(
        arguments.core, arguments.exe, settings, variables=variables
    )
    if number := settings.thread_id:
        if number > len(threads):
            remedy = f"give a thread-id from 1 to {len(threads)}"
            raise UsageError(f"the core has no thread {number}", remedy=remedy)
        threads = threads[number - 1 : number]
    if arguments.json:
        found = {"origin": origin, "warnings": warnings, "threads": encode(threads)}
        paths = {"core": arguments.core, "exe": arguments.exe}
        lines = [json.dumps({"schema": SCHEMA, **paths, **found})]
    else:
        lines = [*origin, "", *(stacks.full(threads) if full else stacks.brief(threads, settings))]
    terminal.write(lines, sys.stdout)
    terminal.write((f"padbpy: warning: {text}" for text in warnings), sys.stderr)
    return PARTIAL if warnings else COMPLETE

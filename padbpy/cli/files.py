"""-i and --core-stack, which read files and need no job."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterable

from padbpy.cli import modes
from padbpy.cli.output import OutputGate
from padbpy.cli.parser import refuse_with
from padbpy.cli.questions import QUESTIONS
from padbpy.cli.show import COMPLETE, PARTIAL, layout_of, wanted_ranks
from padbpy.config.settings import Settings
from padbpy.errors import PadbError, UsageError
from padbpy.features import saved_text
from padbpy.protocol.codec import encode
from padbpy.report.document import SCHEMA
from padbpy.report.padb import stacks
from padbpy.report.padb.layout import lay_out
from padbpy.text import terminal, words

_JOBS = ("jobs", "all", "any", "hosts", "demo")
_BY_RANK = ("stack_trace", "stack_trace_full", "mpi_queue", "proc_info")


def show_saved(arguments: Namespace, keeper: OutputGate) -> int:
    from padbpy.cli import replay
    from padbpy.store import files, reader

    path = arguments.input_file
    if path == "-":
        refuse_with("-i -", arguments, ("watch",))
    data, name = files.read(path), files.name_of(path)
    if reader.is_meant_as_one(data) or not data:
        snapshot = reader.parse(data, name)
        del data
        keeper.forget()
        return replay.show(snapshot, name, arguments, keeper)
    text = files.text_of(data)
    return keeper.transcribe(name, lambda: _show_text(text, name, arguments, keeper))


def _show_text(text: str, name: str, arguments: Namespace, keeper: OutputGate) -> int:
    settings = keeper.settings
    others = [name for name in modes.MODES if name not in _BY_RANK]
    wanted = wanted_ranks(arguments.rank)
    jobs, strays = saved_text.parse(text)
    if not jobs:
        raise PadbError(
            f"{name} is not a padbpy snapshot, and has no RANK:line text",
            remedy="give a file from --save, or the output of -x or -Q with no -c, -C or -t",
        )
    refuse_with("-i", arguments, (*_JOBS, *others, *QUESTIONS, "core_stack"))
    jobs = keeper.release_text(jobs, name)
    if strays:
        problem = f"{words.count(len(strays), 'line')} with no rank, from line {strays[0]}"
        terminal.write([f"padbpy: warning: {name}: left out {problem}"], sys.stderr)
    shown = False
    for job in jobs:
        ranks = {
            rank: saved_text.stripped(lines, settings) if arguments.stack_trace else lines
            for rank, lines in job.ranks.items()
            if wanted is None or any(rank in span for span in wanted)
        }
        shown = shown or bool(ranks)
        if ranks:
            terminal.write(_saved_lines(job.heading, ranks, arguments, settings), sys.stdout)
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
        yield from saved_text.as_tree(ranks, settings)
    else:
        yield from lay_out(ranks.items(), layout_of(arguments))


def show_core(arguments: Namespace, keeper: OutputGate) -> int:
    return keeper.transcribe("--core-stack", lambda: _show_core(arguments, keeper))


def _show_core(arguments: Namespace, keeper: OutputGate) -> int:
    from padbpy.features import core_file

    settings = keeper.settings
    others = [name for name in modes.MODES if not name.startswith("stack_trace")]
    refuse_with("--core-stack", arguments, (*_JOBS, *others, "rank"))
    if not arguments.core or not arguments.exe:
        raise UsageError(
            "--core-stack needs a core file and its program",
            remedy="write padbpy --core-stack --core=FILE --exe=PROGRAM",
        )
    full = arguments.stack_trace_full
    variables = full or settings.stack_shows_params or settings.stack_shows_locals
    seen = keeper.release(
        core_file.read(arguments.core, arguments.exe, settings, variables=variables)
    )
    origin, threads, warnings = seen.origin, seen.threads, seen.warnings
    if number := settings.thread_id:
        if number > len(threads):
            remedy = f"give a thread-id from 1 to {len(threads)}"
            raise UsageError(f"the core has no thread {number}", remedy=remedy)
        threads = threads[number - 1 : number]
    if arguments.json:
        found = {"origin": origin, "warnings": warnings, "threads": encode(threads)}
        paths = {"core": seen.core, "exe": seen.exe}
        lines = [json.dumps({"schema": SCHEMA, **paths, **found})]
    else:
        lines = [*origin, "", *(stacks.full(threads) if full else stacks.brief(threads, settings))]
    terminal.write(lines, sys.stdout)
    terminal.write((f"padbpy: warning: {text}" for text in warnings), sys.stderr)
    return PARTIAL if warnings else COMPLETE

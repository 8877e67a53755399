"""The padbpy command."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from typing import NoReturn

from padbpy.cli import jobs, listings, logs, questions, streams
from padbpy.cli.output import OutputGate
from padbpy.cli.parser import flag_of, options_of, parse
from padbpy.cli.show import COMPLETE, complain, write_files
from padbpy.cli.watch import Subject, watch
from padbpy.config.load import asks_for_help, load_settings
from padbpy.config.settings import describe_settings
from padbpy.errors import PadbError, UsageError
from padbpy.managers import Managers, own_name
from padbpy.privacy.gate import released
from padbpy.text import terminal


class _Ended(BaseException):
    """A signal asked padbpy to end. Unwinding hangs up on the agents."""


def main(argv: list[str] | None = None) -> int:
    tune_interpreter()
    streams.guard()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _end)
    try:
        with ExitStack() as files:
            return _run(parse(sys.argv[1:] if argv is None else argv), files)
    except PadbError as error:
        return complain(error)
    except _Ended as ended:
        return 128 + int(ended.args[0])
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return complain(PadbError(str(error), remedy="correct that, and run padbpy again"))


def tune_interpreter() -> None:
    gc.disable()  # a large snapshot is millions of small objects, with no cycles among them


def _end(number: int, _: object) -> NoReturn:
    raise _Ended(number)


def _run(arguments: Namespace, files: ExitStack) -> int:
    settings, warnings = load_settings(
        options_of(arguments), config_file=arguments.config_file, norc=arguments.norc
    )
    if arguments.group_id and not arguments.deadlock:
        warnings.append("--group-id has an effect only on -j")
    verbosity = max(arguments.verbose, settings.verbose)
    warnings += logs.start(arguments.debug or (), verbosity, arguments.debug_file, files)
    log = logging.getLogger("padbpy.debug.config")
    for line in describe_settings(settings).split("\n") if log.isEnabledFor(logging.DEBUG) else ():
        if line and not line.startswith("#"):
            log.debug(line)
    _warn(warnings)
    if any(map(asks_for_help, arguments.config_option)):
        terminal.write(released(describe_settings(settings).splitlines()), sys.stdout)
        return COMPLETE
    keeper = OutputGate(arguments, settings)
    try:
        status = _dispatch(arguments, keeper)
    except OSError:  # the report could not be printed
        write_files(keeper)
        raise
    return write_files(keeper) or status


def _dispatch(arguments: Namespace, keeper: OutputGate) -> int:
    settings, question = keeper.settings, questions.named(arguments)
    if arguments.run:
        return _supervise(arguments, keeper)
    streams.show_progress()
    if arguments.check:
        from padbpy.cli.check import command

        return keeper.transcribe("--check", partial(command.run, arguments, settings))
    if arguments.create_secret_file:
        text = "No secret file is needed, and none was made: padbpy listens on no port."
        terminal.write([text], sys.stdout)
        return COMPLETE
    if arguments.input_file is not None or arguments.core_stack or arguments.compare:
        return _repeat(Subject(partial(_show_file, arguments, keeper)), arguments, keeper)
    if arguments.demo:
        return jobs.demonstrate(arguments, keeper)
    managers = Managers(settings)
    try:
        if question:
            return _answer(question, arguments, keeper, managers)
        if not (arguments.show_jobs or arguments.list_rmgrs):
            return jobs.show(arguments, keeper, managers)
        listing = listings.show_jobs if arguments.show_jobs else listings.list_managers
        show = partial(listing, managers, arguments.user or own_name(), as_json=arguments.json)
        return _repeat(Subject(partial(keeper.transcribe, "a listing", show)), arguments, keeper)
    finally:
        _warn(managers.warnings)


def _repeat(subject: Subject, arguments: Namespace, keeper: OutputGate) -> int:
    return watch(subject, keeper, as_json=arguments.json) if arguments.watch else subject.once()


def _answer(name: str, arguments: Namespace, keeper: OutputGate, managers: Managers) -> int:
    found: list[object] = []

    def gather() -> None:
        found[:] = questions.answers(name, arguments, keeper.settings, managers)

    show = partial(questions.show, name, found, keeper, as_json=arguments.json)
    return _repeat(
        Subject(show, gather, partial(questions.are_final, name, found)), arguments, keeper
    )


def _show_file(arguments: Namespace, keeper: OutputGate) -> int:
    from padbpy.cli.files import show_core, show_saved

    if arguments.compare:
        from padbpy.features.compare import files

        return keeper.transcribe("--compare", partial(files.show, arguments, keeper))
    return (show_core if arguments.input_file is None else show_saved)(arguments, keeper)


def _supervise(arguments: Namespace, keeper: OutputGate) -> int:
    from padbpy.cli.run import supervisor

    fitting = ("run", "command", "json", "full_report", "save", "html")
    for name, value in vars(arguments).items():
        if value and name not in (*fitting, "norc", "config_option", "config_file"):
            raise UsageError(
                f"--run cannot be used with {flag_of(name)}",
                remedy="leave it out; the command and its own flags go after --",
            )
    return supervisor.run(arguments.command, keeper, as_json=arguments.json)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        terminal.write([terminal.Prose(f"padbpy: warning: {released(warning)}")], sys.stderr)

"""The padbpy command."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import ExitStack
from typing import NoReturn

from padbpy.cli import jobs, logs, modes, questions, streams
from padbpy.cli.output import check_output_files, print_error, warn
from padbpy.cli.parser import parse
from padbpy.config.load import asks_for_help, load_settings
from padbpy.config.settings import describe_settings
from padbpy.errors import PadbError
from padbpy.features.mode import COMPLETE, Command, JobMode, Question
from padbpy.features.request import Request
from padbpy.managers import Managers
from padbpy.privacy.gate import released
from padbpy.text import terminal


class _Ended(BaseException):
    """A signal asked padbpy to end. Unwinding hangs up on the agents."""


def main(argv: list[str] | None = None) -> int:
    streams.guard()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _end)
    try:
        with ExitStack() as stack:
            return _run(parse(sys.argv[1:] if argv is None else argv), stack)
    except PadbError as error:
        return print_error(error)
    except _Ended as ended:
        return 128 + int(ended.args[0])
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return print_error(PadbError(str(error), remedy="correct that, and run padbpy again"))


def _end(number: int, _: object) -> NoReturn:
    raise _Ended(number)


def _run(request: Request, stack: ExitStack) -> int:
    settings, warnings = load_settings(
        request.overrides, config_file=request.config_file, norc=request.norc
    )
    request = request._replace(settings=settings)
    if request.group_id and "deadlock" not in request.given:
        warnings.append("--group-id has an effect only on -j")
    warnings += logs.start(request, stack)
    for warning in warnings:
        warn(warning, wrap=True)
    if any(map(asks_for_help, request.overrides)):
        terminal.write(released(describe_settings(settings).splitlines()), sys.stdout)
        return COMPLETE
    check_output_files(request)
    mode = modes.choose(request)
    if isinstance(mode, Command):
        return mode.run(request)
    managers = Managers(settings)
    try:
        if isinstance(mode, JobMode):
            return jobs.run(mode, request, managers)
        if isinstance(mode, Question):
            return questions.run_question(mode, request, managers)
        return questions.run_text_mode(mode, request, managers)
    finally:
        for warning in managers.warnings:
            warn(warning, wrap=True)

"""The padbpy command: its signals, streams and log, and running the mode that was chosen.

A topic of --debug is the logger `padbpy.debug.TOPIC`. Those that are named after modules record the
exceptions that were swallowed, which any --debug shows.
"""

from __future__ import annotations

import errno
import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, NoReturn, TextIO

from padbpy.cli import jobs, modes, questions
from padbpy.cli.output import check_output_files, print_error, warn
from padbpy.cli.parser import parse
from padbpy.config.load import asks_for_help, load_settings
from padbpy.config.settings import describe_settings
from padbpy.errors import PadbError, UsageError
from padbpy.features.mode import COMPLETE, Command, JobMode, Mode, Question
from padbpy.features.request import Request
from padbpy.launch import local
from padbpy.managers import Managers
from padbpy.privacy.masking import released
from padbpy.text import terminal


class _Stream:
    """Stands for a stream that may be closed, or fail. Once it has failed it is left alone.

    A failure in Python's own last flush would print a traceback and give status 120, so nothing
    is left for that. The descriptor is never touched, because --run's command inherits it.
    """

    def __init__(self, stream: TextIO | None, *, needed: bool) -> None:
        self._stream, self._needed, self._failed = stream, needed, False
        self.encoding = stream.encoding if stream else "utf-8"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        return bool(self._stream and self._stream.isatty())

    def fileno(self) -> int:
        return self._open().fileno()

    def write(self, text: str) -> None:
        self.writelines([text])

    def writelines(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._attempt("write", text)
        self.flush()

    def flush(self) -> None:
        if self._stream:
            self._attempt("flush")

    def _open(self) -> TextIO:
        if self._stream is None:  # as Python has it for a closed descriptor
            raise OSError(errno.EBADF, "it is closed")
        return self._stream

    def _attempt(self, method: str, *arguments: str) -> None:
        try:
            if not self._failed:
                getattr(self._open(), method)(*arguments)
        except OSError as error:
            self._failed = True
            if self._needed and isinstance(error, BrokenPipeError):
                raise
            if self._needed:
                raise OSError(f"cannot write to standard output: {error.strerror}") from None


def _guard_streams() -> None:
    """From now on, losing stderr costs only its messages, and losing stdout raises one OSError."""
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _Stream):
            setattr(sys, name, _Stream(stream, needed=name == "stdout"))


_TOPICS = ("config", "rmgr", "signon", "full_duplex", "tdata", "verbose")
_BY_VERBOSITY = {2: ("rmgr", "signon", "verbose"), 3: _TOPICS}
_PREFIX = "padbpy.debug."


class _MaskingHandler(logging.Handler):
    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        topic, seconds = record.name.removeprefix(_PREFIX), record.relativeCreated / 1000
        lines = [released(f"DEBUG ({topic}): {seconds:7.3f}: {record.getMessage()}")]
        if record.exc_info:  # masked whole, since a secret may span lines
            lines += released("".join(traceback.format_exception(*record.exc_info))).splitlines()
        terminal.write(lines, self._stream)


def _start_logging(request: Request, stack: ExitStack) -> list[str]:
    """Log until `stack` closes. Returns warnings to show."""
    verbosity, path = max(request.verbose, request.settings.verbose), request.debug_file
    topics, warnings = set(_BY_VERBOSITY.get(min(3, verbosity), ())), []
    for item in filter(None, ",".join(request.debug).split(",")):
        name = item.partition("=")[0].strip().lower().replace("-", "_")
        if name in ("all", *_TOPICS):
            topics.update(_TOPICS if name == "all" else [name])
        else:
            warnings.append(f"--debug has no topic {name}, only {', '.join(_TOPICS)} and all")
    handler = _MaskingHandler(sys.stderr if path is None else stack.enter_context(_open_log(path)))
    for name in ("padbpy", "padbpy_plugins"):
        logger = _switch_logger(name, on=bool(request.debug) or verbosity >= 3, stack=stack)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
    for topic in _TOPICS:
        _switch_logger(_PREFIX + topic, on=topic in topics, stack=stack)
    for line in describe_settings(request.settings).split("\n") if "config" in topics else ():
        if line and not line.startswith("#"):
            logging.getLogger(_PREFIX + "config").debug(line)
    return warnings


def _switch_logger(name: str, *, on: bool, stack: ExitStack) -> logging.Logger:
    logger = logging.getLogger(name)
    stack.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.DEBUG if on else logging.CRITICAL)
    return logger


def _open_log(path: str) -> TextIO:
    try:
        return open(path, "w")
    except OSError as error:
        raise UsageError(
            f"cannot write to {path}: {error.strerror}", remedy="give --debug-file another path"
        ) from None


class _Ended(BaseException):
    """A signal asked padbpy to end. Unwinding hangs up on the agents."""


def main(argv: list[str] | None = None) -> int:
    _guard_streams()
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
    warnings += _start_logging(request, stack)
    for warning in warnings:
        warn(warning, wrap=True)
    if any(map(asks_for_help, request.overrides)):
        terminal.write(released(describe_settings(settings).splitlines()), sys.stdout)
        return COMPLETE
    check_output_files(request)
    if request.prometheus:
        from padbpy.cli import prometheus

        return prometheus.run(request, lambda mode: _run_mode(mode, request))
    return _run_mode(modes.choose(request), request)


def _run_mode(mode: Mode, request: Request) -> int:
    if not (isinstance(mode, JobMode) and mode.collects and request.jobs):
        local.end_early()
    if isinstance(mode, Command):
        return mode.run(request)
    managers = Managers(request.settings)
    try:
        if isinstance(mode, JobMode):
            return jobs.run(mode, request, managers)
        if isinstance(mode, Question):
            return questions.run_question(mode, request, managers)
        return questions.run_text_mode(mode, request, managers)
    finally:
        for warning in managers.warnings:
            warn(warning, wrap=True)

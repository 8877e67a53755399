"""--debug: showing the records of padbpy's loggers.

A topic is the logger `padbpy.debug.TOPIC`. The loggers that are named after modules record the
exceptions that were swallowed, which any --debug shows.
"""

from __future__ import annotations

import logging
import sys
import traceback
from contextlib import ExitStack
from typing import TextIO

from padbpy.config.settings import describe_settings
from padbpy.errors import UsageError
from padbpy.features.request import Request
from padbpy.privacy.gate import released
from padbpy.text import terminal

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


def start(request: Request, stack: ExitStack) -> list[str]:
    """Log until `stack` closes. Returns warnings to show."""
    verbosity, path = max(request.verbose, request.settings.verbose), request.debug_file
    topics, warnings = set(_BY_VERBOSITY.get(min(3, verbosity), ())), []
    for item in filter(None, ",".join(request.debug).split(",")):
        name = item.partition("=")[0].strip().lower().replace("-", "_")
        if name in ("all", *_TOPICS):
            topics.update(_TOPICS if name == "all" else [name])
        else:
            warnings.append(f"--debug has no topic {name}, only {', '.join(_TOPICS)} and all")
    handler = _MaskingHandler(sys.stderr if path is None else stack.enter_context(_open(path)))
    for name in ("padbpy", "padbpy_plugins"):
        logger = _switch(name, on=bool(request.debug) or verbosity >= 3, stack=stack)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
    for topic in _TOPICS:
        _switch(_PREFIX + topic, on=topic in topics, stack=stack)
    for line in describe_settings(request.settings).split("\n") if "config" in topics else ():
        if line and not line.startswith("#"):
            logging.getLogger(_PREFIX + "config").debug(line)
    return warnings


def _switch(name: str, *, on: bool, stack: ExitStack) -> logging.Logger:
    logger = logging.getLogger(name)
    stack.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.DEBUG if on else logging.CRITICAL)
    return logger


def _open(path: str) -> TextIO:
    try:
        return open(path, "w")
    except OSError as error:
        raise UsageError(
            f"cannot write to {path}: {error.strerror}", remedy="give --debug-file another path"
        ) from None

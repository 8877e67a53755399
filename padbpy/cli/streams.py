"""The command's standard streams, any of which may be closed, full or a terminal."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TextIO

from padbpy.launch import progress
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


def guard() -> None:
    """From now on, losing stderr costs only its messages, and losing stdout raises one OSError."""
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _Stream):
            setattr(sys, name, _Stream(stream, needed=name == "stdout"))


def show_progress() -> None:
    progress.warn_on(lambda line: terminal.write([line], sys.stderr))
    if terminal.is_capable(sys.stderr):
        progress.show_on(progress.Display(_show, terminal.status_width))


def _show(text: str) -> None:
    with suppress(OSError):
        if text and os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp():
            return  # in the background, the line belongs to the shell's prompt
    terminal.status(text)

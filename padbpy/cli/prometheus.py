"""--prometheus: which modes take it, and printing their metrics whole, dated and in UTF-8."""

from __future__ import annotations

import io
import sys
import time
from contextlib import redirect_stdout, suppress
from datetime import datetime
from typing import Callable

from padbpy.cli import modes, replay
from padbpy.errors import UsageError
from padbpy.features.metrics.exposition import Metric, exposition
from padbpy.features.mode import JobMode, Mode, Question
from padbpy.features.request import Request
from padbpy.store import files, reader
from padbpy.text import terminal

_SOURCES = ("input_file", "demo")  # these modes only say where another's data comes from
_MODES = "--sweep, --usage or --node-map"


class _Output(io.StringIO):
    """Stands for stdout, so that no terminal or locale has a say in what is written."""

    encoding = "utf-8"


def run(request: Request, run_mode: Callable[[Mode], int]) -> int:
    """An error that ends the run leaves stdout empty."""
    shown = _mode_named(request)
    mode = modes.choose(request)
    with redirect_stdout(_Output()) as output:
        if shown and request.input_file is None:
            status, name = run_mode(mode), shown.name
            seconds: float | None = time.time()
        else:
            status, name, seconds = _replay(request, shown)
        dated = Metric(f"padbpy_{name}_timestamp_seconds", "When this was read, in Unix time.")
        terminal.write(exposition([(dated, {}, seconds and int(seconds))]), sys.stdout)
    terminal.status("")
    with suppress(AttributeError):  # it is closed, which the write will say
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.stdout.write(output.getvalue())
    return status


def _mode_named(request: Request) -> Mode | None:
    """None if a saved file is to say which. Raises `UsageError`."""
    if request.json:
        raise UsageError("--prometheus cannot be used with --json", remedy="choose one format")
    if request.watch:
        raise UsageError(
            "--prometheus cannot be used with --watch",
            remedy="run it from cron instead: a file of metrics holds only one reading",
        )
    named = [*modes.named(request), *modes.job_modes(request)]
    named = [mode for mode in named if mode.name not in _SOURCES]
    for mode in named:
        if not _has_metrics(mode):
            raise UsageError(
                f"{mode.flag} cannot be used with --prometheus",
                remedy=f"use --prometheus with {_MODES}",
            )
    if not named and request.input_file is None:
        raise UsageError("say what --prometheus is to print", remedy=f"add {_MODES}")
    return named[0] if named else None


def _has_metrics(mode: Mode) -> bool:
    return isinstance(mode, (JobMode, Question)) and mode.metrics is not None


def _replay(request: Request, mode: Mode | None) -> tuple[int, str, float | None]:
    """The exit status, the mode's name, and the time of the data rather than of this run."""
    path = request.input_file or ""
    name = files.name_of(path)
    saved = reader.parse(files.read(path), name)
    if not mode and saved.shown.mode in modes.MODES:
        mode = modes.load(saved.shown.mode)
    if saved.transcript or not (mode and _has_metrics(mode)):
        raise UsageError(
            f"{name} is of a mode that has no metrics", remedy=f"give -i a file saved by {_MODES}"
        )
    return replay.show(saved, name, request), mode.name, _unix_time(saved.time)


def _unix_time(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return moment.timestamp() if moment.tzinfo else None
    return None

"""The way out for all that a run found: masking, redaction, --save and --html."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Callable, TextIO, TypeVar

from padbpy import calltree, ulimit
from padbpy.collect.rounds import Parts
from padbpy.config.settings import layout_settings
from padbpy.errors import PadbError, UsageError
from padbpy.features.mode import COMPLETE, PARTIAL
from padbpy.features.request import Request
from padbpy.launch import progress
from padbpy.model.snapshot import Snapshot
from padbpy.privacy.masking import released, released_live
from padbpy.text import terminal

T = TypeVar("T")

LAYOUTS = ("tree", "compress", "compress_long")
SAVED_FLAGS = (*LAYOUTS, "json", "verbose")


class OutputGate:
    """A mode shows only what it gets back from here. With no file to write, nothing is kept."""

    def __init__(self, request: Request, mode: str, *, time: str | None = None) -> None:
        """`mode` is the one that -i will show. `time` is that of the data, if it is not new."""
        if request.folded is not None and mode != "profile":
            raise UsageError("--folded writes the stacks of --profile", remedy="use it with that")
        self._request, self._mode, self._time = request, mode, time
        self._redact = request.settings.redact
        self._reports: dict[object, tuple[tuple[Snapshot, ...], bool]] = {}
        self._answers: dict[str, Any] = {}
        self._transcript: tuple[tuple[str, ...], int] | None = None
        self._problems: list[PadbError] = []
        self._changed = False

    def release(self, found: T) -> T:
        """Any value of the model, fit to be shown."""
        return released(found, redact=self._redact)

    def release_text(self, text: T, name: str, *, was_redacted: bool = False) -> T:
        """Text that was laid out earlier has lost its marks, so it can only be masked."""
        if self._redact and not was_redacted:
            raise UsageError(
                f"{name} holds only text, which cannot be redacted",
                remedy="run the command that made it again with -Oredact=yes",
            )
        return released(text)

    def release_report(self, snapshots: list[Snapshot], *, several: bool) -> list[Snapshot]:
        """Release and keep the launches of one job."""
        release = released_live if self._request.input_file is None else released
        snapshots, watched = release(snapshots, redact=self._redact), self._request.watch
        # The last refresh that had something in it is the evidence.
        empty = not snapshots or (watched and all(snapshot.is_empty for snapshot in snapshots))
        if self._request.output_files and not empty:
            key = snapshots[0].job.id if watched else len(self._reports)
            self._reports[key], self._changed = (tuple(snapshots), several), True
        return snapshots

    def release_answers(self, topic: str, found: Sequence[Any]) -> list[Any]:
        """Release and keep the answers to a question, among which may be `PadbError`s."""
        found = [item if isinstance(item, PadbError) else self.release(item) for item in found]
        self._problems += [item for item in found if isinstance(item, PadbError)]
        if answers := tuple(item for item in found if not isinstance(item, PadbError)):
            self._answers[topic], self._changed = answers, True
        return found

    def problem(self, error: PadbError) -> int:
        """Print and keep the reason why a job has no report. Returns its exit status."""
        self._problems.append(error)
        return print_error(error)

    def run(self, show: Callable[[], int]) -> int:
        """Show, and then write the files, even if the report could not be printed."""
        try:
            status = show()
        except OSError:
            self.write_files()
            raise
        return self.write_files() or status

    def transcribe(self, flag: str, show: Callable[[], int]) -> int:
        """`run`, for a mode of which only the text is kept."""
        refuse_page(self._request, flag)
        if not self._request.output_files:
            return show()
        with contextlib.redirect_stdout(_Tee(sys.stdout)) as copy:
            status = show()
        self._transcript, self._changed = (tuple(copy.getvalue().split("\n")[:-1]), status), True
        return self.write_files() or status

    def write_files(self) -> int:
        """Write the files if anything is new. Returns the exit status of any failure, else 0."""
        return max(map(print_error, self.try_writing()), default=COMPLETE)

    def try_writing(self) -> Iterator[PadbError]:
        """As `write_files`, but yields each failure."""
        changed, self._changed, request = self._changed, False, self._request
        if not (changed and request.output_files):
            return
        from padbpy.store import files

        kinds = (
            (request.save, self._saved),
            (request.html, self._page),
            (request.folded, self._folded),
        )
        for path, text in kinds:
            try:
                if path is not None:
                    files.write(path, text())
            except PadbError as error:
                yield error

    def _saved(self) -> Iterable[str]:
        from padbpy.store.format import Problem, Report, Shown, Transcript, begin, chunks

        request = self._request
        flags = tuple(name for name in SAVED_FLAGS if getattr(request, name))
        settings = layout_settings(request.settings)
        if self._redact:
            settings["redact"] = "yes"
        empty = begin(self.release(Shown(self._mode, flags, request.group_id, settings)))
        problems = tuple(Problem(e.message, e.remedy, e.exit_status) for e in self._problems)
        saved = replace(
            empty,
            time=self._time or empty.time,
            reports=tuple(Report(*report) for report in self._reports.values()),
            transcript=Transcript(*self._transcript) if self._transcript else None,
            problems=self.release(problems),
            **self._answers,
        )
        return chunks(saved)

    def _page(self) -> Iterable[str]:
        from padbpy.page.document import render

        return [render(self._snapshots(), self._request.settings, self._time)]

    def _folded(self) -> Iterable[str]:
        return (f"{line}\n" for line in calltree.folded(self._snapshots()))

    def _snapshots(self) -> list[Snapshot]:
        return [snapshot for launches, _ in self._reports.values() for snapshot in launches]


class _Tee(io.StringIO):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(newline="\n")
        self._stream = stream

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding

    def write(self, text: str) -> int:
        self._stream.write(text)
        return super().write(text)

    def flush(self) -> None:
        self._stream.flush()


def check_output_files(request: Request) -> None:
    if {"", "-"}.intersection(request.output_files):
        raise UsageError("--save, --html and --folded write to a file", remedy="give it a name")
    read = (request.input_file, request.core, request.exe, *request.compare)
    in_use = {os.path.realpath(path) for path in read if path}
    for path in request.output_files:
        if os.path.realpath(path) in in_use:
            raise UsageError(
                f"writing {path} would replace a file that this command reads or writes",
                remedy="give it a name of its own",
            )
        in_use.add(os.path.realpath(path))


def refuse_page(request: Request, what: str) -> None:
    if request.html is not None:
        raise UsageError(
            f"--html draws stacks and queues, and {what} has neither",
            remedy="use it with --full-report, -j, -x or -Q, or with a snapshot of one",
        )


def for_a_page(parts: Parts, *, sources: bool = True) -> Parts:
    """With what a page shows beside the stacks."""
    if not parts.stacks:
        return parts
    return replace(parts, sources=sources, usage=parts.variables == "some")


def for_output_files(parts: Parts, request: Request) -> Parts:
    """With what a page needs if any file is to be written, since a snapshot may become one."""
    return for_a_page(parts, sources=not request.settings.redact) if request.output_files else parts


def print_error(error: PadbError) -> int:
    """Returns its exit status."""
    remedy = error.remedy
    if ulimit.explains(error.message):
        remedy = f"{ulimit.REMEDY}: {ulimit.LIMITED}"
    remedy = remedy[:1].upper() + remedy[1:]
    lines = released([f"padbpy: {error.message}", f"  {remedy}"])
    terminal.write(map(terminal.Prose, lines), sys.stderr)
    return error.exit_status


def say(text: str, *, wrap: bool = False) -> None:
    """Write a line of padbpy's own to stderr, masked."""
    line = f"padbpy: {released(text)}"
    terminal.write([terminal.Prose(line) if wrap else line], sys.stderr)


def warn(text: str, *, wrap: bool = False) -> None:
    with contextlib.suppress(OSError, AttributeError):  # stderr may be closed
        say(f"warning: {text}", wrap=wrap)


def overall(statuses: Sequence[int]) -> int:
    """The exit status of a command that showed several things."""
    return statuses[0] if len(set(statuses)) == 1 else PARTIAL


def show_progress() -> None:
    progress.warn_on(lambda line: terminal.write([line], sys.stderr))
    if terminal.is_capable(sys.stderr):
        progress.show_on(progress.Display(_show_status, terminal.status_width))


def _show_status(text: str) -> None:
    with suppress(OSError):
        if text and os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp():
            return  # in the background, the line belongs to the shell's prompt
    terminal.status(text)

"""The way out for all that a run found: through the gate, and then to --save and --html."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Callable, TextIO, TypeVar

from padbpy.collect.rounds import Parts
from padbpy.config.settings import Settings, layout_settings
from padbpy.errors import PadbError, UsageError
from padbpy.model.snapshot import Snapshot
from padbpy.privacy.gate import released, released_live

T = TypeVar("T")

LAYOUTS = ("tree", "compress", "compress_long")
SHAPING = (*LAYOUTS, "json", "verbose")


def for_a_page(wants: Parts, *, sources: bool = True) -> Parts:
    """With what a page shows beside the stacks."""
    if not wants.stacks:
        return wants
    return replace(wants, sources=sources, usage=wants.variables == "some")


class OutputGate:
    """A mode shows only what it gets back from here. With neither flag given, nothing is kept."""

    def __init__(self, arguments: Namespace, settings: Settings) -> None:
        self._arguments = arguments
        self.settings = settings
        self.paths = [path for path in (arguments.save, arguments.html) if path is not None]
        if {"", "-"}.intersection(self.paths):
            raise UsageError("--save and --html write to a file", remedy="give it a name")
        read = (arguments.input_file, arguments.core, arguments.exe, *(arguments.compare or ()))
        taken = {os.path.realpath(path) for path in read if path}
        for path in self.paths:
            if os.path.realpath(path) in taken:
                raise UsageError(
                    f"writing {path} would replace a file that this command reads or writes",
                    remedy="give it a name of its own",
                )
            taken.add(os.path.realpath(path))
        self.mode = "full_report"
        self.time: str | None = None  # when the data was collected, if not just now
        self._reports: dict[object, tuple[tuple[Snapshot, ...], bool]] = {}
        self._problems: list[PadbError] = []
        self._others: dict[str, Any] = {}
        self._changed = False

    def enrich(self, wants: Parts) -> Parts:
        """For a page, since a snapshot may become one."""
        return for_a_page(wants, sources=not self.settings.redact) if self.paths else wants

    def refuse_page(self, what: str) -> None:
        if self._arguments.html is not None:
            raise UsageError(
                f"--html draws stacks and queues, and {what} has neither",
                remedy="use it with --full-report, -j, -x or -Q, or with a snapshot of one",
            )

    def release(self, found: T) -> T:
        return released(found, redact=self.settings.redact)

    def release_text(self, text: T, name: str) -> T:
        """Text that was laid out earlier has lost its marks, so it can only be masked."""
        if self.settings.redact:
            raise UsageError(
                f"{name} holds only text, which cannot be redacted",
                remedy="run the command that made it again with -Oredact=yes",
            )
        return released(text)

    def report(self, snapshots: list[Snapshot], *, several: bool) -> list[Snapshot]:
        gate = released_live if self._arguments.input_file is None else released
        snapshots, watched = gate(snapshots, redact=self.settings.redact), self._arguments.watch
        # The last refresh that had something in it is the evidence.
        if self.paths and snapshots and not (watched and all(s.is_empty for s in snapshots)):
            key = snapshots[0].job.id if watched else len(self._reports)
            self._reports[key], self._changed = (tuple(snapshots), several), True
        return snapshots

    def problem(self, error: PadbError) -> None:
        self._problems.append(error)

    def answers(self, topic: str, found: Sequence[Any]) -> list[Any]:
        found = [one if isinstance(one, PadbError) else self.release(one) for one in found]
        self._problems = [one for one in found if isinstance(one, PadbError)]
        if answers := tuple(one for one in found if not isinstance(one, PadbError)):
            self._others[topic], self._changed = answers, True
        return found

    def transcribe(self, flag: str, show: Callable[[], int | None]) -> int:
        """Run a mode that has nothing to keep but its text. It must `release` its data itself."""
        self.refuse_page(flag)
        if not self.paths:
            return show() or 0
        from padbpy.model.saved import Transcript

        with contextlib.redirect_stdout(_Copying(sys.stdout)) as copy:
            status = show() or 0
        lines = tuple(copy.getvalue().split("\n")[:-1])
        self.mode, self._changed = "transcript", True
        self._others["transcript"] = Transcript(lines, status)
        return status

    def write(self) -> Iterator[PadbError]:
        """Write the files if anything is new, and yield each failure."""
        changed, self._changed = self._changed, False
        arguments = self._arguments
        for path, write in ((arguments.save, self._save), (arguments.html, self._draw)):
            try:
                if changed and path is not None:
                    write(path)
            except PadbError as error:
                yield error

    def forget(self) -> None:
        self._reports.clear()

    def _save(self, path: str) -> None:
        from padbpy.model.saved import Problem, Report, Shown
        from padbpy.store import writer

        arguments = self._arguments
        flags = tuple(name for name in SHAPING if getattr(arguments, name))
        groups = tuple(arguments.group_id or ())
        settings = layout_settings(self.settings)
        if self.settings.redact:
            settings["redact"] = "yes"
        empty = writer.begin(self.release(Shown(self.mode, flags, groups, settings)))
        problems = tuple(Problem(e.message, e.remedy, e.exit_status) for e in self._problems)
        saved = replace(
            empty,
            time=self.time or empty.time,
            reports=tuple(Report(*one) for one in self._reports.values()),
            problems=self.release(problems),
            **self._others,
        )
        writer.save(saved, path)

    def _draw(self, path: str) -> None:
        from padbpy.page.document import render
        from padbpy.store import files

        snapshots = [one for some, _ in self._reports.values() for one in some]
        files.write(path, [render(snapshots, self.settings)])


class _Copying(io.StringIO):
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

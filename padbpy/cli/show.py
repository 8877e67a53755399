"""Collecting a job and printing it."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace

from padbpy import hostlist
from padbpy.cli.modes import Mode, Style
from padbpy.collect.session import collect
from padbpy.errors import PadbError, UsageError
from padbpy.model.ranges import spans
from padbpy.model.snapshot import Snapshot
from padbpy.rmgr import Job, ResourceManager, Settings
from padbpy.views import document, overview, terminal
from padbpy.views.layout import Layout

COMPLETE, NOTHING, PARTIAL = 0, 1, 3


class Showing:
    """A mode with the flags that shape it. Making one checks them, before anything is run."""

    def __init__(self, mode: Mode, arguments: Namespace) -> None:
        self._mode = mode
        self._arguments = arguments
        self.as_json: bool = arguments.json
        self._hosts = None if arguments.hosts is None else hostlist.expand(arguments.hosts)
        if self._hosts == ():
            raise UsageError("--hosts names no host", remedy="write it like --hosts 'v[5-6],v15'")
        self.wants = mode.wants and replace(
            mode.wants, ranks=_ranks(arguments.rank), hosts_given=self._hosts is not None
        )

    def show(self, manager: ResourceManager, job: Job, settings: Settings, *, several: bool) -> int:
        """The exit status for this job."""
        job = self.placed(job)
        snapshots = collect(job, manager, settings, self.wants) if self.wants else [Snapshot(job)]
        self.print(snapshots, settings, several=several)
        if not self.wants:
            return COMPLETE
        if not any(snapshot.ranks for snapshot in snapshots):
            return NOTHING
        return PARTIAL if any(snapshot.missing for snapshot in snapshots) else COMPLETE

    def placed(self, job: Job) -> Job:
        return replace(job, hosts=self._hosts or job.hosts)

    def print(
        self, snapshots: list[Snapshot], settings: Settings, *, several: bool, legend: bool = True
    ) -> None:
        if snapshots and legend and not self.as_json:
            terminal.write(self._mode.legend, sys.stdout)
        for snapshot in snapshots:
            self._print(snapshot, settings, several or len(snapshots) > 1)

    def _print(self, snapshot: Snapshot, settings: Settings, several: bool) -> None:
        arguments, mode = self._arguments, self._mode
        if arguments.verbose:
            terminal.write(overview.choices(snapshot), sys.stderr)
        if arguments.json:
            sys.stdout.writelines(_document(snapshot, mode))
            sys.stdout.flush()
        else:
            layout: Layout = "headers" if arguments.compress_long else "prefix"
            style = Style(
                settings, "merged" if arguments.compress else layout, arguments.tree, several
            )
            if several and not mode.whole:
                terminal.write([overview.headline(snapshot, several=True)], sys.stdout)
            terminal.write(mode.view(snapshot, style), sys.stdout)
            terminal.write([""] if several else [], sys.stdout)
        if arguments.json or not mode.whole:
            terminal.write(overview.caveats(snapshot), sys.stderr)


def _document(snapshot: Snapshot, mode: Mode) -> Iterator[str]:
    last = ""
    for chunk in document.chunks(snapshot):
        yield last
        last = chunk
    yield f"{last.rstrip()[:-1]}, {json.dumps(mode.keys(snapshot))[1:]}\n" if mode.keys else last


def overall(statuses: Sequence[int]) -> int:
    return statuses[0] if len(set(statuses)) == 1 else PARTIAL


def complain(error: PadbError) -> int:
    remedy = error.remedy[:1].upper() + error.remedy[1:]
    terminal.write([f"padbpy: {error.message}", f"  {remedy}"], sys.stderr)
    return error.exit_status


def _ranks(texts: list[str] | None) -> tuple[range, ...] | None:
    if texts is None:
        return None
    try:
        ranks = tuple(span for text in texts for span in spans(text))
        if not ranks:
            raise ValueError("it names no rank")
    except ValueError as error:
        raise UsageError(f"-r: {error}", remedy="write it like -r 2 or -r '[0,2-3]'") from None
    return ranks

"""Collecting a job and printing it."""

from __future__ import annotations

import json
import logging
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace

from padbpy import hostlist
from padbpy.cli.modes import Mode, Style, named
from padbpy.cli.output import OutputGate
from padbpy.collect.session import collect
from padbpy.errors import PadbError, UsageError
from padbpy.features import processes
from padbpy.model.ranges import spans
from padbpy.model.snapshot import Snapshot
from padbpy.privacy.gate import released
from padbpy.report import document, overview
from padbpy.report.padb.layout import Layout
from padbpy.rmgr import Job, ResourceManager, Settings
from padbpy.text import terminal

_rmgr_log = logging.getLogger("padbpy.debug.rmgr")
_verbose_log = logging.getLogger("padbpy.debug.verbose")
_tdata_log = logging.getLogger("padbpy.debug.tdata")

COMPLETE, NOTHING, PARTIAL = 0, 1, 3


class Showing:
    """A mode with the flags that shape it. Making one checks them, before anything is run."""

    def __init__(self, mode: Mode, arguments: Namespace, keeper: OutputGate) -> None:
        self._mode = mode
        self._keeper = keeper
        self._arguments = arguments
        self.as_json: bool = arguments.json
        self._hosts = None if arguments.hosts is None else hostlist.expand(arguments.hosts)
        if self._hosts == ():
            raise UsageError("--hosts names no host", remedy="write it like --hosts 'v[5-6],v15'")
        self.wants = mode.wants and replace(
            mode.wants, ranks=wanted_ranks(arguments.rank), hosts_given=self._hosts is not None
        )
        keeper.mode = named(arguments)[0]
        if not (self.wants and (self.wants.stacks or self.wants.queues)):
            keeper.refuse_page(mode.flag)
        self.wants = self.wants and keeper.enrich(self.wants)

    def show(self, manager: ResourceManager, job: Job, settings: Settings, *, several: bool) -> int:
        """The exit status for this job."""
        job = self.placed(job)
        _rmgr_log.debug(f"job {job.id} ({job.rmgr}) is {job.state} on {','.join(job.hosts)}")
        snapshots = self.asked(manager, job, settings)
        if self.wants and not snapshots:
            snapshots = collect(job, manager, settings, self.wants)
        return status_of(self.print(snapshots, settings, several=several))

    def asked(self, manager: ResourceManager, job: Job, settings: Settings) -> list[Snapshot]:
        """The scheduler's answer, where that is all that the mode shows of this job."""
        ask = self._mode.ask
        if not ask or (self.wants and job.state != "finished"):
            return []
        seen = ask(manager, job)
        if seen.account and settings.slurm_job_step:
            from padbpy.features.usage.finished import with_step

            seen = with_step(seen, settings.slurm_job_step)
        return [seen]

    def placed(self, job: Job) -> Job:
        return replace(job, hosts=self._hosts or job.hosts)

    def print(
        self, snapshots: list[Snapshot], settings: Settings, *, several: bool, legend: bool = True
    ) -> list[Snapshot]:
        """The snapshots as they were shown."""
        mode = self._mode
        snapshots = [mode.narrow(one) for one in snapshots] if mode.narrow else snapshots
        snapshots = self._keeper.report(snapshots, several=several)
        snapshots = [mode.adjust(one) for one in snapshots] if mode.adjust else snapshots
        several = several or len(snapshots) > 1
        for snapshot in snapshots:
            self._explain(snapshot, settings)
            if self.as_json:
                sys.stdout.writelines(_document(snapshot, mode))
                sys.stdout.flush()
            else:
                if several and not mode.whole:
                    heading = overview.job_heading(snapshot, launches=len(snapshots))
                    terminal.write(heading, sys.stdout)
                if legend and mode.legend:
                    terminal.write(mode.legend(snapshot), sys.stdout)
                self._print_text(snapshot, settings, several)
            if self.as_json or not mode.whole:
                terminal.write(overview.caveats(snapshot), sys.stderr)
        return snapshots

    def _explain(self, snapshot: Snapshot, settings: Settings) -> None:
        if self._arguments.verbose or settings.verbose:
            terminal.write(overview.choices(snapshot), sys.stderr)
        if _verbose_log.isEnabledFor(logging.DEBUG):
            _verbose_log.debug(overview.headline(snapshot, several=True))
        for rank in snapshot.ranks if _tdata_log.isEnabledFor(logging.DEBUG) else ():
            _tdata_log.debug(repr(rank))

    def _print_text(self, snapshot: Snapshot, settings: Settings, several: bool) -> None:
        layout = layout_of(self._arguments)
        # A lone rank keeps its number if it is alone only because others are missing.
        alone = len(snapshot.ranks) == 1 and all(one.part for one in snapshot.missing)
        layout = "bare" if alone and layout == "prefix" else layout
        style = Style(settings, layout, self._arguments.tree, several)
        terminal.write(self._mode.view(snapshot, style), sys.stdout)
        terminal.write([""] if several and self._mode.whole else [], sys.stdout)
        if "output" in snapshot.collected:
            terminal.write(processes.stderr(snapshot), sys.stderr)


def _document(snapshot: Snapshot, mode: Mode) -> Iterator[str]:
    last = ""
    for chunk in document.chunks(snapshot):
        yield last
        last = chunk
    more = mode.keys and mode.keys(snapshot)
    yield f"{last.rstrip()[:-1]}, {json.dumps(more)[1:]}\n" if more else last


def status_of(snapshots: Sequence[Snapshot]) -> int:
    if all(snapshot.is_empty for snapshot in snapshots):
        return NOTHING
    return PARTIAL if any(snapshot.missing for snapshot in snapshots) else COMPLETE


def overall(statuses: Sequence[int]) -> int:
    return statuses[0] if len(set(statuses)) == 1 else PARTIAL


def write_files(keeper: OutputGate) -> int:
    """The status of any failure, else 0."""
    return max(map(complain, keeper.write()), default=COMPLETE)


def complain(error: PadbError) -> int:
    remedy = error.remedy[:1].upper() + error.remedy[1:]
    lines = released([f"padbpy: {error.message}", f"  {remedy}"])
    terminal.write(map(terminal.Prose, lines), sys.stderr)
    return error.exit_status


def layout_of(arguments: Namespace) -> Layout:
    return "merged" if arguments.compress else "headers" if arguments.compress_long else "prefix"


def wanted_ranks(texts: list[str] | None) -> tuple[range, ...] | None:
    if texts is None:
        return None
    try:
        ranks = tuple(span for text in texts for span in spans(text))
        if not ranks:
            raise ValueError("it names no rank")
    except ValueError as error:
        raise UsageError(f"-r: {error}", remedy="write it like -r 2 or -r '[0,2-3]'") from None
    return ranks

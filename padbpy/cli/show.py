"""Collecting one job for a `JobMode`, and printing it."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from padbpy import hostlist
from padbpy.cli.output import OutputGate, for_output_files, refuse_page
from padbpy.collect.rounds import Parts
from padbpy.collect.session import Session
from padbpy.errors import UsageError
from padbpy.features.mode import COMPLETE, NOTHING, PARTIAL, JobMode
from padbpy.features.request import Request
from padbpy.model.snapshot import Snapshot
from padbpy.report import document, overview
from padbpy.rmgr import Job, ResourceManager, Settings
from padbpy.text import terminal

_rmgr_log = logging.getLogger("padbpy.debug.rmgr")
_verbose_log = logging.getLogger("padbpy.debug.verbose")
_tdata_log = logging.getLogger("padbpy.debug.tdata")


class Reporter:
    """A mode with the flags that shape it. Making one checks them, before anything is run.

    The methods that take `settings` get those for one job, whose id may have named a step.
    """

    def __init__(self, mode: JobMode, request: Request, *, time: str | None = None) -> None:
        self.mode, self.request = mode, request
        self.gate = OutputGate(request, mode.name, time=time)
        self._hosts = None if request.hosts is None else hostlist.expand(request.hosts)
        if self._hosts == ():
            raise UsageError("--hosts names no host", remedy="write it like --hosts 'v[5-6],v15'")
        self.parts: Parts | None = None
        if mode.collects:
            parts = for_output_files(mode.collects(request), request)
            self.parts = replace(parts, ranks=request.ranks(), hosts_given=bool(self._hosts))
        if not (self.parts and (self.parts.stacks or self.parts.queues)):
            refuse_page(request, mode.flag)

    def show(self, manager: ResourceManager, job: Job, settings: Settings, *, several: bool) -> int:
        """Collect and print a job once. Returns its exit status."""
        job = self.on_given_hosts(job)
        _rmgr_log.debug(f"job {job.id} ({job.rmgr}) is {job.state} on {','.join(job.hosts)}")
        snapshots = self.from_scheduler(manager, job, settings)
        if self.parts and not snapshots:
            with Session(job, manager, settings) as session:
                snapshots = self.mode.look(session, self.parts)
        return self.print(snapshots, several=several)

    def on_given_hosts(self, job: Job) -> Job:
        return replace(job, hosts=self._hosts or job.hosts)

    def from_scheduler(
        self, manager: ResourceManager, job: Job, settings: Settings
    ) -> list[Snapshot]:
        """The scheduler's answer, where that is all that the mode shows of this job."""
        if not self.mode.ask or (self.parts and job.state != "finished"):
            return []
        return [self.mode.ask(manager, job, settings)]

    def print(self, snapshots: list[Snapshot], *, several: bool, legend: bool = True) -> int:
        """Print the launches of one job, through the gate. Returns the exit status."""
        mode, request = self.mode, self.request
        if mode.narrow:
            snapshots = [mode.narrow(snapshot, request) for snapshot in snapshots]
        snapshots = self.gate.release_report(snapshots, several=several)
        if mode.adjust:
            snapshots = [mode.adjust(snapshot, request) for snapshot in snapshots]
        several = several or len(snapshots) > 1
        for snapshot in snapshots:
            self._explain(snapshot)
            if request.json:
                sys.stdout.writelines(self._document(snapshot))
                sys.stdout.flush()
            else:
                self._print_text(snapshot, len(snapshots), several=several, legend=legend)
            if request.json or not mode.self_contained:
                terminal.write(overview.caveats(snapshot), sys.stderr)
        return status_of(snapshots)

    def _explain(self, snapshot: Snapshot) -> None:
        if self.request.verbose or self.request.settings.verbose:
            terminal.write(overview.choices(snapshot), sys.stderr)
        if _verbose_log.isEnabledFor(logging.DEBUG):
            _verbose_log.debug(overview.headline(snapshot, several=True))
        for rank in snapshot.ranks if _tdata_log.isEnabledFor(logging.DEBUG) else ():
            _tdata_log.debug(repr(rank))

    def _print_text(
        self, snapshot: Snapshot, launches: int, *, several: bool, legend: bool
    ) -> None:
        mode = self.mode
        if several and not mode.self_contained:
            terminal.write(overview.job_heading(snapshot, launches=launches), sys.stdout)
        if legend and mode.legend:
            terminal.write(mode.legend(snapshot), sys.stdout)
        terminal.write(mode.view(snapshot, self.request, several), sys.stdout)
        if several and mode.self_contained:
            terminal.write([""], sys.stdout)
        if mode.stderr:
            terminal.write(mode.stderr(snapshot), sys.stderr)

    def _document(self, snapshot: Snapshot) -> Iterator[str]:
        """The snapshot's JSON, with the mode's own keys before its closing brace."""
        last = ""
        for chunk in document.chunks(snapshot):
            yield last
            last = chunk
        more = self.mode.json_keys and self.mode.json_keys(snapshot, self.request)
        yield f"{last.rstrip()[:-1]}, {json.dumps(more)[1:]}\n" if more else last


def status_of(snapshots: Sequence[Snapshot]) -> int:
    if all(snapshot.is_empty for snapshot in snapshots):
        return NOTHING
    return PARTIAL if any(snapshot.missing for snapshot in snapshots) else COMPLETE

"""Running a `JobMode`: which jobs are meant, and showing each, once or under --watch."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Callable

from padbpy import hostlist
from padbpy.cli import output
from padbpy.cli.output import OutputGate, for_output_files, overall, print_error, refuse_page, say
from padbpy.cli.watch import fitted, watch
from padbpy.collect.exits import JobEnded
from padbpy.collect.rounds import Parts
from padbpy.collect.session import Session
from padbpy.config.settings import Settings
from padbpy.errors import NoRanks, PadbError, SchedulerError, UnknownJob, UsageError
from padbpy.features.mode import COMPLETE, NOTHING, PARTIAL, JobMode, Metrics
from padbpy.features.request import Request
from padbpy.managers import Listed, Managers, own_name
from padbpy.model.job import Note
from padbpy.model.snapshot import Snapshot
from padbpy.report import overview
from padbpy.rmgr import Job, ResourceManager
from padbpy.text import terminal

_rmgr_log = logging.getLogger("padbpy.debug.rmgr")
_verbose_log = logging.getLogger("padbpy.debug.verbose")
_tdata_log = logging.getLogger("padbpy.debug.tdata")


class _MetricsGate(OutputGate):
    """Prints the metrics of all that passed it at the end, since each may stand only once."""

    def __init__(self, request: Request, mode: str, metrics: Metrics, time: str | None) -> None:
        super().__init__(request, mode, time=time)
        self._metrics = metrics
        self._found: list[Snapshot | PadbError] = []

    def release_report(self, snapshots: list[Snapshot], *, several: bool) -> list[Snapshot]:
        snapshots = super().release_report(snapshots, several=several)
        self._found += snapshots
        return snapshots

    def problem(self, error: PadbError) -> int:
        self._found.append(error)
        return super().problem(error)

    def run(self, show: Callable[[], int]) -> int:
        status = super().run(show)
        terminal.write(self._metrics(self._found), sys.stdout)
        return status


class Reporter:
    """A mode with the flags that shape it. Making one checks them, before anything is run.

    The methods that take `settings` get those for one job, whose id may have named a step.
    """

    def __init__(self, mode: JobMode, request: Request, *, time: str | None = None) -> None:
        self.mode, self.request = mode, request
        self.gate = (
            _MetricsGate(request, mode.name, mode.metrics, time)
            if request.prometheus and mode.metrics
            else OutputGate(request, mode.name, time=time)
        )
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

    def print(
        self, snapshots: list[Snapshot], *, several: bool, legend: bool = True, jobs: int = 1
    ) -> int:
        """Print the launches of one job, through the gate. Returns the exit status.

        `jobs` is how many share the screen under --watch.
        """
        mode, request = self.mode, self.request
        if mode.narrow:
            snapshots = [mode.narrow(snapshot, request) for snapshot in snapshots]
        snapshots = self.gate.release_report(snapshots, several=several)
        if mode.adjust:
            snapshots = [mode.adjust(snapshot, request) for snapshot in snapshots]
        several = several or len(snapshots) > 1
        for snapshot in snapshots:
            self._explain(snapshot)
            if request.prometheus:
                pass  # the gate prints all the jobs together
            elif request.json:
                sys.stdout.writelines(self._document(snapshot))
                sys.stdout.flush()
            else:
                self._print_text(snapshot, len(snapshots), jobs, several=several, legend=legend)
            if request.json or request.prometheus or not mode.self_contained:
                terminal.write(overview.caveats(snapshot), sys.stderr)
        return _status_of(snapshots)

    def _explain(self, snapshot: Snapshot) -> None:
        if self.request.verbose or self.request.settings.verbose:
            terminal.write(overview.choices(snapshot), sys.stderr)
        if _verbose_log.isEnabledFor(logging.DEBUG):
            _verbose_log.debug(overview.headline(snapshot, several=True))
        for rank in snapshot.ranks if _tdata_log.isEnabledFor(logging.DEBUG) else ():
            _tdata_log.debug(repr(rank))

    def _print_text(
        self, snapshot: Snapshot, launches: int, jobs: int, *, several: bool, legend: bool
    ) -> None:
        mode = self.mode
        if several and not mode.self_contained:
            terminal.write(overview.job_heading(snapshot, launches=launches), sys.stdout)
        if legend and mode.legend:
            terminal.write(mode.legend(snapshot), sys.stdout)
        lines = mode.view(snapshot, self.request, several)
        if several and mode.self_contained:
            lines = chain(lines, [""])
        if self.parts and self.parts.progress:  # the verdict is at the top
            lines = fitted(lines, self.request, shares=jobs * launches)
        terminal.write(lines, sys.stdout)
        if mode.stderr:
            terminal.write(mode.stderr(snapshot), sys.stderr)

    def _document(self, snapshot: Snapshot) -> Iterator[str]:
        """The snapshot's JSON, with the mode's own keys before its closing brace."""
        from padbpy.report import document

        last = ""
        for chunk in document.chunks(snapshot):
            yield last
            last = chunk
        more = self.mode.json_keys and self.mode.json_keys(snapshot, self.request)
        yield f"{last.rstrip()[:-1]}, {json.dumps(more)[1:]}\n" if more else last


def _status_of(snapshots: Sequence[Snapshot]) -> int:
    if all(snapshot.is_empty for snapshot in snapshots):
        return NOTHING
    return PARTIAL if any(snapshot.missing for snapshot in snapshots) else COMPLETE


def own_job(managers: Managers) -> list[Listed]:
    for manager in managers.in_use():
        if job_id := manager.own_job_id():
            return [(manager, job_id)]
    return []


def run(mode: JobMode, request: Request, managers: Managers) -> int:
    reporter = Reporter(mode, request)
    return show_all(_jobs_meant(reporter, managers), reporter, managers)


def _jobs_meant(reporter: Reporter, managers: Managers) -> Sequence[Listed]:
    mode, request = reporter.mode, reporter.request
    unnamed = request.all or request.any
    if mode.defaults_to_own_job and not (request.jobs or unnamed) and (own := own_job(managers)):
        return own
    if bool(request.jobs) == unnamed:
        problem = "give job ids or -a or -A, not both" if request.jobs else "say which job"
        raise UsageError(problem, remedy="give its id, or -a for all yours; --jobs lists them")
    return [(None, job_id) for job_id in request.jobs] or _running_jobs(reporter, managers)


def _running_jobs(reporter: Reporter, managers: Managers) -> Sequence[Listed]:
    """Those that -a or -A means."""
    user = reporter.request.user or own_name()
    jobs = managers.running(user)
    # Metrics must say that there are none, or a monitor would keep those of the last jobs.
    if not jobs and not (reporter.request.prometheus and reporter.request.all):
        raise PadbError(f"{user} has no running jobs", remedy="see --list-rmgrs, or give a job id")
    signals = reporter.parts and reporter.parts.signal is not None
    if signals and any(manager.last_resort for manager, _ in jobs):
        raise UsageError(
            f"--kill needs a pid here, where every process of {user} counts as a job",
            remedy="name the processes to signal",
        )
    if reporter.request.any and len(jobs) > 1:
        ids = " ".join(job_id for _, job_id in jobs[:20])
        raise PadbError(f"{user} has {len(jobs)} running jobs: {ids}", remedy="name one, or use -a")
    return jobs


def show_all(jobs: Sequence[Listed], reporter: Reporter, managers: Managers) -> int:
    """Show each job, once or under --watch, and write the files. Returns the exit status."""
    request, gate = reporter.request, reporter.gate
    output.show_progress()

    def show(known: ResourceManager | None, job_id: str) -> int:
        try:
            return reporter.show(*managers.find(job_id, known), several=len(jobs) > 1)
        except PadbError as error:
            return gate.problem(error)

    if not request.watch:
        return gate.run(lambda: overall([show(*job) for job in jobs] or [COMPLETE]))
    with contextlib.closing(_WatchedJobs(jobs, reporter, managers)) as watched:
        return gate.run(lambda: watch(request, watched.gather, watched.show, watched.keep_alive))


class _WatchedJobs:
    """Each has agents that last from one refresh to the next."""

    def __init__(self, jobs: Sequence[Listed], reporter: Reporter, managers: Managers) -> None:
        self._reporter, self._managers = reporter, managers
        self._jobs: dict[str, _WatchedJob] = {}
        self._statuses: dict[str, int] = {}  # of the jobs that are no longer watched
        self._add(jobs)

    def gather(self) -> bool:
        """Whether there is more to say than that the jobs have ended."""
        for job in self._jobs.values():
            job.gather()
        return any(job.has_news for job in self._jobs.values())

    def show(self, blank: bool) -> int | None:
        """The exit status, once no job is left. `blank`: nothing earlier is in view."""
        request, count = self._reporter.request, len(self._jobs)
        for job_id, job in list(self._jobs.items()):
            job.show(jobs=count, blank=blank)
            blank = False
            if job.status is not None:
                self._statuses[job_id] = job.status
                self._jobs.pop(job_id).close()
        if request.all:  # which takes in the jobs that have started since
            with contextlib.suppress(PadbError):
                self._add(self._managers.running(request.user or own_name()))
        self._reporter.gate.write_files()
        return None if self._jobs else overall(list(self._statuses.values()))

    def keep_alive(self) -> None:
        for job in self._jobs.values():
            if job.session:
                job.session.keep_alive()

    def close(self) -> None:
        for job in self._jobs.values():
            job.close()

    def _add(self, jobs: Sequence[Listed]) -> None:
        for known, job_id in jobs:
            if job_id in self._jobs or job_id in self._statuses:
                continue
            try:
                found = self._managers.find(job_id, known)
                self._jobs[job_id] = _WatchedJob(self._reporter, *found)
            except PadbError as error:
                self._statuses[job_id] = print_error(error)


class _WatchedJob:
    def __init__(
        self, reporter: Reporter, manager: ResourceManager, job: Job, settings: Settings
    ) -> None:
        self._manager, self._job, self._reporter, self._settings = manager, job, reporter, settings
        self._looked = False
        self._seen: list[Snapshot] | PadbError = []
        self.session: Session | None = None
        self.status: int | None = None  # once there is no more to see

    def gather(self) -> None:
        first, self._looked = not self._looked, True
        self._seen = []
        try:
            if not first and self._has_ended():
                self._seen = final = self._final_report()
                self.status = _status_of(final) if final else COMPLETE
            else:
                self._seen = self._look()
                self.status = COMPLETE if self._job.state == "finished" else None
        except JobEnded:
            pass  # the next refresh says so, and the screen keeps the last one
        except (NoRanks, SchedulerError) as error:
            self._seen = error
        except PadbError as error:
            self._seen = error
            # A later launch may have the rank that this one lacks.
            self.status = None if isinstance(error, UsageError) and not first else error.exit_status

    @property
    def has_news(self) -> bool:
        return bool(self._seen)

    def show(self, *, jobs: int, blank: bool) -> None:
        seen, self._seen, reporter, several = self._seen, [], self._reporter, jobs > 1
        if not isinstance(seen, PadbError):
            reporter.print(seen, several=several, legend=blank, jobs=jobs)
            if self.status is not None:
                say(f"job {self._job.id} has ended")
        elif self.status is not None:
            print_error(seen)
        elif reporter.request.json and reporter.parts:
            empty = Snapshot(self._job, None, reporter.parts.parts, notes=(Note(seen.message),))
            reporter.print([empty], several=several)
        else:
            say(seen.message)

    def close(self) -> None:
        if self.session:
            self.session.close()
            self.session = None

    def _has_ended(self) -> bool:
        try:
            self._job = self._manager.job(self._job.id)
        except UnknownJob:
            return True
        return self._job.state == "finished"

    def _final_report(self) -> list[Snapshot]:
        with contextlib.suppress(PadbError):
            if self._job.state == "finished":
                return self._reporter.from_scheduler(self._manager, self._job, self._settings)
        return []

    def _look(self) -> list[Snapshot]:
        reporter = self._reporter
        job = reporter.on_given_hosts(self._job)
        snapshots = reporter.from_scheduler(self._manager, job, self._settings)
        if snapshots or not reporter.parts:
            return snapshots
        if job.state == "pending":
            self.close()
            raise NoRanks(f"job {job.id} is pending", remedy="wait for it to start")
        self.session = self.session or Session(job, self._manager, self._settings)
        self.session.update(job)
        return reporter.mode.look(self.session, reporter.parts)

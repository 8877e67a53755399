"""Jobs under --watch, each with agents that last from one refresh to the next."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from padbpy.cli.output import overall, print_error, say
from padbpy.cli.show import Reporter, status_of
from padbpy.collect.session import Session
from padbpy.config.settings import Settings
from padbpy.errors import NoRanks, PadbError, SchedulerError, UnknownJob, UsageError
from padbpy.features.mode import COMPLETE
from padbpy.managers import Listed, Managers, for_step, own_name
from padbpy.model.snapshot import Note, Snapshot
from padbpy.rmgr import Job, ResourceManager


class WatchedJobs:
    def __init__(self, jobs: Sequence[Listed], reporter: Reporter, managers: Managers) -> None:
        self._reporter, self._managers = reporter, managers
        self._jobs: dict[str, _WatchedJob] = {}
        self._statuses: dict[str, int] = {}  # of the jobs that are no longer watched
        self._add(jobs)

    def gather(self) -> None:
        for job in self._jobs.values():
            job.gather()

    def show(self, blank: bool) -> int | None:
        """The exit status, once no job is left. `blank`: nothing earlier is in view."""
        request, several = self._reporter.request, len(self._jobs) > 1
        for job_id, job in list(self._jobs.items()):
            job.show(several=several, blank=blank)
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
                manager, job = (known, known.job(job_id)) if known else self._managers.find(job_id)
            except PadbError as error:
                self._statuses[job_id] = print_error(error)
                continue
            settings = for_step(self._reporter.request.settings, job, job_id)
            self._jobs[job_id] = _WatchedJob(manager, job, self._reporter, settings)


class _WatchedJob:
    def __init__(
        self, manager: ResourceManager, job: Job, reporter: Reporter, settings: Settings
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
                self.status = status_of(final) if final else COMPLETE
            else:
                self._seen = self._look()
                self.status = COMPLETE if self._job.state == "finished" else None
        except (NoRanks, SchedulerError) as error:
            self._seen = error
        except PadbError as error:
            self._seen = error
            # A later launch may have the rank that this one lacks.
            self.status = None if isinstance(error, UsageError) and not first else error.exit_status

    def show(self, *, several: bool, blank: bool) -> None:
        seen, self._seen, reporter = self._seen, [], self._reporter
        if not isinstance(seen, PadbError):
            reporter.print(seen, several=several, legend=blank)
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

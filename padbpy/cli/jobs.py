"""Running a `JobMode`: which jobs are meant, and showing each, once or under --watch."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from padbpy.cli import streams
from padbpy.cli.output import overall, print_error, say
from padbpy.cli.show import Reporter, status_of
from padbpy.cli.watch import watch
from padbpy.collect.session import Session
from padbpy.config.settings import Settings
from padbpy.errors import NoRanks, PadbError, SchedulerError, UnknownJob, UsageError
from padbpy.features.mode import COMPLETE, JobMode
from padbpy.features.request import Request
from padbpy.managers import Listed, Managers, for_step, own_name
from padbpy.model.job import Note
from padbpy.model.snapshot import Snapshot
from padbpy.rmgr import Job, ResourceManager

# By manager: the variable with the job's id, and for an array's element, the variables with the
# array's id and the index, and how the two are written.
_VARIABLES = {
    "slurm": ("SLURM_JOB_ID", ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "{}_{}")),
    "pbs": ("PBS_JOBID", None),
    "lsf": ("LSB_JOBID", ("LSB_JOBID", "LSB_JOBINDEX", "{}[{}]")),
    "gridengine": ("JOB_ID", ("JOB_ID", "SGE_TASK_ID", "{}.{}")),
    "flux": ("FLUX_JOB_ID", None),
}


def own_job(managers: Managers) -> list[Listed]:
    for manager in managers.in_use():
        if job_id := _id_under(manager):
            return [(manager, job_id)]
    return []


def _id_under(manager: ResourceManager) -> str | None:
    variable, element = _VARIABLES.get(manager.name, (manager.job_variable, None))
    job_id = os.environ.get(variable) if variable else None
    if job_id and element:
        array, index = (os.environ.get(name, "") for name in element[:2])
        # Outside an array, LSF gives the index 0 and Grid Engine gives "undefined".
        if array and index.isdecimal() and (manager.name, index) != ("lsf", "0"):
            return element[2].format(array, index)
    return job_id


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
    if not jobs:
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
    streams.show_progress()

    def show(known: ResourceManager | None, job_id: str) -> int:
        try:
            manager, job = managers.lookup(known, job_id)
            settings = for_step(request.settings, manager, job_id)
            return reporter.show(manager, job, settings, several=len(jobs) > 1)
        except PadbError as error:
            return gate.problem(error)

    if not request.watch:
        return gate.run(lambda: overall([show(*job) for job in jobs]))
    with contextlib.closing(_WatchedJobs(jobs, reporter, managers)) as watched:
        return gate.run(lambda: watch(request, watched.gather, watched.show, watched.keep_alive))


class _WatchedJobs:
    """Each has agents that last from one refresh to the next."""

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
                manager, job = self._managers.lookup(known, job_id)
            except PadbError as error:
                self._statuses[job_id] = print_error(error)
                continue
            settings = for_step(self._reporter.request.settings, manager, job_id)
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

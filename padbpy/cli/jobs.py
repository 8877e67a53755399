"""Running a `JobMode`: which jobs are meant, and showing each."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing

from padbpy.cli import streams
from padbpy.cli.output import overall
from padbpy.cli.show import Reporter
from padbpy.cli.watch import watch
from padbpy.cli.watched_jobs import WatchedJobs
from padbpy.errors import PadbError, UsageError
from padbpy.features.mode import JobMode
from padbpy.features.request import Request
from padbpy.managers import Listed, Managers, for_step, own_name
from padbpy.rmgr import ResourceManager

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
            manager, job = (known, known.job(job_id)) if known else managers.find(job_id)
            settings = for_step(request.settings, job, job_id)
            return reporter.show(manager, job, settings, several=len(jobs) > 1)
        except PadbError as error:
            return gate.problem(error)

    if not request.watch:
        return gate.run(lambda: overall([show(*job) for job in jobs]))
    with closing(WatchedJobs(jobs, reporter, managers)) as watched:
        return gate.run(lambda: watch(request, watched.gather, watched.show, watched.keep_alive))

"""The modes that look at jobs: which jobs are meant, and showing each."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from padbpy.cli import modes
from padbpy.cli.output import OutputGate
from padbpy.cli.show import Showing, complain, overall
from padbpy.cli.watch import watch
from padbpy.errors import PadbError, UsageError
from padbpy.managers import Listed, Managers, for_step, own_name
from padbpy.rmgr import ResourceManager
from padbpy.text import terminal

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


def show(arguments: Namespace, keeper: OutputGate, managers: Managers) -> int:
    if keeper.paths and not modes.named(arguments):
        arguments.full_report = True
    showing = Showing(modes.chosen(arguments, keeper.settings), arguments, keeper)
    return _show_all(_meant(arguments, managers), showing, arguments, keeper, managers)


def demonstrate(arguments: Namespace, keeper: OutputGate) -> int:
    from padbpy.cli import demo

    if not modes.named(arguments):
        arguments.full_report = True
    keeper.settings = replace(keeper.settings, rmgr="mpirun", launch_mode=("local",))
    showing = Showing(modes.chosen(arguments, keeper.settings), arguments, keeper)
    terminal.write([f"Starting {demo.RANKS} MPI ranks, one of which has a wrong tag."], sys.stderr)
    with demo.hung_job() as pid:
        return _show_all([(None, str(pid))], showing, arguments, keeper, Managers(keeper.settings))


def _meant(arguments: Namespace, managers: Managers) -> Sequence[Listed]:
    listed, user = arguments.all or arguments.any, arguments.user or own_name()
    if arguments.usage and not (arguments.jobs or listed) and (own := own_job(managers)):
        return own
    if bool(arguments.jobs) == listed:
        problem = "give job ids or -a or -A, not both" if arguments.jobs else "say which job"
        raise UsageError(problem, remedy="give its id, or -a for all yours; --jobs lists them")
    jobs = [(None, job_id) for job_id in arguments.jobs] or managers.running(user)
    if not jobs:
        raise PadbError(f"{user} has no running jobs", remedy="see --list-rmgrs, or give a job id")
    if arguments.kill and any(known and known.last_resort for known, _ in jobs):
        raise UsageError(
            f"--kill needs a pid here, where every process of {user} counts as a job",
            remedy="name the processes to signal",
        )
    if arguments.any and len(jobs) > 1:
        ids = " ".join(job_id for _, job_id in jobs[:20])
        raise PadbError(f"{user} has {len(jobs)} running jobs: {ids}", remedy="name one, or use -a")
    return jobs


def _show_all(
    jobs: Sequence[Listed],
    showing: Showing,
    arguments: Namespace,
    keeper: OutputGate,
    managers: Managers,
) -> int:
    settings = keeper.settings
    if arguments.watch:
        from padbpy.cli.watched_jobs import WatchedJobs

        relist = partial(managers.running, arguments.user or own_name()) if arguments.all else None
        with closing(WatchedJobs(jobs, showing, settings, managers, relist)) as subject:
            return watch(subject, keeper, as_json=arguments.json)
    statuses = []
    for known, job_id in jobs:
        try:
            manager, job = (known, known.job(job_id)) if known else managers.find(job_id)
            its = for_step(settings, job, job_id)
            statuses.append(showing.show(manager, job, its, several=len(jobs) > 1))
        except PadbError as error:
            keeper.problem(error)
            statuses.append(complain(error))
    return overall(statuses)

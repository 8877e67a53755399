"""The job that padbpy itself runs in."""

from __future__ import annotations

import os

from padbpy.cli.managers import Listed, Managers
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

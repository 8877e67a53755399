"""What Slurm knows of a task that has lost its variables, as under `apptainer --cleanenv`.

The name of a task's cgroup will not do: before Slurm 24.05 it may hold the number on the node.
"""

from __future__ import annotations

import logging
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable

from padbpy.agent.ranks.processes import Process

_SECONDS = 3
_TASK = re.compile(r"^(\d+) +\S+ +\S+ +\d+ +(\d+) *$", re.MULTILINE)  # its pid and global id


def restore_variables(processes: Iterable[Process], path: str) -> None:
    """Give tasks the variables that place them. scontrol asks the node's own slurmstepd."""
    bare = defaultdict(list)
    for process in processes:
        if (step := process.slurm_step) and process.environ is not None:
            bare[step].append((process.pid, process.environ))
    for (job, step_id), tasks in bare.items():
        numbers = dict(_TASK.findall(_listpids(f"{job}.{step_id}", path)))
        for pid, environ in tasks:
            if number := numbers.get(str(pid)):
                environ.update(SLURM_JOB_ID=job, SLURM_STEP_ID=step_id, SLURM_PROCID=number)


def _listpids(step: str, path: str) -> str:
    command = [shutil.which("scontrol", path=path) or "scontrol", "listpids", step]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        logging.getLogger(__name__).debug("listing the tasks of %s", step, exc_info=True)
        return ""
    return done.stdout.decode(errors="replace")

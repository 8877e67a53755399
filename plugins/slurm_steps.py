"""Finding the job step that one srun process started."""

from __future__ import annotations

import os
import re
from typing import Callable

from padbpy.rmgr import Output


def step_of(pid: int, ask: Callable[..., Output]) -> tuple[str, str] | None:
    """The ids of its job and step; None if it is not srun, or has no step yet."""
    import psutil

    try:
        srun = psutil.Process(pid)
        if srun.name() != "srun":
            return None
        argv, environ, session = " ".join(srun.cmdline()), srun.environ(), os.getsid(pid)
    except (psutil.Error, OSError):
        return None
    jobs = re.findall(r" --jobid[= ](\d+)", argv)[:1]
    jobs += filter(str.isdecimal, [environ.get("SLURM_JOB_ID") or environ.get("SLURM_JOBID", "")])
    if not jobs:  # it makes an allocation of its own, which Slurm files under its session
        columns = "JobID:|,AllocSID:|"
        rows = ask("squeue", "-h", "-a", "-u", str(os.getuid()), "-t", "R", "-O", columns).stdout
        jobs = re.findall(rf"^(\d+)\|{session}\|", rows, re.M)
    for job in jobs:
        if step := own_step(ask("scontrol", "show", "step", job).stdout, os.uname().nodename, pid):
            return job, step
    return None


def own_step(text: str, host: str, pid: int) -> str | None:
    """From `scontrol show step`, the one step that Slurm says this process runs."""
    steps = set()
    for record in re.split(r"^(?=StepId=)", text, flags=re.M):
        step = re.match(r"StepId=[\d_+]+\.(\d+)", record)
        sruns = re.findall(r"^\s+SrunHost:Pid=([^.:\s]+)\S*:(\d+)\s*$", record, re.M)
        if step and sruns[-1:] == [(host.partition(".")[0], str(pid))]:
            steps.add(step[1])
    return steps.pop() if len(steps) == 1 else None

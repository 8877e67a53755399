"""srun: the commands that put a task on a job's nodes, and the step that one started."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence

from padbpy import hostlist
from padbpy.rmgr import RemoteCommand, Settings

from .client import Client, Config
from .records import SlurmJob

# What a client needs to find its cluster and prove who it is.
_NEEDED = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_SOCKET")
_FIRST_WITH_NO_VNI = (23, 2, 1)


def srun_commands(
    record: SlurmJob, hosts: Sequence[str], settings: Settings, site: Config
) -> list[RemoteCommand]:
    """On Slingshot a step with a VNI takes one of a node's few network slots from the job."""
    patience = settings.connect_timeout
    if site.known and not site.has("SwitchType", "slingshot"):
        return [_srun(record, hosts, patience)]
    if not site.known or site.version >= _FIRST_WITH_NO_VNI:  # other switch plugins ignore it
        return [_srun(record, hosts, patience, "--network=no_vni")]
    # Older versions refuse that option, but by default give no VNI to a step on one node.
    if site.has("SwitchParameters", "_vni") or len(hosts) > settings.fanout:
        return []
    return [_srun(record, [host], patience) for host in hosts]


def _srun(record: SlurmJob, hosts: Sequence[str], patience: float, *options: str) -> RemoteCommand:
    # srun refuses a component's own id, and refuses the first one's without --het-group.
    allocation = (
        (f"--jobid={record.raw_id}",)
        if record.offset is None
        else (f"--jobid={record.parent}", f"--het-group={record.offset}")
    )
    argv = (
        "srun",
        *allocation,
        "--job-name=padbpy",
        f"--nodes={len(hosts)}",
        f"--ntasks={len(hosts)}",
        "--ntasks-per-node=1",
        f"--nodelist={hostlist.compress(hosts, suffixes=False)}",
        # The job's own steps hold all of its CPUs, memory and GPUs.
        "--overlap",
        "--mem=0",
        "--gres=none",
        *options,
        # Otherwise srun retries for ever while it cannot create the step.
        f"--immediate={math.ceil(patience)}",
        # The rest undo defaults that a site may have set in slurm.conf or the job inherited.
        "--mpi=none",
        "--kill-on-bad-exit=0",
        "--no-kill",
        "--wait=0",
        "--chdir=/",
        "--input=all",
        "--export=ALL",
        "--quiet",
    )
    # Inside an allocation, SLURM_NTASKS, SLURM_MEM_PER_NODE and the like act as flags.
    environ = {
        name: value
        for name, value in os.environ.items()
        if name in _NEEDED or not name.startswith(("SLURM_", "SLURMD_", "SRUN_"))
    }
    return RemoteCommand(tuple(hosts), argv, environ, "SLURMD_NODENAME")


def step_of(
    client: Client, pid: int, argv: str, environ: dict[str, str], session: int
) -> tuple[str, str] | None:
    """The ids of an srun's job and step; None if it has no step yet."""
    jobs = re.findall(r" --jobid[= ](\d+)", argv)[:1]
    jobs += filter(str.isdecimal, [environ.get("SLURM_JOB_ID") or environ.get("SLURM_JOBID", "")])
    if not jobs:  # it makes an allocation of its own, which Slurm files under its session
        columns = "JobID:|,AllocSID:|"
        rows = client.ask(
            "squeue", "-h", "-a", "-u", str(os.getuid()), "-t", "R", "-O", columns
        ).stdout
        jobs = re.findall(rf"^(\d+)\|{session}\|", rows, re.M)
    for job in jobs:
        if step := own_step(
            client.ask("scontrol", "show", "step", job).stdout, os.uname().nodename, pid
        ):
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

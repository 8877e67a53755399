"""The srun command that puts one task on each of some of a running job's nodes."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from padbpy import hostlist
from padbpy.rmgr import RemoteCommand

from .slurm_records import Record

# What a client needs to find its cluster and prove who it is.
_NEEDED = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_SOCKET")


def srun_command(record: Record, hosts: Sequence[str], patience: float) -> RemoteCommand:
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

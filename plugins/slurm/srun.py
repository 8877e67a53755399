"""Job steps: starting one on a job's nodes, whether memory has room for it, and finding one."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Callable

from padbpy import hostlist, lazy
from padbpy.errors import PadbError
from padbpy.protocol.memory import MemoryRules, PolledLimit
from padbpy.rmgr import RemoteCommand, Settings

from .client import Client, Config
from .records import SlurmJob, size

# What a client needs to find its cluster and prove who it is.
_NEEDED = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_SOCKET")
_FIRST_WITH_NO_VNI = (23, 2, 1)

_MB = 1 << 20
_ROOM_FOR_A_STEP = 16 * _MB  # Slurm's count also leaves out a few MB of the kernel's
_ROOM_FOR_AN_AGENT = 64 * _MB
_ROOM_FOR_GDB = 256 * _MB
_COLUMNS = "NTasks,Nodelist,MaxRSS,MaxRSSNode,TRESUsageInTot"
_SIZE = r"(\d+(?:\.\d+)?[KMGTP]?)"
_ROW = lazy.pattern(
    rf"^([1-9]\d*)\|([^|]+)\|{_SIZE}\|([^|]*)\|(?:[^|]*,)?mem={_SIZE}", re.MULTILINE
)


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
        running = ("-h", "-a", "-u", str(os.getuid()), "-t", "R")
        rows = client.ask("squeue", *running, "-O", "JobID:|,AllocSID:|").stdout
        jobs = re.findall(rf"^(\d+)\|{session}\|", rows, re.M)
    for job in jobs:
        steps = client.ask("scontrol", "show", "step", job).stdout
        if step := own_step(steps, os.uname().nodename, pid):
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


def memory_rules(
    site: Config, client: Client, records: Sequence[SlurmJob], details: Callable[[], str]
) -> MemoryRules:
    """`client` is for sstat, and `details` runs `scontrol -d show job`."""
    adopts = site.has("PrologFlags", "Contain")  # which pam_slurm_adopt needs
    polls = site.has("JobAcctGatherParams", "OverMemoryKill") or site.has("MemLimitEnforce", "yes")
    if not (polls or site.has("TaskPlugin", "cgroup")):
        return MemoryRules(adopts_logins=adopts)
    from .allotment import read_allotment

    full, tight, polled = set(), set(), {}
    local = client.is_local(site)
    for record in records:
        sstat = ("sstat", "-anP", "--noconvert", "-j", record.raw_id, "-o", _COLUMNS)
        average, most = read_sstat(client.try_ask(*sstat).stdout if local else "")
        for host, share in read_allotment(details(), [record]).shares.items():
            if not (limit := share.memory_bytes):
                continue
            if limit - most[host] < _ROOM_FOR_GDB or (polls and not most):
                tight.add(host)
            if polls:  # the count that Slurm goes by, and no cgroup can correct it on the node
                polled[host] = PolledLimit(record.raw_id, limit)
                if limit - most[host] < _ROOM_FOR_AN_AGENT:
                    full.add(host)
            elif _counts_only_what_is_held(site) and 0 <= limit - average[host] < _ROOM_FOR_A_STEP:
                full.add(host)
    return MemoryRules(frozenset(full), frozenset(tight), adopts, polled)


def read_sstat(text: str) -> tuple[Counter[str], Counter[str]]:
    """The bytes in use on each host: if each step is spread evenly, and at the likely worst.

    sstat gives only a step's present total, and the peak and node of its largest task.
    """
    average: Counter[str] = Counter()
    most: Counter[str] = Counter()
    for row in _ROW.finditer(text):
        tasks, peak, total = int(row[1]), size(row[3]) or 0, size(row[5]) or 0
        with contextlib.suppress(PadbError):
            hosts = hostlist.expand(row[2])
            heaviest = min(total, peak + (math.ceil(tasks / len(hosts)) - 1) * total // tasks)
            for host in hosts:
                average[host] += total // len(hosts)
                worst = heaviest if host == row[4] else min(heaviest, total - heaviest)
                most[host] += max(worst, total // len(hosts))
    return average, most


def _counts_only_what_is_held(site: Config) -> bool:
    """jobacct_gather/linux counts shared pages many times, and cgroup v2 now has the page cache."""
    return (
        site.has("ConstrainRAMSpace", "yes")
        and site.has("AllowedRAMSpace", "100.0")
        and site.has("JobAcctGatherType", "cgroup")
        and (site.has("CgroupPlugin", "v1") or site.has("JobAcctGatherParams", "no_file_cache"))
    )

"""How near a running job is to its memory limit, as far as Slurm can say without a new step."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from collections.abc import Sequence

from padbpy import hostlist
from padbpy.errors import PadbError
from padbpy.protocol.memory import MemoryRules, PolledLimit

from .client import Client, Config
from .records import SlurmJob, size

_MB = 1 << 20
_ROOM_FOR_A_STEP = 16 * _MB  # Slurm's count also leaves out a few MB of the kernel's
_ROOM_FOR_AN_AGENT = 64 * _MB
_ROOM_FOR_GDB = 256 * _MB
_COLUMNS = "NTasks,Nodelist,MaxRSS,MaxRSSNode,TRESUsageInTot"
_SIZE = r"(\d+(?:\.\d+)?[KMGTP]?)"
_ROW = re.compile(rf"^([1-9]\d*)\|([^|]+)\|{_SIZE}\|([^|]*)\|(?:[^|]*,)?mem={_SIZE}", re.MULTILINE)


def memory_rules(
    site: Config, client: Client, records: Sequence[SlurmJob], details: str
) -> MemoryRules:
    """`client` is for sstat, and `details` is from `scontrol -d show job`."""
    adopts = site.has("PrologFlags", "Contain")  # which pam_slurm_adopt needs
    polls = site.has("JobAcctGatherParams", "OverMemoryKill") or site.has("MemLimitEnforce", "yes")
    if not (polls or site.has("TaskPlugin", "cgroup")):
        return MemoryRules(adopts_logins=adopts)
    from .allotment import read_allotment

    full, tight, polled = set(), set(), {}
    for record in records:
        average, most = read_sstat(_sstat(client, record))
        for host, share in read_allotment(details, [record]).shares.items():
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


def _sstat(client: Client, record: SlurmJob) -> str:
    with contextlib.suppress(PadbError):
        return client.ask(
            "sstat", "-anP", "--noconvert", "-j", record.raw_id, "-o", _COLUMNS
        ).stdout
    return ""

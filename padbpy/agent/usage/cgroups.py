"""Finding the job's cgroups, and reading what the kernel has counted in them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from padbpy.agent.linux import procfs
from padbpy.agent.linux.limits import MB, table
from padbpy.agent.linux.procfs import Cgroup, Hierarchies
from padbpy.agent.usage.processes import Resident
from padbpy.model.usage import Source

_NO_LIMIT = 1 << 60  # cgroup v1 writes nearly 2**63 for none
_MOST_OUTSIDE = 0.1
_SLACK = 8 * MB  # one agent is not quite as large as the last, and the kernel counts in batches


class Memory(NamedTuple):
    needed: int  # what the kernel cannot drop: anonymous and shared memory
    cache: int
    charged: int  # both, and the kernel's own
    peak: int | None  # of `charged`
    limit: int | None
    oom_kills: int | None


class JobCgroups(NamedTuple):
    """The job in one hierarchy."""

    cgroups: list[Cgroup]  # several where components of a heterogeneous job share the node
    outside: set[int]  # the job's processes that are in none of them
    own_steps: list[Cgroup]  # those just below that hold padbpy and nothing of the job
    own_pids: set[int]  # padbpy's other processes within them

    @property
    def source(self) -> Source:
        return "cgroup v1" if self.cgroups[0].v1 else "cgroup v2"


def locate(
    hierarchies: Hierarchies,
    controller: str,
    patterns: Sequence[str],
    members: Collection[int],
    own: Collection[int],
) -> JobCgroups | None:
    """None unless the job has a cgroup to itself in which this controller counts."""
    if not patterns:
        return None
    every = {pid: hierarchies.of(pid, controller) for pid in (*members, *own)}
    jobs = _job_cgroups(chain.from_iterable(every.values()), controller, patterns)
    if not jobs:
        return None
    below = {pid: _step(jobs, some) for pid, some in every.items()}
    used = {below[pid] for pid in members}
    # Only Slurm gives each agent a cgroup. Its extern step is shared with the user's logins.
    steps = {
        step
        for step in map(below.get, own)
        if step and step not in used and re.search(r"/step_\d+$", step.path)
    }
    return JobCgroups(
        jobs,
        {pid for pid in members if every[pid] and not below[pid]},
        sorted(steps),
        {pid for pid in own if below[pid] and below[pid] not in steps},
    )


def _job_cgroups(
    cgroups: Iterable[Cgroup], controller: str, patterns: Sequence[str]
) -> list[Cgroup]:
    """The job's cgroups above these, in the first hierarchy in which the controller counts."""
    found = dict.fromkeys(filter(None, (_of_job(c, patterns) for c in dict.fromkeys(cgroups))))
    read = memory if controller == "memory" else cpu_seconds
    readable = [cgroup for cgroup in found if read(cgroup) is not None]
    return [cgroup for cgroup in readable if cgroup.mount == readable[0].mount]


def cpu_seconds(cgroup: Cgroup) -> float | None:
    with contextlib.suppress(OSError, ValueError, LookupError):
        if cgroup.v1:
            return int(procfs.read(f"{cgroup.folder}/cpuacct.usage")) / 1e9
        return table(f"{cgroup.folder}/cpu.stat")["usage_usec"] / 1e6
    return None


def memory(cgroup: Cgroup) -> Memory | None:
    with contextlib.suppress(OSError, ValueError, LookupError):
        return (_memory_v1 if cgroup.v1 else _memory_v2)(cgroup.folder)
    return None


def _summed(parts: Iterable[Memory | None]) -> Memory | None:
    parts = list(parts)
    known = [part for part in parts if part]
    if not known or len(known) < len(parts):
        return None
    needed, cache, charged, *rest = zip(*known)
    peak, limit, kills = (None if None in column else sum(column) for column in rest)
    return Memory(sum(needed), sum(cache), sum(charged), peak, limit, kills)


def _memory_v1(folder: str) -> Memory:
    stat = table(f"{folder}/memory.stat")
    # Shared memory counts as cache. Old kernels do not single it out, but list it as anonymous.
    listed = stat.get("total_active_anon", 0) + stat.get("total_inactive_anon", 0)
    shared = stat.get("total_shmem", max(0, listed - stat["total_rss"]))
    limit = _number(f"{folder}/memory.limit_in_bytes")
    return Memory(
        stat["total_rss"] + shared,
        max(0, stat["total_cache"] - shared),
        int(procfs.read(f"{folder}/memory.usage_in_bytes")),
        _number(f"{folder}/memory.max_usage_in_bytes"),
        limit if limit and limit < _NO_LIMIT else None,
        _kills_v1(folder),
    )


def _kills_v1(folder: str) -> int | None:
    """A kill counts only in the victim's own cgroup, which goes with its step. So 0 is unknown."""
    kills = 0
    for below, _, _ in os.walk(folder):
        with contextlib.suppress(OSError, ValueError, LookupError):
            kills += table(f"{below}/memory.oom_control")["oom_kill"]
    return kills or None


def _memory_v2(folder: str) -> Memory:
    stat, kills = table(f"{folder}/memory.stat"), None
    with contextlib.suppress(OSError, ValueError, LookupError):
        kills = table(f"{folder}/memory.events")["oom_kill"]
    return Memory(
        stat["anon"] + stat.get("shmem", 0),
        max(0, stat["file"] - stat.get("shmem", 0)),
        int(procfs.read(f"{folder}/memory.current")),
        _number(f"{folder}/memory.peak"),  # from Linux 5.19
        _number(f"{folder}/memory.max"),  # which is "max" for none
        kills,
    )


def _number(path: str) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return int(procfs.read(path))
    return None


def _of_job(cgroup: Cgroup, patterns: Sequence[str]) -> Cgroup | None:
    """The highest ancestor that is the job's. A mount that starts below that has only a part."""
    for level in cgroup.lineage():
        if any(re.search(pattern, level.path) for pattern in patterns):
            above = level.path.rpartition("/")[0]
            return None if any(re.search(pattern, above) for pattern in patterns) else level
    return None


def _step(jobs: list[Cgroup], cgroups: list[Cgroup]) -> Cgroup | None:
    """The child of the job's cgroup that leads to one of these, or else the job's, if it is one."""
    for job in jobs:
        for cgroup in filter(job.holds, cgroups):
            return cgroup.lineage()[: len(job.lineage()) + 1][-1]
    return None


class CpuTimes(NamedTuple):
    """CPU seconds, by the cgroup's folder."""

    job: dict[str, float]
    own: dict[str, float]

    @classmethod
    def read(cls, place: JobCgroups) -> CpuTimes:
        job, own = (
            {cgroup.folder: used for cgroup in some if (used := cpu_seconds(cgroup)) is not None}
            for some in (place.cgroups, place.own_steps)
        )
        return cls(job, own)

    @property
    def total(self) -> float:
        return sum(self.job.values()) - sum(self.own.values())

    def since(self, earlier: CpuTimes) -> float | None:
        if not self.job or self.job.keys() != earlier.job.keys():
            return None
        own = sum(used - earlier.own.get(folder, 0) for folder, used in self.own.items())
        return sum(self.job.values()) - sum(earlier.job.values()) - own


def covers_job(place: JobCgroups, amounts: Mapping[int, int]) -> bool:
    """Processes that were started over ssh are the job's, yet in none of its cgroups."""
    outside = sum(amounts.get(pid, 0) for pid in place.outside)
    return outside <= _MOST_OUTSIDE * sum(amounts.values())


def job_memory(place: JobCgroups, own: Mapping[int, Resident]) -> Memory | None:
    """What the cgroups count, less padbpy's own steps and its processes `own`."""
    whole = _summed(map(memory, place.cgroups))
    if whole is None:
        return None
    steps = list(filter(None, map(memory, place.own_steps)))
    loose = sum(own[pid].anonymous for pid in place.own_pids if pid in own)
    needed = max(0, whole.needed - loose - sum(step.needed for step in steps))
    cache = max(0, whole.cache - sum(step.cache for step in steps))
    ours = loose + sum(step.peak or step.charged for step in steps)
    charged = max(0, whole.charged - loose - sum(step.charged for step in steps))
    peak = whole.peak
    # A job that is at its peak has had that raised by padbpy's arrival. An older peak stands.
    if peak is not None and peak <= charged + ours + _SLACK:
        peak = max(needed, peak - ours)
    return Memory(needed, cache, charged, peak, whole.limit, whole.oom_kills)

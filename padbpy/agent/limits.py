"""Staying within the job's memory: under srun, what the agent and gdb use counts against it."""

from __future__ import annotations

import contextlib
import resource
from collections.abc import Iterator

from padbpy.agent import procfs
from padbpy.agent.cgroups import Hierarchies

MB = 1 << 20
# The limit, the use and the key in memory.stat of the page cache that can be dropped.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_V2 = ("memory.max", "memory.current", "inactive_file")


def yield_to_the_job() -> None:
    """Be the kernel's first choice to kill. Children inherit this."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def headroom(proc: str = "/proc") -> int | None:
    """The bytes that this process can take before its cgroups, or the node, run out."""
    rooms = [_room(folder, files) for folder, files in memory_cgroups("self", proc)]
    with contextlib.suppress(OSError, KeyError):
        rooms.append(table(f"{proc}/meminfo")["MemAvailable:"] * 1024)
    return min((room for room in rooms if room is not None), default=None)


def cap(pid: int, more: int) -> None:
    """Let a process take `more` bytes beyond what it has, not counting mapped files."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        limit = int(procfs.status(pid)["VmData"].split()[0]) * 1024 + more
        _, hard = resource.prlimit(pid, resource.RLIMIT_DATA)
        resource.prlimit(pid, resource.RLIMIT_DATA, (limit, hard))


def memory_cgroups(pid: int | str, proc: str) -> Iterator[tuple[str, tuple[str, str, str]]]:
    """The folders of a process's memory cgroup and its ancestors, and their files' names."""
    for own in Hierarchies(proc).of(pid, "memory"):
        for cgroup in own.lineage():  # an ancestor's limit binds too
            yield cgroup.folder, _V1 if cgroup.v1 else _V2


def _room(folder: str, files: tuple[str, str, str]) -> int | None:
    try:
        limit, used = (int(procfs.read(f"{folder}/{name}")) for name in files[:2])
        return max(0, limit - used + table(f"{folder}/memory.stat").get(files[2], 0))
    except (OSError, ValueError):  # cgroup v2 writes "max" for no limit
        return None


def table(path: str) -> dict[str, int]:
    rows = (line.split() for line in procfs.read(path).decode().splitlines())
    return {row[0]: int(row[1]) for row in rows}

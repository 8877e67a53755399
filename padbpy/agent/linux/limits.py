"""Staying within the job's memory: what padbpy uses in a job's cgroup counts against it."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Callable

from padbpy.agent.linux import procfs
from padbpy.agent.linux.procfs import Hierarchies

if TYPE_CHECKING:
    from padbpy.protocol.memory import PolledLimit

MB = 1 << 20
RESERVE = 32 * MB  # padbpy gives way to a job that has less room than this
ROOM_TO_START = 2 * RESERVE
# The files with the limit and the use, and the keys in memory.stat of what can be reclaimed.
V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file|total_inactive_file")
V2 = ("memory.max", "memory.current", "active_file|inactive_file|slab_reclaimable")
V2_THROTTLED = ("memory.high", *V2[1:])  # above which the kernel slows the whole cgroup to a crawl
_V1_WITH_SWAP = ("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes", V1[2])
_UNLIMITED = 1 << 62
_FASTEST_GROWTH = 2000 * MB * (os.cpu_count() or 1)  # a second, with every core touching new pages
_SECONDS_TO_LEAVE = 0.05
_LISTING_SECONDS = 0.5  # listing all of /proc costs far more than reading a few sizes

_polled: list[Callable[[], int]] = []
_leave: Callable[[], object] | None = None


def be_killed_first() -> None:
    """Be the kernel's first choice when memory runs out. Children inherit this."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def yield_to_the_job() -> None:
    """For a process that stays beside the job: it is killed first, and leaves no core file."""
    be_killed_first()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def headroom(proc: str = "/proc") -> int | None:
    """The bytes that this process can take before it meets a limit, or the node runs out."""
    return _least([*_gauges(proc), *_polled])


def has_room(wanted: int) -> bool:
    room = headroom()
    return room is None or room >= wanted


def leave_when_short(leave: Callable[[], object]) -> None:
    """Call `leave` before the job needs this process's memory: now, or later from a thread.

    Being killed first is not enough, as Slurm then marks the step OUT_OF_MEMORY.
    """
    global _leave
    _leave = leave
    _guard(partial(_least, _gauges("/proc")))


def heed(limit: PolledLimit) -> bool:
    """Also keep within a limit that no cgroup shows. False if it does not count this process."""
    if not is_polled() and os.getpid() in (gauge := _SlurmGauge(limit)).pids:
        _polled.append(gauge.room)
        _guard(gauge.room)
    return is_polled()


def is_polled() -> bool:
    return bool(_polled)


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
            yield cgroup.folder, V1 if cgroup.v1 else V2


def table(path: str) -> dict[str, int]:
    """A cgroup's file of names and numbers."""
    rows = (line.split() for line in procfs.read(path).decode().splitlines())
    return {row[0]: int(row[1]) for row in rows}


def _least(gauges: list[Callable[[], int]]) -> int | None:
    rooms = []
    for gauge in gauges:
        with contextlib.suppress(OSError, ValueError):
            rooms.append(gauge())
    return max(0, min(rooms)) if rooms else None


def _guard(gauge: Callable[[], int | None]) -> None:
    def watch(room: int, leave: Callable[[], object]) -> None:
        rate = 0.0
        while room >= RESERVE + max(0, rate) * _SECONDS_TO_LEAVE:
            before, start = room, time.monotonic()
            time.sleep(min(1, max(0.01, (room - RESERVE) / _FASTEST_GROWTH)))
            room = before if (now := gauge()) is None else now
            rate = (before - room) / (time.monotonic() - start)
        leave()

    if _leave is None or (room := gauge()) is None:
        return
    if room < RESERVE:
        _leave()
    else:
        threading.Thread(target=watch, args=(room, _leave), daemon=True).start()


@cache
def _gauges(proc: str) -> list[Callable[[], int]]:
    """One for the node, and one for each limit that is lower than all those above it."""
    gauges: list[Callable[[], int]] = [partial(_available, proc)]
    lowest: dict[str, int] = {}
    for folder, files in memory_cgroups("self", proc):
        for kind in (V1, _V1_WITH_SWAP) if files is V1 else (V2, V2_THROTTLED):
            with contextlib.suppress(OSError, ValueError):  # cgroup v2 writes "max" for no limit
                limit = int(procfs.read(f"{folder}/{kind[0]}"))
                if limit < lowest.get(kind[0], _UNLIMITED):
                    lowest[kind[0]] = limit
                    gauges.append(partial(_room, folder, kind))
    return gauges


def _available(proc: str) -> int:
    rest = procfs.read(f"{proc}/meminfo").partition(b"MemAvailable:")[2]
    return int(rest.partition(b"kB")[0]) * 1024


def _room(folder: str, files: tuple[str, str, str]) -> int:
    limit, used = (int(procfs.read(f"{folder}/{name}")) for name in files[:2])
    stat = procfs.read(f"{folder}/memory.stat").decode()
    return limit - used + sum(map(int, re.findall(rf"\n(?:{files[2]}) (\d+)", "\n" + stat)))


class _SlurmGauge:
    """The room under a limit that slurmstepd enforces by summing its processes' sizes."""

    def __init__(self, limit: PolledLimit) -> None:
        self._title, self._limit = f"slurmstepd: [{limit.job}.", limit.size
        self._adopted = any("/step_extern" in path for _, path in procfs.cgroups("self"))
        self._list()

    def room(self) -> int:
        if time.monotonic() - self._listed > _LISTING_SECONDS:
            self._list()
        pages = 0
        for pid in self.pids:
            with contextlib.suppress(OSError, IndexError):
                pages += int(procfs.read(f"/proc/{pid}/statm").split()[1])
        return self._limit - pages * resource.getpagesize()

    def _list(self) -> None:
        stats, children = procfs.every_stat(), defaultdict(list)
        for pid, stat in stats.items():
            children[stat.parent].append(pid)
        found = [os.getpid()] if self._adopted else []
        for pid in [pid for pid, stat in stats.items() if stat.name == "slurmstepd"]:
            with contextlib.suppress(OSError):
                if " ".join(procfs.words(f"/proc/{pid}/cmdline")).startswith(self._title):
                    found += children[pid]
        for pid in found:
            found += children.pop(pid, ())
        self.pids, self._listed = set(found), time.monotonic()

"""The node's processes at one moment: their CPU time and memory, and the CPUs that they want."""

from __future__ import annotations

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from padbpy.agent.linux import procfs, timeout
from padbpy.agent.ranks.environment import environ_of
from padbpy.agent.ranks.processes import Process, is_padbpy
from padbpy.model.ranges import fold, unfold
from padbpy.model.usage import Crowd

TICKS = os.sysconf("SC_CLK_TCK")
# Reading smaps_rollup walks the page tables, and a process that calls mmap meanwhile must wait.
_LARGEST_WALKED = 4 << 30
_WALKING_SECONDS = 2
Thread = tuple[int, int]  # pid and tid
_CROWDED = 1.5  # threads for each CPU


class Sample:
    """Every process's CPU time at one moment."""

    def __init__(self, table: dict[int, procfs.Stat], when: float) -> None:
        self.table, self.time = table, when
        self._children = defaultdict(list)
        for pid, stat in table.items():
            self._children[stat.parent].append(pid)

    @classmethod
    def take(cls) -> Sample:
        began, table = time.monotonic(), procfs.every_stat()
        return cls(table, (began + time.monotonic()) / 2)

    def ticks(self, pid: int) -> int:
        """Its own, and those of the children that it has waited for."""
        return self.table[pid].ticks + self.table[pid].reaped_ticks

    def families(self, roots: Iterable[int], without: Collection[int] = ()) -> set[int]:
        """The roots that live, and their descendants, stopping short of `without`."""
        found: set[int] = set()
        pending = [pid for pid in roots if pid in self.table]
        while pending:
            pid = pending.pop()
            if pid not in found and pid not in without:
                found.add(pid)
                pending += self._children.get(pid, ())
        return found

    def survivors(self, earlier: Sample, pids: Iterable[int]) -> set[int]:
        """Those of an earlier sample's processes that live on."""
        both = (pid for pid in pids if pid in self.table and pid in earlier.table)
        return {pid for pid in both if self.table[pid].started == earlier.table[pid].started}

    def ticks_since(self, earlier: Sample, pids: Collection[int]) -> dict[int, int]:
        """What each has used since, with those of its children that have ended meanwhile."""
        old = self.survivors(earlier, earlier.table)
        # A child's whole time passes to its parent when it ends, the part before the window too.
        counted: dict[int, int] = defaultdict(int)
        for pid in earlier.table.keys() - old:
            heir = next((above for above in earlier.ancestors(pid) if above in old), 0)
            counted[heir] += earlier.ticks(pid)
        used = {pid: self.ticks(pid) for pid in pids}
        for pid in old.intersection(pids):
            now, then = self.table[pid], earlier.table[pid]
            reaped = now.reaped_ticks - then.reaped_ticks - counted[pid]
            used[pid] = now.ticks - then.ticks + max(0, reaped)
        return used

    def ancestors(self, pid: int) -> Iterator[int]:
        seen = {pid}
        while (pid := self.table[pid].parent) in self.table and pid not in seen:
            seen.add(pid)
            yield pid


def padbpy_pids(
    sample: Sample, members: Collection[int], root: int | None, deadline: float
) -> set[int]:
    """Every padbpy and agent here, with the srun, ssh and the like that they have started."""
    suspects = [
        pid
        for pid, stat in sample.table.items()
        if pid not in members and stat.name.startswith(("padb", "python", "pypy"))
    ]
    read = timeout.by_key(_process, suspects, deadline, patience=0.5)
    found = [p for p in read.values() if isinstance(p, Process) and is_padbpy(p)]
    # Under --run and --demo, the job itself is padbpy's child.
    parents = {p.pid for p in found if not any(w.startswith("--ru") for w in p.argv)}
    helpers = sample.families({*parents, os.getpid()}, without=() if root is None else (root,))
    return helpers | {p.pid for p in found}


def _process(pid: int) -> Process:
    process = Process(pid, procfs.stat(pid), argv=procfs.words(f"/proc/{pid}/cmdline"))
    process.environ, process.exe = environ_of(pid), procfs.executable(pid)
    return process


class Resident(NamedTuple):
    """A process's resident memory, in bytes."""

    now: int
    peak: int
    anonymous: int
    shared: int  # shared memory, but not mapped files


def resident_sizes(pids: Iterable[int], deadline: float) -> dict[int, Resident]:
    """Those that have ended are left out."""
    read = timeout.by_key(_resident, pids, deadline, patience=1)
    return {pid: size for pid, size in read.items() if isinstance(size, Resident)}


def total_memory(processes: Mapping[int, Resident], deadline: float) -> int:
    """Their anonymous and shared memory, with a page that several have counted once."""
    small = [pid for pid, size in processes.items() if size.now <= _LARGEST_WALKED]
    small.sort(key=lambda pid: -processes[pid].now)
    deadline = min(deadline, time.monotonic() + _WALKING_SECONDS)
    read = timeout.by_key(_proportional, small if len(processes) > 1 else (), deadline, patience=1)
    shares = {pid: share for pid, share in read.items() if isinstance(share, int)}
    rest = [size for pid, size in processes.items() if pid not in shares]
    # Ranks on a node mostly map the same segments.
    shared = max((size.shared for size in rest), default=0)
    return sum(shares.values()) + sum(size.anonymous for size in rest) + shared


def _resident(pid: int) -> Resident:
    sizes = _sizes(f"/proc/{procfs.living_thread(pid)}/status")
    now = sizes[b"VmRSS:"]
    # Linux before 4.5 does not divide the resident set up.
    anonymous, shared = sizes.get(b"RssAnon:", now), sizes.get(b"RssShmem:", 0)
    return Resident(now, max(now, sizes[b"VmHWM:"]), anonymous, shared)


def _proportional(pid: int) -> int:
    sizes = _sizes(f"/proc/{procfs.living_thread(pid)}/smaps_rollup")
    return sizes[b"Pss:"] - sizes.get(b"Pss_File:", 0)


def _sizes(path: str) -> dict[bytes, int]:
    rows = (line.split() for line in procfs.read(path).split(b"\n") if line.endswith(b" kB"))
    return {row[0]: int(row[1]) * 1024 for row in rows if len(row) == 3 and row[1].isdigit()}


def runnable(sample: Sample, pids: Collection[int], deadline: float) -> set[Thread]:
    found = {(pid, pid) for pid in pids if sample.table[pid].state == "R"}
    threaded = [pid for pid in pids if sample.table[pid].threads > 1]
    for threads in timeout.each(_runnable, threaded, patience=1, deadline=deadline):
        found.update(() if isinstance(threads, Exception) else threads)
    return found


def cpu_ids(tid: int) -> str | None:
    return fold(sorted(_allowed(tid))) or None


def crowds(running: Collection[Thread], ranks: Iterable[int]) -> tuple[Crowd, ...]:
    """Ranks that are bound to the same single CPU count even while they sleep."""
    machine = os.cpu_count() or 1
    by_cpus: dict[frozenset[int], list[int]] = defaultdict(list)
    for pid, tid in {*running, *((pid, pid) for pid in ranks)}:
        allowed = _allowed(tid)
        if allowed and ((pid, tid) in running or len(allowed) == 1 < machine):
            by_cpus[allowed].append(pid)
    found = (
        Crowd(fold(sorted(cpus)), len(cpus), len(pids), tuple(sorted({*pids})), len(cpus) < machine)
        for cpus, pids in by_cpus.items()
        if len(pids) >= _CROWDED * len(cpus)
    )
    return tuple(sorted(found, key=lambda crowd: (-crowd.threads / crowd.cpus, crowd.pids)))


def threads_per_core() -> int:
    with contextlib.suppress(OSError, ValueError):
        siblings = procfs.read("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list")
        return len(list(unfold(siblings.decode()))) or 1
    return 1


def _allowed(tid: int) -> frozenset[int]:
    with contextlib.suppress(OSError):
        return frozenset(os.sched_getaffinity(tid))
    return frozenset()


def _runnable(pid: int) -> list[Thread]:
    found = []
    for tid in procfs.threads(pid):
        with contextlib.suppress(OSError):
            found += [(pid, tid)] if procfs.stat(pid, tid).state == "R" else []
    return found

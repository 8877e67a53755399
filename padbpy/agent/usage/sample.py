"""The node's processes at one moment: whose they are, and their CPU time."""

from __future__ import annotations

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from padbpy.agent import bounded, procfs
from padbpy.agent.ranks.processes import Process
from padbpy.agent.ranks.roles import is_padbpy

TICKS = os.sysconf("SC_CLK_TCK")


class Times(NamedTuple):
    name: str
    state: str
    parent: int
    threads: int
    started: int
    own: int  # ticks
    reaped: int  # the ticks of the children that it has waited for

    @property
    def ticks(self) -> int:
        return self.own + self.reaped


class Sample:
    def __init__(self, table: dict[int, Times], moment: float) -> None:
        self.table, self.moment = table, moment
        self._children = defaultdict(list)
        for pid, times in table.items():
            self._children[times.parent].append(pid)

    @classmethod
    def take(cls) -> Sample:
        table, began = {}, time.monotonic()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError, IndexError):
                table[pid] = _times(pid)
        return cls(table, (began + time.monotonic()) / 2)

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

    def still(self, earlier: Sample, pids: Iterable[int]) -> set[int]:
        """Those of an earlier sample's processes that live on."""
        both = (pid for pid in pids if pid in self.table and pid in earlier.table)
        return {pid for pid in both if self.table[pid].started == earlier.table[pid].started}

    def ticks_since(self, earlier: Sample, pids: Collection[int]) -> dict[int, int]:
        """What each has used since, with those of its children that have ended meanwhile."""
        old = self.still(earlier, earlier.table)
        # A child's whole time passes to its parent when it ends, the part before the window too.
        counted: dict[int, int] = defaultdict(int)
        for pid in earlier.table.keys() - old:
            heir = next((above for above in earlier.ancestors(pid) if above in old), 0)
            counted[heir] += earlier.table[pid].ticks
        used = {}
        for pid in pids:
            now = self.table[pid]
            if pid in old:
                then = earlier.table[pid]
                used[pid] = now.own - then.own + max(0, now.reaped - then.reaped - counted[pid])
            else:
                used[pid] = now.ticks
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
        for pid, times in sample.table.items()
        if pid not in members and times.name.startswith(("padb", "python", "pypy"))
    ]
    read = bounded.by_key(_process, suspects, deadline, patience=0.5)
    found = [one for one in read.values() if isinstance(one, Process) and is_padbpy(one)]
    # Under --run and --demo, the job itself is padbpy's child.
    parents = {one.pid for one in found if not any(w.startswith("--ru") for w in one.argv)}
    helpers = sample.families({*parents, os.getpid()}, without=() if root is None else (root,))
    return helpers | {one.pid for one in found}


def _process(pid: int) -> Process:
    process = Process(pid, procfs.stat(pid), argv=procfs.words(f"/proc/{pid}/cmdline"))
    pairs = (word.partition("=") for word in procfs.words(f"/proc/{pid}/environ"))
    process.environ = {name: value for name, _, value in pairs}
    process.exe = procfs.executable(pid)
    return process


def _times(pid: int) -> Times:
    head, _, tail = procfs.read(f"/proc/{pid}/stat").rpartition(b") ")
    fields = tail.split()
    parent, threads, started = int(fields[1]), int(fields[17]), int(fields[19])
    own, reaped = int(fields[11]) + int(fields[12]), int(fields[13]) + int(fields[14])
    name = os.fsdecode(head.partition(b"(")[2])
    return Times(name, fields[0].decode(), parent, threads, started, own, reaped)

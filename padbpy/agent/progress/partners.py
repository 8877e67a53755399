"""The other processes that a blocked thread depends on: children, pipes' ends, holders of locks."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.capture import syscalls
from padbpy.agent.linux import procfs
from padbpy.agent.progress import threads

_MOST = 256  # for one thread
_ON_SEVERAL = ("poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait")
_LOCK = re.compile(r"(\d+): +(-> +)?\S+ +\S+ +\S+ +(-?\d+) ")


class Partners(NamedTuple):
    direct: tuple[int, ...]  # what it is known to wait for
    own: tuple[int, ...]  # those of them, and of their descendants, that the rank started
    others: tuple[int, ...]  # any more whose work could end the wait
    meters: dict[int, dict[int, threads.Meter]]  # by pid and tid


class Neighbourhood:
    """The node's processes, read at most once and only if some rank waits."""

    def __init__(self, ranks: Mapping[int, int]) -> None:
        self._ranks = ranks  # by pid

    def partners(self, pid: int, tid: int, sleep: syscalls.Sleep) -> Partners:
        family, direct = self._descendants(pid), []
        if sleep.syscall in ("wait4", "waitid"):
            direct = [child for child in self._children[pid] if child in family]
            direct = [child for child in direct if child in sleep.arguments[:2]] or direct
        elif sleep.syscall in _ON_SEVERAL and family:
            pipes = [f"/proc/{pid}/fd/{number}" for number in _pipes(pid)]
            sharing = {one for pipe in pipes for one in self._sharing_pipe(pid, pipe)}
            direct = [one for one in family if one in sharing]
        elif sleep.syscall in ("flock", "fcntl"):
            direct = _lock_holders(pid)
        elif sleep.syscall in ("read", "readv", "write", "writev"):
            direct = self._sharing_pipe(pid, f"/proc/{pid}/task/{tid}/fd/{sleep.arguments[0]}")
        near = [
            p for one in direct if one not in self._ranks for p in (one, *self._descendants(one))
        ]
        own = [one for one in near if one in family][:_MOST]
        others = [one for one in near or family if one not in own and one not in self._ranks]
        meters = {one: threads.meters(one) for one in (*own, *others[:_MOST])}
        return Partners(tuple(direct), tuple(own), tuple(others[:_MOST]), meters)

    def lively_descendant(self, pid: int) -> int | None:
        """One that could act before the rank does, as a worker that awaits its orders cannot."""
        for one in self._descendants(pid):
            meters = threads.meters(one).items()
            if not all(_awaits_family(one, tid, meter) for tid, meter in meters):
                return one
        return None

    def name(self, pid: int) -> str:
        if pid in self._ranks:
            return f"rank {self._ranks[pid]}"
        return f"{self._stats[pid].name} (pid {pid})" if pid in self._stats else f"pid {pid}"

    @cached_property
    def _stats(self) -> dict[int, procfs.Stat]:
        stats = procfs.every_stat()
        return {pid: one for pid, one in stats.items() if one.state != "Z" or one.threads > 1}

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        children = defaultdict(list)
        for pid, one in self._stats.items():
            children[one.parent].append(pid)
        return children

    @cached_property
    def _files(self) -> dict[str, set[int]]:
        users = defaultdict(set)
        for pid in self._stats:
            with contextlib.suppress(OSError):
                for file in procfs.descriptors(pid).values():
                    users[file].add(pid)
        return users

    def _descendants(self, pid: int) -> list[int]:
        found = list(self._children[pid])
        for one in found:
            found += self._children[one] if len(found) < _MOST else ()
        return found

    def _sharing_pipe(self, pid: int, descriptor: str) -> list[int]:
        try:
            file = os.readlink(descriptor)
            if not stat.S_ISFIFO(os.stat(descriptor).st_mode):
                return []
        except OSError:
            return []
        above = set()  # a launcher passes on the job's input and output
        while pid in self._stats and pid not in above:
            above.add(pid)
            pid = self._stats[pid].parent
        return sorted(self._files[file] - above)


def at_work(partners: Partners) -> int | None:
    """One that has run since it was found, or is a child that sleeps for a set time."""
    for pid in (*reversed(partners.own), *partners.others):
        before, now = partners.meters[pid], threads.meters(pid)
        uses = [threads.between(before[tid], now[tid]) for tid in now if tid in before]
        if any(use.seconds > 0.02 or use.states == "RR" for use in uses):
            return pid
        stirred = now.keys() != before.keys() or not all(u.dormant or "T" in u.states for u in uses)
        timed = any(
            use.states[-1] == "S" and use.sleep and threads.is_timed(use.sleep) for use in uses
        )
        if pid in partners.own and (stirred or timed):
            return pid
    return None


def _awaits_family(pid: int, tid: int, meter: threads.Meter) -> bool:
    sleep = meter.sleep
    if meter.state != "S" or sleep is None or threads.is_timed(sleep):
        return False
    if sleep.syscall in ("read", "readv"):
        wait = syscalls.wait_of(pid, tid, sleep, None)
        return bool(wait and wait.file and wait.file.startswith("pipe:"))
    return sleep.syscall in ("futex", "wait4", "waitid")


def _pipes(pid: int) -> list[int]:
    """Those beyond standard input and output, which every child shares."""
    try:
        files = procfs.descriptors(pid)
    except OSError:
        return []
    return [number for number, file in files.items() if number > 2 and file.startswith("pipe:")]


def _lock_holders(pid: int) -> list[int]:
    try:
        locks = _LOCK.findall(procfs.read("/proc/locks").decode())
    except OSError:
        return []
    wanted = {number for number, waits, owner in locks if waits and int(owner) == pid}
    return [int(o) for number, waits, o in locks if number in wanted and not waits and int(o) > 0]

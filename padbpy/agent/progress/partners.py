"""The processes that a rank may be waiting for: its children, pipes' ends and holders of locks."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.capture import syscalls
from padbpy.agent.linux import procfs
from padbpy.agent.progress import descriptors, idioms, scripts, threads
from padbpy.agent.progress.descriptors import Descriptor
from padbpy.agent.progress.sockets import Sockets
from padbpy.agent.progress.threads import ProcCounters, Usage

_MOST_PARTNERS = 256  # for one thread
_FOR_A_SIGNAL = ("pause", "rt_sigsuspend", "rt_sigtimedwait")
_FUTEX_PRIVATE = 128
_SHM_MANAGER = "torch_shm_manag"
_LOCK = r"(\d+): +(-> +)?\S+ +\S+ +\S+ +(-?\d+) "


class Partners(NamedTuple):
    """The pids whose work could end a thread's wait: children, pipes' ends, holders of locks."""

    direct: tuple[int, ...]  # what it is known to wait for
    own: tuple[int, ...]  # those of them, and of their descendants, that the rank started
    others: tuple[int, ...]
    counters: dict[int, dict[int, ProcCounters]]  # by pid and tid, when they were found

    def at_work(self) -> int | None:
        """One that has run since it was found. For the rank's own, any sign of life will do."""
        for pid in (*reversed(self.own), *self.others):
            before, now = self.counters[pid], threads.read_counters(pid)
            usages = threads.usage_between(before, now).values()
            if any(usage.seconds > 0.02 or usage.states == "RR" for usage in usages):
                return pid
            if pid in self.direct and any(usage.wakes > 1 for usage in usages):
                return pid
            if pid in self.own and (now.keys() != before.keys() or any(map(_is_alive, usages))):
                return pid
        return None


class NodeProcesses:
    """The node's processes, read at most once and only if some rank waits."""

    def __init__(self, ranks: Mapping[int, int]) -> None:
        self._ranks = ranks  # by pid
        self._idle: set[int] = set()
        self.sockets = Sockets()

    def partners(self, pid: int, sleep: syscalls.Sleep) -> Partners:
        """Other ranks may be among the direct ones only: the verdict judges them itself."""
        family = self.descendants(pid)
        direct = self.awaited(pid, sleep)
        roots = [root for root in direct if root not in self._ranks]
        near = [member for root in roots for member in (root, *self.descendants(root))]
        own = [member for member in near if member in family][:_MOST_PARTNERS]
        idle = set(filter(self.is_idle_server, own))  # their naps are no sign of life
        direct, own = ([p for p in pids if p not in idle] for pids in (direct, own))
        others = [p for p in near or family if p not in own and p not in self._ranks][
            :_MOST_PARTNERS
        ]
        counters = {partner: threads.read_counters(partner) for partner in (*own, *others)}
        return Partners(tuple(direct), tuple(own), tuple(others), counters)

    def lively_descendant(self, pid: int) -> int | None:
        """One that could act before the rank does, as a worker that awaits its orders cannot."""
        for child in self.descendants(pid):
            counters = threads.read_counters(child).items()
            parked = all(_awaits_family(child, tid, now) for tid, now in counters)
            if not (parked or self.is_idle_server(child)):
                return child
        return None

    def is_idle_server(self, pid: int) -> bool:
        """Whether a library started it to serve the program, and it was seen with no task."""
        row = self._stats.get(pid)
        if pid in self._idle or not row or row.state not in "SR":
            return pid in self._idle
        if row.name == _SHM_MANAGER or _awaits_task(pid):
            self._idle.add(pid)
        return pid in self._idle

    def awaited(self, pid: int, sleep: syscalls.Sleep) -> list[int]:
        """The processes that a system call waits for."""
        if sleep.syscall in ("wait4", "waitid"):
            children, depth = self._children[pid], len(procfs.ids(pid))
            named = (c for c in children if procfs.ids(c)[:depth][-1] in sleep.arguments[:2])
            return list(named) or children
        if sleep.syscall in ("flock", "fcntl"):
            return _lock_holders(pid)
        family, ones = self.descendants(pid), descriptors.awaited(pid, sleep)
        if len(ones) == 1 and not ones[0].is_socket:
            return self.other_ends(ones[0])
        # A server has other clients, and a poll other causes, so here only the family counts.
        ends = {end for one in (ones if family else ()) for end in self.other_ends(one)}
        return [member for member in family if member in ends]

    def ends_of_chains(self, pid: int, sleep: syscalls.Sleep) -> list[int]:
        """The descendants at which a rank's wait ends, below any shell, the likeliest first.

        Of those that sleep at one place, as a pool's idle workers do, only one is given.
        """
        family = set(self.descendants(pid))
        reached = [other for other in self.awaited(pid, sleep) if other in family]
        sleeps, ends = {}, []
        for member in reached:
            sleeps[member] = threads.sleep_of(member, member)
            further = self._awaited_within(member, sleeps[member], family)
            reached += [other for other in further if other not in reached]
            ends += [] if further else [member]
        alike = defaultdict(list)
        for end in ends or reached[-1:]:  # they may wait for each other
            its = sleeps[end]
            alike[(its.syscall, its.arguments[:1], its.sp) if its else end].append(end)
        firsts = [members[0] for members in sorted(alike.values(), key=len)]
        return sorted(firsts, key=lambda end: self._awaits_orders(end, sleeps[end], pid))

    def users_of_other_end(self, one: Descriptor) -> list[int]:
        """Of a pipe or a socket, as far as their descriptors can be read."""
        if one.is_socket:
            found = self.sockets.of(one)
            users = self._files[found.other_end] if found and found.other_end else []
        else:
            users = self._files[one.file] if one.is_pipe else []
        return sorted(
            {p for p, n in users if descriptors.is_open_for(p, n, writing=not one.writing)}
        )

    def users_of_file(self, names: Collection[str], file: os.stat_result) -> list[tuple[int, int]]:
        """The pid and number of each descriptor that leads to it, under one of these names."""
        found = []
        for path in [path for path in self._files if os.path.basename(path) in names]:
            for pid, number in self._files[path]:
                with contextlib.suppress(OSError):
                    if os.path.samestat(os.stat(f"/proc/{pid}/fd/{number}"), file):
                        found.append((pid, number))
        return found

    def eldest_first(self, pids: Iterable[int]) -> list[int]:
        """Those that live."""
        return sorted(self._stats.keys() & pids, key=lambda pid: (self._stats[pid].started, pid))

    def other_ends(self, one: Descriptor) -> list[int]:
        """Less the process itself, and the launchers that pass on the job's input and output."""
        above, pid = {one.pid}, one.pid
        while pid in self._stats and (pid := self._stats[pid].parent) not in above:
            above.add(pid)
        ranks = self._ranks.keys() - {one.pid}
        return [user for user in self.users_of_other_end(one) if user in ranks or user not in above]

    def descendants(self, pid: int) -> list[int]:
        found = list(self._children[pid])
        for child in found:
            found += self._children[child] if len(found) < _MOST_PARTNERS else ()
        return found

    def is_rank(self, pid: int) -> bool:
        return pid in self._ranks

    def is_stopped(self, pid: int) -> bool:
        return pid in self._stats and self._stats[pid].state == "T"

    def foremost(self, pids: Sequence[int], waiter: int) -> str | None:
        """The name of one of those that a process waits for. The user knows a rank best."""
        first = min(pids, key=lambda pid: (pid == waiter, pid not in self._ranks), default=None)
        return None if first is None else "itself" if first == waiter else self.name(first)

    def name(self, pid: int) -> str:
        # Each program of a script's pipeline is rank 0 of a launch of its own.
        if pid in self._ranks and list(self._ranks.values()).count(self._ranks[pid]) == 1:
            return f"rank {self._ranks[pid]}"
        return f"{self._stats[pid].name} (pid {pid})" if pid in self._stats else f"pid {pid}"

    @cached_property
    def _stats(self) -> dict[int, procfs.Stat]:
        stats = procfs.every_stat()
        return {pid: row for pid, row in stats.items() if row.state != "Z" or row.threads > 1}

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        children = defaultdict(list)
        for pid, row in self._stats.items():
            children[row.parent].append(pid)
        return children

    @cached_property
    def _files(self) -> dict[str, list[tuple[int, int]]]:
        """The pid and number of each descriptor, by what it leads to."""
        users = defaultdict(list)
        for pid in self._stats:
            with contextlib.suppress(OSError):
                for number, file in procfs.descriptors(pid).items():
                    users[file].append((pid, number))
        return users

    def _awaited_within(
        self, pid: int, sleep: syscalls.Sleep | None, family: set[int]
    ) -> list[int]:
        """A shell or `timeout` may wait for its child by waiting for SIGCHLD."""
        if sleep is None or sleep.syscall in _FOR_A_SIGNAL:
            return [] if self.is_stopped(pid) else self._children[pid]
        return [other for other in self.awaited(pid, sleep) if other in family]

    def _awaits_orders(self, pid: int, sleep: syscalls.Sleep | None, rank: int) -> bool:
        """Whether it reads from the rank, or may be queueing with other workers to do so."""
        if sleep and sleep.syscall == "futex":
            return not sleep.arguments[1] & _FUTEX_PRIVATE
        ones = descriptors.awaited(pid, sleep) if sleep else ()
        return any(not one.writing and rank in self.users_of_other_end(one) for one in ones)


def _is_alive(usage: Usage) -> bool:
    """Whether a thread has stirred, or sleeps for a set time."""
    timed = usage.states[-1] == "S" and usage.sleep and threads.is_timed(usage.sleep)
    return bool(timed) or not (usage.dormant or "T" in usage.states)


def _awaits_family(pid: int, tid: int, counters: ProcCounters) -> bool:
    """Whether a child's thread waits for something that only the rank or its children give."""
    sleep = counters.sleep
    if counters.state != "S" or sleep is None or threads.is_timed(sleep):
        return False
    if sleep.syscall in ("read", "readv"):
        wait = syscalls.wait_of(pid, tid, sleep, None)
        return bool(wait and wait.file and wait.file.startswith("pipe:"))
    return sleep.syscall in ("futex", "wait4", "waitid")


def _awaits_task(pid: int) -> bool:
    kinds = {tid: idioms.kind_of(frames) for tid, frames in scripts.stacks_of(pid).items()}
    if "compiler" in kinds.values():
        main = threads.read_counters(pid).get(pid)
        return bool(main and _awaits_family(pid, pid, main))
    return kinds.get(pid) in ("worker", "server")


def holds_lock(pid: int) -> bool:
    """On a file, for which another process may be waiting."""
    return any(int(owner) == pid and not waits for _, waits, owner in _locks())


def _locks() -> list[tuple[str, str, str]]:
    try:
        return re.findall(_LOCK, procfs.read("/proc/locks").decode())
    except OSError:
        return []


def _lock_holders(pid: int) -> list[int]:
    locks = _locks()
    wanted = {number for number, waits, owner in locks if waits and int(owner) == pid}
    return [int(o) for number, waits, o in locks if number in wanted and not waits and int(o) > 0]

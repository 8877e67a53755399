"""This host's processes, as jobs."""

from __future__ import annotations

import contextlib
import os
import pwd
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from padbpy import hostlist
from padbpy.agent.linux import procfs
from padbpy.errors import UnknownJob, UsageError
from padbpy.rmgr import Job, daemon_hosts

if TYPE_CHECKING:
    from .process_table import ProcessTable


class Processes:
    """A pid that is given as text is a job id, and raises `UnknownJob` if it names no process."""

    def __init__(self, rmgr: str, launchers: Collection[str]) -> None:
        self._rmgr = rmgr
        self._launchers = set(launchers) - {"srun"}  # whose ranks are not its descendants

    @cached_property
    def table(self) -> ProcessTable:
        from .process_table import ProcessTable

        return ProcessTable(self._is_named)

    def job(self, pid: str, hosts: tuple[str, ...]) -> Job:
        number = _pid(pid)
        try:
            stat, uid = procfs.stat(number), int(procfs.status(number)["Uid"].split()[0])
        except OSError:
            raise _no_process(pid) from None
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - stat.started / os.sysconf("SC_CLK_TCK")
        return Job(
            id=str(number),
            rmgr=self._rmgr,
            state="finished" if stat.dead else "running",
            owner=_user(uid),
            hosts=hosts,
            name=_name(stat, _argv(number)),
            elapsed_seconds=max(0, int(age)),
        )

    def launched(self, pid: str) -> Job:
        """The job of a launcher."""
        job = self.job(pid, self._hosts_of(_pid(pid)))
        return job if self._is_named(int(pid)) else self.table.as_torch_job(job)

    def is_launcher(self, pid: str) -> bool:
        return self._is_named(_pid(pid)) or self.table.starts_torch_ranks(int(pid))

    def command_of(self, pid: int, name: str) -> tuple[str, dict[str, str], int] | None:
        """The command line, environment and session of a process, if it has that name."""
        with contextlib.suppress(OSError):
            if procfs.stat(pid).name == name:
                return " ".join(_argv(pid)), _environ(pid), os.getsid(pid)
        return None

    def _hosts_of(self, launcher: int) -> tuple[str, ...]:
        """The hosts that can be told from here. Agents find any that daemons started in turn."""
        remote: list[str] = []
        local = False
        for pid, stat in _descendants(launcher):
            with contextlib.suppress(OSError, UsageError):
                if argv := _argv(pid):  # or else it has exited
                    listed = daemon_hosts(argv, _environ(pid) if stat.name == "srun" else {})
                    remote += hostlist.expand(listed or "")
                    local = local or (not listed and not stat.name.startswith(("mpiexec", "ssh")))
        here = [os.uname().nodename] if local or not remote else []
        return tuple(dict.fromkeys(here + remote))

    def _is_named(self, pid: int) -> bool:
        argv = _argv(pid)
        try:
            names = {_name(procfs.stat(pid), argv), *map(os.path.basename, argv[:1])}
        except OSError:
            return False
        # Distributions add a suffix: mpirun.openmpi.
        names |= {name.partition(".")[0] for name in names}
        return bool(argv) and not names.isdisjoint(self._launchers)


def _descendants(top: int) -> Iterator[tuple[int, procfs.Stat]]:
    stats, children = procfs.every_stat(), defaultdict(list)
    for pid, stat in stats.items():
        children[stat.parent].append(pid)
    found = children.pop(top, [])
    for pid in found:  # which grows
        yield pid, stats[pid]
        found += children.pop(pid, ())


def _argv(pid: int) -> list[str]:
    """Empty if it has exited. A title that a process has written is split at its spaces."""
    try:
        words = procfs.words(f"/proc/{pid}/cmdline")
    except OSError:
        return []
    return words[0].split() if len(words) == 1 else words


def _environ(pid: int) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in procfs.words(f"/proc/{pid}/environ"))


def _name(stat: procfs.Stat, argv: list[str]) -> str:
    whole = os.path.basename("".join(argv[:1]))
    return whole if len(stat.name) >= 15 and whole.startswith(stat.name) else stat.name


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _pid(text: str) -> int:
    """/proc has a folder for each thread too."""
    if text.isascii() and text.isdigit() and len(text) < 10:
        with contextlib.suppress(OSError):
            if procfs.status(int(text))["Tgid"] == str(int(text)):
                return int(text)
    raise _no_process(text)


def _no_process(pid: str) -> UnknownJob:
    return UnknownJob(
        f"there is no process {pid} on {os.uname().nodename}",
        remedy="run padbpy on the host that has that pid; --show-jobs lists your jobs here",
    )

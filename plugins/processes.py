"""This host's processes, as jobs. Apart from the managers, because psutil is slow to import."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice

import psutil

from padbpy import hostlist
from padbpy.collect import torch_launchers
from padbpy.errors import UnknownJob, UsageError
from padbpy.rmgr import Job, daemon_hosts

_DEEPEST = 64


class Processes:
    """A pid that is given as text is a job id, and raises `UnknownJob` if it names no process."""

    def __init__(self, rmgr: str, launchers: Collection[str]) -> None:
        self._rmgr = rmgr
        self._launchers = set(launchers) - {"srun"}  # whose ranks are not its descendants

    def job(self, pid: str, hosts: tuple[str, ...]) -> Job:
        process = _process(pid)
        try:
            ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
            return Job(
                id=str(process.pid),
                rmgr=self._rmgr,
                state="finished" if ended else "running",
                owner=process.username(),
                hosts=hosts,
                name=process.name(),
                elapsed_seconds=max(0, int(time.time() - process.create_time())),
            )
        except psutil.Error:
            raise _no_process(str(process.pid)) from None

    def launched(self, pid: str) -> Job:
        """The job of a launcher. PyTorch's go by the name of the script that they run."""
        job, process = self.job(pid, self.hosts_of(pid)), _process(pid)
        if self._is_named(process):
            return job
        return replace(
            job, rmgr=torch_launchers.NAME, name=torch_launchers.script_of(process) or job.name
        )

    def of_user(self, user: str) -> list[str]:
        """Less padbpy, its ancestors, and those with no command line."""
        own = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
        return [
            str(process.pid)
            for process in psutil.process_iter(["username", "cmdline"])
            if process.info["username"] == user and process.info["cmdline"]
            if process.pid not in own
        ]

    def launchers_of(self, user: str | None) -> list[str]:
        """None means every user."""
        every = list(psutil.process_iter(["username", "ppid"]))
        children = torch_launchers.by_parent(every)
        own = (process for process in every if user in (None, process.info["username"]))
        named = {p.pid: self._is_named(p) for p in own if self._is_launcher(p, children)}
        parents = {process.pid: process.info["ppid"] for process in every}
        # mpirun may be a script that runs the real launcher, and it may start one of PyTorch's.
        return [
            str(pid)
            for pid, is_named in named.items()
            if named.keys().isdisjoint(islice(_above(pid, parents), 1 if is_named else _DEEPEST))
        ]

    def is_launcher(self, pid: str) -> bool:
        return self._is_launcher(_process(pid))

    def command_of(self, pid: int, name: str) -> tuple[str, dict[str, str], int] | None:
        """The command line, environment and session of a process, if it has that name."""
        with contextlib.suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).name() == name:
                return " ".join(process.cmdline()), process.environ(), os.getsid(pid)
        return None

    def hosts_of(self, launcher: str) -> tuple[str, ...]:
        """The hosts that can be told from here. Agents find any that daemons started in turn."""
        remote: list[str] = []
        local = False
        with contextlib.suppress(psutil.Error):
            for child in _process(launcher).children(recursive=True):
                with contextlib.suppress(psutil.Error, UsageError):
                    name = child.name()
                    environ = child.environ() if name == "srun" else {}
                    listed = daemon_hosts(child.cmdline(), environ)
                    remote += hostlist.expand(listed or "")
                    local = local or (not listed and not name.startswith(("mpiexec", "ssh")))
        here = [os.uname().nodename] if local or not remote else []
        return tuple(dict.fromkeys(here + remote))

    def _is_launcher(
        self, process: psutil.Process, children: torch_launchers.Children = psutil.Process.children
    ) -> bool:
        return self._is_named(process) or torch_launchers.starts_ranks(process, children)

    def _is_named(self, process: psutil.Process) -> bool:
        try:
            names = {process.name(), *map(os.path.basename, process.cmdline()[:1])}
        except psutil.Error:
            return False
        # Distributions add a suffix: mpirun.openmpi.
        names |= {name.partition(".")[0] for name in names}
        return not names.isdisjoint(self._launchers)


def _above(pid: int, parents: Mapping[int, int]) -> Iterator[int]:
    while pid := parents.get(pid, 0):
        yield pid


def _process(pid: str) -> psutil.Process:
    if pid.isascii() and pid.isdigit() and len(pid) < 10 and psutil.pid_exists(int(pid)):
        with contextlib.suppress(psutil.Error):
            return psutil.Process(int(pid))
    raise _no_process(pid)


def _no_process(pid: str) -> UnknownJob:
    return UnknownJob(
        f"there is no process {pid} on {os.uname().nodename}",
        remedy="run padbpy on the host that has that pid; --show-jobs lists your jobs here",
    )

"""This host's processes, as jobs. Apart from the managers, because psutil is slow to import."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection

import psutil

from padbpy import hostlist
from padbpy.errors import UnknownJob, UsageError
from padbpy.rmgr import Job, daemon_hosts

_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch")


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

    def of_user(self, user: str) -> list[str]:
        """Less padbpy, its ancestors, and those with no command line."""
        own = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
        return [
            str(process.pid)
            for process in psutil.process_iter(["username", "cmdline"])
            if process.info["username"] == user and process.info["cmdline"]
            if process.pid not in own
        ]

    def launchers_of(self, user: str) -> list[str]:
        launchers = {
            process.pid: process.info["ppid"]
            for process in psutil.process_iter(["username", "ppid"])
            if process.info["username"] == user and self._is_launcher(process)
        }
        # mpirun may be a script that runs the real launcher.
        return [str(pid) for pid, parent in launchers.items() if parent not in launchers]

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

    def _is_launcher(self, process: psutil.Process) -> bool:
        try:
            words = [os.path.basename(word) for word in process.cmdline()]
            names = {process.name(), *words[:1]}
        except psutil.Error:
            return False
        if words and words[0].startswith("python"):
            script = next((word for word in words[1:] if not word.startswith("-")), None)
            if script in _TORCHRUN:
                return True
        # Distributions add a suffix: mpirun.openmpi.
        names |= {name.partition(".")[0] for name in names}
        return not names.isdisjoint(self._launchers)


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

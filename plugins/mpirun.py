"""A job with no scheduler, named by the pid of its mpirun or mpiexec."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from padbpy import hostlist
from padbpy.errors import UnknownJob, UsageError
from padbpy.rmgr import Job, Marks, ResourceManager, daemon_hosts

from .common.processes import describe, process_named

if TYPE_CHECKING:
    import psutil

_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch")


class Mpirun(ResourceManager):
    name = "mpirun"
    order = 90
    lists_every_host = False

    def detect(self) -> bool:
        return True

    def job(self, job_id: str) -> Job:
        process = process_named(job_id)
        if not self._is_launcher(process):
            raise UnknownJob(
                f"process {job_id} is not an MPI launcher",
                remedy="give the pid of mpirun (for srun, the Slurm job id), or add the launcher's "
                "name to the mpirun setting; -Ormgr=local shows any one process",
            )
        return describe(process, self.name, _hosts(process))

    def running_jobs(self, user: str) -> list[str]:
        import psutil

        launchers = {
            process.pid: process.info["ppid"]
            for process in psutil.process_iter(["username", "ppid"])
            if process.info["username"] == user and self._is_launcher(process)
        }
        # mpirun may be a script that runs the real launcher.
        return [str(pid) for pid, parent in launchers.items() if parent not in launchers]

    def marks(self, job: Job) -> Marks:
        return Marks(pid=int(job.id))

    def started_by(self, pid: int) -> tuple[str, str | None] | None:
        with contextlib.suppress(UnknownJob):
            return (str(pid), None) if self._is_launcher(process_named(str(pid))) else None
        return None

    def _is_launcher(self, process: psutil.Process) -> bool:
        import psutil

        try:
            words = [os.path.basename(word) for word in process.cmdline()]
            names = {process.name(), *words[:1]}
        except psutil.Error:
            return False
        if words and words[0].startswith("python"):
            script = next((word for word in words[1:] if not word.startswith("-")), None)
            if script in _TORCHRUN:
                return True
        # Distributions add a suffix: mpirun.openmpi. srun's ranks are not its descendants.
        names |= {name.partition(".")[0] for name in names}
        return not names.isdisjoint(set(self.settings.mpirun) - {"srun"})


def _hosts(launcher: psutil.Process) -> tuple[str, ...]:
    """The hosts that can be told from here. Agents find any that daemons started in turn."""
    import psutil

    remote: list[str] = []
    local = False
    with contextlib.suppress(psutil.Error):
        for child in launcher.children(recursive=True):
            with contextlib.suppress(psutil.Error, UsageError):
                listed = daemon_hosts(child.cmdline(), _environ(child))
                remote += hostlist.expand(listed or "")
                local = local or (not listed and not child.name().startswith(("mpiexec", "ssh")))
    here = [os.uname().nodename] if local or not remote else []
    return tuple(dict.fromkeys(here + remote))


def _environ(process: psutil.Process) -> dict[str, str]:
    return process.environ() if process.name() == "srun" else {}

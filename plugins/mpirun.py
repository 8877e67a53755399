"""A job with no scheduler, named by the pid of its mpirun, torchrun or parent script."""

from __future__ import annotations

import contextlib

from padbpy.errors import PadbError, UnknownJob
from padbpy.rmgr import Job, Marks, QueuedJob

from .common import PidManager, processes


class Mpirun(PidManager):
    name = "mpirun"
    order = 90
    jobs_are_launchers = True

    def job(self, job_id: str) -> Job:
        if processes(self).is_launcher(job_id):
            return processes(self).launched(job_id)
        job = processes(self).job(job_id, ())
        # One that has exited has no command line to tell by.
        if job.state != "finished":
            raise UnknownJob(
                f"process {job_id} is not a launcher",
                remedy="give the pid of mpirun, torchrun or the script that started the ranks (for "
                "srun, the Slurm job id), or add the launcher's name to the mpirun setting; "
                "-Ormgr=local shows any one process",
            )
        return job

    def running_jobs(self, user: str) -> list[str]:
        return processes(self).table.launchers_of(user)

    def jobs_to_sweep(self, user: str | None) -> list[QueuedJob | PadbError] | None:
        found: list[QueuedJob | PadbError] = []
        for pid in processes(self).table.launchers_of(user):
            with contextlib.suppress(UnknownJob):  # it has just ended
                found.append(QueuedJob(processes(self).launched(pid)))
        return found

    def marks(self, job: Job) -> Marks:
        return Marks(pid=int(job.id))

    def started_by(self, pid: int) -> tuple[str, str | None] | None:
        with contextlib.suppress(UnknownJob):
            return (str(pid), None) if processes(self).is_launcher(str(pid)) else None
        return None

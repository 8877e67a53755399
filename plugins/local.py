"""Any process on this host, as a job of one rank."""

from __future__ import annotations

import os

from padbpy.errors import UsageError
from padbpy.rmgr import Job, Marks

from .common import PidManager, processes


class Local(PidManager):
    name = "local"
    order = 100
    last_resort = True

    def job(self, job_id: str) -> Job:
        return processes(self).job(job_id, (os.uname().nodename,))

    def running_jobs(self, user: str) -> list[str]:
        return processes(self).table.of_user(user)

    def marks(self, job: Job) -> Marks:
        if int(job.id) == os.getpid():
            raise UsageError(
                f"pid {job.id} is padbpy itself", remedy="give the pid of your program"
            )
        return Marks(pid=int(job.id), single=True)

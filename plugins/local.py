"""Any process on this host, as a job of one rank."""

from __future__ import annotations

import os

from padbpy.errors import UsageError
from padbpy.rmgr import Job, Marks, ResourceManager

from .common.processes import describe, process_named


class Local(ResourceManager):
    name = "local"
    order = 100
    last_resort = True
    lists_every_host = False

    def detect(self) -> bool:
        return True

    def job(self, job_id: str) -> Job:
        return describe(process_named(job_id), self.name, (os.uname().nodename,))

    def running_jobs(self, user: str) -> list[str]:
        import psutil

        own = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
        return [
            str(process.pid)
            for process in psutil.process_iter(["username", "cmdline"])
            if process.info["username"] == user and process.info["cmdline"]
            if process.pid not in own
        ]

    def marks(self, job: Job) -> Marks:
        if int(job.id) == os.getpid():
            raise UsageError(
                f"pid {job.id} is padbpy itself", remedy="give the pid of your program"
            )
        return Marks(pid=int(job.id), single=True)

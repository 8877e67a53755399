"""What the managers whose job ids are pids have in common."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from padbpy.errors import UnknownJob
from padbpy.rmgr import Job

if TYPE_CHECKING:
    import psutil


def process_named(job_id: str) -> psutil.Process:
    import psutil

    if (
        job_id.isascii()
        and job_id.isdigit()
        and len(job_id) < 10
        and psutil.pid_exists(int(job_id))
    ):
        try:
            return psutil.Process(int(job_id))
        except psutil.Error:
            pass
    raise no_process(job_id)


def no_process(job_id: str) -> UnknownJob:
    return UnknownJob(
        f"there is no process {job_id} on {os.uname().nodename}",
        remedy="run padbpy on the host that has that pid; --show-jobs lists your jobs here",
    )


def describe(process: psutil.Process, rmgr: str, hosts: tuple[str, ...]) -> Job:
    import psutil

    try:
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return Job(
            id=str(process.pid),
            rmgr=rmgr,
            state="finished" if ended else "running",
            owner=process.username(),
            hosts=hosts,
            name=process.name(),
            elapsed_seconds=max(0, int(time.time() - process.create_time())),
        )
    except psutil.Error:
        raise no_process(str(process.pid)) from None

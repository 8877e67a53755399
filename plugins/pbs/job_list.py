"""For --jobs: a user's jobs from `qstat -f`."""

from __future__ import annotations

import re
import time

from padbpy.errors import SchedulerError
from padbpy.model.job_list import Gap, JobList, ListedJob
from padbpy.model.snapshot import Note
from padbpy.rmgr import Job

from ..common.base import iso
from . import reasons
from .client import Client
from .records import NO_FAIR_SHARE, PbsJob, describe, ending, epoch, only, seconds, size, size_of

_TORQUE_FORGETS = Note(
    "Torque lists a finished job only for as long as its keep_completed setting says",
    "--trace finds an older one in the logs",
)


def job_list(client: Client, user: str, *, finished: bool) -> JobList:
    gaps, notes = [], [NO_FAIR_SHARE]
    records = None
    if finished and _is_pro(client):
        try:
            records = client.jobs_of(user, "-x")
        except SchedulerError as error:
            remedy = "PBS keeps them only if an administrator sets job_history_enable"
            gaps.append(Gap(f"finished jobs: {error.message}", remedy))
    elif finished:
        notes.append(_TORQUE_FORGETS)
    records = client.jobs_of(user) if records is None else records
    since = time.time() - client.settings.recent
    begun = {_array(record.id) for record in records if "[]" not in record.id}
    jobs = []
    for record in {record.id: record for record in records}.values():
        if record.id in begun:  # its elements stand for it
            continue
        try:
            job = describe(record, client.name)
        except SchedulerError as error:
            gaps.append(Gap(error.message, error.remedy))
            continue
        ended = epoch(record, "obittime", "comp_time", "mtime") if job.state == "finished" else None
        # A job in state E still holds its nodes.
        current = job.state != "finished" or job.scheduler_state == "E"
        if current or (finished and (ended or since) >= since):
            jobs.append(_listed(job, record, None if current else ended))
    return JobList(user, tuple(jobs), None, tuple(gaps), tuple(notes))


def _is_pro(client: Client) -> bool:
    """To Torque, -x means XML."""
    output = client.run("qstat", "--version")
    return "pbs_version" in output.stdout + output.stderr


def _array(job_id: str) -> str | None:
    return re.sub(r"\[\d+\]", "[]", job_id) if re.match(r"\d+\[\d", job_id) else None


def _listed(job: Job, record: PbsJob, ended: float | None) -> ListedJob:
    nodes, cpus = size_of(record)
    pending, over = job.state == "pending", job.state == "finished"
    status, signal = ending(record) if over else (None, None)
    return ListedJob(
        id=job.id,
        rmgr=job.rmgr,
        state=job.state,
        owner=job.owner,
        name=job.name,
        hosts=job.hosts,
        elapsed_seconds=None if pending else job.elapsed_seconds,
        scheduler_state=job.scheduler_state,
        queue=record.early("queue"),
        nodes=len(job.hosts) or nodes,
        cpus=cpus,
        time_limit_seconds=seconds(only(record, "resource_list.walltime")),
        array=_array(job.id),
        waiting=reasons.waiting(record, job.scheduler_state or "") if pending else None,
        ended=iso(ended),
        exit_status=status,
        signal=signal,
        # 0 means that it was never measured.
        peak_memory_bytes=size(record.early("resources_used.mem")) or None if over else None,
    )

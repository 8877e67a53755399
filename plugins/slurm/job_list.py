"""For --jobs: a user's jobs from squeue, and those that have ended from sacct."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from dataclasses import replace

from padbpy import hostlist
from padbpy.errors import SchedulerError, UsageError
from padbpy.model.accounting import Step
from padbpy.model.details import Gap, JobList, ListedJob

from ..common import failed, iso, iso_if_ahead
from . import queueing
from .account import STEP_FIELDS, peak_of, step_of
from .client import EXACT, Client
from .records import (
    STATES,
    Row,
    count,
    epoch,
    indices,
    job_exit,
    seconds,
    state_of,
)

# By sacct's names, where it has the field.
_SQUEUE = {
    **{"JobID": "%i", "State": "%T", "User": "%u", "Partition": "%P", "NNodes": "%D"},
    **{"NCPUS": "%C", "NodeList": "%N", "Elapsed": "%M", "Timelimit": "%l", "End": "%e"},
    **{"Start": "%S", "Priority": "%Q", "Reason": "%r", "Dependency": "%E", "JobName": "%j"},
}
_SACCT = (
    *("JobID", "State", "User", "Partition", "NNodes", "NCPUS", "NodeList", "Elapsed", "Timelimit"),
    *("End", "ExitCode", "AllocTRES", "AllocCPUS", "ReqMem", *STEP_FIELDS, "JobName"),
)


def job_list(client: Client, user: str, *, finished: bool) -> JobList:
    since = max(time.time() - client.settings.recent, 86400)
    jobs, gaps = {}, []
    for row in _queued(client, user, finished=finished):
        if state_of(row) not in STATES:
            gaps.append(Gap(f"job {row['JobID']} has the unfamiliar state {row['State']!r}"))
        elif row["State"] == "COMPLETING" or not _ended_before(row, since):
            jobs[row["JobID"]] = _listed(row)
    if finished:
        try:
            for job in _past(client, user, since):
                # A job that was requeued has a past and a present.
                if jobs.get(job.id, job).state == "finished":
                    jobs[job.id] = job
        except SchedulerError as error:
            lacking = "peak memory, and jobs that ended more than some minutes ago"
            gaps.append(Gap(f"{lacking}: {error.message}", error.remedy))
    shares = queueing.shares(client, user)
    listed = sorted(jobs.values(), key=lambda job: [*map(int, re.findall(r"\d{1,18}", job.id))])
    return JobList(user, tuple(listed), shares.found, tuple(gaps), shares.notes)


def _queued(client: Client, user: str, *, finished: bool) -> list[Row]:
    # squeue quotes nothing, but no name can hold a delimiter that was chosen after it.
    mark = f"|{os.urandom(4).hex()}|"
    columns = "".join(field + mark for field in _SQUEUE.values())
    states = ("-t", "all") if finished else ()
    output = client.squeue_of(user, *states, "-o", columns, **EXACT)
    if output.status or (re.search(r"^ *\d", output.stdout, re.M) and mark not in output.stdout):
        raise failed("squeue", output, "scontrol ping")
    cells, width = output.stdout.split(mark), len(_SQUEUE)
    table = [dict(zip(_SQUEUE, cells[i : i + width])) for i in range(0, len(cells) - width, width)]
    return [{**row, "JobID": row["JobID"].rpartition("\n")[2].strip()} for row in table]


def _past(client: Client, user: str, since: float) -> list[ListedJob]:
    start = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(since))
    table = client.sacct(_SACCT, "-u", user, "-S", start)
    steps: dict[str, list[Step]] = {}
    for row in table:
        job_id, is_step, _ = row["JobID"].partition(".")
        if is_step:
            steps.setdefault(job_id, []).append(step_of(row))
    return [
        replace(_listed(row), peak_memory_bytes=peak_of(row, steps.get(row["JobID"], ())))
        for row in table
        if "." not in row["JobID"] and STATES.get(state_of(row)) == "finished"
        if not _ended_before(row, since)
    ]


def _ended_before(row: Row, since: float) -> bool:
    return STATES[state_of(row)] == "finished" and (epoch(row["End"]) or since) < since


def _listed(row: Row) -> ListedJob:
    word = state_of(row)
    state = STATES[word]
    # Such as 12_[1-9%2], where 2 is how many may run at once.
    job_id = row["JobID"]
    array, _, element = job_id.partition("_")
    hosts = None
    with suppress(UsageError):
        nowhere = state == "pending" or row["NodeList"] == "None assigned"
        hosts = () if nowhere else hostlist.expand(row["NodeList"])
    waiting = None
    if state == "pending":
        dependency = None if row["Dependency"] in ("", "(null)") else row["Dependency"]
        target = re.sub(r"%\d+", "", job_id)
        waiting = queueing.waiting(target, word, row["Reason"], dependency, count(row["Priority"]))
        if not waiting.held:
            waiting = replace(waiting, estimated_start=iso_if_ahead(epoch(row["Start"])))
    status, signal = job_exit(row.get("ExitCode", ""), word) if hosts else (None, None)
    return ListedJob(
        id=job_id,
        rmgr="slurm",
        state=state,
        owner=row["User"] or None,
        name=row["JobName"],
        hosts=hosts,
        elapsed_seconds=None if state == "pending" else seconds(row["Elapsed"]),
        scheduler_state=word,
        queue=row["Partition"] or None,
        nodes=count(row["NNodes"]) or None,
        cpus=count(row["NCPUS"]) or None,
        time_limit_seconds=seconds(row["Timelimit"]),
        no_time_limit=row["Timelimit"] == "UNLIMITED",
        array=array if element else None,
        elements=sum(map(len, indices(job_id))) or None,
        waiting=waiting,
        ended=iso(epoch(row["End"])) if state == "finished" else None,
        exit_status=status,
        signal=signal,
    )

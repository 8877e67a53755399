"""What a finished Slurm job used: from sacct, or else the little that scontrol remembers."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile
from typing import NamedTuple

from padbpy.efficiency import memory_gap, seen_memory
from padbpy.errors import SchedulerError
from padbpy.model.accounting import Account, Ending, Step
from padbpy.model.job import Note
from padbpy.rmgr import Job

from ..common import iso
from .client import Client
from .records import (
    STATES,
    Row,
    SlurmJob,
    count,
    epoch,
    exact_seconds,
    exit_of,
    job_exit,
    seconds,
    size,
    state_of,
    tres,
)

STEP_FIELDS = ("NTasks", "TotalCPU", "MaxRSS", "TRESUsageInTot", "TRESUsageInMin")
FIELDS = (
    *("JobID", "JobIDRaw", "JobName", "State", "ExitCode", "Start", "End", "Elapsed", "Timelimit"),
    *("NNodes", "AllocCPUS", "ReqCPUS", "NodeList", "ReqMem", "AllocTRES"),
    *STEP_FIELDS,
)
# The first that any component of a heterogeneous job has is that of the whole.
_ENDINGS: dict[str, Ending] = {
    "OUT_OF_MEMORY": "out_of_memory",
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), "node_failure"),
    "TIMEOUT": "out_of_time",
    "PREEMPTED": "preempted",
    **dict.fromkeys(("FAILED", "LAUNCH_FAILED"), "failed"),
    **dict.fromkeys(("CANCELLED", "DEADLINE"), "cancelled"),
    "COMPLETED": "completed",
}
# scontrol's names for sacct's fields.
_REMEMBERED = {
    "ExitCode": "ExitCode",
    "Timelimit": "TimeLimit",
    "Start": "StartTime",
    "End": "EndTime",
    "Elapsed": "RunTime",
    "NNodes": "NumNodes",
    "AllocCPUS": "NumCPUs",
    "AllocTRES": "(?:Alloc)?TRES",
}
_REQUEUED = ("REQUEUED", "NODE_FAIL", "PREEMPTED")
# The controller passes a job's end on to the database in its own time, usually within seconds.
PATIENCE_SECONDS = 15.0
_RECENT_SECONDS = 120
_SHORT_SECONDS = 600


class Run(NamedTuple):
    """One record of a job. An id that was requeued or used again has several."""

    job: Row
    steps: list[Row]
    earlier: tuple[str, ...] = ()  # the states of the id's records before it, latest first


def account(client: Client, job: Job, records: Sequence[SlurmJob]) -> Account:
    remembered = [Run(_from_scontrol(record), []) for record in records]
    try:
        runs = _wait_for_runs(client, job, records, remembered)
    except SchedulerError as error:
        return _from_controller(remembered, Note(error.message, error.remedy))
    later = "if it has only just ended, try again in a minute"
    if len(runs) < len(records) or not all(_is_over(run.job) for run in runs):
        return _from_controller(
            remembered, Note("Slurm's accounting has no record of its end", later)
        )
    found = _sum(runs, "sacct")
    if not found.cpus:
        return found
    if not all(_is_over(step) for run in runs for step in run.steps):
        return _unmeasured(found, "Slurm's accounting lacks the end of some of its steps", later)
    if any(run.earlier[:1] == ("RESIZING",) for run in runs):
        remedy = f"`sacct -D -j {job.id}` shows each part"
        return _unmeasured(found, "it was resized, and Slurm's record is in parts", remedy)
    if found.cpu_seconds is None and found.peak_memory_bytes is None and found.elapsed_seconds:
        remedy = "unless the job ran nothing, ask an administrator about JobAcctGatherType"
        return _unmeasured(found, "Slurm's accounting has no measurements of it", remedy)
    if (found.elapsed_seconds or 0) < _SHORT_SECONDS:
        return replace(found, sample_seconds=_sample_seconds(client))
    return found


def runs_of(table: Iterable[Row]) -> list[Run]:
    """sacct's rows, with each step under its job."""
    runs: list[Run] = []
    last: dict[str, Run] = {}
    for row in table:
        job_id, dot, _ = row["JobID"].partition(".")
        before = last.get(job_id)
        if not dot:
            last[job_id] = Run(row, [], (state_of(before.job), *before.earlier) if before else ())
            runs.append(last[job_id])
        elif before:
            before.steps.append(row)
    return runs


def step_of(row: Row) -> Step:
    # A step that ended before its first sample has a size of 0, or none.
    tasks, largest = count(row["NTasks"]), size(row["MaxRSS"]) or None
    peak = size(tres(row["TRESUsageInTot"]).get("mem", "")) or None
    least = size(tres(row["TRESUsageInMin"]).get("mem", ""))
    # Before 18.08 there is no total, and seff then takes every task to be like the largest.
    if largest and (peak or 0) < largest:
        peak = largest * (tasks or 1)
    elif (tasks or 1) > 1 and (peak == largest or least == 0):
        # Some task counts as zero. With task/cgroup, 22.05 and 23.02 move a task to the memory
        # cgroup of its number on the node, and measure that of its number in the step.
        peak = None
    status, signal = exit_of(row["ExitCode"])
    return Step(
        id=row["JobID"],
        name=row["JobName"] or None,
        state=state_of(row) or None,
        exit_status=status,
        signal=signal,
        elapsed_seconds=seconds(row["Elapsed"]),
        nodes=count(row["NNodes"]),
        tasks=tasks,
        cpu_seconds=exact_seconds(row["TotalCPU"]),
        peak_memory_bytes=peak,
        largest_task_bytes=largest,
    )


def memory_limit(row: Row) -> int | None:
    if given := size(tres(row["AllocTRES"]).get("mem", ""), "M"):
        return given
    # Before 21.08 the request ends in n, for each node, or in c, for each processor.
    asked = row["ReqMem"]
    each = {"n": "NNodes", "c": "AllocCPUS"}.get(asked[-1:])
    amount = size(asked[:-1] if each else asked, "M") or 0
    return amount * ((count(row[each]) or 0) if each else 1) or None


def gap_of(job: Row, steps: Sequence[Step]) -> str | None:
    """Why the job's peak is unknown, whatever its steps show."""
    return memory_gap(steps, killed=state_of(job) == "OUT_OF_MEMORY", limit=memory_limit(job))


def peak_of(job: Row, steps: Sequence[Step]) -> int | None:
    return None if gap_of(job, steps) else seen_memory(steps) or None


def cpu_of(job: Row, steps: Sequence[Step]) -> float | None:
    """Less what padbpy's own steps took, which Slurm charges to the job."""
    total = exact_seconds(job["TotalCPU"])
    if total is None and not steps:
        return None
    looking = sum(step.cpu_seconds or 0 for step in steps if step.is_padbpy)
    working = sum(step.cpu_seconds or 0 for step in steps if not step.is_padbpy)
    # From an hour up, sacct leaves out the fraction.
    return round(max((total or 0) - looking, working), 3)


def _node_bound(rows: Sequence[Row], steps: Sequence[Step]) -> int | None:
    """The most memory that one node can have held, since sacct does not give it by node."""
    changes, always = [], 0
    for row, step in zip(rows, steps):
        if not step.peak_memory_bytes or step.is_padbpy:
            continue
        sharing = -(-(step.tasks or 1) // (step.nodes or 1))
        most = min(step.peak_memory_bytes, sharing * (step.largest_task_bytes or 1 << 62))
        start, end = epoch(row["Start"]), epoch(row["End"])
        if start and end:
            changes += [(start, most), (max(end, start + 1), -most)]
        else:
            always += most
    return always + max(accumulate(change for _, change in sorted(changes)), default=0) or None


def _from_controller(remembered: list[Run], why: Note) -> Account:
    # Those are sacct's words, so the controller had already forgotten the job.
    source = "sacct" if remembered[0].job["NodeList"] == "None assigned" else "scontrol"
    found = _sum(remembered, source)
    return found if found.cpus == 0 else replace(found, unmeasured=why)


def _wait_for_runs(
    client: Client, job: Job, records: Sequence[SlurmJob], remembered: list[Run]
) -> list[Run]:
    """The last run of each record, after a wait if the news of its end is still on its way."""
    ended = epoch(remembered[0].job["End"])
    recent = records[0].state == "COMPLETING" or time.time() - (ended or 0) < _RECENT_SECONDS
    # An array's element that never started has no record of its own to wait for.
    recent = recent and any(_has_run(run.job) for run in remembered)
    deadline = time.monotonic() + (min(PATIENCE_SECONDS, client.settings.timeout) if recent else 0)
    scripted = " BatchFlag=0 " not in records[0].text
    pause = 0.25
    while True:
        found = _last_runs(client.sacct(FIELDS, "-D", "-j", job.id), records)
        whole = len(found) == len(records) and all(
            _is_over(row) for run in found for row in (run.job, *run.steps)
        )
        if whole and (found[0].steps or not scripted or not _has_run(found[0].job)):
            return found
        if time.monotonic() + pause > deadline:
            return found
        time.sleep(pause)
        pause = min(2 * pause, 2)


def _last_runs(table: Iterable[Row], records: Sequence[SlurmJob]) -> list[Run]:
    # A raw id also brings the rest of its array, and an id that was requeued has several records.
    runs = {run.job["JobID"]: run for run in runs_of(table)}
    by_raw_id = {run.job["JobIDRaw"]: run for run in runs.values()}
    found = (runs.get(record.id) or by_raw_id.get(record.raw_id) for record in records)
    return [run for run in found if run]


def _from_scontrol(record: SlurmJob) -> Row:
    row = dict.fromkeys(FIELDS, "")
    for field, key in _REMEMBERED.items():
        # The text starts after the job's name, and these come before its paths.
        match = re.search(rf"\s{key}=(\S*)", record.text)
        row[field] = match[1] if match else ""
    return {**row, "JobID": record.id, "State": record.state, "NodeList": record.nodes}


def _is_over(row: Row) -> bool:
    return STATES.get(state_of(row), "finished") == "finished"


def _has_run(row: Row) -> bool:
    return row["NodeList"] not in ("", "(null)", "None assigned") or bool(seconds(row["Elapsed"]))


def _sum(runs: Sequence[Run], source: str) -> Account:
    """One account for all the components of a job."""
    jobs = [run.job for run in runs]
    worst = min(jobs, key=_severity)
    status, signal = job_exit(worst["ExitCode"], state_of(worst))
    ran = list(filter(_has_run, jobs))
    found = Account(
        source=source,
        state=state_of(worst) or None,
        ending=_ENDINGS.get(state_of(worst)),
        exit_status=status,
        signal=signal if ran else None,
        started=iso(epoch(ran[0]["Start"])) if ran else None,
        ended=iso(max(epoch(row["End"]) or 0 for row in jobs)),
        elapsed_seconds=max((seconds(row["Elapsed"]) for row in jobs), key=lambda s: s or 0),
        time_limit_seconds=seconds(jobs[0]["Timelimit"]),
        nodes=_total(count(row["NNodes"]) or None for row in ran),
        cpus=_total(count(row["AllocCPUS"]) or None for row in ran),
        cpu_seconds=None,
        memory_limit_bytes=_total(map(memory_limit, ran)) or None,
        peak_memory_bytes=None,
        requested_cpus=_total(count(row["ReqCPUS"]) for row in ran) or None,
        runs=1 + len(list(takewhile(_REQUEUED.__contains__, runs[0].earlier))),
        components=tuple(row["JobID"] for row in jobs) if len(jobs) > 1 else (),
    )
    return _with_steps(found, runs)


def _severity(job: Row) -> int:
    return [*_ENDINGS, state_of(job)].index(state_of(job))


def _with_steps(found: Account, runs: Sequence[Run]) -> Account:
    """With what the steps used. Memory is unknown unless it is known for every component."""
    jobs = [run.job for run in runs]
    steps = [[step_of(row) for row in run.steps] for run in runs]
    every = tuple(step for own in steps for step in own)
    cpu_seconds = sum(cpu_of(row, own) or 0 for row, own in zip(jobs, steps))
    found = replace(found, steps=every, cpu_seconds=round(cpu_seconds, 3) or None)
    if any(map(gap_of, jobs, steps)):
        return found
    return replace(
        found,
        peak_memory_bytes=sum(filter(None, map(peak_of, jobs, steps))) or None,
        node_memory_bound_bytes=_node_bound([row for run in runs for row in run.steps], every),
    )


def _total(numbers: Iterable[int | None]) -> int | None:
    known = list(numbers)
    return None if None in known else sum(filter(None, known))


def _unmeasured(found: Account, why: str, remedy: str) -> Account:
    return replace(
        found,
        cpu_seconds=None,
        peak_memory_bytes=None,
        node_memory_bound_bytes=None,
        unmeasured=Note(why, remedy),
    )


def _sample_seconds(client: Client) -> int | None:
    frequency = client.config().get("JobAcctGatherFrequency")
    match = re.match(r"(?:\S*task=)?([0-9]{1,6})\b", frequency, re.IGNORECASE)
    return int(match[1]) or None if match else None

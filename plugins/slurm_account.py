"""What a finished Slurm job used: from sacct, or else the little that scontrol remembers."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from padbpy.errors import SchedulerError
from padbpy.model.accounting import Account, Ending
from padbpy.model.snapshot import Note
from padbpy.rmgr import Job, ResourceManager

from .moments import iso
from .slurm_client import query_environ
from .slurm_records import STATES, Record
from .slurm_sacct import epoch, rows, seconds
from .slurm_steps_used import (
    STEP_FIELDS,
    Row,
    Run,
    count,
    cpu_of,
    exit_of,
    gap_of,
    memory_limit,
    node_bound,
    peak_of,
    runs_of,
    state_of,
    step_of,
)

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


def account(manager: ResourceManager, job: Job, records: Sequence[Record]) -> Account:
    remembered = [Run(_from_scontrol(record), []) for record in records]
    try:
        runs = _settled(manager, job, records, remembered)
    except SchedulerError as error:
        return _recalled(remembered, Note(error.message, error.remedy))
    later = "if it has only just ended, try again in a minute"
    if len(runs) < len(records) or not all(_is_over(run.job) for run in runs):
        return _recalled(remembered, Note("Slurm's accounting has no record of its end", later))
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
        return replace(found, sample_seconds=_sample_seconds(manager))
    return found


def _recalled(remembered: list[Run], why: Note) -> Account:
    # Those are sacct's words, so the controller had already forgotten the job.
    source = "sacct" if remembered[0].job["NodeList"] == "None assigned" else "scontrol"
    found = _sum(remembered, source)
    return found if found.cpus == 0 else replace(found, unmeasured=why)


def _settled(
    manager: ResourceManager, job: Job, records: Sequence[Record], remembered: list[Run]
) -> list[Run]:
    """The last run of each record, after a wait if the news of its end is still on its way."""
    ended = epoch(remembered[0].job["End"])
    recent = records[0].state == "COMPLETING" or time.time() - (ended or 0) < _RECENT_SECONDS
    # An array's element that never started has no record of its own to wait for.
    recent = recent and any(_has_run(run.job) for run in remembered)
    deadline = time.monotonic() + (min(PATIENCE_SECONDS, manager.settings.timeout) if recent else 0)
    scripted = " BatchFlag=0 " not in records[0].text
    pause = 0.25
    while True:
        found = _last_runs(rows(manager, FIELDS, "-D", "-j", job.id), records)
        whole = len(found) == len(records) and all(
            _is_over(row) for run in found for row in (run.job, *run.steps)
        )
        if whole and (found[0].steps or not scripted or not _has_run(found[0].job)):
            return found
        if time.monotonic() + pause > deadline:
            return found
        time.sleep(pause)
        pause = min(2 * pause, 2)


def _last_runs(table: Iterable[Row], records: Sequence[Record]) -> list[Run]:
    # A raw id also brings the rest of its array, and an id that was requeued has several records.
    runs = {run.job["JobID"]: run for run in runs_of(table)}
    by_raw_id = {run.job["JobIDRaw"]: run for run in runs.values()}
    found = (runs.get(record.id) or by_raw_id.get(record.raw_id) for record in records)
    return [run for run in found if run]


def _from_scontrol(record: Record) -> Row:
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
    order = [*_ENDINGS]
    jobs = [run.job for run in runs]
    worst = min(jobs, key=lambda row: order.index(s) if (s := state_of(row)) in order else 99)
    ending = _ENDINGS.get(state_of(worst))
    status, signal = exit_of(worst["ExitCode"])
    ran = [row for row in jobs if _has_run(row)]
    steps = [[step_of(row) for row in run.steps] for run in runs]
    every = tuple(step for some in steps for step in some)
    cpu_seconds = sum(cpu_of(row, some) or 0 for row, some in zip(jobs, steps))
    whole = not any(map(gap_of, jobs, steps))
    peak = sum(filter(None, map(peak_of, jobs, steps))) if whole else None
    bound = node_bound([row for run in runs for row in run.steps], every) if whole else None
    return Account(
        source=source,
        state=state_of(worst) or None,
        ending=ending,
        # A job that Slurm ended has 0:0, which would read as success.
        exit_status=status if status or ending == "completed" else None,
        signal=signal if ran else None,
        started=iso(epoch(ran[0]["Start"])) if ran else None,
        ended=iso(max(epoch(row["End"]) or 0 for row in jobs)),
        elapsed_seconds=max((seconds(row["Elapsed"]) for row in jobs), key=lambda s: s or 0),
        time_limit_seconds=seconds(jobs[0]["Timelimit"]),
        nodes=_total(count(row["NNodes"]) or None for row in ran),
        cpus=_total(count(row["AllocCPUS"]) or None for row in ran),
        cpu_seconds=round(cpu_seconds, 3) or None,
        memory_limit_bytes=_total(map(memory_limit, ran)) or None,
        peak_memory_bytes=peak or None,
        requested_cpus=_total(count(row["ReqCPUS"]) for row in ran) or None,
        node_memory_bound_bytes=bound,
        runs=1 + len(list(takewhile(_REQUEUED.__contains__, runs[0].earlier))),
        steps=every,
        components=tuple(row["JobID"] for row in jobs) if len(jobs) > 1 else (),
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


def _sample_seconds(manager: ResourceManager) -> int | None:
    try:
        text = manager.run("scontrol", "show", "config", environ=query_environ()).stdout
    except SchedulerError:
        return None
    match = re.search(r"^JobAcctGatherFrequency *= (?:\S*task=)?([0-9]{1,6})\b", text, re.I | re.M)
    return int(match[1]) or None if match else None

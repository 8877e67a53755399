"""A Slurm job's history, from sacct."""

from __future__ import annotations

import pwd
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from padbpy import hostlist, lazy
from padbpy.efficiency import seen_memory
from padbpy.errors import UnknownJob, UsageError
from padbpy.model.history import UNKNOWN_RESOURCES, Event, History, Kind, Resources, TracedJob
from padbpy.model.job import Note

from ..common import iso
from .account import (
    STEP_FIELDS,
    Run,
    cpu_of,
    gap_of,
    memory_limit,
    peak_of,
    runs_of,
    step_of,
)
from .client import Client, NoAccounting
from .records import (
    LIVELIEST,
    STATES,
    Row,
    count,
    epoch,
    holds,
    indices,
    job_exit,
    seconds,
    state_of,
)

FIELDS = (
    *("JobID", "JobIDRaw", "JobName", "User", "Group", "Partition", "State", "ExitCode"),
    *("Submit", "Eligible", "Start", "End", "Elapsed", "Timelimit", "NodeList", "NNodes"),
    *("AllocCPUS", "AllocTRES", "ReqMem", *STEP_FIELDS),
)
# Never 0, for which sacct shows every job.
_JOB_ID = lazy.pattern(r"0*([1-9][0-9]{0,9})(?:([_+])0*([0-9]{1,10}))?(?:\.[\w+]+)?", re.ASCII)
_CONTINUED = ("REQUEUED", "NODE_FAIL", "PREEMPTED", "RESIZING")
_DAY = 86400
_AT_ONCE_SECONDS = 5
_SHORT_SECONDS = 600


def history(client: Client, job_id: str) -> History:
    match = _JOB_ID.fullmatch(job_id)
    if not match:
        raise UnknownJob(
            f"{job_id!r} is not a Slurm job id",
            remedy="give one such as 123, 123_4 or 123+1; for PBS's logs, set -Opbs-log-dir=",
        )
    wanted = "".join(match.groups(""))
    try:
        runs = _own(_runs(client.sacct(FIELDS, "-D", "-j", wanted)), wanted)
        if not runs and match[2] == "_":
            # sacct finds the elements that never started only by the array's number.
            runs = _own(_runs(client.sacct(FIELDS, "-D", "-X", "-j", match[1])), wanted)
    except NoAccounting as error:
        raise NoAccounting(
            f"job {wanted} cannot be traced: {error.message}",
            remedy=f"while Slurm remembers the job, use --job-info; {error.remedy}",
        ) from None
    if not runs:
        raise UnknownJob(
            f"Slurm's accounting has no job {wanted}",
            remedy="check the id with sacct; a site can hide other users' jobs, or purge old ones",
        )
    runs, notes = _latest(runs)
    if any(_is_stub(run.job) for run in runs):
        notes += (Note("Slurm's record of the job is not complete yet", "try again in a minute"),)
    if "." in job_id:
        notes += (Note(f"{job_id} names a step, but this is the history of the whole job"),)
    parts: dict[str, list[Run]] = {}
    for run in runs:
        parts.setdefault(run.job["JobID"], []).append(run)
    if len(parts) == 1 and not indices(runs[0].job["JobID"]):
        found = _single(runs)
        return replace(found, notes=(*_unknown_peak(runs[-1], found), *notes))
    return _several(wanted, list(parts.values()), notes)


def _runs(table: list[Row]) -> list[Run]:
    return sorted(runs_of(table), key=lambda run: epoch(run.job["Submit"]) or 0)


def _own(runs: list[Run], wanted: str) -> list[Run]:
    """sacct adds the rest of an array to one element's raw id."""
    own = [
        run
        for run in runs
        if wanted in (run.job["JobID"], run.job["JobIDRaw"], re.split("[_+]", run.job["JobID"])[0])
    ]
    shared = (run for run in runs if holds(run.job["JobID"], wanted))
    return own or [Run({**run.job, "JobID": wanted}, []) for run in shared]


def _latest(runs: list[Run]) -> tuple[list[Run], tuple[Note, ...]]:
    """Ids are used again. A requeued job's next record is submitted as its last one ends."""
    start, busy_until = 0, 0.0
    for index, run in enumerate(runs):
        submitted = epoch(run.job["Submit"]) or 0
        if index and (run.job["User"] != runs[index - 1].job["User"] or submitted > busy_until):
            start, busy_until = index, 0.0
        grace = _DAY * (30 if state_of(run.job) in _CONTINUED else 1)
        busy_until = max(busy_until, (epoch(run.job["End"]) or float("inf")) + grace)
    if not start:
        return runs, ()
    day = (iso(epoch(runs[start - 1].job["Submit"])) or "an earlier day")[:10]
    text = f"the id was also used on {day}, for a job that is not shown"
    return runs[start:], (Note(text, "to see that one, use `sacct -D -j` with the id"),)


def _single(runs: list[Run]) -> History:
    row = runs[-1].job
    state = STATES.get(state_of(row))
    status, signal = (
        job_exit(row["ExitCode"], state_of(row)) if state == "finished" else (None, None)
    )
    job = TracedJob(
        id=row["JobID"],
        rmgr="slurm",
        state=state,
        owner=row["User"] or None,
        hosts=_hosts(row),
        name=None if _is_stub(row) else row["JobName"] or None,
        group=row["Group"] or None,
        scheduler_state=state_of(row) or None,
    )
    used = _resources(runs[-1]) if job.hosts != () else UNKNOWN_RESOURCES
    events = [event for index, run in enumerate(runs) for event in _events(run, first=not index)]
    events.sort(key=_time_of)
    return History(job, None, row["Partition"] or None, status, signal, used, (*events,), None, ())


def _several(wanted: str, parts: list[list[Run]], notes: tuple[Note, ...]) -> History:
    """An array or a heterogeneous job as a whole."""
    each = [_single([run._replace(steps=[]) for run in runs]) for runs in parts]
    first, jobs = each[0], [part.job for part in each]
    events = [event for event in first.events if event.kind == "queued"]
    events += (
        replace(event, text=f"{part.job.id}: {event.text}")
        for part in each
        for event in part.events
        if event.kind != "queued"
    )
    events.sort(key=_time_of)
    states: Counter[str] = Counter()
    for job in jobs:
        states[job.scheduler_state or "unknown"] += sum(map(len, indices(job.id))) or 1
    whole = replace(
        first.job,
        id=wanted,
        state=next((s for s in LIVELIEST if any(job.state == s for job in jobs)), None),
        hosts=tuple(dict.fromkeys(host for job in jobs for host in job.hosts or ())),
        scheduler_state=first.job.scheduler_state if len(states) == 1 else None,
    )
    found = History(whole, None, first.queue, None, None, UNKNOWN_RESOURCES, (*events,), None, ())
    return replace(found, notes=(_parts_note(wanted, jobs, states), *notes))


def _parts_note(wanted: str, jobs: list[TracedJob], states: Counter[str]) -> Note:
    first = jobs[0].id
    what, of = ("a heterogeneous job", "components") if "+" in first else ("an array", "elements")
    summary = ", ".join(f"{number:,} {state}" for state, number in states.most_common())
    waiting = next((f"{wanted}_{span.start}" for span in indices(first)), f"{wanted}_1")
    example = next((job.id for job in jobs if "[" not in job.id), waiting)
    return Note(
        f"this is {what}, with these {of}: {summary}",
        f"for exit status and resources, trace one by its id, such as {example}",
    )


def _time_of(event: Event) -> datetime:
    return datetime.fromisoformat(event.time)


def _events(run: Run, *, first: bool) -> Iterator[Event]:
    row, hosts = run.job, _hosts(run.job)
    submitted, eligible = epoch(row["Submit"]), epoch(row["Eligible"])
    found: list[tuple[int | None, Kind, str]] = []
    if first:
        text = f"Queued in {row['Partition']} by {row['User']}"
        found.append((submitted, "queued", text if row["Partition"] else "Queued"))
    if submitted and eligible and eligible > submitted + _AT_ONCE_SECONDS and hosts != ():
        found.append((eligible, "other", "Became eligible to start"))
    if hosts or run.steps or seconds(row["Elapsed"]):
        found.append((epoch(row["Start"]), "started", "Started"))
    for step in run.steps:
        name = step["JobID"].partition(".")[2]
        if name not in ("batch", "extern"):
            label = f"Step {name} ({step['JobName']})"
            found.append((epoch(step["Start"]), "step", f"{label} started"))
            found.append((epoch(step["End"]), "step", f"{label} ended: {_outcome(step)}"))
    if state_of(row) in ("REQUEUED", "RESIZING"):
        kind: Kind = "requeued" if state_of(row) == "REQUEUED" else "other"
        found.append((epoch(row["End"]), kind, "Requeued" if kind == "requeued" else "Resized"))
    else:
        found.append((epoch(row["End"]), "ended", f"Ended: {_outcome(row)}"))
    for when, kind, text in found:
        if time := iso(when):
            yield Event(time, kind, text, "sacct", hosts or () if kind == "started" else ())


def _outcome(row: Row) -> str:
    status, signal = job_exit(row["ExitCode"], state_of(row))
    text = row["State"]
    if by := re.fullmatch(r"CANCELLED by ([0-9]{1,10})", text):
        try:
            text = f"CANCELLED by {pwd.getpwuid(int(by[1])).pw_name}"
        except (KeyError, OverflowError):
            text = f"CANCELLED by uid {by[1]}"
    text += "" if status is None else f", exit status {status}"
    return text + (f", signal {signal}" if signal else "")


def _hosts(row: Row) -> tuple[str, ...] | None:
    try:
        hosts = () if row["NodeList"] == "None assigned" else hostlist.expand(row["NodeList"])
    except UsageError:
        return None
    return hosts or (None if _is_stub(row) else ())


def _is_stub(row: Row) -> bool:
    """News of a step can reach the database some seconds before that of its job."""
    return row["JobName"] == "allocation" and not row["Partition"]


def _resources(run: Run) -> Resources:
    row = run.job
    elapsed = seconds(row["Elapsed"])
    # A step's figures arrive when it ends, and where nothing gathers them MaxRSS is empty.
    over = STATES.get(state_of(row)) == "finished"
    steps = [step_of(step) for step in run.steps]
    cpu, peak = (cpu_of(row, steps), peak_of(row, steps)) if over else (None, None)
    gathered = any(s["MaxRSS"] for s, step in zip(run.steps, steps) if not step.is_padbpy)
    # Only a short job can end before its first sample.
    if over and gathered and not seen_memory(steps) and (elapsed or 0) >= _SHORT_SECONDS:
        peak = 0
    return Resources(
        elapsed_seconds=elapsed,
        cpu_seconds=cpu if cpu or peak is not None else None,
        peak_memory_bytes=peak,
        virtual_memory_bytes=None,
        cpus=count(row["AllocCPUS"]) or None,
        time_limit_seconds=seconds(row["Timelimit"]),
        memory_limit_bytes=memory_limit(row),
    )


def _unknown_peak(run: Run, found: History) -> Iterator[Note]:
    if found.job.state != "finished" or found.resources.peak_memory_bytes is not None:
        return
    if why := gap_of(run.job, [step_of(step) for step in run.steps]):
        yield Note(f"its peak memory is unknown, as {why}", "see --usage for what was measured")

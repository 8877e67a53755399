"""For --job-info: a Slurm job's limits, command and processors, and why it waits."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from padbpy import hostlist
from padbpy.errors import SchedulerError
from padbpy.model.details import Details, Placement
from padbpy.rmgr import Job

from ..common import times
from . import fair_share, reasons
from .account import exit_of
from .client import query_environ
from .records import Fields, SlurmJob, notes, read_scontrol
from .sacct import epoch, rows, seconds, size, tres

if TYPE_CHECKING:
    from .manager import Slurm

# sacct's names for scontrol's fields.
_ACCOUNTED = {
    **{name: name for name in ("Partition", "Account", "QOS", "Reservation", "ExitCode")},
    "TimeLimit": "Timelimit",
    "SubmitTime": "Submit",
    "StartTime": "Start",
    "EndTime": "End",
    "NumNodes": "NNodes",
    "NumCPUs": "NCPUS",
    "TRES": "AllocTRES",
    "WorkDir": "WorkDir",
}


def details(manager: Slurm, job: Job, records: Sequence[SlurmJob]) -> Details:
    environ = {**query_environ(), "SLURM_TIME_FORMAT": "%s"}
    output = manager.run("scontrol", "-d", "show", "job", job.id, environ=environ)
    fresh = {record.raw_id: record for record in read_scontrol(output.stdout)}
    if all(record.raw_id in fresh for record in records):
        parts = [Fields(fresh[record.raw_id].text) for record in records]
    elif job.state == "finished":
        parts = _accounted(manager, job, records)
    else:
        raise SchedulerError("scontrol no longer shows the job", remedy="try again")
    found = _described(job, records, parts)
    if job.state == "pending":
        found = _with_wait(manager, job, records, parts, found)
    return replace(found, notes=notes(records[0]) + found.notes)


def _accounted(manager: Slurm, job: Job, records: Sequence[SlurmJob]) -> list[Fields]:
    table = rows(manager, ["JobIDRaw", *_ACCOUNTED.values()], "-X", "-j", job.id)
    by_id = {row["JobIDRaw"]: row for row in table}
    if not all(record.raw_id in by_id for record in records):
        raise SchedulerError("Slurm has forgotten the job", remedy=f"try `sacct -j {job.id}`")
    return [
        Fields(
            "".join(f"\n   {key}={by_id[record.raw_id][name]}" for key, name in _ACCOUNTED.items())
        )
        for record in records
    ]


def _described(job: Job, records: Sequence[SlurmJob], parts: Sequence[Fields]) -> Details:
    first = parts[0]
    limit = seconds(first.word("TimeLimit"))
    left = None
    if job.state in ("running", "suspended") and None not in (limit, job.elapsed_seconds):
        left = max(0, (limit or 0) - (job.elapsed_seconds or 0))
    given = [tres(p.word("AllocTRES") or p.word("TRES") or p.word("ReqTRES")) for p in parts]
    # A job that is cancelled while it waits gets a start time all the same.
    ran, over = bool(job.hosts), job.state == "finished"
    status, signal = exit_of(first.word("ExitCode")) if ran and over else (None, None)
    return Details(
        seen_at=times.now(),
        queue=",".join(dict.fromkeys(part.word("Partition") for part in parts)) or None,
        time_limit_seconds=limit,
        time_left_seconds=left,
        nodes=_total(_least(part.word("NumNodes")) for part in parts),
        cpus=_total(_least(part.word("NumCPUs")) for part in parts),
        memory_bytes=_total(size(one.get("mem", ""), "M") for one in given),
        command=first.text("Command") or _without_exports(first.text("SubmitLine")),
        folder=first.text("WorkDir"),
        placement=_placement(records, parts) if ran else (),
        no_time_limit=first.word("TimeLimit") == "UNLIMITED",
        gpus=sum(_least(one.get("gres/gpu", "")) or 0 for one in given) or None,
        account=first.word("Account") or None,
        qos=first.word("QOS") or None,
        reservation=first.word("Reservation") or None,
        submitted=times.iso(epoch(first.word("SubmitTime"))),
        started=times.iso(epoch(first.word("StartTime"))) if ran else None,
        ended=times.iso(epoch(first.word("EndTime"))) if over else None,
        # A job that Slurm ended has 0:0, which would read as success.
        exit_status=status if status or job.scheduler_state == "COMPLETED" else None,
        signal=signal,
    )


def _with_wait(
    manager: Slurm, job: Job, records: Sequence[SlurmJob], parts: Sequence[Fields], found: Details
) -> Details:
    # A heterogeneous job starts only when every component can.
    held = [pair for pair in zip(records, parts) if pair[1].word("Priority") == "0"]
    telling = [pair for pair in zip(records, parts) if pair[1].word("Reason")]
    record, part = (held or telling or [(records[0], parts[0])])[0]
    value = _least(part.word("Priority"))
    waiting = reasons.waiting(
        job.id, record.state, part.word("Reason") or "None", part.word("Dependency") or None, value
    )
    if waiting.reason in reasons.PARTITION_LIMITS:
        limits = _partitions(manager, part.word("Partition").split(","))
        waiting = reasons.with_limits(waiting, limits)
    if not waiting.held:
        start = max(epoch(one.word("StartTime")) or 0 for one in parts)
        waiting = replace(waiting, estimated_start=times.if_ahead(start))
    found = replace(found, waiting=waiting)
    if value is not None:
        priority = fair_share.priority(manager, record.raw_id, value, part.word("Partition"))
        found = replace(found, priority=priority)
    if not job.owner:
        return found
    shares = fair_share.shares(manager, job.owner)
    fitting = [
        share
        for queue in (found.queue, None)
        for share in shares.found or ()
        if share.account == found.account and share.queue == queue
    ]
    return replace(found, fair_share=fitting[0] if fitting else None, notes=shares.notes)


def _partitions(manager: Slurm, names: Sequence[str]) -> dict[str, Fields]:
    try:
        text = manager.ask("scontrol", "-a", "-o", "show", "partition").stdout
    except SchedulerError:
        return {}
    every = dict(re.findall(r"^PartitionName=(\S+)(.*)", text, re.MULTILINE))
    return {name: Fields(every[name]) for name in names if name in every}


def _placement(
    records: Sequence[SlurmJob], parts: Sequence[Fields]
) -> tuple[Placement, ...] | None:
    found: list[Placement] = []
    for record, part in zip(records, parts):
        component = None if record.offset is None else int(record.offset)
        groups = part.placement(set(hostlist.expand(record.nodes)), component)
        if groups is None:
            return None
        found += groups
    return tuple(found)


def _without_exports(line: str | None) -> str | None:
    """The line is not quoted, so there is no telling where the variables' values end."""
    return line and re.sub(r"(?s)( --export)[= ](?!(?:ALL|NONE|NIL)\s).*", r"\1=...", line)


def _least(text: str) -> int | None:
    """A number or the start of a range. Old versions write 2048 as 2K."""
    match = re.fullmatch(r"([0-9]{1,10})(K?)(?:-\S+)?", text)
    return int(match[1]) * (1024 if match[2] else 1) if match else None


def _total(numbers: Iterable[int | None]) -> int | None:
    known = list(numbers)
    return sum(filter(None, known)) if all(known) else None

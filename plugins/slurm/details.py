"""For --job-info: a Slurm job's limits, command and processors, and why it waits."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from padbpy import hostlist, lazy
from padbpy.errors import SchedulerError, UsageError
from padbpy.model.details import Details, Placement
from padbpy.model.ranges import spans
from padbpy.rmgr import Job

from ..common import iso, iso_if_ahead, iso_now
from . import queueing
from .client import Client
from .records import SlurmJob, array_notes, epoch, job_exit, read_scontrol, seconds, size, tres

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
_NOTHING = ("", "(null)", "N/A", "None", "Unknown")
# These hold a user's text, and come after all that Slurm itself has decided.
_LATE = r"Command|SubmitLine|WorkDir|\w*Comment|Extra|Std(?:Err|In|Out)"
_LAST = rf"{_LATE}|Power|Switches|BurstBuffer|MailUser|\w*(?:Tres|TRES)\w*"
_PLACED = lazy.pattern(r"\sNodes=(\S+) CPU_IDs=(\S*)(?: Mem=(\d{1,15}))?(?: GRES(?:_IDX)?=(\S*))?")


class Fields:
    """The fields of one of scontrol's records, read so that a user's text cannot pass for one."""

    def __init__(self, text: str) -> None:
        # A record on one line has no newline before JobState.
        gap, keys = (r"\n {2,8}", r"[A-Z]\w*") if re.match(r"\s*\n", text) else (" ", _LAST)
        self._early = re.split(rf"{gap}(?:{_LATE})=", text)[0]
        _, *late = re.split(rf"{gap}({keys})=", text[len(self._early) :])
        self._late = list(zip(late[::2], late[1::2]))

    def word(self, key: str) -> str:
        """Empty if it is absent, or is given two values."""
        values = set(re.findall(rf"\s{key}=(\S*)", self._early))
        value = values.pop() if len(values) == 1 else ""
        return "" if value in _NOTHING else value

    def text(self, key: str) -> str | None:
        values = [value.rstrip() for name, value in self._late if name == key]
        return values[0] if len(values) == 1 and values[0] not in _NOTHING else None

    def placement(self, hosts: set[str], component: int | None) -> list[Placement] | None:
        """Nodes that have the same are put together, which Slurm does only for neighbours."""
        groups: dict[Placement, list[str]] = {}
        left = set(hosts)
        for nodes, ids, megabytes, gres in _PLACED.findall(self._early):
            try:
                names = [name for name in hostlist.expand(nodes) if name in left]
                count = sum(map(len, spans(ids)))
            except (UsageError, ValueError):
                return None
            left.difference_update(names)
            memory = int(megabytes or 0) << 20 or None  # 0 where memory is not shared out
            gres = None if gres in _NOTHING else gres
            same = Placement((), count or None, ids or None, None, memory, gres, component)
            groups.setdefault(same, []).extend(names)
        return [
            replace(same, hosts=tuple(names)) for same, names in groups.items() if names
        ] or None


def details(client: Client, job: Job, records: Sequence[SlurmJob]) -> Details:
    output = client.ask("scontrol", "-d", "show", "job", job.id, SLURM_TIME_FORMAT="%s")
    fresh = {record.raw_id: record for record in read_scontrol(output.stdout)}
    if all(record.raw_id in fresh for record in records):
        parts = [Fields(fresh[record.raw_id].text) for record in records]
    elif job.state == "finished":
        parts = _accounted(client, job, records)
    else:
        raise SchedulerError("scontrol no longer shows the job", remedy="try again")
    found = _described(job, records, parts)
    if job.state == "pending":
        found = _with_wait(client, job, records, parts, found)
    return replace(found, notes=array_notes(records[0]) + found.notes)


def _accounted(client: Client, job: Job, records: Sequence[SlurmJob]) -> list[Fields]:
    table = client.sacct(["JobIDRaw", *_ACCOUNTED.values()], "-X", "-j", job.id)
    by_id = {row["JobIDRaw"]: row for row in table}
    if not all(record.raw_id in by_id for record in records):
        raise SchedulerError("Slurm has forgotten the job", remedy=f"try `sacct -j {job.id}`")
    return [
        Fields("".join(f"\n   {key}={row[name]}" for key, name in _ACCOUNTED.items()))
        for row in (by_id[record.raw_id] for record in records)
    ]


def _described(job: Job, records: Sequence[SlurmJob], parts: Sequence[Fields]) -> Details:
    first = parts[0]
    limit = seconds(first.word("TimeLimit"))
    memory, gpus = _memory_and_gpus(parts)
    # A job that is cancelled while it waits gets a start time all the same.
    ran, over = bool(job.hosts), job.state == "finished"
    status, signal = job_exit(first.word("ExitCode") if ran and over else "", job.scheduler_state)
    return Details(
        seen_at=iso_now(),
        queue=",".join(dict.fromkeys(part.word("Partition") for part in parts)) or None,
        time_limit_seconds=limit,
        time_left_seconds=_time_left(job, limit),
        nodes=_total(_least(part.word("NumNodes")) for part in parts),
        cpus=_total(_least(part.word("NumCPUs")) for part in parts),
        memory_bytes=memory,
        command=first.text("Command") or _without_exports(first.text("SubmitLine")),
        folder=first.text("WorkDir"),
        placement=_placement(records, parts) if ran else (),
        no_time_limit=first.word("TimeLimit") == "UNLIMITED",
        gpus=gpus,
        account=first.word("Account") or None,
        qos=first.word("QOS") or None,
        reservation=first.word("Reservation") or None,
        submitted=iso(epoch(first.word("SubmitTime"))),
        started=iso(epoch(first.word("StartTime"))) if ran else None,
        ended=iso(epoch(first.word("EndTime"))) if over else None,
        exit_status=status,
        signal=signal,
    )


def _time_left(job: Job, limit: int | None) -> int | None:
    if job.state not in ("running", "suspended") or limit is None or job.elapsed_seconds is None:
        return None
    return max(0, limit - job.elapsed_seconds)


def _memory_and_gpus(parts: Sequence[Fields]) -> tuple[int | None, int | None]:
    given = [tres(p.word("AllocTRES") or p.word("TRES") or p.word("ReqTRES")) for p in parts]
    memory = _total(size(resources.get("mem", ""), "M") for resources in given)
    return memory, sum(_least(resources.get("gres/gpu", "")) or 0 for resources in given) or None


def _with_wait(
    client: Client, job: Job, records: Sequence[SlurmJob], parts: Sequence[Fields], found: Details
) -> Details:
    # A heterogeneous job starts only when every component can.
    held = [pair for pair in zip(records, parts) if pair[1].word("Priority") == "0"]
    with_reason = [pair for pair in zip(records, parts) if pair[1].word("Reason")]
    record, part = (held or with_reason or [(records[0], parts[0])])[0]
    value = _least(part.word("Priority"))
    waiting = queueing.waiting(
        job.id, record.state, part.word("Reason") or "None", part.word("Dependency") or None, value
    )
    if waiting.reason in queueing.PARTITION_LIMITS:
        limits = _partitions(client, part.word("Partition").split(","))
        waiting = queueing.with_limits(waiting, limits)
    if not waiting.held:
        start = max(epoch(fields.word("StartTime")) or 0 for fields in parts)
        waiting = replace(waiting, estimated_start=iso_if_ahead(start))
    found = replace(found, waiting=waiting)
    if value is not None:
        priority = queueing.priority(client, record.raw_id, value, part.word("Partition"))
        found = replace(found, priority=priority)
    return _with_fair_share(found, queueing.shares(client, job.owner)) if job.owner else found


def _with_fair_share(found: Details, shares: queueing.Shares) -> Details:
    """That of the job's account in its partition, or else in any."""
    fitting = [
        share
        for queue in (found.queue, None)
        for share in shares.found or ()
        if share.account == found.account and share.queue == queue
    ]
    return replace(found, fair_share=fitting[0] if fitting else None, notes=shares.notes)


def _partitions(client: Client, names: Sequence[str]) -> dict[str, Callable[[str], str]]:
    text = client.try_ask("scontrol", "-a", "-o", "show", "partition").stdout
    every = dict(re.findall(r"^PartitionName=(\S+)(.*)", text, re.MULTILINE))
    return {name: Fields(every[name]).word for name in names if name in every}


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

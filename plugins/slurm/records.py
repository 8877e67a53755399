"""Reading what scontrol, squeue and sacct print: jobs, and their durations, sizes and times."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import field
from datetime import datetime

from padbpy.errors import UsageError
from padbpy.lazy import dataclass, pattern
from padbpy.model.job import Note
from padbpy.model.ranges import fold
from padbpy.rmgr import State

_STATES: dict[State, str] = {
    # SPECIAL_EXIT is a job that was put back in the queue and held.
    "pending": "PENDING CONFIGURING EXPEDITING POWER_UP_NODE REQUEUED REQUEUE_FED REQUEUE_HOLD "
    "RESV_DEL_HOLD SPECIAL_EXIT",
    "running": "RUNNING RESIZING SIGNALING UPDATE_DB",
    "suspended": "SUSPENDED STOPPED",
    # No step can start in a COMPLETING job, and its processes have been sent SIGKILL.
    "finished": "BOOT_FAIL CANCELLED COMPLETED COMPLETING DEADLINE FAILED LAUNCH_FAILED NODE_FAIL "
    "OUT_OF_MEMORY PREEMPTED RECONFIG_FAIL REVOKED STAGE_OUT TIMEOUT",
}
LIVELIEST: tuple[State, ...] = ("running", "suspended", "pending", "finished")
STATES = {word: state for state, words in _STATES.items() for word in words.split()}


# Slurm before 20.02 says Pack for Het, and before 14.11 Name for JobName.
_HEADER = pattern(
    r"^JobId=(?P<raw>\d+)(?: ArrayJobId=(?P<array>\d+) ArrayTaskId=(?P<task>\S+)"
    r"(?: ArrayTaskThrottle=\d+)?| (?:Het|Pack)JobId=(?P<het>\d+) (?:Het|Pack)JobOffset="
    r"(?P<offset>\d+))?(?P<named> (?:Job)?Name=)?",
    re.MULTILINE,
)
# A directory's user and group names can hold spaces.
_USER = (
    r"UserId=(?P<owner>[^\n(=]+(?=\(\d+\))|[^\s(=]+)(?:\(\d+\))?"
    r"(?: GroupId=(?P<group>[^\n(=]+)\(\d+\))?"
)
# The fields after the node list that hold a user's text.
_LATE_TEXT = pattern(r"\s(Command|WorkDir|\w*Comment|Std(In|Out|Err)|SubmitLine|Extra)=")
_LINE_START = r"\n +"
_WORD_START = r"\s"
_DURATION = pattern(r"(?:(?:(\d{1,9})-)?(\d{1,9}):)?(\d{1,9}):(\d\d(?:\.\d{1,9})?)", re.ASCII)
_SIZE = pattern(r"(\d{1,20}(?:\.\d{1,9})?)([KMGTP]?)", re.ASCII)
_OUT_OF_MEMORY = 125  # what Slurm puts in place of a signal
_LONGEST = 60  # characters of an array's indices, for each state

Row = dict[str, str]  # by sacct's names for the fields


@dataclass(frozen=True)
class SlurmJob:
    """One of Slurm's job records: a plain job, an array element or a heterogeneous component."""

    raw_id: str
    parent: str  # the array's or heterogeneous job's id, or else raw_id
    task: str | None  # an array index, or a range of those that have not started
    offset: str | None  # which component of a heterogeneous job
    state: str
    owner: str | None
    group: str | None
    nodes: str
    elapsed: int | None
    name: str | None = None
    sluid: str | None = None
    text: str = field(default="", compare=False, repr=False)  # scontrol's, from the true UserId on

    @property
    def id(self) -> str:
        if self.offset is not None:
            return f"{self.parent}+{self.offset}"
        return f"{self.parent}_{self.task}" if self.task and self.task.isdigit() else self.parent


def read_scontrol(text: str) -> list[SlurmJob]:
    """The records in `scontrol show job ID`, in its usual form or on one line each.

    scontrol quotes nothing, not even a newline, so only the very first line's ids are certain. A
    later line starts a record only if it names another member of the same array or het job.
    """
    text = text.replace("\r\n", "\n")
    headers: dict[str, re.Match[str]] = {}
    family = None
    for header in _HEADER.finditer(text):
        if not headers:
            family = (header["array"], header["het"])
        elif family == (None, None) or family != (header["array"], header["het"]):
            continue
        headers.setdefault(header["raw"], header)
    ends = [*(header.start() for header in headers.values()), len(text)][1:]
    records = (_record(h, text[h.end() : end]) for h, end in zip(headers.values(), ends))
    return [record for record in records if record]


def _record(header: re.Match[str], body: str) -> SlurmJob | None:
    found = _fields(body, _LINE_START, "NodeList") or _fields(body, _WORD_START, "NodeList")
    found = found or _fields(body, _WORD_START, "JobState")
    if not found:
        return None
    user, fields = found
    # These two come between the name and the owner, when they come at all.
    name, sluid = body[: user.start()], None
    for _ in range(2):
        if tail := re.search(r"\s(?:SLUID=(s[0-9A-Z]{13})|(?:Het|Pack)JobIdSet=\S+)\s*\Z", name):
            name, sluid = name[: tail.start()], sluid or tail[1]
    return SlurmJob(
        raw_id=header["raw"],
        parent=header["array"] or header["het"] or header["raw"],
        task=header["task"],
        offset=header["offset"],
        state=fields["JobState"],
        owner=user["owner"],
        group=user["group"],
        nodes=fields.get("NodeList", ""),
        elapsed=seconds(fields.get("RunTime", "")),
        name=name.rstrip() if header["named"] else None,
        sluid=sluid,
        text=body[user.start() :],
    )


def _fields(body: str, start: str, needed: str) -> tuple[re.Match[str], dict[str, str]] | None:
    """The true UserId and the fields from there to NodeList.

    The job's name comes before that run of fields, and its paths and comments after. So of several
    such runs, the true one is the last before any path or comment.
    """
    users = list(re.finditer(start + _USER, body))
    ends = [*(user.start() for user in users), len(body)][1:]
    runs = [(user, body[user.end() : end]) for user, end in zip(users, ends)]
    found = None
    # Slurm always prints ReqNodeList, so a run without it loses to one that has it.
    for user, text in [run for run in runs if "ReqNodeList=" in run[1]] or runs:
        fields: dict[str, str] = {}
        for key, before in (("JobState", start), ("RunTime", _WORD_START), ("NodeList", start)):
            if match := re.search(rf"{before}{key}=(\S*)", text):
                fields[key] = match[1]
        if "JobState" in fields and needed in fields:
            found = user, fields
        if found and _LATE_TEXT.search(text):
            break
    return found


def array_error(family: Sequence[SlurmJob]) -> UsageError:
    """For an array's id, where one element's is needed."""
    states = defaultdict(list)
    for record in sorted(
        family, key=lambda record: (*LIVELIEST, None).index(STATES.get(record.state))
    ):
        states[record.state.lower().replace("_", " ")].append(record)
    listed = {state: _indices(records) for state, records in states.items()}
    return UsageError(
        f"job {family[0].parent} is an array: "
        + "; ".join(f"{state} {indices}" for state, indices in listed.items()),
        remedy=_example(family[0], next(iter(listed.values()))),
    )


def array_notes(record: SlurmJob) -> tuple[Note, ...]:
    """For the one record that elements share until they start."""
    if record.task is None or record.task.isdigit():
        return ()
    indices = _indices([record])
    most = re.search(r"%([0-9]+)", record.task)
    text = f"job {record.parent} is an array, and this is true of each of its elements {indices}"
    text += f", of which {most[1]} may run at once" if most else ""
    return (Note(text, _example(record, indices)),)


def _indices(records: Sequence[SlurmJob]) -> str:
    tasks = [re.sub(r"[][]|%[0-9]*", "", record.task or "") for record in records]
    single = fold(sorted(int(task) for task in tasks if task.isdecimal()))
    text = ",".join(filter(None, (single, *(task for task in tasks if not task.isdecimal()))))
    return text if len(text) <= _LONGEST else text[:_LONGEST].rpartition(",")[0] + ",..."


def _example(record: SlurmJob, indices: str) -> str:
    first = re.match(r"[0-9]+\b", indices)
    return f"name one, as in {record.parent}_{first[0] if first else 'INDEX'}"


def exact_seconds(text: str) -> float | None:
    """[[days-]hours:]minutes:seconds[.fraction]. None for UNLIMITED, INVALID and the like."""
    match = _DURATION.fullmatch(text.strip())
    if not match:
        return None
    days, hours, minutes = (int(part or 0) for part in match.groups()[:3])
    return ((days * 24 + hours) * 60 + minutes) * 60 + float(match[4])


def seconds(text: str) -> int | None:
    exact = exact_seconds(text)
    return None if exact is None else int(exact)


def size(text: str, unit: str = "") -> int | None:
    """Bytes, from such as 1234K or 1.50G. `unit` is that of a bare number, such as M."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        return None
    return int(float(match[1]) * (1 << 10 * " KMGTP".index(match[2] or unit or " ")))


def epoch(text: str) -> int | None:
    """Seconds since 1970, from those or from a local time. None for Unknown and None."""
    text = text.strip()
    if re.fullmatch(r"[0-9]{1,11}", text):
        return int(text) or None
    try:
        return int(datetime.strptime(text, "%Y-%m-%dT%H:%M:%S").timestamp())
    except (ValueError, OverflowError, OSError):
        return None


def indices(job_id: str) -> list[range]:
    """The elements that share a record such as 12_[3-9:2,20%4], as they have not started."""
    match = re.fullmatch(r"[0-9]+_\[([0-9,:-]+)(?:%[0-9]+)?\]", job_id)
    terms = re.findall(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", match[1]) if match else []
    return [range(int(low), int(high or low) + 1, int(by or 1) or 1) for low, high, by in terms]


def holds(shared_id: str, element_id: str) -> bool:
    """Whether a record such as 12_[3-9] stands for an element such as 12_4."""
    array, _, index = element_id.partition("_")
    if not index.isdecimal() or not shared_id.startswith(f"{array}_"):
        return False
    return any(int(index) in span for span in indices(shared_id))


def tres(text: str) -> dict[str, str]:
    """Such as cpu=4,mem=8G,gres/gpu=1."""
    return {name: value for name, _, value in (t.partition("=") for t in text.split(",")) if value}


def state_of(row: Row) -> str:
    """Without the `by 1234` that follows CANCELLED."""
    return row["State"].partition(" ")[0]


def count(text: str) -> int | None:
    """Old versions write 1,024 nodes or processors as 1K."""
    return size(text)


def exit_of(text: str) -> tuple[int | None, int | None]:
    """The status or the signal, from STATUS:SIGNAL."""
    match = re.fullmatch(r"([0-9]{1,3}):([0-9]{1,3})", text)
    if not match or int(match[2]) == _OUT_OF_MEMORY:
        return None, None
    status, signal = int(match[1]), int(match[2])
    return (status or None, signal) if signal else (status, None)


def job_exit(text: str, state: str | None) -> tuple[int | None, int | None]:
    """As `exit_of`. A job that Slurm ended has 0:0, which would read as success."""
    status, signal = exit_of(text)
    return status if status or state == "COMPLETED" else None, signal

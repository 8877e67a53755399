"""Reading what scontrol, squeue and sacct print about jobs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from padbpy import hostlist
from padbpy.errors import UsageError
from padbpy.model.details import Placement
from padbpy.model.ranges import fold, spans
from padbpy.model.snapshot import Note
from padbpy.rmgr import State

from .sacct import seconds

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

# The same seven columns from either command. None of them is text that a user chooses.
SQUEUE_FORMAT = "%i|%A|%T|%u|%g|%N|%M"
SACCT_FORMAT = "JobID,JobIDRaw,State,User,Group,NodeList,Elapsed"
_ROW = re.compile(
    r"(?P<parent>\d+)(?:_(?P<task>[^|]+)|\+(?P<offset>\d+))?\|(?P<raw>\d+)\|"
    r"(?P<state>[A-Z_]+)(?: by \d+)?\|(?P<owner>[^|]*)\|(?P<group>[^|]*)\|"
    r"(?P<nodes>[^|]*)\|(?P<time>[^|]*)"
)

# Slurm before 20.02 says Pack for Het, and before 14.11 Name for JobName.
_HEADER = re.compile(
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
_LATE_TEXT = re.compile(r"\s(Command|WorkDir|\w*Comment|Std(In|Out|Err)|SubmitLine|Extra)=")
_LINE_START = r"\n +"
_WORD_START = r"\s"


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


def read_rows(text: str) -> list[SlurmJob]:
    """The lines in SQUEUE_FORMAT or SACCT_FORMAT. Banners, headings and steps are passed over."""
    return [
        SlurmJob(
            raw_id=row["raw"],
            parent=row["parent"],
            task=row["task"],
            offset=row["offset"],
            state=row["state"],
            owner=row["owner"] or None,
            group=row["group"] or None,
            nodes=row["nodes"],
            elapsed=seconds(row["time"]),
        )
        for row in map(_ROW.fullmatch, map(str.strip, text.split("\n")))
        if row
    ]


def could_be_forged(text: str) -> bool:
    """Whether scontrol's text has two of a field, so that one may be part of a name or comment."""
    keys = ("UserId", "JobState", "NodeList")
    return any(len(re.findall(rf"\s{key}=", text)) > 1 for key in keys)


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


_NOTHING = ("", "(null)", "N/A", "None", "Unknown")
# These hold a user's text, and come after all that Slurm itself has decided.
_LATE = r"Command|SubmitLine|WorkDir|\w*Comment|Extra|Std(?:Err|In|Out)"
_LAST = rf"{_LATE}|Power|Switches|BurstBuffer|MailUser|\w*(?:Tres|TRES)\w*"
_PLACED = re.compile(r"\sNodes=(\S+) CPU_IDs=(\S*)(?: Mem=(\d{1,15}))?(?: GRES(?:_IDX)?=(\S*))?")


class Fields:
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


_LONGEST = 60  # characters of indices, for each state
_ORDER = ("running", "suspended", "pending", "finished", None)


def refusal(family: Sequence[SlurmJob]) -> UsageError:
    states = defaultdict(list)
    for record in sorted(family, key=lambda record: _ORDER.index(STATES.get(record.state))):
        states[record.state.lower().replace("_", " ")].append(record)
    listed = {state: _indices(records) for state, records in states.items()}
    return UsageError(
        f"job {family[0].parent} is an array: "
        + "; ".join(f"{state} {indices}" for state, indices in listed.items()),
        remedy=_example(family[0], next(iter(listed.values()))),
    )


def notes(record: SlurmJob) -> tuple[Note, ...]:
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

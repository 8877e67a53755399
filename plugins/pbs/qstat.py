"""Running `qstat -f` and reading it, and PBS's job ids, durations and sizes.

qstat quotes nothing, not even a newline, so a path or a variable can imitate its other lines. What
tells them apart is that the server sends a job's attributes in a fixed order.
"""

from __future__ import annotations

import re
from dataclasses import field
from typing import NamedTuple

from padbpy import hostlist
from padbpy.errors import SchedulerError
from padbpy.lazy import dataclass, pattern
from padbpy.rmgr import Job, Output, State

from ..common import BaseClient, failed, reading_hosts

STATES: dict[str, State] = {
    # Queued, held, waiting for its start time, in transit.
    **dict.fromkeys("QHWT", "pending"),
    # B is an array some of whose elements have begun.
    **dict.fromkeys("RB", "running"),
    # U is suspended because a workstation's user is back.
    **dict.fromkeys("SU", "suspended"),
    # Exiting, completed (Torque), finished, a finished element, moved to another server.
    **dict.fromkeys("ECFXM", "finished"),
}
# 77, 77.head, 77[4].head, 77[].head, old Torque's 77-4.head, 77.head@other:15001
_SERVER = r"(\w[\w.-]*)(?::[0-9]+)?"
_ELEMENT = r"(\[[0-9]*\]|-[0-9]+)?"
_SERVERS = rf"(?:\.{_SERVER})?(?:@{_SERVER})?"
_ID = rf"(?a)0*([0-9]{{1,20}}){_ELEMENT}{_SERVERS}"
JOB_ID = pattern(rf"(?a)(?P<number>[0-9]+{_ELEMENT}){_SERVERS}")
_DURATION = r"(?a)(?:\d{1,12}:){0,3}\d{1,12}(?:\.\d*)?"
_SIZE = r"(?a)(\d{1,20}(?:\.\d{1,9})?)([kmgtp]?)([bw]?)"
_WORD_BYTES = 8
_HEADER = pattern(r"Job Id:[ \t]*(\S+)\s*", re.IGNORECASE)

# Attributes that hold a user's text, in the groups in which they come.
_BEFORE_HOSTS = frozenset({"account_name", "error_path"})
_AFTER_HOSTS = frozenset({"output_path", "mail_users", "variable_list", "shell_path_list"})
_LAST = frozenset(
    {"comment", "sched_hint", "submit_args", "submit_arguments", "init_work_dir", "jobdir"}
    | {"argument_list", "executable", "project"}
)
# A full record always has more attributes after these.
_NEVER_LAST = _BEFORE_HOSTS | _AFTER_HOSTS | {"job_name"}


@dataclass
class PbsJob:
    """One job's record."""

    id: str
    attributes: list[tuple[str, str]] = field(default_factory=list)  # keys in lower case
    # The ids on `Job Id:` lines that seem to be part of a value.
    doubtful: list[str] = field(default_factory=list)

    def early(self, key: str) -> str | None:
        """An attribute that comes after the job's name and before the rest of a user's text."""
        return self._before(key, _BEFORE_HOSTS | _AFTER_HOSTS | _LAST, anywhere=True)

    def placement(self, key: str, *, certain: bool) -> str | None:
        """exec_host or its like. `certain` says that the job must have one somewhere."""
        return self._before(key, _AFTER_HOSTS | _LAST, anywhere=certain)

    def late(self, key: str) -> str | None:
        """An attribute that may come after the job's variables."""
        return self._before(key, _LAST, anywhere=True)

    def only(self, key: str) -> str | None:
        """An attribute, unless a user's text imitates it with another value."""
        values = {value for name, value in self.attributes if name == key}
        return values.pop() or None if len(values) == 1 else None

    def _before(self, key: str, fence: frozenset[str], *, anywhere: bool) -> str | None:
        # The true line follows imitations in earlier attributes and precedes those in later ones.
        found = None
        for name, value in self.attributes:
            if name == key:
                found = value
            elif name in fence and (found is not None or not anywhere):
                break
        return found


def read_qstat(text: str) -> list[PbsJob]:
    text = text.replace("\r\n", "\n")
    first = re.search(r"^Job Id:.*\n+([ \t]*)", text, re.IGNORECASE | re.MULTILINE)
    if not first:
        return []
    # A tab after a newline folds a long value, except that Slurm's wrapper indents with it.
    indent = first[1]
    if not indent.startswith("\t"):
        text = text.replace("\n\t", "")
    attribute = re.compile(re.escape(indent) + r"([A-Za-z][\w.-]*) =(?: (.*))?")

    # A server gives every job an Output_Path, so no record ends between Job_Name and that.
    has_paths = f"\n{indent}Output_Path = " in text

    records: list[PbsJob] = []
    key, previous, unfinished = "", "", False
    for line in text.split("\n"):
        if header := _HEADER.fullmatch(line):
            if unfinished or key in _NEVER_LAST or (key in _LAST and previous.strip()):
                records[-1].doubtful.append(header[1])
            else:
                records.append(PbsJob(header[1]))
                key = ""
        elif records and (match := attribute.fullmatch(line)):
            key = match[1].lower()
            if key == "output_path" or not records[-1].attributes:
                unfinished = has_paths and key == "job_name"
            records[-1].attributes.append((key, (match[2] or "").strip()))
        previous = line
    return records


class JobId(NamedTuple):
    number: str
    element: str  # such as [4] or old Torque's -4; [] for an array as a whole
    server: str

    def is_same(self, other: JobId) -> bool:
        return self[:2] == other[:2] and self.shares_server(other)

    def shares_server(self, other: JobId) -> bool:
        """Commands and daemons differ in how much of the server's name they give."""
        short, long = sorted((self.server, other.server), key=len)
        return not short or f"{long}.".startswith(f"{short}.")


def read_id(text: str) -> JobId | None:
    match = re.fullmatch(_ID, text) if len(text) < 600 else None
    return JobId(match[1], match[2] or "", (match[3] or "").lower()) if match else None


def seconds(text: str | None) -> int | None:
    """[[[days:]hours:]minutes:]seconds[.fraction]. Torque 5 and later log bare seconds."""
    text = (text or "").strip()
    if not re.fullmatch(_DURATION, text):
        return None
    parts = reversed(text.partition(".")[0].split(":"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400)))


def size(text: str | None) -> int | None:
    """Bytes, from such as 812344kb, 2gb or 10mw, where w is for words."""
    match = re.fullmatch(_SIZE, (text or "").strip().lower())
    if not match:
        return None
    scale = 1 << 10 * " kmgtp".index(match[2] or " ")
    return int(float(match[1]) * scale) * (_WORD_BYTES if match[3] == "w" else 1)


def integer(text: str | None) -> int | None:
    text = (text or "").strip()
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else None


def describe(record: PbsJob, rmgr: str) -> Job:
    letter = record.early("job_state")
    if letter is None or letter not in STATES:
        found = "no job_state" if letter is None else f"the unfamiliar state {letter[:20]!r}"
        raise SchedulerError(
            f"qstat gives job {record.id} {found}", remedy=f"check `qstat -f '{record.id}'`"
        )
    state, used = STATES[letter], record.early("resources_used.walltime") or ""
    return Job(
        id=record.id,
        rmgr=rmgr,
        state=state,
        owner=owner_of(record),
        # A requeued job can still show the hosts of its last run.
        hosts=() if state == "pending" or "[]" in record.id else hosts_of(record, state),
        name=name_of(record),
        group=group_of(record),
        scheduler_state=letter,
        elapsed_seconds=seconds(used) if re.fullmatch(r"\d{1,9}:\d\d:\d\d", used) else None,
    )


def size_of(record: PbsJob) -> tuple[int | None, int | None]:
    """The nodes and processors that a job asks for. To PBS Pro, a node is a chunk."""
    nodes = integer(record.only("resource_list.nodect"))
    cpus = integer(record.only("resource_list.ncpus"))
    procs = integer(record.only("resource_list.procs"))
    request = record.only("resource_list.nodes")
    if not request or record.only("resource_list.select"):
        return nodes, cpus or procs
    # Torque: 2:ppn=8+n7:ppn=4:gpus=1
    counted = slots = 0
    for term in request.split("+"):
        count = integer(term.partition(":")[0]) or 1
        each = re.search(r":ppn=([0-9]{1,6})", term)
        counted, slots = counted + count, slots + count * (int(each[1]) if each else 1)
    return nodes or counted, max(slots + (procs or 0), cpus or 0)


def name_of(record: PbsJob) -> str | None:
    return next((value for key, value in record.attributes if key == "job_name"), None)


def group_of(record: PbsJob) -> str | None:
    return _account(record.late("egroup"))


def owner_of(record: PbsJob) -> str | None:
    # Job_Owner is user@host, and a directory's user names can hold an @ of their own.
    owner = record.early("job_owner")
    return owner.rsplit("@", 1)[0] if owner else _account(record.late("euser"))


def _account(text: str | None) -> str | None:
    """A user's or group's name, less the number that Slurm's wrapper puts after it."""
    match = re.fullmatch(r"(\w[\w .@\\$-]*)(?:\(\d+\))?", text or "")
    return match[1] if match else None


def hosts_of(record: PbsJob, state: State) -> tuple[str, ...]:
    # exec_vnode comes last because a vnode's name need not be a host's.
    readers = (
        ("exec_host", hostlist.exec_host),
        ("exechost", hostlist.exec_host),
        ("exec_vnode", hostlist.exec_vnode),
    )
    # A job that was deleted while queued has no hosts, so any that it seems to have are imitations.
    for certain in (False,) if state == "finished" else (False, True):
        for key, read in readers:
            remedy = f"check `qstat -f '{record.id}'`"
            with reading_hosts(f"the {key} of job {record.id}", remedy):
                if hosts := read(record.placement(key, certain=certain) or ""):
                    return hosts
    return ()


class Client(BaseClient):
    def qualified(self, job_id: str) -> str:
        """qstat completes a bare number with the default server's name, even before an @."""
        server = self.settings.pbs_server
        if not server or "@" in job_id:
            return job_id
        return job_id + ("@" if "." in job_id else ".") + server

    def record(self, job_id: str) -> tuple[PbsJob | None, Output]:
        """The record under this very id, even of a finished job, and what qstat last printed."""
        output = self.run("qstat", "-f", self.qualified(job_id))
        # Only PBS Pro says this, so -x cannot mean Torque's XML.
        if not read_qstat(output.stdout) and "Job has finished" in output.stderr + output.stdout:
            output = self.run("qstat", "-x", "-f", self.qualified(job_id))
        return next((job for job in read_qstat(output.stdout) if job.id == job_id), None), output

    def all_jobs(self, *flags: str) -> list[PbsJob]:
        server = [f"@{self.settings.pbs_server}"] if self.settings.pbs_server else []
        output = self.run("qstat", "-f", *flags, *server)
        records = read_qstat(output.stdout)
        if output.status and not records and (output.stderr + output.stdout).strip():
            raise no_record(output)
        return records

    def jobs_of(self, user: str | None, *flags: str) -> list[PbsJob]:
        """With the elements of their arrays. An id may come twice. None means every user."""

        def is_meant(record: PbsJob) -> bool:
            return user is None or owner_of(record) == user

        # With -u, qstat prints its table instead of the full form.
        records = self.all_jobs(*flags)
        if any("[]" in record.id and is_meant(record) for record in records):
            records = self.all_jobs(*flags, "-t")
        found = []
        for record in records:
            values = (value for _, value in record.attributes)
            if not record.doubtful or not any((user or "") in value for value in values):
                found.append(record)
                continue
            # Asked for one job, qstat starts with a `Job Id:` line that nobody can have written.
            for job_id in filter(JOB_ID.fullmatch, dict.fromkeys([record.id, *record.doubtful])):
                alone = read_qstat(self.run("qstat", *flags, "-f", job_id).stdout)[:1]
                found += [job for job in alone if job.id == job_id]
        return [job for job in found if is_meant(job) and JOB_ID.fullmatch(job.id)]


def no_record(output: Output) -> SchedulerError:
    return failed("qstat", output, "qstat -B", "printed no job record")

"""IBM Spectrum LSF, Platform LSF and OpenLava."""

from __future__ import annotations

import json
import os
import re
import shutil
from dataclasses import replace
from typing import NamedTuple

from padbpy import hostlist
from padbpy.errors import PadbError, SchedulerError, UnknownJob
from padbpy.rmgr import Job, Marks, QueuedJob, ResourceManager, State

from .common import each_queued, failed, reading_hosts, unfamiliar_state, whole_array

# Patterns are compiled on use, so that detection does not pay for them.
_ID = r"([0-9]+)(?:\[([0-9]{1,10})\])?"
_HEADER = r"(?m)^\s*JOBID +USER +STAT +QUEUE +FROM_HOST +EXEC_HOST\b.*"
_ROW = rf"{_ID} +(\S+) +([A-Z_]+) +\S+ +\S+( *)(.*)"
_MORE_HOSTS = r"\s{8,}(\S+)\s*"
# The name is all before the last of these; or, with -W, before the first of the other form.
_SUBMITTED = (
    r"(.*?) +\d\d/\d\d-\d\d:\d\d:\d\d .*|(.*) +\S+ +\d{1,2} \d\d:\d\d(?::\d\d)?(?: \d{4})?\s*"
)
# Padding after FROM_HOST is shorter than this, so such a gap is an empty EXEC_HOST.
_EMPTY_COLUMN = 13
_NEVER_PLACED = ("PEND", "PSUSP")
_STATES: dict[str, State] = {
    # PSUSP is held before it starts, WAIT is behind others in its chunk, PROV is waking a host.
    **dict.fromkeys(("PEND", "PSUSP", "WAIT", "PROV", "FWD_PEND"), "pending"),
    # UNKWN: LSF has lost touch with the first host, which does not stop the job's processes.
    **dict.fromkeys(("RUN", "UNKWN"), "running"),
    **dict.fromkeys(("USUSP", "SSUSP"), "suspended"),
    **dict.fromkeys(("DONE", "EXIT", "ZOMBI", "PDONE", "PERR"), "finished"),
}
# To bjobs, job 0 is every job.
_JOB_ID = r"0*([1-9][0-9]{0,17})(?:\[0*([1-9][0-9]{0,9})\])?"
# From the newest bjobs to the oldest. Without -X, a condensed group's name stands for its hosts.
_OPTIONS = (
    ("-X", "-json", "-o", "jobid jobindex stat user exec_host run_time job_name"),
    ("-X", "-w"),
    ("-w",),
)
_NO_SUCH_JOB = r"Job <[^>]*> is not found|No (\w+ )?jobs? found|Illegal job ID"


class LsfJob(NamedTuple):
    """One row of bjobs."""

    number: str
    element: int | None  # 0 outside an array; None if bjobs did not say
    state: str = ""
    owner: str | None = None
    hosts: str = ""
    name: str | None = None
    seconds: int | None = None
    error: str | None = None

    @property
    def id(self) -> str:
        return f"{self.number}[{self.element}]" if self.element else self.number

    @property
    def slots(self) -> int | None:
        """From such as 4*hostA:hostB:hostB."""
        terms = filter(None, self.hosts.strip("-").split(":"))
        return sum(_leading_number(term) or 1 if "*" in term else 1 for term in terms) or None


def read_bjobs(text: str) -> list[LsfJob] | None:
    """None if the text is neither form."""
    header = re.search(_HEADER, text)
    # A site's wrapper, or LSF itself while it is busy, may print something first.
    brace = re.search(r"^\s*\{", text, re.MULTILINE)
    if header and not (brace and brace.start() < header.start()):
        return _table(text[header.end() :])
    return _json(text[brace.end() - 1 :]) if brace else None


def _json(text: str) -> list[LsfJob] | None:
    try:
        document = json.JSONDecoder(strict=False).raw_decode(text)[0]
    except (ValueError, RecursionError):
        return None
    rows = document.get("RECORDS", [] if document.get("JOBS") == 0 else None)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return None
    records = []
    for row in rows:
        fields = {key: str(value) for key, value in row.items() if value not in (None, "", "-")}
        job_id = re.fullmatch(_ID, fields.get("JOBID", ""))
        if not job_id and "ERROR" not in fields:
            return None
        name = fields.get("JOB_NAME")
        index = _leading_number((job_id and job_id[2]) or fields.get("JOBINDEX"))
        records.append(
            LsfJob(
                number=job_id[1] if job_id else "",
                element=_index_in(name) if index is None else index,
                state=fields.get("STAT", ""),
                owner=fields.get("USER"),
                hosts=fields.get("EXEC_HOST", ""),
                name=name,
                seconds=_seconds(fields.get("RUN_TIME", "")),
                error=fields.get("ERROR"),
            )
        )
    return records


def _table(text: str) -> list[LsfJob] | None:
    records: list[LsfJob] = []
    for line in text.replace("\r\n", "\n").split("\n"):
        if row := re.fullmatch(_ROW, line):
            number, index, owner, state, gap, rest = row.groups()
            hosts, _, after = rest.partition(" ")
            if hosts != "-" and (len(gap) >= _EMPTY_COLUMN or state in _NEVER_PLACED):
                hosts, after = "", rest
            dated = re.fullmatch(_SUBMITTED, after)
            name = (dated[1] or dated[2] or "").strip() if dated else None
            # The table's JOBID is the array's. An element's index ends its name.
            element = int(index) if index else _index_in(name)
            records.append(LsfJob(number, element, state, owner, hosts, name or None))
        elif records and records[-1].hosts and (more := re.fullmatch(_MORE_HOSTS, line)):
            records[-1] = records[-1]._replace(hosts=f"{records[-1].hosts}:{more[1]}")
    return records if records or not text.strip() else None


def _index_in(name: str | None) -> int | None:
    match = re.search(r"\[([0-9]{1,10})\]$", name or "")
    return int(match[1]) if match else (0 if name else None)


def _leading_number(text: str | None) -> int | None:
    match = re.match(r"[0-9]{1,10}", text or "")
    return int(match[0]) if match else None


def _seconds(text: str) -> int | None:
    if clock := re.fullmatch(r"([0-9]{1,9}):([0-9]{2}):([0-9]{2})", text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    return _leading_number(text) if "second" in text else None


class Lsf(ResourceManager):
    name = "lsf"
    order = 30

    def detect(self) -> bool:
        return shutil.which("bjobs") is not None

    def job(self, job_id: str) -> Job:
        wanted = re.fullmatch(_JOB_ID, job_id)
        if not wanted:
            raise UnknownJob(
                f"{job_id!r} is not an LSF job id",
                remedy="give an id as bjobs shows it, such as 123 or '123[4]'",
            )
        number, index = wanted[1], int(wanted[2] or 0)
        asked = f"{number}[{index}]" if index else number
        records = [record for record in self._bjobs("-a", asked) if record.number == number]
        if index:
            records = [r._replace(element=index) for r in records if r.element in (index, None)]
        if not records:
            raise UnknownJob(
                f"LSF knows no job {asked}",
                remedy="check the id with bjobs -a; bhist shows jobs that ended long ago",
            )
        if len({record.element for record in records}) > 1:
            records.sort(key=lambda record: record.element or 0)
            running = [f"'{r.id}'" for r in records if _STATES.get(r.state) == "running"]
            raise whole_array(number, running, f"'{number}[INDEX]'")
        # A job that was requeued is also listed as it ended before.
        return self._describe(min(records, key=lambda r: _STATES.get(r.state) == "finished"))

    def own_job_id(self) -> str | None:
        job, index = os.environ.get("LSB_JOBID"), os.environ.get("LSB_JOBINDEX", "")
        in_array = index.isdecimal() and index != "0"
        return f"{job}[{index}]" if job and in_array else job

    def running_jobs(self, user: str) -> list[str]:
        records = self._bjobs("-u", user)
        ids = (r.id for r in records if _STATES.get(r.state) == "running")
        return list(dict.fromkeys(ids))

    def jobs_to_sweep(self, user: str | None) -> list[QueuedJob | PadbError] | None:
        records = self._bjobs("-u", "all" if user is None else user)
        live = {r.id: r for r in records if _STATES.get(r.state) != "finished"}.values()
        return each_queued(lambda record: QueuedJob(self._describe(record), record.slots), live)

    def marks(self, job: Job) -> Marks:
        number, _, index = job.id.rstrip("]").partition("[")
        cgroups = (rf"/lsf/[^/]+/job\.{re.escape(job.id)}(?:[./]|$)",)
        if index:
            return Marks(cgroups, "LSB_JOBID LSB_JOBINDEX", f"{number} {index}")
        return Marks(cgroups, "LSB_JOBID", number)

    def _bjobs(self, *selection: str) -> list[LsfJob]:
        environ = {name: value for name, value in os.environ.items() if name != "LSB_BJOBS_FORMAT"}
        for options in _OPTIONS:
            output = self.run("bjobs", *options, *selection, environ=environ)
            records = read_bjobs(output.stdout)
            if records is None and re.search(_NO_SUCH_JOB, output.stderr + output.stdout):
                return []
            if records is None:
                continue
            for record in records:
                if record.error and not re.search(_NO_SUCH_JOB, record.error):
                    raise failed("bjobs", replace(output, stderr=record.error), "bjobs")
            return [record for record in records if not record.error]
        raise failed("bjobs", output, "bjobs")

    def _describe(self, record: LsfJob) -> Job:
        remedy = f"check `bjobs -l '{record.id}'`"
        state = _STATES.get(record.state)
        if state is None:
            raise unfamiliar_state("bjobs", record.id, record.state, remedy)
        with reading_hosts(f"the exec_host of job {record.id}", remedy):
            # A requeued job can still show the hosts of its last run.
            hosts = () if state == "pending" else hostlist.lsf_exec_host(record.hosts)
        if not hosts and state in ("running", "suspended"):
            raise SchedulerError(f"bjobs does not say where job {record.id} runs", remedy=remedy)
        return Job(
            id=record.id,
            rmgr=self.name,
            state=state,
            owner=record.owner,
            hosts=hosts,
            name=record.name,
            scheduler_state=record.state,
            elapsed_seconds=None if state == "pending" else record.seconds,
        )

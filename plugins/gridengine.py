"""Grid Engine: Sun's, Son of Grid Engine, Open Grid Scheduler, and Univa's or Altair's.

No XML parser is used, because qstat's XML is often not well-formed: it has nameless elements, and
passes on whatever bytes are in a name. No name can hold a `/`, so none can close an element.
"""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import time
from collections import defaultdict
from typing import NamedTuple

from padbpy import hostlist
from padbpy.errors import PadbError, SchedulerError, UnknownJob
from padbpy.rmgr import Job, Marks, QueuedJob, ResourceManager, State

from . import common

# Patterns are compiled on use, so that detection does not pay for them.
# With -f, which a site's sge_qstat file may add, a job's queue is named above it instead.
_PARTS = (
    r"(?s)<Queue-List>\s*<name>([^<]*)</name>|</Queue-List>|<job_list\b([^>]*)>(.*?)</job_list>"
)
_FIELD = r"<(\w+)(?: [^>]*)?>([^/]*?)</\1>"
_TASKS = r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?"
_JOB_ID = r"0*([1-9][0-9]{0,9})(?:\.0*([1-9][0-9]{0,9}))?"
# A state is several letters, and the first group with one of them decides. The other letters (held,
# restarted, in error, being deleted) do not say whether there are processes.
_LETTERS: tuple[tuple[str, State], ...] = (
    ("zx", "finished"),
    ("qw", "pending"),
    ("sSTNP", "suspended"),
    ("rt", "running"),
)
DEBIAN_DEFAULTS = "/etc/default/gridengine"
# qacct reads the whole accounting file, and a pid that is meant for mpirun comes by here too.
_ACCOUNTING_SECONDS = 3.0


class Row(NamedTuple):
    """One job or task in one queue. A parallel job has a row for each slot or queue."""

    number: str
    tasks: str  # empty outside an array; else 3, or for tasks that wait, 4-10:2,15
    state: str
    owner: str | None
    name: str | None
    host: str | None
    master: bool = False
    started: str | None = None
    group: str | None = None
    seconds: int | None = None
    slots: int | None = None

    @property
    def id(self) -> str:
        return f"{self.number}.{self.tasks}" if self.tasks else self.number

    @property
    def spans(self) -> list[range]:
        return [
            range(int(first), int(last or first) + 1, int(step or 1))
            for first, last, step in re.findall(_TASKS, self.tasks)
        ]

    def has_task(self, task: int) -> bool:
        return any(task in span for span in self.spans)


def read_listing(text: str) -> list[Row] | None:
    """None unless the text is a whole answer."""
    if _is_unknown(text):
        return []
    opened = len(re.findall(r"<job_info\b[^>]*(?<!/)>", text))
    if not re.search(r"<job_info\b", text) or text.count("</job_info>") < opened:
        return None
    rows, queue = [], ""
    for part in re.finditer(_PARTS, text):
        if part[3] is None:
            queue = part[1] or ""
            continue
        fields = _fields(part[3])
        if "JB_job_number" not in fields:
            return None
        tasks, slots = fields.get("tasks", ""), fields.get("slots", "")
        rows.append(
            Row(
                number=fields["JB_job_number"],
                tasks=tasks if re.match(_TASKS, tasks) else "",
                state="z" if "zombie" in part[2] else fields.get("state", ""),
                owner=fields.get("JB_owner"),
                name=fields.get("JB_name"),
                host=fields.get("queue_name", queue).partition("@")[2] or None,
                master=fields.get("master") == "MASTER",
                started=fields.get("JAT_start_time"),
                slots=int(slots) if re.fullmatch(r"[0-9]{1,9}", slots) else None,
            )
        )
    return rows


def _is_unknown(text: str) -> bool:
    return re.match(r"\s*(?:<\?xml[^>]*>\s*)?<unknown_jobs\b", text) is not None


def read_accounting(text: str) -> list[Row]:
    """Oldest first."""
    rows = []
    for block in re.split(r"^=+\s*$", text, flags=re.MULTILINE):
        fields = dict(re.findall(r"^(\w+) +(\S.*?)\s*$", block, re.MULTILINE))
        seconds = re.match(r"[0-9]{1,10}", fields.get("ru_wallclock", ""))
        task = fields.get("taskid", "")
        if "jobnumber" in fields:
            rows.append(
                Row(
                    number=fields["jobnumber"],
                    tasks=task if re.fullmatch(_TASKS, task) and int(task.split("-")[0]) else "",
                    state="z",
                    owner=fields.get("owner"),
                    name=fields.get("jobname"),
                    # Of a parallel job, this is only one host among several.
                    host=fields.get("hostname") if fields.get("granted_pe") == "NONE" else None,
                    group=fields.get("group"),
                    seconds=int(seconds[0]) if seconds else None,
                )
            )
    return rows


def _fields(text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, value in re.findall(_FIELD, text):
        if value := value.strip():
            fields.setdefault(name, _unescaped(value) if ";" in value else value)
    return fields


def _unescaped(text: str) -> str:
    import html

    return html.unescape(text.replace("%lt;", "&lt;"))  # as version 8.1.9 misspells it


class GridEngine(ResourceManager):
    name = "gridengine"
    order = 25

    def detect(self) -> bool:
        kind, path = common.qstat_on_path() or (None, "")
        if kind != "gridengine":
            return False
        if os.environ.get("SGE_ROOT"):
            return True
        # Only a script can run without that. Debian's is there whether or not a cluster is.
        if os.path.basename(path) == "gridengine-wrapper":
            return _debian_has_master()
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(2) == b"#!"
        return False

    def job(self, job_id: str) -> Job:
        wanted = re.fullmatch(_JOB_ID, job_id)
        if not wanted:
            raise UnknownJob(
                f"{job_id!r} is not a Grid Engine job id",
                remedy="give an id as qstat shows it, such as 123, or 123.4 for an array's task",
            )
        number, task = wanted[1], wanted[2]
        rows = _select(self._unfinished(number), number, task) or self._finished(number, task)
        if not rows:
            raise UnknownJob(
                f"Grid Engine knows no job {job_id}",
                remedy=f"check the id with qstat; if it has ended, see qacct -j {number}",
            )
        if len({row.tasks for row in rows}) > 1 or not (rows[0].tasks or "0").isdecimal():
            states = {_state(row) for row in rows}
            if states not in ({"pending"}, {"finished"}):
                raise common.whole_array(number, _running(rows), f"{number}.TASK")
            rows = [rows[0]._replace(tasks="", host=None, seconds=None)]
        return self._describe(rows)

    def own_job_id(self) -> str | None:
        job, task = os.environ.get("JOB_ID"), os.environ.get("SGE_TASK_ID", "")
        return f"{job}.{task}" if job and task.isdecimal() else job  # or the task is "undefined"

    def running_jobs(self, user: str) -> list[str]:
        return _running([row for row in self._listing(user, "r") if row.owner == user])

    def jobs_to_sweep(self, user: str | None) -> list[QueuedJob | PadbError] | None:
        def describe(rows: list[Row]) -> QueuedJob:
            tasks = sum(map(len, rows[0].spans)) or 1
            return QueuedJob(self._describe(rows), slots.get(rows[0].id), tasks)

        jobs, whose = defaultdict(list), "*" if user is None else user
        for row in self._listing(whose, "prs"):
            if user in (None, row.owner):
                jobs[row.id].append(row)
        # The rows for each slot do not say whether the master's is one of them.
        slots = {row.id: row.slots for row in self._listing(whose, "r", each_slot=False)}
        return common.each_queued(describe, jobs.values())

    def marks(self, job: Job) -> Marks:
        number, _, task = job.id.partition(".")
        cgroups = (rf"/(?:sge|UGE)/{number}\.{task or 1}(?:/|$)",)
        if task:
            return Marks(cgroups, "JOB_ID SGE_TASK_ID", f"{number} {task}")
        return Marks(cgroups, "JOB_ID", number)

    def _unfinished(self, number: str) -> list[Row]:
        """qstat lists hosts by user and not by job, and everyone's slots would be a long list."""
        with contextlib.suppress(KeyError):
            rows = self._listing(pwd.getpwuid(os.geteuid()).pw_name, "prs")
            if any(row.number == number for row in rows):
                return rows
        details = self.run("qstat", "-xml", "-j", number)
        if _is_unknown(details.stdout) or "jobs do not exist" in details.stderr:
            return []
        owner = re.search(r"<JB_owner>(\w[^<,\s]*)</JB_owner>", details.stdout)
        return self._listing(owner[1] if owner else "*", "prs")

    def _finished(self, number: str, task: str | None) -> list[Row]:
        # Not every version keeps a list of the latest, and not every host has the accounting file.
        with contextlib.suppress(SchedulerError):
            ended = [row for row in self._listing("*", "z") if row.state == "z"]
            if rows := _select(ended, number, task):
                return [row._replace(host=None, started=None) for row in rows]
        with contextlib.suppress(SchedulerError):
            quick = common.with_timeout(self, min(self.settings.timeout, _ACCOUNTING_SECONDS))
            rows = _select(read_accounting(quick.run("qacct", "-j", number).stdout), number, task)
            return list({row.tasks: row for row in rows}.values())  # numbers are used again
        return []

    def _listing(self, user: str, states: str, *, each_slot: bool = True) -> list[Row]:
        output = self.run("qstat", "-xml", *["-g", "t"] * each_slot, "-s", states, "-u", user)
        rows = read_listing(output.stdout)
        if rows is None or (output.status and not rows and output.stderr.strip()):
            raise common.failed("qstat", output, "qstat")
        return rows

    def _describe(self, rows: list[Row]) -> Job:
        rows = sorted(rows, key=lambda row: not row.master)
        first, state = rows[0], _state(rows[0])
        remedy = f"check `qstat -j {first.number}`"
        if state is None:
            raise common.unfamiliar_state("qstat", first.id, first.state, remedy)
        names = dict.fromkeys(row.host for row in rows if row.host and state != "pending")
        with common.reading_hosts(f"the queues of job {first.id}", remedy):
            hosts = tuple(map(hostlist.check_host, names))
        live = state in ("running", "suspended")
        if live and not hosts:
            raise SchedulerError(f"qstat does not say where job {first.id} runs", remedy=remedy)
        return Job(
            id=first.id,
            rmgr=self.name,
            state=state,
            owner=first.owner,
            hosts=hosts,
            name=first.name,
            group=first.group,
            scheduler_state=None if first.state == "z" else first.state,
            elapsed_seconds=_since(first.started) if live else first.seconds,
        )


def _select(rows: list[Row], number: str, task: str | None) -> list[Row]:
    rows = [row for row in rows if row.number == number]
    if task is None:
        return rows
    # Grid Engine's own messages call a job that is no array task 1.
    plain = [row for row in rows if not row.tasks and task == "1"]
    return [row._replace(tasks=task) for row in rows if row.has_task(int(task))] or plain


def _state(row: Row) -> State | None:
    return next((state for letters, state in _LETTERS if set(letters) & set(row.state)), None)


def _running(rows: list[Row]) -> list[str]:
    ids = {row.id for row in rows if _state(row) == "running" and re.fullmatch(_JOB_ID, row.id)}
    return sorted(ids, key=lambda job_id: [int(part) for part in job_id.split(".")])


def _since(started: str | None) -> int | None:
    try:
        then = time.mktime(time.strptime((started or "")[:19], "%Y-%m-%dT%H:%M:%S"))
    except (ValueError, OverflowError):
        return None
    return max(0, int(time.time() - then))


def _debian_has_master() -> bool:
    values = {"ROOT": "/var/lib/gridengine", "CELL": "default"}
    with contextlib.suppress(OSError), open(DEBIAN_DEFAULTS, errors="replace") as file:
        pattern = r"""^\s*(?:export\s+)?SGE_(ROOT|CELL)=["']?([^"'\s]+)"""
        values.update(re.findall(pattern, file.read(), re.MULTILINE))
    cell = os.environ.get("SGE_CELL") or values["CELL"]
    with contextlib.suppress(OSError), open(f"{values['ROOT']}/{cell}/common/act_qmaster") as file:
        return file.read().strip() not in ("", "none")
    return False

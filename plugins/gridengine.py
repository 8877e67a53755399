"""Grid Engine: Sun's, Son of Grid Engine, Open Grid Scheduler, and Univa's or Altair's."""

from __future__ import annotations

import contextlib
import os
import re
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from padbpy import hostlist
from padbpy.errors import SchedulerError, UnknownJob, UsageError
from padbpy.rmgr import Job, Marks, ResourceManager, State

from . import qstat
from .complaints import failed, whole_array

if TYPE_CHECKING:
    from .gridengine_records import Row

_JOB_ID = re.compile(r"0*([1-9][0-9]{0,9})(?:\.0*([1-9][0-9]{0,9}))?")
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


class GridEngine(ResourceManager):
    name = "gridengine"
    order = 25

    def detect(self) -> bool:
        kind, path = qstat.on_path() or (None, "")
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
        wanted = _JOB_ID.fullmatch(job_id)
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
                raise whole_array(number, _running(rows), f"{number}.TASK")
            rows = [replace(rows[0], tasks="", host=None, seconds=None)]
        return self._describe(rows)

    def running_jobs(self, user: str) -> list[str]:
        return _running([row for row in self._listing(user, "r") if row.owner == user])

    def marks(self, job: Job) -> Marks:
        number, _, task = job.id.partition(".")
        cgroups = (rf"/(?:sge|UGE)/{number}\.{task or 1}(?:/|$)",)
        if task:
            return Marks(cgroups, "JOB_ID SGE_TASK_ID", f"{number} {task}")
        return Marks(cgroups, "JOB_ID", number)

    def _unfinished(self, number: str) -> list[Row]:
        """qstat lists hosts by user and not by job, and everyone's slots would be a long list."""
        import pwd

        from .gridengine_records import is_unknown, owner_in_details

        with contextlib.suppress(KeyError):
            rows = self._listing(pwd.getpwuid(os.geteuid()).pw_name, "prs")
            if any(row.number == number for row in rows):
                return rows
        details = self.run("qstat", "-xml", "-j", number)
        if is_unknown(details.stdout) or "jobs do not exist" in details.stderr:
            return []
        return self._listing(owner_in_details(details.stdout) or "*", "prs")

    def _finished(self, number: str, task: str | None) -> list[Row]:
        from .gridengine_records import read_accounting

        # Not every version keeps a list of the latest, and not every host has the accounting file.
        with contextlib.suppress(SchedulerError):
            ended = [row for row in self._listing("*", "z") if row.state == "z"]
            if rows := _select(ended, number, task):
                return [replace(row, host=None, started=None) for row in rows]
        with contextlib.suppress(SchedulerError):
            seconds = min(self.settings.timeout, _ACCOUNTING_SECONDS)
            hasty = type(self)(replace(self.settings, timeout=seconds))
            rows = _select(read_accounting(hasty.run("qacct", "-j", number).stdout), number, task)
            return list({row.tasks: row for row in rows}.values())  # numbers are used again
        return []

    def _listing(self, user: str, states: str) -> list[Row]:
        from .gridengine_records import read_listing

        output = self.run("qstat", "-xml", "-g", "t", "-s", states, "-u", user)
        rows = read_listing(output.stdout)
        if rows is None or (output.status and not rows and output.stderr.strip()):
            raise failed("qstat", output, "qstat")
        return rows

    def _describe(self, rows: list[Row]) -> Job:
        rows = sorted(rows, key=lambda row: not row.master)
        first, state = rows[0], _state(rows[0])
        remedy = f"check `qstat -j {first.number}`"
        if state is None:
            raise SchedulerError(
                f"qstat gives job {first.id} the unfamiliar state {first.state[:20]!r}",
                remedy=remedy,
            )
        names = dict.fromkeys(row.host for row in rows if row.host and state != "pending")
        try:
            hosts = tuple(map(hostlist.check_host, names))
        except UsageError as error:
            raise SchedulerError(
                f"in the queues of job {first.id}, {error.message}", remedy=remedy
            ) from None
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
    return [replace(row, tasks=task) for row in rows if row.has_task(int(task))] or plain


def _state(row: Row) -> State | None:
    return next((state for letters, state in _LETTERS if set(letters) & set(row.state)), None)


def _running(rows: list[Row]) -> list[str]:
    ids = {row.id for row in rows if _state(row) == "running" and _JOB_ID.fullmatch(row.id)}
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

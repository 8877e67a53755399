"""Torque, PBS Pro and OpenPBS."""

from __future__ import annotations

import re
import shutil
from functools import cached_property
from typing import TYPE_CHECKING

from padbpy import hostlist
from padbpy.errors import SchedulerError, UnknownJob, UsageError
from padbpy.rmgr import Job, Marks, Output, ResourceManager, State

from ..common import qstat
from .records import PbsJob, read_qstat

if TYPE_CHECKING:
    from padbpy.model.accounting import Account
    from padbpy.model.cluster import Cluster
    from padbpy.model.details import Details
    from padbpy.model.history import History
    from padbpy.model.job_list import JobList
    from padbpy.model.usage import Allotment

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
_SERVER = r"\w[\w.-]*(?::[0-9]+)?"
JOB_ID = re.compile(
    rf"(?P<number>[0-9]+(?:\[[0-9]*\]|-[0-9]+)?)(?:\.(?P<server>{_SERVER}))?(?P<at>@{_SERVER})?",
    re.ASCII,
)
_UNKNOWN_JOB_STATUS = 153


class Pbs(ResourceManager):
    name = "pbs"
    order = 20

    @cached_property
    def _sessions(self) -> dict[str, tuple[int, str]]:
        """By job id: the session of its script and that session's host, as last described."""
        return {}

    def detect(self) -> bool:
        found = qstat.on_path()
        return found is not None and found[0] == "pbs"

    def job(self, job_id: str) -> Job:
        wanted = JOB_ID.fullmatch(job_id)
        if not wanted:
            raise UnknownJob(
                f"{job_id!r} is not a PBS job id",
                remedy="give an id as qstat shows it, such as 77, 77.head or '77[4].head'",
            )
        try:
            return self._queued(job_id, wanted)
        except SchedulerError as error:
            # A copy of the logs can be read far from the server.
            if not self.settings.pbs_log_dir and shutil.which("qstat"):
                raise
            if logged := self._logged(job_id):
                return logged
            if not self.settings.pbs_log_dir:
                raise
            lacking = f"the end of job {job_id} is not in {self.settings.pbs_log_dir}"
            raise SchedulerError(
                f"{lacking}, and {error.message}",
                remedy=f"see what the logs have with --trace; or {error.remedy}",
            ) from None

    def _queued(self, job_id: str, wanted: re.Match[str]) -> Job:
        if self.settings.pbs_server and not wanted["at"]:
            # qstat completes a bare number with the default server's name, even before an @.
            job_id += ("@" if wanted["server"] else ".") + self.settings.pbs_server
        output = self.run("qstat", "-f", job_id)
        records = read_qstat(output.stdout)
        said = output.stderr + output.stdout
        if not records and (ended := re.search(r"(?:(\d\S*) )?Job has finished", said)):
            # Only PBS Pro says this, so -x cannot mean Torque's XML.
            records = read_qstat(self.run("qstat", "-x", "-f", job_id).stdout)
            if not records:
                return Job(ended[1] or job_id, self.name, "finished", owner=None, hosts=())
        if record := _find(records, wanted):
            return self.describe(record)
        unknown = re.search(r"Unknown Job|illegally formed job|Invalid job id", said, re.IGNORECASE)
        if records or unknown or output.status == _UNKNOWN_JOB_STATUS or not said.strip():
            if logged := self._logged(job_id):
                return logged
            raise UnknownJob(
                f"PBS knows no job {job_id}",
                remedy="check the id with qstat; for a job on another server, set -Opbs-server=",
            )
        raise _failed(output)

    def running_jobs(self, user: str) -> list[str]:
        # With -u, qstat prints its table instead of the full form.
        records = self.all_jobs()
        if any("[]" in record.id and owner_of(record) == user for record in records):
            records = self.all_jobs("-t")
        ids = []
        for record in records:
            if not record.doubtful or not any(user in value for _, value in record.attributes):
                ids += [record.id] if _runs(record, user) else []
                continue
            # Asked for one job, qstat starts with a `Job Id:` line that nobody can have written.
            for job_id in filter(JOB_ID.fullmatch, dict.fromkeys([record.id, *record.doubtful])):
                alone = read_qstat(self.run("qstat", "-f", job_id).stdout)[:1]
                ids += [job_id for one in alone if one.id == job_id and _runs(one, user)]
        return list(dict.fromkeys(filter(JOB_ID.fullmatch, ids)))

    def marks(self, job: Job) -> Marks:
        number, _, server = job.id.partition("@")[0].partition(".")
        # Commands and daemons differ in how much of the server's name they put after the number.
        suffix = r"(?:\.[\w.-]+)?"
        for label in reversed(server.partition(":")[0].split(".") if server else []):
            suffix = rf"(?:\.{re.escape(label)}{suffix})?"
        same = rf"{re.escape(number)}(?i:{suffix})(?::\d+)?"
        # Torque's folder; the cgroup hook's, under a prefix that a site chooses; older hooks'.
        folders = r"(?:torque|jobid|(?i:pbspro))"
        session, host = self._sessions.get(job.id, (None, None))
        cgroups = (rf"/{folders}/{same}(?:/|$)",)
        return Marks(cgroups, "PBS_JOBID", same, session=session, session_host=host)

    def details(self, job: Job) -> Details | None:
        from .details import details

        return details(self, job)

    def allotment(self, job: Job) -> Allotment | None:
        from .allotment import allotment

        return allotment(self, job)

    def account(self, job: Job) -> Account | None:
        from .account import account

        return account(self, job)

    def job_list(self, user: str, *, finished: bool) -> JobList | None:
        from .job_list import job_list

        return job_list(self, user, finished=finished)

    def cluster(self) -> Cluster | None:
        from .cluster import cluster

        return cluster(self)

    def history(self, job_id: str) -> History | None:
        from .history import history

        return history(self, job_id)

    def all_jobs(self, *flags: str) -> list[PbsJob]:
        server = [f"@{self.settings.pbs_server}"] if self.settings.pbs_server else []
        output = self.run("qstat", "-f", *flags, *server)
        records = read_qstat(output.stdout)
        if output.status and not records and (output.stderr + output.stdout).strip():
            raise _failed(output)
        return records

    def _logged(self, job_id: str) -> Job | None:
        """The server forgets a job when it ends, or after keep_completed or its history's span."""
        from .account import find_end
        from .records import seconds

        if not (ended := find_end(self.settings, job_id)):
            return None
        record = ended.record
        return Job(
            id=record.id,
            rmgr=self.name,
            state="finished",
            owner=owner_of(record),
            hosts=_hosts(record, "finished"),
            name=record.late("job_name"),
            group=_account(record.late("egroup")),
            elapsed_seconds=seconds(record.early("resources_used.walltime")),
        )

    def describe(self, record: PbsJob) -> Job:
        letter = record.early("job_state")
        if letter is None or letter not in STATES:
            found = "no job_state" if letter is None else f"the unfamiliar state {letter[:20]!r}"
            raise SchedulerError(
                f"qstat gives job {record.id} {found}", remedy=f"check `qstat -f '{record.id}'`"
            )
        state = STATES[letter]
        used = re.fullmatch(
            r"(\d{1,9}):(\d\d):(\d\d)", record.early("resources_used.walltime") or ""
        )
        # A requeued job can still show the hosts of its last run.
        hosts = () if state == "pending" or "[]" in record.id else _hosts(record, state)
        session = record.late("session_id") or ""
        self._sessions.pop(record.id, None)
        if hosts and re.fullmatch(r"[1-9][0-9]{0,8}", session):
            self._sessions[record.id] = int(session), hosts[0]
        return Job(
            id=record.id,
            rmgr=self.name,
            state=state,
            owner=owner_of(record),
            hosts=hosts,
            name=next((value for key, value in record.attributes if key == "job_name"), None),
            group=_account(record.late("egroup")),
            scheduler_state=letter,
            elapsed_seconds=int(used[1]) * 3600 + int(used[2]) * 60 + int(used[3])
            if used
            else None,
        )


def _find(records: list[PbsJob], wanted: re.Match[str]) -> PbsJob | None:
    # A server answers under its own name, which need not be the alias that it was asked by.
    for record in records:
        found = JOB_ID.fullmatch(record.id)
        if found and found["number"].lstrip("0") == wanted["number"].lstrip("0"):
            return record
    return None


def _runs(record: PbsJob, user: str) -> bool:
    return record.early("job_state") == "R" and owner_of(record) == user and "[]" not in record.id


def owner_of(record: PbsJob) -> str | None:
    # Job_Owner is user@host, and a directory's user names can hold an @ of their own.
    owner = record.early("job_owner")
    return owner.rsplit("@", 1)[0] if owner else _account(record.late("euser"))


def _account(text: str | None) -> str | None:
    """A user's or group's name, less the number that Slurm's wrapper puts after it."""
    match = re.fullmatch(r"(\w[\w .@\\$-]*)(?:\(\d+\))?", text or "")
    return match[1] if match else None


def _hosts(record: PbsJob, state: State) -> tuple[str, ...]:
    # exec_vnode comes last because a vnode's name need not be a host's.
    readers = (
        ("exec_host", hostlist.exec_host),
        ("exechost", hostlist.exec_host),
        ("exec_vnode", hostlist.exec_vnode),
    )
    # A job that was deleted while queued has no hosts, so any that it seems to have are imitations.
    for certain in (False,) if state == "finished" else (False, True):
        for key, read in readers:
            try:
                if hosts := read(record.placement(key, certain=certain) or ""):
                    return hosts
            except UsageError as error:
                raise SchedulerError(
                    f"in the {key} of job {record.id}, {error.message}",
                    remedy=f"check `qstat -f '{record.id}'`",
                ) from None
    return ()


def _failed(output: Output) -> SchedulerError:
    lines = (output.stderr.strip() or output.stdout.strip()).splitlines()
    what = f"failed with status {output.status}" if output.status else "printed no job record"
    return SchedulerError(
        f"qstat {what}" + (f": {lines[-1][:200]!r}" if lines else ""),
        remedy="check that `qstat -B` works here, or choose another manager with -Ormgr=",
    )

"""Torque, PBS Pro and OpenPBS."""

from __future__ import annotations

import os
import re
import shutil
from typing import TYPE_CHECKING

from padbpy.errors import PadbError, SchedulerError, UnknownJob
from padbpy.rmgr import Job, Marks, QueuedJob, ResourceManager, Settings

from ..common import each_queued, qstat_on_path
from .qstat import JOB_ID, Client, PbsJob, describe, no_record, read_qstat, size_of

if TYPE_CHECKING:
    from padbpy.model.accounting import Account
    from padbpy.model.cluster import Cluster
    from padbpy.model.details import Details, JobList
    from padbpy.model.history import History
    from padbpy.model.usage import Allotment

_UNKNOWN_JOB_STATUS = 153


class Pbs(ResourceManager):
    name = "pbs"
    order = 20

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.client = Client(self)
        # By job id: the session of its script and that session's host, as last described.
        self._sessions: dict[str, tuple[int, str]] = {}

    def detect(self) -> bool:
        found = qstat_on_path()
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
        job_id = self.client.qualified(job_id)
        output = self.run("qstat", "-f", job_id)
        records = read_qstat(output.stdout)
        said = output.stderr + output.stdout
        if not records and (ended := re.search(r"(?:(\d\S*) )?Job has finished", said)):
            # Only PBS Pro says this, so -x cannot mean Torque's XML.
            records = read_qstat(self.run("qstat", "-x", "-f", job_id).stdout)
            if not records:
                return Job(ended[1] or job_id, self.name, "finished", owner=None, hosts=())
        if record := _find(records, wanted):
            return self._describe(record)
        unknown = re.search(r"Unknown Job|illegally formed job|Invalid job id", said, re.IGNORECASE)
        if records or unknown or output.status == _UNKNOWN_JOB_STATUS or not said.strip():
            if logged := self._logged(job_id):
                return logged
            raise UnknownJob(
                f"PBS knows no job {job_id}",
                remedy="check the id with qstat; for a job on another server, set -Opbs-server=",
            )
        raise no_record(output)

    def own_job_id(self) -> str | None:
        return os.environ.get("PBS_JOBID")

    def running_jobs(self, user: str) -> list[str]:
        running = [job for job in self.client.jobs_of(user) if job.early("job_state") == "R"]
        return list(dict.fromkeys(job.id for job in running if "[]" not in job.id))

    def jobs_to_sweep(self, user: str | None) -> list[QueuedJob | PadbError] | None:
        records = {r.id: r for r in self.client.jobs_of(user) if "[]" not in r.id}.values()
        return each_queued(lambda r: QueuedJob(self._describe(r), size_of(r)[1]), records)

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

        return details(self.client, job)

    def allotment(self, job: Job) -> Allotment | None:
        from .usage import allotment

        return allotment(self.client, job)

    def account(self, job: Job) -> Account | None:
        from .usage import account

        return account(self.client, job)

    def job_list(self, user: str, *, finished: bool) -> JobList | None:
        from .details import job_list

        return job_list(self.client, user, finished=finished)

    def cluster(self) -> Cluster | None:
        from .cluster import cluster

        return cluster(self.client)

    def history(self, job_id: str) -> History | None:
        from .history import history

        return history(self.client, job_id)

    def _logged(self, job_id: str) -> Job | None:
        """The server forgets a job when it ends, or after keep_completed or its history's span."""
        from .usage import logged_job

        return logged_job(self.client, job_id)

    def _describe(self, record: PbsJob) -> Job:
        job, session = describe(record, self.name), record.late("session_id") or ""
        self._sessions.pop(job.id, None)
        if job.hosts and re.fullmatch(r"[1-9][0-9]{0,8}", session):
            self._sessions[job.id] = int(session), job.hosts[0]
        return job


def _find(records: list[PbsJob], wanted: re.Match[str]) -> PbsJob | None:
    # A server answers under its own name, which need not be the alias that it was asked by.
    for record in records:
        found = JOB_ID.fullmatch(record.id)
        if found and found["number"].lstrip("0") == wanted["number"].lstrip("0"):
            return record
    return None

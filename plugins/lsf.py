"""IBM Spectrum LSF, Platform LSF and OpenLava."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from padbpy import hostlist
from padbpy.errors import SchedulerError, UnknownJob, UsageError
from padbpy.rmgr import Job, Marks, ResourceManager, State

from .complaints import failed, whole_array

if TYPE_CHECKING:
    from .lsf_records import Record

_STATES: dict[str, State] = {
    # PSUSP is held before it starts, WAIT is behind others in its chunk, PROV is waking a host.
    **dict.fromkeys(("PEND", "PSUSP", "WAIT", "PROV", "FWD_PEND"), "pending"),
    # UNKWN: LSF has lost touch with the first host, which does not stop the job's processes.
    **dict.fromkeys(("RUN", "UNKWN"), "running"),
    **dict.fromkeys(("USUSP", "SSUSP"), "suspended"),
    **dict.fromkeys(("DONE", "EXIT", "ZOMBI", "PDONE", "PERR"), "finished"),
}
# To bjobs, job 0 is every job.
_JOB_ID = re.compile(r"0*([1-9][0-9]{0,17})(?:\[0*([1-9][0-9]{0,9})\])?")
# From the newest bjobs to the oldest. Without -X, a condensed group's name stands for its hosts.
_FORMS = (
    ("-X", "-json", "-o", "jobid jobindex stat user exec_host run_time job_name"),
    ("-X", "-w"),
    ("-w",),
)
_NO_SUCH_JOB = re.compile(r"Job <[^>]*> is not found|No (\w+ )?jobs? found|Illegal job ID")


class Lsf(ResourceManager):
    name = "lsf"
    order = 30

    def detect(self) -> bool:
        import shutil

        return shutil.which("bjobs") is not None

    def job(self, job_id: str) -> Job:
        wanted = _JOB_ID.fullmatch(job_id)
        if not wanted:
            raise UnknownJob(
                f"{job_id!r} is not an LSF job id",
                remedy="give an id as bjobs shows it, such as 123 or '123[4]'",
            )
        number, index = wanted[1], int(wanted[2] or 0)
        asked = f"{number}[{index}]" if index else number
        records = [record for record in self._bjobs("-a", asked) if record.number == number]
        if index:
            records = [replace(one, index=index) for one in records if one.index in (index, None)]
        if not records:
            raise UnknownJob(
                f"LSF knows no job {asked}",
                remedy="check the id with bjobs -a; bhist shows jobs that ended long ago",
            )
        if len({record.index for record in records}) > 1:
            records.sort(key=lambda record: record.index or 0)
            running = [f"'{one.id}'" for one in records if _STATES.get(one.state) == "running"]
            raise whole_array(number, running, f"'{number}[INDEX]'")
        # A job that was requeued is also listed as it ended before.
        return self._describe(min(records, key=lambda one: _STATES.get(one.state) == "finished"))

    def running_jobs(self, user: str) -> list[str]:
        records = self._bjobs("-u", user)
        ids = (one.id for one in records if _STATES.get(one.state) == "running")
        return list(dict.fromkeys(ids))

    def marks(self, job: Job) -> Marks:
        number, _, index = job.id.rstrip("]").partition("[")
        cgroups = (rf"/lsf/[^/]+/job\.{re.escape(job.id)}(?:[./]|$)",)
        if index:
            return Marks(cgroups, "LSB_JOBID LSB_JOBINDEX", f"{number} {index}")
        return Marks(cgroups, "LSB_JOBID", number)

    def _bjobs(self, *selection: str) -> list[Record]:
        from .lsf_records import read_bjobs

        environ = {name: value for name, value in os.environ.items() if name != "LSB_BJOBS_FORMAT"}
        for form in _FORMS:
            output = self.run("bjobs", *form, *selection, environ=environ)
            records = read_bjobs(output.stdout)
            if records is None and _NO_SUCH_JOB.search(output.stderr + output.stdout):
                return []
            if records is None:
                continue
            for record in records:
                if record.error and not _NO_SUCH_JOB.search(record.error):
                    raise failed("bjobs", replace(output, stderr=record.error), "bjobs")
            return [record for record in records if not record.error]
        raise failed("bjobs", output, "bjobs")

    def _describe(self, record: Record) -> Job:
        remedy = f"check `bjobs -l '{record.id}'`"
        state = _STATES.get(record.state)
        if state is None:
            raise SchedulerError(
                f"bjobs gives job {record.id} the unfamiliar state {record.state[:20]!r}",
                remedy=remedy,
            )
        try:
            # A requeued job can still show the hosts of its last run.
            hosts = () if state == "pending" else hostlist.lsf_exec_host(record.hosts)
        except UsageError as error:
            raise SchedulerError(
                f"in the exec_host of job {record.id}, {error.message}", remedy=remedy
            ) from None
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

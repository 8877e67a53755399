"""Running qstat, on the server that the settings name."""

from __future__ import annotations

from padbpy.errors import SchedulerError
from padbpy.rmgr import Output

from ..common.base import BaseClient, failed
from .records import JOB_ID, PbsJob, owner_of, read_qstat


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

    def jobs_of(self, user: str, *flags: str) -> list[PbsJob]:
        """With the elements of their arrays. An id may come twice."""
        # With -u, qstat prints its table instead of the full form.
        records = self.all_jobs(*flags)
        if any("[]" in record.id and owner_of(record) == user for record in records):
            records = self.all_jobs(*flags, "-t")
        found = []
        for record in records:
            if not record.doubtful or not any(user in value for _, value in record.attributes):
                found.append(record)
                continue
            # Asked for one job, qstat starts with a `Job Id:` line that nobody can have written.
            for job_id in filter(JOB_ID.fullmatch, dict.fromkeys([record.id, *record.doubtful])):
                alone = read_qstat(self.run("qstat", *flags, "-f", job_id).stdout)[:1]
                found += [job for job in alone if job.id == job_id]
        return [job for job in found if owner_of(job) == user and JOB_ID.fullmatch(job.id)]


def no_record(output: Output) -> SchedulerError:
    return failed("qstat", output, "qstat -B", "printed no job record")

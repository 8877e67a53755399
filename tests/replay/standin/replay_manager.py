"""A resource manager whose jobs never start, so that no command line can touch a process."""

from padbpy.errors import UnknownJob
from padbpy.rmgr import Job, Marks, ResourceManager

STATES = {"7": "pending", "8": "finished"}


class Replay(ResourceManager):
    name = "replay"

    def detect(self):
        return True

    def job(self, job_id):
        if job_id not in STATES:
            raise UnknownJob(f"there is no job {job_id}", remedy="give 7 or 8")
        return Job(job_id, self.name, STATES[job_id], None, (), name="solver")

    def running_jobs(self, user):
        return ["7", "8"] if user == "alice" else ["8"]

    def marks(self, job):
        return Marks(variable="REPLAY_JOB", value=job.id)

"""Slurm: plain jobs, array elements and heterogeneous jobs."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from padbpy import hostlist, lazy
from padbpy.errors import PadbError, SchedulerError, UnknownJob
from padbpy.managers import own_name
from padbpy.protocol.memory import MemoryRules
from padbpy.rmgr import Job, Marks, QueuedJob, RemoteCommand, ResourceManager, Settings, State

from ..common import each_queued, processes, reading_hosts, with_timeout
from .client import Client, is_usable, no_record
from .records import LIVELIEST, STATES, SlurmJob, array_error, read_scontrol
from .sluids import numbered
from .srun import memory_rules, srun_commands, step_of
from .sweep import Queued, queued

if TYPE_CHECKING:
    from padbpy.model.accounting import Account
    from padbpy.model.cluster import Cluster
    from padbpy.model.details import Details, JobList
    from padbpy.model.history import History
    from padbpy.model.usage import Allotment


# Never 0, for which scontrol shows every job.
_JOB_ID = lazy.pattern(
    r"0*(?P<number>[1-9][0-9]{0,9})(?:(?P<joint>[_+])0*(?P<part>[0-9]{1,10}))?"
    r"(?:\.(?:[0-9]+(?:\+[0-9]+)?|batch|extern|interactive))?"
)
_SSTAT_SECONDS = 2  # it waits far longer for a node that is down
_FIRST_WITH_SLUIDS = (25, 5)  # cgroups bear them only from 26.05


class Slurm(ResourceManager):
    name = "slurm"
    order = 10
    job_variable = "SLURM_JOB_ID"
    has_steps = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.client = Client(self)
        self._seen: dict[str, list[SlurmJob]] = {}
        self._details: dict[str, tuple[list[SlurmJob], str]] = {}

    def detect(self) -> bool:
        return is_usable("scontrol")

    def job(self, job_id: str) -> Job:
        match = _JOB_ID.fullmatch(numbered(self.client, job_id))
        if not match:
            raise UnknownJob(
                f"{job_id!r} is not a Slurm job id",
                remedy="give an id as squeue shows it, such as 123, 123_4 or 123+1",
            )
        wanted = match["number"] + (match["joint"] + match["part"] if match["joint"] else "")
        return self._describe(_select(self.client.records(wanted), wanted), wanted)

    def _describe(self, records: list[SlurmJob], wanted: str) -> Job:
        # The whole of a heterogeneous job goes by its first component's number.
        whole = records[0].offset is not None and records[0].parent == wanted
        state = min(map(_state, records), key=LIVELIEST.index)
        records = [record for record in records if _state(record) == state]
        first = records[0]
        job = Job(
            id=wanted if whole else first.id,
            rmgr=self.name,
            state=state,
            owner=first.owner,
            hosts=tuple(dict.fromkeys(host for record in records for host in _hosts(record))),
            name=first.name,
            group=first.group,
            scheduler_state=first.state,
            elapsed_seconds=None if state == "pending" else first.elapsed,
        )
        self._seen[job.id] = records
        return job

    def own_job_id(self) -> str | None:
        job, array = super().own_job_id(), os.environ.get("SLURM_ARRAY_JOB_ID")
        index = os.environ.get("SLURM_ARRAY_TASK_ID", "")
        return f"{array}_{index}" if job and array and index.isdecimal() else job

    def running_jobs(self, user: str) -> list[str]:
        output = self.client.squeue_of(user, "-t", "RUNNING", "-o", "%i|%T")
        if output.status:
            raise no_record("squeue", output)
        rows = re.findall(r"^ *(\d+(?:_\d+)?)(?:\+\d+)?(?:\|(\w*)|\s|$)", output.stdout, re.M)
        running = (job for job, state in rows if STATES.get(state, "running") == "running")
        return list(dict.fromkeys(running))

    def jobs_to_sweep(self, user: str | None) -> list[QueuedJob | PadbError] | None:
        def describe(item: tuple[str, list[Queued]]) -> QueuedJob:
            job_id, parts = item
            job = self._describe([part.record for part in parts], job_id)
            cpus = [part.cpus for part in parts if _state(part.record) == job.state]
            total = sum(filter(None, cpus)) if all(cpus) else None
            return QueuedJob(job, total, parts[0].elements)

        if (jobs := queued(self.client, user)) is None:
            return None
        # Under --watch, the records of jobs that have left the queue would pile up.
        self._seen = {
            key: own for key, own in self._seen.items() if user not in (None, own[0].owner)
        }
        found = each_queued(describe, jobs.items())
        # Asked now, the configuration also serves each job's agents.
        hidden = self.client.config().has("PrivateData", "jobs")
        if hidden and user != own_name() and os.geteuid() != 0:
            reason = "Slurm may hide other users' jobs here (PrivateData)"
            remedy = "sweep as root, or as one of Slurm's operators"
            owners = {one.record.owner for parts in jobs.values() for one in parts}
            found += [SchedulerError(reason, remedy=remedy)] * (owners <= {own_name()})
        return found

    def whole(self, job: Job) -> Job | None:
        number, plus, _ = job.id.partition("+")
        return self.job(number) if plus else None

    def marks(self, job: Job) -> Marks:
        records = self._records_of(job)
        raw_ids = [record.raw_id for record in records]
        # In every component of a heterogeneous job, SLURM_JOB_ID can be the first one's number.
        raw_ids += [record.parent for record in records if record.offset is not None]
        numbers = "|".join(dict.fromkeys(raw_ids))
        cgroups = [rf"/(?:slurm[^/]*/uid_\d+|[^/]*slurmstepd[^/]*\.scope)/job_(?:{numbers})(?:/|$)"]
        # From 26.05 a cgroup is named after the job's SLUID, which only -d shows.
        site = self.client.config()
        old = site.known and site.version < _FIRST_WITH_SLUIDS
        details = [] if old else read_scontrol(self._details_of(job))
        cgroups += [rf"/{r.sluid}(?:/|$)" for r in details if r.sluid and r.raw_id in raw_ids]
        return Marks(cgroups=tuple(cgroups), variable="SLURM_JOB_ID", value=f"(?:{numbers})")

    def remote_commands(self, job: Job, hosts: Sequence[str]) -> list[RemoteCommand]:
        if job.state == "suspended":  # srun would wait for it to resume
            return []
        commands = []
        left = set(hosts)
        for record in self._records_of(job):
            if reached := [host for host in _hosts(record) if host in left]:
                left.difference_update(reached)
                commands += srun_commands(record, reached, self.settings, self.client.config())
        return commands

    def memory_rules(self, job: Job) -> MemoryRules | None:
        if not job.id or job.state not in ("running", "suspended"):
            return None
        quick = Client(with_timeout(self, _SSTAT_SECONDS))
        details = partial(self._details_of, job)
        return memory_rules(self.client.config(), quick, self._records_of(job), details)

    def started_by(self, pid: int) -> tuple[str, str | None] | None:
        srun = processes(self).command_of(pid, "srun")
        return step_of(self.client, pid, *srun) if srun else None

    def details(self, job: Job) -> Details | None:
        from .details import details

        return details(self.client, job, self._records_of(job))

    def allotment(self, job: Job) -> Allotment | None:
        from .allotment import allotment

        return allotment(self.client, job, self._records_of(job))

    def account(self, job: Job) -> Account | None:
        from .account import account

        return account(self.client, job, self._records_of(job))

    def killed_steps(self, job: Job) -> dict[str, tuple[str, ...]]:
        # An array's own number brings all its elements.
        own = {record.id for record in self._records_of(job)}
        return {
            row["JobID"]: hostlist.expand(row["NodeList"])
            for row in self.client.sacct(("State", "NodeList"), "-j", job.id)
            if row["State"] == "OUT_OF_MEMORY" and row["JobID"].rpartition(".")[0] in own
        }

    def job_list(self, user: str, *, finished: bool) -> JobList | None:
        from .job_list import job_list

        return job_list(self.client, user, finished=finished)

    def cluster(self) -> Cluster | None:
        from .cluster import cluster

        return cluster(self.client)

    def history(self, job_id: str) -> History | None:
        from .history import history

        return history(self.client, numbered(self.client, job_id))

    def _records_of(self, job: Job) -> list[SlurmJob]:
        return self._seen[job.id if job.id in self._seen else self.job(job.id).id]

    def _details_of(self, job: Job) -> str:
        """`scontrol -d show job`, asked again only when the job's records have been."""
        records = self._records_of(job)
        if job.id not in self._details or self._details[job.id][0] is not records:
            output = self.client.ask("scontrol", "-d", "show", "job", job.id)
            self._details[job.id] = records, output.stdout
        return self._details[job.id][1]


def _select(records: list[SlurmJob], wanted: str) -> list[SlurmJob]:
    family = [record for record in records if record.parent == wanted]
    # An array's id is also the raw id of its last element, but seldom meant as that.
    if len(family) > 1 and family[0].task is not None:
        raise array_error(family)
    family.sort(key=lambda record: int(record.offset or 0))
    if chosen := family or [record for record in records if wanted in (record.id, record.raw_id)]:
        return chosen
    # Elements that have not started share one record, and old versions print its whole range.
    parent, _, task = wanted.partition("_")
    for record in records:
        if task and record.parent == parent and record.task and not record.task.isdigit():
            return [replace(record, task=task)]
    raise UnknownJob(
        f"Slurm knows no job {wanted}",
        remedy="check the id with squeue; Slurm forgets a job some minutes after it ends",
    )


def _state(record: SlurmJob) -> State:
    if record.state not in STATES:
        raise SchedulerError(
            f"Slurm gives job {record.id} the unfamiliar state {record.state!r}",
            remedy="try again when squeue shows the job as RUNNING",
        )
    return STATES[record.state]


def _hosts(record: SlurmJob) -> tuple[str, ...]:
    # A requeued job can still show the nodes of its last run.
    if _state(record) == "pending":
        return ()
    remedy = f"check NodeList in `scontrol show job {record.id}`"
    with reading_hosts(f"Slurm's record of job {record.id}", remedy):
        return hostlist.expand(record.nodes)

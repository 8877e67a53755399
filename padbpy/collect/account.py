"""--usage for a finished job: asking the scheduler what it used."""

from __future__ import annotations

from dataclasses import replace

from padbpy.errors import PadbError
from padbpy.model.snapshot import Missing, Note, Snapshot
from padbpy.rmgr import Job, ResourceManager


def ask(manager: ResourceManager, job: Job) -> Snapshot:
    try:
        account = manager.account(job)
    except PadbError as error:
        return _lacking(Snapshot(job), Note(error.message, error.remedy))
    if account is None:
        raise PadbError(
            f"job {job.id} has finished, and padbpy cannot ask {manager.name} what it used",
            remedy="use --usage while a job runs; finished jobs need Slurm or PBS",
        )
    bare = replace(account, notes=(), unmeasured=None)
    snapshot = Snapshot(job, notes=account.notes, account=bare)
    return _lacking(snapshot, account.unmeasured) if account.unmeasured else snapshot


def _lacking(snapshot: Snapshot, why: Note) -> Snapshot:
    note = Note(f"the job's use of CPU and memory is unknown: {why.text}", why.remedy)
    missing = (Missing(host, None, why.text, part="usage") for host in snapshot.job.hosts)
    return replace(snapshot, missing=tuple(missing), notes=(note, *snapshot.notes))

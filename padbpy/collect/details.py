"""--job-info: asking the scheduler about one job."""

from __future__ import annotations

from dataclasses import replace

from padbpy.errors import PadbError
from padbpy.model.snapshot import Note, Snapshot
from padbpy.rmgr import Job, ResourceManager


def ask(manager: ResourceManager, job: Job) -> Snapshot:
    try:
        details = manager.details(job)
    except PadbError as error:
        note = Note(f"the job's limits and command are unknown: {error.message}", error.remedy)
        return Snapshot(job, notes=(note,))
    if details is None:
        scheduler = manager.order <= ResourceManager.order
        note = Note(f"padbpy cannot ask {manager.name} for a job's limits, or why it waits")
        return Snapshot(job, notes=(note,) if scheduler else ())
    return Snapshot(job, notes=details.notes, details=replace(details, notes=()))

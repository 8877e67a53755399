"""--jobs: a user's jobs under each scheduler, or else under the managers that are none."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from padbpy.collect.request import Managers, Request
from padbpy.errors import PadbError, UnknownJob, UsageError
from padbpy.model.job_list import Gap, JobList, ListedJob
from padbpy.model.snapshot import Note
from padbpy.rmgr import ResourceManager

_ORDER = ("running", "suspended", "pending", "finished")


def ask(managers: Managers, request: Request) -> JobList:
    from padbpy.cli.managers import own_name

    user = request.user or own_name()
    in_use = managers.in_use()
    # An mpirun that runs within a scheduler's job is not another job.
    chosen = [manager for manager in in_use if manager.order <= ResourceManager.order]
    chosen = chosen or [one for one in in_use if len(in_use) == 1 or not one.last_resort]
    lists, errors = [], []
    for manager in chosen:
        try:
            found = manager.job_list(user, finished=request.finished)
            lists.append(found or _running(manager, user, finished=request.finished))
        except UsageError:
            raise
        except PadbError as error:
            errors.append(error)
    if errors and not lists:
        raise errors[0]
    if not lists:
        raise PadbError("no scheduler was detected", remedy="put its commands on PATH; see --check")
    jobs = sorted((job for one in lists for job in one.jobs), key=lambda j: _ORDER.index(j.state))
    gaps = [gap for one in lists for gap in one.missing]
    return replace(
        lists[0],
        jobs=tuple(jobs),
        fair_share=next((one.fair_share for one in lists if one.fair_share), None),
        missing=(*gaps, *(Gap(error.message, error.remedy) for error in errors)),
        notes=tuple(note for one in lists for note in one.notes),
        finished_within_seconds=int(request.settings.recent) if request.finished else None,
    )


def _running(manager: ResourceManager, user: str, *, finished: bool) -> JobList:
    jobs, gaps = [], []
    for job_id in manager.running_jobs(user):
        try:
            with suppress(UnknownJob):  # it has just ended
                job = manager.job(job_id)
                basics = (job.id, job.rmgr, job.state, job.owner, job.name, job.hosts)
                jobs.append(ListedJob(*basics, job.elapsed_seconds, job.scheduler_state))
        except PadbError as error:
            gaps.append(Gap(f"job {job_id}: {error.message}", error.remedy))
    if finished:
        gaps.append(Gap(f"padbpy cannot list finished jobs under {manager.name}"))
    note = Note(f"under {manager.name}, padbpy lists only running jobs, and no fair share")
    return JobList(user, tuple(jobs), None, tuple(gaps), (note,))

"""--show-jobs and --list-rmgrs: the ids of a user's running jobs."""

from __future__ import annotations

import json
import sys

from padbpy.errors import PadbError
from padbpy.features.mode import COMPLETE, TextMode
from padbpy.features.request import Request
from padbpy.lazy import dataclass
from padbpy.managers import Managers, own_name
from padbpy.model.text import Label, Name
from padbpy.privacy.masking import released
from padbpy.report import SCHEMA
from padbpy.rmgr import ResourceManager
from padbpy.text import terminal


@dataclass(frozen=True)
class ManagerJobs:
    name: Label
    detected: bool
    jobs: tuple[Label, ...] | None = None
    reason: Name | None = None  # why the jobs are unknown


def _running(managers: Managers, request: Request) -> ManagerJobs:
    jobs = managers.running(request.user or own_name())
    return ManagerJobs(jobs[0][0].name if jobs else "", True, tuple(job_id for _, job_id in jobs))


def _show_running(found: ManagerJobs, request: Request) -> int:
    ids = found.jobs or ()
    document = {"schema": SCHEMA, "jobs": [{"id": job_id, "rmgr": found.name} for job_id in ids]}
    terminal.write([json.dumps(document) if request.json else " ".join(ids)], sys.stdout)
    return COMPLETE


def _of_each_manager(managers: Managers, request: Request) -> list[ManagerJobs]:
    ordered = sorted(managers.all(), key=lambda manager: manager.name)
    return [_of_manager(manager, request.user or own_name()) for manager in ordered]


def _of_manager(manager: ResourceManager, user: str) -> ManagerJobs:
    try:
        if not manager.detect():
            return ManagerJobs(manager.name, False)
        return ManagerJobs(manager.name, True, tuple(manager.running_jobs(user)))
    except PadbError as error:  # a scheduler's words need stricter masking than a name gets
        return ManagerJobs(manager.name, True, reason=released(error.message))


def _show_managers(found: list[ManagerJobs], request: Request) -> int:
    if request.json:
        rows = [
            {key: value for key, value in vars(row).items() if key != "reason" or value is not None}
            for row in found
        ]
        terminal.write([json.dumps({"schema": SCHEMA, "rmgrs": rows})], sys.stdout)
    else:
        terminal.write((f"{row.name}: {_described(row)}" for row in found), sys.stdout)
    return COMPLETE


def _described(row: ManagerJobs) -> str:
    if not row.detected:
        return "Not detected on system."
    if row.jobs is None:
        return f"jobs unknown: {row.reason}"
    return " ".join(row.jobs) or "No active jobs."


SHOW_JOBS = TextMode("show_jobs", "a listing", _running, _show_running)
LIST_RMGRS = TextMode("list_rmgrs", "a listing", _of_each_manager, _show_managers)

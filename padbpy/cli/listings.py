"""--show-jobs and --list-rmgrs."""

from __future__ import annotations

import json
import sys
from typing import Any

from padbpy.errors import PadbError
from padbpy.managers import Managers
from padbpy.privacy.gate import released
from padbpy.report.document import SCHEMA
from padbpy.text import terminal


def show_jobs(managers: Managers, user: str, *, as_json: bool) -> None:
    jobs = managers.running(user)
    if as_json:
        listed = [{"id": job_id, "rmgr": manager.name} for manager, job_id in jobs]
        print(json.dumps({"schema": SCHEMA, "jobs": listed}))
    else:
        terminal.write([" ".join(job_id for _, job_id in jobs)], sys.stdout)


def list_managers(managers: Managers, user: str, *, as_json: bool) -> None:
    rows: list[dict[str, Any]] = []
    lines = []
    for manager in sorted(managers.all(), key=lambda one: one.name):
        row: dict[str, Any] = {"name": manager.name, "detected": manager.detect(), "jobs": None}
        text = "Not detected on system."
        if row["detected"]:
            try:
                row["jobs"] = manager.running_jobs(user)
                text = " ".join(row["jobs"]) or "No active jobs."
            except PadbError as error:
                row["reason"] = released(error.message)
                text = f"jobs unknown: {row['reason']}"
        rows.append(row)
        lines.append(f"{manager.name}: {text}")
    terminal.write(
        [json.dumps({"schema": SCHEMA, "rmgrs": rows})] if as_json else lines, sys.stdout
    )

"""--show-jobs and --list-rmgrs."""

from __future__ import annotations

import json
import sys
from typing import Any

from padbpy.cli.managers import Managers
from padbpy.errors import PadbError
from padbpy.views import terminal
from padbpy.views.document import SCHEMA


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
    for manager in managers.all():
        row: dict[str, Any] = {"name": manager.name, "detected": manager.detect(), "jobs": None}
        text = "any pid" if row["detected"] else "not detected"
        if row["detected"] and not manager.last_resort:
            try:
                row["jobs"] = manager.running_jobs(user)
                text = " ".join(row["jobs"]) or "no running jobs"
            except PadbError as error:
                row["reason"] = error.message
                text = f"jobs unknown: {error.message}"
        rows.append(row)
        lines.append(f"{manager.name}: {text}")
    terminal.write(
        [json.dumps({"schema": SCHEMA, "rmgrs": rows})] if as_json else lines, sys.stdout
    )

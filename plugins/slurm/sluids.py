"""SLUIDs, by which Slurm 26.05 names one run of a job."""

from __future__ import annotations

import contextlib
import re

from padbpy import lazy
from padbpy.errors import UnknownJob

from .client import Client, NoAccounting, no_record
from .records import Row, epoch, read_scontrol

# Crockford's base 32, in either case, and perhaps a step. All zeros would mean every job.
_SLUID = lazy.pattern(r"s(?![0o]{13})([0-9a-tv-z]{13})(\..+)?", re.ASCII | re.IGNORECASE)
_LOOKALIKES = str.maketrans("OIL", "011")
# A job that is resized gets a new SLUID, and keeps the first as its original one.
_FIELDS = ("SLUID", "OriginalSLUID", "Submit")


def numbered(client: Client, job_id: str) -> str:
    """The same id, with the job's number in place of a SLUID."""
    if not (match := _SLUID.fullmatch(job_id)):
        return job_id
    sluid = "s" + match[1].upper().translate(_LOOKALIKES)
    output = client.ask("scontrol", "-d", "show", "job", sluid)
    known = (record.id for record in read_scontrol(output.stdout) if record.sluid == sluid)
    if number := next(known, None) or _from_accounting(client, sluid):
        return number + (match[2] or "")
    if output.status and not re.search(r"Invalid|not found", output.stdout + output.stderr):
        raise no_record("scontrol", output)
    raise UnknownJob(
        f"Slurm knows no job {sluid}",
        remedy="check the SLUID, or give the job's number; a SLUID needs Slurm 26.05",
    )


def _from_accounting(client: Client, sluid: str) -> str | None:
    def is_meant(row: Row) -> bool:
        return sluid in (row["SLUID"], row["OriginalSLUID"])

    site, rows = client.config(), []
    if not site.known or site.version >= (25, 11):  # an older sacct fails on such an id
        with contextlib.suppress(NoAccounting):
            rows = client.sacct(_FIELDS, "-X", "-D", "-j", sluid)
    if not (run := next(filter(is_meant, rows), None)):
        return None
    number = run["JobID"]
    runs = [
        row for row in client.sacct(_FIELDS, "-X", "-D", "-j", number) if row["JobID"] == number
    ]
    latest = max([*runs[::-1], run], key=lambda row: epoch(row["Submit"]) or 0)
    if not (is_meant(latest) or latest["OriginalSLUID"] == run["OriginalSLUID"] != ""):
        raise UnknownJob(
            f"{sluid} was a run of job {number}, but that number now means a later run",
            remedy=f"give {number} for the later run, or see this one with `sacct -D -j {sluid}`",
        )
    return number

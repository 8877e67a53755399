"""Errors that several managers raise in the same words."""

from __future__ import annotations

from collections.abc import Sequence

from padbpy.errors import SchedulerError, UsageError
from padbpy.rmgr import Output

_MOST_LISTED = 10


def failed(command: str, output: Output, check: str) -> SchedulerError:
    """`check` is a command by which the user can see whether the scheduler answers."""
    lines = (output.stderr.strip() or output.stdout.strip()).splitlines()
    what = f"failed with status {output.status}" if output.status else "gave no readable answer"
    return SchedulerError(
        f"{command} {what}" + (f": {lines[-1][:200]!r}" if lines else ""),
        remedy=f"check that `{check}` works here, or choose another manager with -Ormgr=",
    )


def whole_array(job_id: str, running: Sequence[str], example: str) -> UsageError:
    listed = ", ".join(running[:_MOST_LISTED]) + (", ..." if len(running) > _MOST_LISTED else "")
    return UsageError(
        f"job {job_id} is an array, with {len(running) or 'none'} of its elements running",
        remedy=f"name one: {listed}" if running else f"name one, as in {example}",
    )

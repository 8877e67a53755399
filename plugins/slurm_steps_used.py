"""What the steps of a finished Slurm job used, from sacct's rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate

from padbpy.model.accounting import Step

from .slurm_sacct import epoch, exact_seconds, seconds, size, tres

Row = dict[str, str]
_OUT_OF_MEMORY = 125  # what Slurm puts in place of a signal


def state_of(row: Row) -> str:
    """Without the `by 1234` that follows CANCELLED."""
    return row["State"].partition(" ")[0]


def count(text: str) -> int | None:
    """Old versions write 1,024 nodes or processors as 1K."""
    return size(text)


def exit_of(text: str) -> tuple[int | None, int | None]:
    """The status or the signal, from STATUS:SIGNAL."""
    match = re.fullmatch(r"([0-9]{1,3}):([0-9]{1,3})", text)
    if not match or int(match[2]) == _OUT_OF_MEMORY:
        return None, None
    status, signal = int(match[1]), int(match[2])
    return (status or None, signal) if signal else (status, None)


def step_of(row: Row) -> Step:
    # A step that ended before its first sample has a size of 0, or none.
    tasks, largest = count(row["NTasks"]), size(row["MaxRSS"]) or None
    peak = size(tres(row["TRESUsageInTot"]).get("mem", "")) or None
    # Before 18.08 there is no total, and seff then takes every task to be like the largest.
    if largest and (peak or 0) < largest:
        peak = largest * (tasks or 1)
    status, signal = exit_of(row["ExitCode"])
    return Step(
        id=row["JobID"],
        name=row["JobName"] or None,
        state=state_of(row) or None,
        exit_status=status,
        signal=signal,
        elapsed_seconds=seconds(row["Elapsed"]),
        nodes=count(row["NNodes"]),
        tasks=tasks,
        cpu_seconds=exact_seconds(row["TotalCPU"]),
        peak_memory_bytes=peak,
        largest_task_bytes=largest,
    )


def node_bound(rows: Sequence[Row], steps: Sequence[Step]) -> int | None:
    """The most memory that one node can have held, since sacct does not give it by node."""
    changes, always = [], 0
    for row, step in zip(rows, steps):
        if not step.peak_memory_bytes:
            continue
        sharing = -(-(step.tasks or 1) // (step.nodes or 1))
        most = min(step.peak_memory_bytes, sharing * (step.largest_task_bytes or 1 << 62))
        start, end = epoch(row["Start"]), epoch(row["End"])
        if start and end:
            changes += [(start, most), (max(end, start + 1), -most)]
        else:
            always += most
    return always + max(accumulate(change for _, change in sorted(changes)), default=0) or None

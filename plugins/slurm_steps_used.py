"""What the steps of a finished Slurm job used, from sacct's rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from padbpy.analysis.account import memory_gap, seen_memory
from padbpy.model.accounting import Step

from .slurm_sacct import epoch, exact_seconds, seconds, size, tres

Row = dict[str, str]
STEP_FIELDS = ("NTasks", "TotalCPU", "MaxRSS", "TRESUsageInTot", "TRESUsageInMin")
_OUT_OF_MEMORY = 125  # what Slurm puts in place of a signal


def state_of(row: Row) -> str:
    """Without the `by 1234` that follows CANCELLED."""
    return row["State"].partition(" ")[0]


def count(text: str) -> int | None:
    """Old versions write 1,024 nodes or processors as 1K."""
    return size(text)


class Run(NamedTuple):
    """One record of a job. An id that was requeued or used again has several."""

    job: Row
    steps: list[Row]
    earlier: tuple[str, ...] = ()  # the states of the id's records before it, latest first


def runs_of(table: Iterable[Row]) -> list[Run]:
    runs: list[Run] = []
    last: dict[str, Run] = {}
    for row in table:
        job_id, dot, _ = row["JobID"].partition(".")
        before = last.get(job_id)
        if not dot:
            last[job_id] = Run(row, [], (state_of(before.job), *before.earlier) if before else ())
            runs.append(last[job_id])
        elif before:
            before.steps.append(row)
    return runs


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
    elif (tasks or 1) > 1 and (peak == largest or _least_memory(row) == 0):
        # Some task counts as zero. With task/cgroup, 22.05 and 23.02 move a task to the memory
        # cgroup of its number on the node, and measure that of its number in the step.
        peak = None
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


def _least_memory(row: Row) -> int | None:
    return size(tres(row["TRESUsageInMin"]).get("mem", ""))


def memory_limit(row: Row) -> int | None:
    if given := size(tres(row["AllocTRES"]).get("mem", ""), "M"):
        return given
    # Before 21.08 the request ends in n, for each node, or in c, for each processor.
    asked = row["ReqMem"]
    each = {"n": "NNodes", "c": "AllocCPUS"}.get(asked[-1:])
    amount = size(asked[:-1] if each else asked, "M") or 0
    return amount * ((count(row[each]) or 0) if each else 1) or None


def gap_of(job: Row, steps: Sequence[Step]) -> str | None:
    """Why the job's peak is unknown, whatever its steps show."""
    return memory_gap(steps, killed=state_of(job) == "OUT_OF_MEMORY", limit=memory_limit(job))


def peak_of(job: Row, steps: Sequence[Step]) -> int | None:
    return None if gap_of(job, steps) else seen_memory(steps) or None


def cpu_of(job: Row, steps: Sequence[Step]) -> float | None:
    """Less what padbpy's own steps took, which Slurm charges to the job."""
    total = exact_seconds(job["TotalCPU"])
    if total is None and not steps:
        return None
    looking = sum(step.cpu_seconds or 0 for step in steps if step.is_padbpy)
    working = sum(step.cpu_seconds or 0 for step in steps if not step.is_padbpy)
    # From an hour up, sacct leaves out the fraction.
    return round(max((total or 0) - looking, working), 3)


def node_bound(rows: Sequence[Row], steps: Sequence[Step]) -> int | None:
    """The most memory that one node can have held, since sacct does not give it by node."""
    changes, always = [], 0
    for row, step in zip(rows, steps):
        if not step.peak_memory_bytes or step.is_padbpy:
            continue
        sharing = -(-(step.tasks or 1) // (step.nodes or 1))
        most = min(step.peak_memory_bytes, sharing * (step.largest_task_bytes or 1 << 62))
        start, end = epoch(row["Start"]), epoch(row["End"])
        if start and end:
            changes += [(start, most), (max(end, start + 1), -most)]
        else:
            always += most
    return always + max(accumulate(change for _, change in sorted(changes)), default=0) or None

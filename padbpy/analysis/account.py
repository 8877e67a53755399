"""How well a finished job used what it was given. views/account_advice.py says what to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from padbpy.analysis.credibility import implausible
from padbpy.model.accounting import Account, Step

_LARGEST = 1 << 70
_FULL = 0.9
# The kernel clears each page that a process takes, so memory costs CPU time.
_BYTES_A_CPU_SECOND = 10 << 30


def in_range(account: Account) -> Account:
    """Without the figures that no job can have."""
    names = (
        *("elapsed_seconds", "time_limit_seconds", "nodes", "cpus", "requested_cpus"),
        *("cpu_seconds", "memory_limit_bytes", "peak_memory_bytes", "node_memory_bound_bytes"),
    )
    for name in names:
        if not is_figure(getattr(account, name)):
            account = replace(account, **{name: None})  # type: ignore[arg-type]
    return account


def is_figure(number: float | None) -> bool:
    return number is not None and 0 <= number < _LARGEST


def doubts(account: Account) -> dict[str, str]:
    """Why `cpu` or `memory` cannot be believed."""
    return implausible(
        elapsed_seconds=account.elapsed_seconds,
        cpu_seconds=account.cpu_seconds,
        memory_bytes=account.peak_memory_bytes,
        cpus=account.cpus,
        nodes=account.nodes,
        memory_limit_bytes=account.memory_limit_bytes,
    )


def cpu_efficiency(account: Account) -> float | None:
    """CPU time over wall time on every processor, as seff has it."""
    if account.cpu_seconds is None or not account.cpus or not account.elapsed_seconds:
        return None
    if "cpu" in doubts(account):
        return None
    return account.cpu_seconds / (account.elapsed_seconds * account.cpus)


def memory_efficiency(account: Account) -> float | None:
    """The largest step's memory over all that the job was given, as seff has it."""
    if not account.peak_memory_bytes or not account.memory_limit_bytes:
        return None
    if "memory" in doubts(account) or gap(account):
        return None
    return account.peak_memory_bytes / account.memory_limit_bytes


def gap(account: Account) -> str | None:
    killed, limit = account.ending == "out_of_memory", account.memory_limit_bytes
    return memory_gap(account.steps, killed=killed, limit=limit, peak=account.peak_memory_bytes)


def seen_memory(steps: Sequence[Step]) -> int:
    """The most that any of the job's own steps was seen to hold."""
    sizes = (s.peak_memory_bytes or s.largest_task_bytes or 0 for s in steps if not s.is_padbpy)
    return max(filter(is_figure, sizes), default=0)


def memory_gap(
    steps: Sequence[Step], *, killed: bool, limit: int | None, peak: int | None = None
) -> str | None:
    """Why the job may have held more than was seen. `killed` is for lack of memory."""
    seen = peak or seen_memory(steps)
    own = [step for step in steps if not step.is_padbpy]
    killed = killed or any(step.state == "OUT_OF_MEMORY" for step in own)
    if killed and not (limit and seen >= _FULL * limit):
        return "no sample shows the memory running out"
    for step in own:
        # The extern step only waits, unless ssh sessions are put in it.
        if step.peak_memory_bytes or step.id.endswith(".extern") or _is_slight(step, seen):
            continue
        if step.largest_task_bytes:
            return f"Slurm measured only some tasks of step {step.id}"
        if seen:
            return f"step {step.id} was never sampled"
    return None


def _is_slight(step: Step, seen: int) -> bool:
    """Whether it did too little to have held the peak. A killed step can lose its CPU time."""
    cpu = step.cpu_seconds
    if step.state != "COMPLETED" or not cpu or not is_figure(cpu):
        return False
    return (
        cpu * _BYTES_A_CPU_SECOND < seen
        and (step.largest_task_bytes or 0) * (step.tasks or 1) < seen
    )

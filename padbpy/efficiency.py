"""How well a finished job used what it was given, and which of its figures cannot be believed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from padbpy.model.accounting import Account, Step

if TYPE_CHECKING:  # only --trace should pay for loading it
    from padbpy.model.history import Resources

# Nodes measure a job only every minute or two, so a short one can truly be recorded as zero.
_SAMPLED_SECONDS = 600
# A job can sleep, but one that also has no memory was not measured.
_IDLE_SECONDS = 3600
# Nothing need confine a job to what it asked for, so it takes a great excess to be disbelieved:
# both many times the request, and more than most nodes have.
_CPU_TIMES, _NODE_CPUS = 8, 256
_MEMORY_TIMES, _NODE_BYTES = 100, 256 << 30
_SLACK, _SLACK_SECONDS = 1.1, 60
_LARGEST = 1 << 70
_FULL = 0.9
# The kernel clears each page that a process takes, so memory costs CPU time.
_BYTES_A_CPU_SECOND = 10 << 30


def implausible(used: Account | Resources, nodes: int | None) -> dict[str, str]:
    """Why `cpu` or `memory` is not credible, by those names. None is unknown, and never doubted."""
    elapsed_seconds, cpu_seconds, cpus = used.elapsed_seconds, used.cpu_seconds, used.cpus
    peak, limit = used.peak_memory_bytes, used.memory_limit_bytes
    found = {}
    if peak and peak >= 1 << 56:
        found["memory"] = "a peak of more memory than any cluster has is not credible"
    elif peak and limit and peak > max(_MEMORY_TIMES * limit, _NODE_BYTES):
        found["memory"] = f"a peak of {peak // limit:,} times the memory allowed is not credible"
    if elapsed_seconds is None or elapsed_seconds < 0:
        return found
    after = f"after {clock(elapsed_seconds)}"
    unmeasured = peak == 0 and elapsed_seconds >= _SAMPLED_SECONDS
    unseen = peak is None and elapsed_seconds >= _IDLE_SECONDS
    if cpu_seconds == 0 and (unmeasured or unseen):
        found["cpu"] = f"zero CPU time {after} is not credible"
    elif cpu_seconds and cpus:
        most = max(_CPU_TIMES * cpus, _NODE_CPUS * min(nodes or 1, cpus))
        if cpu_seconds > most * (elapsed_seconds + _SLACK_SECONDS):
            on = "on one core" if cpus == 1 else f"on {cpus:,} cores"
            found["cpu"] = f"{clock(cpu_seconds)} of CPU time {on} {after} is not credible"
    if unmeasured:
        found["memory"] = f"zero memory {after} is not credible"
    return dict(sorted(found.items()))


def exceeds_cores(cpu_seconds: float | None, elapsed_seconds: int | None, cpus: int | None) -> bool:
    """Whether the CPU time is more than the job's own cores could give."""
    if not cpu_seconds or not cpus or elapsed_seconds is None:
        return False
    return cpu_seconds > _SLACK * cpus * (elapsed_seconds + _SLACK_SECONDS)


def clock(seconds: float) -> str:
    """As HH:MM:SS, the way that schedulers write a span of time."""
    whole = int(seconds) if 0 <= seconds < _LARGEST else 0
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"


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
    """Whether it is known, and within what a job can have."""
    return number is not None and 0 <= number < _LARGEST


def doubts(account: Account) -> dict[str, str]:
    return implausible(account, account.nodes)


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
    if "memory" in doubts(account) or account_memory_gap(account):
        return None
    return account.peak_memory_bytes / account.memory_limit_bytes


def account_memory_gap(account: Account) -> str | None:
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
    in_tasks = (step.largest_task_bytes or 0) * (step.tasks or 1)
    return max(cpu * _BYTES_A_CPU_SECOND, in_tasks) < seen

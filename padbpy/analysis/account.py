"""How well a finished job used what it was given. views/account_advice.py says what to do."""

from __future__ import annotations

from dataclasses import replace

from padbpy.analysis.credibility import implausible
from padbpy.model.accounting import Account

_LARGEST = 1 << 70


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
    if "memory" in doubts(account):
        return None
    return account.peak_memory_bytes / account.memory_limit_bytes

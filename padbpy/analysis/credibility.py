"""Figures in a scheduler's record of a job that cannot be believed."""

from __future__ import annotations

# Nodes measure a job only every minute or two, so a short one can truly be recorded as zero.
_SAMPLED_SECONDS = 600
# A job can sleep, but one that also has no memory was not measured.
_IDLE_SECONDS = 3600
# Nothing need confine a job to the processors that it asked for, but no node has this many.
_MOST_CPUS = 2048


def implausible(
    *,
    elapsed_seconds: float | None,
    cpu_seconds: float | None,
    memory_bytes: int | None,
    cpus: int | None = None,
) -> dict[str, str]:
    """Why `cpu` or `memory` is not credible, by those names. None is unknown, and never doubted."""
    if elapsed_seconds is None or elapsed_seconds < 0:
        return {}
    found = {}
    after = f"after {clock(elapsed_seconds)}"
    unmeasured = memory_bytes == 0 and elapsed_seconds >= _SAMPLED_SECONDS
    unseen = memory_bytes is None and elapsed_seconds >= _IDLE_SECONDS
    if cpu_seconds == 0 and (unmeasured or unseen):
        found["cpu"] = f"zero CPU time {after} is not credible"
    elif cpu_seconds and cpus and cpu_seconds > _MOST_CPUS * cpus * (elapsed_seconds + 60):
        found["cpu"] = f"{clock(cpu_seconds)} of CPU time {after} is not credible"
    if unmeasured:
        found["memory"] = f"zero memory {after} is not credible"
    elif memory_bytes and memory_bytes >= 1 << 56:
        found["memory"] = "a peak of more memory than any cluster has is not credible"
    return found


def clock(seconds: float) -> str:
    whole = int(seconds) if 0 <= seconds < 1 << 70 else 0
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"

"""Figures in a scheduler's record of a job that cannot be believed."""

from __future__ import annotations

# Nodes measure a job only every minute or two, so a short one can truly be recorded as zero.
_SAMPLED_SECONDS = 600
# A job can sleep, but one that also has no memory was not measured.
_IDLE_SECONDS = 3600
# Nothing need confine a job to what it asked for, so it takes a great excess to be disbelieved:
# both many times the request, and more than most nodes have.
_CPU_TIMES, _NODE_CPUS = 8, 256
_MEMORY_TIMES, _NODE_BYTES = 100, 256 << 30
_SLACK, _SLACK_SECONDS = 1.1, 60


def implausible(
    *,
    elapsed_seconds: float | None,
    cpu_seconds: float | None,
    memory_bytes: int | None,
    cpus: int | None = None,
    nodes: int | None = None,
    memory_limit_bytes: int | None = None,
) -> dict[str, str]:
    """Why `cpu` or `memory` is not credible, by those names. None is unknown, and never doubted."""
    found = {}
    if memory_bytes and memory_bytes >= 1 << 56:
        found["memory"] = "a peak of more memory than any cluster has is not credible"
    elif (
        memory_bytes
        and memory_limit_bytes
        and memory_bytes > max(_MEMORY_TIMES * memory_limit_bytes, _NODE_BYTES)
    ):
        times = memory_bytes // memory_limit_bytes
        found["memory"] = f"a peak of {times:,} times the memory allowed is not credible"
    if elapsed_seconds is None or elapsed_seconds < 0:
        return found
    after = f"after {clock(elapsed_seconds)}"
    unmeasured = memory_bytes == 0 and elapsed_seconds >= _SAMPLED_SECONDS
    unseen = memory_bytes is None and elapsed_seconds >= _IDLE_SECONDS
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
    whole = int(seconds) if 0 <= seconds < 1 << 70 else 0
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"

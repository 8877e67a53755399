"""The metrics of --usage. A running job has no totals, which a lost node would make false."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from padbpy import efficiency
from padbpy.errors import PadbError
from padbpy.features.metrics.exposition import Labels, Metric, Sample, exposition, job_labels
from padbpy.features.usage.running_advice import credible
from padbpy.model.accounting import Account
from padbpy.model.snapshot import Snapshot
from padbpy.model.usage import NodeUsage, Source


def _metric(name: str, text: str, kind: str = "gauge") -> Metric:
    return Metric(f"padbpy_usage_{name}", text, kind)


_UNREAD = _metric("unread_jobs", "Jobs that were asked for, and of which nothing could be read.")
_INFO = _metric("job_info", "The job's name and state.")
_COMPLETE = _metric("job_complete", "0 if any of the job's nodes, or its account, is unread.")
_ELAPSED = _metric("job_elapsed_seconds", "For how long the job has run.")
_TIME_LIMIT = _metric("job_time_limit_seconds", "For how long the job may run.")
_JOB_REQUEST = _metric("job_requested_memory_bytes", "Memory given to the job on all its nodes.")

_NODE_COMPLETE = _metric("node_complete", "0 if the node, or some of the job on it, is unread.")
_CPUS = _metric("cpus", "CPUs given to the job on the node.")
_BUSY = _metric("busy_cpus", "CPUs that the job kept busy on the node while it was watched.")
_CPU_TIME = _metric("cpu_seconds_total", "The job's CPU time on the node.", "counter")
_MEMORY = _metric("memory_bytes", "The job's memory on the node, without the page cache.")
_PEAK = _metric("peak_memory_bytes", "The most memory that the job was seen to hold on the node.")
_REQUEST = _metric("requested_memory_bytes", "Memory given to the job on the node.")
_LIMIT = _metric("memory_limit_bytes", "The limit that the job's cgroup enforces on the node.")
_KILLS = _metric("oom_kills_total", "The job's processes killed for want of memory.", "counter")

_FINAL_CPUS = _metric("final_cpus", "CPUs that the finished job had.")
_FINAL_CPU_TIME = _metric("final_cpu_seconds", "The finished job's CPU time.")
_FINAL_PEAK = _metric("final_peak_memory_bytes", "The finished job's peak of memory.")


def of_usage(found: Sequence[Snapshot | PadbError]) -> Iterable[str]:
    """An error stands for a job that has no snapshot."""
    return exposition(_samples(found))


def _samples(found: Sequence[Snapshot | PadbError]) -> Iterator[Sample]:
    yield _UNREAD, {}, sum(isinstance(item, PadbError) for item in found)
    # A job may have been named twice, or by two of its steps.
    for snapshot in {item.job.id: item for item in found if isinstance(item, Snapshot)}.values():
        job, labels = snapshot.job, job_labels(snapshot.job)
        yield _INFO, {**labels, "name": job.name, "state": job.state}, 1
        yield _COMPLETE, labels, bool(snapshot.usage or snapshot.account) and not snapshot.missing
        if snapshot.account:
            yield from _finished(efficiency.in_range(snapshot.account), labels)
        elif snapshot.collected:
            yield from _running(snapshot, labels)


def _running(snapshot: Snapshot, labels: Labels) -> Iterator[Sample]:
    yield _ELAPSED, labels, snapshot.job.elapsed_seconds
    unread = dict.fromkeys(gap.host for gap in snapshot.missing if gap.host and not gap.ranks)
    for host in unread:
        yield _NODE_COMPLETE, {**labels, "node": host}, 0
    if snapshot.usage:
        usage = credible(snapshot.usage)
        yield _TIME_LIMIT, labels, usage.time_limit_seconds
        yield _JOB_REQUEST, labels, usage.requested_memory_bytes
        for node in usage.nodes:
            yield from _node(node, {**labels, "node": node.host}, whole=node.host not in unread)


def _node(node: NodeUsage, labels: Labels, *, whole: bool) -> Iterator[Sample]:
    def known(figure: float | None, source: Source) -> float | None:
        """A cgroup counts the processes that could not be read, too."""
        return figure if whole or source != "/proc" else None

    yield _NODE_COMPLETE, labels, whole
    yield _CPUS, labels, node.cpus
    yield _BUSY, labels, known(node.cpus_busy, node.cpu_source)
    # The sum from /proc falls when a process ends, and rate() would take that for a fresh start.
    yield _CPU_TIME, labels, None if node.cpu_source == "/proc" else node.cpu_seconds
    yield _MEMORY, labels, known(node.memory_bytes, node.memory_source)
    yield _PEAK, labels, known(node.peak_memory_bytes, node.peak_source)
    yield _REQUEST, labels, node.requested_memory_bytes
    yield _LIMIT, labels, node.memory_limit_bytes
    yield _KILLS, labels, node.oom_kills


def _finished(account: Account, labels: Labels) -> Iterator[Sample]:
    doubts = efficiency.doubts(account)
    # A peak of zero only means that no sample was taken.
    sampled = account.peak_memory_bytes and not efficiency.account_memory_gap(account)
    believed = sampled and "memory" not in doubts
    yield _ELAPSED, labels, account.elapsed_seconds
    yield _TIME_LIMIT, labels, account.time_limit_seconds or None
    yield _JOB_REQUEST, labels, account.memory_limit_bytes or None
    yield _FINAL_CPUS, labels, account.cpus
    yield _FINAL_CPU_TIME, labels, None if "cpu" in doubts else account.cpu_seconds
    yield _FINAL_PEAK, labels, account.peak_memory_bytes if believed else None

"""The metrics of --sweep."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import get_args

from padbpy.features.metrics.exposition import Labels, Metric, Sample, exposition, job_labels
from padbpy.model.diagnosis import Verdict
from padbpy.model.sweep import Sweep, SweptJob


def _metric(name: str, text: str) -> Metric:
    return Metric(f"padbpy_sweep_{name}", text)


_COMPLETE = _metric("complete", "0 if any job or node could not be listed or read.")
_JOBS = _metric("jobs", "Jobs that were given each verdict.")
_PENDING = _metric("pending_jobs", "Jobs that wait to start.")
_SUSPENDED = _metric("suspended_jobs", "Jobs that the scheduler has suspended.")

_INFO = _metric("job_info", "The job's name.")
_JOB_COMPLETE = _metric("job_complete", "0 if any of the job's nodes or ranks is unread.")
_VERDICT = _metric("verdict", "1 for the job's verdict, and 0 for those that it rules out.")
_UNKNOWN = _metric("unknown_info", "Why the job's verdict is unknown.")
_CPUS = _metric("cpus", "CPUs that the job holds.")
_SUSPECTS = _metric("suspects", "Ranks that the verdict blames.")
_PERMANENT = _metric("permanent", "1 if the hang cannot end by itself.")
_HUNG = _metric("hung_seconds", "For how long the job has been hung, to be taken as bound says.")
_WASTED = _metric("wasted_cpu_seconds", "What the hang has cost, to be taken as bound says.")


def of_sweep(sweep: Sweep) -> Iterable[str]:
    return exposition(_samples(sweep))


def _samples(sweep: Sweep) -> Iterator[Sample]:
    yield _COMPLETE, {}, not (sweep.missing or any(one.missing for one in sweep.jobs))
    for verdict in get_args(Verdict):
        yield _JOBS, {"verdict": verdict}, sum(one.verdict == verdict for one in sweep.jobs)
    yield _PENDING, {}, sweep.pending
    yield _SUSPENDED, {}, sweep.suspended
    worst: dict[tuple[str, str | None], SweptJob] = {}
    for swept in sweep.jobs:  # two schedulers may have given out one id
        worst.setdefault((swept.job.id, swept.job.owner), swept)
    for swept in worst.values():
        yield from _job(swept, job_labels(swept.job))


def _job(swept: SweptJob, labels: Labels) -> Iterator[Sample]:
    yield _INFO, {**labels, "name": swept.job.name}, 1
    yield _JOB_COMPLETE, labels, not swept.missing
    yield _CPUS, labels, swept.cpus
    if swept.verdict == "unknown":  # which rules nothing out
        yield _VERDICT, {**labels, "verdict": "unknown"}, 1
        cause = swept.unjudged or ("unproven" if swept.unproven else "unclear")
        yield _UNKNOWN, {**labels, "cause": cause}, 1
        return
    for verdict in get_args(Verdict):
        yield _VERDICT, {**labels, "verdict": verdict}, verdict == swept.verdict
    yield _SUSPECTS, labels, len(swept.suspects)
    if swept.verdict == "hung":
        bounded, hours = {**labels, "bound": swept.bound}, swept.wasted_core_hours
        yield _PERMANENT, labels, swept.permanent
        yield _HUNG, bounded, swept.hung_seconds
        yield _WASTED, bounded, None if hours is None else round(hours * 3600, 1)

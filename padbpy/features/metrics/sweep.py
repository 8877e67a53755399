"""The metrics of --sweep."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import get_args

from padbpy.features.metrics.exposition import Metric, Sample, exposition, job_labels
from padbpy.model.diagnosis import Verdict
from padbpy.model.sweep import Sweep, SweptJob

_JOBS = Metric("padbpy_sweep_jobs", "Jobs with each verdict.")
_COMPLETE = Metric("padbpy_sweep_complete", "0 if any job or node could not be read.")
_INFO = Metric("padbpy_sweep_job_info", "The job's name.")
_VERDICT = Metric("padbpy_sweep_verdict", "1 for the job's verdict, 0 for those that it rules out.")
_PERMANENT = Metric("padbpy_sweep_permanent", "1 if the hang cannot end by itself.")
_SECONDS = Metric("padbpy_sweep_verdict_seconds", "For how long the job has been so, at least.")
_SUSPECTS = Metric("padbpy_sweep_suspects", "Ranks that the verdict blames.")
_CPUS = Metric("padbpy_sweep_cpus", "CPUs that the job holds.")
_WASTED = Metric("padbpy_sweep_wasted_cpu_seconds", "CPU time that the hang has cost, at least.")


def of_sweep(sweep: Sweep) -> Iterable[str]:
    return exposition(_samples(sweep))


def _samples(sweep: Sweep) -> Iterator[Sample]:
    yield _COMPLETE, {}, not sweep.missing
    for verdict in get_args(Verdict):
        yield _JOBS, {"verdict": verdict}, sum(one.verdict == verdict for one in sweep.jobs)
    for swept in sweep.jobs:
        yield from _of_job(swept)


def _of_job(swept: SweptJob) -> Iterator[Sample]:
    job, hours = swept.job, swept.wasted_core_hours
    labels = job_labels(job)
    yield _INFO, {**labels, "name": job.name}, 1
    known = swept.verdict != "unknown"
    for verdict in get_args(Verdict) if known else ["unknown"]:
        yield _VERDICT, {**labels, "verdict": verdict}, verdict == swept.verdict
    yield _PERMANENT, labels, swept.permanent if swept.verdict == "hung" else None
    yield _SECONDS, labels, swept.seconds
    yield _SUSPECTS, labels, len(swept.suspects) if known else None
    yield _CPUS, labels, swept.cpus
    yield _WASTED, labels, None if hours is None else round(hours * 3600, 3)

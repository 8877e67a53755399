"""A job's line, from the snapshots of its launches. docs/sweep.md has the rules in words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from padbpy.model.diagnosis import Diagnosis
from padbpy.model.job import Job, Missing
from padbpy.model.snapshot import Snapshot
from padbpy.model.sweep import Bound, SweptJob, Unjudged
from padbpy.report import evidence, headings, verdict
from padbpy.text import words
from padbpy.verdict.rules import diagnose

_WORST_FIRST = (
    *("hung", "unproven", "slow", "unknown", "failed"),
    *("no ranks", "progressing", "own", "suspended", "ended"),
)
_LOOK_SECONDS = 2  # that a look adds to the window


class Launch(NamedTuple):
    snapshot: Snapshot
    diagnosis: Diagnosis
    age: int | None = None  # the seconds since it started

    @staticmethod
    def of(snapshot: Snapshot) -> Launch:
        return Launch(snapshot, diagnose(snapshot))

    @property
    def size(self) -> int:
        return len(self.snapshot.numbers())

    @property
    def is_hung(self) -> bool:
        return self.diagnosis.verdict == "hung"

    @property
    def is_paused(self) -> bool:
        return self._doings == {"stopped"} and not self.snapshot.missing

    @property
    def lacks_age(self) -> bool:
        return self.is_hung and not self.diagnosis.seconds

    @property
    def is_troubled(self) -> bool:
        return self.is_hung or "stopped" in self._doings or bool(self.snapshot.missing)

    @property
    def _doings(self) -> set[str | None]:
        ranks = self.snapshot.table.examples
        return {rank.activity.doing if rank.activity else None for rank in ranks}


class _Cost(NamedTuple):
    seconds: int
    bound: Bound
    core_hours: float


def unjudged(job: Job, cpus: int | None, why: Unjudged, text: str) -> SweptJob:
    summary = f"{words.sentence(text)}."
    return SweptJob(job, "unknown", summary, cpus=cpus, heading=text, unjudged=why)


def failed(job: Job, cpus: int | None, why: Missing) -> SweptJob:
    return replace(unjudged(job, cpus, "failed", why.reason), missing=(why,))


def not_running(job: Job, cpus: int | None) -> SweptJob:
    if job.state == "suspended":
        return unjudged(job, cpus, "suspended", "the scheduler has suspended it")
    text = "it is back in the queue" if job.state == "pending" else "it has ended"
    return unjudged(job, cpus, "ended", text)


def judged(
    job: Job, cpus: int | None, launches: Sequence[Launch], ranks: int, *, busy: bool = False
) -> SweptJob:
    """`ranks` are all that the job runs, with any that were not watched.

    With `busy`, it has a process at work that is no rank of `launches`.
    """
    stuck = [one.size - len(one.diagnosis.active) if one.is_hung else 0 for one in launches]
    # If nothing else runs, all that the job holds is wasted. Otherwise whose CPUs they are is not
    # known, so a rank counts for no more than one.
    each = cpus / max(ranks, sum(stuck), 1) if cpus else 1
    each = each if sum(stuck) >= ranks and not busy else min(each, 1)
    costs = [_cost(job, one, each * count) for one, count in zip(launches, stuck)]
    lines = sorted(map(_line, [job] * len(launches), launches, costs), key=order)
    missing = dict.fromkeys(gap for one in launches for gap in one.snapshot.missing)
    line = replace(
        lines[0], cpus=cpus, launches=tuple(one.verdict for one in lines), missing=tuple(missing)
    )
    if known := [cost for cost in costs if cost]:
        alike = len({cost.bound for cost in known}) == 1
        wasted = round(sum(cost.core_hours for cost in known), 6)
        return replace(line, wasted_core_hours=wasted, bound=line.bound if alike else "about")
    return line


def order(line: SweptJob) -> tuple[float, ...]:
    """The worst first: by verdict, and then by what is at stake."""
    kind = line.unjudged or ("unproven" if line.unproven else line.verdict)
    return _WORST_FIRST.index(kind), -(line.wasted_core_hours or 0), -(line.cpus or 0)


def _cost(job: Job, launch: Launch, cpus: float) -> _Cost | None:
    if not (launch.is_hung and (lasted := _lasted(job, launch))):
        return None
    return _Cost(*lasted, lasted[0] * cpus / 3600)


def _lasted(job: Job, launch: Launch) -> tuple[int, Bound] | None:
    """The most that can be said of how long a launch has been hung."""
    if seconds := launch.diagnosis.seconds:
        return seconds, "at least"
    # A launch also ages while its job is suspended, and holds no CPUs.
    most = min(filter(None, (launch.age, job.elapsed_seconds)), default=None)
    progress = launch.snapshot.progress
    silence = progress.output_age if progress else None
    # Output from during the look is not the stuck ranks', and nor is any from before they started.
    telling = progress and silence and silence > progress.seconds + _LOOK_SECONDS
    if silence and telling and not (most and silence > most):
        return silence, "about"
    return (most, "at most") if most else None


def _line(job: Job, launch: Launch, cost: _Cost | None) -> SweptJob:
    snapshot, found = replace(launch.snapshot, job=job), launch.diagnosis
    if snapshot.is_empty and snapshot.missing and not found.suspects:
        return failed(job, None, snapshot.missing[0])
    first = next((rank for finding in found.findings for rank in finding.suspects), None)
    ranks = snapshot.table
    rank = None if first is None else ranks.get(first)
    thread = rank and evidence.thread_of(rank)
    crashed = rank and rank.activity and rank.activity.doing == "crashed"
    site = evidence.site(thread, interrupted=bool(crashed)) if thread else ""
    return SweptJob(
        job,
        found.verdict,
        verdict.summary(snapshot, found),
        found.suspects,
        found.permanent,
        found.seconds,
        place=site.removeprefix(" at ").removeprefix(" under ") or None,
        wasted_core_hours=cost and cost.core_hours,
        hung_seconds=cost and cost.seconds,
        bound=cost and cost.bound,
        heading=headings.heading(snapshot, found, ranks),
        unproven=found.doubt in ("unseen", "ticking"),
    )

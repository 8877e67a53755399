"""A verdict on each of many jobs."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.diagnosis import Verdict
from padbpy.model.job import Job, Missing
from padbpy.model.text import Name


@dataclass(frozen=True)
class SweptJob:
    job: Job
    verdict: Verdict
    summary: Name  # the evidence, or why there is none
    suspects: tuple[int, ...] = ()
    permanent: bool = False
    seconds: int | None = None  # for which it has been so, at least
    place: Name | None = None  # of the first suspect
    cpus: int | None = None  # that it holds
    wasted_core_hours: float | None = None  # at least


@dataclass(frozen=True)
class Sweep:
    jobs: tuple[SweptJob, ...]  # the worst first
    missing: tuple[Missing, ...] = ()

"""A verdict on each of many jobs."""

from __future__ import annotations

from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.diagnosis import Verdict
from padbpy.model.job import Job, Missing, Note
from padbpy.model.text import Data, Label, Name

Bound = Literal[
    "at least",  # a rank has been halted for that long
    "about",  # the job has written no output for that long, but may have worked for some of it
    "at most",  # the launch is that old
]
# Why a job's verdict is unknown, where that is not for thin evidence.
Unjudged = Literal[
    "no ranks",  # as between a script's steps, or in an idle allocation
    "own",  # it runs only padbpy
    "suspended",
    "ended",
    "failed",  # it could not be looked at
]


@dataclass(frozen=True)
class SweptJob:
    """A job with several launches has the verdict of the worst."""

    job: Job
    verdict: Verdict
    summary: Data  # the evidence, or why there is none; it may quote a command or an exception
    suspects: tuple[int, ...] = ()
    permanent: bool = False
    seconds: int | None = None  # for which it has been so, at least
    place: Name | None = None  # of the first suspect
    cpus: int | None = None  # that it holds
    wasted_core_hours: float | None = None  # by a hang: `bound` says how to take it
    hung_seconds: int | None = None  # likewise, and known more often than `seconds`
    bound: Bound | None = None
    heading: Name = ""  # the summary in a few words, which redaction keeps
    unproven: bool = False  # it looks hung, but the verdict is unknown
    unjudged: Unjudged | None = None
    launches: tuple[Verdict, ...] = ()  # the verdict on each, the worst first
    missing: tuple[Missing, ...] = ()


@dataclass(frozen=True)
class Sweep:
    jobs: tuple[SweptJob, ...]  # the worst first
    missing: tuple[Missing, ...] = ()  # why there may be other running jobs
    user: Label | None = None  # whose jobs, unless they are everyone's or were named
    # The jobs that have no line, if the scheduler lists them.
    pending: int | None = None
    suspended: int | None = None
    notes: tuple[Note, ...] = ()

"""padbpy for notebooks and site scripts. docs/reference/api.md describes it.

Everything here raises `padbpy.errors.PadbError`, which has a `message` and a `remedy`.
"""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from padbpy.collect import exits, session
from padbpy.config.load import load_settings
from padbpy.config.settings import Settings
from padbpy.errors import UsageError
from padbpy.features import hang
from padbpy.lazy import dataclass
from padbpy.managers import Managers
from padbpy.model.diagnosis import Verdict
from padbpy.model.snapshot import Snapshot
from padbpy.privacy.masking import released, released_live
from padbpy.report import document, ended, full, verdict
from padbpy.store import format, reader
from padbpy.store.format import Report, Shown
from padbpy.text import terminal
from padbpy.verdict import rules

__all__ = ["Diagnosis", "Snapshot", "as_dict", "collect", "diagnose", "load", "report", "save"]


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict  # hung, slow, progressing or unknown
    suspects: tuple[int, ...]
    summary: str
    permanent: bool  # the wait cannot end by itself
    seconds: int | None = None  # for which the first suspect has been halted, where that is known
    stragglers: tuple[int, ...] | None = None  # clear ones; None if the ranks were not sampled


def collect(job_id: str | int, *, settings: Mapping[str, str] | None = None) -> list[Snapshot]:
    """What --full-report collects: a snapshot of each MPI launch that the job has running.

    `settings` are as for -O, and apply on top of the settings files and variables.
    """
    chosen, problems = load_settings([f"{key}={text}" for key, text in (settings or {}).items()])
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    manager, job, chosen = Managers(chosen).find(str(job_id))
    parts = replace(hang.FOR_REPORT, sources=not chosen.redact)
    snapshots = session.collect(job, manager, chosen, parts)
    return released_live(snapshots, redact=chosen.redact)


def load(path: str | os.PathLike[str]) -> list[Snapshot]:
    """The snapshots in a file from `save` or --save. A bad file raises `BadSnapshot`."""
    return released(reader.load(os.fspath(path)).snapshots())


def save(
    snapshots: Snapshot | Iterable[Snapshot], path: str | os.PathLike[str], *, redact: bool = False
) -> None:
    """Write a file that `load` and `padbpy -i` read, as --save does."""
    listed = (snapshots,) if isinstance(snapshots, Snapshot) else tuple(snapshots)
    if not listed:
        raise UsageError("there is no snapshot to save", remedy="give at least one")
    listed = released(listed, redact=redact)
    parts = set.intersection(*(set(snapshot.collected) for snapshot in listed))
    mode = next((mode for part, mode in _BEST_MODE.items() if part in parts), "job_info")
    format.save(replace(format.begin(Shown(mode)), reports=(Report(listed),)), os.fspath(path))


def diagnose(snapshot: Snapshot) -> Diagnosis:
    """The verdict, which is `unknown` if the ranks were not watched, or the job ended meanwhile."""
    if why := exits.ending(snapshot):
        return Diagnosis("unknown", (), ended.summary(why), False)
    if "progress" not in snapshot.collected:
        return Diagnosis("unknown", (), "The ranks were not watched for progress.", False)
    found = rules.diagnose(snapshot)
    summary = terminal.printable(verdict.summary(snapshot, found))
    return Diagnosis(
        found.verdict, found.suspects, summary, found.permanent, found.seconds, found.stragglers
    )


def report(snapshot: Snapshot) -> str:
    """The text of --full-report."""
    lines = full.full_report(snapshot, Settings(), several=False)
    return "".join(f"{terminal.printable(line)}\n" for line in lines)


def as_dict(snapshot: Snapshot) -> dict[str, Any]:
    """The document that --json prints."""
    return dict(json.loads("".join(document.chunks(snapshot))))


# The mode that shows a snapshot best, by the first of these parts that it has.
_BEST_MODE = {
    "progress": "full_report",
    "profile": "profile",
    "stacks": "stack_trace",
    "queues": "mpi_queue",
    "commands": "current_command",
    "usage": "usage",
    "process": "proc_info",
}

"""--sweep: listing the jobs, looking at them side by side, and the exit status."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, groupby

from padbpy.features.metrics import of_sweep
from padbpy.features.mode import COMPLETE, PARTIAL, Question
from padbpy.features.request import Request
from padbpy.features.sweep import access, judge, look, view
from padbpy.features.sweep.listing import Target, list_jobs
from padbpy.features.sweep.workers import side_by_side
from padbpy.launch import transports
from padbpy.managers import Managers
from padbpy.model.job import Missing, Note
from padbpy.model.sweep import Sweep, SweptJob
from padbpy.rmgr import Settings

HUNG = 4  # the exit status
_UNTOLD = Note(
    "hang-command was not run, as it is only for --run", f"act on a sweep's exit status, {HUNG}"
)


def ask(managers: Managers, request: Request) -> Sweep:
    listing = list_jobs(managers, request)
    targets, refused = access.split(listing.targets, request.settings)
    lines = tuple(sorted(_lines(targets, request.settings), key=judge.order))
    others = listing.others
    notes = [*listing.notes, *_notes_on_steps(targets)]
    if request.settings.hang_command and any(line.verdict == "hung" for line in lines):
        notes.append(_UNTOLD)
    return Sweep(
        lines,
        (*refused, *listing.missing),
        listing.user,
        None if others is None else others["pending"],
        None if others is None else others["suspended"],
        tuple(notes),
    )


def _notes_on_steps(targets: Sequence[Target]) -> Iterator[Note]:
    """A line has its job's id, and would pass for a verdict on all of it."""
    for step in dict.fromkeys(target.step for target in targets if target.step):
        ids = ", ".join(target.job.id for target in targets if target.step == step)
        yield Note(f"only step {step} of {ids} was looked at")


def _lines(targets: Sequence[Target], settings: Settings) -> Iterator[SweptJob]:
    """One manager's jobs at a time, since another's may hold the same processes."""
    if len(targets) > settings.sweep_jobs:
        transports.load_ssh()
    ordered = sorted(targets, key=lambda target: (target.manager.name, -len(target.job.hosts)))
    for _, group in groupby(ordered, key=lambda target: target.manager.name):
        own = list(group)
        tasks = [look.task_for(target, among=len(own)) for target in own]
        for target, line in zip(own, side_by_side(tasks, settings)):
            yield judge.failed(target.job, target.cpus, line) if isinstance(line, Missing) else line


def status(sweep: Sweep) -> int:
    if any(line.verdict == "hung" for line in sweep.jobs):
        return HUNG
    return PARTIAL if sweep.missing or any(line.missing for line in sweep.jobs) else COMPLETE


def _is_over(sweep: Sweep) -> bool:
    return not sweep.pending and all(line.job.state == "finished" for line in sweep.jobs)


SWEEP = Question(
    "sweep",
    "--sweep",
    "sweep",
    ask,
    view.lines,
    metrics=lambda sweeps: chain.from_iterable(map(of_sweep, sweeps[-1:])),
    takes=("jobs", "all"),
    documents=view.documents,
    caveats=view.caveats,
    status=status,
    is_over=_is_over,
    worst_first=True,
)

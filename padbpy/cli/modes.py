"""The modes that look at a job: what each collects, and which view shows it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Callable, NamedTuple

from padbpy.collect.collect import Wants
from padbpy.config import Settings
from padbpy.errors import UsageError
from padbpy.model.snapshot import Snapshot
from padbpy.views import mpi_watch, overview, queues, report, stacks
from padbpy.views.layout import Layout, lay_out


class Style(NamedTuple):
    settings: Settings
    layout: Layout
    tree: bool
    several: bool  # more than one job or launch is being shown


class Mode(NamedTuple):
    flag: str
    wants: Wants | None  # None: the scheduler's answer is enough
    view: Callable[[Snapshot, Style], Iterator[str]]
    # The view has its own heading and caveats. The others keep stdout to padb's layout.
    whole: bool = False
    legend: tuple[str, ...] = ()
    keys: Callable[[Snapshot], dict[str, object]] | None = None  # more for its JSON document


def _report(snapshot: Snapshot, style: Style) -> Iterator[str]:
    return report.full_report(snapshot, style.settings, several=style.several)


def _deadlock(snapshot: Snapshot, style: Style) -> Iterator[str]:
    return report.deadlock_report(snapshot, several=style.several)


def _stacks(snapshot: Snapshot, style: Style) -> Iterator[str]:
    if style.tree:
        return stacks.as_tree(snapshot, style.settings)
    blocks = ((rank.rank, stacks.per_rank(rank, style.settings)) for rank in snapshot.ranks)
    return lay_out(blocks, style.layout)


def _full_stacks(snapshot: Snapshot, style: Style) -> Iterator[str]:
    settings = replace(style.settings, stack_shows_params=True, stack_shows_locals=True)
    return _stacks(snapshot, style._replace(settings=settings))


def _queues(snapshot: Snapshot, style: Style) -> Iterator[str]:
    return lay_out(((rank.rank, queues.per_rank(rank)) for rank in snapshot.ranks), style.layout)


FULL_REPORT = Mode("--full-report", Wants(True, True, "some", progress=True), _report, whole=True)
_STACKS = Mode("-x", Wants(stacks=True), _stacks)
MODES = {
    "full_report": FULL_REPORT,
    "deadlock": Mode("-j", Wants(True, True, progress=True), _deadlock, whole=True),
    "stack_trace_full": Mode("-X", Wants(stacks=True, variables="all"), _full_stacks),
    "stack_trace": _STACKS,
    "mpi_queue": Mode("-Q", Wants(queues=True), _queues),
    "mpi_watch": Mode(
        "--mpi-watch",
        Wants(stacks=True, queues=True),
        lambda snapshot, _: iter([mpi_watch.characters(snapshot)]),
        legend=mpi_watch.LEGEND,
        keys=lambda snapshot: {"mpi_watch": mpi_watch.characters(snapshot)},
    ),
    "job_info": Mode("--job-info", None, lambda s, _: overview.job_info(s.job), whole=True),
}


def chosen(arguments: Namespace, settings: Settings) -> Mode:
    modes = [mode for name, mode in MODES.items() if getattr(arguments, name)]
    if arguments.stack_trace_full and arguments.stack_trace:
        modes.remove(_STACKS)
    if not modes and arguments.tree:
        modes = [_STACKS]
    if len(modes) > 1:
        raise UsageError(
            f"{modes[0].flag} and {modes[1].flag} cannot be used together",
            remedy="choose one; --full-report shows both stacks and queues",
        )
    if not modes:
        raise UsageError("say what to show", remedy="try padbpy --full-report JOBID, or see --help")
    mode = modes[0]
    if arguments.tree and mode.wants and mode.flag not in ("--full-report", "-x", "-X"):
        raise UsageError(f"-t is for stacks, not {mode.flag}", remedy="use -c to merge like ranks")
    if mode is _STACKS and (settings.stack_shows_params or settings.stack_shows_locals):
        return mode._replace(wants=Wants(stacks=True, variables="all"))
    return mode

"""The modes that look at a job: what each collects, and which view shows it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Callable, NamedTuple

from padbpy.collect.rounds import Parts
from padbpy.config import values
from padbpy.config.settings import Settings
from padbpy.errors import UsageError
from padbpy.features import processes
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.protocol.probes import Execute, Ping
from padbpy.report import collectives, full
from padbpy.report.padb import queues, stacks
from padbpy.report.padb.layout import Layout, lay_out
from padbpy.rmgr import Job, ResourceManager
from padbpy.store.narrow import only_thread, only_variables


class Style(NamedTuple):
    settings: Settings
    layout: Layout
    tree: bool
    several: bool  # more than one job or launch is being shown


View = Callable[[Snapshot, Style], Iterable[str]]


class Mode(NamedTuple):
    flag: str
    wants: Parts | None  # None: the scheduler's answer is enough
    view: View
    # The view has its own heading and caveats. The others keep stdout to padb's layout.
    whole: bool = False
    legend: Callable[[Snapshot], Sequence[str]] | None = None
    keys: Callable[[Snapshot], dict[str, object]] | None = None  # more for its JSON document
    narrow: Callable[[Snapshot], Snapshot] | None = None  # drops what it does not show, for good
    adjust: Callable[[Snapshot], Snapshot] | None = None  # before any view of it, JSON included
    # What the scheduler alone says: of any job if nothing is wanted of the nodes, or else of one
    # that has finished.
    ask: Callable[[ResourceManager, Job], Snapshot] | None = None


def _by_rank(lines: Callable[[Rank], Sequence[str]]) -> View:
    return lambda seen, style: lay_out(((one.rank, lines(one)) for one in seen.ranks), style.layout)


def _report(snapshot: Snapshot, style: Style) -> Iterable[str]:
    return full.full_report(snapshot, style.settings, several=style.several)


def _deadlock(arguments: Namespace, settings: Settings) -> Mode:
    only = arguments.group_id or ()
    return Mode(
        "-j",
        Parts(True, True, progress=True),
        lambda snapshot, style: full.deadlock_report(snapshot, several=style.several, only=only),
        whole=True,
        keys=(lambda snapshot: {"groups": collectives.found(snapshot, only)}) if only else None,
    )


def _stacks(arguments: Namespace, settings: Settings) -> Mode:
    full, number = arguments.stack_trace_full, settings.thread_id
    if full:
        settings = replace(settings, stack_shows_params=True, stack_shows_locals=True)
    kinds = stacks.kinds_of_variables(settings)
    listed = _by_rank(
        lambda rank: stacks.full(rank.threads) if full else stacks.brief(rank.threads, settings)
    )

    def narrow(snapshot: Snapshot) -> Snapshot:
        snapshot = only_variables(snapshot, kinds) if kinds else snapshot
        return only_thread(snapshot, number) if number else snapshot

    return Mode(
        "-X" if full else "-x",
        Parts(stacks=True, variables="all" if kinds else "none"),
        (lambda snapshot, _: stacks.as_tree(snapshot, settings)) if arguments.tree else listed,
        narrow=narrow,
        adjust=(lambda snapshot: stacks.one_thread(snapshot, number)) if number else None,
    )


def _proc_info(arguments: Namespace, settings: Settings) -> Mode:
    view = _by_rank(lambda rank: processes.info(rank, settings))
    return Mode("--proc-info", Parts(probe=processes.info_request(settings)), view)


def _proc_summary(arguments: Namespace, settings: Settings) -> Mode:
    return Mode(
        "--proc-summary",
        Parts(probe=processes.summary_request(settings)),
        lambda snapshot, _: processes.summary(snapshot, settings),
        adjust=lambda snapshot: processes.with_notes(snapshot, settings),
    )


def _running(flag: str, command: str, settings: Settings, *, must_succeed: bool = False) -> Mode:
    request = Execute({}, command, settings.timeout, must_succeed)
    return Mode(
        flag, Parts(probe=request), _by_rank(processes.stdout), adjust=processes.with_statuses
    )


def _kill(arguments: Namespace, settings: Settings) -> Mode:
    wants = Parts(probe=Ping(), signal=values.signal_number(settings.signal))
    return Mode("--kill", wants, lambda *_: ())


def _job_info(arguments: Namespace, settings: Settings) -> Mode:
    from padbpy.features.jobs import info

    return Mode("--job-info", None, lambda s, _: info.lines(s), whole=True, ask=info.ask)


def _current_command(arguments: Namespace, settings: Settings) -> Mode:
    from padbpy.features.current_command import lines

    if arguments.rank:
        raise UsageError("-r does not go with --current-command", remedy="leave out -r")
    wants = Parts(commands=True)
    return Mode("--current-command", wants, lambda s, _: lines(s), whole=True)


def _usage(arguments: Namespace, settings: Settings) -> Mode:
    from padbpy.features.usage import finished, running

    def view(snapshot: Snapshot, style: Style) -> Iterable[str]:
        return running.lines(snapshot) if snapshot.collected else finished.lines(snapshot)

    def keys(snapshot: Snapshot) -> dict[str, object]:
        return running.keys(snapshot) if snapshot.collected else finished.keys(snapshot)

    return Mode("--usage", Parts(usage=True), view, whole=True, keys=keys, ask=finished.ask)


FULL_REPORT = Mode("--full-report", Parts(True, True, "some", progress=True), _report, whole=True)
# By the name of the flag's argument: a mode, or what makes one from the flags and settings.
MODES: dict[str, Mode | Callable[[Namespace, Settings], Mode]] = {
    "full_report": FULL_REPORT,
    "deadlock": _deadlock,
    "stack_trace_full": _stacks,
    "stack_trace": _stacks,
    "mpi_queue": Mode("-Q", Parts(queues=True), _by_rank(queues.per_rank)),
    "mpi_watch": Mode(
        "--mpi-watch",
        Parts(stacks=True, queues=True),
        lambda snapshot, _: [queues.characters(snapshot)],
        legend=queues.heading,
        keys=lambda snapshot: {"mpi_watch": queues.characters(snapshot)},
    ),
    "job_info": _job_info,
    "current_command": _current_command,
    "usage": _usage,
    "proc_info": _proc_info,
    "proc_summary": _proc_summary,
    "list_threads": Mode(
        "--list-threads", Parts(probe=Ping(tids=True)), _by_rank(processes.thread_numbers)
    ),
    "ping": Mode("--ping", Parts(probe=Ping()), _by_rank(processes.ping)),
    "run_command": lambda _, settings: _running("--command", settings.command, settings),
    "lstopo": lambda _, its: _running("--lstopo", its.lstopo_command, its, must_succeed=True),
    "kill": _kill,
}


def named(arguments: Namespace) -> list[str]:
    """The modes that the flags give, or imply."""
    names = [name for name in MODES if getattr(arguments, name)]
    if arguments.stack_trace_full and arguments.stack_trace:
        names.remove("stack_trace")
    implied = "stack_trace" if arguments.tree else "proc_summary" if arguments.proc_format else None
    return names or ([implied] if implied else [])


def chosen(arguments: Namespace, settings: Settings) -> Mode:
    rows = (MODES[name] for name in named(arguments))
    modes = [row if isinstance(row, Mode) else row(arguments, settings) for row in rows]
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
    return mode

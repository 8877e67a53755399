"""The table of modes, and choosing the one that the flags mean."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module

from padbpy.cli.parser import flag_of
from padbpy.errors import UsageError
from padbpy.features.mode import EVERY_FLAG, Flags, JobMode, Mode, Question
from padbpy.features.request import Request

# By the name of its flag, the module that exports a mode under that name in capitals. A module is
# imported only if its flag is given. Where several are given, the first here runs or refuses.
MODES = {
    "run": "cli.run.supervisor",
    "check": "cli.check",
    "learn_mpi": "features.learn_mpi.mode",
    "create_secret_file": "features.padb",
    "compare": "features.compare.mode",
    "input_file": "cli.replay",
    "core_stack": "features.core_file",
    "demo": "cli.demo",
    "sweep": "features.sweep.mode",
    "list_jobs": "features.jobs.listing",
    "node_map": "features.node_map",
    "trace": "features.trace",
    "show_jobs": "features.jobs.ids",
    "list_rmgrs": "features.jobs.ids",
    # Each `JobMode` comes last, because with -i or --demo it only says what to show.
    "full_report": "features.hang",
    "deadlock": "features.hang",
    "profile": "features.profile",
    "print": "features.values",
    "stack_trace_full": "features.padb",
    "stack_trace": "features.padb",
    "mpi_queue": "features.padb",
    "mpi_watch": "features.padb",
    "job_info": "features.jobs.info",
    "current_command": "features.current_command",
    "usage": "features.usage.mode",
    "proc_info": "features.processes",
    "proc_summary": "features.processes",
    "list_threads": "features.processes",
    "ping": "features.processes",
    "run_command": "features.processes",
    "lstopo": "features.processes",
    "kill": "features.processes",
}
_IMPLIED_BY = {"tree": "stack_trace", "proc_format": "proc_summary", "folded": "profile"}


def load(name: str) -> Mode:
    mode: Mode = getattr(import_module(f"padbpy.{MODES[name]}"), name.upper())
    return mode


def named(request: Request) -> list[Mode]:
    """The modes whose flags were given, in the table's order."""
    return [load(name) for name in MODES if name in request.given]


def choose(request: Request) -> Mode:
    """The mode to run, once the flags are known to fit it."""
    if not request.given:
        raise UsageError("say which job", remedy="try padbpy JOBID, or see --help")
    modes = named(request)
    # These have their say even if another mode runs, so that --kill is never quietly dropped.
    for mode in modes:
        if isinstance(mode, JobMode):
            refuse(mode, request)
        elif isinstance(mode, Question) and request.input_file is None:
            refuse(mode, request)
            if mode.per_job and not request.jobs:
                raise UsageError("say which job", remedy=f"write padbpy {mode.flag} JOBID")
    if not modes or isinstance(modes[0], JobMode):
        return job_mode(request)
    refuse(modes[0], request)
    return modes[0]


def job_modes(request: Request, *, default: str | None = None) -> list[JobMode]:
    """Those that the flags name, or else the one that they imply."""
    names = [mode.name for mode in named(request) if isinstance(mode, JobMode)]
    if {"stack_trace_full", "stack_trace"} <= set(names):
        names.remove("stack_trace")
    implied = next((name for flag, name in _IMPLIED_BY.items() if flag in request.given), default)
    modes = map(load, names or filter(None, [implied]))
    return [mode for mode in modes if isinstance(mode, JobMode)]


def job_mode(request: Request) -> JobMode:
    """The one way in which jobs are to be shown: the full report, unless a flag says otherwise."""
    modes = job_modes(request, default="full_report")
    if len(modes) > 1:
        raise UsageError(
            f"{modes[0].flag} and {modes[1].flag} cannot be used together",
            remedy="choose one; --full-report shows both stacks and queues",
        )
    (mode,) = modes
    if request.tree and mode.collects and not mode.takes_tree:
        raise UsageError(f"-t is for stacks, not {mode.flag}", remedy="use -c to merge like ranks")
    return mode


def refuse(mode: Mode, request: Request) -> None:
    """Raise if any flag was given that the mode does not take."""
    flags = mode.flags
    for name in _refused(flags, request):
        if name != mode.name and name not in flags.takes:
            raise UsageError(
                f"{mode.flag} cannot be used with {flag_of(name)}", remedy=flags.remedy
            )


def _refused(flags: Flags, request: Request) -> Iterator[str]:
    for item in flags.refuses:
        if isinstance(item, type):
            yield from (mode.name for mode in named(request) if type(mode) is item)
        else:
            yield from (name for name in request.given if item in (name, EVERY_FLAG))

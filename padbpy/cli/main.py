"""The padbpy command."""

from __future__ import annotations

import gc
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import NoReturn

from padbpy.cli import debugging, listings, modes, questions
from padbpy.cli.managers import Listed, Managers, for_step, own_name
from padbpy.cli.parser import flag_of, options_of, parse
from padbpy.cli.show import COMPLETE, Showing, complain, overall
from padbpy.cli.watch import Subject, watch
from padbpy.config import Settings, describe_settings, load_settings
from padbpy.config.load import asks_for_help
from padbpy.errors import PadbError, UsageError
from padbpy.views import terminal


class _Ended(BaseException):
    """A signal asked padbpy to end. Unwinding hangs up on the agents."""


def main(argv: list[str] | None = None) -> int:
    tune_interpreter()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _end)
    try:
        with ExitStack() as files:
            return _run(parse(sys.argv[1:] if argv is None else argv), files)
    except PadbError as error:
        return complain(error)
    except _Ended as ended:
        return 128 + int(ended.args[0])
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return complain(PadbError(str(error), remedy="correct that, and run padbpy again"))


def tune_interpreter() -> None:
    gc.disable()  # a large snapshot is millions of small objects, with no cycles among them


def _end(number: int, _: object) -> NoReturn:
    raise _Ended(number)


def _run(arguments: Namespace, files: ExitStack) -> int:
    settings, warnings = load_settings(
        options_of(arguments), config_file=arguments.config_file, norc=arguments.norc
    )
    if arguments.group_id and not arguments.deadlock:
        warnings.append("--group-id has an effect only on -j")
    _warn(warnings + debugging.start(arguments, settings, files))
    if any(map(asks_for_help, arguments.config_option)):
        terminal.write(describe_settings(settings).splitlines(), sys.stdout)
        return COMPLETE
    question = questions.named(arguments)
    if arguments.run:
        return _supervise(arguments, settings)
    if arguments.check:
        from padbpy.check import command

        return command.run(arguments, settings)
    if arguments.create_secret_file:
        text = "No secret file is needed, and none was made: padbpy listens on no port."
        terminal.write([text], sys.stdout)
        return COMPLETE
    if arguments.input_file is not None or arguments.core_stack:
        return _show_file(arguments, settings)
    if arguments.demo:
        return _demo(arguments, replace(settings, rmgr="mpirun", launch_mode=("local",)))
    managers = Managers(settings)
    user = arguments.user or own_name()
    try:
        if question:
            return _answer(question, arguments, settings, managers)
        if not (arguments.show_jobs or arguments.list_rmgrs):
            return _show_jobs(arguments, settings, managers, user)
        listing = listings.show_jobs if arguments.show_jobs else listings.list_managers
        show = partial(listing, managers, user, as_json=arguments.json)
        if arguments.watch:
            return watch(Subject(show), settings, as_json=arguments.json)
        show()
    finally:
        _warn(managers.warnings)
    return COMPLETE


def _answer(name: str, arguments: Namespace, settings: Settings, managers: Managers) -> int:
    found: list[object] = []

    def gather() -> None:
        found[:] = questions.answers(name, arguments, settings, managers)

    show = partial(questions.show, name, found, as_json=arguments.json)
    if arguments.watch:
        return watch(Subject(show, gather), settings, as_json=arguments.json)
    gather()
    return show()


def _show_file(arguments: Namespace, settings: Settings) -> int:
    from padbpy.cli import files

    show = files.show_core if arguments.input_file is None else files.show_saved
    if arguments.watch:
        return watch(Subject(partial(show, arguments, settings)), settings, as_json=arguments.json)
    return show(arguments, settings)


def _show_jobs(arguments: Namespace, settings: Settings, managers: Managers, user: str) -> int:
    showing = Showing(modes.chosen(arguments, settings), arguments)
    own = [] if arguments.jobs or arguments.all or arguments.any else _own_job(arguments, managers)
    if not own and bool(arguments.jobs) == (arguments.all or arguments.any):
        problem = "give job ids or -a or -A, not both" if arguments.jobs else "say which job"
        raise UsageError(problem, remedy="give its id, or -a for all yours; --show-jobs lists them")
    given: list[Listed] = own or [(None, job_id) for job_id in arguments.jobs]
    jobs = given or managers.running(user)
    if not jobs:
        raise PadbError(f"{user} has no running jobs", remedy="see --list-rmgrs, or give a job id")
    if arguments.kill and any(known and known.last_resort for known, _ in jobs):
        raise UsageError(
            f"--kill needs a pid here, where every process of {user} counts as a job",
            remedy="name the processes to signal",
        )
    if arguments.any and len(jobs) > 1:
        ids = " ".join(job_id for _, job_id in jobs[:20])
        raise PadbError(f"{user} has {len(jobs)} running jobs: {ids}", remedy="name one, or use -a")
    if arguments.watch:
        return _watch_jobs(arguments, settings, managers, showing, jobs)
    statuses = []
    for known, job_id in jobs:
        try:
            manager, job = (known, known.job(job_id)) if known else managers.find(job_id)
            its = for_step(settings, job, job_id)
            statuses.append(showing.show(manager, job, its, several=len(jobs) > 1))
        except PadbError as error:
            statuses.append(complain(error))
    return overall(statuses)


def _own_job(arguments: Namespace, managers: Managers) -> list[Listed]:
    from padbpy.cli.own_job import own_job

    return own_job(managers) if arguments.usage else []


def _watch_jobs(
    arguments: Namespace,
    settings: Settings,
    managers: Managers,
    showing: Showing,
    jobs: Sequence[Listed],
) -> int:
    from padbpy.cli.watched_jobs import WatchedJobs

    relist = partial(managers.running, arguments.user or own_name()) if arguments.all else None
    with closing(WatchedJobs(jobs, showing, settings, managers, relist)) as subject:
        return watch(subject, settings, as_json=arguments.json)


def _supervise(arguments: Namespace, settings: Settings) -> int:
    from padbpy.unattended import supervisor

    fitting = ("run", "command", "json", "full_report", "norc", "config_option", "config_file")
    for name, value in vars(arguments).items():
        if value and name not in fitting:
            raise UsageError(
                f"--run cannot be used with {flag_of(name)}",
                remedy="leave it out; the command and its own flags go after --",
            )
    return supervisor.run(arguments.command, settings, as_json=arguments.json)


def _demo(arguments: Namespace, settings: Settings) -> int:
    from padbpy.cli import demo

    if not modes.named(arguments):
        arguments.full_report = True
    showing = Showing(modes.chosen(arguments, settings), arguments)
    terminal.write([f"Starting {demo.RANKS} MPI ranks, one of which has a wrong tag."], sys.stderr)
    with demo.hung_job() as pid:
        managers = Managers(settings)
        if arguments.watch:
            return _watch_jobs(arguments, settings, managers, showing, [(None, str(pid))])
        manager, job = managers.find(str(pid))
        return showing.show(manager, job, settings, several=False)


def _warn(warnings: list[str]) -> None:
    terminal.write((f"padbpy: warning: {warning}" for warning in warnings), sys.stderr)

"""The modes that ask the scheduler or its logs, and need no job in the queue."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

from padbpy.cli import modes
from padbpy.cli.output import OutputGate
from padbpy.cli.parser import flag_of, refuse_with
from padbpy.cli.show import COMPLETE, PARTIAL, complain, overall
from padbpy.config.settings import Settings
from padbpy.errors import PadbError, SchedulerError, UsageError
from padbpy.managers import Managers
from padbpy.protocol.codec import encode
from padbpy.report.document import SCHEMA
from padbpy.text import terminal


class Question(NamedTuple):
    """An answer lists what could not be found out in `missing`."""

    topic: str
    asker: str  # the feature's module that has `ask(managers, request)`
    view: str  # and the one that has `lines(answer, width)`
    of_a_job: bool = False


# By the name of the flag's argument.
QUESTIONS = {
    "list_jobs": Question("job_list", "jobs.listing", "jobs.listing"),
    "node_map": Question("cluster", "node_map.cluster", "node_map.view"),
    "trace": Question("history", "trace", "trace", of_a_job=True),
}
_OF_RANKS = ("all", "any", "rank", "hosts", "demo", "show_jobs", "list_rmgrs")


def named(arguments: Namespace) -> str | None:
    """The question that the flags ask, if any, once they are known to fit it."""
    name = next((name for name in QUESTIONS if getattr(arguments, name)), None)
    if name is None or arguments.input_file is not None:
        return None
    others = [other for other in (*QUESTIONS, *modes.MODES, *_OF_RANKS) if other != name]
    refuse_with(flag_of(name), arguments, others if QUESTIONS[name].of_a_job else [*others, "jobs"])
    if QUESTIONS[name].of_a_job and not arguments.jobs:
        raise UsageError("say which job", remedy=f"write padbpy {flag_of(name)} JOBID")
    return name


def answers(
    name: str, arguments: Namespace, settings: Settings, managers: Managers
) -> Iterator[Any]:
    """An answer or a `PadbError` for each job, or just the one answer."""
    from padbpy.features.request import Request

    ask = import_module(f"padbpy.features.{QUESTIONS[name].asker}").ask
    request = Request(settings, arguments.user, None, arguments.finished, arguments.resolve)
    if not arguments.jobs:
        yield ask(managers, request)
    for job_id in arguments.jobs:
        try:
            yield ask(managers, request._replace(job_id=job_id))
        except PadbError as error:
            yield error


def are_final(name: str, found: list[Any]) -> bool:
    """Whether asking again could tell no more."""
    if not QUESTIONS[name].of_a_job:
        return False
    answered = (one for one in found if not isinstance(one, PadbError))
    busy = any(isinstance(one, SchedulerError) for one in found)
    return not busy and all(one.job.state == "finished" for one in answered)


def show(name: str, found: list[Any], keeper: OutputGate, *, as_json: bool) -> int:
    topic, statuses = QUESTIONS[name].topic, []
    keeper.refuse_page(flag_of(name))
    keeper.mode = name
    for index, answer in enumerate(keeper.answers(topic, found)):
        if isinstance(answer, PadbError):
            statuses.append(complain(answer))
            continue
        if as_json:
            print(json.dumps({"schema": SCHEMA, **encode(answer)}), flush=True)
        else:
            lines = import_module(f"padbpy.features.{QUESTIONS[name].view}").lines(
                answer, terminal.width()
            )
            terminal.write([""] if index else [], sys.stdout)
            terminal.write(lines, sys.stdout)
        statuses.append(PARTIAL if answer.missing else COMPLETE)
    return overall(statuses)

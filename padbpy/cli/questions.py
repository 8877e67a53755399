"""Running the modes that start no agents: a `Question` or a `TextMode`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from padbpy.cli.output import OutputGate, overall, print_error, refuse_page
from padbpy.cli.watch import repeat, watch
from padbpy.errors import PadbError, SchedulerError
from padbpy.features.mode import COMPLETE, PARTIAL, Question, TextMode
from padbpy.features.request import Request
from padbpy.managers import Managers
from padbpy.protocol.codec import encode
from padbpy.report.document import SCHEMA
from padbpy.text import terminal


def run_text_mode(mode: TextMode, request: Request, managers: Managers) -> int:
    gate = OutputGate(request, "transcript")

    def show() -> int:
        return mode.show(gate.release(mode.ask(managers, request)), request)

    return repeat(request, lambda: gate.transcribe(mode.flag, show))


def run_question(question: Question, request: Request, managers: Managers) -> int:
    if not request.watch:
        return show_answers(question, list(_ask(question, request, managers)), request)
    answers: list[Any] = []

    def gather() -> bool:
        answers[:] = _ask(question, request, managers)
        return True

    def refresh(blank: bool) -> int | None:
        status = show_answers(question, answers, request)
        return status if question.per_job and _are_final(answers) else None

    return watch(request, gather, refresh)


def _ask(question: Question, request: Request, managers: Managers) -> Iterator[Any]:
    """An answer or a `PadbError` for each job, or just the one answer."""
    if not request.jobs:
        yield question.ask(managers, request)
    for job_id in request.jobs:
        try:
            yield question.ask(managers, request._replace(job_id=job_id))
        except PadbError as error:
            yield error


def _are_final(answers: Sequence[Any]) -> bool:
    """Whether asking again could tell no more."""
    jobs = (answer.job for answer in answers if not isinstance(answer, PadbError))
    busy = any(isinstance(answer, SchedulerError) for answer in answers)
    return not busy and all(job.state == "finished" for job in jobs)


def show_answers(
    question: Question, answers: Sequence[Any], request: Request, *, time: str | None = None
) -> int:
    """Print and save answers, new or from a file, among which may be `PadbError`s."""
    refuse_page(request, question.flag)
    gate = OutputGate(request, question.name, time=time)
    shown = gate.release_answers(question.topic, answers)
    metrics = question.metrics if request.prometheus else None

    def show(index: int, answer: Any) -> int:
        if isinstance(answer, PadbError):
            return print_error(answer)
        if metrics:
            pass  # all together, at the end
        elif request.json:
            print(json.dumps({"schema": SCHEMA, **encode(answer)}), flush=True)
        else:
            lines = question.view(answer, terminal.width())
            terminal.write([""] if index else [], sys.stdout)
            terminal.write(lines, sys.stdout)
        return PARTIAL if answer.missing else COMPLETE

    def show_all() -> int:
        statuses = [show(*numbered) for numbered in enumerate(shown)]
        if metrics:
            terminal.write(metrics([a for a in shown if not isinstance(a, PadbError)]), sys.stdout)
        return overall(statuses)

    return gate.run(show_all)

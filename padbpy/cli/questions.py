"""Running the modes that show no snapshots: a `Question` or a `TextMode`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from padbpy.cli.output import OutputGate, overall, print_error, refuse_page, say, show_progress
from padbpy.cli.watch import fitted, repeat, watch
from padbpy.errors import PadbError, SchedulerError, UnknownJob
from padbpy.features.mode import COMPLETE, Question, TextMode
from padbpy.features.request import Request
from padbpy.managers import Managers
from padbpy.report import SCHEMA
from padbpy.text import terminal


def run_text_mode(mode: TextMode, request: Request, managers: Managers) -> int:
    gate = OutputGate(request, "transcript")

    def show() -> int:
        return mode.show(gate.release(mode.ask(managers, request)), request)

    return repeat(request, lambda: gate.transcribe(mode.flag, show))


def run_question(question: Question, request: Request, managers: Managers) -> int:
    refuse_page(request, question.flag)  # before the asking, which may take long
    show_progress()
    if not request.watch:
        return show_answers(question, list(_ask(question, request, managers)), request)
    answers: list[Any] = []

    def gather() -> bool:
        try:
            answers[:] = _ask(question, request, managers)
        except UnknownJob:
            if not answers:
                raise
            answers.clear()
        return bool(answers)

    def refresh(blank: bool) -> int | None:
        if not answers:
            say("the jobs have ended")
            return COMPLETE
        status = show_answers(question, answers, request)
        return status if request.jobs and _are_final(question, answers) else None

    return watch(request, gather, refresh)


def _ask(question: Question, request: Request, managers: Managers) -> Iterator[Any]:
    """An answer or a `PadbError` for each job, or just the one answer."""
    if not question.per_job:
        yield question.ask(managers, request)
        return
    for job_id in request.jobs:
        try:
            yield question.ask(managers, request._replace(job_id=job_id))
        except PadbError as error:
            yield error


def _are_final(question: Question, answers: Sequence[Any]) -> bool:
    """Whether asking again could tell no more."""
    found = (answer for answer in answers if not isinstance(answer, PadbError))
    busy = any(isinstance(answer, SchedulerError) for answer in answers)
    return not busy and all(map(question.is_over, found))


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
        if metrics or request.json:
            for document in () if metrics else question.documents(answer):
                print(json.dumps({"schema": SCHEMA, **document}), flush=True)
            terminal.write(question.caveats(answer), sys.stderr)
        else:
            lines = question.view(answer, terminal.width())
            lines = fitted(lines, request, shares=1) if question.worst_first else lines
            terminal.write([""] if index else [], sys.stdout)
            terminal.write(lines, sys.stdout)
        return question.status(answer)

    def show_all() -> int:
        statuses = [show(*numbered) for numbered in enumerate(shown)]
        if metrics:
            terminal.write(metrics([a for a in shown if not isinstance(a, PadbError)]), sys.stdout)
        return overall(statuses)

    return gate.run(show_all)

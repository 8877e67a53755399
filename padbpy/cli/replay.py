"""-i with a snapshot file: what the run that saved it printed, or another view of its data."""

from __future__ import annotations

import contextlib
import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from padbpy.cli import modes, questions
from padbpy.cli.output import LAYOUTS, SHAPING, OutputGate, for_a_page
from padbpy.cli.parser import flag_of, options_of, refuse_with
from padbpy.cli.show import Showing, complain, overall, status_of, wanted_ranks
from padbpy.config.load import key_of
from padbpy.config.settings import OF_LAYOUT, READERS, Settings
from padbpy.config.values import BadValue
from padbpy.errors import BadSnapshot, PadbError, UsageError
from padbpy.model.saved import Saved
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Variable
from padbpy.privacy.gate import released
from padbpy.protocol.codec import encode
from padbpy.protocol.probes import Describe
from padbpy.store.files import AGAIN
from padbpy.store.narrow import only_fields, only_parts, only_ranks
from padbpy.text import terminal, words

_NEEDS_A_JOB = ("jobs", "all", "any", "hosts", "demo", "core_stack", "show_jobs", "list_rmgrs")


def show(saved: Saved, name: str, arguments: Namespace, keeper: OutputGate) -> int:
    refuse_with("-i", arguments, _NEEDS_A_JOB)
    if not any((saved.reports, saved.transcript, saved.job_list, saved.cluster, saved.history)):
        raise BadSnapshot(f"{name} is a damaged snapshot: it holds no report", remedy=AGAIN)
    saved = replace(saved, shown=released(saved.shown), time=released(saved.time))
    keeper.time = saved.time
    keeper.settings = _settings(saved, name, arguments, keeper.settings)
    asked = [*modes.named(arguments), *(q for q in questions.QUESTIONS if getattr(arguments, q))]
    if not saved.reports and (arguments.rank or set(asked) - {saved.shown.mode}):
        raise _lacks(saved, name, flag_of(asked[0]) if asked else "-r")
    if saved.transcript:
        return keeper.transcribe(name, lambda: _transcript(saved, name, arguments, keeper))
    mode = asked[0] if asked else saved.shown.mode
    if mode not in (*modes.MODES, *questions.QUESTIONS):
        raise BadSnapshot(f"{name} is of the unknown mode {mode[:40]!r}", remedy="upgrade padbpy")
    if not asked:
        _as_it_was_shown(saved, arguments)
    with trusting(name):
        if mode in questions.QUESTIONS:
            found = getattr(saved, questions.QUESTIONS[mode].topic)
            if not found:
                raise _lacks(saved, name, flag_of(mode))
            return questions.show(mode, [*found, *_problems(saved)], keeper, as_json=arguments.json)
        return _reports(saved, name, arguments, keeper, narrow=mode != saved.shown.mode)


@contextlib.contextmanager
def trusting(name: str) -> Iterator[None]:
    """A file can hold well-formed data that no job would give, and that a view trips over."""
    try:
        yield
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise BadSnapshot(
            f"{name} has data that cannot be shown ({type(error).__name__}: {error})", remedy=AGAIN
        ) from error


def _as_it_was_shown(saved: Saved, arguments: Namespace) -> None:
    """Flags that are given now win."""
    laid_out = any(getattr(arguments, name) for name in LAYOUTS)
    for name in set(SHAPING).intersection(saved.shown.flags):
        if not (laid_out and name != "verbose"):
            setattr(arguments, name, getattr(arguments, name) or True)
    setattr(arguments, saved.shown.mode, True)
    arguments.group_id = arguments.group_id or list(saved.shown.groups)


def _settings(saved: Saved, name: str, arguments: Namespace, settings: Settings) -> Settings:
    """The file's, unless the command line says otherwise."""
    given = {key_of(option.partition("=")[0]) for option in options_of(arguments)}
    # A file does not record these, but holds those fields only if they were on.
    extras = {"proc-shows-stat", "proc-shows-fds", "proc-shows-maps"} - given
    chosen: dict[str, Any] = {key.replace("-", "_"): True for key in extras}
    for key in set(OF_LAYOUT).intersection(saved.shown.settings) - given:
        try:
            chosen[key.replace("-", "_")] = READERS[key](saved.shown.settings[key])
        except BadValue:
            raise BadSnapshot(f"{name} has a bad value for {key}", remedy=AGAIN) from None
    return replace(settings, **chosen)


def _reports(
    saved: Saved, name: str, arguments: Namespace, keeper: OutputGate, *, narrow: bool
) -> int:
    mode = modes.chosen(arguments, keeper.settings)
    showing, wanted = Showing(mode, arguments, keeper), wanted_ranks(arguments.rank)
    parts = mode.wants.parts if mode.wants else ()
    chosen = []
    for report in saved.reports:
        snapshots: Sequence[Snapshot] = report.snapshots
        if not narrow and any(
            one.collected and not set(parts) & set(one.collected) for one in snapshots
        ):
            raise BadSnapshot(
                f"{name} is a damaged snapshot: its data is not that of {mode.flag}", remedy=AGAIN
            )
        if narrow:
            if not all(_can_show(one, mode, saved) for one in snapshots):
                raise _lacks(saved, name, mode.flag)
            snapshots = snapshots[: None if _of_ranks(mode) else 1]
        snapshots = [_only_what_shows(one, mode) if one.collected else one for one in snapshots]
        if wanted is not None and _of_ranks(mode):
            snapshots = [one for one in (only_ranks(s, wanted) for s in snapshots) if one.numbers()]
        elif wanted is not None:
            snapshots = [only_ranks(one, wanted) if one.usage else one for one in snapshots]
        chosen += [(list(snapshots), report.several)] if snapshots else []
    if not chosen and wanted:
        numbers = {number for one in saved.snapshots() for number in one.numbers()}
        raise UsageError(
            f"{name} has no such rank", remedy=f"give -r some of {words.rank_set(numbers)}"
        )
    if not chosen:
        raise _lacks(saved, name, mode.flag)
    statuses = [status_of(showing.print(some, keeper.settings, several=s)) for some, s in chosen]
    for problem in _problems(saved):
        keeper.problem(problem)
        statuses.append(complain(problem))
    return overall(statuses)


def _only_what_shows(snapshot: Snapshot, mode: modes.Mode) -> Snapshot:
    """What the mode would have collected from the job itself, for --save."""
    wants = mode.wants and for_a_page(mode.wants)
    snapshot = only_parts(snapshot, wants.parts if wants else ())
    if wants and isinstance(wants.probe, Describe):
        return only_fields(snapshot, wants.probe)
    return snapshot


def _of_ranks(mode: modes.Mode) -> bool:
    return bool(mode.wants and (mode.wants.stacks or mode.wants.queues or mode.wants.probe))


def _can_show(snapshot: Snapshot, mode: modes.Mode, saved: Saved) -> bool:
    if mode.wants and mode.wants.probe:  # each such mode asks for other fields
        return (mode.flag, saved.shown.mode) == ("--proc-summary", "proc_info")
    return not mode.wants or set(mode.wants.parts) - {"variables"} <= set(snapshot.collected)


def _transcript(saved: Saved, name: str, arguments: Namespace, keeper: OutputGate) -> int:
    assert saved.transcript
    lines, is_json = list(saved.transcript.lines), "json" in saved.shown.flags
    if arguments.json and not is_json:
        raise _lacks(saved, name, "--json")
    was_redacted = saved.shown.settings.get("redact") == "yes"
    release = released if was_redacted else partial(keeper.release_text, name=name)
    with trusting(name):
        if is_json:  # masking JSON as text could break its quotes
            documents = release([json.loads(line, object_hook=_as_variable) for line in lines])
            lines = [json.dumps(one, default=encode) for one in documents]
        else:
            lines = release(lines)
    arguments.json = is_json  # for --save
    terminal.write(lines, sys.stdout)
    return saved.transcript.status


def _as_variable(found: dict[str, Any]) -> object:
    """So that its name can mark its value as a secret."""
    return Variable(**found) if found.keys() == {"name", "type", "value"} else found


def _problems(saved: Saved) -> Iterator[PadbError]:
    for problem in saved.problems:
        error = PadbError(problem.message, remedy=problem.remedy)
        error.exit_status = problem.status
        yield error


def _lacks(saved: Saved, name: str, flag: str) -> PadbError:
    what = (
        "only text" if saved.transcript else f"only what {flag_of(saved.shown.mode[:40])} collects"
    )
    return PadbError(
        f"{name} holds {what}, which is not enough for {flag}",
        remedy=f"give -i alone to see what it holds, or run {flag} on the job itself",
    )

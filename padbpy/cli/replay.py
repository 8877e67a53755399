"""-i: what the run that saved a snapshot printed, another view of its data, or RANK:line text."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from padbpy.cli import modes, rank_text
from padbpy.cli.jobs import Reporter
from padbpy.cli.output import LAYOUTS, SAVED_FLAGS, OutputGate, for_a_page, overall, warn
from padbpy.cli.parser import flag_of
from padbpy.cli.questions import show_answers
from padbpy.cli.watch import repeat
from padbpy.collect.rounds import Parts
from padbpy.config.load import key_of
from padbpy.config.settings import OF_LAYOUT, READERS, Settings
from padbpy.config.values import BadValue
from padbpy.errors import BadSnapshot, PadbError, UsageError
from padbpy.features.mode import COMPLETE, JOB_FLAGS, Command, Flags, JobMode, Question
from padbpy.features.request import Request
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Variable
from padbpy.privacy.masking import released
from padbpy.protocol.codec import encode
from padbpy.protocol.probes import Describe
from padbpy.store import files, reader
from padbpy.store.files import AGAIN
from padbpy.store.format import Saved, Transcript
from padbpy.store.narrow import only_fields, only_parts, only_ranks
from padbpy.text import terminal, words

_FIRST_LINE_BYTES = 4096
# Which flags -i takes is known only once the file has been read.
_SNAPSHOT_FLAGS = Flags(refuses=(*JOB_FLAGS, "core_stack", "show_jobs", "list_rmgrs"))
_TEXT_FLAGS = Flags(
    refuses=(*JOB_FLAGS, JobMode, Question, "core_stack"),
    takes=("stack_trace", "stack_trace_full", "mpi_queue", "proc_info"),
)


def _show_file(request: Request) -> int:
    path = request.input_file or ""
    if path == "-":
        modes.refuse(INPUT_FILE._replace(flag="-i -", flags=Flags(refuses=("watch",))), request)
    data, name = files.read(path), files.name_of(path)
    bare = _without_prompts(data)
    if data and not reader.is_meant_as_snapshot(bare):
        gate = OutputGate(request, "transcript")
        return gate.transcribe(name, lambda: _show_text(files.text_of(data), name, request, gate))
    saved = reader.parse(bare, name)
    data = bare = b""  # which may take as much memory as the report needs
    return show(saved, name, request)


def _without_prompts(data: bytes) -> bytes:
    """If it was pasted from a terminal. A prompt may start with a bracket, as JSON does."""
    head = files.text_of(data[:_FIRST_LINE_BYTES]).strip().splitlines()
    if files.is_compressed(data) or not (head and rank_text.prompt_in(head[0])):
        return data
    lines = files.text_of(data).splitlines(keepends=True)
    return "".join(line for line in lines if not rank_text.prompt_in(line)).encode()


def _show_text(text: str, name: str, request: Request, gate: OutputGate) -> int:
    wanted = request.ranks()
    jobs, strays = rank_text.parse_text(text)
    if not jobs:
        raise PadbError(
            f"{name} is not a padbpy snapshot, and has no RANK:line text",
            remedy="give a file from --save, or the output of -x or -Q with no -c, -C or -t",
        )
    modes.refuse(INPUT_FILE._replace(flags=_TEXT_FLAGS), request)
    jobs = [job.only(wanted) for job in gate.release_text(jobs, name)]
    if strays:
        count = words.count(len(strays), "line")
        warn(f"{name}: left out {count} with no rank, from line {strays[0]}")
    if not any(job.ranks for job in jobs):
        raise UsageError(f"{name} has no such rank", remedy="leave out -r to see its ranks")
    for job in jobs:
        terminal.write(rank_text.view(job, request) if job.ranks else (), sys.stdout)
    return COMPLETE


def show(saved: Saved, name: str, request: Request) -> int:
    """Show a snapshot file's content, and return the exit status."""
    modes.refuse(INPUT_FILE._replace(flags=_SNAPSHOT_FLAGS), request)
    answered = saved.job_list or saved.cluster or saved.history or saved.sweep
    if not (saved.reports or saved.transcript or answered):
        raise BadSnapshot(f"{name} is a damaged snapshot: it holds no report", remedy=AGAIN)
    saved = replace(saved, shown=released(saved.shown), time=released(saved.time))
    request = request._replace(settings=_settings(saved, name, request))
    asked = [mode.name for mode in modes.job_modes(request)]
    asked += [mode.name for mode in modes.named(request) if isinstance(mode, Question)]
    if not saved.reports and (request.rank or set(asked) - {saved.shown.mode}):
        raise _lacks(saved, name, flag_of(asked[0]) if asked else "-r")
    if saved.sweep:  # all of it is shown, which must not pass for one user's part
        modes.refuse(INPUT_FILE._replace(flags=Flags(refuses=("user",))), request)
    if saved.transcript:
        return _show_transcript(saved, saved.transcript, name, request)
    mode = _mode_called(asked[0] if asked else saved.shown.mode, name)
    request = request if asked else _as_it_was_shown(saved, request)
    with reader.using(name):
        if isinstance(mode, JobMode):
            return _show_reports(saved, name, request)
        if not (answers := getattr(saved, mode.topic)):
            raise _lacks(saved, name, mode.flag)
        return show_answers(mode, [*answers, *_problems(saved)], request, time=saved.time)


def _mode_called(mode_name: str, name: str) -> JobMode | Question:
    mode = modes.load(mode_name) if mode_name in modes.MODES else None
    if isinstance(mode, (JobMode, Question)):
        return mode
    raise BadSnapshot(f"{name} is of the unknown mode {mode_name[:40]!r}", remedy="upgrade padbpy")


def _as_it_was_shown(saved: Saved, request: Request) -> Request:
    """Flags that are given now win."""
    laid_out = any(getattr(request, flag) for flag in LAYOUTS)
    flags: dict[str, Any] = {
        flag: getattr(request, flag) or True
        for flag in SAVED_FLAGS
        if flag in saved.shown.flags and (flag == "verbose" or not laid_out)
    }
    return request._replace(
        given=(*request.given, *flags, saved.shown.mode),
        group_id=request.group_id or saved.shown.groups,
        **flags,
    )


def _settings(saved: Saved, name: str, request: Request) -> Settings:
    """The file's, unless the command line says otherwise."""
    given = {key_of(option.partition("=")[0]) for option in request.overrides}
    # A file does not record these, but holds those fields only if they were on.
    extras = {"proc-shows-stat", "proc-shows-fds", "proc-shows-maps"} - given
    chosen: dict[str, Any] = {key.replace("-", "_"): True for key in extras}
    for key in set(OF_LAYOUT).intersection(saved.shown.settings) - given:
        try:
            chosen[key.replace("-", "_")] = READERS[key](saved.shown.settings[key])
        except BadValue:
            raise BadSnapshot(f"{name} has a bad value for {key}", remedy=AGAIN) from None
    return replace(request.settings, **chosen)


def _show_reports(saved: Saved, name: str, request: Request) -> int:
    mode = modes.job_mode(request)
    reporter, wanted = Reporter(mode, request, time=saved.time), request.ranks()
    parts = mode.collects(request) if mode.collects else Parts()
    _require_data(saved, name, mode, parts)
    if wanted and (_is_of_ranks(parts) or parts.usage):
        _require_ranks(saved, name, wanted, of_usage=parts.usage)
    # The launches of a job all have the same to say of the job as a whole.
    only_first = mode.name != saved.shown.mode and not _is_of_ranks(parts)
    reports = [
        (snapshots, report.several)
        for report in saved.reports
        if (snapshots := _narrowed(report.snapshots[: 1 if only_first else None], parts, wanted))
    ]
    if not reports:
        raise _lacks(saved, name, mode.flag)

    def print_all() -> int:
        statuses = [
            reporter.print(snapshots, several=several, jobs=len(reports))
            for snapshots, several in reports
        ]
        return overall([*statuses, *map(reporter.gate.problem, _problems(saved))])

    return reporter.gate.run(print_all)


def _require_data(saved: Saved, name: str, mode: JobMode, parts: Parts) -> None:
    needed = set(parts.parts)
    for snapshot in saved.snapshots():
        if mode.name == saved.shown.mode:
            if snapshot.collected and needed.isdisjoint(snapshot.collected):
                raise BadSnapshot(
                    f"{name} is a damaged snapshot: its data is not that of {mode.flag}",
                    remedy=AGAIN,
                )
        elif parts.probe:  # each such mode asks for other fields
            if saved.shown.mode not in mode.also_shows:
                raise _lacks(saved, name, mode.flag)
        elif not needed - {"variables"} <= set(snapshot.collected):
            raise _lacks(saved, name, mode.flag)


def _require_ranks(saved: Saved, name: str, wanted: Sequence[range], *, of_usage: bool) -> None:
    snapshots = saved.snapshots()
    numbers = {number for snapshot in snapshots for number in snapshot.numbers()}
    if of_usage:
        numbers.update(rank for s in snapshots if s.usage for _, rank in s.usage.by_rank())
    if not any(number in span for number in numbers for span in wanted):
        remedy = f"give -r some of {words.rank_set(numbers)}" if numbers else "leave out -r"
        raise UsageError(f"{name} has no such rank", remedy=remedy)


def _narrowed(
    snapshots: Sequence[Snapshot], parts: Parts, wanted: tuple[range, ...] | None
) -> list[Snapshot]:
    """What the mode would have collected from the job itself, for --save."""
    result = [_only_parts(snapshot, parts) for snapshot in snapshots]
    if wanted is None:
        return result
    if _is_of_ranks(parts):
        result = [only_ranks(snapshot, wanted) for snapshot in result]
        return [snapshot for snapshot in result if snapshot.numbers()]
    return [only_ranks(snapshot, wanted) if snapshot.usage else snapshot for snapshot in result]


def _only_parts(snapshot: Snapshot, parts: Parts) -> Snapshot:
    if not snapshot.collected:
        return snapshot
    snapshot = only_parts(snapshot, for_a_page(parts).parts)
    return only_fields(snapshot, parts.probe) if isinstance(parts.probe, Describe) else snapshot


def _is_of_ranks(parts: Parts) -> bool:
    return bool(parts.stacks or parts.queues or parts.probe or parts.expression is not None)


def _show_transcript(saved: Saved, transcript: Transcript, name: str, request: Request) -> int:
    is_json = "json" in saved.shown.flags
    was_redacted = saved.shown.settings.get("redact") == "yes"
    gate = OutputGate(request._replace(json=is_json), "transcript", time=saved.time)

    def print_lines() -> int:
        if request.json and not is_json:
            raise _lacks(saved, name, "--json")
        with reader.using(name):
            # Masking JSON as text could break its quotes.
            items = [_from_json(line) if is_json else line for line in transcript.lines]
            items = gate.release_text(items, name, was_redacted=was_redacted)
            lines = [json.dumps(item, default=encode) if is_json else item for item in items]
        terminal.write(lines, sys.stdout)
        return transcript.status

    return gate.transcribe(name, print_lines)


def _from_json(line: str) -> Any:
    """A variable becomes one again, so that its name can mark its value as a secret."""
    keys = {"name", "type", "value"}
    return json.loads(line, object_hook=lambda d: Variable(**d) if d.keys() == keys else d)


def _problems(saved: Saved) -> list[PadbError]:
    errors = [PadbError(problem.message, remedy=problem.remedy) for problem in saved.problems]
    for error, problem in zip(errors, saved.problems):
        error.exit_status = problem.status
    return errors


def _lacks(saved: Saved, name: str, flag: str) -> PadbError:
    what = (
        "only text" if saved.transcript else f"only what {flag_of(saved.shown.mode[:40])} collects"
    )
    return PadbError(
        f"{name} holds {what}, which is not enough for {flag}",
        remedy=f"give -i alone to see what it holds, or run {flag} on the job itself",
    )


INPUT_FILE = Command(
    "input_file", "-i", lambda request: repeat(request, lambda: _show_file(request))
)

"""A snapshot with nothing of the program's data, for posting in public."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from padbpy.model.probes import Fields, Output, Probed
from padbpy.model.snapshot import Note, Rank, Snapshot
from padbpy.model.stack import Frame, Thread, Variable

if TYPE_CHECKING:
    from padbpy.model.commands import Command

NOTE = Note("redact is set, so values, arguments, source lines and output are left out")
Stacks = dict[int, tuple[Frame, ...]]  # by the id of the original


def redacted(snapshot: Snapshot) -> Snapshot:
    if NOTE in snapshot.notes:
        return snapshot
    stacks: Stacks = {}
    progress, details = snapshot.progress, snapshot.details
    if progress and progress.exception:  # its message is the program's output
        kind = re.match(r"[\w.]+(?=:|$)", progress.exception)
        progress = replace(progress, exception=kind[0] if kind else None)
    if details and details.command:
        details = replace(details, command=_program(details.command))
    return replace(
        snapshot,
        ranks=tuple(_rank(rank, stacks) for rank in snapshot.ranks),
        notes=(*snapshot.notes, NOTE),
        progress=progress,
        commands=snapshot.commands and tuple(map(_command, snapshot.commands)),
        details=details,
        sources=(),
    )


def without_values(threads: Sequence[Thread], stacks: Stacks) -> tuple[Thread, ...]:
    for frames in (thread.frames for thread in threads):
        if frames and id(frames) not in stacks:
            deep = any(one.params or one.locals for one in frames)
            stacks[id(frames)] = tuple(map(_frame, frames)) if deep else frames
    return tuple(
        one
        if (new := stacks.get(id(one.frames), one.frames)) is one.frames
        else replace(one, frames=new)
        for one in threads
    )


def _rank(rank: Rank, stacks: Stacks) -> Rank:
    threads = rank.threads and without_values(rank.threads, stacks)
    if rank.probed or any(a is not b for a, b in zip(threads or (), rank.threads or ())):
        return replace(rank, threads=threads, probed=rank.probed and _probed(rank.probed))
    return rank


def _frame(frame: Frame) -> Frame:
    def blank(variables: tuple[Variable, ...] | None) -> tuple[Variable, ...] | None:
        return variables and tuple(replace(one, value=None) for one in variables)

    return replace(frame, params=blank(frame.params), locals=blank(frame.locals))


def _probed(probed: Probed) -> Probed:
    def short(fields: Fields) -> Fields:
        pairs = zip(fields.names, fields.values)
        return Fields(fields.names, tuple(_program(v) if k == "cmdline" else v for k, v in pairs))

    return replace(
        probed,
        tasks=probed.tasks and tuple(map(short, probed.tasks)),
        output=probed.output and Output((), (), probed.output.status),
    )


def _command(command: Command) -> Command:
    def first(argv: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return argv and (_program(argv[0]),)  # a process can put its whole title there

    others = tuple(replace(one, argv=first(one.argv)) for one in command.descendants)
    return replace(command, argv=first(command.argv), line_text=None, descendants=others)


def _program(command: str) -> str:
    return next((word for word in command.split() if "=" not in word), "")

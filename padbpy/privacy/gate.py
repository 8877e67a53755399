"""The one step that everything takes before it is printed, saved, drawn or returned."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import TypeVar

from padbpy.model.job import Note
from padbpy.model.probes import Fields, Output
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Variable
from padbpy.model.text import MARKS, REDACTED
from padbpy.privacy.masking import masked
from padbpy.privacy.rewrite import Rules, rewritten
from padbpy.privacy.secrets import Secrets

T = TypeVar("T")

NOTE = Note("redact is set, so values, arguments, source lines and output are left out")
_NEVER_REDACTED = ("Label", "Name")


def released(value: T, *, redact: bool = False) -> T:
    """Any value of the model with its secrets masked, and with `redact` less the program's data.

    Agents have masked what only a node can know. This masks what the value itself gives away, and
    the secrets of padbpy's own environment, from which the job was most likely submitted.
    """
    secrets = Secrets()
    secrets.learn_environment(os.environ.items())
    value = masked(value, secrets, labels=redact, also={Snapshot: _still_redacted})
    return _redacted(value) if redact else value


def released_live(snapshots: list[Snapshot], *, redact: bool = False) -> list[Snapshot]:
    """The same for snapshots that were just collected.

    All of their ranks and usage came through an agent's mask, so that bulk is not searched again.
    """
    if redact:
        return released(snapshots, redact=True)
    rests = released([replace(snapshot, ranks=(), usage=None) for snapshot in snapshots])
    return [replace(rest, ranks=s.ranks, usage=s.usage) for rest, s in zip(rests, snapshots)]


def _still_redacted(snapshot: Snapshot) -> Snapshot:
    """One that says that it is redacted is made so, whoever wrote it."""
    return _redacted(snapshot) if NOTE in snapshot.notes else snapshot


def _redacted(value: T) -> T:
    return rewritten(value, _RULES)


def _command_line(line: str) -> str:
    """Only the program. Where an assignment comes first, there is no telling where that ends."""
    program, *rest = line.split(None, 1) or [""]
    return REDACTED if "=" in program else f"{program} {REDACTED}" if rest else program


def _arguments(argv: tuple[str, ...]) -> tuple[str, ...]:
    program, *rest = _command_line(argv[0]).split() or [""]  # which may be a process's whole title
    return (program, REDACTED) if rest or argv[1:] else (program,)


def _title(name: str) -> str:
    is_command = re.search(r"\s", name) and re.search(r"\s-+\w|[/=;|&$\n]|\w\.[a-z]", name)
    return _command_line(name) if is_command else name


def _error_line(line: str) -> str:
    """Only the exception's class."""
    if kind := re.match(r"[\w.]+(?=: )", line):
        return f"{kind[0]}: {REDACTED}"
    return line if re.fullmatch(r"[\w.]*(Error|Exception|Interrupt|Exit)", line) else REDACTED


def _snapshot(snapshot: Snapshot) -> Snapshot:
    notes = snapshot.notes if NOTE in snapshot.notes else (*snapshot.notes, NOTE)
    return replace(snapshot, notes=notes, sources=())


_RULES: Rules = {
    **{mark: lambda _: REDACTED for mark in MARKS if mark not in _NEVER_REDACTED},
    "Title": _title,
    "CommandLine": _command_line,
    "Argument": _arguments,
    "ErrorLine": _error_line,
    Variable: lambda var: replace(var, value=REDACTED),  # whether or not it could be read
    Output: lambda out: replace(out, stdout=out.stdout[:1], stderr=out.stderr[:1]),
    Fields: lambda fields: fields.with_command_line(_command_line),
    Snapshot: _snapshot,
}

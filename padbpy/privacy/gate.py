"""The one step that everything takes before it is printed, saved, drawn or returned."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TypeVar

from padbpy.model.snapshot import Snapshot
from padbpy.privacy.masking import masked
from padbpy.privacy.redaction import NOTE, redacted
from padbpy.privacy.secrets import Secrets

T = TypeVar("T")


def released(value: T, *, redact: bool = False) -> T:
    """Any value of the model with its secrets masked, and with `redact` less the program's data.

    Agents have masked what only a node can know. This masks what the value itself gives away, and
    the secrets of padbpy's own environment, from which the job was most likely submitted.
    """
    secrets = Secrets()
    secrets.learn_environment(os.environ.items())
    value = masked(value, secrets, labels=redact, also={Snapshot: _still_redacted})
    return redacted(value) if redact else value


def released_live(snapshots: list[Snapshot], *, redact: bool = False) -> list[Snapshot]:
    """The same for snapshots that were just collected.

    All of their ranks and usage came through an agent's mask, so that bulk is not searched again.
    """
    if redact:
        return released(snapshots, redact=True)
    rests = released([replace(one, ranks=(), usage=None) for one in snapshots])
    return [replace(rest, ranks=one.ranks, usage=one.usage) for rest, one in zip(rests, snapshots)]


def _still_redacted(snapshot: Snapshot) -> Snapshot:
    """One that says that it is redacted is made so, whoever wrote it."""
    return redacted(snapshot) if NOTE in snapshot.notes else snapshot

"""The verdict on a launch, and what it rests on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from padbpy.model.queues import Message

Verdict = Literal["hung", "slow", "progressing", "unknown"]
Kind = Literal[
    "cycle",  # `ranks` wait for each other
    "mismatch",  # `ranks` want one message, and `others` sent them another
    "collective",  # `ranks` are not in the collective that `others` are in
    "unanswered",  # `ranks` wait for `others`, which have finished
    "finalized",
    "dead",
    "activity",  # what `ranks` are doing is the cause
    "missing",  # `ranks` could not be seen
    "entered",  # all that a call needs have entered it, yet nothing moves
]


@dataclass(frozen=True)
class Finding:
    kind: Kind
    ranks: tuple[int, ...]  # the first is the example
    others: tuple[int, ...] = ()
    # For a mismatch: what the first of `ranks` wants, and what it was sent.
    messages: tuple[Message, ...] = ()


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict
    suspects: tuple[int, ...] = ()
    permanent: bool = False  # the wait cannot end by itself
    findings: tuple[Finding, ...] = ()
    waiting: tuple[int, ...] = ()  # ranks that only wait behind the suspects
    # Why what looks like a deadlock is not called one.
    doubt: Literal["unseen", "ticking", "suspended"] | None = None

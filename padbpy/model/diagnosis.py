"""The verdict on a launch, and what it rests on."""

from __future__ import annotations

from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.queues import Message

Verdict = Literal["hung", "slow", "progressing", "unknown"]
Kind = Literal[
    "cycle",  # `ranks` wait for each other
    "hub",  # `ranks` wait for a message from anyone, and `others` wait for them
    "mismatch",  # `ranks` want one message, and `others` sent them another
    "collective",  # `ranks` are not in the collective that the more numerous `others` are in
    "split",  # the same, with no majority
    "absent",  # `ranks` wait for messages, while `others` wait for them in a collective
    "skipped",  # `ranks` went past the collective that `others` are in
    "ahead",  # `ranks` are in a collective, and the more numerous `others` await their messages
    "crossed",  # the same, with no majority
    "agreed",  # `ranks` are all in one collective, which does not end
    "holding",  # `ranks` wait while they hold a lock that another of their threads needs
    "misled",  # `ranks` lead a group, and wait for a mere member of the group that it joins
    "locked",  # `ranks` wait for others while they hold a file's lock, which `others` need
    "miscounted",  # `ranks` have not made the groups that the more numerous `others` have
    "misnamed",  # the same, with no majority
    "unjoined",  # `ranks` do not exist, and the rest wait for them to join
    "finalized",  # `ranks` are in MPI_Finalize, and `others` wait for them
    "unanswered",  # the same for one rank each, when most ranks have finished
    "left",  # `ranks` wait for `others`, which like most ranks are in MPI_Finalize
    "dead",
    "activity",  # what `ranks` are doing is the cause
    "queued",  # `ranks` are blocked on what a working rank holds
    "missing",  # `ranks` could not be seen
    "blind",  # `ranks` wait for peers that cannot be read, while others move
    "transfer",  # `ranks` are in sends and receives that match
    "entered",  # `ranks` wait, but for nothing that another rank has failed to do
]
_EITHER_SIDE = ("mismatch", "split", "crossed", "unanswered", "misnamed")


@dataclass(frozen=True)
class Finding:
    kind: Kind
    ranks: tuple[int, ...]  # the first is the example
    others: tuple[int, ...] = ()
    # For a mismatch: what the first of `ranks` wants, and what it was sent.
    messages: tuple[Message, ...] = ()
    # Where the two sides differ about one group, or about one numbered collective of it.
    communicator_id: int | None = None
    number: int | None = None

    @property
    def suspects(self) -> tuple[int, ...]:
        outnumbered = len(self.ranks) < len(self.others)
        if self.kind in _EITHER_SIDE or (self.kind == "locked" and not outnumbered):
            return self.ranks + self.others
        return () if self.kind in ("entered", "transfer", "queued") else self.ranks


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict
    suspects: tuple[int, ...] = ()
    permanent: bool = False  # the wait cannot end by itself
    findings: tuple[Finding, ...] = ()
    waiting: tuple[int, ...] = ()  # ranks that only wait behind the suspects
    # Why what looks like a deadlock is not called one.
    doubt: Literal["unseen", "ticking", "suspended"] | None = None
    active: tuple[int, ...] = ()  # beside a hang: the ranks that work, or may
    seconds: int | None = None  # for which the first suspects have been halted, at least
    stragglers: tuple[int, ...] | None = None  # clear ones; None if the ranks were not sampled
    on_gpu: bool = False  # it rests on what was read of NCCL, which must end no job

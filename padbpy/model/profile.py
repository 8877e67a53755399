"""Where each rank's time went, from samples of its stack."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.compact import compact
from padbpy.model.stack import Frame
from padbpy.model.text import Label


@dataclass(frozen=True)
class SampledStack:
    """A place at which ranks were found. Its frames have no lines, so a function is one place."""

    frames: tuple[Frame, ...]  # innermost first, without what lies within `call`
    call: Label | None = None  # the one in which it waits for other ranks


@compact
@dataclass(frozen=True)
class RankProfile:
    """Samples are taken by the clock, whether the rank runs, sleeps or awaits a processor."""

    rank: int
    samples: int  # that gave a stack
    waiting: int  # of those, in a call that waits for other ranks
    asleep: int  # of those, asleep outside any such call
    unread: int  # besides those
    running: float  # its share of the time on a processor
    queued: float | None  # and in the queue for one
    stacks: tuple[int, ...] = ()  # indexes into `Profile.stacks`
    counts: tuple[int, ...] = ()  # the samples at each of them


@dataclass(frozen=True)
class Profile:
    seconds: float
    ranks: tuple[RankProfile, ...]  # in rank order
    stacks: tuple[SampledStack, ...] = ()  # none if it was taken beside a verdict

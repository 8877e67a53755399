"""Where each rank's time went, from samples of its stack. See docs/internals/profile.md."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.compact import compact
from padbpy.model.stack import Frame
from padbpy.model.text import Label

# Stands for the compiled frames of a thread that stayed in the kernel, where perf may not look.
IN_KERNEL = Frame("<a long system call>", None, None, None)


@dataclass(frozen=True)
class SampledStack:
    """A place at which ranks were found."""

    frames: tuple[int, ...]  # indexes into `Profile.frames`: innermost first, outside `call`
    call: Label | None = None  # the one in which it waits for other ranks


@compact
@dataclass(frozen=True)
class RankProfile:
    """Shares of the time by the clock, whether the rank ran, slept or awaited a processor."""

    rank: int
    samples: int  # or as many of equal weight as would tell as much
    waiting: float  # in a call that waits for other ranks
    asleep: float  # outside any such call
    unread: float  # when it was running, and its stack could not be read
    running: float  # on a processor
    queued: float  # for one
    spells: int  # how many separate waits the samples showed
    stacks: tuple[int, ...] = ()  # indexes into `Profile.stacks`
    shares: tuple[float, ...] = ()  # at each of them

    @property
    def working(self) -> float:
        return max(0, 1 - self.waiting - self.unread)


@dataclass(frozen=True)
class Profile:
    seconds: float
    ranks: tuple[RankProfile, ...]  # in rank order
    stacks: tuple[SampledStack, ...] = ()  # none if it was taken beside a verdict
    frames: tuple[Frame, ...] = ()

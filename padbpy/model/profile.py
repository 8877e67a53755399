"""Where each rank's time went, from samples of its stack. See docs/internals/profile.md."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from padbpy.lazy import dataclass
from padbpy.model.compact import compact
from padbpy.model.stack import Frame
from padbpy.model.text import Label

# Stands for the compiled frames of a thread that stayed in the kernel, where perf may not look.
IN_KERNEL = Frame("<a long system call>", None, None, None)
_ROUNDED = ("waiting", "asleep", "unread", "queued")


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
    like: tuple[int, ...] = ()  # beside a verdict: the other ranks that have these figures
    spins: bool = False  # it is known to keep its processor as it waits

    @property
    def numbers(self) -> tuple[int, ...]:
        return (self.rank, *self.like)

    def rounded(self) -> RankProfile:
        """Without its rank, and with no more digits than a verdict's window can tell."""
        shares = {name: round(getattr(self, name), 2) for name in _ROUNDED}
        return replace(self, rank=0, running=float(f"{self.running:.2g}"), **shares)

    @property
    def working(self) -> float:
        return max(0, 1 - self.waiting - self.unread)


@dataclass(frozen=True)
class Profile:
    seconds: float
    ranks: tuple[RankProfile, ...]  # in rank order, but for a node's own
    stacks: tuple[SampledStack, ...] = ()  # none if it was taken beside a verdict
    frames: tuple[Frame, ...] = ()


class ProfileBuilder:
    """Gathers ranks into a profile in which each distinct frame and stack stands once."""

    def __init__(self) -> None:
        self._ranks: list[RankProfile] = []
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[SampledStack, int] = {}
        self._taken: dict[tuple[int, int], int] = {}  # by another profile's id, and its number

    def number(self, frames: Iterable[Frame], call: str | None) -> int:
        """Of a stack."""
        own = tuple(self._frames.setdefault(frame, len(self._frames)) for frame in frames)
        return self._stacks.setdefault(SampledStack(own, call), len(self._stacks))

    def add(self, rank: RankProfile, source: Profile | None = None) -> None:
        """`source` is the profile whose stacks it refers to, if it is not this one."""
        if source and rank.stacks:
            rank = replace(rank, stacks=tuple(self._take(source, one) for one in rank.stacks))
        self._ranks.append(rank)

    def profile(self, seconds: float) -> Profile:
        return Profile(seconds, tuple(self._ranks), tuple(self._stacks), tuple(self._frames))

    def _take(self, source: Profile, number: int) -> int:
        if (key := (id(source), number)) not in self._taken:
            stack = source.stacks[number]
            self._taken[key] = self.number(map(source.frames.__getitem__, stack.frames), stack.call)
        return self._taken[key]

"""The request that tells where the inspected ranks' time goes."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.job import Note
from padbpy.model.profile import RankProfile, SampledStack
from padbpy.model.stack import Frame
from padbpy.protocol.requests import Failure


@dataclass(frozen=True)
class SampleRanks:
    """Sample the ranks of the latest `Inspect`. Answered by `NodeProfile`."""

    seconds: float


@dataclass(frozen=True)
class NodeProfile:
    pids: tuple[int, ...] = ()
    ranks: tuple[RankProfile, ...] = ()  # one for each pid
    stacks: tuple[SampledStack, ...] = ()
    frames: tuple[Frame, ...] = ()
    failures: tuple[Failure, ...] = ()
    notes: tuple[Note, ...] = ()

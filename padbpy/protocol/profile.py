"""The request that tells where the inspected ranks' time goes."""

from __future__ import annotations

from padbpy.lazy import dataclass
from padbpy.model.job import Note
from padbpy.model.profile import Profile
from padbpy.protocol.requests import Failure


@dataclass(frozen=True)
class SampleRanks:
    """Sample the ranks of the latest `Inspect`. Answered by `NodeProfile`."""

    seconds: float


@dataclass(frozen=True)
class NodeProfile:
    profile: Profile
    pids: tuple[int, ...] = ()  # one for each of its ranks
    failures: tuple[Failure, ...] = ()
    notes: tuple[Note, ...] = ()

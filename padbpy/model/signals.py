"""The one request that changes a job, and its answer."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Signal:
    """Signal ranks that the latest `Find` chose, and no others. Answered by `Signalled`."""

    pids: dict[str, tuple[int, ...]]  # by machine
    number: int  # 0 sends nothing


@dataclass(frozen=True)
class Signalled:
    """Ranks that have gone are in neither list."""

    sent: tuple[int, ...] = ()
    refused: tuple[int, ...] = ()

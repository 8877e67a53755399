"""What an agent remembers from one request to the next."""

from __future__ import annotations

from typing import NamedTuple

from padbpy.agent.ranks.processes import Process


class LocalRank(NamedTuple):
    launch: str
    rank: int
    process: Process
    because: str

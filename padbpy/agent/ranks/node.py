"""What an agent remembers from one request to the next: the job's ranks, and its secrets."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from padbpy.agent.linux import procfs
from padbpy.agent.ranks.processes import Process
from padbpy.model.job import Marks
from padbpy.model.ranges import spans
from padbpy.privacy.secrets import Secrets
from padbpy.protocol.requests import Options

T = TypeVar("T")

SECRETS = Secrets()  # masked in every answer, so that they never leave the node


class LocalRank(NamedTuple):
    """A rank on this node."""

    launch: str
    rank: int
    process: Process
    because: str  # why this process is taken to be the rank


class Node:
    """Every handler's first argument. The latest `Find` sets its attributes."""

    options: Options
    marks: Marks
    ranks: list[LocalRank]
    job_pids: list[int]  # of all the job's processes
    members: list[Process]  # those, and any padbpy in the job, as they were at `found_at`
    found_at: float
    inspected = False  # since the latest `Find`

    def __init__(self) -> None:
        self._state: dict[type, Any] = {}

    def among(self, ranges: dict[str, str]) -> list[LocalRank]:
        """The ranks that a request names, as rank ranges by launch id."""
        wanted = {launch: spans(text) for launch, text in ranges.items()}
        return [
            local
            for local in self.ranks
            if any(local.rank in span for span in wanted.get(local.launch, ()))
        ]

    def alike(self, states: Mapping[int, T]) -> Iterator[tuple[str, tuple[int, ...], T]]:
        """From a state by pid, to each launch, the ranks of it that are in one state, and that."""
        found = defaultdict(list)
        for local in self.ranks:
            if local.process.pid in states:
                found[local.launch, states[local.process.pid]].append(local.rank)
        return ((launch, tuple(ranks), state) for (launch, state), ranks in found.items())

    def exited(self) -> tuple[int, ...]:
        """The pids of the ranks that have gone since they were found."""
        found = (rank.process for rank in self.ranks)
        return tuple(one.pid for one in found if not procfs.lives(one.pid, one.stat.started))

    def remember(self, state: T) -> T:
        """Keep a handler's state for later requests, in place of any other of its class."""
        self._state[type(state)] = state
        return state

    def recall(self, kind: type[T]) -> T | None:
        return self._state.get(kind)

    def forget(self, kind: type[T]) -> T | None:
        state: T | None = self._state.pop(kind, None)
        return state


def learn_secrets(processes: Iterable[Process]) -> None:
    """From these and from those above them, since a wrapper may hand on a secret and unset it."""
    family: set[Process] = set()
    for process in processes:
        family.add(process)
        family.update(above for above in process.ancestors() if above.owned)
    # The agent's own environment is the user's too, and the job may have overwritten its copy.
    environments = (os.environ, *(member.environ or {} for member in family))
    SECRETS.learn_environment({pair for environ in environments for pair in environ.items()})
    for argv in {tuple(member.argv) for member in family}:
        SECRETS.learn_arguments(argv)

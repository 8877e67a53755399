"""What torch.distributed adds to the inspection of a node's ranks."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from padbpy.agent.capture.target import Target
from padbpy.model.queues import NO_RUNTIME, MpiCall, Queues
from padbpy.model.stack import Thread
from padbpy.runtimes.torch import NO_GROUP

if TYPE_CHECKING:
    from padbpy.agent.torch.reader import TorchReader


class TorchRanks:
    """Call `count` before a rank is looked at, and `read` after.

    What is read of it is stale unless its counts are still as they were before the look.
    """

    def __init__(self) -> None:
        self.first: dict[int, Hashable | None] = {}  # the counts before the look, by pid
        self.queues: dict[int, Queues] = {}  # of those that use torch.distributed, by pid

    @cached_property
    def _reader(self) -> TorchReader:
        from padbpy.agent.torch.reader import TorchReader

        return TorchReader()

    def counts(self, target: Target) -> Hashable | None:
        return self._reader.counts(target)

    def count(self, target: Target) -> None:
        self.queues.pop(target.pid, None)
        self.first.pop(target.pid, None)  # in case this reading does not return
        self.first[target.pid] = self.counts(target)

    def read(
        self, target: Target, threads: Sequence[Thread], mpi: Queues | None
    ) -> tuple[Queues, dict[int, MpiCall]] | None:
        """Its queues, joined with MPI's if it uses both, and the threads' calls by tid."""
        if not (reading := self._reader.read(target, threads)):
            return (Queues.unknown(NO_GROUP), {}) if mpi and mpi.reason == NO_RUNTIME else None
        own = self.queues[target.pid] = reading.queues
        in_mpi = {thread.tid for thread in threads if thread.mpi_call}
        calls = {tid: call for tid, call in reading.calls.items() if tid not in in_mpi}
        if not (mpi and mpi.communicators):
            return own, calls
        if not in_mpi:  # torch's messages are the ones that it can be waiting for
            mpi = replace(own, communicators=mpi.communicators, library=mpi.library)
        both = (*(mpi.communicators or ()), *(own.communicators or ()))
        library = " and ".join(filter(None, (mpi.library, own.library)))
        return replace(mpi, communicators=both, histories=own.histories, library=library), calls

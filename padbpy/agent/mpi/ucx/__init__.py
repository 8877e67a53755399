"""UCX's tagged messages, in any version: receives, sends, and messages that nothing has matched.

Nothing here is looked up by version. Workers and their tag matchers are found by their shape, and
the fields of requests by what must be true of them.

    ucx = Ucx(finder.workers(target, module, memory, running), Tags(kind=..., route=...))
    for receive in ucx.receives(): ...

The MPI library only has to decode the 64-bit match words. Each method raises `Untrusted` or
`Unreadable` rather than give a queue that may be wrong.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence

from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.ucx.listing import Listing, Tags
from padbpy.agent.mpi.ucx.receives import Receive, Receives
from padbpy.agent.mpi.ucx.sends import SENDING, Send, Sends
from padbpy.agent.mpi.ucx.unexpected import Arrived, read_unexpected
from padbpy.agent.mpi.ucx.worker import COMPLETED, RECEIVE, Blocks, Worker, WorkerFinder, aligned

__all__ = [
    "Arrived",
    "Blocks",
    "Listing",
    "Receive",
    "Send",
    "Tags",
    "Ucx",
    "Worker",
    "WorkerFinder",
    "aligned",
]


class Ucx:
    """One library's workers in one process.

    A long queue gives about 1,000 messages of each kind, and one for every route. A message's
    `more` counts those of its route that were left out.

    A library that keeps the requests of its blocking calls on the stack gives `stacks` to search.
    """

    def __init__(self, workers: Sequence[Worker], tags: Tags) -> None:
        self.workers = workers
        self._tags = tags

    def receives(self, stacks: Blocks = ()) -> list[Receive]:
        """Those that are posted, in the order of posting, then those that are being filled."""
        return [one for worker in self.workers for one in Receives(worker).read(self._tags, stacks)]

    def sends(self, stacks: Blocks = ()) -> list[Send]:
        return [one for worker in self.workers for one in Sends(worker).read(self._tags, stacks)]

    def unexpected(self) -> list[Arrived]:
        """In the order of arrival."""
        return [one for worker in self.workers for one in read_unexpected(worker, self._tags)]

    def request(self, handle: int) -> Receive | Send | None:
        """By the pointer that UCX gave for it. None if it is complete, or has no tag."""
        for worker in self.workers:
            if start := worker.request_at(handle):
                flags = worker.flags(start)
                if flags & COMPLETED:
                    return None
                return Receives(worker).at(start) if flags & RECEIVE else Sends(worker).at(start)
        raise Untrusted(f"there is no UCX request at {handle:#x}, so a request may be stale")

    def within(self, address: int, block: bytes) -> list[Receive | Send]:
        """The requests in a part of a stack."""
        found: list[Receive | Send] = []
        for worker in self.workers:
            found += Receives(worker).within(address, block)
            found += Sends(worker).on_stacks([(address, block)])
        return found

    def posted(self) -> list[int]:
        """For each worker, the number of receives that it has ever had to wait for."""
        return [worker.posted() for worker in self.workers]

    def under_way(self) -> int:
        """A checksum that changes as pending sends go out, and as unexpected messages come in."""
        total = 0
        for worker in self.workers:
            total = zlib.crc32(worker.memory.read(worker.unexpected, 8), total)  # the newest
            for _, data in worker.in_use(SENDING):
                total = zlib.crc32(data, total)
        return total

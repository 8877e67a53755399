"""What a look at a rank's stacks can tell the queue readers, which see only memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple
from weakref import WeakKeyDictionary

from padbpy.agent.capture.memory import Memory
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs
from padbpy.agent.stacks.unwind import Walk
from padbpy.lazy import dataclass
from padbpy.model.queues import MpiCall

LARGEST_FRAMES = 1 << 16  # bytes of a call's stack that are searched for its request


class Frames(NamedTuple):
    """The part of a stack that a blocking call is using. It stands for the request in it."""

    low: int
    high: int


@dataclass
class Wait:
    """The call of a rank's only thread in MPI."""

    memory: Memory  # the copy in which it was seen
    call: MpiCall
    requests: Sequence[int]  # that must all complete before it returns
    harmless: Collection[int]  # by tid: that thread, and the library's own
    orders: frozenset[int] | None = None  # UCX's numbers for its receives, once they are read
    _others: dict[int, float] | None = None

    def others_at_rest(self, pid: int) -> tuple[float, ...] | None:
        """The other threads' processor times, if none has run since this was first asked."""
        try:
            tids = set(procfs.threads(pid)).difference(self.harmless)
            now = {tid: procfs.runtime(pid, tid) for tid in sorted(tids)}
        except OSError:
            return None
        if self._others is None:
            self._others = now
        return tuple(now.values()) if now == self._others else None


# As of the latest look that read calls' arguments.
WAITS: WeakKeyDictionary[Target, Wait] = WeakKeyDictionary()
# Of every thread, in the look whose copy is being read.
WALKS: ContextVar[Sequence[Walk]] = ContextVar("walks", default=())


@contextmanager
def walked(walks: Sequence[Walk]) -> Iterator[None]:
    token = WALKS.set(walks)
    try:
        yield
    finally:
        WALKS.reset(token)

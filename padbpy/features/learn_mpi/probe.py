"""Giving orders to rank 0 of probe.c, and reading its memory between them."""

from __future__ import annotations

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs
from padbpy.agent.mpi.mpich.layouts import Layout
from padbpy.agent.mpi.mpich.library import Library
from padbpy.agent.mpi.mpich.reader import MpichRank
from padbpy.agent.mpi.mpich.vendors import is_of_the_family
from padbpy.agent.mpi.readers import QueueReaders

RANKS, EVERYONE = 4, -1
NO_RANK = -1  # MPI_PROC_NULL
_SECONDS = 60  # for one order
# A rank has settled into its call after so much processor time, or so long without any.
_SPINNING, _ASLEEP = 0.03, 3
CHAR, INT, VECTOR, SHORTS = range(4)
TYPE_SIZES = (1, 4, 48, 14)
LARGE = 1 << 20  # bytes, which no library sends before its receive is posted


class NotLearnt(Exception):
    """The library is not as any that padbpy can describe."""


class Known(NamedTuple):
    """One of the probe's communicators, as rank 0 has it."""

    name: str
    members: tuple[int, ...]
    remote: tuple[int, ...] | None = None

    @property
    def peers(self) -> tuple[int, ...]:
        return self.remote or self.members


COMMUNICATORS = (
    Known("MPI_COMM_WORLD", (0, 1, 2, 3)),
    Known("MPI_COMM_SELF", (0,)),
    Known("copy", (0, 1, 2, 3)),
    Known("reversed", (3, 2, 1, 0)),
    Known("shuffled", (1, 3, 0, 2)),
    Known("half", (0, 2)),
    Known("bridge", (0, 2), (1, 3)),
    Known("single", (0,)),
)
WORLD, SELF, COPY, REVERSED, SHUFFLED, HALF, BRIDGE, SINGLE = range(len(COMMUNICATORS))


class Operation(NamedTuple):
    """A message between rank 0 and another. It may have wildcards."""

    comm: int
    other: int  # a world rank
    tag: int
    length: int  # its count
    type: int = CHAR

    @property
    def size(self) -> int:
        return self.length * TYPE_SIZES[self.type]

    @property
    def peer(self) -> int:
        """The rank by which rank 0 names the other."""
        return COMMUNICATORS[self.comm].peers.index(self.other) if self.other >= 0 else self.other

    def resolved(self) -> Operation:
        """One that matches it, and has no wildcard."""
        other = self.other if self.other >= 0 else max(COMMUNICATORS[self.comm].peers)
        return self._replace(other=other, tag=max(self.tag, 0))


class Probe:
    def __init__(self, pid: int, connection: socket.socket, release: Path) -> None:
        self._release = release
        connection.settimeout(_SECONDS)
        self._orders = connection.makefile("rw")
        self.target = Target(pid, Images())
        modules = QueueReaders().libraries(self.target)
        module = next((module for module in modules if is_of_the_family(module.image)), None)
        if module is None:
            raise NotLearnt("the program was not linked with a library of the MPICH family")
        self._module = module
        self.use(())

    def use(self, layouts: Sequence[Layout]) -> None:
        self._library = Library(self._module.image, layouts)

    def rank(self) -> MpichRank:
        """As it is now."""
        self.target.refresh()
        return MpichRank(self._library, self.target, self._module, self.target.memory())

    def order(self, word: str, actor: int = 0, *numbers: int) -> int:
        """The numbers are a communicator, a peer, a tag, a count and a type."""
        self._tell(word, actor, *numbers)
        return self._answer(word)

    def _tell(self, word: str, actor: int, *numbers: int) -> None:
        print(word, actor, *(*numbers, 0, 0, 0, 0, 0)[:5], file=self._orders, flush=True)

    def _answer(self, word: str) -> int:
        try:
            answer = self._orders.readline()
        except OSError as error:
            raise NotLearnt(f"the probe did not finish its {word}: {error}") from None
        if not answer:
            raise NotLearnt(f"the probe ended during its {word}")
        return int(answer)

    @contextmanager
    def blocked(self, word: str, theirs: str, operation: Operation) -> Iterator[None]:
        """Rank 0 waits in a call, and the other rank does its side afterwards."""
        self.order("hold", operation.resolved().other + RANKS)
        self.there(theirs, operation, wait=False)
        spent = partial(procfs.runtime, self.target.pid, self.target.pid)
        enough, deadline = spent() + _SPINNING, time.monotonic() + _ASLEEP
        self._tell(word, 0, operation.comm, operation.peer, *operation[2:])
        while spent() < enough and time.monotonic() < deadline:
            time.sleep(0.005)
        yield
        self._release.touch()
        self._answer(word)

    def here(self, word: str, operation: Operation) -> int:
        """Rank 0's side of an operation. The answer is its request's handle, if it has one."""
        comm, _, tag, count, type = operation
        return self.order(word, 0, comm, operation.peer, tag, count, type)

    def there(self, word: str, operation: Operation, *, wait: bool = True) -> None:
        """The other rank's side. Unless it is to `wait`, rank 0 receives nothing meanwhile."""
        comm, other, tag, count, type = operation.resolved()
        actor = other if wait or not other else other + RANKS
        self.order(word, actor, comm, COMMUNICATORS[comm].members.index(0), tag, count, type)

    def complete(
        self, posted: Sequence[Operation], arrived: Sequence[Operation], sent: Sequence[Operation]
    ) -> None:
        """Leave nothing pending."""
        for operation in posted:
            self.there("isend", operation)
        for operation in arrived:
            self.here("recv", operation)
        for operation in sent:
            self.there("irecv", operation)
        self.order("waitall", EVERYONE)

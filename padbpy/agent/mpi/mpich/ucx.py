"""What MPICH packs into UCX's match words, and whose endpoints UCX's sends are on."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from padbpy.agent.capture.memory import read_now
from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.mpich.communicators import COLLECTIVE, Comm
from padbpy.agent.mpi.mpich.layouts import Layout
from padbpy.agent.mpi.mpich.library import Globals
from padbpy.agent.mpi.mpich.queues import (
    ANY_SOURCE,
    ANY_TAG,
    RECEIVES,
    SENDS,
    UNEXPECTED,
    Pending,
    QueueBuilder,
)
from padbpy.agent.mpi.mpich.requests import Request, Requests
from padbpy.agent.mpi.ucx import Receive, Send, Tags, Ucx, WorkerFinder

_One = TypeVar("_One", Receive, Send)

# A word has 16 bits of context, 16 of source and 32 of tag, whose top two are the library's own.
_CONTEXT, _SOURCE, _PROTOCOL = 48, 32, 30
_TAGS = Tags(kind=COLLECTIVE << _CONTEXT | 3 << _PROTOCOL, route=-1 << _PROTOCOL)


def open_ucx(state: Globals) -> Ucx | None:
    """None if the job uses another network library."""
    finder = state.once("ucx", WorkerFinder)
    workers = finder.workers(state.target, state.module, state.memory, state.is_running)
    return Ucx(workers, _TAGS) if workers else None


class _Match(NamedTuple):
    context: int
    source: int  # the sender's rank in the communicator
    tag: int


class UcxMessages:
    """Decodes what UCX has pending for MPICH."""

    def __init__(self, ucx: Ucx, layout: Layout, requests: Requests, builder: QueueBuilder) -> None:
        self._ucx = ucx
        self._layout = layout
        self._requests = requests
        self._builder = builder
        self._communicators = builder.communicators
        self._state = builder.communicators.world.state
        self._ranks: dict[int, int | None] = {}  # by endpoint

    def read(self) -> None:
        builder = self._builder
        with builder.attempt(RECEIVES):
            for receive in self._all(RECEIVES, self._ucx.receives()):
                if not self._is_partner(receive.owner) and (pending := self._receive(receive)):
                    builder.add(pending, receive.more)
        with builder.attempt(SENDS):
            for send in self._all(SENDS, self._ucx.sends()):
                if pending := self._send(send):
                    builder.add(pending, send.more)
        with builder.attempt(UNEXPECTED):
            for place, (word, size, more) in enumerate(self._ucx.unexpected()):
                if match := self._match(word):
                    pending = builder.incoming(UNEXPECTED, *match, size)
                    builder.add(pending._replace(sequence=place), more)

    def decode(self, request: Request) -> Pending | None:
        """None is the library's traffic for a window or a connection."""
        offset = self._layout.request.ucx_request
        found = None if offset is None else self._ucx.request(request.pointer(offset))
        if found is None or found.owner != request.address:
            raise Untrusted(f"the request at {request.address:#x} may be stale")
        return self._send(found) if isinstance(found, Send) else self._receive(found)

    def _all(self, queue: str, found: list[_One]) -> list[_One]:
        if sum(1 + one.more for one in found) < len(self._requests.in_network[queue]):
            raise Untrusted("UCX does not have all that MPICH has pending")
        return found

    def _is_partner(self, address: int) -> bool:
        if self._layout.request.partner is None or not address:
            return False
        data = self._state.memory.read(address, self._layout.request.size)
        return self._requests.is_partner(data)

    def _receive(self, receive: Receive) -> Pending | None:
        if not (match := self._match(receive.word, receive.mask)):
            return None
        pending = self._builder.incoming(RECEIVES, *match, receive.size)
        return pending._replace(sequence=receive.order or 0)

    def _send(self, send: Send) -> Pending | None:
        if send.word is None:
            raise Untrusted("a large send is being transferred, and UCX no longer has its tag")
        if not (match := self._match(send.word)):
            return None
        peer = self._world_rank(send.endpoint)
        if peer is None and not self._communicators.foreign:
            raise Untrusted("a send is on an endpoint that is no rank's first")
        data = self._state.memory.read(send.owner, self._layout.request.size)
        request = self._requests.pending(send.owner, data)
        if request is None or request.queue != SENDS:
            raise Untrusted(f"the request at {send.owner:#x} may be stale")
        comm: Comm | None
        if request.comm:  # which not every build records
            comm = self._requests.comm(request)
            if (comm.sending, comm.rank) != (match.context & ~COLLECTIVE, match.source):
                raise Untrusted(f"the request at {request.address:#x} may be stale")
        else:
            comm = self._communicators.sending(match.context, match.source, peer)
        return Pending(SENDS, match.context, comm, peer, match.tag, send.size, peer or 0)

    def _match(self, word: int, mask: int = -1) -> _Match | None:
        """None is one-sided traffic, or a connection being made."""
        if word >> _PROTOCOL & 3:
            return None
        return _Match(
            word >> _CONTEXT,
            word >> _SOURCE & 0xFFFF if mask >> _SOURCE & 1 else ANY_SOURCE,
            word & 2 * self._builder.tag_limit + 1 if mask & 1 else ANY_TAG,
        )

    def _world_rank(self, endpoint: int) -> int | None:
        """Whose endpoint it is. An entry can take 32 KB, so only the one that fits is copied."""
        if endpoint not in self._ranks:
            state, layout, size = (
                self._state,
                self._layout.addresses,
                self._communicators.world.size,
            )
            if layout is None:
                raise Untrusted("the library keeps its endpoints in an unknown form")
            first = state.address_table(size) + layout.first
            wanted = endpoint.to_bytes(8, "little")
            self._ranks[endpoint] = None
            for rank in range(size):
                at = first + rank * layout.stride
                if read_now(state.target.memory_fd, at, 8) == wanted == state.memory.read(at, 8):
                    self._ranks[endpoint] = rank
                    break
        return self._ranks[endpoint]

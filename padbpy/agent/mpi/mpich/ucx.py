"""What MPICH hands to UCX: its requests, and the messages that no receive has matched."""

from __future__ import annotations

import struct
from typing import NamedTuple

from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import PAGE, Memory, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.findings import Untrusted
from padbpy.agent.mpi.mpich.layouts import UCX_LAYOUTS, UcxLayout
from padbpy.agent.mpi.mpich.library import Globals, version_in
from padbpy.agent.mpi.mpich.messages import (
    ANY_SOURCE,
    ANY_TAG,
    MOST_COUNTED,
    UNEXPECTED,
    QueueBuilder,
)

_COMPLETED, _RELEASED, _NEW_PROTOCOL, _CALLBACK, _RECEIVE = 1, 2, 4, 0x40, 0x20000
_USER_DATA, _ENDPOINT, _OLD_LENGTH, _PROTOCOL = 16, 24, 48, 80  # in ucp_request
_WORKER_STRIDE = 88  # in MPIDI_UCX_global
_IN_TRANSFER = "a large send is being transferred, and UCX no longer has its tag"


class Match(NamedTuple):
    """What MPICH packs into UCX's 64-bit tag."""

    context: int
    source: int  # the sender's rank in the communicator
    tag: int
    internal: bool  # one-sided traffic, or a connection being made


class Ucx:
    def __init__(self, state: Globals, module: Module, layout: UcxLayout, address: int) -> None:
        self._state = state
        self._memory = state.memory
        self._module = module
        self.layout = layout
        self._ranks: dict[int, int | None] = {}
        context = self._memory.pointer(address)
        self.workers: list[int] = []
        for index in range(state.layout.workers):
            if worker := self._memory.pointer(address + 8 + _WORKER_STRIDE * index):
                if self._memory.pointer(worker + layout.worker_context) != context:
                    raise Untrusted(f"the UCX worker at {worker:#x} is not as its layout has it")
                self.workers.append(worker)

    @classmethod
    def find(cls, state: Globals, target: Target, layouts: dict[Image, UcxLayout | None]) -> Ucx:
        module = next(target.modules(r"/libucp[-.][^/\n]*so"), None)
        if module:
            if module.image not in layouts:
                fitting = (u for u in UCX_LAYOUTS if version_in(module.image.elf, u.version))
                layouts[module.image] = next(fitting, None)
            if (layout := layouts[module.image]) is None:
                raise Untrusted("they are kept by a version of UCX that padbpy does not read")
            if address := state.ucx(layout.worker_context):
                return cls(state, module, layout, address)
        raise Untrusted("they are kept by libfabric, or by a build of UCX that no layout fits")

    def match(self, word: int, mask: int = -1) -> Match:
        # Above the tag, MPICH 5 has two bits for its protocols, and MPICH 4 two for errors.
        return Match(
            word >> 48,
            word >> 32 & 0xFFFF if mask >> 32 & 1 else ANY_SOURCE,
            word & 2 * self._state.tag_limit + 1 if mask & 1 else ANY_TAG,
            self._state.layout.major > 4 and bool(word >> 30 & 3),
        )

    def route(self, handle: int, *, send: bool, copied: bool) -> tuple[int, int]:
        """A cheap value that requests share if they are for one communicator and peer."""
        start = handle - self.layout.request_size
        size = self.layout.request_size
        data = self._memory.read(start, size) if copied else read_now(self._state.fd, start, size)
        at = self.layout.send_match if send else self.layout.receive_match
        word = int.from_bytes(data[at : at + 8], "little") >> 30
        other = data[_ENDPOINT : _ENDPOINT + 8] if send else data[at + 12 : at + 13]
        return word, int.from_bytes(other, "little")

    def receive(self, handle: int, owner: int) -> tuple[Match, int, int]:
        """What a receive waits for, its buffer's size, and its place in the order of posting."""
        start, flags = self._active(handle)
        memory, layout = self._memory, self.layout
        if not (
            flags & _RECEIVE
            and memory.pointer(start + _USER_DATA) == owner
            and memory.pointer(start + layout.receive_worker) in self.workers
        ):
            raise Untrusted(f"the request at {owner:#x} may be stale")
        word, mask, sequence = memory.unpack("<3Q", start + layout.receive_match)
        return self.match(word, mask), memory.pointer(start + layout.receive_length), sequence

    def send(self, handle: int, owner: int) -> tuple[Match, int, int]:
        """What a send carries, its size, and its endpoint."""
        start, flags = self._active(handle)
        memory, layout = self._memory, self.layout
        endpoint = memory.pointer(start + _ENDPOINT)
        if memory.pointer(handle) != owner or memory.pointer(endpoint) not in self.workers:
            raise Untrusted(f"the request at {owner:#x} may be stale")
        # Once the receiver has asked for the data, its address takes the place of the tag.
        if not flags & _NEW_PROTOCOL:
            length = _OLD_LENGTH
            put = self._module.symbol("ucp_rndv_progress_rma_put_zcopy")
            if put in (None, memory.pointer(start + layout.send_progress)):
                raise Untrusted(_IN_TRANSFER)
        elif layout.send_length is None:
            raise Untrusted("UCX_PROTO_ENABLE is set, which this version of UCX is not read with")
        else:
            length = layout.send_length
            name = memory.pointer(memory.pointer(memory.pointer(start + _PROTOCOL)))
            protocol = memory.string(name, 32)
            if protocol.startswith("rndv/"):
                raise Untrusted(_IN_TRANSFER)
            if not protocol.startswith(("egr", "tag/rndv", "reconfig")) or "offload" in protocol:
                raise Untrusted(f"a send uses UCX's protocol {protocol!r}, which is not read")
        word = memory.pointer(start + layout.send_match)
        return self.match(word), memory.pointer(start + length), endpoint

    def world_rank(self, endpoint: int) -> int | None:
        """Whose endpoint it is. An entry can take 32 KB, so only the one that fits is copied."""
        if endpoint not in self._ranks:
            state, layout = self._state, self._state.layout
            if (table := state.address_table()) is None:
                raise Untrusted("MPICH's table of addresses was not found")
            wanted = endpoint.to_bytes(8, "little")
            self._ranks[endpoint] = None
            for rank in range(state.size):
                entry = table + layout.table_entries + rank * layout.table_entry_size
                if read_now(state.fd, entry, 8) == wanted == self._memory.read(entry, 8):
                    self._ranks[endpoint] = rank
                    break
        return self._ranks[endpoint]

    def _active(self, handle: int) -> tuple[int, int]:
        start = handle - self.layout.request_size  # MPICH's handle points just past UCX's part
        flags = self._memory.integer(start + 4, signed=False)
        if flags & (_COMPLETED | _RELEASED | _CALLBACK) != _CALLBACK:
            raise Untrusted(f"the UCX request at {start:#x} may be stale")
        return start, flags


# From the link in a ucp_recv_desc: previous, next, length, header's length, flags, match word.
_DESCRIPTOR = struct.Struct("<QQIIH6xQ")
_SIZE = _DESCRIPTOR.size
_HEADER = 32  # where the match word is
_EAGER, _WHOLE, _OFFLOADED, _RENDEZVOUS = 2, 4, 0x10, 0x40


def read_unexpected(state: Globals, ucx: Ucx, tally: QueueBuilder) -> None:
    routes: dict[int, str | None] = {}
    for worker in ucx.workers:
        _walk(state, ucx, tally, worker + ucx.layout.worker_unexpected, routes)


def _walk(
    state: Globals, ucx: Ucx, tally: QueueBuilder, head: int, routes: dict[int, str | None]
) -> None:
    memory = state.memory
    last, item, buckets = memory.unpack("<3Q", head)
    # Any empty list looks like any other, but this one is followed by a table of more lists.
    if memory.pointer(memory.pointer(buckets + 8)) != buckets:
        raise Untrusted("UCX's list is not where its layout has it")
    previous, start, page = head, -PAGE, b""
    full, unlisted, unpack = tally.full, tally.unlisted, _DESCRIPTOR.unpack_from
    for count in range(MOST_COUNTED):
        if item == head:
            if previous != last:
                raise Untrusted("UCX's list is broken")
            return
        if not full:
            fields = unpack(memory.read(item, _SIZE))
        else:  # the rest of a long list is counted in the running process, a page at a time
            if not 0 <= item - start <= len(page) - _SIZE:
                start = item - item % PAGE
                page = read_now(state.fd, start, max(PAGE, item - start + _SIZE))
            fields = unpack(page, item - start)
        back, following, length, header, flags, word = fields
        if back != previous:
            raise Untrusted("UCX's list is broken or loops")
        # A flood from one peer must not hide the only message from another.
        name = routes.get(word >> 30, "")
        if name in full:
            unlisted[name] += 1
        elif name is not None:
            if unpack(memory.read(item, _SIZE)) != fields:
                raise Untrusted("they changed while they were being read")
            match = ucx.match(word)
            routes[word >> 30] = None
            if not match.internal:
                size = _size(memory, item + _HEADER, length, header, flags)
                pending = tally.incoming(UNEXPECTED, match.context, match.source, match.tag, size)
                tally.add(pending._replace(sequence=count))
                routes[word >> 30] = pending.name
        previous, item = item, following
    raise Untrusted(f"there are over {MOST_COUNTED:,}")


def _size(memory: Memory, address: int, length: int, header: int, flags: int) -> int | None:
    if flags & (_EAGER | _RENDEZVOUS) not in (_EAGER, _RENDEZVOUS) or not 8 <= header <= length:
        raise Untrusted(f"the message at {address:#x} is not as its layout has it")
    if flags & _RENDEZVOUS:
        return memory.pointer(address + 32)
    if flags & _WHOLE:
        return length - header
    # The first of several fragments gives the total, unless the network card has matched it.
    return None if flags & _OFFLOADED else memory.pointer(address + 8)

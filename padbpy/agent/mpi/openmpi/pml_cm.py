"""The cm messaging layer over libfabric: its receives, from Open MPI's own requests.

libfabric's providers do the matching, each in its own way or in the card. So unexpected messages
are not read, and a send keeps no peer or tag. A receive keeps its match word but not its mask.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import Findings, Untrusted
from padbpy.agent.mpi.openmpi.communicators import ANY, Comm, Communicators
from padbpy.agent.mpi.openmpi.objects import Objects
from padbpy.agent.mpi.openmpi.requests import REQUEST, Pool, add_messages
from padbpy.agent.mpi.openmpi.stacks import Stacks
from padbpy.agent.mpi.ucx import Blocks, Listing, Tags, aligned
from padbpy.agent.mpi.waits import Frames
from padbpy.model.queues import Awaited, Message, Wildcard

RECEIVE_CLASS, _SEND_CLASS = "mca_pml_cm_hvy_recv_request_t", "mca_pml_cm_hvy_send_request_t"
_PERSISTENT, _PLAIN = 2, 3  # the kinds of receive. A persistent one keeps its arguments.
_KIND, _PARENT = 8, 8  # after ompi_request_t; in a class
_ARGUMENTS = "<16xii"  # after the common part of a persistent request: source and tag
# The transport's request starts with the address of Open MPI's, a callback, and its own kind.
_HEAD, _RECEIVE = struct.Struct("<Q8xi"), 1
# Then comes room for the provider, of one of two sizes, and some way after that these: the
# communicator, the length, the convertor, whether it has been matched, the word, the source.
_BODIES, _BODY = (144, 112), "<Q16xQQ?7xQ8xQ"
_ANY_ADDRESS, _ADDRESS = (1 << 64) - 1, (1 << 48) - 1  # the top bits may choose a context
_ENDPOINT_CLASS = "mca_mtl_ofi_endpoint_t"
_PROTOCOL_BITS = 2
_LARGEST_FRAME = 4096
_ROUTES = Tags(kind=1, route=-1)  # as `_receives` packs them


class _Format(NamedTuple):
    """A match word has the communicator's slot, the source, two bits, and the tag."""

    tag_bits: int
    source_bits: int  # none if the provider says where a message came from


class _Receive(NamedTuple):
    comm: Comm
    size: int
    word: int
    address: int  # the source's, to libfabric


class Traffic:
    def __init__(
        self, module: range, objects: Objects, communicators: Communicators, findings: Findings
    ) -> None:
        """`module` is the variable ompi_mtl_ofi."""
        self._module = module
        self._objects = objects
        self._memory = objects.memory
        self._communicators = communicators
        self._findings = findings
        self._ranks: dict[int, dict[int, int | None]] = {}  # by group and address

    def read(self, pool: Pool, stacks: Stacks) -> None:
        with self._findings.attempt("receives"):
            blocking = list(self._blocking(stacks.blocks))
            if not (blocking or stacks.whole):
                raise Untrusted("a blocking one is on a stack, and not all could be searched")
            found = [*self._receives(pool), *((message, 0) for message in blocking)]
            found.sort(key=lambda pair: pair[0].communicator_id or 0)
            add_messages(self._findings, "receives", found)
        self._findings.explain("libfabric keeps the sends, probes and unexpected messages")

    def awaited(self, address: int) -> Awaited | None:
        if self._objects.expect(address, RECEIVE_CLASS, _SEND_CLASS).name == RECEIVE_CLASS:
            return Awaited("receive", self._pooled(address))
        comm = self._communicators.at(self._objects.fields(REQUEST, address).owner)
        return Awaited("send", Message(comm.name, None, None, None, comm.id))

    def within(self, frames: Frames) -> Awaited | None:
        block = self._memory.read(frames.low, frames.high - frames.low)
        found = list(self._blocking([(frames.low, block)]))
        return Awaited("receive", found[0]) if len(found) == 1 else None

    def _receives(self, pool: Pool) -> list[tuple[Message, int]]:
        listing, found = Listing(_ROUTES), []
        running = Traffic(self._module, pool.objects, self._communicators, self._findings)
        for address, request in pool.pending():
            receive = running._transports(address)
            route = receive.word >> self._format.tag_bits - 1  # with the tag's sign
            if listing.admits(route, receive.address):
                pool.confirm(address, request)
                found.append(self._pooled(address))
        return list(zip(found, listing.more))

    def _pooled(self, address: int) -> Message:
        receive = self._transports(address)
        if self._kind(address) == _PLAIN:
            return self._message(receive)
        source, tag = self._memory.unpack(_ARGUMENTS, address + self._common_size(address))
        return self._communicators.message(receive.comm, source, tag, receive.size)

    def _kind(self, address: int) -> int:
        return self._memory.integer(address + self._objects.layout.sizes["ompi_request_t"] + _KIND)

    def _common_size(self, address: int) -> int:
        parent = self._memory.pointer(self._objects.class_pointer(address) + _PARENT)
        return self._objects.class_at(parent).size

    def _transports(self, address: int) -> _Receive:
        """The transport's request comes after the part of Open MPI's that this kind uses."""
        kind, whole = self._kind(address), self._objects.expect(address, RECEIVE_CLASS).size
        size = whole - 16 if kind == _PERSISTENT else self._common_size(address)
        receive = self._decode(address + size, address) if kind in (_PERSISTENT, _PLAIN) else None
        owner = self._memory.pointer(address + self._objects.layout.offset(f"{REQUEST}.owner"))
        if receive is None or receive.comm is not self._communicators.at(owner):
            raise Untrusted(f"the receive at {address:#x} is being matched, or may be stale")
        return receive

    def _blocking(self, stacks: Blocks) -> Iterator[Message]:
        """MPI_Recv has the transport's request on its stack, a little below its own."""
        for start, block in stacks:
            for region in range(start >> 24, (start + len(block) >> 24) + 1):
                for _, _, at in aligned([(start, block)], region.to_bytes(5, "little"), 3):
                    owner, kind = _HEAD.unpack(block[at : at + _HEAD.size].ljust(_HEAD.size))
                    if kind == _RECEIVE and 0 < owner - start - at < _LARGEST_FRAME:
                        yield from self._if_waiting(start + at, owner)

    def _if_waiting(self, address: int, owner: int) -> Iterator[Message]:
        """One that has ended says so in several ways, until other calls write over it."""
        with suppress(Unreadable):
            layout, memory = self._objects.layout, self._memory
            tag, complete, state = (
                memory.integer(owner + layout.offset(field), layout.width(field))
                for field in (f"{REQUEST}.{name}" for name in ("matched_tag", "complete", "state"))
            )
            waits = complete == 0 or abs(complete - owner) < _LARGEST_FRAME
            if waits and (tag, state) == (ANY, 2) and (receive := self._decode(address, owner)):
                yield self._message(receive)

    def _decode(self, address: int, owner: int) -> _Receive | None:
        if self._memory.unpack(_HEAD.format, address) != (owner, _RECEIVE):
            return None
        for body in _BODIES:
            at, size, convertor, matched, word, source = self._memory.unpack(_BODY, address + body)
            comm = self._communicators.by_address.get(at)
            if comm and not matched and abs(convertor - owner) < _LARGEST_FRAME:
                slot = word >> sum(self._format) + _PROTOCOL_BITS
                return _Receive(comm, size, word, source) if slot == comm.slot else None
        return None

    def _message(self, receive: _Receive) -> Message:
        """A wildcard leaves zeros in the word, which cannot be told from a real 0."""
        tag_bits, source_bits = self._format
        sign = 1 << tag_bits - 1
        tag = (receive.word & 2 * sign - 1 ^ sign) - sign
        source = receive.word >> tag_bits + _PROTOCOL_BITS & (1 << source_bits) - 1
        message = self._communicators.message(receive.comm, source, ANY, receive.size)
        peer: int | Wildcard | None = message.peer
        if not source_bits:
            peer = "any" if receive.address == _ANY_ADDRESS else self._rank(receive)
        elif not source and tag >= 0:  # collectives use no wildcards
            peer = None
            self._findings.explain("a receive from rank 0 looks like one from any rank")
        if not tag:
            self._findings.explain("a receive for tag 0 looks like one for any tag")
        return replace(message, peer=peer, tag=tag or None)

    def _rank(self, receive: _Receive) -> int | None:
        comm = receive.comm
        if comm.group not in self._ranks:
            self._ranks[comm.group] = dict(self._addresses(comm))
        if receive.address & _ADDRESS not in self._ranks[comm.group]:
            raise Untrusted("a receive names no peer's address, so it may be stale")
        return self._ranks[comm.group][receive.address & _ADDRESS]

    def _addresses(self, comm: Comm) -> Iterator[tuple[int, int | None]]:
        """A peer's endpoint ends with its address."""
        running = self._objects.running()
        for words, rank in self._communicators.endpoints(comm):
            for endpoint in filter(None, words):
                with suppress(Unreadable, Untrusted):
                    size = running.expect(endpoint, _ENDPOINT_CLASS).size
                    yield running.memory.pointer(endpoint + size - 8) & _ADDRESS, rank

    @cached_property
    def _format(self) -> _Format:
        """The module has the source's width, then masks, then the two bits apart and together."""
        words = self._objects.pointers(self._module.start, len(self._module) // 8)
        for at in range(4, len(words) - 2):
            bit, source_bits = words[at], words[at - 4] & 0xFFFFFFFF
            masks = ((1 << min(source_bits, 64)) - 1, bit - 1)
            bits = bit > 1 and not bit & bit - 1 and words[at + 1 : at + 3] == (2 * bit, 3 * bit)
            if bits and words[at - 3 : at - 1] == masks:
                return _Format(bit.bit_length() - 1, source_bits)
        raise Untrusted("this build's ompi_mtl_ofi is not the usual one")

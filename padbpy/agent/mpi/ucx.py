"""UCX's tagged messages: pending requests, and the messages that no receive has matched.

The library above says where the workers are, and what it has packed into the 64-bit tags.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Callable, NamedTuple

from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import PAGE, Memory, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.common import MOST_COUNTED, Untrusted, version_in


class UcxLayout(NamedTuple):
    """Places in ucp_worker, and in ucp_request counted from its start."""

    version: bytes
    worker_context: int
    worker_unexpected: int
    request_size: int
    receive_length: int
    receive_worker: int
    receive_match: int  # the match word, its mask and a sequence number
    send_match: int
    send_progress: int  # the function that takes the next step, under the old protocols
    send_length: int | None  # under the new protocols, where they are the default


UCX_LAYOUTS = (
    UcxLayout(rb"1\.13\.\d+", 104, 928, 272, 48, 112, 192, 176, 224, None),
    UcxLayout(rb"1\.20\.\d+", 88, 920, 272, 40, 88, 168, 168, 224, 96),
)

_COMPLETED, _RELEASED, _NEW_PROTOCOL, _CALLBACK, _RECEIVE = 1, 2, 4, 0x40, 0x20000
_USER_DATA, _ENDPOINT, _OLD_LENGTH, _PROTOCOL = 16, 24, 48, 80  # in ucp_request
_POSTED_BEFORE_UNEXPECTED = 16  # from tm.expected.sn to tm.unexpected, in ucp_worker
# From the link in a ucp_recv_desc: previous, next, length, header's length, flags, match word.
_DESCRIPTOR = struct.Struct("<QQIIH6xQ")
_HEADER = 32  # where the match word is
_EAGER, _WHOLE, _OFFLOADED, _RENDEZVOUS = 2, 4, 0x10, 0x40
_IN_TRANSFER = "a large send is being transferred, and UCX no longer has its tag"


def find_ucx(
    target: Target, known: dict[Image, UcxLayout | None]
) -> tuple[Module, UcxLayout] | None:
    """A process's UCX and its layout, if it has loaded one. `known` keeps what was worked out."""
    module = next(target.modules(r"/libucp[-.][^/\n]*so"), None)
    if module is None:
        return None
    if module.image not in known:
        fitting = (row for row in UCX_LAYOUTS if version_in(module.image.elf, row.version))
        known[module.image] = next(fitting, None)
    if (layout := known[module.image]) is None:
        raise Untrusted("they are kept by a version of UCX that padbpy does not read")
    return module, layout


class Ucx:
    """The workers of one process.

    A `handle` is what UCX gave for a request, which points just past UCX's part of it. `owner` is
    the address of the caller's own request, which UCX's must point back to.
    """

    def __init__(
        self, module: Module, layout: UcxLayout, memory: Memory, fd: int, workers: Sequence[int]
    ) -> None:
        self.layout = layout
        self.workers = workers
        self._module = module
        self._memory = memory
        self._fd = fd

    def posted(self) -> list[int]:
        """For each worker, the number of receives that it has had to wait for."""
        posted_at = self.layout.worker_unexpected - _POSTED_BEFORE_UNEXPECTED
        return [self._memory.pointer(worker + posted_at) for worker in self.workers]

    def route(self, handle: int, *, send: bool, copied: bool) -> tuple[int, int]:
        """A request's tag, and a send's endpoint or a receive's mask. Nothing is checked."""
        start = handle - self.layout.request_size
        size = self.layout.request_size
        data = self._memory.read(start, size) if copied else read_now(self._fd, start, size)
        at = self.layout.send_match if send else self.layout.receive_match
        other = data[_ENDPOINT : _ENDPOINT + 8] if send else data[at + 8 : at + 16]
        return int.from_bytes(data[at : at + 8], "little"), int.from_bytes(other, "little")

    def receive(self, handle: int, owner: int) -> tuple[int, int, int, int]:
        """A receive's tag and mask, its buffer's size, and its place in the order of posting."""
        start, flags = self._active(handle)
        memory, layout = self._memory, self.layout
        if not (
            flags & _RECEIVE
            and memory.pointer(start + _USER_DATA) == owner
            and memory.pointer(start + layout.receive_worker) in self.workers
        ):
            raise Untrusted(f"the request at {owner:#x} may be stale")
        word, mask, sequence = memory.unpack("<3Q", start + layout.receive_match)
        return word, mask, memory.pointer(start + layout.receive_length), sequence

    def send(self, handle: int, owner: int) -> tuple[int, int, int]:
        """A send's tag, size and endpoint."""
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
        return word, memory.pointer(start + length), endpoint

    def unexpected(
        self, worker: int, only_counting: Callable[[], bool]
    ) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The address and descriptor of each unmatched message. A descriptor ends with the tag.

        Once `only_counting` says so, the rest of a long list is read from the running process, a
        page at a time. So `confirm` any message that is to be listed.
        """
        memory, head = self._memory, worker + self.layout.worker_unexpected
        last, item, buckets = memory.unpack("<3Q", head)
        # Any empty list looks like any other, but this one is followed by a table of more lists.
        if memory.pointer(memory.pointer(buckets + 8)) != buckets:
            raise Untrusted("UCX's list is not where its layout has it")
        previous, start, page = head, -PAGE, b""
        size, unpack = _DESCRIPTOR.size, _DESCRIPTOR.unpack_from
        for _ in range(MOST_COUNTED):
            if item == head:
                if previous != last:
                    raise Untrusted("UCX's list is broken")
                return
            if not (page or only_counting()):
                descriptor = unpack(memory.read(item, size))
            else:
                if not 0 <= item - start <= len(page) - size:
                    start = item - item % PAGE
                    page = read_now(self._fd, start, max(PAGE, item - start + size))
                descriptor = unpack(page, item - start)
            if descriptor[0] != previous:
                raise Untrusted("UCX's list is broken or loops")
            yield item, descriptor
            previous, item = item, descriptor[1]
        raise Untrusted(f"there are over {MOST_COUNTED:,}")

    def confirm(self, item: int, descriptor: tuple[int, ...]) -> None:
        if self._memory.unpack(_DESCRIPTOR.format, item) != descriptor:
            raise Untrusted("they changed while they were being read")

    def message_size(self, item: int, descriptor: tuple[int, ...]) -> int | None:
        address, (length, header, flags) = item + _HEADER, descriptor[2:5]
        if flags & (_EAGER | _RENDEZVOUS) not in (_EAGER, _RENDEZVOUS) or not 8 <= header <= length:
            raise Untrusted(f"the message at {address:#x} is not as its layout has it")
        if flags & _RENDEZVOUS:
            return self._memory.pointer(address + 32)
        if flags & _WHOLE:
            return length - header
        # The first of several fragments gives the total, unless the network card has matched it.
        return None if flags & _OFFLOADED else self._memory.pointer(address + 8)

    def _active(self, handle: int) -> tuple[int, int]:
        start = handle - self.layout.request_size
        flags = self._memory.integer(start + 4, signed=False)
        if flags & (_COMPLETED | _RELEASED | _CALLBACK) != _CALLBACK:
            raise Untrusted(f"the UCX request at {start:#x} may be stale")
        return start, flags

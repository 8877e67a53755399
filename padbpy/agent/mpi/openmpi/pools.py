"""Finding the requests that are in use. Open MPI keeps no list of them, only their pools."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

from padbpy.agent.memory import read_now
from padbpy.agent.mpi.findings import Untrusted
from padbpy.agent.mpi.openmpi.objects import Objects

REQUEST = "mca_pml_base_request_t"
_ACTIVE, _LAST_STATE = 2, 3
_MOST_COPIED = 2048  # requests: about 400 pages
_MOST_SEARCHED = 1 << 21
_MOST_AT_ONCE = 256


def is_pending(request: Any) -> bool:
    # While a thread waits, req_complete holds a pointer, so only 1 means done.
    return bool(request.state == _ACTIVE and request.complete != 1 and not request.delivered)


class Pool:
    """A free list: blocks of requests, which are never given back.

    One burst of traffic leaves a pool too large to copy at every look. Such a pool is
    searched in the running process, and `confirm` checks each request that is to be listed.
    """

    def __init__(self, objects: Objects, memory_fd: int, address: int, item_class: str) -> None:
        self._pool = pool = objects.checked("opal_free_list_t", address)
        found = objects.class_at(pool.item_class)
        if not (
            found.name == item_class
            and objects.layout.sizes[REQUEST] <= found.size <= pool.item_size <= 1 << 16
            and 0 < pool.alignment <= 4096
            and pool.per_block > 0
        ):
            raise Untrusted(f"there is no pool of {item_class} at {address:#x}")
        if pool.allocated > _MOST_SEARCHED:
            raise Untrusted(f"a pool of {pool.allocated} requests is too large to search")
        self._copied = objects
        self._address = address
        self._stride = self._aligned(pool.item_size)
        self._read = objects.memory.read
        self._objects = objects
        if pool.allocated > _MOST_COPIED:
            self._read = partial(read_now, memory_fd)
            self._objects = objects.running(memory_fd)

    def pending(self, *, buffered: bool = False) -> Iterator[tuple[int, Any]]:
        """The address and fields of each request that has been started and is not done.

        With `buffered`, also sends that are complete for the program but have not yet left.
        """
        record = self._objects.records[REQUEST]
        unpack = struct.Struct(f"{record.format}{self._stride - record.size}x").iter_unpack
        item_class, stride = self._pool.item_class, self._stride
        for start, count in self._runs():
            requests = map(record.make, unpack(self._read(start, count * stride)))
            for address, request in zip(range(start, start + count * stride, stride), requests):
                if request.cls != item_class or not 0 <= request.state <= _LAST_STATE:
                    raise Untrusted(f"there is no request at {address:#x}")
                on_its_way = buffered and request.state == _ACTIVE and not request.delivered
                if on_its_way or is_pending(request):
                    yield address, request

    def confirm(self, address: int, request: Any) -> None:
        if self._objects is not self._copied and self._copied.fields(REQUEST, address) != request:
            raise Untrusted("the requests changed while they were being read")

    def _runs(self) -> Iterator[tuple[int, int]]:
        for start, count in self._blocks():
            for done in range(0, count, _MOST_AT_ONCE):
                yield start + done * self._stride, min(count - done, _MOST_AT_ONCE)

    def _blocks(self) -> list[tuple[int, int]]:
        pool, layout = self._pool, self._objects.layout
        blocks_at = self._address + layout.offset("opal_free_list_t.blocks")
        blocks = self._objects.items(blocks_at, pool.allocated // pool.per_block + 2)
        header = layout.sizes["opal_free_list_item_t"]
        starts = [self._aligned(block + header) for block in blocks.head]
        # A block does not record its length. The first has a length of its own, and the last is
        # cut short if the pool has reached its limit.
        counts = [pool.per_block] * len(starts)
        if len(starts) > 1 and pool.allocated == pool.most:
            counts[0] = self._length(starts[0])
            counts[-1] = pool.allocated - sum(counts[:-1])
        elif starts:
            counts[0] = pool.allocated - sum(counts[1:])
        if blocks.skipped or sum(counts) != pool.allocated or min(counts, default=1) < 1:
            raise Untrusted("a pool of requests is not as large as it says")
        return list(zip(starts, counts))

    def _length(self, start: int) -> int:
        count = 0
        while self._objects.class_pointer(start + count * self._stride) == self._pool.item_class:
            count += 1
        return count

    def _aligned(self, number: int) -> int:
        return int(number + -number % self._pool.alignment)

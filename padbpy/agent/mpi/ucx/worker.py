"""Finding UCX's workers, and in each its tag matcher and its pool of requests."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Callable, NamedTuple

from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import PAGE, Memory, Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.common import MOST_COUNTED, WRITABLE, Untrusted

# A request starts with its status and these flags.
COMPLETED, RELEASED, CALLBACK, OFFLOADED, FRAGMENT, RECEIVE = 1, 2, 0x40, 0x400, 0x8000, 0x20000
BUCKETS = 1024
_PRIME = 1021

Blocks = Sequence[tuple[int, bytes]]  # of the running process, each with its address

_LIBRARY = r"/libucp[-.][^/\n]*so"
_DEVICE = re.compile(r"/dev/(?!shm/|zero|hugepages)|/sys/|anon_inode:")
_POOL_NAME = "ucp_requests"
_ASYNC = 8  # in a worker, what its transports' worker points back to
_HEAD, _TRANSPORTS, _POOL_DATA, _BEFORE_MATCHER = 256, 512, 128, 4096  # how far each is searched
_FEW_LISTS = 2
_TABLE = 8192  # a library with several workers has them in one table
_LARGEST_DATA = 64 << 20
_MOST_COPIED = 5000  # requests. One huge page holds nearly as many.
_LARGEST_REQUEST = 2048
_LARGEST_CHUNK = 1 << 16  # requests
_CACHE_LINE = 64


def bucket_of(word: int) -> int:
    return (word & 0xFFFFFFFF) % _PRIME ^ (word >> 32) % _PRIME


def may_follow(target: Target, address: int) -> bool:
    """Whether a word may point to an object. A device's memory must never be touched."""
    if address & 7 or not 1 << 16 <= address < 1 << 56:
        return False
    mapping = target.maps.at(address)
    if mapping is None:  # the heap may have grown
        return True
    return mapping.permissions.startswith("rw") and not _DEVICE.match(mapping.path)


def aligned(blocks: Blocks, wanted: bytes, into: int = 0) -> Iterator[tuple[int, bytes, int]]:
    """Each word that has these bytes so far into it: its block's address, its block, its offset."""
    for address, block in blocks:
        for match in re.finditer(re.escape(wanted), block):
            if match.start() % 8 == into:
                yield address, block, match.start() - into


class _Shape(NamedTuple):
    """What one build of UCX has where."""

    pool: int  # in a worker: the pool of requests, just after the transports' worker
    back: int  # in the transports' worker
    name: int  # in the pool's data. The list of chunks is two words before it.
    unexpected: int  # in a worker


class Worker:
    """A worker, as `memory` shows it.

    Its tag matcher has a queue of wildcard receives, a table of queues for the other receives, the
    number ever posted, another count, the list of unexpected messages, and a table of those.
    """

    def __init__(
        self, target: Target, library: Module, memory: Memory, address: int, shape: _Shape
    ) -> None:
        self.target = target
        self.library = library
        self.memory = memory
        self.address = address
        self.unexpected = address + shape.unexpected
        self.wildcards = self.unexpected - 48
        self._pool = address + shape.pool
        self._shape = shape
        if not (_points_back(memory, address, shape) and _is_unexpected(memory, self.unexpected)):
            raise Untrusted(f"the UCX worker at {address:#x} is broken")

    def posted(self) -> int:
        return self.memory.pointer(self.unexpected - 16)

    def flags(self, request: int) -> int:
        return self.memory.integer(request + 4, signed=False)

    def request_at(self, handle: int) -> int | None:
        """The start of the request that a handle ends."""
        for start in range(handle - 1 & -_CACHE_LINE, handle - self.size, -_CACHE_LINE):
            if self.owns(start):
                return start
        return None

    def owns(self, request: int) -> bool:
        """Whether it is from the pool, which the word before each request in use names."""
        return self.memory.pointer(request - 8) == self._pool

    def in_use(self, flag: int) -> Iterator[tuple[int, bytes]]:
        """The address and contents of each incomplete request that has one of these flags.

        One burst of traffic leaves a pool too large to copy at every look. Such a pool is searched
        in the running process, so `confirm` each request that is to be listed.
        """
        stride, size, pool = self._stride, self.size, self._pool
        heads = struct.Struct(f"<Q4xI{stride - 16}x").iter_unpack
        for start, count in self._chunks:
            length = (count - 1) * stride + 8 + size
            block = self._read(start, length)
            found = [
                index * stride + 8
                for index, (owner, flags) in enumerate(heads(block.ljust(count * stride, b"\0")))
                if owner == pool and flags & flag and not flags & (COMPLETED | FRAGMENT)
            ]
            # A new chunk is handed out from its end.
            yield from ((start + at, block[at : at + size]) for at in reversed(found))

    def confirm(self, request: int, data: bytes) -> None:
        if self._too_large and self.memory.read(request, len(data)) != data:
            raise Untrusted("they changed while they were being read")

    @cached_property
    def size(self) -> int:
        """Of a request, with the part that belongs to the MPI library."""
        size = self.memory.integer(self._pool_data) - 8
        if not 0 < size <= _LARGEST_REQUEST:
            raise Untrusted(f"UCX's requests claim to have {size} bytes")
        return size

    @cached_property
    def _stride(self) -> int:
        # The size and the alignment come first, as two ints or two longs.
        narrow, wide = self.memory.unpack("<4xIQ", self._pool_data)
        if (alignment := narrow or wide) not in (64, 128, 256):
            raise Untrusted(f"UCX's requests claim to be aligned to {alignment} bytes")
        return int(self.size + 8 + -(self.size + 8) % alignment)

    @cached_property
    def _pool_data(self) -> int:
        return self.memory.pointer(self._pool + 8)

    @cached_property
    def _chunks(self) -> list[tuple[int, int]]:
        """Where each chunk's requests start and how many it has, oldest first."""
        chunks, total = [], 0
        chunk = self.memory.pointer(self._pool_data + self._shape.name - 16)
        while chunk:
            fd, copied = self.target.memory_fd, total <= _MOST_COPIED
            head = self.memory.read(chunk, 20) if copied else read_now(fd, chunk, 20)
            following, start, count = struct.unpack("<QQI", head)
            placed = 0 < start - chunk <= PAGE and (start + 8) % _CACHE_LINE == 0
            if not (placed and 0 < count <= _LARGEST_CHUNK):
                raise Untrusted("UCX's pool of requests is broken")
            if (total := total + count) > MOST_COUNTED:
                raise Untrusted(f"UCX has over {MOST_COUNTED:,} requests, or its pool loops")
            chunks.append((start, count))
            chunk = following
        return chunks[::-1]

    @cached_property
    def _too_large(self) -> bool:
        return sum(count for _, count in self._chunks) > _MOST_COPIED

    def _read(self, address: int, size: int) -> bytes:
        if self._too_large:
            return read_now(self.target.memory_fd, address, size)
        return self.memory.read(address, size)


class WorkerFinder:
    """One for each reader: it keeps what it has learnt of each library.

    A search reads the running process, and only suggests a place. `memory` confirms it.
    """

    def __init__(self) -> None:
        self._shapes: dict[Image, _Shape] = {}  # by UCX's image
        self._places: dict[Image, int | None] = {}  # by the MPI library's

    def workers(
        self, target: Target, owner: Module, memory: Memory, running: Callable[[], bool]
    ) -> list[Worker]:
        """Those that a library's variables point to. Other libraries' workers are left out.

        After a search that finds none, `running` is asked whether MPI is still running. If so,
        no other rank is searched, as all use the same network library.
        """
        library = next(target.modules(_LIBRARY), None)
        if library is None:
            return []
        own = range(
            owner.bias + owner.image.elf.header.start, owner.bias + owner.image.elf.header.end
        )
        if owner.image not in self._places:
            place = self._first(target, library, _pointers(target, _variables(owner), own))
            if place is None and not running():
                return []
            self._places[owner.image] = place and place - owner.bias
        if (place := self._places[owner.image]) is None:
            return []
        return self.among(target, range(owner.bias + place, own.stop)[:_TABLE], memory)

    def among(self, target: Target, variables: range, memory: Memory) -> list[Worker]:
        """Those that some of the words in a short span point to."""
        library = next(target.modules(_LIBRARY), None)
        if library is None:
            return []
        pointers = list(_pointers(target, [variables], variables))
        if library.image not in self._shapes and self._first(target, library, pointers) is None:
            return []
        shape, now = self._shapes[library.image], _Running(target)
        places = []
        for place, address in pointers:
            with suppress(Unreadable):
                if _points_back(now, address, shape):
                    places.append(place)
        return [Worker(target, library, memory, memory.pointer(at), shape) for at in places]

    def _first(
        self, target: Target, library: Module, pointers: Iterable[tuple[int, int]]
    ) -> int | None:
        for place, address in pointers:
            if shape := _shape_of(target, address):
                self._shapes[library.image] = shape
                return place
        return None


class _Running(Memory):
    """The running process, for following words that may not be pointers."""

    def __init__(self, target: Target) -> None:
        super().__init__(target.memory_fd)
        self._target = target

    def read(self, address: int, size: int) -> bytes:
        if not may_follow(self._target, address & ~7):
            raise Unreadable(f"{address:#x} is no address of an object")
        return read_now(self._fd, address, size)


def _variables(module: Module) -> Iterator[range]:
    for segment in module.image.elf.header.loads:
        if segment.flags & WRITABLE and segment.memory_size <= _LARGEST_DATA:
            start = module.bias + segment.address
            yield range(start & ~7, start + segment.memory_size)


def _pointers(target: Target, spans: Iterable[range], own: range) -> Iterator[tuple[int, int]]:
    """The place and value of each word that may point to the heap, outside `own`, each once."""
    nothing, seen = bytes(PAGE), {0}
    for span in spans:
        data = read_now(target.memory_fd, span.start, len(span) & ~7)
        for page in range(0, len(data), PAGE):
            if data.startswith(nothing, page):
                continue
            for index, word in enumerate(memoryview(data)[page : page + PAGE].cast("Q")):
                if word not in seen:
                    seen.add(word)
                    if word not in own and may_follow(target, word):
                        yield span.start + page + 8 * index, word


def _shape_of(target: Target, address: int) -> _Shape | None:
    now, back = _Running(target), struct.pack("<Q", address + _ASYNC)
    with suppress(Unreadable):
        words = now.unpack(f"<{_BEFORE_MATCHER // 8}Q", address)
        # A worker has many empty lists, and each points to itself. This is quick to see.
        if sum(word == address + 8 * index for index, word in enumerate(words)) < _FEW_LISTS:
            return None
        for index, word in enumerate(words[: _HEAD // 8]):
            with suppress(Unreadable):
                if word and (at := now.read(word, _TRANSPORTS).find(back)) >= 0:
                    pool = 8 * index + 8
                    name = _name_in(now, now.pointer(address + pool + 8))
                    if name is not None:
                        return _Shape(pool, at, name, _unexpected_in(now, address))
    return None


def _name_in(now: Memory, data: int) -> int | None:
    for at in range(0, _POOL_DATA, 8):
        with suppress(Unreadable):
            if now.string(now.pointer(data + at), 16) == _POOL_NAME:
                return at
    return None


def _unexpected_in(now: Memory, worker: int) -> int:
    for at in range(_HEAD, _BEFORE_MATCHER, 8):
        with suppress(Unreadable):
            if _is_unexpected(now, worker + at):
                return at
    raise Untrusted("no tag matcher was found in this build of UCX")


def _points_back(memory: Memory, worker: int, shape: _Shape) -> bool:
    transports = memory.pointer(worker + shape.pool - 8)
    return memory.pointer(transports + shape.back) == worker + _ASYNC


def _is_unexpected(memory: Memory, head: int) -> bool:
    """Any list looks like any other, but this one is followed by a table of more lists."""
    table = memory.pointer(head + 16)
    lists = (head, table, table + 16 * (BUCKETS - 1))
    return all(memory.pointer(memory.pointer(at + 8)) == at for at in lists)

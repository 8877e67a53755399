"""The builds of MPICH that padbpy knows, their global variables, and their pools of objects.

Packaged builds ship no types, so variables are found by their contents, once for each library.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import compress
from typing import Callable, NamedTuple

from padbpy.agent.capture.images import Module
from padbpy.agent.capture.memory import PAGE, Memory, Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.common import WRITABLE, Untrusted, version_in
from padbpy.agent.mpi.ucx import Worker, WorkerFinder

COMM, DATATYPE, REQUEST = 1, 3, 11  # the kinds of object
WORLD, SELF = 0x44000000, 0x44000001
_PT_GNU_RELRO = 0x6474E552
_LARGEST_DATA = 64 << 20

_NOT_RUNNING = (
    "the process has no MPI_COMM_WORLD: it has not finished MPI_Init, has begun MPI_Finalize,"
    " or uses only sessions"
)


class Layout(NamedTuple):
    """Where one build keeps its fields.

    A build is recognised by its version together with the sizes of its objects, which the library
    records in its pools and which change with nearly every option of `configure`.
    """

    major: int
    version: bytes  # a regular expression
    comm_size: int
    request_size: int
    datatype_size: int
    # MPIR_Object_alloc_t
    pool_size: int
    pool: str  # blocks, their number, objects, free objects, kind, size, first block, its length
    pool_kind: int
    # MPIR_Process, counted from its pointer to MPI_COMM_WORLD
    process_state: int
    process_tag_limit: int
    # MPIR_Comm
    comm_name: int
    # MPIR_Request
    request_comm: int
    request_started: int  # in a persistent request, the ordinary one that it has started
    collective_kind: int
    request_next: int
    request_device: int  # a union of what each transport keeps
    # MPIDI_av_table_t, which holds each world rank's UCX endpoints
    table_size: int
    table_entries: int
    table_entry_size: int
    # MPIDI_global's count of freed requests, from its avt_mgr. MPICH 5 keeps no such count.
    freed_requests: int | None


LAYOUTS = (
    Layout(  # ch4:ucx with no shared-memory layer of its own, as Debian 12 builds it
        major=4,
        version=rb"4\.0\.2",
        comm_size=872,
        request_size=272,
        datatype_size=280,
        pool_size=136,
        pool="<16xQiiiii4xQi",
        pool_kind=36,
        process_state=-64,
        process_tag_limit=48,
        comm_name=116,
        request_comm=40,
        request_started=72,
        collective_kind=10,
        request_next=160,
        request_device=176,
        table_size=8,
        table_entries=16,
        table_entry_size=16,
        freed_requests=616,
    ),
    Layout(  # ch4:ucx,ofi, as on PyPI and conda-forge
        major=5,
        version=rb"5\.0\.[0-2]",
        comm_size=1832,
        request_size=520,
        datatype_size=280,
        pool_size=128,
        pool="<16xQi4xiiiiQi",
        pool_kind=40,
        process_state=-72,
        process_tag_limit=40,
        comm_name=200,
        request_comm=32,
        request_started=64,
        collective_kind=11,
        request_next=152,
        request_device=256,
        table_size=0,
        table_entries=8,
        table_entry_size=32784,
        freed_requests=None,
    ),
)


class Library:
    """What holds for every process that has loaded one file."""

    def __init__(self, layout: Layout, version: str) -> None:
        self.layout = layout
        self.name = f"MPICH {version}"
        self.places: dict[str, int] = {}  # as linked

    @classmethod
    def recognise(cls, module: Module) -> Library | None:
        # The pool of communicators is initialised in the file, so this works before MPI_Init.
        elf = module.image.elf
        writable = [s for s in elf.header.loads if s.flags & WRITABLE]
        data = b"".join(elf.read(s.offset, s.file_size) for s in writable)
        for layout in LAYOUTS:
            if struct.pack("<ii", COMM, layout.comm_size) in data and (
                version := version_in(elf, layout.version)
            ):
                return cls(layout, version)
        return None


class Globals:
    """The variables of one process. A search only suggests a place: `memory` confirms it."""

    def __init__(self, library: Library, module: Module, fd: int, memory: Memory) -> None:
        self.layout = library.layout
        self.memory = memory
        self.fd = fd
        self._library = library
        self._module = module
        process = self._find("process", self._processes(), self._is_process)
        if process is None:
            raise Untrusted(_NOT_RUNNING)
        self.world = memory.pointer(process)
        self.rank, self.size, self.nodes = memory.unpack(
            "<12xii8xi", process + self.layout.process_state
        )
        self.tag_limit = memory.integer(process + self.layout.process_tag_limit)
        if not (0 <= self.rank < self.size and 0 < self.nodes <= self.size):
            raise Untrusted("MPICH's own state is not one that it can have")

    def pool(self, kind: int, size: int) -> int:
        """The address of the first pool of a kind of object."""
        candidates = (at - self.layout.pool_kind for at in self._search("<ii", kind, size))

        def fits(memory: Memory, address: int) -> bool:
            *_, found_kind, found_size, first, length = memory.unpack(self.layout.pool, address)
            inside = 0 <= first - self._module.bias < self._module.image.elf.header.end
            # MPICH 5 has no static block of datatypes.
            static = first and inside if length else kind == DATATYPE and not first
            return bool((found_kind, found_size) == (kind, size) and static)

        address = self._find(f"pool {kind}", candidates, fits)
        if address is None:
            raise Untrusted(f"the library has no pool of {size}-byte objects, as its layout has")
        return address

    def address_manager(self) -> int:
        """MPIDI_global.avt_mgr."""
        candidates = (
            address
            for address, (counts, free, first, tables) in self._words()
            if 0 < counts >> 32 <= counts & 0xFFFFFFFF < 1 << 16 > free and first and tables
        )

        def fits(memory: Memory, address: int) -> bool:
            first, tables = memory.unpack("<16xQQ", address)
            size = memory.integer(first + self.layout.table_size)
            return bool(memory.pointer(tables) == first and size == self.size)

        if (address := self._find("addresses", candidates, fits)) is None:
            raise Untrusted("MPICH's table of addresses was not found")
        return address

    def ucx_workers(self, finder: WorkerFinder, target: Target) -> list[Worker]:
        # A process that ended or began MPI_Finalize during the search says nothing of others.
        process = self._module.bias + self._library.places["process"]
        running = partial(self._is_process, Memory(self.fd), process)
        return finder.workers(target, self._module, self.memory, running)

    def _processes(self) -> Iterator[int]:
        for world in self._search("<I", WORLD):
            yield from self._search("<QQ", world, world + self.layout.comm_size)

    def _is_process(self, memory: Memory, address: int) -> bool:
        world, own = memory.unpack("<QQ", address)
        return (
            memory.integer(address + self.layout.process_state) == 2  # initialised
            and (memory.integer(world), memory.integer(own)) == (WORLD, SELF)
            and min(memory.integer(world + 4), memory.integer(own + 4)) > 0  # references
        )

    def _find(
        self, name: str, candidates: Iterator[int], fits: Callable[[Memory, int], bool]
    ) -> int | None:
        """`candidates` is lazy, so nothing is searched once the library's place is known."""

        def holds(memory: Memory, address: int) -> bool:
            with suppress(Unreadable):
                return fits(memory, address)
            return False

        places, bias = self._library.places, self._module.bias
        if name not in places:
            running = Memory(self.fd)
            found = [address for address in candidates if holds(running, address)]
            if len(found) != 1:
                return None
            places[name] = found[0] - bias
        return places[name] + bias if holds(self.memory, places[name] + bias) else None

    @cached_property
    def _segments(self) -> list[tuple[int, bytes]]:
        """What the library can write, which leaves out its many relocated constants."""
        header, bias = self._module.image.elf.header, self._module.bias
        constants = [s for s in header.segments if s.type == _PT_GNU_RELRO]
        found = []
        for segment in header.loads:
            start, end = segment.address, segment.address + segment.memory_size
            start += sum(s.memory_size for s in constants if s.address == start)
            if segment.flags & WRITABLE and 8 <= end - start <= _LARGEST_DATA:
                start = (bias + start) & ~7
                found.append((start, read_now(self.fd, start, (bias + end - start) & ~7)))
        return found

    def _search(self, pattern: str, *values: int) -> Iterator[int]:
        wanted = re.escape(struct.pack(pattern, *values))
        for start, data in self._segments:
            yield from (start + m.start() for m in re.finditer(wanted, data) if not m.start() % 4)

    def _words(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each word that is not zero, with the three after it. Most pages are all zero."""
        nothing = bytes(PAGE)
        for start, data in self._segments:
            for page in range(0, len(data), PAGE):
                if not data.startswith(nothing, page):
                    words = memoryview(data)[page : page + PAGE + 24].cast("Q").tolist()
                    addresses = range(start + page, start + page + PAGE, 8)
                    runs = zip(words, words[1:], words[2:], words[3:])
                    yield from compress(zip(addresses, runs), words)


_DIRECT, _INDIRECT = 2, 3  # the top two bits of a handle
_MOST_BLOCKS = 8192
_HEAD = struct.Struct("<IiQ")  # handle, references, and in a free object the next free one


class Pool:
    """The objects of one kind: a static block, and more blocks as they were needed."""

    def __init__(self, state: Globals, kind: int, size: int, address: int = 0) -> None:
        """With no `address`, it is the first pool of that kind."""
        memory, layout = state.memory, state.layout
        address = address or state.pool(kind, size)
        self._memory, self._fd = memory, state.fd
        self._kind = kind
        self._size = size
        table, blocks, objects, free, *identity, first, length = memory.unpack(layout.pool, address)
        self.used: int = objects - free
        each, rest = divmod(objects - length, blocks) if blocks > 0 else (0, 0)
        if objects and (identity != [kind, size] or rest or not 0 <= blocks <= _MOST_BLOCKS):
            raise Untrusted(f"the pool at {address:#x} is not as its layout has it")
        if not (0 <= free <= objects and 0 <= each <= 4096 and 0 <= length <= 4096):
            raise Untrusted(f"the pool at {address:#x} has {free} of {objects} objects free")
        starts = memory.unpack(f"<{blocks}Q", table) if objects and blocks else ()
        self._blocks: list[tuple[int, int]] = [(first, length), *((at, each) for at in starts)]

    def at(self, handle: int) -> int | None:
        """The address of the live object that has a handle."""
        if handle >> 30 == _DIRECT:
            block, index = 0, handle & 0x3FFFFFF
        elif handle >> 30 == _INDIRECT:
            block, index = 1 + (handle >> 12 & 0x3FFF), handle & 0xFFF
        else:
            return None
        if block >= len(self._blocks) or index >= self._blocks[block][1]:
            return None
        address = self._blocks[block][0] + index * self._size
        found, references, link = _HEAD.unpack(self._memory.read(address, _HEAD.size))
        return address if found == handle and references > 0 and not self.holds(link) else None

    def holds(self, address: int) -> bool:
        return not address & 7 and any(
            0 <= address - start < length * self._size and not (address - start) % self._size
            for start, length in self._blocks
        )

    def live(
        self, most: int, counted: Callable[[bytes], bool] | None = None
    ) -> Iterator[tuple[int, bytes, bool]]:
        """The address and contents of each object in use, and whether it came from the memory.

        Slots after the first `most` are read from the running process instead, and a block of them
        is left out if `counted` has dealt with it as a whole. The pool counts its objects, so the
        search ends at the last and knows if it has missed one.
        """
        wanted, size = self.used, self._size
        for start, length in self._blocks:
            block = b""
            if counted and most < 0 and wanted >= length:
                block = read_now(self._fd, start, length * size)
                if counted(block):
                    wanted -= length
                    continue
            for offset in range(0, length * size, size):
                if not wanted:
                    return
                if (most := most - 1) >= 0:
                    data = self._memory.read(start + offset, size)
                else:
                    block = block or read_now(self._fd, start, length * size)
                    data = block[offset : offset + size]
                handle, references, link = _HEAD.unpack_from(data)
                if handle >> 26 & 15 != self._kind:
                    raise Untrusted(f"the object at {start + offset:#x} is in the wrong pool")
                # MPICH 5 frees a node's communicator with its one reference still counted.
                if references > 0 and (link & 7 or not self.holds(link)):
                    wanted -= 1
                    yield start + offset, data, most >= 0
        if wanted:
            raise Untrusted("a pool is not as full as it says")

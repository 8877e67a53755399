"""From a call's raw arguments to its communicator, world ranks, tag and size."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Callable, NamedTuple

from padbpy.agent.capture.images import Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.calls.arguments import Arguments
from padbpy.agent.mpi.calls.entry import Entry
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.agent.stacks.unwind import Step
from padbpy.model.queues import Communicator, Direction, MpiCall, Wildcard
from padbpy.model.ranges import spans
from padbpy.runtimes.mpi_calls import SIGNATURES

_ANY_TAG = -1
_MOST_REQUESTS = 4096


class Dialect(NamedTuple):
    """The constants and handles of one family of MPI libraries."""

    marks: tuple[str, ...]  # symbols, any of which shows that a library is of the family
    handle_size: int
    any_source: int
    root: int  # MPI_ROOT: this process, in a collective on an inter-communicator
    world: int | None  # MPI_COMM_WORLD, where that is a constant
    # An object starts with its handle, and the entry functions pass on its address instead.
    objects_hold_handles: bool
    # From the running process and its copy, the bytes in a datatype.
    type_size: Callable[[int, Memory, Memory], int | None]


def _open_mpi_type_size(handle: int, running: Memory, copy: Memory) -> int | None:
    # An opal_datatype_t starts with its class, a count, flags and size. A debug build's does not.
    layout, predefined = "<Q8xH6xQ", 2
    cls, flags, size = running.unpack(layout, handle)
    if not flags & predefined:  # so it may have been freed since the look
        cls, flags, size = copy.unpack(layout, handle)
    name = running.string(running.pointer(cls), 32)
    return size if name in ("opal_datatype_t", "ompi_datatype_t") else None


def _mpich_type_size(handle: int, running: Memory, copy: Memory) -> int | None:
    # The handle of a basic type holds its size.
    return (handle >> 8 & 0xFF or None) if handle >> 24 == 0x4C else None


_DIALECTS = (
    Dialect(("ompi_mpi_comm_world",), 8, -1, -4, None, False, _open_mpi_type_size),
    Dialect(("MPIR_Dup_fn", "MPII_Version_string"), 4, -2, -3, 0x44000000, True, _mpich_type_size),
)


def dialect_of(modules: Iterable[Module]) -> Dialect | None:
    for module in modules:
        # MPI 5's standard ABI has other constants, whichever library is behind it.
        if "mpi_abi" in module.image.name:
            return None
        for dialect in _DIALECTS:
            if any(map(module.symbol, dialect.marks)):
                return dialect
    return None


class Details:
    """Describes the call that `entries` show, from a copy of the process."""

    def __init__(
        self,
        target: Target,
        steps: Sequence[Step],
        entries: list[Entry],
        memory: Memory,
        readers: QueueReaders,
        dialect: Dialect,
    ) -> None:
        self._target = target
        self._memory = memory
        self._readers = readers
        self._dialect = dialect
        self._name = entries[0].function.name
        self._roles = SIGNATURES[self._name]
        self._layers = [
            (entry.function.binding, Arguments(target, steps, memory, entry.level, entry.start))
            for entry in reversed(entries)
        ]

    def call(self) -> MpiCall:
        if "request" in self._roles:
            return self._awaited()
        comm, sending = self._communicator, "dest" in self._roles
        direction: Direction | None = "receive" if "source" in self._roles else None
        tag = self._integer("tag")
        return MpiCall(
            self._name,
            comm.name if comm else None,
            self._world_rank(self._integer("dest")) if sending else self._source(),
            "any" if tag == _ANY_TAG and direction else _natural(tag),
            self._root(),
            self._bytes(),
            comm.id if comm else None,
            "send" if sending else direction,
            self._world_rank(self._integer("send_peer")),
            _natural(self._integer("send_tag")),
        )

    def _awaited(self) -> MpiCall:
        """A Wait or Test is described by its request, if just one of them is not complete."""
        call, size = MpiCall.named(self._name), self._dialect.handle_size
        array = self._raw("request", 8)
        length = self._integer("length") if "length" in self._roles else 1
        if not (array and length and 0 < length <= _MOST_REQUESTS):
            return call
        with suppress(Unreadable):
            handles = self._memory.unpack(f"<{length}{'Q' if size == 8 else 'I'}", array)
            if awaited := self._readers.awaited(self._target, self._memory, handles):
                direction, message = awaited
                return replace(
                    call,
                    communicator=message.communicator,
                    communicator_id=message.communicator_id,
                    peer=message.peer,
                    tag=message.tag,
                    bytes=message.bytes,
                    direction=direction,
                )
        return call

    @cached_property
    def _handle(self) -> int | None:
        handle = self._raw("comm", self._dialect.handle_size)
        binding, arguments = self._layers[0]
        wanted = handle is None and "comm" in self._roles and binding in ("c", "large")
        if wanted and self._dialect.objects_hold_handles:
            with suppress(Unreadable):
                address = arguments.passed_on(self._roles["comm"])
                mapping = self._target.maps.at(address or 0)
                # A shared mapping may be a device's, which must not be touched.
                if address and mapping and mapping.permissions == "rw-p":
                    return self._memory.integer(address, signed=False)
        return handle

    @cached_property
    def _communicator(self) -> Communicator | None:
        if self._handle is None:
            return None
        return self._readers.communicator(self._target, self._memory, self._handle)

    def _source(self) -> int | Wildcard | None:
        source = self._integer("source")
        return "any" if source == self._dialect.any_source else self._world_rank(source)

    def _root(self) -> int | None:
        root, comm = self._integer("root"), self._communicator
        if root == self._dialect.root and comm and comm.remote_members and comm.rank is not None:
            return member(comm.members, comm.rank)
        return self._world_rank(root)

    def _world_rank(self, rank: int | None) -> int | None:
        comm = self._communicator
        if rank is None or rank < 0 or comm is None:
            return None
        if self._handle == self._dialect.world and comm.members is None:
            return rank
        return None if comm.foreign else member(comm.remote_members or comm.members, rank)

    def _bytes(self) -> int | None:
        large = any(binding == "large" for binding, _ in self._layers)
        count = self._raw("count", 8) if large else _natural(self._integer("count"))
        handle = self._raw("type", self._dialect.handle_size) if count else None
        if not (count and handle):
            return 0 if count == 0 else None
        with suppress(Unreadable):
            size = self._dialect.type_size(handle, self._target.memory(), self._memory)
            return None if size is None else count * size
        return None

    def _integer(self, role: str) -> int | None:
        value = self._raw(role, 4)
        if value is None and role in self._roles:
            value = self._by_reference(role)
        return None if value is None else (value ^ 1 << 31) - (1 << 31)

    def _raw(self, role: str, width: int) -> int | None:
        """An argument of the C function."""
        binding, arguments = self._layers[0]
        if role in self._roles and binding in ("c", "large"):
            with suppress(Unreadable):
                return arguments.get(self._roles[role], width)
        return None

    def _by_reference(self, role: str) -> int | None:
        """An integer argument of a Fortran binding, which may not change during the call."""
        for binding, arguments in self._layers:
            # mpi_f08 takes counts of either size under names that are not told apart here.
            if binding == "fortran" or (binding == "f08" and role != "count"):
                with suppress(Unreadable):
                    if address := arguments.get(self._roles[role], 8):
                        mapping = self._target.maps.at(address)
                        constant = mapping and mapping.permissions.startswith("r-")
                        memory = self._target.memory() if constant else self._memory
                        return memory.integer(address, signed=False)
        return None


def member(members: str | None, rank: int) -> int | None:
    """The world rank at a place in `Communicator.members`, which is not spelt out: it is long."""
    for span in spans(members or ""):
        if rank < len(span):
            return span[rank]
        rank -= len(span)
    return None


def _natural(value: int | None) -> int | None:
    return value if value is not None and value >= 0 else None

"""A call's communicator, world ranks, tag and size, from its arguments on a copied stack."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Callable, NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.arch.interface import Site, Value
from padbpy.agent.capture import code
from padbpy.agent.capture.images import Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.calls import Entry, called
from padbpy.agent.mpi.mpich.library import predefined_size
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.agent.mpi.waits import LARGEST_FRAMES, Frames
from padbpy.agent.stacks.unwind import Step
from padbpy.model.queues import Communicator, Direction, MpiCall, Wildcard
from padbpy.model.ranges import spans
from padbpy.runtimes.mpi import QUEUE_OF, SIGNATURES

_MOST_FRAMES = 4  # frames through which an argument is followed, inwards or outwards
_MOST_HOPS = 2  # tail calls from one image to another, in a row
_MOST_REQUESTS = 4096
_ANY_TAG = -1


class _Arguments:
    """`start` is the address by which the function at `level` of the steps was entered."""

    def __init__(
        self, target: Target, steps: Sequence[Step], memory: Memory, level: int, start: int
    ) -> None:
        self._target = target
        self._steps = steps
        self._memory = memory
        self._level = level
        self._start = start
        assert NATIVE  # or there would be no steps
        self._sp = NATIVE.sp

    def get(self, position: int, width: int) -> int | None:
        """The low `width` bytes of an argument, unsigned."""
        wanted = Value("argument", position, width)
        value = self._within(self._level, self._start, wanted, _MOST_FRAMES)
        if value is None:
            return self._from_caller(self._level, self._start, wanted, _MOST_FRAMES)
        return value

    def passed_on(self, position: int) -> int | None:
        """The pointer that stands for an argument in a call that passes the others straight on."""
        site = self._site(self._level, self._start)
        value = site.arguments.get(position) if site else None
        if site is None or (value and value.width < 8):
            return None
        straight = (held[:2] == ("argument", index) for index, held in site.arguments.items())
        if position and not any(straight):
            return None
        found = self._preserved(self._level, site, value) if value else None
        if found is None:
            return self._inward(self._level, site, [position], 8, _MOST_FRAMES)
        return found

    def _within(self, level: int, start: int, wanted: Value, frames_left: int) -> int | None:
        copies = set()
        for site, positions in self._ways(level, start, {wanted.what}, wanted.width, _MOST_HOPS):
            values = (Value("argument", position, wanted.width) for position in positions)
            found = (self._at_site(level, site, value, frames_left) for value in values if site)
            copies.add(_first_known(found))
        return copies.pop() if len(copies) == 1 else None

    def _ways(
        self, level: int, start: int, positions: set[int], width: int, hops: int
    ) -> Iterator[tuple[Site | None, set[int]]]:
        """Each way from `start` to a step's call, and which arguments hold the value by then.

        Any of them may be the one that was taken. None is one that cannot be followed.
        """
        module = self._target.module_at(start)
        flow = code.flow_from(module, start) if module else None
        if site := self._site(level, start):
            yield site, positions
        elif not (module and flow and (hops or not flow.tail_calls)):
            yield None, positions
        else:
            for jump in flow.tail_calls:
                onward = code.through_got(self._target, module, jump.callee)
                if onward is None:
                    yield None, positions
                elif not code.is_unbound(self._target, onward):
                    moved = {
                        index
                        for index, held in jump.arguments.items()
                        if held.kind == "argument"
                        and held.what in positions
                        and held.width >= width
                    }
                    yield from self._ways(level, onward, moved, width, hops - 1)

    def _at_site(self, level: int, site: Site, wanted: Value, frames_left: int) -> int | None:
        value = self._preserved(level, site, wanted)
        if value is not None:
            return value
        passed = [index for index, held in site.arguments.items() if _holds(held, wanted)]
        return self._inward(level, site, passed, wanted.width, frames_left)

    def _inward(
        self, level: int, site: Site, positions: list[int], width: int, frames_left: int
    ) -> int | None:
        if not (positions and frames_left and site.callee and level > 1):
            return None
        inner = code.past_stubs(self._target, self._static(level, site, site.callee))
        if inner is None:
            return None
        values = (Value("argument", position, width) for position in positions)
        found = (self._within(level - 1, inner, value, frames_left - 1) for value in values)
        return _first_known(found)

    def _from_caller(self, inner: int, start: int, wanted: Value, frames_left: int) -> int | None:
        # If the caller called something else, that made a tail call with arguments of its own.
        if called(self._target, self._steps, inner) != start:
            return None
        level, width = inner + 1, wanted.width
        step = self._steps[level]
        bounds = step.image and code.code_of(step.image).bounds(step.address)
        if not bounds:
            return None
        site = self._site(level, bounds.start + step.bias)
        value = site.arguments.get(wanted.what) if site else None
        if not (site and value) or value.width < width:
            return None
        found: int | None
        if value.kind == "stack":
            found = self._cfa(level) + value.what
        elif value.kind in ("number", "image") or self._is_constant(level, site, value):
            found = self._static(level, site, value)
        else:
            value = value._replace(width=width)
            found = self._preserved(level, site, value)
            if found is None and value.kind == "argument" and frames_left:
                found = self._from_caller(level, bounds.start + step.bias, value, frames_left - 1)
        return None if found is None else found % (1 << 8 * width)

    def _site(self, level: int, start: int) -> Site | None:
        """The call that a step is making, if it is reached from `start`."""
        steps = self._steps
        if not 0 < level < len(steps) - 1 or steps[level - 1].signal:
            return None
        step, module = steps[level], self._target.module_at(start)
        if module is None or module.image is not step.image:
            return None
        flow = code.flow_from(module, start)
        site = flow.sites.get(step.pc - step.bias) if flow else None
        # A function's cold part has an unwind record of its own, but is entered with a frame up.
        actual = step.registers[self._sp] - self._cfa(level)
        return site if site and site.sp in (None, actual) else None

    def _preserved(self, level: int, site: Site, wanted: Value) -> int | None:
        copies = {copy % (1 << 8 * wanted.width) for copy in self._copies(level, site, wanted)}
        return copies.pop() if len(copies) == 1 else None

    def _copies(self, level: int, site: Site, wanted: Value) -> Iterator[int]:
        registers = self._steps[level].registers
        for place, value in site.preserved.items():
            if not _holds(value, wanted):
                continue
            if isinstance(place, int):
                yield self._memory.integer(self._cfa(level) + place, wanted.width, signed=False)
            elif place in registers:
                yield registers[place]

    def _cfa(self, level: int) -> int:
        return self._steps[level + 1].registers[self._sp]

    def _is_constant(self, level: int, site: Site, value: Value) -> bool:
        """Whether it was loaded from what cannot have changed since, such as the GOT."""
        if value.kind != "loaded" or value.what[1].kind not in ("image", "number"):
            return False
        address = self._static(level, site, value.what[1]) or 0
        return self._target.maps.permissions(address).startswith("r-")

    def _static(self, level: int, site: Site, value: Value) -> int | None:
        """A constant, or an entry in a table of functions, such as a communicator has."""
        if value.kind == "number":
            return int(value.what)
        if value.kind == "image":
            return int(value.what + self._steps[level].bias)
        if value.kind != "loaded":
            return self._preserved(level, site, value)
        _, base, offset = value.what
        address = self._static(level, site, base)
        return None if address is None else code.read_pointer(self._target, address + offset)


def _holds(value: Value, wanted: Value) -> bool:
    return value[:2] == wanted[:2] and value.width >= wanted.width


def _first_known(values: Iterable[int | None]) -> int | None:
    return next((value for value in values if value is not None), None)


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
    return predefined_size(handle) or None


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
        self._steps = steps
        self._level = entries[0].level
        self._name = entries[0].function.name
        self._roles = SIGNATURES[self._name]
        self._layers = [
            (entry.function.binding, _Arguments(target, steps, memory, entry.level, entry.start))
            for entry in reversed(entries)
        ]

    def call(self) -> MpiCall:
        if "request" in self._roles:
            return self._awaited()
        call = self._by_arguments()
        lacking = None in (call.communicator, call.peer, call.tag)
        return self._by_stack(call) if lacking and self._name in QUEUE_OF else call

    def requests(self) -> tuple[int, ...]:
        """The handles that a Wait or Test was given, or none if they are unknown."""
        size, array = self._dialect.handle_size, self._raw("request", 8)
        length = self._integer("length") if "length" in self._roles else 1
        if array and length and 0 < length <= _MOST_REQUESTS:
            with suppress(Unreadable):
                return self._memory.unpack(f"<{length}{'Q' if size == 8 else 'I'}", array)
        return ()

    def _by_stack(self, call: MpiCall) -> MpiCall:
        """Fills in what the arguments lack, from a request among the call's own frames."""
        assert NATIVE
        if self._level + 1 >= len(self._steps):
            return call
        low, high = (self._steps[at].registers[NATIVE.sp] for at in (0, self._level + 1))
        if not 0 < high - low <= LARGEST_FRAMES:
            return call
        awaited = self._readers.awaited(self._target, self._memory, Frames(low & ~7, high))
        if awaited is None or awaited.direction != call.direction:
            return call
        found = asdict(awaited.message)
        return replace(call, **{name: found[name] for name in found if getattr(call, name) is None})

    def _by_arguments(self) -> MpiCall:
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
        call, handles = MpiCall.named(self._name), self.requests()
        if handles and (awaited := self._readers.awaited(self._target, self._memory, handles)):
            return replace(call, direction=awaited.direction, **asdict(awaited.message))
        return call

    @cached_property
    def _handle(self) -> int | None:
        handle = self._object("comm")
        binding, arguments = self._layers[0]
        wanted = handle is None and "comm" in self._roles and binding in ("c", "large")
        if wanted and self._dialect.objects_hold_handles:
            with suppress(Unreadable):
                address = arguments.passed_on(self._roles["comm"])
                # A shared mapping may be a device's, which must not be touched.
                if address and self._target.maps.permissions(address) == "rw-p":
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
        comm, whose = self._communicator, ""
        if "root_count" in self._roles:
            root = self._integer("root")
            if root is None or comm is None or comm.rank is None or comm.remote_members:
                return None
            whose = "root_" * (root == comm.rank)
        count = self._raw(f"{whose}count", 8) if large else _natural(self._integer(f"{whose}count"))
        handle = self._object(f"{whose}type") if count else None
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

    def _object(self, role: str) -> int | None:
        """A handle. One that is an int in C is the same in Fortran."""
        handle = self._raw(role, self._dialect.handle_size)
        if handle is None and role in self._roles and self._dialect.handle_size == 4:
            return self._by_reference(role)
        return handle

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
            if binding == "fortran" or (binding == "f08" and not role.endswith("count")):
                with suppress(Unreadable):
                    if address := arguments.get(self._roles[role], 8):
                        constant = self._target.maps.permissions(address).startswith("r-")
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

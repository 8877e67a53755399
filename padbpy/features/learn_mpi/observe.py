"""Copying the requests that known operations leave."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import field
from operator import ne
from typing import NamedTuple

from padbpy.agent.capture.memory import PAGE, Memory, Unreadable
from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.mpich import pools
from padbpy.agent.mpi.mpich.communicators import Comm, World, address_of
from padbpy.agent.mpi.mpich.layouts import AddressLayout, PoolLayout
from padbpy.agent.mpi.mpich.library import DATATYPE, REQUEST, Globals
from padbpy.agent.mpi.mpich.pools import Pool
from padbpy.agent.mpi.mpich.queues import ANY_SOURCE, ANY_TAG
from padbpy.agent.mpi.mpich.ucx import open_ucx
from padbpy.agent.mpi.mpich.vendors import Build
from padbpy.agent.mpi.ucx import Send
from padbpy.features.learn_mpi.probe import (
    BRIDGE,
    COMMUNICATORS,
    COPY,
    HALF,
    INT,
    LARGE,
    RANKS,
    REVERSED,
    SELF,
    SHORTS,
    SHUFFLED,
    SINGLE,
    TYPE_SIZES,
    VECTOR,
    WORLD,
    NotLearnt,
    Operation,
    Probe,
)
from padbpy.lazy import dataclass

AROUND_PROCESS = range(-256, 8192)  # what is copied of MPIR_Process, from its pointer to the world
_MOST_SLOTS, _POINTED_TO, _LARGEST_ENTRY, _LONGEST_HEAD = 512, 512, 1 << 16, 64

# No two fields agree in all of these, and no message matches another's receive. None on the bridge
# is large or synchronous, which some builds get wrong.
_POSTED = (
    Operation(REVERSED, 1, 20011, 85, INT),
    Operation(WORLD, 3, 301, 7, VECTOR),
    Operation(WORLD, 2, 302, LARGE),
    Operation(BRIDGE, 1, 4097, 55),
    Operation(SHUFFLED, 2, 9, 0),
    Operation(COPY, 1, 32000, 19, SHORTS),
    Operation(COPY, ANY_SOURCE, 77, 11, INT),
    Operation(SHUFFLED, ANY_SOURCE, 78, 2, VECTOR),
    Operation(HALF, 2, ANY_TAG, 23, SHORTS),
    Operation(SELF, 0, 611, 5, INT),
    Operation(SINGLE, 0, 612, 9, VECTOR),
    Operation(SINGLE, 0, 613, 13),
)
_ARRIVED = (
    ("isend", Operation(REVERSED, 2, 1201, 87, INT)),
    ("issend", Operation(REVERSED, 3, 21202, 3, VECTOR)),
    ("isend", Operation(WORLD, 1, 1203, 0)),
    ("isend", Operation(BRIDGE, 3, 1204, 57)),
    ("isend", Operation(SHUFFLED, 3, 1205, LARGE)),
    ("issend", Operation(SHUFFLED, 2, 5, 41)),
    ("isend", Operation(COPY, 3, 1206, 6, SHORTS)),
)
_SENT = (
    Operation(REVERSED, 1, 2301, 89, INT),
    Operation(WORLD, 2, 22302, LARGE),
    Operation(HALF, 2, 3, 2, VECTOR),
    Operation(SHUFFLED, 2, 2304, 0),
    Operation(COPY, 3, 2305, 17, SHORTS),
    Operation(SELF, 0, 2306, 6, INT),
    Operation(SINGLE, 0, 2307, 4, VECTOR),
    Operation(SINGLE, 0, 2308, 21),
)


@dataclass
class Sample:
    """A request, with noise wherever the library wrote nothing."""

    role: str  # the order that made it, "arrived" and the sender's order, or "partner"
    operation: Operation
    address: int
    data: bytes
    written: set[int]  # the offsets of the ints that were
    comm: int
    context: int
    datatype: int
    pointed_to: dict[int, bytes]  # by the pointer's offset
    related: int = 0  # the request that it is the partner of, or has started
    later: bytes = b""  # once the rest had been made, and with no noise

    def pointer(self, offset: int) -> int:
        return int.from_bytes(self.data[offset : offset + 8], "little")


class CommSample(NamedTuple):
    data: bytes
    rank: int
    size: int


@dataclass
class Observation:
    """What one run of the probe showed."""

    build: Build
    pool: PoolLayout
    comms: list[CommSample]
    name: int
    request_size: int
    permanent: int
    datatypes: list[tuple[bytes, int]]  # each with the bytes that it describes
    process: bytes
    tag_limit: int
    samples: list[Sample] = field(default_factory=list)
    ucx: bool = False
    ucx_request: int | None = None
    addresses: AddressLayout | None = None


def observe(probe: Probe, *, apart: bool) -> Observation:
    return _Observer(probe).run(apart=apart)


def _object_sizes(state: Globals, kind: int) -> Iterator[int]:
    """Those for which the library has a pool."""
    sizes = {state.running.integer(at + 4) for at in state.search("<i", kind)}
    plausible = (size for size in sorted(sizes) if 32 <= size < 1 << 16 and not size % 8)
    return (size for size in plausible if state.pools(kind, size))


def _read_some(memory: Memory, address: int, most: int) -> bytes:
    data = b""
    with suppress(Unreadable):
        while len(data) < most:
            at = address + len(data)
            data += memory.read(at, min(most - len(data), PAGE - at % PAGE))
    return data


def address_layout(state: Globals, known: dict[int, int]) -> AddressLayout | None:
    """The first column of the table of addresses that has these words for ranks 1 to 3."""
    table = _read_some(state.memory, state.address_table(RANKS), RANKS * _LARGEST_ENTRY)
    words = memoryview(table).cast("Q").tolist()
    ones, twos, threes = (
        {8 * index for index, word in enumerate(words) if word == known[rank]}
        for rank in range(1, RANKS)
    )
    columns = (
        (2 * one - two, two - one)
        for one in ones
        for two in twos
        if 0 <= 2 * one - two < _LONGEST_HEAD and one < two and 2 * two - one in threes
    )
    return next((AddressLayout(*column) for column in sorted(columns)), None)


class _Observer:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        world = World(state := self._state())
        if (layout := pools.calibrate(state)) is None:
            raise NotLearnt("its pool of communicators is unused")
        self._layout = layout
        self._comms = []
        for index in range(len(COMMUNICATORS)):
            if (address := address_of(world, probe.order("comm", 0, index))) is None:
                raise NotLearnt("a communicator is not in its pool")
            self._comms.append((address, Comm(world, address)))
        self._types = [probe.order("type", 0, 0, 0, 0, 0, i) for i in range(len(TYPE_SIZES))]
        self._name = world.name
        self._samples: list[Sample] = []
        first = Operation(WORLD, 1, 1, 1)
        self._size = self._size_of(REQUEST, probe.here("irecv", first))
        probe.complete([first], [], [])

    def _state(self) -> Globals:
        return self._probe.rank().globals()

    def _size_of(self, kind: int, handle: int) -> int:
        state = self._state()
        for size in _object_sizes(state, kind):
            with suppress(Untrusted, Unreadable):
                if Pool.every(state, self._layout, kind, size)[0].at(handle):
                    return size
        raise NotLearnt(f"no pool holds the object {handle:#x}")

    def _requests(self) -> Pool:
        return Pool.every(self._state(), self._layout, REQUEST, self._size)[0]

    def _live(self) -> dict[int, bytes]:
        return {address: data for address, data, _ in self._requests().live(_MOST_SLOTS)}

    def run(self, *, apart: bool) -> Observation:
        probe, found = self._probe, self._constants()
        for operation in _POSTED:
            self._start("irecv", operation)
        arrived = () if apart else _ARRIVED
        for word, operation in arrived:
            self._arrive(word, operation)
        for operation in _SENT:
            self._start("issend", operation)
        later = self._live()
        for sample in self._samples:
            sample.later = later.get(sample.address, b"")
        self._look_at_ucx(found)
        probe.complete(_POSTED, [operation for _, operation in arrived], _SENT)
        self._other_kinds()
        found.samples = self._samples
        return found

    def _constants(self) -> Observation:
        state, probe = self._state(), self._probe
        memory, size = state.memory, self._size_of(DATATYPE, self._types[VECTOR])
        datatypes = Pool.every(state, self._layout, DATATYPE, size)[0]
        return Observation(
            state.library.build,
            self._layout,
            [
                CommSample(
                    memory.read(at, state.comm_size), comm.members.index(0), len(comm.members)
                )
                for (at, _), comm in zip(self._comms, COMMUNICATORS)
            ],
            self._name,
            self._size,
            len(self._live()),
            [
                (memory.read(datatypes.at(self._types[type]) or 0, size), TYPE_SIZES[type])
                for type in (VECTOR, SHORTS)
            ],
            _read_some(memory, state.process + AROUND_PROCESS.start, len(AROUND_PROCESS)),
            probe.order("tag_limit"),
        )

    def _other_kinds(self) -> None:
        probe = self._probe
        receive, send = Operation(COPY, 1, 31, 3), Operation(REVERSED, 2, 32, 3)
        for word, operation in (("recv_init", receive), ("ssend_init", send)):
            persistent, before = self._start(word, operation), self._live()
            probe.order("start")
            live = self._live()
            persistent.later = live[persistent.address]
            persistent.related = min(live.keys() - before.keys(), default=0)
        broadcast = Operation(COPY, 1, 0, 5)
        self._start("ibcast", broadcast)
        for rank in range(1, RANKS):
            probe.order("ibcast", rank, broadcast.comm, broadcast.peer, 0, broadcast.length)
        probe.complete([receive], [], [send])

    @contextmanager
    def _spoilt(self) -> Iterator[dict[int, bytes]]:
        """Gives the noise, by each request's address."""
        pool = self._requests().address
        self._probe.order("spoil", 0, 0, pool, 0, self._size)
        memory, noise = self._probe.target.memory(), dict[int, bytes]()
        address = memory.pointer(pool)
        while address and len(noise) < 6:
            noise[address] = memory.read(address, self._size)
            address = memory.pointer(address + 8)
        yield noise
        self._probe.order("mend")

    def _start(self, word: str, operation: Operation) -> Sample:
        before = self._live()
        with self._spoilt() as noise:
            handle = self._probe.here(word, operation)
            if (address := self._requests().at(handle)) is None:
                raise NotLearnt(f"the request of an {word} is not in its pool")
            sample = self._keep(word, operation, address, noise)
            if operation.other == ANY_SOURCE:
                for other in self._live().keys() - before.keys() - {address}:
                    self._keep("partner", operation, other, noise).related = address
        return sample

    def _arrive(self, word: str, operation: Operation) -> None:
        before = self._live()
        self._probe.there(word, operation, wait=False)
        with self._spoilt() as noise:
            self._probe.here("probe", operation)
            for address in self._live().keys() - before.keys():
                self._keep(f"arrived {word}", operation, address, noise)

    def _keep(
        self, role: str, operation: Operation, address: int, noise: dict[int, bytes]
    ) -> Sample:
        state = self._state()
        data = state.memory.read(address, self._size)
        was = noise.get(address, data)
        offsets = range(0, self._size, 4)
        written = {at for at in offsets if sum(map(ne, data[at : at + 4], was[at : at + 4])) > 2}
        pointed_to = {
            8 * index: _read_some(state.memory, word, _POINTED_TO)
            for index, (word,) in enumerate(struct.iter_unpack("<Q", data))
            if state.is_private(word)
        }
        at, comm = self._comms[operation.comm]
        context = comm.sending if role in ("issend", "ssend_init") else comm.receiving
        datatype = self._types[operation.type]
        sample = Sample(role, operation, address, data, written, at, context, datatype, pointed_to)
        self._samples.append(sample)
        return sample

    def _look_at_ucx(self, found: Observation) -> None:
        """Which word of a request points to UCX's, and where each rank's endpoint is kept."""
        state = self._state()
        if (ucx := open_ucx(state)) is None:
            return
        found.ucx, endpoints = True, {}
        for sample in self._samples:
            for offset in sample.pointed_to:
                with suppress(Untrusted, Unreadable):
                    theirs = ucx.request(sample.pointer(offset))
                    if isinstance(theirs, Send) and theirs.owner == sample.address:
                        found.ucx_request = offset
                        endpoints[sample.operation.other] = theirs.endpoint
        if all(rank in endpoints for rank in range(1, RANKS)):
            found.addresses = address_layout(state, endpoints)

"""Reading one rank of a library of the MPICH family."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Callable, NamedTuple

from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.common import Findings, Untrusted
from padbpy.agent.mpi.mpich import layouts
from padbpy.agent.mpi.mpich.communicators import Communicators, World, by_handle
from padbpy.agent.mpi.mpich.counts import read_counts
from padbpy.agent.mpi.mpich.layouts import EXAMPLE, BadLayouts, Layout
from padbpy.agent.mpi.mpich.libfabric import FabricMessages
from padbpy.agent.mpi.mpich.library import Globals, Library
from padbpy.agent.mpi.mpich.queues import QUEUES, RECEIVES, SENDS, UNEXPECTED, QueueBuilder
from padbpy.agent.mpi.mpich.requests import Request, Requests, request_pools
from padbpy.agent.mpi.mpich.transport import UNTRIED, Transport
from padbpy.agent.mpi.mpich.ucx import UcxMessages
from padbpy.agent.mpi.mpich.vendors import is_of_the_family
from padbpy.agent.mpi.waits import WALKS, Frames
from padbpy.agent.stacks.unwind import Walk
from padbpy.model.queues import Awaited, Communicator, Direction, Message, Queues
from padbpy.runtimes import is_programs, operation

_SINGLE, _MULTIPLE = 0, 3  # the lowest and highest thread levels


class MpichReader:
    def __init__(self, files: Mapping[str, str] | None = None) -> None:
        """`files` has the text of the site's files of layouts, by their paths."""
        self._files = files or {}
        self._faults: list[str] = []
        self._libraries: dict[Image, Library | None] = {}

    def open(self, target: Target, modules: Sequence[Module], memory: Memory) -> MpichRank | None:
        for module in modules:
            if (image := module.image) not in self._libraries:
                ours = is_of_the_family(image)
                self._libraries[image] = Library(image, self._layouts) if ours else None
            if library := self._libraries[image]:
                return MpichRank(library, target, module, memory, self._faults)
        return None

    @cached_property
    def _layouts(self) -> list[Layout]:
        found = []
        for path, text in self._files.items():
            try:
                found += layouts.loads(text)
            except BadLayouts as error:
                self._faults.append(f"{path} {error}, so it was not used")
        return found + layouts.shipped()


class MpichRank(NamedTuple):
    library: Library
    target: Target
    module: Module
    memory: Memory
    faults: Sequence[str] = ()  # of the site's files

    @property
    def lacks_layout(self) -> bool:
        return not self.library.learnt.get("layout", self.library.candidates)

    def queues(self) -> Queues:
        name = self.library.build.name
        try:
            state = self.globals()
        except (Untrusted, Unreadable) as error:
            return Queues.unknown(str(error), name)
        findings = Findings(name)
        with findings.attempt("communicators and queues"):
            communicators = Communicators(World(state), findings)
            with findings.attempt("queues"):
                if state.layout is None:
                    raise Untrusted(
                        f"padbpy has no layout for this build of {name}; make one with {EXAMPLE}"
                    )
                Reading(state.layout, communicators, findings).read(self._blocking_calls)
                findings.explain(
                    f"{self.library.build.vendor} keeps no record of a probe that is waiting"
                )
        for fault in self.faults:
            findings.explain(fault)
        return findings.queues()

    def communicator(self, handle: int) -> Communicator | None:
        return by_handle(World(self.globals()), handle & 0xFFFFFFFF)  # an int, as in Fortran

    def awaited(self, handles: Sequence[int]) -> Awaited | None:
        if isinstance(handles, Frames):
            layout = self.globals().layout
            return self.reading().within(handles) if layout and _on_stacks(layout) else None
        reading = self.reading()
        addresses = reading.requests.incomplete(handles)
        return reading.awaited(addresses[0]) if len(addresses) == 1 else None

    def sequence(self) -> Hashable | None:
        state = self.globals()
        if not (state.layout and state.layout.counts):
            return None
        # Each further pool of requests is for a channel with counts of its own.
        if any(pool.has_been_used for pool in request_pools(state, state.layout)[1:]):
            return None
        return read_counts(state, Transport(World(state), state.layout).paths())

    def paths(self) -> list[str]:
        return self.reading().transport.paths()

    def reading(self) -> Reading:
        state, findings = self.globals(), Findings("")
        if state.layout is None:
            raise Untrusted("there is no layout for this build")
        return Reading(state.layout, Communicators(World(state), findings), findings)

    def threads_may_call(self) -> bool | None:
        self.globals()  # the level means nothing until MPI is running, which this checks
        if (address := _thread_level_variable(self.module.image)) is None:
            return None
        level = self.memory.integer(self.module.bias + address)
        return level == _MULTIPLE if _SINGLE <= level <= _MULTIPLE else None

    def _blocking_calls(self) -> int | None:
        """The most threads that can be in a call other than a Wait or Test, if that is known."""
        if walks := WALKS.get():
            return sum(_may_block(walk, self.module.image) for walk in walks)
        return 1 if self.threads_may_call() is False else None

    def globals(self) -> Globals:
        return Globals(self.library, self.target, self.module, self.memory)


class Reading:
    """The requests of one rank, from MPICH's own lists and from the network library's."""

    def __init__(self, layout: Layout, communicators: Communicators, findings: Findings) -> None:
        self._layout = layout
        self.communicators = communicators
        self._state = communicators.world.state
        self._builder = QueueBuilder(communicators, findings)
        self.requests = Requests(layout, self._builder)
        self.transport = Transport(communicators.world, layout, foreign=communicators.foreign)

    @cached_property
    def _ucx(self) -> UcxMessages | None:
        ucx = self.transport.ucx
        return UcxMessages(ucx, self._layout, self.requests, self._builder) if ucx else None

    @cached_property
    def _fabric(self) -> FabricMessages | None:
        layout = self._layout.libfabric if self.transport.network == "libfabric" else None
        return FabricMessages(layout, self.requests, self._builder) if layout else None

    def read(self, blocking_calls: Callable[[], int | None]) -> None:
        builder, requests, transport = self._builder, self.requests, self.transport
        requests.read()
        paths = transport.paths()
        hidden = {path: set((self._layout.hidden or {}).get(path, ())) for path in paths}
        if self._ucx:
            self._ucx.read()
        elif transport.network != "own":
            in_network = [queue for queue, pending in requests.in_network.items() if pending]
            lacking = [*in_network, UNEXPECTED] if in_network or paths != ["node"] else []
            if self._fabric and RECEIVES not in builder.unknown:
                on_stacks = "libfabric" in paths and _on_stacks(self._layout)
                whole, blocking = self._fabric.read(on_stacks=on_stacks)
                self._fabric.read_unexpected()
                if whole and RECEIVES in lacking:
                    lacking.remove(RECEIVES)
                if on_stacks and blocking == blocking_calls():
                    hidden["libfabric"].remove(RECEIVES)
            for queue in lacking:
                builder.lacks_some(queue, f"{transport.keeper} keeps those that it carries")
        for path in paths:
            for queue in QUEUES if path == UNTRIED else sorted(hidden[path]):
                keeper = self._layout.vendor if path == "node" else transport.keeper
                builder.lacks_some(queue, f"{keeper} keeps those that it carries")
        builder.finish()

    def awaited(self, address: int) -> Awaited | None:
        layout, communicators = self._layout.request, self.communicators
        data = self._state.memory.read(address, layout.size)
        comm = communicators.by_address.get(self._state.memory.pointer(address + layout.comm))
        owner = comm and communicators.owner(comm)
        vague = Message(
            owner.name if owner else None, None, None, None, owner.id if owner else None
        )
        if layout.kind.of(data) == layout.collective_kind:
            return Awaited(None, vague)
        if (request := self.requests.pending(address, data)) is None:
            return None
        message: Message | None = vague
        with suppress(Untrusted):
            message = self._message(request)
        direction: Direction = "send" if request.queue == SENDS else "receive"
        return Awaited(direction, message) if message else None

    def within(self, frames: Frames) -> Awaited | None:
        pending = self._fabric.within(frames) if self._fabric else None
        if pending is None or pending.name != RECEIVES:
            return None
        self._builder.add(pending)  # which checks it
        return Awaited("receive", self._builder.message(pending))

    def _message(self, request: Request) -> Message | None:
        """None is the library's own traffic."""
        matcher = (self._ucx or self._fabric) if request.matcher == "network" else self.requests
        if matcher is None:
            raise Untrusted("the network library's requests cannot be read")
        if (pending := matcher.decode(request)) is None:
            return None
        self._builder.add(pending)  # which checks it
        return self._builder.message(pending)


def _on_stacks(layout: Layout) -> bool:
    """Whether a blocking receive over libfabric has no request in a pool."""
    return RECEIVES in (layout.hidden or {}).get("libfabric", ())


def _may_block(walk: Walk, library: Image) -> bool:
    """Unless it is seen to be outside the library, or in a Wait or Test."""
    steps = walk.steps[: walk.copied]
    if within := [step.address for step in steps if step.image is library]:
        bounds = code_of(library).bounds(within[-1])
        function = code_of(library).mpi_function(bounds.start) if bounds else None
        return not function or operation(function.name).kind != "request"
    cut = bool(walk.incomplete) or walk.copied is not None
    return cut and not any(step.image and is_programs(step.image.name) for step in steps)


def _thread_level_variable(image: Image) -> int | None:
    """A stripped MPICH has no symbol for it, but MPI_Query_thread copies it out."""
    code, query = code_of(image), image.elf.symbol("PMPI_Query_thread")
    dataflow = code.decoder.dataflow
    return dataflow.getter_variable(code, query.address) if query and dataflow else None

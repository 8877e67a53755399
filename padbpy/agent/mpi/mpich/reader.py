"""Reading one rank of MPICH."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.common import Findings, Untrusted
from padbpy.agent.mpi.mpich.communicators import Communicators, by_handle
from padbpy.agent.mpi.mpich.library import REQUEST, Globals, Library, Pool
from padbpy.agent.mpi.mpich.requests import SENDS, QueueBuilder, Requests, open_ucx
from padbpy.agent.mpi.ucx import Ucx, WorkerFinder
from padbpy.model.queues import Awaited, Communicator, Message, Queues

_PERSISTENT = (3, 4)  # kinds: a send and a receive
_SINGLE, _MULTIPLE = 0, 3  # the lowest and highest thread levels


class MpichReader:
    """A build that no layout fits is left to the readers after this one."""

    def __init__(self) -> None:
        self._libraries: dict[Image, Library | None] = {}
        self._finder = WorkerFinder()

    def open(self, target: Target, modules: Sequence[Module], memory: Memory) -> _Rank | None:
        for module in modules:
            if module.image not in self._libraries:
                ours = module.image.implements_mpi and module.symbol("MPIR_Dup_fn")
                self._libraries[module.image] = Library.recognise(module) if ours else None
            if library := self._libraries[module.image]:
                return _Rank(target, module, library, memory, self._finder)
        return None


class _Rank(NamedTuple):
    target: Target
    module: Module
    library: Library
    memory: Memory
    finder: WorkerFinder

    def queues(self) -> Queues:
        try:
            state = self._globals()
        except (Untrusted, Unreadable) as error:
            return Queues.unknown(str(error), self.library.name)
        findings = Findings(self.library.name)
        with findings.attempt("communicators and queues"):
            self._read_queues(state, Communicators(state, findings), findings)
        return findings.queues()

    def communicator(self, handle: int) -> Communicator | None:
        return by_handle(self._globals(), handle & 0xFFFFFFFF)  # an int, in C as in Fortran

    def awaited(self, handles: Sequence[int]) -> Awaited | None:
        state, ucx = self._globals(), None
        with suppress(Untrusted):
            ucx = self._ucx(state)
        return _only_pending(state, ucx, handles)

    def sequence(self) -> Hashable | None:
        """The number of requests that MPICH has freed, and of receives that UCX has waited for.

        UCX's number would not do alone. It misses a receive whose message is already there, as it
        is after every probe.
        """
        if (freed_at := self.library.layout.freed_requests) is None:
            return None
        state = self._globals()
        ucx = self._ucx(state)
        return (self.memory.integer(state.address_manager() + freed_at), *ucx.posted())

    def threads_may_call(self) -> bool | None:
        self._globals()  # the level means nothing until MPI is running, which this checks
        if (address := _thread_level_variable(self.module.image)) is None:
            return None
        level = self.memory.integer(self.module.bias + address)
        return level == _MULTIPLE if _SINGLE <= level <= _MULTIPLE else None

    def _read_queues(
        self, state: Globals, communicators: Communicators, findings: Findings
    ) -> None:
        ucx = None
        try:
            ucx = self._ucx(state)
        except Untrusted as error:
            # MPICH 5 has queues of its own for the ranks of one node.
            if state.layout.major == 4 or state.nodes > 1 or communicators.foreign:
                findings.explain(f"queues are unknown: {error}")
                return
        builder = QueueBuilder(state, communicators, findings)
        Requests(state, communicators, ucx, builder).read()
        builder.finish()
        findings.explain("MPICH keeps no record of a probe that is waiting")

    def _globals(self) -> Globals:
        return Globals(self.library, self.module, self.target.memory_fd, self.memory)

    def _ucx(self, state: Globals) -> Ucx:
        return open_ucx(state.ucx_workers(self.finder, self.target))


def _only_pending(state: Globals, ucx: Ucx | None, handles: Sequence[int]) -> Awaited | None:
    addresses = _incomplete(state, handles)
    if len(addresses) != 1:
        return None
    (address,), layout, memory = addresses, state.layout, state.memory
    findings = Findings("MPICH")
    communicators = Communicators(state, findings)
    comm = communicators.by_address.get(memory.pointer(address + layout.request_comm))
    owner = comm and communicators.owner(comm)
    vague = Message(owner.name if owner else None, None, None, None, owner.id if owner else None)
    if memory.integer(address + 8) == layout.collective_kind:
        return Awaited(None, vague)
    builder = QueueBuilder(state, communicators, findings)
    requests = Requests(state, communicators, ucx, builder)
    request = requests.pending(address, memory.read(address, layout.request_size))
    if request is None:
        return None
    if request.queue == SENDS and request.active_message:
        return Awaited("send", vague)
    if (pending := requests.decode(request)) is None:
        return None
    builder.add(pending)  # which checks it
    return Awaited("send" if request.queue == SENDS else "receive", builder.message(pending))


def _incomplete(state: Globals, handles: Sequence[int]) -> list[int]:
    layout, memory = state.layout, state.memory
    pool = Pool(state, REQUEST, layout.request_size)
    addresses = []
    for handle in handles:
        if handle >> 26 & 15 == REQUEST and handle >> 30 < 2:
            continue  # MPI_REQUEST_NULL, or one of the shared requests that are always complete
        if (address := pool.at(handle)) is None:
            raise Untrusted(f"{handle:#x} is not a live request")
        if memory.integer(address + 8) in _PERSISTENT:
            address = memory.pointer(address + layout.request_started)
        if address and memory.integer(memory.pointer(address + 16)):
            addresses.append(address)
    return addresses


def _thread_level_variable(image: Image) -> int | None:
    """A stripped MPICH has no symbol for it, but MPI_Query_thread copies it out."""
    code, query = code_of(image), image.elf.symbol("PMPI_Query_thread")
    dataflow = code.decoder.dataflow
    return dataflow.getter_variable(code, query.address) if query and dataflow else None

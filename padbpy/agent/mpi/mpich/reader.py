"""Reading one rank of MPICH."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from importlib import import_module

from padbpy.agent.images import Image, Module
from padbpy.agent.memory import Memory, Unreadable
from padbpy.agent.mpi.findings import Findings, Untrusted
from padbpy.agent.mpi.mpich.awaited import only_pending
from padbpy.agent.mpi.mpich.communicators import Communicators, by_handle
from padbpy.agent.mpi.mpich.layouts import UcxLayout
from padbpy.agent.mpi.mpich.library import Globals, Library
from padbpy.agent.mpi.mpich.requests import Requests
from padbpy.agent.mpi.mpich.sequence import read_sequence
from padbpy.agent.mpi.mpich.tally import QUEUES, UNEXPECTED, Tally
from padbpy.agent.mpi.mpich.ucx import Ucx
from padbpy.agent.mpi.mpich.unexpected import read_unexpected
from padbpy.agent.target import Target
from padbpy.model.calls import Awaited
from padbpy.model.queues import Communicator, Queues

_SINGLE, _MULTIPLE = 0, 3  # the lowest and highest thread levels


class MpichReader:
    """A build that no layout fits is left to the readers after this one."""

    def __init__(self) -> None:
        self._libraries: dict[Image, Library | None] = {}
        self._ucx_layouts: dict[Image, UcxLayout | None] = {}

    def preload(self) -> None:
        with suppress(ImportError):
            import_module("padbpy.agent.mpi.mpich.thread_level")

    def read(self, target: Target, modules: Sequence[Module], memory: Memory) -> Queues | None:
        if (found := self._recognise(modules)) is None:
            return None
        library, module = found
        findings = Findings(library.name)
        try:
            state = Globals(library, module, target.memory_fd, memory)
        except (Untrusted, Unreadable) as error:
            return Queues.unknown(str(error), library.name)
        with findings.attempt("communicators and queues"):
            self._read_queues(target, state, Communicators(state, findings), findings)
        return findings.queues()

    def communicator(
        self, target: Target, modules: Sequence[Module], memory: Memory, handle: int
    ) -> Communicator | None:
        """The live communicator that an MPI_Comm names. It is an int, in C as in Fortran."""
        if found := self._recognise(modules):
            with suppress(Untrusted, Unreadable):
                return by_handle(Globals(*found, target.memory_fd, memory), handle & 0xFFFFFFFF)
        return None

    def awaited(
        self, target: Target, modules: Sequence[Module], memory: Memory, handles: Sequence[int]
    ) -> Awaited | None:
        if found := self._recognise(modules):
            with suppress(Untrusted, Unreadable):
                state, ucx = Globals(*found, target.memory_fd, memory), None
                with suppress(Untrusted):
                    ucx = Ucx.find(state, target, self._ucx_layouts)
                return only_pending(state, ucx, handles)
        return None

    def sequence(self, target: Target, modules: Sequence[Module]) -> Hashable | None:
        found = self._recognise(modules)
        if found and (freed_at := found[0].layout.freed_requests) is not None:
            with suppress(Untrusted, Unreadable):
                state = Globals(*found, target.memory_fd, target.memory())
                return read_sequence(state, Ucx.find(state, target, self._ucx_layouts), freed_at)
        return None

    def threads_may_call(self, target: Target, modules: Sequence[Module]) -> bool | None:
        if (found := self._recognise(modules)) is None:
            return None
        library, module = found
        # capstone has a native library, which may not load on a node.
        with suppress(ImportError, Untrusted, Unreadable):
            from padbpy.agent.mpi.mpich.thread_level import variable

            # The level means nothing until MPI is running, which this checks.
            state = Globals(library, module, target.memory_fd, target.memory())
            if (address := variable(module.image)) is not None:
                level = state.memory.integer(module.bias + address)
                return level == _MULTIPLE if _SINGLE <= level <= _MULTIPLE else None
        return None

    def _read_queues(
        self, target: Target, state: Globals, communicators: Communicators, findings: Findings
    ) -> None:
        ucx = None
        try:
            ucx = Ucx.find(state, target, self._ucx_layouts)
        except Untrusted as error:
            # MPICH 5 has queues of its own for the ranks of one node.
            if state.layout.major == 4 or state.nodes > 1 or communicators.foreign:
                findings.explain(f"queues are unknown: {error}")
                return
        tally = Tally(state, communicators, findings)
        with tally.attempt(*QUEUES):
            Requests(state, communicators, ucx, tally).read()
        if ucx:
            with tally.attempt(UNEXPECTED):
                read_unexpected(state, ucx, tally)
        tally.finish()
        findings.explain("MPICH keeps no record of a probe that is waiting")

    def _recognise(self, modules: Sequence[Module]) -> tuple[Library, Module] | None:
        for module in modules:
            if module.image not in self._libraries:
                ours = module.image.implements_mpi and module.symbol("MPIR_Dup_fn")
                self._libraries[module.image] = Library.recognise(module) if ours else None
            if library := self._libraries[module.image]:
                return library, module
        return None

"""Reading one rank of Open MPI: which parts exist in its present state, and in what order."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property, partial

from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.common import Findings, Untrusted
from padbpy.agent.mpi.openmpi import ob1
from padbpy.agent.mpi.openmpi.communicators import Communicators
from padbpy.agent.mpi.openmpi.library import Library, address_of, label
from padbpy.agent.mpi.openmpi.ob1 import Unexpected, read_sequence, stray_list
from padbpy.agent.mpi.openmpi.objects import Objects
from padbpy.agent.mpi.openmpi.requests import (
    RECEIVE_CLASS,
    SEND_CLASS,
    Pool,
    Requests,
    only_pending,
)
from padbpy.model.queues import Awaited, Communicator, Queues

# ompi_mpi_state. MPI_Finalize waits for the other ranks in states 3 and 4, with all intact.
_NOT_STARTED, _STARTING, _RUNNING, _FINALIZING, _WAITING, _FINALIZED = range(6)
# The head of every component: Open MPI's version, the framework's name, and its own.
_COMPONENT = "<28x3i32s12x64s"
_THREAD_MULTIPLE = 3


class OpenMpiReader:
    def __init__(self) -> None:
        self._libraries: dict[Image, Library] = {}

    def open(self, target: Target, modules: Sequence[Module], memory: Memory) -> _Rank | None:
        for module in modules:
            if module.symbol("ompi_mpi_communicators"):
                library = self._libraries.setdefault(module.image, Library(module.image))
                return _Rank(target, module, library, memory)
        return None


class _Rank:
    def __init__(self, target: Target, module: Module, library: Library, memory: Memory) -> None:
        self._target = target
        self._module = module
        self._library = library
        self._memory = memory
        self._findings = Findings("Open MPI")

    def queues(self) -> Queues:
        findings = self._findings
        try:
            findings.library = label(self._module, self._memory)
            objects = self._objects
        except (Untrusted, Unreadable) as error:
            return Queues.unknown(str(error), findings.library)
        with findings.attempt("communicators and queues"):
            communicators = self._communicators()
            if (pml := self._started[1]) != "ob1":
                findings.explain(
                    f"the {pml} messaging layer leaves its queues to the network library:"
                    " to see them, run the job with OMPI_MCA_pml=ob1"
                )
            elif not communicators.complete:
                findings.explain("there are too many communicators to search for messages")
            else:
                self._read_queues(objects, communicators)
        return findings.queues()

    def communicator(self, handle: int) -> Communicator | None:
        return self._communicators().described(handle)

    def awaited(self, handles: Sequence[int]) -> Awaited | None:
        return only_pending(self._objects, self._communicators(), handles)

    def sequence(self) -> Hashable | None:
        if self._started[1] != "ob1":
            return None
        return read_sequence(self._objects, address_of(self._module, "ompi_mpi_communicators"))

    def threads_may_call(self) -> bool | None:
        module, memory = self._module, self._memory
        if not _RUNNING <= memory.integer(address_of(module, "ompi_mpi_state")) <= _WAITING:
            return None
        level = memory.integer(address_of(module, "ompi_mpi_thread_provided"))
        # A session may have asked for more than MPI_Init did.
        multiple = memory.integer(address_of(module, "ompi_mpi_thread_multiple"), 1)
        return level == _THREAD_MULTIPLE or bool(multiple)

    @cached_property
    def _objects(self) -> Objects:
        version, memory = self._started[0], self._memory
        return Objects(memory, self._library.types(self._module, memory, version))

    @cached_property
    def _started(self) -> tuple[str, str]:
        """The version and the name of the messaging layer, once MPI is running."""
        component = address_of(self._module, "mca_pml_base_selected_component")
        *numbers, framework, name = self._memory.unpack(_COMPONENT, component)
        chosen = framework.startswith(b"pml\0")
        if self._module.symbol("ompi_mpi_state") is None:
            raise Untrusted("padbpy reads Open MPI 4 and 5, and this library is older")
        state = self._memory.integer(address_of(self._module, "ompi_mpi_state"))
        if state == _NOT_STARTED and chosen:
            raise Untrusted("the process uses MPI sessions without MPI_Init, so has no world ranks")
        if state == _NOT_STARTED:
            raise Untrusted("the process has not called MPI_Init")
        if state == _STARTING:
            raise Untrusted("the process is still in MPI_Init")
        if state == _FINALIZED:
            raise Untrusted("the process has returned from MPI_Finalize")
        if state not in (_RUNNING, _FINALIZING, _WAITING) or not chosen:
            raise Untrusted("Open MPI's own state is not one that it can have")
        return ".".join(map(str, numbers)), name.partition(b"\0")[0].decode(errors="replace")

    def _communicators(self) -> Communicators:
        own_proc = self._memory.pointer(address_of(self._module, "ompi_proc_local_proc"))
        table = address_of(self._module, "ompi_mpi_communicators")
        return Communicators(self._objects, self._findings, table, own_proc)

    def _read_queues(self, objects: Objects, communicators: Communicators) -> None:
        findings = self._findings
        requests = Requests(objects, communicators, findings)
        with findings.attempt("sends"):
            requests.read_sends(self._pool("mca_pml_base_send_requests", SEND_CLASS))
        with findings.attempt("receives and unexpected messages"):
            peers = ob1.peers(objects, communicators)
            with findings.attempt("receives"):
                pool = self._pool("mca_pml_base_recv_requests", RECEIVE_CLASS)
                requests.read_receives(pool, peers)
            with findings.attempt("unexpected messages"):
                strays = stray_list(objects, self._ob1_end(), peers[0].posted)
                header = partial(self._library.eager_header, objects.layout)
                Unexpected(objects, communicators, findings, header).read(peers, strays)

    def _pool(self, name: str, item_class: str) -> Pool:
        address = address_of(self._module, name)
        return Pool(self._objects, self._target.memory_fd, address, item_class)

    def _ob1_end(self) -> int:
        # ob1 is a part of the library or a plugin, as the build chose.
        built_in = self._module.symbol("mca_pml_ob1")
        for module in [self._module] if built_in else self._target.modules(r"/mca_pml_ob1\.so"):
            if symbol := module.image.elf.symbol("mca_pml_ob1"):
                return module.bias + symbol.address + symbol.size
        raise Untrusted("the symbol mca_pml_ob1 was not found")

"""Reading Open MPI: which layout a build has, and which parts of a rank exist at present."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Callable, TypeVar
from weakref import WeakKeyDictionary

from padbpy.agent.capture.elf import ElfFile
from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Memory, Prints, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.common import Findings, Untrusted
from padbpy.agent.mpi.openmpi import ob1, pml_cm, pml_ucx, requests
from padbpy.agent.mpi.openmpi.communicators import Communicators
from padbpy.agent.mpi.openmpi.layout import SIZED, Layout, NoLayout, known_builds
from padbpy.agent.mpi.openmpi.objects import CLASS_SIZE_AT, Objects, Types
from padbpy.agent.mpi.openmpi.stacks import Stacks, in_calls, search
from padbpy.agent.mpi.ucx import Ucx, WorkerFinder
from padbpy.agent.mpi.waits import WAITS, Frames, Wait
from padbpy.model.queues import Awaited, Communicator, Queues

_Result = TypeVar("_Result")

_MAJORS = ("4", "5")  # whose flags, tags and messaging layer are known
# ompi_mpi_state. MPI_Finalize waits for the other ranks in states 3 and 4, with all intact.
_NOT_STARTED, _STARTING, _RUNNING, _FINALIZING, _WAITING, _FINALIZED = range(6)
# The head of every component: Open MPI's version, the framework's name, and its own.
_COMPONENT = "<28x3i32s12x64s"
_THREAD_FUNNELED, _THREAD_MULTIPLE = 1, 3
_MODULE_HEAD = 512  # a messaging layer's functions, and its first few variables


def choose(image: Image, version: str, signature: tuple[int, ...]) -> Layout:
    """A layout whose structs have the sizes that the running library gives. Raises NoLayout."""
    fitting = [row for row in known_builds() if row[1].signature == signature]
    for versions, layout in fitting:
        if version in versions:
            return layout
    series = version.rpartition(".")[0] + "."
    related = [layout for versions, layout in fitting if versions[0].startswith(series)]
    failures = []
    for source in (
        partial(of_library, image.elf),
        partial(_only, related),
        partial(of_headers, image.path, version),
    ):
        try:
            layout = source()
        except NoLayout as error:
            failures.append(str(error))
            continue
        if layout.signature == signature:
            return layout
        failures.append("the types that it comes with do not have the sizes that it runs with")
    raise NoLayout(", ".join(failures))


def of_library(elf: ElfFile) -> Layout:
    if elf.section(".debug_info") is None:
        raise NoLayout("it has no debug information")
    try:
        from padbpy.agent.mpi.openmpi.dwarf import from_dwarf
    except ImportError:
        raise NoLayout("pyelftools is needed to read its debug information") from None
    with open(os.dup(elf.fd), "rb") as file:
        return from_dwarf(file)


def of_headers(library_path: str, version: str) -> Layout:
    try:
        from padbpy.agent.mpi.openmpi.dwarf import from_headers
    except ImportError:
        raise NoLayout("pyelftools is needed to read its headers") from None
    return from_headers(library_path, version)


def _only(related: list[Layout]) -> Layout:
    # Within a series, the only changes to these structs have been ones that alter their sizes.
    if len(related) != 1:
        raise NoLayout("it is not in padbpy's table")
    return related[0]


def _address_of(module: Module, name: str) -> int:
    # A program may take over the variables that mpi.h names, such as ompi_mpi_comm_world, by
    # copy relocation. Only internal ones are looked up, and those stay in the library.
    address = module.symbol(name)
    if address is None:
        raise Untrusted(f"{module.image.name} does not define {name}")
    return address


def label(module: Module, memory: Memory) -> str:
    """The name and version. A site may replace the version with any text when it builds."""
    address = module.symbol("ompi_version_string")
    version = re.search(r"\d+\.\d+\.\d+\w*", memory.string(address)) if address else None
    return f"Open MPI {version[0]}" if version else "Open MPI"


class Library:
    """One build, and what is worked out once for all the ranks that run it."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self.ucx = WorkerFinder()
        # For each rank, by question: the latest answer, and the pages from which it follows.
        self.answers: WeakKeyDictionary[Target, dict[Hashable, tuple[Any, Prints]]]
        self.answers = WeakKeyDictionary()
        self._types: dict[tuple[str, tuple[int, ...]], Types | str] = {}

    def types(self, module: Module, memory: Memory, version: str) -> Types:
        if version.partition(".")[0] not in _MAJORS:
            raise Untrusted(f"padbpy reads Open MPI 4 and 5, not {version}")
        classes = (_address_of(module, f"{name}_class") for name in SIZED)
        signature = tuple(memory.pointer(address + CLASS_SIZE_AT) for address in classes)
        if (key := (version, signature)) not in self._types:
            try:
                self._types[key] = Types(choose(self._image, version, signature))
            except NoLayout as error:
                self._types[key] = f"the layout of this build is unknown: {error}"
        if isinstance(found := self._types[key], str):
            raise Untrusted(found)
        return found

    def eager_header(self, layout: Layout) -> int | None:
        """The bytes in front of a small message: 14, or 16 in builds that pad the header.

        Builds for mixed architectures do, and so do some debug builds, whose objects are larger.
        """
        debug = layout.sizes["opal_object_t"] > 16
        return 14 if self._refuses_mixed_architectures and not debug else None

    @cached_property
    def _refuses_mixed_architectures(self) -> bool:
        # The name of the help text is compiled in only where the support is not.
        elf = self._image.elf
        constants = elf.section(".rodata")
        if constants is None:
            return False
        return b"heterogeneous-support-unavailable" in elf.read(constants.offset, constants.size)


class OpenMpiReader:
    def __init__(self) -> None:
        self._libraries: dict[Image, Library] = {}

    def open(self, target: Target, modules: Sequence[Module], memory: Memory) -> _Rank | None:
        for module in modules:
            if module.symbol("ompi_mpi_communicators"):
                if module.image not in self._libraries:
                    self._libraries[module.image] = Library(module.image)
                return _Rank(target, module, self._libraries[module.image], memory)
        return None


class _Rank:
    def __init__(self, target: Target, module: Module, library: Library, memory: Memory) -> None:
        self._target = target
        self._module = module
        self._library = library
        self._memory = memory
        self._findings = Findings("Open MPI")

    def queues(self) -> Queues:
        return self._unless_known("queues", self._queues)

    def _unless_known(self, question: Hashable, read: Callable[[], _Result]) -> _Result:
        """A waiting rank is read again at each look, and nearly always from the very same pages."""
        answers = self._library.answers.setdefault(self._target, {})
        found: _Result
        if (known := answers.get(question)) and self._memory.holds(known[1]):
            found = known[0]
            return found
        found, prints = self._memory.traced(read)
        with suppress(Untrusted, Unreadable):
            # The other layers are read by way of stacks and of the running process too.
            if prints and self._started[1] == "ob1" and not self._objects.strayed:
                answers[question] = found, prints
        return found

    def _queues(self) -> Queues:
        findings = self._findings
        try:
            findings.library = label(self._module, self._memory)
            objects = self._objects
        except (Untrusted, Unreadable) as error:
            return Queues.unknown(str(error), findings.library)
        with findings.attempt("communicators and queues"):
            communicators = self._communicators()
            if not communicators.complete:
                findings.explain("there are too many communicators to search for messages")
            elif self._started[1] == "ob1":
                self._read_queues(objects, communicators)
            else:
                self._read_traffic(communicators)
        return findings.queues()

    def communicator(self, handle: int) -> Communicator | None:
        return self._unless_known(handle, lambda: self._communicators().described(handle))

    def awaited(self, handles: Sequence[int]) -> Awaited | None:
        is_ob1 = self._started[1] == "ob1"
        if isinstance(handles, Frames):
            return None if is_ob1 else self._traffic(self._communicators()).within(handles)
        objects, communicators = self._objects, self._communicators()

        def describe(address: int) -> Awaited | None:
            if is_ob1:
                return requests.of_ob1(objects, communicators, address)
            return self._traffic(communicators).awaited(address)

        return requests.only_pending(objects, communicators, handles, describe)

    def sequence(self) -> Hashable | None:
        if self._started[1] == "ucx":
            return self._ucx_sequence()
        if self._started[1] != "ob1":
            return None
        return ob1.read_sequence(self._objects, _address_of(self._module, "ompi_mpi_communicators"))

    def threads_may_call(self) -> bool | None:
        module, memory = self._module, self._memory
        if not _RUNNING <= memory.integer(_address_of(module, "ompi_mpi_state")) <= _WAITING:
            return None
        level = memory.integer(_address_of(module, "ompi_mpi_thread_provided"))
        # A session may have asked for more than MPI_Init did.
        multiple = memory.integer(_address_of(module, "ompi_mpi_thread_multiple"), 1)
        return level == _THREAD_MULTIPLE or bool(multiple)

    @cached_property
    def _objects(self) -> Objects:
        version, memory = self._started[0], self._memory
        return Objects(
            memory, self._target.memory_fd, self._library.types(self._module, memory, version)
        )

    @cached_property
    def _started(self) -> tuple[str, str]:
        """The version and the name of the messaging layer, once MPI is running."""
        component = _address_of(self._module, "mca_pml_base_selected_component")
        *numbers, framework, name = self._memory.unpack(_COMPONENT, component)
        chosen = framework.startswith(b"pml\0")
        if self._module.symbol("ompi_mpi_state") is None:
            raise Untrusted("padbpy reads Open MPI 4 and 5, and this library is older")
        state = self._memory.integer(_address_of(self._module, "ompi_mpi_state"))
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
        own_proc = self._memory.pointer(_address_of(self._module, "ompi_proc_local_proc"))
        table = _address_of(self._module, "ompi_mpi_communicators")
        return Communicators(self._objects, self._findings, table, own_proc)

    def _read_queues(self, objects: Objects, communicators: Communicators) -> None:
        findings = self._findings
        pending = requests.Requests(objects, communicators, findings)
        with findings.attempt("sends"):
            pending.read_sends(self._pool("mca_pml_base_send_requests", requests.SEND_CLASS))
        with findings.attempt("receives and unexpected messages"):
            peers = ob1.peers(objects, communicators)
            with findings.attempt("receives"):
                pool = self._pool("mca_pml_base_recv_requests", requests.RECEIVE_CLASS)
                pending.read_receives(pool, peers)
            with findings.attempt("unexpected messages"):
                end = self._component("pml_ob1", "mca_pml_ob1").stop
                strays = ob1.stray_list(objects, end, peers[0].posted)
                header = partial(self._library.eager_header, objects.layout)
                ob1.Unexpected(objects, communicators, findings, header).read(peers, strays)

    def _pool(self, name: str, item_class: str) -> requests.Pool:
        address = _address_of(self._module, name)
        return requests.Pool(self._objects, address, item_class)

    def _read_traffic(self, communicators: Communicators) -> None:
        with self._findings.attempt("queues"):
            traffic = self._traffic(communicators)
            if isinstance(traffic, pml_ucx.Traffic):
                traffic.read(self._stacks())
            else:
                pool = self._pool("mca_pml_base_recv_requests", pml_cm.RECEIVE_CLASS)
                traffic.read(pool, self._stacks())

    def _traffic(self, communicators: Communicators) -> pml_ucx.Traffic | pml_cm.Traffic:
        """The reader for a layer that leaves the matching to a network library."""
        pml, rest = self._started[1], (self._objects, communicators, self._findings)
        if pml == "ucx":
            return pml_ucx.Traffic(self._ucx(), *rest)
        with suppress(Untrusted):
            module = self._component("mtl_ofi", "ompi_mtl_ofi")
            chosen = self._memory.pointer(_address_of(self._module, "ompi_mtl"))
            if pml == "cm" and chosen == module.start:
                return pml_cm.Traffic(module, *rest)
        raise Untrusted(
            f"the {pml} messaging layer leaves them to a network library that is not read:"
            " to see them, run the job with OMPI_MCA_pml=ob1"
        )

    def _ucx_sequence(self) -> Hashable | None:
        """It speaks for one thread. So others must be barred from MPI, or must not have run."""
        wait = WAITS.get(self._target)
        others: tuple[float, ...] | None = None
        if self.threads_may_call() is False:
            others = ()
        elif wait:
            others = wait.others_at_rest(self._target.pid)
        if others is None:
            return None
        counts = pml_ucx.read_sequence(self._ucx(), self._holding(wait) if wait else ())
        return counts and (counts, others)

    def _holding(self, wait: Wait) -> frozenset[int]:
        def read(memory: Memory) -> frozenset[int]:
            then = _Rank(self._target, self._module, self._library, memory)
            with suppress(Untrusted, Unreadable):
                rest = (then._objects, then._communicators(), then._findings)
                return pml_ucx.Traffic(then._ucx(), *rest).holding(wait)
            return frozenset()

        if wait.orders is None:
            wait.orders = wait.memory.steadily(read) or frozenset()
        return wait.orders

    def _ucx(self) -> Ucx:
        """Other components, such as osc's, hcoll and ucc, have workers of their own."""
        layer = self._component("pml_ucx", "ompi_pml_ucx")
        workers = self._library.ucx.among(self._target, layer[:_MODULE_HEAD], self._memory)
        if len(workers) != 1:
            raise Untrusted("the ucx messaging layer's worker was not found")
        return Ucx(workers, pml_ucx.TAGS)

    def _stacks(self) -> Stacks:
        level = self._memory.integer(_address_of(self._module, "ompi_mpi_thread_provided"))
        found = in_calls(self._memory, self._module.image)
        return found or search(self._target, threaded=level > _THREAD_FUNNELED)

    def _component(self, name: str, variable: str) -> range:
        """A component's variable. The build chose whether that is a plugin or built in."""
        built_in = self._module.symbol(variable)
        for module in [self._module] if built_in else self._target.modules(rf"/mca_{name}\.so"):
            if symbol := module.image.elf.symbol(variable):
                start = module.bias + symbol.address
                return range(start, start + symbol.size)
        raise Untrusted(f"the symbol {variable} was not found")

"""The table of message-queue readers, one for each family of MPI libraries."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Callable, Protocol, runtime_checkable

from padbpy.agent.capture.images import Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.dll.reader import DllReader
from padbpy.agent.mpi.mpich.reader import MpichReader
from padbpy.agent.mpi.openmpi.reader import OpenMpiReader
from padbpy.model.queues import Awaited, Communicator, Queues
from padbpy.runtimes.mpi import MPI

# By path, because the vendors' libraries derive from MPICH and share its symbols.
_NAMES = (
    (r"/libmpi_(cray|gnu|intel|aocc|nvidia|amd)[^/]*$", "Cray MPICH"),
    (r"(?i)mvapich", "MVAPICH"),
    (r"/(intel|oneapi)/(.*/)?i?mpi/", "Intel MPI"),
    (r"/libmpich\.[^/]*$", "MPICH"),
)
_MPICH_WORLD = 0x44000000  # MPI_COMM_WORLD in MPICH's ABI, which its derivatives keep


class UnsupportedReader:
    def preload(self) -> None:
        pass

    def communicator(
        self, target: Target, modules: Sequence[Module], memory: Memory, handle: int
    ) -> Communicator | None:
        if handle == _MPICH_WORLD and any(module.symbol("MPIR_Dup_fn") for module in modules):
            return Communicator("MPI_COMM_WORLD", None, None, None, None)
        return None

    def read(self, target: Target, modules: Sequence[Module], memory: Memory) -> Queues | None:
        for module in modules:
            if module.image.implements_mpi:
                library = _describe(module, memory)
                return Queues.unknown(f"padbpy has no reader for {library}", library)
        for module in modules:
            if module.image.replaced and module.image.name.startswith("libmpi"):
                return Queues.unknown(
                    f"{module.image.name} has been replaced or deleted since the job began"
                )
        return None


def _describe(module: Module, memory: Memory) -> str:
    image = module.image
    name = next((name for pattern, name in _NAMES if re.search(pattern, image.path)), None)
    if name not in (None, "MPICH"):
        return str(name)
    if address := module.symbol("MPII_Version_string"):
        with suppress(Unreadable):
            return f"MPICH {memory.string(address, 32)}"
    if name is None and module.symbol("MPIR_Dup_fn"):
        return f"MPICH or a derivative ({image.name})"
    return name or (image.name if ".so" in image.name else f"the MPI linked into {image.name}")


_MPI_LIBRARY = f"/{MPI.libraries}"


class Reader(Protocol):
    def read(self, target: Target, modules: Sequence[Module], memory: Memory) -> Queues | None:
        """The queues, or None if no module is this reader's library. Never raises."""

    def communicator(
        self, target: Target, modules: Sequence[Module], memory: Memory, handle: int
    ) -> Communicator | None:
        """The live communicator that an MPI_Comm names in this reader's library. Never raises."""

    def preload(self) -> None:
        """Import and load all that `read` could need."""


@runtime_checkable
class RequestReader(Protocol):
    """A reader that can also follow an MPI_Request."""

    def awaited(
        self, target: Target, modules: Sequence[Module], memory: Memory, handles: Sequence[int]
    ) -> Awaited | None:
        """The only one of these requests that is not complete. Never raises."""


@runtime_checkable
class ProgressReader(Protocol):
    """A reader that can also help to tell whether a running rank is only waiting."""

    def sequence(self, target: Target, modules: Sequence[Module]) -> Hashable | None:
        """None unless every completed receive is counted. Never raises."""

    def threads_may_call(self, target: Target, modules: Sequence[Module]) -> bool | None:
        """Never raises."""


# First come first.
READERS: tuple[Callable[[], Reader], ...] = (OpenMpiReader, MpichReader, UnsupportedReader)


class QueueReaders:
    """One for each agent: the readers keep what they learn of each library."""

    def __init__(self, dll: str | None = None) -> None:
        """`dll` is the `mpi-dll` setting."""
        self._readers = [make() for make in READERS]
        self._progress = [one for one in self._readers if isinstance(one, ProgressReader)]
        self._dll, self._dll_first = DllReader(dll), bool(dll)

    def preload(self) -> None:
        """For an agent that is about to lose the right to read its own installation."""
        for reader in self._readers:
            reader.preload()

    def read(self, target: Target, memory: Memory) -> Queues:
        """What a rank has pending, as `memory` shows it. What cannot be trusted is unknown."""
        libraries = list(target.modules(_MPI_LIBRARY))
        *readers, last = self._readers
        # What a library's own reader distrusts, its DLL would only turn into a plausible guess.
        if not self._dll_first and (own := _offer(readers, target, libraries, memory)):
            return own
        named = _offer([last], target, libraries, memory)
        modules = [*filter(None, [target.executable()]), *libraries]
        theirs = self._dll.read(target, modules, memory, named.library if named else None)
        return theirs or named or Queues.unknown("no MPI library was found in the process")

    def libraries(self, target: Target) -> list[Module]:
        """The modules that may be the MPI library."""
        modules = list(target.modules(_MPI_LIBRARY))
        return modules or list(filter(None, [target.executable()]))

    def communicator(self, target: Target, memory: Memory, handle: int) -> Communicator | None:
        modules = self.libraries(target)
        answers = (one.communicator(target, modules, memory, handle) for one in self._readers)
        return next(filter(None, answers), None)

    def awaited(self, target: Target, memory: Memory, handles: Sequence[int]) -> Awaited | None:
        modules = self.libraries(target)
        able = (one for one in self._readers if isinstance(one, RequestReader))
        answers = (one.awaited(target, modules, memory, handles) for one in able)
        return next(filter(None, answers), None)

    def sequence(self, target: Target) -> Hashable | None:
        """The library's message counts, which stay equal while a running rank only waits."""
        modules = self.libraries(target)
        answers = (one.sequence(target, modules) for one in self._progress)
        return next((answer for answer in answers if answer is not None), None)

    def threads_may_call(self, target: Target) -> bool | None:
        """Whether the library provides MPI_THREAD_MULTIPLE."""
        modules = self.libraries(target)
        answers = (one.threads_may_call(target, modules) for one in self._progress)
        return next((answer for answer in answers if answer is not None), None)


def _offer(
    readers: Sequence[Reader], target: Target, libraries: Sequence[Module], memory: Memory
) -> Queues | None:
    def first(modules: Sequence[Module]) -> Queues | None:
        return next(filter(None, (one.read(target, modules, memory) for one in readers)), None)

    # MPI may be linked statically.
    return first(libraries) or first(list(filter(None, [target.executable()])))

"""The last reader: it names an MPI library that no other reader knows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from padbpy.agent.images import Module
from padbpy.agent.memory import Memory, Unreadable
from padbpy.agent.target import Target
from padbpy.model.queues import Communicator, Queues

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

"""All that depends on the processor. On any other, only gdb can read a stack."""

from __future__ import annotations

import logging
import os
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, cast

from padbpy.agent.arch.aarch64 import AARCH64
from padbpy.agent.arch.interface import Dataflow, Linkage
from padbpy.agent.arch.x86_64 import X86_64

if TYPE_CHECKING:
    from padbpy.agent.arch.symbolic import Interpreter

ARCHITECTURES = {architecture.elf_machine: architecture for architecture in (X86_64, AARCH64)}
NATIVE = next((arch for arch in ARCHITECTURES.values() if arch.name == os.uname().machine), None)


class Decoder:
    """All that reads one processor's machine code.

    Each ability is a module of the processor's package, and is imported on first use. It is None
    if the processor lacks it, or if it does not load.
    """

    def __init__(self, elf_machine: int) -> None:
        self._architecture = ARCHITECTURES.get(elf_machine)

    @cached_property
    def linkage(self) -> Linkage | None:
        return cast("Linkage | None", self._load("linkage"))

    @cached_property
    def dataflow(self) -> Dataflow | None:
        return cast("Dataflow | None", self._load("dataflow"))

    @cached_property
    def interpreter(self) -> Interpreter | None:
        return cast("Interpreter | None", self._load("interpreter"))

    def _load(self, ability: str) -> object:
        if not (self._architecture and ability in self._architecture.abilities):
            return None
        try:
            return import_module(f"{__name__}.{self._architecture.name}.{ability}")
        except ImportError:  # capstone has a native library, which may not load on a node
            logging.getLogger(__name__).debug("loading the decoder's %s", ability, exc_info=True)
            return None


decoder_for = cache(Decoder)

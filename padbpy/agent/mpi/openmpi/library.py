"""One build of Open MPI, and what is worked out once for all the ranks that run it."""

from __future__ import annotations

import os
import re
from functools import cached_property, partial

from padbpy.agent.capture.elf import ElfFile
from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Memory
from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.openmpi.layout import SIZED, Layout, NoLayout, known_builds
from padbpy.agent.mpi.openmpi.objects import CLASS_SIZE_AT, Types

_MAJORS = ("4", "5")  # whose flags, tags and messaging layer are known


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
        from padbpy.agent.mpi.openmpi.headers import from_headers
    except ImportError:
        raise NoLayout("pyelftools is needed to read its headers") from None
    return from_headers(library_path, version)


def _only(related: list[Layout]) -> Layout:
    # Within a series, the only changes to these structs have been ones that alter their sizes.
    if len(related) != 1:
        raise NoLayout("it is not in padbpy's table")
    return related[0]


def address_of(module: Module, name: str) -> int:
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
    def __init__(self, image: Image) -> None:
        self._image = image
        self._types: dict[tuple[str, tuple[int, ...]], Types | str] = {}

    def types(self, module: Module, memory: Memory, version: str) -> Types:
        if version.partition(".")[0] not in _MAJORS:
            raise Untrusted(f"padbpy reads Open MPI 4 and 5, not {version}")
        classes = (address_of(module, f"{name}_class") for name in SIZED)
        signature = tuple(memory.pointer(address + CLASS_SIZE_AT) for address in classes)
        if (version, signature) not in self._types:
            found: Types | str
            try:
                found = Types(choose(self._image, version, signature))
            except NoLayout as error:
                found = f"the layout of this build is unknown: {error}"
            self._types[version, signature] = found
        found = self._types[version, signature]
        if isinstance(found, str):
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

"""Choosing the layout for a running library, from the cheapest source that is sure of it."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from importlib import import_module

from padbpy.agent.elf import ElfFile
from padbpy.agent.images import Image
from padbpy.agent.mpi.openmpi.layout import Layout, NoLayout, known_builds


def preload() -> None:
    known_builds()
    import_module("atexit")  # a temporary folder imports it when it is first made
    with suppress(ImportError):
        import_module("padbpy.agent.mpi.openmpi.headers")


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

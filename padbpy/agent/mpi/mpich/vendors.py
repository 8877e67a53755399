"""Naming a library of the MPICH family by what is in it."""

from __future__ import annotations

import re
from typing import NamedTuple

from padbpy.agent.capture.elf import ElfFile
from padbpy.agent.capture.images import Image
from padbpy.agent.mpi.common import constants_of

# What each prints for MPI_Get_library_version, and its own version where that is not MPICH's.
_VENDORS = (
    ("Intel MPI", rb"Intel\(R\) MPI Library[^\0]{1,40} for Linux", rb"\0(20\d\d\.\d[\d.]*)\0"),
    ("Cray MPICH", rb"CRAY MPICH version", rb"CRAY MPICH version (\d+(?:\.\d+)+)"),
    ("MVAPICH", rb"MVAPICH2?(?:-[\w-]+)? Version", None),
)
_DEVICE = re.compile(rb"\0(ch[34]:[\w:, ]+)\0")
_VERSION = re.compile(rb"\0(\d\.\d+(?:\.\d+)?(?:(?:a|b|rc)\d+)?)(?=\0)")
_NEAR = 8192  # one file defines the version and the device, with the options of `configure`


class Build(NamedTuple):
    vendor: str
    version: str | None
    device: str | None  # such as "ch4:ucx ofi"

    @property
    def name(self) -> str:
        if self.version is None and self.vendor == "MPICH":
            return "MPICH or a derivative"
        return " ".join(filter(None, (self.vendor, self.version)))


def is_of_the_family(image: Image) -> bool:
    return image.implements_mpi and any(
        map(image.elf.symbol, ("MPIR_Dup_fn", "MPII_Version_string"))
    )


def identify(elf: ElfFile) -> Build:
    constants = constants_of(elf)
    build = build_in(constants)
    symbol = elf.symbol("MPII_Version_string")
    if symbol and not any(own for vendor, _, own in _VENDORS if vendor == build.vendor):
        stated = _VERSION.match(b"\0" + elf.read_loaded(symbol.address, 32))
        return build._replace(version=stated[1].decode()) if stated else build
    return build


def build_in(constants: bytes) -> Build:
    device = _DEVICE.search(constants)
    named = (row for row in _VENDORS if re.search(row[1], constants))
    vendor, _, own = next(named, ("MPICH", None, None))
    version = None
    if own:
        version = re.search(own, constants)
    elif device:
        at = device.start()
        near = _VERSION.finditer(constants, max(0, at - _NEAR), at + _NEAR)
        version = min(near, key=lambda found: abs(found.start() - at), default=None)
    return Build(vendor, *(found[1].decode() if found else None for found in (version, device)))

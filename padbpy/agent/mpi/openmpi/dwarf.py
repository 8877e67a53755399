"""A layout from debug information. Slow to import, so only imported when it is needed.

Open MPI compiles one file, ompi_debuggers.c, with -g whatever the build's flags, and has it
mention the types that debuggers want. So any library that was not stripped describes itself.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from typing import IO, Any

from elftools.elf.elffile import ELFFile

from padbpy.agent.mpi.openmpi.layout import FIELDS, Layout, NoLayout

UNIT = "ompi_debuggers.c"
_SEARCH_SECONDS = 10


def from_dwarf(file: IO[bytes]) -> Layout:
    try:
        structs = _structs(file)
        sizes = {name: _size(structs[name]) for name in FIELDS}
        places = {
            f"{name}.{field}": _place(structs[name], paths, code)
            for name, fields in FIELDS.items()
            for field, (paths, code) in fields.items()
        }
    except NoLayout:
        raise
    except Exception as error:  # pyelftools raises all sorts on input that it does not expect
        raise NoLayout(f"its debug information cannot be read ({error!r})") from None
    return Layout(sizes, places)


def _structs(file: IO[bytes]) -> dict[str, Any]:
    deadline = time.monotonic() + _SEARCH_SECONDS
    elf: Any = ELFFile(file)
    for unit in elf.get_dwarf_info(follow_links=False).iter_CUs():
        if time.monotonic() > deadline:
            raise NoLayout("its debug information takes too long to search")
        top = unit.get_top_DIE()
        if _name(top).endswith(UNIT):
            structs = {
                _name(entry): entry
                for entry in top.iter_children()
                if entry.tag == "DW_TAG_structure_type" and "DW_AT_byte_size" in entry.attributes
            }
            if missing := FIELDS.keys() - structs.keys():
                raise NoLayout(f"its debug information lacks {min(missing)}")
            return structs
    raise NoLayout("its debug information lacks Open MPI's types")


def _place(entry: Any, paths: str, code: str) -> list[int]:
    for path in paths.split("|"):
        place = _member(entry, path)
        if place and (code == "x" or place[1] == struct.calcsize(code)):
            return place
    raise NoLayout(f"its {_name(entry)} has no {paths} of the usual size")


def _member(entry: Any, path: str) -> list[int] | None:
    offset = 0
    for name in path.split("."):
        member = next((child for child in entry.iter_children() if _name(child) == name), None)
        if member is None:
            return None
        location = member.attributes["DW_AT_data_member_location"].value
        offset += location if isinstance(location, int) else _plus_constant(location)
        entry = _type(member)
    return [offset, _size(entry)]


def _plus_constant(expression: list[int]) -> int:
    # DWARF 2 gives an offset as DW_OP_plus_uconst and a LEB128 number.
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(expression[1:]))


def _type(entry: Any) -> Any:
    """The type of an entry, without typedefs and qualifiers."""
    entry = entry.get_DIE_from_attribute("DW_AT_type")
    wrappers = ("typedef", "volatile_type", "const_type", "atomic_type")
    return _type(entry) if entry.tag.removeprefix("DW_TAG_") in wrappers else entry


def _size(entry: Any) -> int:
    if "DW_AT_byte_size" in entry.attributes:
        return int(entry.attributes["DW_AT_byte_size"].value)
    if entry.tag == "DW_TAG_pointer_type":  # clang leaves the size out
        return 8
    bounds = next(entry.iter_children()).attributes
    if "DW_AT_count" in bounds:
        return int(bounds["DW_AT_count"].value) * _size(_type(entry))
    return (int(bounds["DW_AT_upper_bound"].value) + 1) * _size(_type(entry))


def _name(entry: Any) -> str:
    name = entry.attributes.get("DW_AT_name")
    return name.value.decode(errors="replace") if name and isinstance(name.value, bytes) else ""


_COMPILE_SECONDS = 10
# From the library's folder: an ordinary prefix, Debian's two, and Red Hat's.
_INCLUDE_FOLDERS = (
    "../include",
    "openmpi/include",
    "../../include",
    f"../../../include/openmpi-{os.uname().machine}",
)
_SOURCE = """\
/* peruse-internal.h needs a header that is not installed, so keep it out by its own guard. */
#define _PERUSE_INTERNAL_H_
#include "ompi_config.h"
#include "mpi.h"
#if OMPI_MAJOR_VERSION != {} || OMPI_MINOR_VERSION != {} || OMPI_RELEASE_VERSION != {}
#error they belong to another version
#endif
#include "ompi/communicator/communicator.h"
#include "ompi/mca/pml/base/pml_base_recvreq.h"
#include "ompi/mca/pml/base/pml_base_sendreq.h"
"""


def from_headers(library_path: str, version: str) -> Layout:
    """Compile the internal headers, which Debian and `--with-devel-headers` install."""
    include = _include_folder(os.path.dirname(library_path))
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        raise NoLayout("there is no C compiler to read its headers with")
    command = [compiler, "-g", "-fno-eliminate-unused-debug-types", "-w", "-c", UNIT, "-o", "out.o"]
    command += [f"-I{include}", f"-I{include}/openmpi"]
    try:
        with tempfile.TemporaryDirectory(prefix="padbpy-") as folder:
            with open(os.path.join(folder, UNIT), "wb") as source:
                source.write(_SOURCE.format(*version.split(".")).encode())
            _compile(command, folder)
            with open(os.path.join(folder, "out.o"), "rb") as compiled:
                return from_dwarf(compiled)
    except OSError as error:
        raise NoLayout(f"its headers could not be compiled ({error})") from None


def _include_folder(library_folder: str) -> str:
    for relative in _INCLUDE_FOLDERS:
        folder = os.path.join(library_folder, relative)
        if os.path.isfile(f"{folder}/openmpi/ompi/communicator/communicator.h"):
            return folder
    raise NoLayout("its internal headers are not installed")


def _compile(command: list[str], folder: str) -> None:
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, "TMPDIR": folder, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,  # the agent's own streams carry its protocol
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=_COMPILE_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise NoLayout(f"its headers took over {_COMPILE_SECONDS} s to compile") from None
        finally:
            if process.returncode is None:  # the driver does its work in children
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        error = output.partition("error: ")[2].partition("\n")[0] or output.strip()[:200]
        raise NoLayout(f"its headers do not compile ({error})")

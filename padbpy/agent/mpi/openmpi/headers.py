"""A layout from the internal headers, which Debian and `--with-devel-headers` install."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile

from padbpy.agent.mpi.openmpi.dwarf import UNIT, from_dwarf
from padbpy.agent.mpi.openmpi.layout import Layout, NoLayout

_SECONDS = 10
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
    include = _find(os.path.dirname(library_path))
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


def _find(library_folder: str) -> str:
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
            output = process.communicate(timeout=_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise NoLayout(f"its headers took over {_SECONDS} s to compile") from None
        finally:
            if process.returncode is None:  # the driver does its work in children
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        error = output.partition("error: ")[2].partition("\n")[0] or output.strip()[:200]
        raise NoLayout(f"its headers do not compile ({error})")

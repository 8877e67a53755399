"""MPICH from PyPI and conda-forge, each in its own folder: its files clash with Open MPI's."""

import functools
import os
import subprocess
import sys
import tempfile

from tests.support import require, require_command
from tests.support.jobs import Mpi

# Shared memory only, so that UCX opens no socket.
ONE_NODE = {"UCX_TLS": "self,sm"}
# MPICH 5 then takes each rank to be on its own node, or two on each, and uses UCX between them.
APART = {**ONE_NODE, "MPIR_CVAR_NOLOCAL": "1"}
IN_PAIRS = {**ONE_NODE, "MPIR_CVAR_NUM_CLIQUES": "2"}

_folders = []  # removed when the tests end


def _folder():
    _folders.append(tempfile.TemporaryDirectory(prefix="padbpy-tests-"))
    os.chmod(_folders[-1].name, 0o755)
    return _folders[-1].name


@functools.cache
def wheel(version="5.0.2"):
    """The `Mpi` of PyPI's `mpich`, installed once in a run."""
    folder = _folder()
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--ignore-installed"]
    done = subprocess.run([*install, "--prefix", folder, f"mpich=={version}"], check=False)
    require(done.returncode == 0, f"the wheel of mpich {version}")
    return Mpi(f"mpich-wheel-{version}", f"{folder}/bin/", "")


def mpich_over_udp():
    """One with libfabric, which Debian's lacks."""
    return wheel("4.3.2")


@functools.cache
def conda_forge(version):
    """Its compiler needs MPICH_CC, as it names the one that the package was built with."""
    prefix = f"{_folder()}/env"
    create = [require_command("micromamba"), "create", "-qy", "-c", "conda-forge", "-p", prefix]
    subprocess.run([*create, f"mpich={version}=h*"], check=True)
    return Mpi(f"mpich-conda-{version}", f"{prefix}/bin/", "")

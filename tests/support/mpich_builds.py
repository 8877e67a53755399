"""Builds of MPICH from PyPI and conda-forge."""

from tests.support.installs import from_conda_forge, from_pypi
from tests.support.jobs import Mpi

# Shared memory only, so that UCX opens no socket.
ONE_NODE = {"UCX_TLS": "self,sm"}
# MPICH 5 then takes each rank to be on its own node, or two on each, and uses UCX between them.
APART = {**ONE_NODE, "MPIR_CVAR_NOLOCAL": "1"}
IN_PAIRS = {**ONE_NODE, "MPIR_CVAR_NUM_CLIQUES": "2"}


def wheel(version="5.0.2"):
    return Mpi(f"mpich-wheel-{version}", f"{from_pypi(f'mpich=={version}')}/bin/", "")


def mpich_over_udp():
    """One with libfabric, which Debian's lacks."""
    return wheel("4.3.2")


def conda_forge(version):
    """Its compiler needs MPICH_CC, as it names the one that the package was built with."""
    return Mpi(f"mpich-conda-{version}", f"{from_conda_forge(f'mpich={version}=h*')}/bin/", "")

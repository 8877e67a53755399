"""Builds of the MPICH family from Debian, PyPI and conda-forge."""

import contextlib
import os
from functools import partial
from pathlib import Path
from unittest import mock

from tests.support.installs import from_conda_forge, from_pypi
from tests.support.jobs import MPICH, Mpi

# Shared memory only, so that UCX opens no socket.
ONE_NODE = {"UCX_TLS": "self,sm"}
# MPICH 5 then takes each rank to be on its own node, or two on each, and uses UCX between them.
APART = {**ONE_NODE, "MPIR_CVAR_NOLOCAL": "1"}
IN_PAIRS = {**ONE_NODE, "MPIR_CVAR_NUM_CLIQUES": "2"}
# Every rank on its own node, over loopback. Each library ignores the other's variables.
LIBFABRIC = {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1", "I_MPI_FABRICS": "ofi"}
OVER_UCX = {**APART, "MPIR_CVAR_CH4_NETMOD": "ucx"}
_LOOPBACK = {
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
    "HYDRA_IFACE": "lo",
}


def wheel(version="5.0.2"):
    return Mpi(f"mpich-wheel-{version}", f"{from_pypi(f'mpich=={version}')}/bin/", "")


def mpich_over_udp():
    """One with libfabric, which Debian's lacks."""
    return wheel("4.3.2")


def conda_forge(version):
    """Its compiler needs MPICH_CC, as it names the one that the package was built with."""
    return Mpi(f"mpich-conda-{version}", f"{from_conda_forge(f'mpich={version}=h*')}/bin/", "")


def mvapich():
    return Mpi("mvapich", f"{from_conda_forge('mvapich=4.1')}/bin/", "")


def intel(runtime, headers):
    packages = [f"impi-rt=={runtime}", f"impi-devel=={headers}"]
    # Earlier releases have libfabric within them.
    packages += ["modified-libfabric"] * runtime.startswith("2021.19")
    return Mpi(f"intel-{runtime}", f"{from_pypi(*packages)}/bin/", "")


INTEL = "Intel MPI 2021.19.2"
UNLISTED = "MPICH 3.4.3 with ch4"  # from which Cray's derives
# Those that padbpy ships a layout for, by the name that it gives each.
FAMILY = {
    "MPICH 3.4.3": partial(conda_forge, "3.4"),
    "MPICH 4.0.2": lambda: MPICH,
    "MPICH 4.1.2": partial(conda_forge, "4.1"),
    "MPICH 4.2.3": partial(conda_forge, "4.2"),
    "MPICH 4.3.2": partial(wheel, "4.3.2"),
    "MPICH 5.0.2": wheel,
    "MVAPICH 4.1": mvapich,
    INTEL: partial(intel, "2021.19.3", "2021.19.0"),
}
# It ships layouts for these too, which only the probe tries.
_EARLIER_INTEL = {
    "2021.9": "2021.9.0",
    "2021.10": "2021.10.0",
    "2021.11": "2021.11.0",
    "2021.12": "2021.12.1",
    "2021.13": "2021.13.1",
    "2021.14": "2021.14.2",
    "2021.15": "2021.15.0",
    "2021.16": "2021.16.2",
    "2021.17": "2021.17.2",
    "2021.18": "2021.18.1",
}
SHIPPED = FAMILY | {
    f"Intel MPI {series}": partial(intel, wheels, wheels)
    for series, wheels in _EARLIER_INTEL.items()
}


@contextlib.contextmanager
def loaded(name):
    """One of `SHIPPED`, or `UNLISTED`, with the variables that a site's module file would set."""
    mpi = wheel("3.4.3") if name == UNLISTED else SHIPPED[name]()
    root = os.path.dirname(mpi.prefix.rstrip("/"))
    environ = {**ONE_NODE, **_LOOPBACK, "MPICH_CC": "gcc"}
    if mpi is not MPICH:
        environ["LD_LIBRARY_PATH"] = f"{root}/lib:{root}/lib/libfabric"
    if name.startswith("Intel"):
        (provider,) = Path(root).glob("lib/**/libtcp-fi.so")
        environ["PATH"] = f"{root}/bin:{os.environ['PATH']}"
        environ |= {"I_MPI_ROOT": root, "FI_PROVIDER_PATH": str(provider.parent)}
    if name in ("MPICH 4.1.2", UNLISTED):  # whose TCP providers stall, or do no matching
        environ["FI_PROVIDER"] = "sockets"
    with mock.patch.dict(os.environ, environ):
        yield mpi

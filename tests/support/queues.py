"""Reading a live rank's queues, and what queues_known.c leaves in them."""

import contextlib
import os
import sys

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.model.queues import Communicator, Traffic
from tests.support import PROGRAMS
from tests.support.installs import from_conda_forge
from tests.support.jobs import OPEN_MPI, OPEN_MPI_WHEEL, Mpi

BUILDS = [pytest.param(mpi, id=mpi.name) for mpi in (OPEN_MPI, OPEN_MPI_WHEEL)]
OB1 = ("--mca", "pml", "ob1")
TCP = (*OB1, "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo")
UCX = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"}
UCX |= {"UCX_TLS": "self,sm"}
UCX_TCP = {**UCX, "UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lo"}
CM = {"OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "ofi", "OMPI_MCA_btl": "self"}
CM |= {"FI_TCP_IFACE": "lo", "FI_UDP_IFACE": "lo"}
WORLD = "MPI_COMM_WORLD"
LARGE = 400000
NOTHING = Traffic((), (), ())


def conda_open_mpi():
    """Open MPI 5 with the newest UCX. Its compiler needs OMPI_CC."""
    prefix = from_conda_forge("openmpi=5", "ucx")
    flags = (*OPEN_MPI.flags, "--mca", "plm_rsh_agent", "false")
    return Mpi("openmpi-conda", f"{prefix}/bin/", "", flags)


def with_ucx(version):
    """The settings that put another version of UCX under Debian's Open MPI."""
    return {**UCX, "LD_LIBRARY_PATH": f"{from_conda_forge(f'ucx={version}')}/lib"}


def over_libfabric(provider, **more):
    return {**CM, "FI_PROVIDER": provider, "OMPI_MCA_mtl_ofi_provider_include": provider, **more}


def read(pid):
    with contextlib.closing(Target(pid, Images())) as target:
        return QueueReaders().read(target, target.memory())


def checked(pid, summary, expected):
    """The queues, from one reading whose summary must be as expected."""
    queues = read(pid)
    assert summary(queues) == expected, queues.reason
    return queues


def brief(messages):
    return messages and tuple((m.communicator, m.peer, m.tag, m.bytes) for m in messages)


def own(queues):
    """The program's own messages, by queue, leaving out the queues known to be empty."""
    names = ("receives", "sends", "unexpected", "probes")
    return {name: brief(getattr(queues, name)) for name in names if getattr(queues, name) != ()}


KNOWN = {
    0: {
        "receives": (
            (WORLD, 1, 10, 12),
            (WORLD, "any", 11, 4),
            ("copy", 2, "any", 0),
            ("copy", 3, 12, 20),
            ("reversed", 3, 13, 96),
            ("even", 2, 15, 28),
            ("bridge", 3, 14, LARGE),
            ("comm#8", "any", "any", 1),
        ),
        "sends": ((WORLD, 1, 20, LARGE), ("copy", 3, 21, LARGE), ("reversed", 2, 22, 48)),
        "unexpected": (
            (WORLD, 1, 30, 20),
            (WORLD, 1, 31, 0),
            ("reversed", 1, 32, 1000),
            ("bridge", 1, 33, LARGE),
        ),
    },
    1: {"sends": (("bridge", 0, 33, LARGE),), "unexpected": ((WORLD, 0, 20, LARGE),)},
    2: {"unexpected": (("reversed", 0, 22, 48),), "probes": (("reversed", 3, 40, None),)},
    3: {"unexpected": (("copy", 0, 21, LARGE),)},
}


def check_known(job, reason=None):
    """With a reason, probes are unknown."""
    unknown = {"probes": None} if reason else {}
    found = {rank: checked(pid, own, KNOWN[rank] | unknown) for rank, pid in job.pids.items()}
    for rank, queues in found.items():
        half, other = ("0,2", "1,3") if rank % 2 == 0 else ("1,3", "0,2")
        assert queues.communicators == (
            Communicator(WORLD, 0, 4, rank, "0-3"),
            Communicator("MPI_COMM_SELF", 1, 1, 0, str(rank)),
            Communicator("copy", 3, 4, rank, "0-3"),
            Communicator("reversed", 4, 4, 3 - rank, "3,2,1,0"),
            Communicator("odd" if rank % 2 else "even", 5, 2, rank // 2, half),
            Communicator("bridge", 7, 2, rank // 2, half, other),
            Communicator("comm#8", 8, 4, rank, "0-3"),
        )
        ids = {comm.name: comm.id for comm in queues.communicators}
        for message in queues.receives + queues.sends + queues.unexpected + (queues.probes or ()):
            assert message.communicator_id == ids[message.communicator]
        assert (queues.reason, queues.totals) == (reason, None)
    return found


def run_python(script):
    """Run a script as the agent may be run: with no site folder, and a path handed to it."""
    path = [str(PROGRAMS.parent.parent), *sys.path]
    argv = [sys.executable, "-I", "-S", "-c", f"import sys; sys.path[:] = {path!r}\n{script}"]
    return os.waitstatus_to_exitcode(os.waitpid(os.posix_spawn(argv[0], argv, os.environ), 0)[1])

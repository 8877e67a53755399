"""The verdict over soft RoCE, as an ordinary user."""

import contextlib
import dataclasses

import pytest

from tests.support import wait_for
from tests.support.cases import CASES, judge
from tests.support.command import padbpy_argv
from tests.support.jobs import MPICH, OPEN_MPI
from tests.support.vm import PATIENT, SPINNING

pytestmark = [pytest.mark.wide, pytest.mark.timeout(1500)]

_UCX = {
    **{"UCX_TLS": "rc_verbs,ud_verbs,self", "UCX_NET_DEVICES": "rxe0:1"},
    **{"UCX_IB_GID_INDEX": "1", "UCX_UD_VERBS_ETH_DGID_CHECK": "n"},
}
_OPEN_MPI = {"OMPI_MCA_btl": "self", "OMPI_MCA_osc": "^ucx", **SPINNING}
_VERBS = "verbs;ofi_rxm"
FABRICS = {
    "openmpi-ucx": (
        OPEN_MPI,
        {**_UCX, **_OPEN_MPI, "OMPI_MCA_pml": "ucx"}
        | {"OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"},
    ),
    "mpich-ucx": (MPICH, _UCX),
    # This library has no counts, so that the card and the breakpoints are all there is.
    "openmpi-libfabric": (
        OPEN_MPI,
        {**_OPEN_MPI, "OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "ofi", "FI_VERBS_IFACE": "eth0"}
        | {"FI_UNIVERSE_SIZE": "8"}  # or its queues would be too long for soft RoCE
        | {"FI_PROVIDER": _VERBS, "OMPI_MCA_mtl_ofi_provider_include": _VERBS},
    ),
}
RING = dataclasses.replace(
    CASES["receive_ring"], must_name=(0, 1), words=("from rank 1", "0 -> 1 -> 0")
)
ALLOWED, REFUSED = 2, 3


def command(guest, name, fabric):
    mpi, case = FABRICS[fabric][0], CASES[name]
    program = guest.put(case.program(mpi))
    return [mpi.tool("mpirun"), *mpi.flags, "-n", 2, program, *case.arguments]


def started(guest, name, fabric):
    return guest.running(command(guest, name, fabric), 2, environ=FABRICS[fabric][1])


def packets(guest):
    return int(guest.as_root("cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"))


@contextlib.contextmanager
def busy_card(guest, fabric="openmpi-ucx"):
    """Another job, which is healthy and sends the same large messages over and over."""
    before = packets(guest)
    with started(guest, "healthy_long_exchange", fabric) as job:
        wait_for(lambda: packets(guest) > before + 1000, "the card to be busy", 300)
        yield job


def ask(guest, job, paranoid):
    guest.sysctl("kernel.perf_event_paranoid", paranoid)
    return guest.padbpy("--json", "-j", job.id)


def diagnosis(guest, job, paranoid):
    return ask(guest, job, paranoid).document["diagnosis"]


@pytest.mark.parametrize("fabric", FABRICS)
def test_a_deadlock_is_hung_and_a_long_transfer_beside_it_is_not(guest, fabric):
    before = packets(guest)
    with started(guest, "receive_ring", fabric) as job:
        assert packets(guest) > before
        judge(RING, ask(guest, job, REFUSED))
        with busy_card(guest, fabric) as other:
            judge(RING, ask(guest, job, ALLOWED))
            refused = diagnosis(guest, job, REFUSED)
            if fabric == "openmpi-libfabric":
                assert (refused["verdict"], refused["suspects"]) == ("unknown", [0, 1])
                assert "through the busy card rxe0" in refused["summary"]
                assert "kernel.perf_event_paranoid to 2" in refused["summary"]
            else:
                assert refused["verdict"] == "hung"
            for paranoid in (ALLOWED, REFUSED):
                assert diagnosis(guest, other, paranoid)["verdict"] in ("progressing", "unknown")


@pytest.mark.parametrize("fabric", ["openmpi-ucx", "openmpi-libfabric"])
def test_a_healthy_loop_is_progressing(guest, fabric):
    with started(guest, "healthy_token_ring", fabric) as job:
        assert diagnosis(guest, job, ALLOWED)["verdict"] == "progressing"
        assert diagnosis(guest, job, REFUSED)["verdict"] == "progressing"


def test_run_ends_a_deadlock_beside_a_busy_card(guest):
    fabric = "openmpi-libfabric"
    guest.sysctl("kernel.perf_event_paranoid", ALLOWED)
    run = padbpy_argv(PATIENT, "-Ohang-timeout=5s", "--run", "--", rmgr=None)
    argv = [*run, "chrt", "-i", 0, *command(guest, "receive_ring", fabric)]
    with busy_card(guest):
        result = guest.run(argv, environ=FABRICS[fabric][1])
    assert "ending the command and its ranks" in result.expect(124).err

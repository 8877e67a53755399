"""The receives that the MPICH family has posted to libfabric, against known operations."""

import contextlib
from collections import Counter
from itertools import product

import pytest

from tests.support import wait_for
from tests.support.command import padbpy
from tests.support.jobs import build, mpi_job
from tests.support.mpich_builds import INTEL, LIBFABRIC, loaded
from tests.support.mpich_queues import check_copy, expected, known_job, stop
from tests.support.queues import WORLD, brief, read
from tests.support.settling import LAST_STEPS, await_turns

pytestmark = pytest.mark.wide

BUILDS = ["MPICH 4.1.2", "MPICH 4.3.2", "MPICH 5.0.2", "MVAPICH 4.1", INTEL]
TCP = {**LIBFABRIC, "FI_PROVIDER": "tcp"}
PROVIDERS = {"tcp": TCP, "rxm": {**LIBFABRIC, "FI_PROVIDER": "tcp;ofi_rxm"}}


@contextlib.contextmanager
def ring(name, environ, *arguments, ranks=3, flags=()):
    with loaded(name) as mpi:
        program = build("mpich_waitall.c", mpi)
        with mpi_job(mpi, ranks, program, *arguments, flags=flags, environ=environ) as job:
            wait_for(lambda: job.log.read_text().count("prepared") == ranks, "the receives")
            await_turns(job.pids.values, LAST_STEPS)
            yield job


def check_ring(job):
    ranks = padbpy("--json", "-Q", job.id).document["ranks"]
    for rank, found in enumerate(ranks):
        left = (rank - 1) % len(ranks)
        keys = ("communicator", "peer", "tag", "bytes")
        receives = [tuple(map(one.get, keys)) for one in found["queues"]["receives"]]
        assert receives == [(WORLD, left, 0, 12), ("reversed", left, 8, 20)]


@pytest.mark.parametrize(
    ("name", "provider"),
    # With tcp, MPICH 4.1 stalls before this program is ready.
    [pair for pair in product(BUILDS, PROVIDERS) if pair != ("MPICH 4.1.2", "tcp")],
)
def test_every_field(name, provider):
    with loaded(name) as mpi, known_job(mpi, PROVIDERS[provider]) as job:
        queues = read(job.pids[0])
        assert Counter(brief(queues.receives)) == expected(0)["receives"], queues.reason
        assert queues.unexpected is None
        arrived = {(comm, tag): peer for comm, peer, tag, _ in expected(0)["unexpected"]}
        for message in queues.seen("unexpected"):
            assert message.peer in (None, arrived.pop((message.communicator, message.tag)))
        stop(job)
        check_copy(job.pids[0])


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("name", ["MPICH 4.3.2", INTEL])
def test_a_ring_of_waits(name, provider):
    with ring(name, PROVIDERS[provider]) as job:
        check_ring(job)
        report = " ".join(padbpy("--full-report", job.id).out.split())
    assert "HUNG: ranks [0-2] wait for each other" in report


@pytest.mark.parametrize("name", ["MPICH 4.1.2", "MPICH 4.3.2", "MPICH 5.0.2"])
def test_two_ranks_on_each_node(name):
    """Each node's first rank may get its address before the others."""
    environ = {**TCP, "MPIR_CVAR_NOLOCAL": "0", "MPIR_CVAR_NUM_CLIQUES": "2"}
    with ring(name, {**environ, "MPIR_CVAR_CLIQUES_BY_BLOCK": "1"}, ranks=4) as job:
        check_ring(job)


@pytest.mark.parametrize(
    ("name", "provider"), [(INTEL, "tcp"), (INTEL, "rxm"), ("MVAPICH 4.1", "rxm")]
)
def test_the_report_says_to_check_the_tags(name, provider):
    with loaded(name) as mpi:
        program = build("unpaired_tag.c", mpi)
        with mpi_job(mpi, 3, program, environ=PROVIDERS[provider]) as job:
            report = " ".join(padbpy("--full-report", job.id).out.split())
            queues = read(job.pids[2])
    assert "check the tags" in report
    assert brief(queues.partial.unexpected) == ((WORLD, 1, 7, None),)


def test_intel_mpi_with_two_ranks_on_each_node():
    flags = ("-launcher", "fork", "-hosts", "localhost,127.0.0.1", "-ppn", "2")
    environ = {"I_MPI_FABRICS": "shm:ofi", "I_MPI_HYDRA_IFACE": "lo"}
    with ring(INTEL, environ, ranks=4, flags=flags) as job:
        check_ring(job)


def test_without_its_stacks_a_rank_may_have_a_receive_that_is_in_no_list():
    with ring(INTEL, TCP) as job:
        queues = read(job.pids[0])
    assert queues.receives is None
    assert brief(queues.partial.receives) == ((WORLD, 2, 0, 12), ("reversed", 2, 8, 20))


def test_a_receive_that_has_left_its_list_leaves_the_queue_unknown():
    with loaded("MPICH 4.3.2") as mpi:
        program = build("mpich_stalled.c", mpi)
        with mpi_job(mpi, 2, program, environ=TCP) as job:
            queues = read(job.pids[0])
    assert (queues.receives, queues.partial) == (None, None)


def test_a_flood_is_unknown():
    with ring("MPICH 4.3.2", TCP, "1500") as job:
        assert read(job.pids[0]).receives is None
        assert len(read(job.pids[1]).receives) == 2


def test_a_provider_that_was_not_learnt():
    environ = {**LIBFABRIC, "FI_PROVIDER": "udp;ofi_rxd", "FI_UDP_IFACE": "lo"}
    with ring("MPICH 4.3.2", environ) as job:
        queues = read(job.pids[0])
    assert (queues.receives, queues.partial) == (None, None)
    assert "libfabric" in queues.reason

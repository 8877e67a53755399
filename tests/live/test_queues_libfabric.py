"""Open MPI's cm layer over libfabric, against real jobs whose pending operations are known."""

from collections import Counter

import pytest

from tests.support.jobs import OPEN_MPI, OPEN_MPI_WHEEL, build, mpi_job
from tests.support.queues import KNOWN, WORLD, brief, over_libfabric, read

pytestmark = pytest.mark.wide

BUILDS = pytest.mark.parametrize("mpi", [OPEN_MPI, OPEN_MPI_WHEEL], ids=lambda mpi: mpi.name)
TCP, UDP = over_libfabric("tcp;ofi_rxm"), over_libfabric("udp;ofi_rxd")
# The source is then in the match word, as with providers that cannot report it.
IN_WORD = {**TCP, "OMPI_MCA_mtl_ofi_tag_mode": "ofi_tag_1"}


@BUILDS
def test_receives_among_every_other_kind_of_request(mpi):
    with mpi_job(mpi, 4, build("queues_known.c", mpi), environ=TCP) as job:
        found = [read(job.pids[rank]) for rank in range(4)]
    assert Counter(brief(found[0].receives)) == Counter(
        (comm, peer, None if tag == "any" else tag, size)
        for comm, peer, tag, size in KNOWN[0]["receives"]
    )
    assert [queues.receives for queues in found[1:]] == [(), (), ()]
    assert brief(found[3].collective.receives) == (("odd", 1, -17, 24),)
    for queues in found:
        assert (queues.sends, queues.unexpected, queues.probes) == (None, None, None)
        assert "libfabric" in queues.reason


@BUILDS
@pytest.mark.parametrize("environ", [UDP, IN_WORD], ids=["udp", "source in word"])
def test_a_zero_that_may_be_a_wildcard_is_unknown(mpi, environ):
    with mpi_job(mpi, 3, build("queues_receives.c", mpi), environ=environ) as job:
        first, second = read(job.pids[0]), read(job.pids[1])
    anyone, last = ("any", 2) if environ is UDP else (None, None)
    assert set(brief(first.receives) or ()) == {
        (WORLD, 1, None, 4),
        (WORLD, anyone, 11, 8),
        (WORLD, 2, None, 12),
        ("reversed", 2, 0, 16),
        ("reversed", last, 13, 20),
        ("reversed", 1, 14, 24),
    }, first.reason
    assert "tag 0" in first.reason
    assert [(m.communicator, m.tag, m.bytes) for m in second.collective.receives] == [
        ("reversed", -17, 28)
    ]

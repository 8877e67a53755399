"""Every field of MPICH's queues, against real jobs whose pending operations are known."""

from collections import Counter

import pytest

from padbpy.model.ranges import fold
from tests.support.command import padbpy
from tests.support.jobs import MPICH, build, mpi_job
from tests.support.mpich_builds import APART, IN_PAIRS, ONE_NODE, conda_forge, wheel
from tests.support.mpich_queues import (
    IDS,
    NO_PROBES,
    QUEUES,
    check_copy,
    communicators,
    expected,
    known_job,
    own,
    stop,
)
from tests.support.queues import LARGE, WORLD, brief, checked, read

TCP = {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lo"}
LIBFABRIC = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}


def check_known(job, library, sends_known=(0, 1)):
    for rank, pid in job.pids.items():
        queues = checked(pid, own, expected(rank, sends_known))
        assert queues.communicators == communicators(rank)
        assert (queues.library, queues.probes, queues.totals) == (library, None, None)
        for name in QUEUES:
            assert all(
                m.communicator_id == IDS[m.communicator] for m in getattr(queues, name) or ()
            )
        if queues.sends is None:
            assert "keeps no peer or tag for a send within a node" in queues.reason
            assert queues.collective.sends is None
        else:
            assert queues.reason == NO_PROBES

    def broadcast(queues):
        return brief(queues.collective.receives)

    checked(job.pids[3], broadcast, (("odd", 1, 2, 24),))


@pytest.fixture(scope="class")
def job():
    with known_job(MPICH, ONE_NODE) as job:
        yield job


class TestDebian:
    def test_every_field(self, job):
        check_known(job, "MPICH 4.0.2")

    def test_each_communicator_has_its_messages_in_order(self, job):
        queues = checked(job.pids[0], own, expected(0))
        assert [m.tag for m in queues.receives] == [10, 11, "any", 12, 13, 15, 14, "any"]
        assert [m.tag for m in queues.unexpected] == [30, 31, 32, 33]

    def test_collectives_stand_apart(self, job):
        checked(job.pids[3], lambda q: brief(q.collective.unexpected), (("copy", 2, 287, 0),))
        checked(job.pids[2], lambda q: brief(q.collective.receives), (("copy", 1, 287, 0),))

    def test_the_command(self, job):
        checked(job.pids[0], own, expected(0))
        ranks = padbpy("--json", "-Q", job.id).document["ranks"]
        last = ranks[0]["queues"]["unexpected"][-1]
        assert [last[key] for key in ("communicator", "peer", "tag")] == ["bridge", 1, 33]
        assert last["bytes"] == LARGE


@pytest.mark.parametrize(
    ("environ", "sends_known"),
    [
        pytest.param(ONE_NODE, (), id="one node"),
        pytest.param(APART, (0, 1), id="apart"),
        pytest.param(IN_PAIRS, (1,), id="in pairs"),
        pytest.param(LIBFABRIC, (), id="libfabric", marks=pytest.mark.wide),
        pytest.param({**APART, "UCX_PROTO_ENABLE": "n"}, (0, 1), id="old", marks=pytest.mark.wide),
    ],
)
def test_wheel(environ, sends_known):
    with known_job(wheel(), environ) as job:
        check_known(job, "MPICH 5.0.2", sends_known)
        stop(job)
        check_copy(job.pids[0])


def test_debian_over_tcp():
    with known_job(MPICH, TCP) as job:
        check_known(job, "MPICH 4.0.2")
        stop(job)
        check_copy(job.pids[0])


@pytest.mark.parametrize(
    ("make", "environ", "reason"),
    [
        pytest.param(lambda: MPICH, {"UCX_TLS": "self,posix"}, None, id="debian"),
        pytest.param(
            lambda: MPICH, {**TCP, "UCX_RNDV_SCHEME": "put_zcopy"}, "transferred", id="debian put"
        ),
        pytest.param(wheel, {**APART, "UCX_TLS": "self,posix"}, "transferred", id="wheel apart"),
        pytest.param(
            wheel, {**ONE_NODE, "MPIR_CVAR_CH4_CMA_ENABLE": "0"}, "within a node", id="wheel"
        ),
    ],
)
def test_a_message_that_is_half_received(make, environ, reason):
    size = 1 << 26
    with mpi_job(make(), 2, build("mpich_stalled.c", make()), environ=environ) as job:
        checked(job.pids[0], own, {"receives": Counter([(WORLD, 1, 6, size)])})
        if reason:
            assert reason in checked(job.pids[1], own, {"sends": None}).reason
        else:
            checked(job.pids[1], own, {"sends": Counter([(WORLD, 0, 6, size)])})


def test_a_spawned_process_is_not_given_a_world_rank():
    with mpi_job(wheel(), 1, build("queues_spawn.c", wheel()), environ=ONE_NODE) as job:
        queues = checked(job.pids[0], own, {"receives": Counter([("child", None, 3, 4)])})
    child = queues.communicators[-1]
    assert (child.name, child.members, child.remote_members) == ("child", "0", None)
    assert "spawned" in queues.reason


def test_groups_of_every_form():
    members = [[1, 2, 3], [0, 1, 3], [3, 1], [2, 0, 3, 1], [0, 2, 1, 3]]
    for mpi in MPICH, wheel():
        with mpi_job(mpi, 4, build("mpich_groups.c", mpi), environ=ONE_NODE) as job:
            found = [comm.members for comm in read(job.pids[1]).communicators[2:]]
        assert found == list(map(fold, members))


def test_fortran():
    with mpi_job(MPICH, 2, build("queues_pair.f90", MPICH), environ=ONE_NODE) as job:
        for rank, pid in job.pids.items():
            checked(pid, own, {"receives": Counter([(WORLD, 1 - rank, 7, 24)])})


@pytest.mark.wide
@pytest.mark.parametrize(
    ("install", "version"), [(wheel, "5.0.0"), (wheel, "5.0.1"), (conda_forge, "5.0.2")]
)
def test_other_builds(install, version, monkeypatch):
    monkeypatch.setenv("MPICH_CC", "gcc")
    mpi = install(version)
    with known_job(mpi, {**ONE_NODE, "LD_LIBRARY_PATH": f"{mpi.prefix}../lib"}) as job:
        check_known(job, f"MPICH {version}", ())

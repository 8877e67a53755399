"""Open MPI over UCX, against real jobs whose pending operations are known."""

import contextlib

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.memory import Memory
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.readers import QueueReaders
from tests.support.command import padbpy
from tests.support.jobs import OPEN_MPI, OPEN_MPI_WHEEL, build, mpi_job
from tests.support.mpich_queues import stop
from tests.support.queues import (
    UCX,
    UCX_TCP,
    brief,
    check_known,
    conda_open_mpi,
    own,
    with_ucx,
)

pytestmark = pytest.mark.wide

NO_PROBES = "UCX keeps no record of a probe that is waiting"
SETUPS = {
    "debian": lambda: (OPEN_MPI, UCX),
    "debian tcp": lambda: (OPEN_MPI, UCX_TCP),
    "debian new protocols": lambda: (OPEN_MPI, {**UCX, "UCX_PROTO_ENABLE": "y"}),
    "ucx 1.12": lambda: (OPEN_MPI, with_ucx("1.12")),
    "ucx 1.15": lambda: (OPEN_MPI, with_ucx("1.15")),
    "ucx 1.17": lambda: (OPEN_MPI, with_ucx("1.17")),
    "wheel": lambda: (OPEN_MPI_WHEEL, UCX),
    "wheel old protocols": lambda: (OPEN_MPI_WHEEL, {**UCX, "UCX_PROTO_ENABLE": "n"}),
    "conda": lambda: (conda_open_mpi(), UCX),
    "conda tcp": lambda: (conda_open_mpi(), UCX_TCP),
}
BOTH = ("debian", "conda")


@pytest.fixture(autouse=True)
def compiler(monkeypatch):
    monkeypatch.setenv("OMPI_CC", "gcc")  # not the one that a package was built with


def started(setup, ranks, source, *arguments, **more):
    mpi, environ = SETUPS[setup]()
    return mpi_job(mpi, ranks, build(source, mpi), *arguments, environ=environ | more)


def own_but_probes(queues):
    return {name: messages for name, messages in own(queues).items() if name != "probes"}


@pytest.mark.parametrize("setup", SETUPS)
def test_every_field(setup):
    with started(setup, 4, "queues_known.c") as job:
        found = check_known(job, NO_PROBES)
        stop(job)
        broadcast = found[3].collective
        assert brief(broadcast.receives) == (("odd", 1, -17, 24),)
        assert [(m.communicator, m.peer, m.tag < -26) for m in broadcast.unexpected] == [
            ("copy", 2, True)
        ]
        for pid in job.pids.values():
            check_copy(pid)


def check_copy(pid):
    readers = QueueReaders()
    with contextlib.closing(Target(pid, Images())) as target:
        first = target.memory()
        queues = readers.read(target, first)
        assert len(first.used) < 150
        copy = Memory(-1, {page: first.page(page) for page in list(first.used)})
        assert readers.read(target, copy) == queues


@pytest.mark.parametrize("setup", BOTH)
def test_the_report_says_to_check_the_tags(setup):
    with started(setup, 4, "unpaired_tag.c") as job:
        assert "check the tags" in " ".join(padbpy("--full-report", job.id).out.split())

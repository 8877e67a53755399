"""Ranks that are hard to tell from the processes around them."""

import sys

import pytest

from tests.support import PROGRAMS
from tests.support.cases import SHORT_STALL, SHORT_WINDOW
from tests.support.command import padbpy, pids_of
from tests.support.installs import from_pypi
from tests.support.jobs import MPICH, OPEN_MPI, build, mpi_job, require_root
from tests.support.subjects import NOBODY

pytestmark = pytest.mark.wide


@pytest.mark.parametrize("title", ["title", "none"])
def test_a_rank_that_waits_on_a_socket_beside_an_idle_child(title):
    (packages,) = from_pypi("setproctitle").glob("lib/*/site-packages")
    command = (sys.executable, PROGRAMS / "retitled.py", title)
    with mpi_job(OPEN_MPI, 2, *command, environ={"PYTHONPATH": str(packages)}) as job:
        document = padbpy("--json", "-j", SHORT_WINDOW, SHORT_STALL, job.id).document
    assert pids_of(document) == job.pids
    assert "127.0.0.1" in document["diagnosis"]["summary"]


@pytest.mark.parametrize("mpi", [OPEN_MPI, MPICH], ids=lambda mpi: mpi.name)
def test_an_mpi_rank_that_has_changed_its_title(mpi):
    with mpi_job(mpi, 2, build("retitled.c", mpi)) as job:
        document = padbpy("--json", "-j", SHORT_WINDOW, job.id).document
    assert pids_of(document) == job.pids
    assert document["diagnosis"]["verdict"] == "hung"


@pytest.mark.parametrize("title", ['"worker"', '"x" x 300 . " step=1"'], ids=["short", "long"])
def test_perls_title(title):
    code = f'$| = 1; $0 = {title}; print "ready $ENV{{PMI_RANK}} $$\\n"; sleep'
    with mpi_job(MPICH, 2, "perl", "-e", code) as job:
        assert pids_of(padbpy("--json", "-x", "-Oscripts=bash", job.id).document) == job.pids


def test_root_finds_a_users_rank_that_has_changed_its_title():
    require_root()
    with mpi_job(MPICH, 2, build("retitled.c"), **NOBODY) as job:
        assert pids_of(padbpy("--json", "-x", job.id).document) == job.pids


def test_an_environment_that_is_lost_is_reported():
    with mpi_job(MPICH, 2, build("retitled.c", flags=("-static", "-s"))) as job:
        result = padbpy("-x", job.id, status=1)
    assert "written a title over its environment" in result.err

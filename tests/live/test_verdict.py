"""The verdict and its suspects, for real jobs on one node."""

import pytest

from tests.command import Result, padbpy_argv
from tests.hangs.cases import BASIC, CASES, SHORT_WINDOW, check, matrix, started
from tests.jobs import MPICH, OPEN_MPI

BY_DEFAULT = [
    *(case.name for case in BASIC),
    "messages-half_ping_pong",
    "messages-worker_computing",
    "collectives-crossed_order",
    "collectives-late_in_tree",
    "polling-test_spinning",
    "outside-file_lock",
    "stragglers-in_openmp",
    "threads-late_sender",
    "fortran-ring",
    "healthy-ping_pong",
]


@pytest.mark.parametrize(("case", "mpi"), matrix(CASES, BY_DEFAULT))
def test_the_verdict(case, mpi):
    with started(case, mpi) as job:
        check(case, lambda: Result.of(padbpy_argv("--json", "-j", SHORT_WINDOW, job.id)))


@pytest.mark.parametrize(
    ("name", "mpi"), [("messages-chain", MPICH), ("healthy-halo", OPEN_MPI)], ids=["hung", "not"]
)
def test_the_full_report_with_the_default_window(name, mpi):
    with started(CASES[name], mpi) as job:
        check(CASES[name], lambda: Result.of(padbpy_argv("--json", "--full-report", job.id)))

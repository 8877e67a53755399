"""The verdict and its suspects, for real jobs on one node."""

import dataclasses
import os
import socket

import psutil
import pytest

from padbpy.agent.linux.ages import asleep_for
from tests.support import wait_for
from tests.support.cases import (
    ALL,
    CASES,
    OVER_UDP,
    SHORT_STALL,
    SHORT_WINDOW,
    judge,
    matrix,
    started,
)
from tests.support.command import Result, padbpy_argv
from tests.support.jobs import MPICH, OPEN_MPI, build
from tests.support.mpich_builds import mpich_over_udp

# tests/replay has every case. These try what an agent must see for itself.
BY_DEFAULT = [
    *("unpaired_tag", "extra_step", "blocked_read", "root_exception", "long_computation"),
    *("healthy_reduce", "polling-test_spinning", "python-wakers-alarm_raises"),
]


def ask(job, *flags, perf=True):
    argv = padbpy_argv("--json", "-j", SHORT_WINDOW, SHORT_STALL, *flags, job.id)
    return Result.of(argv if perf else [build("without_perf.c"), *argv])


@pytest.mark.parametrize(("case", "mpi"), matrix(CASES, BY_DEFAULT))
def test_the_verdict(case, mpi, request):
    with started(case, mpi) as job:
        judge(case, ask(job))
        if request.node.get_closest_marker("wide"):
            result = ask(job, perf=False)
            if case.needs_perf and result.documents[0]["diagnosis"]["verdict"] == "unknown":
                unsure = {"must_name": (), "may_name": ALL, "permanent": False, "words": ()}
                case = dataclasses.replace(case, verdicts=("unknown",), **unsure)
            judge(case, result)


@pytest.mark.parametrize(
    ("name", "build_of"),
    [
        pytest.param(name, build_of, id=f"{name}-{mpi}", marks=pytest.mark.wide if wide else ())
        for name in ("healthy_token_ring", "healthy_long_exchange", "healthy-ping_pong")
        for mpi, build_of in (("openmpi", lambda: OPEN_MPI), ("mpich", mpich_over_udp))
        for wide in [(name, mpi) != ("healthy_token_ring", "openmpi")]
    ],
)
def test_a_healthy_loop_over_udp_is_not_hung(name, build_of):
    case = dataclasses.replace(CASES[name], verdicts=("progressing", "unknown"), may_name=ALL)
    with started(case, build_of(), environ=OVER_UDP) as job:
        kinds = {one.type for one in psutil.Process(job.pids[0]).net_connections()}
        assert socket.SOCK_DGRAM in kinds
        judge(case, ask(job))
        judge(case, ask(job, perf=False))


@pytest.mark.parametrize(
    ("name", "build_of"),
    [
        ("receive_ring", lambda: OPEN_MPI),
        pytest.param("receive_ring", mpich_over_udp, marks=pytest.mark.wide),
    ],
    ids=["ring-openmpi", "ring-mpich"],
)
def test_a_breakpoint_proves_a_deadlock_on_a_transport_that_cannot_be_counted(name, build_of):
    with started(CASES[name], build_of(), environ=OVER_UDP) as job:
        assert ask(job).document["diagnosis"]["verdict"] == "hung"
        assert ask(job, perf=False).document["diagnosis"]["verdict"] == "unknown"


@pytest.mark.wide
@pytest.mark.parametrize(("perf", "verdict"), [(True, "hung"), (False, "unknown")])
def test_traffic_over_libfabric_hides_no_deadlock_beside_it(perf, verdict):
    with started(CASES["messages-half_ping_pong"], mpich_over_udp(), environ=OVER_UDP) as job:
        diagnosis = ask(job, perf=perf).document["diagnosis"]
    assert (diagnosis["verdict"], diagnosis["suspects"]) == (verdict, [0, 1])


@pytest.mark.wide
@pytest.mark.parametrize(
    ("name", "verdict"), [("receive_ring", "unknown"), ("healthy-halo", "progressing")]
)
def test_a_static_and_stripped_mpich(name, verdict):
    case = dataclasses.replace(CASES[name], flags=("-O2", "-s", "-static-mpi", "-lm"))
    with started(case, MPICH) as job:
        diagnosis = ask(job).document["diagnosis"]
    assert diagnosis["verdict"] == verdict
    assert ("not stripped" in diagnosis["summary"]) == (verdict == "unknown")


@pytest.mark.wide
@pytest.mark.parametrize("name", ["blocked_read", "outside-stopped", "outside-fifo"])
@pytest.mark.parametrize("perf", [True, False], ids=["perf", "refused"])
def test_an_outside_wait_is_slow_until_it_has_lasted_and_looks_do_not_reset_it(name, perf):
    with started(CASES[name], OPEN_MPI) as job:
        young = ask(job, "-Ostall-timeout=1h", perf=perf).document["diagnosis"]
        assert (young["verdict"], young["suspects"]) == ("slow", [1])
        assert "once it has lasted 1h00m" in young["summary"]
        wait_for(lambda: asleep_for(job.pids[1], job.pids[1]) > 3, "the wait to last")
        for _ in range(2):
            old = ask(job, "-Ostall-timeout=3s", perf=perf).document["diagnosis"]
            assert (old["verdict"], old["suspects"]) == ("hung", [1]) and old["seconds"] >= 3


@pytest.mark.parametrize(
    ("name", "mpi"), [("messages-chain", MPICH), ("healthy-halo", OPEN_MPI)], ids=["hung", "not"]
)
def test_the_full_report_with_the_default_window(name, mpi):
    with started(CASES[name], mpi) as job:
        judge(CASES[name], Result.of(padbpy_argv("--json", "--full-report", job.id)))


@pytest.mark.wide
@pytest.mark.parametrize("lacking", ["gdb", "gdb-attach", "libdw"])
def test_without_its_own_unwinder_a_deadlock_is_unknown_and_says_why(lacking, tmp_path):
    flags, environ = [f"-Ounwinder={lacking}"], dict(os.environ)
    if lacking == "libdw":
        (tmp_path / "libdw.so.1").write_text("not a library")
        flags, environ["LD_LIBRARY_PATH"] = [], str(tmp_path)
    with started(CASES["receive_ring"], OPEN_MPI) as job:
        result = Result.of(padbpy_argv("--json", "-j", SHORT_WINDOW, *flags, job.id), env=environ)
    diagnosis = result.document["diagnosis"]
    assert diagnosis["verdict"] == "unknown"
    assert "own unwinder, which needs libdw" in diagnosis["summary"]
    assert "Have libdw installed" in diagnosis["summary"]
    assert "progress-window" not in diagnosis["summary"]


@pytest.mark.wide
def test_with_gdb_s_stacks_moving_messages_still_show_progress():
    with started(CASES["healthy-ping_pong"], OPEN_MPI) as job:
        result = Result.of(padbpy_argv("--json", "-j", SHORT_WINDOW, "-Ounwinder=gdb", job.id))
    assert result.document["diagnosis"]["verdict"] == "progressing"

"""--profile, and the straggler that a verdict names, on live jobs."""

import json
import os
import signal
import struct
import subprocess
import sys

import pytest

from padbpy.agent.linux import ages, procfs
from tests.support import PROGRAMS, profiles, runs_untraced, undisturbed, wait_for
from tests.support.command import Result, padbpy, padbpy_argv
from tests.support.jobs import MPICH, OPEN_MPI, OPEN_MPI_WHEEL, build, running
from tests.support.profiles import OPTIMISED, loaded, profile_of, top_function
from tests.support.pytorch import torch_job
from tests.support.subjects import UNPRIVILEGED, subject, without_perf

wide = pytest.mark.wide
BOTH = pytest.mark.parametrize("mpi", [OPEN_MPI, MPICH], ids=lambda mpi: mpi.name)


def test_the_loaded_rank_is_named_saved_and_folded(tmp_path):
    saved, folded = tmp_path / "saved.json", tmp_path / "stacks.txt"
    with loaded(OPEN_MPI, 4, build("uneven_load.c", OPEN_MPI)) as job:
        out = padbpy("--profile", "-Oprofile-time=8s", "--save", saved, job.id).out
        assert all(map(runs_untraced, job.pids.values()))
    assert "STRAGGLER: rank 2 holds up the rest" in out
    assert "in relax_cells at uneven_load.c:" in out
    assert padbpy("-i", saved, "--folded", folded).out == out
    counts = {stack: int(count) for stack, count in map(str.split, folded.read_text().splitlines())}
    assert {"main;relax_cells", "main;MPI_Allreduce"} <= counts.keys()
    assert sum(counts.values()) == pytest.approx(4 * 8000, abs=20)


@wide
@BOTH
def test_the_verdict_names_a_clear_straggler(mpi):
    with loaded(mpi, 4, build("uneven_load.c", mpi)) as job:
        diagnosis = padbpy("--json", "-Oprogress-window=3s", job.id).document["diagnosis"]
    assert diagnosis["stragglers"] == [2]
    assert "Rank 2 is a straggler" in diagnosis["summary"]


@wide
@BOTH
@pytest.mark.parametrize(
    ("loads", "stragglers"),
    [
        pytest.param((3000,) * 4, [], id="even"),
        pytest.param((1000, 1000, 10_000, 1000), [2], id="uneven"),
        # The agent's own turn on a processor would hold up the other rank.
        pytest.param((50, 25), [0], id="short steps"),
    ],
)
def test_shares_agree_with_the_programs_own_clock(mpi, loads, stragglers):
    with profiles.timed(mpi, len(loads), *loads, wrapper=UNPRIVILEGED) as job:
        first = profiles.clocks(job)
        argv = [*UNPRIVILEGED, *padbpy_argv("--profile", "--json", job.id)]
        found = Result.of(argv).expect().document["profile"]
        own = profiles.waiting_between(first, profiles.clocks(job))
    assert found["stragglers"] == stragglers
    assert {rank["rank"]: rank["waiting"] for rank in found["ranks"]} == pytest.approx(own, abs=0.1)


@wide
@BOTH
def test_ranks_that_share_a_processor_are_no_stragglers(mpi):
    """Rank 0 has one to itself, and so waits for the others most of the time."""
    first, *_, last = sorted(os.sched_getaffinity(0))
    with profiles.timed(mpi, 4, 20_000) as job:
        for rank, pid in job.pids.items():
            os.sched_setaffinity(pid, [last if rank else first])
        found = profile_of(job, 5)
        assert padbpy("-j", "--json", job.id).document["diagnosis"]["stragglers"] == []
    assert found["stragglers"] == []
    assert "in the queue for a processor" in found["summary"]


@wide
@BOTH
def test_twice_the_work_is_found_where_all_share_one_processor(mpi):
    with profiles.timed(mpi, 4, 20_000, 40_000, 20_000, 20_000) as job:
        for pid in job.pids.values():
            os.sched_setaffinity(pid, [max(os.sched_getaffinity(0))])
        assert profile_of(job)["stragglers"] == [1]


@wide
@pytest.mark.parametrize(("script", "stragglers"), [("unbalanced.in", [0]), ("balanced.in", [])])
def test_lammps(script, stragglers):
    with profiles.lammps(script) as job:
        found = profile_of(job)
    assert found["stragglers"] == stragglers
    assert top_function(found, 0) == "LAMMPS_NS::PairLJCut::compute"


@wide
@pytest.mark.parametrize(("arguments", "stragglers"), [((), [1]), (("even",), [])])
def test_fortran_whose_waits_leave_stale_frames(arguments, stragglers):
    with loaded(OPEN_MPI, 4, build("uneven_load.f90", OPEN_MPI, OPTIMISED), *arguments) as job:
        found = profile_of(job, 5)
    assert found["stragglers"] == stragglers
    assert top_function(found, 1) == "solver::advance"


@wide
@pytest.mark.parametrize("way", ["blocking", "polling"])
def test_mpi4py(way):
    with loaded(OPEN_MPI_WHEEL, 3, sys.executable, PROGRAMS / "uneven_load.py", way) as job:
        found = profile_of(job, 5)
    assert (found["stragglers"], top_function(found, 1)) == ([1], "smooth")


@wide
@pytest.mark.parametrize(("arguments", "stragglers"), [(("1",), [1]), ((), [])])
def test_pytorch(arguments, stragglers):
    with torch_job("uneven_load.py", *arguments, ranks=3) as job:
        found = profile_of(job, rmgr="pytorch")
    assert found["stragglers"] == stragglers
    assert [spot["function"] for spot in found["differences"]] == ["augment"] * len(stragglers)


@wide
@pytest.mark.parametrize("way", ["sleep", "poll", "thread", "kernel"])
def test_other_ways_to_be_late_and_to_wait(way):
    with loaded(OPEN_MPI, 3, build("uneven_ways.c", OPEN_MPI, OPTIMISED), way) as job:
        if way == "thread":
            resting = job.pids.values()
            wait_for(lambda: all((ages.asleep_for(p, p) or 0) > 3 for p in resting), "the join")
        found = profile_of(job, 5)
    assert found["stragglers"] == [1]
    assert top_function(found, 1) in ("fall_behind", *["<a long system call>"] * (way == "kernel"))


@wide
def test_without_perf():
    with loaded(MPICH, 2, build("timed_load.c", MPICH, OPTIMISED), 1000, 10_000) as job:
        result = Result.of([*without_perf(), *padbpy_argv("--profile", "--json", job.id)]).expect()
    assert result.document["profile"]["stragglers"] == [1]
    assert "perf is refused" in result.err


@wide
def test_a_deadlock_has_no_straggler_and_is_not_called_healthy():
    with loaded(OPEN_MPI, 2, build("receive_ring.c", OPEN_MPI)) as job:
        found = profile_of(job, 1)
    assert found["stragglers"] == []
    assert "whether the job is hung" in found["summary"]


@wide
def test_a_rank_that_exits_keeps_what_it_gave():
    with subject("spin") as job:
        argv = padbpy_argv("--profile", "--json", "-Oprofile-time=10m", job.id, rmgr="local")
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
            wait_for(lambda: profiles.has_sampled(run.pid), "some samples")
            os.kill(job.process.pid, signal.SIGKILL)
            document = json.loads(run.communicate(timeout=60)[0])
    assert run.returncode == 3
    assert [gap["reason"] for gap in document["missing"]] == ["it exited meanwhile"]
    assert document["profile"]["ranks"][0]["samples"] > 8
    assert document["profile"]["seconds"] < 600


@wide
@pytest.mark.parametrize("situation", ["spin", "epoll"])
def test_with_perf_nothing_is_stopped_or_woken(situation):
    with subject(situation, wrapper=UNPRIVILEGED) as job:
        pid = job.process.pid
        before = procfs.switches(pid, pid).voluntary
        argv = padbpy_argv("--profile", "-Oprofile-time=1s", pid, rmgr="local")
        assert "100%  main" in Result.of([*UNPRIVILEGED, *argv]).expect().out
        assert procfs.switches(pid, pid).voluntary == before


@wide
@pytest.mark.parametrize("perf", [True, False], ids=["perf", "no perf"])
@pytest.mark.parametrize("call", undisturbed.CALLS)
def test_no_system_call_is_disturbed(call, perf, tmp_path):
    (counts := tmp_path / "counts").touch()

    def made_and_wrong():
        return struct.unpack("2q", counts.read_bytes()[:16])

    with running([build("whole_calls.c"), call, counts]) as job:
        argv = padbpy_argv("--profile", "-Oprofile-time=1s", job.id, rmgr="local")
        assert Result.of([*([] if perf else without_perf()), *argv]).status in (0, 3)
        made = made_and_wrong()[0]
        wait_for(lambda: made_and_wrong()[0] > made, "the call in progress to end")
    assert made_and_wrong()[1] == 0

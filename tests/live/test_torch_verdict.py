"""The verdict on real PyTorch jobs on one node, at the first asking."""

from dataclasses import replace

import pytest

from tests.support import wait_for
from tests.support.cases import healthy, hung, judge, slow
from tests.support.command import Result, padbpy, padbpy_argv
from tests.support.jobs import build, running
from tests.support.nccl import nccl_job, standin_environ
from tests.support.pytorch import USUAL, torch_job, torchrun
from tests.support.settling import await_turns
from tests.support.supervised import manuals_command
from tests.support.torch_cases import CASES, RELEASES, flags, started

# tests/replay has every case.
BY_DEFAULT = ("uneven_inputs", "stuck_worker", "healthy_ddp")


def matrix(by_default=()):
    for name, case in CASES.items():
        for release in RELEASES:
            marks = () if release == USUAL and name in by_default else pytest.mark.wide
            yield pytest.param(case, release, id=f"{name}-{release}", marks=marks)


@pytest.mark.parametrize(("case", "release"), list(matrix(BY_DEFAULT)))
def test_the_verdict_on_pytorch(case, release, request):
    with started(case, release) as job:
        argv = padbpy_argv("--full-report", *flags(case), job.id)
        judge(case, Result.of([*argv, "--json"]))
        if request.node.get_closest_marker("wide"):
            judge(case, Result.of([build("without_perf.c"), *argv, "--json"]))


@pytest.mark.wide
def test_another_jobs_output_is_not_taken_for_this_ones():
    variables = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
    other = ["python3", "-uc", "import time; print('ready 0 1 another job'); time.sleep(600)"]
    with started(CASES["send_ring"]) as job, running(other, environ=variables):
        out = padbpy("--full-report", job.id).out
    assert "Last lines of output" in out and "another job" not in out


@pytest.mark.wide
@pytest.mark.parametrize("release", ["2.14-cuda", "2.16-cuda"])
@pytest.mark.parametrize(
    "case",
    [
        hung("nccl_standin.py mismatch", [2], False, words=("nccl_standin.py:",)),
        slow("nccl_standin.py behind", [2], words=("computing",)),
        replace(healthy("nccl_standin.py same", words=("long kernel",)), verdicts=("unknown",)),
    ],
    ids=lambda case: case.name,
)
def test_the_verdict_on_nccl_over_a_stand_in(case, release):
    with nccl_job(*case.arguments, ranks=3, release=release) as job:
        await_turns(job.pids.values)
        judge(case, Result.of(padbpy_argv("--full-report", "--json", job.id)))


def run(script, *arguments, environ=None, release=USUAL, kill="auto"):
    settings = ("-Ohang-timeout=4s", f"-Ohang-kill={kill}")
    launcher = [*padbpy_argv(*settings, "--run", "--", rmgr=None), *torchrun(4, release)]
    return torch_job(script, *arguments, launcher=launcher, environ=environ)


@pytest.mark.wide
@pytest.mark.parametrize("script", ["uneven_inputs.py", "stuck_worker.py", "loader_idle.py"])
def test_run_ends_a_hung_job(script):
    with run(script) as job:
        assert job.process.wait(120) == 124, job.output()
        assert "HUNG" in job.output()


@pytest.mark.wide
def test_run_ends_a_hung_job_straight_after_a_core_dump():
    with run(
        "stuck_worker.py", environ={"PADB_HANG_COMMAND": manuals_command("then gcore")}
    ) as job:
        assert job.process.wait(300) == 124, job.output()
        after = job.output().partition("hang-command: Saved corefile")[2]
        assert "padbpy: ending" in after and "padbpy: leaving" not in after, job.output()


@pytest.mark.wide
def test_run_never_ends_a_job_for_what_it_read_of_nccl():
    options = {"environ": standin_environ("2.16-cuda"), "release": "2.16-cuda", "kill": "always"}
    with run("nccl_standin.py", "mismatch", **options) as job:
        wait_for(lambda: "rests on NCCL" in job.output(), "the report", seconds=120)
        assert job.process.poll() is None

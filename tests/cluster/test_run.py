"""--run and --watch under Slurm."""

import json
import re
import subprocess

import psutil
import pytest

from tests.support import state, wait_for
from tests.support.cluster import LAUNCHES, OPEN_MPI_RUN, RUN, VENV, places

RING = LAUNCHES["pmix"][1]
TWO = "-N2 --ntasks-per-node=1"


def assert_ended(cluster, job):
    wait_for(lambda: "status " in job.output(), "padbpy to exit")
    assert "status 124" in job.output() and job.output().count("HUNG") == 1, job.output()
    assert "padbpy: warning" not in job.output()
    for _, pid, host in job.ranks:
        rank = cluster.processes(host).get(pid)
        assert not rank or state(rank.pid) in "ZX"


@pytest.mark.wide
def test_srun_outside_an_allocation(cluster):
    other = cluster.background(f"srun -n1 -w v16 --mpi=pmix {RING}", 1)
    job = cluster.background(f"({RUN} srun {TWO} -w v5,v6 --mpi=pmix {RING}; echo status $?)", 2)
    assert_ended(cluster, job)
    assert cluster.unharmed(other)
    wait_for(lambda: not cluster.agents(), "the agents to exit")


def test_srun_within_an_allocation_ends_only_its_own_step(cluster):
    srun = f"srun --overlap --mpi=pmix {RING}"
    job = cluster.sbatch(f"{srun} >/dev/null & {RUN} {srun}; echo status $?; wait", TWO, 2)
    assert_ended(cluster, job)
    assert len(cluster.padbpy("--json", "-x", job.id).document["ranks"]) == 2


@pytest.mark.wide
@pytest.mark.parametrize("launch", ["pmi2", "openmpi", "mpich"])
def test_other_launchers_in_a_script_with_no_ssh(cluster, launch):
    command = f"bash -c '{' '.join(LAUNCHES[launch])}; echo next line'"
    job = cluster.sbatch(f"PADB_LAUNCH_MODE=local,rmgr {RUN} {command}; echo status $?", TWO, 2)
    assert_ended(cluster, job)
    assert "next line" not in job.output()


@pytest.mark.wide
def test_ranks_on_other_hosts_are_ended_though_their_daemons_do_nothing(cluster):
    run = RUN.replace("timeout=1s", "timeout=3s")
    job = cluster.background(f"({run} {OPEN_MPI_RUN} -H v5,v6 {RING}; echo status $?)", 2)
    for _, pid, host in job.ranks:
        cluster.processes(host)[pid].parent().suspend()
    assert_ended(cluster, job)


@pytest.mark.wide
def test_a_watch_takes_one_step_and_ends_with_the_job(cluster):
    job = cluster.sbatch(f"srun --mpi=pmix {RING}", TWO, 2)
    argv = (f"{VENV}/bin/padbpy", "--mpi-watch", "--json", "--watch", "-Ointerval=100ms", job.id)
    with cluster.popen(*argv, stdout=subprocess.PIPE) as watching:
        try:
            for _ in range(4):
                assert places(json.loads(watching.stdout.readline())) == job.places
            steps = cluster.shell(f"scontrol show step {job.id}")
        finally:
            cluster.shell(f"scancel {job.id}")
        watching.communicate(timeout=120)
    assert sorted(re.findall(r"StepId=\d+\.(\d+)", steps)) == ["0", "1"]
    assert watching.returncode == 0


@pytest.mark.wide
def test_a_watch_over_ssh_replaces_lost_agents(cluster):
    job = cluster.sbatch(f"srun --mpi=pmix {RING}", TWO, 2)
    options = ("-Olaunch-mode=ssh", "-Ointerval=100ms")
    argv = (f"{VENV}/bin/padbpy", "-x", "--json", "--watch", *options, job.id)
    with cluster.popen(*argv, stdout=subprocess.PIPE) as watching:

        def complete():
            return places(json.loads(watching.stdout.readline())) == job.places

        try:
            assert complete()
            family = psutil.Process(watching.pid).children(recursive=True)
            (watcher,) = (process for process in family if process.name() == "padbpy")
            before = min(watcher.num_fds() for _ in range(3) if complete())
            cluster.agents()[0].kill()
            wait_for(lambda: not complete(), "the loss")
            wait_for(complete, "new agents")
            wait_for(lambda: complete() and watcher.num_fds() <= before, "as few descriptors")
            assert len(cluster.agents()) == 2
        finally:
            cluster.shell(f"scancel {job.id}")
        watching.communicate(timeout=120)

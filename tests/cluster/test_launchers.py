"""Launchers that cannot be installed, as real processes with their names and variables.

Each runs four ranks on two nodes, beside another job of the same user on the same nodes.
"""

import shlex
import shutil

import pytest

from tests.support import PROGRAMS
from tests.support.cluster import Started, places
from tests.support.jobs import build

SITE = "/home/site/launchers"
RANK = f"/usr/bin/python3 {SITE}/launched.py"
PMI = "PMI_RANK=$R PMI_SIZE=4"
# The daemon's name, and what it gives each rank. $JOB differs between the two jobs.
LAUNCHERS = {
    "intel": ("hydra_pmi_proxy", f"{PMI} I_MPI_HYDRA_UUID=a-$JOB MPI_LOCALNRANKS=2"),
    "hydra-port": ("hydra_pmi_proxy", "PMI_ID=$R"),
    "mvapich": ("mpispawn", f"{PMI} MV2_COMM_WORLD_RANK=$R MV2_COMM_WORLD_SIZE=4 MPIRUN_ID=$JOB"),
    "pals": ("palsd", "PALS_RANKID=$R PALS_APID=a-$JOB PALS_LOCAL_SIZE=2 PMIX_RANK=$R"),
    "alps": ("apinit", "ALPS_APP_PE=$R ALPS_APP_ID=$JOB"),
    "jsrun": ("jsmd", "JSM_NAMESPACE_RANK=$R JSM_NAMESPACE_SIZE=4 PMIX_NAMESPACE=1 PMIX_RANK=$R"),
    "flux": ("flux-shell", f"{PMI} FLUX_TASK_RANK=$R FLUX_JOB_SIZE=4 FLUX_JOB_ID=f$JOB"),
    "torchrun": (
        "torchrun",
        "RANK=$R WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=v5 MASTER_PORT=$JOB"
        " TORCHELASTIC_RUN_ID=none",
    ),
}
TORCHRUN = """#!/usr/bin/python3
import os, subprocess, sys
first, count = map(int, sys.argv[1:3])
ranks = [{**os.environ, "R": str(rank)} for rank in range(first, first + count)]
for child in [subprocess.Popen(sys.argv[3], shell=True, env=rank) for rank in ranks]:
    child.wait()
"""
BJOBS = """#!/bin/sh
echo '{"RECORDS":[{"JOBID":"7","JOBINDEX":"2","STAT":"RUN","USER":"alice","EXEC_HOST":"2*v5:v6"}]}'
"""
# Like the real one, its exec gives every copy the whole input. It stands in only for one node.
FLUX = """#!/bin/bash
case $1 in
jobs) echo '58|RUN|alice|1|v5|1.0|batch';;
getattr) echo /;;
exec) shift; while [[ $1 == --* ]]; do shift; done; exec ssh v5 "${@@Q}";;
esac
"""


@pytest.fixture
def site(cluster):
    folder = cluster.outside(SITE)
    folder.mkdir(exist_ok=True)
    shutil.copy(PROGRAMS / "launched.py", folder)
    for daemon in ("flux-broker-0", *(daemon for daemon, _ in LAUNCHERS.values())):
        shutil.copy(build("launcher.c"), folder / daemon)
    for name, text in (("torchrun", TORCHRUN), ("bjobs", BJOBS), ("flux", FLUX)):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    yield cluster
    shutil.rmtree(folder)


def daemon(name, first, count, variables, program=RANK):
    return f"{SITE}/{name} {first} {count} {shlex.quote(f'exec env {variables} {program}')}"


def start(cluster, name, commands, ranks):
    log = f"{SITE}/{name}.out"
    cluster.outside(log).touch()
    cluster.outside(log).chmod(0o666)
    for host, command in commands.items():
        cluster.shell(f"{command} </dev/null &>>{log} &", host=host)
    return cluster.await_ranks(Started(name, cluster.outside(log)), ranks)


def found(cluster, *arguments):
    path = [f"PATH={SITE}:/usr/bin:/bin", "FLUX_URI=local:///nowhere"]
    return places(cluster.padbpy("--json", "-x", *arguments, environ=path).document)


@pytest.mark.wide
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_an_element_of_an_lsf_array(site, launcher):
    name, variables = LAUNCHERS[launcher]
    for index in (3, 2):
        job = f"LSB_JOBID=7 LSB_JOBINDEX={index} JOB={index} SLURM_PROCID=0"
        commands = {
            host: f"{job} {daemon(name, first, 2, variables)}"
            for host, first in (("v5", 0), ("v6", 2))
        }
        started = start(site, f"job{index}", commands, 4)
    assert found(site, "-Ormgr=lsf", "7[2]") == started.places


@pytest.mark.wide
def test_torchrun_under_srun(site):
    command = daemon("torchrun", "$((SLURM_PROCID * 2))", 2, LAUNCHERS["torchrun"][1])
    job = site.sbatch(f"JOB=29500 srun bash -c {shlex.quote(command)}", "-N2 -n2", ranks=4)
    assert found(site, "-Ormgr=slurm", job.id) == job.places


@pytest.mark.parametrize("paths", [True, pytest.param(False, marks=pytest.mark.wide)])
def test_a_flux_batch_job_whose_ranks_have_inner_ids(site, paths):
    # With paths, even a neighbour whose inner job has the very id that is asked for is told apart.
    for outer, inner in (("ƒ22", "ƒ21" if paths else "ƒ5"), ("ƒ21", "ƒ5")):
        rank = f"FLUX_TASK_RANK=$R FLUX_JOB_SIZE=2 FLUX_JOB_ID={inner}"
        task = f"FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1 FLUX_JOB_ID={outer}"
        if paths:
            rank += f" FLUX_JOB_ID_PATH=/{outer}/{inner}"
            task += f" FLUX_JOB_ID_PATH=/{outer}"
        cleared = "-u FLUX_TASK_RANK -u FLUX_JOB_SIZE -u FLUX_JOB_ID -u FLUX_JOB_ID_PATH"
        broker = daemon("flux-broker-0", 0, 1, cleared, daemon("flux-shell", 0, 2, rank))
        job = start(site, outer[1:], {"v5": daemon("flux-shell", 0, 1, task, broker)}, 2)
    assert found(site, "-Ormgr=flux", "-Olaunch-mode=rmgr", "58") == job.places


@pytest.mark.wide
def test_mvapich_ranks_over_ssh_have_no_job_id(site):
    shutil.copy(build("launcher.c"), site.outside(SITE) / "mpirun_rsh")
    for index in (3, 2):
        variables = f"{LAUNCHERS['mvapich'][1]} MPISPAWN_MPIRUN_HOST=v5 MPISPAWN_MPIRUN_ID=$JOB"
        script = site.outside(SITE) / "spawn"
        script.write_text(f"JOB=$1 {daemon('mpispawn', '$2', 2, variables)}")
        command = f"ssh v$((5 + R)) sh {SITE}/spawn $PPID $((2 * R))"
        launcher = f"LSB_JOBID=7 LSB_JOBINDEX={index} {SITE}/mpirun_rsh 0 2 '{command}'"
        job = start(site, f"job{index}", {"v5": launcher}, 4)
    assert found(site, "-Ormgr=lsf", "7[2]") == job.places


@pytest.mark.wide
def test_torchrun_by_its_pid(site):
    command = daemon("torchrun", 0, 2, LAUNCHERS["torchrun"][1].replace("SIZE=4", "SIZE=2"))
    _, job = (site.background(f"JOB={port} {command}", 2) for port in (29500, 29501))
    assert found(site, "-Ormgr=mpirun", job.id) == job.places

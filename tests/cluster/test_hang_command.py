"""The manual's hang-commands under Slurm, and a job there that stays slow."""

import json

import pytest

from tests.support import wait_for
from tests.support.cluster import LAUNCHES, RUN, VENV
from tests.support.jobs import OPEN_MPI
from tests.support.supervised import manuals_command

pytestmark = pytest.mark.wide
RING = LAUNCHES["pmix"][1]
TWO = "-N2 --ntasks-per-node=1"


def supervised(command, launch):
    """A batch script, which works in a folder of its own."""
    run = RUN.replace("--run", f"-Ohang-command='{command}' --run")
    return f"mkdir -p ~/$SLURM_JOB_ID; cd ~/$SLURM_JOB_ID; {run} {launch}; echo status $?"


def await_exit(job):
    wait_for(lambda: "\nstatus " in job.output(), "padbpy to exit")


def test_the_manuals_requeue_stops_after_two(cluster):
    script = supervised(manuals_command("requeue"), f"srun --mpi=pmix {RING}")
    job = cluster.submit(script, f"{TWO} --requeue")

    def field(name):
        return cluster.shell(f"squeue -h -t all -j {job.id} -O {name}")

    for restarts in ("1", "2"):
        now = ["PENDING", restarts]
        wait_for(lambda now=now: field("State,RestartCnt").split() == now, "a requeue", seconds=120)
        cluster.shell(f"scontrol update JobId={job.id} StartTime=now", user="root")
    wait_for(lambda: field("State") == "COMPLETED", "the last try", seconds=120)
    assert field("RestartCnt") == "2" and job.output().count("HUNG") == 3, job.output()
    assert job.output().endswith("status 124\n")


def test_the_manuals_core_file_from_another_node(cluster):
    program = cluster.install("blocked_read.c", OPEN_MPI)
    script = supervised(manuals_command("srun"), f"srun --mpi=pmix {program}")
    job = cluster.sbatch(f"export PADB_HANG_KILL=always; {script}", TWO, 2)
    await_exit(job)
    assert "status 124" in job.output(), job.output()
    assert "leaving" not in job.output() and "padbpy: warning" not in job.output(), job.output()
    core = f"--core=/home/alice/{job.id}/core.{job.places[1][1]}"
    assert "blocked_read.c:8" in cluster.padbpy("--core-stack", core, f"--exe={program}").out


def test_it_is_no_part_of_the_job_but_one_that_it_submits_is_whole(cluster):
    """A program beside the launch would be taken for a serial part of the job."""
    submit = f'sbatch --parsable -o again.out -N1 -n1 --wrap "srun --mpi=pmix {RING}" >again'
    look = f"{VENV}/bin/padbpy --current-command --json $PADBPY_JOB >seen"
    command = f"(setsid tail -f /dev/null &); {look}; {submit}"
    job = cluster.sbatch(supervised(command, f"srun --mpi=pmix {RING}"), TWO, 2)
    await_exit(job)
    assert "status 124" in job.output() and "leaving" not in job.output(), job.output()
    folder = cluster.outside(f"/home/alice/{job.id}")
    (running,) = json.loads((folder / "seen").read_text())["commands"]
    names = {one["name"] for one in running["descendants"]}
    assert "srun" in names and names.isdisjoint({"tail", "sh"}), names
    log = folder / "again.out"
    wait_for(lambda: log.exists() and "ready" in log.read_text(), "the other job")
    again = (folder / "again").read_text().strip()
    assert len(cluster.padbpy("--json", "-x", again).document["ranks"]) == 1


def test_a_slow_job_is_reported_once_it_stops_printing_to_a_pipe(cluster):
    program = cluster.install("on_request.c", OPEN_MPI)
    script = supervised("printf q >fifo", f"srun --mpi=pmix {program} fifo")
    prepare = "mkdir ~/$SLURM_JOB_ID; mkfifo ~/$SLURM_JOB_ID/fifo; exec 3<>~/$SLURM_JOB_ID/fifo"
    printing = "printf p >&3; (sleep 8; echo quiet; printf s >&3) &"
    job = cluster.sbatch(f"{prepare}; {printing} ({script}) 2>&1 | grep --line-buffered ..", TWO, 2)
    await_exit(job)
    before, _, after = job.output().partition("quiet\n")
    assert "SLOW" not in before and after.count("SLOW") == 1 and "status 0" in after, job.output()

"""Jobs whose ranks' loads are known, and what they say of their own time."""

import contextlib
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

from tests.support import require_command, wait_for
from tests.support.applications import ANNOUNCED, INPUTS
from tests.support.jobs import OPEN_MPI, build, running

OPTIMISED = ("-g", "-O2")


def loaded(mpi, ranks, *command, **options):
    """Unlike `mpi_job`, it leaves the ranks their full claim on the processors."""
    return running([mpi.tool("mpirun"), *mpi.flags, "-n", ranks, *command], ranks, **options)


def timed(mpi, ranks, *microseconds):
    return loaded(mpi, ranks, build("timed_load.c", mpi, OPTIMISED), *microseconds)


def clocks(job):
    """By rank, the seconds for which a program that times itself has run, and has waited."""
    before = job.output().count("timed")
    for pid in job.pids.values():
        os.kill(pid, signal.SIGUSR1)
    wait_for(lambda: job.output().count("timed") == before + len(job.pids), "the ranks' clocks")
    found = re.findall(r"timed (\d+) (\S+) (\S+)", job.output())
    return {int(rank): (float(ran), float(waited)) for rank, ran, waited in found}


def waiting_between(first, last):
    return {rank: (last[rank][1] - b) / (last[rank][0] - a) for rank, (a, b) in first.items()}


@contextlib.contextmanager
def lammps(script):
    with tempfile.TemporaryDirectory(prefix="padbpy-tests-") as name:
        shutil.copytree(INPUTS / "lammps", name, dirs_exist_ok=True)
        command = (*ANNOUNCED, require_command("lmp"), "-in", script)
        with loaded(OPEN_MPI, 4, *command, environ={"OMP_NUM_THREADS": "1"}, cwd=name) as job:
            wait_for(Path(name, "reached").exists, "LAMMPS to start", seconds=180)
            yield job

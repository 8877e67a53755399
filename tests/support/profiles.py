"""Jobs whose ranks' loads are known, and what they say of their own time."""

import contextlib
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil

from padbpy.agent.linux import procfs
from tests.support import require_command, wait_for
from tests.support.applications import ANNOUNCED, INPUTS
from tests.support.command import padbpy
from tests.support.jobs import OPEN_MPI, build, running

OPTIMISED = ("-g", "-O2")


class Clock(NamedTuple):
    ran: float
    waited: float
    steps: float


def loaded(mpi, ranks, *command, wrapper=(), **options):
    """Unlike `mpi_job`, it leaves the ranks their full claim on the processors."""
    return running(
        [*wrapper, mpi.tool("mpirun"), *mpi.flags, "-n", ranks, *command], ranks, **options
    )


def timed(mpi, ranks, *microseconds, **options):
    return loaded(mpi, ranks, build("timed_load.c", mpi, OPTIMISED), *microseconds, **options)


def clocks(job):
    """By rank, from a program that times itself."""
    before = job.output().count("timed")
    for pid in job.pids.values():
        os.kill(pid, signal.SIGUSR1)
    wait_for(lambda: job.output().count("timed") == before + len(job.pids), "the ranks' clocks")
    found = re.findall(r"timed (\d+) (\S+) (\S+) (\d+)", job.output())
    return {int(rank): Clock(*map(float, figures)) for rank, *figures in found}


def waiting_between(first, last):
    return {
        rank: (last[rank].waited - then.waited) / (last[rank].ran - then.ran)
        for rank, then in first.items()
    }


@contextlib.contextmanager
def lammps(script):
    with tempfile.TemporaryDirectory(prefix="padbpy-tests-") as name:
        shutil.copytree(INPUTS / "lammps", name, dirs_exist_ok=True)
        command = (*ANNOUNCED, require_command("lmp"), "-in", script)
        with loaded(OPEN_MPI, 4, *command, environ={"OMP_NUM_THREADS": "1"}, cwd=name) as job:
            wait_for(Path(name, "reached").exists, "LAMMPS to start", seconds=180)
            yield job


def profile_of(job, seconds=None, **options):
    brief = [f"-Oprofile-time={seconds}s"] if seconds else []
    return padbpy("--profile", "--json", *brief, job.id, **options).document["profile"]


def top_function(profile, rank):
    return profile["ranks"][rank]["functions"][0]["function"]


def has_sampled(pid):
    """Whether an agent of this padbpy has a thread that has slept between many rounds."""
    with contextlib.suppress(psutil.Error, OSError):
        agents = [child.pid for child in psutil.Process(pid).children(recursive=True)]
        threads = ((agent, tid) for agent in agents for tid in procfs.threads(agent)[2:])
        return any(procfs.switches(*thread).voluntary > 30 for thread in threads)
    return False

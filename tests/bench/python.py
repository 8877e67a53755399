"""Stacks of Python ranks, beside a loop of py-spy."""

import os
import shutil
import sys
from functools import partial

from tests.bench.peers import CORES, on_every_core, show_peer
from tests.bench.timing import in_turns
from tests.support import PROGRAMS
from tests.support.command import padbpy
from tests.support.jobs import OPEN_MPI_WHEEL, mpi_job

RANKS = 32
PY_SPY = shutil.which("py-spy", path=f"{sys.prefix}/bin:{os.environ['PATH']}")
PLACE = "receive_ring.py:10"


def tree(job):
    text = padbpy("-x", "-t", job.id).out
    assert f"{RANKS} processes, 100%" in text and PLACE in text and "MPI_Mprobe" in text, text


def measure(show, repeats=7):
    print(f"{RANKS} hung mpi4py ranks, {len(CORES)} cores; medians of {repeats} turns")
    with mpi_job(OPEN_MPI_WHEEL, RANKS, sys.executable, PROGRAMS / "receive_ring.py") as job:
        dump = partial(on_every_core, [PY_SPY, "dump", "--native", "--pid"], job, PLACE)
        ours, theirs = in_turns([partial(tree, job), dump], repeats)
    show("padbpy -x -t", ours, "s")
    show_peer(show, "py-spy dump --native", theirs, RANKS)
    show("-x -t against py-spy", theirs.wall / ours.wall, "x", least=1)

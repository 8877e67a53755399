"""Jobs under --run."""

import re

import psutil

from tests.support import ROOT, wait_for
from tests.support.jobs import OPEN_MPI, build

QUICK = ("-Ohang-timeout=500ms", "-Oprogress-window=300ms", "-Ogdb-budget=0")


def mpirun(program, mpi=OPEN_MPI, ranks=2):
    return [mpi.tool("mpirun"), *mpi.flags, "-n", str(ranks), str(build(program, mpi))]


def await_checks(run, count):
    """The agent answers four requests in a check, with two writes or more for each."""
    (agent,) = wait_for(run.agents, "an agent")
    reads = psutil.Process(agent.ppid()).io_counters
    for _ in range(8 * count):
        before = reads().write_count
        wait_for(lambda n=before: reads().write_count > n, "a request")
    assert run.process.poll() is None, run.err


def said_of_hangs(text):
    """padbpy's own lines. Under a short timeout, a rank that is slow to start is reported too."""
    lines = re.findall("^padbpy:.*", text, re.M)
    return [line for line in lines if not line.endswith(("with no output", "as it is not hung"))]


def manuals_command(words):
    """The first hang-command in the manual that has these words."""
    page = (ROOT / "docs/end-hung-jobs.md").read_text()
    return next(line for line in re.findall("^hang-command = (.*)", page, re.M) if words in line)

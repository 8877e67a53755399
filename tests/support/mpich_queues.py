"""What queues_known.c leaves in MPICH's queues."""

import os
import signal
from collections import Counter

from tests.support.jobs import build, mpi_job
from tests.support.queues import KNOWN, brief

QUEUES = ("receives", "sends", "unexpected")
NO_PROBES = "MPICH keeps no record of a probe that is waiting"
QUIET = ("-g", "-w")  # gcc takes MPI_STATUSES_IGNORE for an empty array


def own(queues):
    """The program's own messages, in any order, leaving out the queues known to be empty."""
    found = {name: brief(getattr(queues, name)) for name in QUEUES}
    return {name: found[name] and Counter(found[name]) for name in QUEUES if found[name] != ()}


def expected(rank, sends_known=(0, 1)):
    known = {
        name: Counter((comm.replace("#8", "#27"), *rest) for comm, *rest in messages)
        for name, messages in KNOWN[rank].items()
        if name in QUEUES
    }
    return {**known, "sends": None} if "sends" in known and rank not in sends_known else known


def known_job(mpi, environ):
    return mpi_job(mpi, 4, build("queues_known.c", mpi, QUIET), environ=environ)


def stop(job):
    """Waiting ranks spin."""
    for pid in job.pids.values():
        os.kill(pid, signal.SIGSTOP)

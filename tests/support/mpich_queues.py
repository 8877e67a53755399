"""What queues_known.c leaves in MPICH's queues."""

import contextlib
import os
import signal
from collections import Counter

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.memory import Memory
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.model.queues import Communicator
from tests.support.jobs import build, mpi_job
from tests.support.queues import KNOWN, WORLD, brief

QUEUES = ("receives", "sends", "unexpected")
NO_PROBES = "MPICH keeps no record of a probe that is waiting"
QUIET = ("-g", "-w")  # gcc takes MPI_STATUSES_IGNORE for an empty array
IDS = {WORLD: 0, "copy": 31, "reversed": 30, "even": 29, "odd": 29, "bridge": 28, "comm#27": 27}


def communicators(rank):
    half, other = ("0,2", "1,3") if rank % 2 == 0 else ("1,3", "0,2")
    return (
        Communicator(WORLD, 0, 4, rank, "0-3"),
        Communicator("MPI_COMM_SELF", 1, 1, 0, str(rank)),
        Communicator("copy", 31, 4, rank, "0-3"),
        Communicator("reversed", 30, 4, 3 - rank, "3,2,1,0"),
        Communicator("odd" if rank % 2 else "even", 29, 2, rank // 2, half),
        Communicator("bridge", 28, 2, rank // 2, half, other),
        Communicator("comm#27", 27, 4, rank, "0-3"),
    )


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


def check_copy(pid, pages=100):
    """A copy of few pages gives the same answer, on the first reading as on later ones."""
    readers = QueueReaders()
    with contextlib.closing(Target(pid, Images())) as target:
        first = target.memory()
        queues = readers.read(target, first)
        assert len(first.used) < pages
        copy = Memory(-1, {page: first.page(page) for page in list(first.used)})
        assert readers.read(target, copy) == queues

"""Twelve jobs of two users on the test cluster: hung, slow, healthy, serial and pending."""

import re
from typing import NamedTuple, Optional

from tests.support import PROGRAMS
from tests.support.cases import SHORT_STALL
from tests.support.cluster import OPEN_MPI_RUN, VENV
from tests.support.jobs import MPICH, OPEN_MPI

LAUNCHERS = {OPEN_MPI: OPEN_MPI_RUN, MPICH: "srun --mpi=pmi2"}
SERIAL = """
import os, socket, sys
print("ready 0", os.getpid(), socket.gethostname(), flush=True)
if sys.argv[1] == "read":
    os.read(os.pipe()[0], 1)
while True:
    pass
"""


class Row(NamedTuple):
    owner: str
    name: str
    verdict: Optional[str]  # None for one that is held
    program: str = ""
    mpi: object = None
    nodes: int = 1
    ranks: int = 1
    cpus_each: int = 1
    suspects: tuple = ()
    line: Optional[str] = None  # a part of the line at which its first suspect is


ROWS = [
    Row("alice", "solver", "hung", "unpaired_tag.c", OPEN_MPI, 4, 4, 2, (1, 2), "MPI_Waitall"),
    Row("alice", "reader", "hung", "blocked_read.c", MPICH, 2, 2, 1, (1,), "read(ends"),
    Row("alice", "mesh", "slow", "long_computation.c", MPICH, 2, 4, 1, (3,), "for (volatile"),
    Row("alice", "pingpong", "progressing", "verdict_healthy.c ping_pong", OPEN_MPI, 2, 2),
    Row("alice", "fit", "progressing", "spin"),
    Row("alice", "later", None),
    Row("bob", "ring", "hung", "receive_ring.c", OPEN_MPI, 2, 2, 1, (0, 1), "MPI_Recv"),
    Row("bob", "uneven", "slow", "long_computation.c", OPEN_MPI, 2, 4, 1, (3,), "for (volatile"),
    Row("bob", "halo", "progressing", "verdict_healthy.c halo", OPEN_MPI, 1, 2),
    Row("bob", "convert", "hung", "read", suspects=(0,)),
    Row("bob", "train", "progressing", "spin"),
    Row("bob", "later", None),
]
FLAGS = (SHORT_STALL,)


def serial(cluster, what):
    """The command of a program with no MPI, which will `read` for ever or `spin`."""
    cluster.outside("/home/site/serial.py").write_text(SERIAL)
    return f"{VENV}/bin/python /home/site/serial.py {what}"


def command_of(cluster, row):
    if not row.mpi:
        return serial(cluster, row.program)
    source, *arguments = row.program.split()
    return " ".join([LAUNCHERS[row.mpi], cluster.install(source, row.mpi), *arguments])


def start(cluster):
    """Each row's job, once all that run have settled."""
    commands = [command_of(cluster, row) for row in ROWS]
    jobs = {}
    for row, command in zip(ROWS, commands):
        shape = f"-N{row.nodes} --ntasks-per-node={row.ranks // row.nodes} -c{row.cpus_each}"
        options = f"-J {row.name} {shape}" + " --hold" * (row.verdict is None)
        jobs[row] = cluster.submit(command, options, user=row.owner)
    for row, job in jobs.items():
        if row.verdict:
            cluster.await_ranks(job, row.ranks)
    return jobs


def check(documents, jobs, owners):
    """That a sweep's documents are those of these users' running jobs, and right."""
    rows = {job.id: row for row, job in jobs.items() if row.verdict and row.owner in owners}
    assert sorted(document["job"]["id"] for document in documents) == sorted(rows)
    for document in documents:
        row, found = rows[document["job"]["id"]], document["diagnosis"]
        assert (found["verdict"], tuple(found["suspects"])) == (row.verdict, row.suspects), document
        assert (document["job"]["owner"], document["job"]["name"]) == (row.owner, row.name)
        assert (document["cpus"], document["missing"]) == (row.ranks * row.cpus_each, [])
        if row.line:
            name, number = re.fullmatch(r"(.*):(\d+)", document["place"]).groups()
            near = (PROGRAMS / name).read_text().splitlines()[int(number) - 2 : int(number)]
            assert name == row.program.split()[0] and row.line in "".join(near)
        if row.verdict == "hung":
            assert 0 < document["hung_seconds"] <= document["job"]["elapsed_seconds"] + 1
            cost = document["hung_seconds"] * document["cpus"] / 3600
            assert abs(document["wasted_core_hours"] - cost) < 1e-5
            assert (document["bound"] == "at least") == (found["seconds"] is not None)
        else:
            assert document["wasted_core_hours"] is None
    verdicts = [document["diagnosis"]["verdict"] for document in documents]
    assert verdicts == sorted(verdicts, key=["hung", "slow", "progressing"].index)
    wasted = [document["wasted_core_hours"] or 0 for document in documents]
    assert wasted == sorted(wasted, reverse=True)

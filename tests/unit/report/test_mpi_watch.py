"""The characters of --mpi-watch."""

import pytest

from padbpy.model.job import Job, Missing
from padbpy.model.queues import Message, MpiCall, Queues
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.report.padb.queues import LEGEND, character, characters

ONE = (Message("MPI_COMM_WORLD", 1, 7, 4),)
EMPTY = Queues((), (), (), ())
UNKNOWN = Queues.unknown("no reader")


def thread(state, library="solver"):
    return Thread(1, (Frame("work", None, None, library),), state)


RUNNING = (thread("R"),)


def rank(queues=EMPTY, call=None, threads=RUNNING, number=0):
    called = call and MpiCall.named(f"MPI_{call}")
    return Rank(number, "v5", 1, None, threads=threads, queues=queues, mpi_call=called)


@pytest.mark.parametrize(
    ("expected", "seen"),
    [
        ("r", rank(Queues((), ONE, (), ()), "Wait")),
        ("r", rank(Queues((), (), (), (), probes=ONE))),
        ("s", rank(Queues((), (), ONE, None))),
        ("m", rank(Queues((), ONE, ONE, ()))),
        ("u", rank(Queues((), (), (), ONE), "Barrier")),
        ("U", rank(Queues((), ONE, (), ONE))),
        ("b", rank(call="Barrier")),
        ("B", rank(call="Bcast")),
        ("g", rank(call="Gatherv")),
        ("G", rank(call="Allgather")),
        ("r", rank(call="Reduce")),
        ("R", rank(call="Allreduce_c")),
        ("a", rank(call="Alltoallw")),
        ("s", rank(UNKNOWN, "Ssend")),
        ("w", rank(call="Waitall")),
        ("w", rank(call="Finalize")),
        (".", rank()),
        (".", rank(threads=(thread("S"), thread("R")))),
        (",", rank(UNKNOWN)),
        ("-", rank(threads=(thread("S"), thread("R", "libmpi.so.40")))),
        ("-", rank(threads=(thread("T"),))),
        ("*", rank(UNKNOWN, threads=None)),
    ],
)
def test_character(expected, seen):
    assert character(seen) == expected
    assert f"{expected}: " in " ".join(LEGEND)


def test_a_missing_rank_keeps_its_place():
    job = Job("1", "slurm", "running", None, ())
    missing = (Missing("v6", (1, 2), "no answer"), Missing("v5", (3,), "no gdb", part="stacks"))
    ranks = (rank(), rank(call="Barrier", number=3))
    assert characters(Snapshot(job, table=RankTable.of(ranks), missing=missing)) == ".**b"

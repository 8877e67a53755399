"""Which ranks moved between two snapshots."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.features.compare.moves import compare
from padbpy.features.compare.view import lines
from padbpy.model.activity import Activity
from padbpy.model.job import Job, Missing
from padbpy.model.queues import Message, MpiCall, Queues
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread, Variable
from padbpy.protocol.codec import encode

JOB = Job("1", "slurm", "running", "alice", ("v1",))
RECV = MpiCall("MPI_Recv", "MPI_COMM_WORLD", 1, 7, None)


def own(line, function="main", **more):
    return Frame(function, "a.c", line, "solver", **more)


def mpi(function):
    return Frame(function, None, None, "libmpi.so.40")


WAITING = (mpi("opal_progress"), mpi("PMPI_Recv"), own(5))


def rank(frames=WAITING, number=0, call=None, others=(), incomplete=None, **more):
    threads = (Thread(100 + number, frames, mpi_call=call, incomplete=incomplete), *others)
    return Rank(number, "v1", 100 + number, "/bin/solver", threads=threads, **more)


def between(old, new):
    return compare(
        Snapshot(JOB, table=RankTable.of((old,))), Snapshot(JOB, table=RankTable.of((new,)))
    )


def change(old, new):
    found = between(old, new)
    assert not found.uncompared
    return (found.moves[0].change, found.moves[0].name) if found.moved else None


def holding(value, kind="int"):
    return rank((own(5, locals=(Variable("x", kind, value),)),))


def receiving(*tags):
    messages = tuple(Message("world", 1, tag, 4) for tag in tags)
    return rank(queues=Queues(None, messages, None, None))


def test_spinning_within_mpi_is_no_movement():
    old = rank(others=[Thread(7, (mpi("poll"),))])
    new = rank((mpi("sched_yield"), *WAITING), others=[Thread(7, (mpi("x"),)), Thread(8, None)])
    assert change(old, new) is None


def test_places_and_callers():
    assert change(rank(), rank((*WAITING[:2], own(6)))) == ("place", None)
    assert change(rank(), rank((mpi("PMPI_Send"), own(5)))) == ("place", None)
    old, new = (rank((own(9, "halo"), own(line))) for line in (5, 6))
    assert "went from main at a.c:5 to main at a.c:6" in "".join(lines(between(old, new)))


def test_what_one_snapshot_lacks_is_no_movement():
    whole = (own(9, "halo"), own(5))
    assert change(rank(whole), rank(whole[:1], incomplete="corrupt")) is None
    assert change(rank(), rank((*WAITING[:2], Frame(None, None, None, "solver")))) is None
    assert change(rank(call=RECV), rank(call=MpiCall.named("MPI_Recv"))) is None
    assert change(receiving(1), rank()) is change(receiving(1), receiving(None)) is None
    assert change(holding("1"), holding(None)) is change(holding("1"), rank((own(5),))) is None


def test_movement_at_the_same_line():
    assert change(rank(call=RECV), rank(call=replace(RECV, tag=8))) == ("argument", "tag")
    assert change(receiving(1), receiving(2)) == ("queue", "receives")
    assert change(receiving(1), receiving()) == ("queue", "receives")
    assert change(receiving(1, 2), receiving(2, 1)) is None
    assert change(holding("1"), holding("2")) == ("variable", "x")
    assert change(holding("{step = 1}"), holding("{step = 2}")) == ("variable", "x")


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ('0x10 "a\\"b"', '0x10 "c", \'\\000\' <repeats 20 times>, "d"...', "char *"),
        ('{p = 0x10 "a", n = 1}', '{p = 0x10 "b", n = 1}', "struct s"),
        ("{count = 1}", "{count = 2}", "MPI_Status"),
        ("std::vector of length 9", "std::vector of length -4", "Cells"),
    ],
)
def test_values_that_may_not_be_the_programs(old, new, kind):
    assert change(holding(old, kind), holding(new, kind)) is None


def test_the_programs_other_threads_count():
    old, new = (rank(others=[Thread(7, (own(line, "work"),))]) for line in (20, 21))
    assert between(old, new).moves[0].other_thread
    pool = [Thread(7, (Frame(name, None, None, "libopenblas.so.0"),)) for name in "ab"]
    assert change(rank(others=pool[:1]), rank(others=pool[1:])) is None


def test_a_polling_loop_is_one_place():
    polling = Activity("polling", "still")
    old, near, far = (rank((own(line),), activity=polling) for line in (5, 7, 70))
    assert change(old, near) is None and change(old, far) == ("place", None)
    assert change(old, rank((own(7),))) == ("place", None)


def test_ranks_that_are_neither():
    old = [rank(number=n) for n in (0, 2, 3, 4)]
    new = [rank(number=1), replace(old[1], pid=1), replace(old[2], threads=None), old[3]]
    lost = (Missing("v2", (5,), "down"),)
    found = compare(
        Snapshot(JOB, table=RankTable.of(old)), Snapshot(JOB, table=RankTable.of(new), missing=lost)
    )
    document = json.loads(json.dumps(encode(found)))
    assert (document["moved"], document["unmoved"]) == ([], [4])
    reasons = ["only_old", "only_new", "other_process", "no_stack", "in_neither"]
    assert [one["reason"] for one in document["uncompared"]] == reasons
    assert next(lines(found)) == "1 rank did not move; 5 could not be compared"


def test_the_same_place_is_not_called_a_hang():
    busy = rank(activity=Activity("mpi", "moved"))
    text = "\n".join(lines(between(busy, busy)))
    assert "same place but at work" in text and "passing messages both times" in text
    assert "no proof of a hang" in "".join(lines(between(rank(), rank())))


def test_one_screen():
    def job(shift):
        ranks = (rank((own(n + shift * (n % 2)),), n) for n in range(1, 2000))
        return Snapshot(JOB, table=RankTable.of(ranks))

    assert len(list(lines(compare(job(0), job(1))))) <= 24


def maybe(strategy):
    return st.none() | strategy


def some(strategy):
    return st.lists(strategy, max_size=3).map(tuple)


NAMES = maybe(st.sampled_from(["", "main", "MPI_Recv", "libmpi.so", "0x1 '", "..."]))
NUMBERS = maybe(st.integers(-1, 2))
VARIABLES = maybe(some(st.builds(Variable, st.just("x"), NAMES, NAMES)))
FRAMES = st.builds(Frame, NAMES, NAMES, NUMBERS, NAMES, offset=NUMBERS, locals=VARIABLES)
THREADS = st.builds(Thread, st.integers(0, 1), maybe(some(FRAMES)), incomplete=NAMES)
ACTIVITIES = st.builds(Activity, st.just("polling"), st.just("still"), st.integers(-1, 4))
RANKS = st.builds(
    lambda threads, activity: Rank(0, "v1", 1, None, threads=threads, activity=activity),
    maybe(some(THREADS)),
    maybe(ACTIVITIES),
)


@given(RANKS, RANKS)
def test_any_rank_is_counted_once(old, new):
    found = between(old, new)
    assert len(found.moved + found.unmoved + found.uncompared) == 1
    assert list(lines(found))

"""The verdict on made-up histories: NCCL's, which need a GPU, and what a race decides."""

from dataclasses import replace

import pytest

from padbpy.cli.run.clock import HangClock
from padbpy.model.activity import Activity, Progress
from padbpy.model.histories import Collective, GroupHistory, Histories, Site
from padbpy.model.job import Job, Launch, Missing
from padbpy.model.queues import Communicator, MpiCall, Queues
from padbpy.model.ranges import unfold
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.report import verdict
from padbpy.verdict.rules import diagnose

WAITS, ON_GPU = Activity("mpi", "still"), Activity("device", "still", detail="libcuda.so.1")
COMPUTES = Activity("computing", "still")
FRAMES = (Frame("<module>", "train.py", 99, None, "/home/ann/train.py", language="python"),)


def group(names, unfinished=None, *, backend="gloo", id=0, members="0-3", seconds=600, **more):
    """`names` are all that a rank has issued. By default the last is unfinished."""
    names = names.split()
    unfinished = unfinished or len(names)
    entries = tuple(
        Collective(n, name, n < unfinished, site=Site("train.py", 10 + len(name)))
        for n, name in enumerate(names, 1)
    )
    history = GroupHistory(id, backend, len(names), unfinished, entries, seconds, 600, **more)
    name = f"group {id}" if id else "the default group"
    return Communicator(name, id, len([*unfold(members)]), None, members), history


def nccl(names, unfinished=None, **more):
    return group(names, unfinished, backend="nccl", **more)


def rank(activity, *groups, call=None, made=1):
    """It waits for the first of its groups' unfinished collectives."""
    for communicator, history in groups:
        if history.pending and not call and activity.doing in ("mpi", "device", "sleeping"):
            known = history.collectives[history.pending - 1 : history.pending]
            name = known[0].name if known else "wait"
            call = MpiCall(name, communicator.name, None, None, None, None, communicator.id)
    histories = Histories(tuple(history for _, history in groups), made)
    queues = Queues(tuple(one for one, _ in groups), None, None, None, histories=histories)
    threads = (Thread(1, FRAMES, mpi_call=call), Thread(2, FRAMES))
    return Rank(0, "n0", 1, "python", "S", None, threads, queues, call, activity)


def job(*ranks, size=None, missing=()):
    ranks = tuple(replace(one, rank=number) for number, one in enumerate(ranks))
    about, parts = Job("1", "slurm", "running", "ann", ("n0",)), ("stacks", "queues", "progress")
    launch, progress = Launch("1", "torchrun", size or len(ranks)), Progress(1, stall_timeout=30)
    return Snapshot(about, launch, parts, RankTable.of(ranks), missing, (), progress)


def judged(*ranks, **more):
    snapshot = job(*ranks, **more)
    found = diagnose(snapshot)
    return found.verdict, list(found.suspects), verdict.summary(snapshot, found)


def test_ranks_that_got_past_a_broadcast_still_outvote_the_one_that_skipped_it():
    past = rank(WAITS, group("broadcast barrier"))
    found = judged(past, past, rank(WAITS, group("barrier")), rank(WAITS, group("broadcast")))
    assert found[:2] == ("hung", [2]) and "collective 1 of the default group a barrier" in found[2]


def test_of_two_equal_sides_the_one_that_goes_on_as_before_is_not_to_blame():
    goes_on, stops = (
        rank(WAITS, group(f"all_reduce {last}")) for last in ("all_reduce", "barrier")
    )
    assert judged(goes_on, stops)[:2] == ("hung", [1])
    assert judged(stops, rank(WAITS, group("all_reduce broadcast")))[:2] == ("hung", [0, 1])


def test_ranks_that_all_wait_for_their_loaders_are_slow():
    loading = rank(Activity("helper", "still", awaits="loader"), group("barrier", 2))
    assert judged(*[loading] * 4)[0] == "slow"


def test_a_rank_that_has_issued_a_collective_is_not_waited_for():
    waits, gone_on = rank(WAITS, group("all_reduce")), rank(COMPUTES, group("all_reduce"))
    assert judged(waits, waits, gone_on, rank(COMPUTES, group("", 1)))[:2] == ("slow", [3])


def test_a_stopped_rank_is_waited_for_though_it_has_issued_it():
    waits = rank(WAITS, group("all_reduce"))
    stopped = rank(Activity("stopped", "still", seconds=60), group("all_reduce"))
    assert judged(waits, stopped, waits, waits)[:2] == ("hung", [1])


def test_no_other_thread_can_mend_a_conflict():
    heartbeat = Activity("sleeping", "still", thread=1)
    usual, odd = rank(heartbeat, group("all_reduce")), rank(heartbeat, group("barrier"))
    found = diagnose(job(usual, odd, usual, usual))
    assert (found.verdict, found.suspects, found.permanent) == ("hung", (1,), False)


def test_a_call_whose_collective_has_finished_is_no_wait():
    call = MpiCall("barrier", "the default group", None, None, None, None, 0)
    leaving = rank(WAITS, group("barrier", 2), call=call)
    assert judged(leaving, *[rank(WAITS, group("barrier all_reduce"))] * 3)[0] == "unknown"


def test_a_group_that_reaches_beyond_the_launch_is_in_no_deadlock():
    assert judged(*[rank(WAITS, group("barrier", members="0-7"))] * 4)[0] == "unknown"


def test_a_group_whose_members_are_unknown_gives_an_answer():
    communicator, history = group("all_reduce", id=1)
    unknown = rank(WAITS, (replace(communicator, members=None), history))
    assert judged(unknown, *[rank(WAITS, group("barrier"))] * 3)[0] in ("hung", "unknown")


def test_ranks_outside_a_group_have_no_vote_on_its_collectives():
    pair = {"id": 1, "members": "0-1"}
    goes_on = rank(WAITS, group("", 1), group("all_reduce all_reduce", **pair))
    stops = rank(WAITS, group("barrier"), group("all_reduce", 2, **pair))
    assert judged(goes_on, stops, *[rank(WAITS, group("barrier"))] * 2)[:2] == ("hung", [1])


def test_the_member_that_left_out_what_other_groups_did_is_to_blame():
    done = rank(WAITS, group("barrier"), group("all_reduce", 2, id=1, members="0-1"))
    waits = rank(WAITS, group("", 1), group("all_reduce", id=2, members="2-3"))
    skipped = rank(WAITS, group("barrier"), group("", 1, id=2, members="2-3"))
    assert judged(done, done, waits, skipped)[:2] == ("hung", [3])


def making(id, members, *others):
    name = "new_group" if id else "init_process_group"
    new = group("", 1, id=id, members=members)
    call = MpiCall(name, new[0].name, None, None, None, None, id)
    return rank(WAITS, *others, new, call=call, made=id + 1)


WORLD, IN_BARRIER = group("", 1), group("barrier")
TRAINERS, LAST_STAGE = (group("", 1, id=1, members=members) for members in ("0-2", "2-3"))


@pytest.mark.parametrize(
    "ranks",
    [
        [*[making(1, "0-2", WORLD)] * 3, making(1, "2-3", WORLD)],
        [
            *[rank(WAITS, IN_BARRIER, TRAINERS, made=3)] * 2,
            making(2, "2-3", WORLD, TRAINERS),
            rank(WAITS, IN_BARRIER, LAST_STAGE, made=2),
        ],
        [*[rank(WAITS, IN_BARRIER, made=2)] * 2, making(1, "2-3", WORLD), rank(WAITS, IN_BARRIER)],
    ],
)
def test_the_rank_that_skipped_new_group_is_blamed_whoever_is_stranded(ranks):
    found = judged(*ranks)
    assert found[:2] == ("hung", [3]) and "new_group for every group" in found[2]


@pytest.mark.parametrize(("waited", "expected"), [(5, "unknown"), (60, "hung")])
def test_a_rank_with_no_process_may_only_be_late(waited, expected):
    waits = replace(making(0, "0-3"), activity=replace(WAITS, waited=waited))
    gone = (Missing(None, (3,), "no process", gone=True),)
    assert judged(waits, waits, waits, size=4, missing=gone)[:2] == (expected, [3])


def test_the_rest_of_a_world_may_be_starting_on_the_jobs_other_nodes():
    snapshot = job(*[making(0, "0-3")] * 2)
    assert diagnose(snapshot).suspects == (2, 3) and diagnose(snapshot).verdict == "hung"
    wider = replace(snapshot, job=replace(snapshot.job, hosts=("n0", "n1")))
    assert diagnose(wider).verdict == "unknown"


def test_nccl_ranks_that_differ_under_one_number_are_hung_but_never_ended():
    usual = rank(ON_GPU, nccl("broadcast all_reduce all_reduce", 2, seconds=2))
    snapshot = job(usual, usual, rank(ON_GPU, nccl("broadcast all_gather", seconds=2)), usual)
    found = diagnose(snapshot)
    assert (found.verdict, found.suspects, found.permanent) == ("hung", (2,), False)
    assert not HangClock(1, "always").would_end(found)


def test_nccls_own_counts_show_a_conflict_with_the_recorder_off():
    def launched(**counts):
        communicator, history = nccl("all_reduce all_reduce", launched=counts)
        call = MpiCall("all_reduce", communicator.name, None, None, None, None, 0)
        return rank(ON_GPU, (communicator, replace(history, collectives=())), call=call)

    usual = launched(all_reduce=2)
    assert judged(usual, launched(all_reduce=1, broadcast=1), usual, usual)[:2] == ("hung", [1])
    assert judged(usual, launched(all_reduce=1), usual, usual)[0] == "unknown"


def test_what_all_have_issued_to_their_gpus_may_be_behind_a_long_kernel():
    found = judged(*[rank(ON_GPU, nccl("all_reduce", seconds=500))] * 4)
    assert found[:2] == ("unknown", []) and "long kernel" in found[2] and "8m20s ago" in found[2]


@pytest.mark.parametrize(
    ("activity", "expected"),
    [
        (COMPUTES, "slow"),
        (ON_GPU, "unknown"),
        (Activity("blocked", "still", seconds=5), "slow"),
        (Activity("blocked", "still", seconds=500), "hung"),
    ],
)
def test_an_nccl_rank_that_has_not_arrived_is_judged_by_what_it_does(activity, expected):
    waits = rank(ON_GPU, nccl("barrier all_reduce"))
    found = judged(waits, rank(activity, nccl("barrier", 2)), waits, waits)
    assert found[:2] == (expected, [1]) and "collective 2 of the default group" in found[2]


@pytest.mark.parametrize(("seconds", "expected"), [(3, "unknown"), (300, "hung")])
def test_a_cycle_across_nccl_groups_must_have_lasted(seconds, expected):
    first, second = (
        [
            nccl("all_reduce" * (id == own), 1, id=id, members="0-1", seconds=seconds)
            for id in (0, 1)
        ]
        for own in (0, 1)
    )
    assert judged(rank(ON_GPU, *first), rank(ON_GPU, *second))[0] == expected

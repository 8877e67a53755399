"""The verdict on made-up snapshots: what cannot be staged here, and the graph walks."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy import graphs
from padbpy.model.activity import Activity, Child, Progress
from padbpy.model.job import Job, Launch, Missing
from padbpy.model.queues import Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread, Wait
from padbpy.report import full
from padbpy.report.queues import summary
from padbpy.verdict.rules import diagnose

WORLD = "MPI_COMM_WORLD"
FRAMES = (Frame("main", "a.c", 9, "a"),)
STILL = Activity("mpi", "still")


def receive(peer, tag=0):
    return MpiCall("MPI_Recv", WORLD, peer, tag, None, 4, 0, "receive")


def send(peer, tag=0):
    return MpiCall("MPI_Send", WORLD, peer, tag, None, 1 << 30, 0, "send")


def collective(name, root=None, size=None):
    return MpiCall(name, WORLD, None, None, root, size, 0)


BARRIER, FINALIZE = collective("MPI_Barrier"), MpiCall.named("MPI_Finalize")
COMPUTING = Activity("computing", "still")


def job(*states, missing=(), size=None, activity=STILL, inner=Traffic((), (), ()), foreign=False):  # noqa: B008
    """Each state is a rank's MPI call, or what it does outside MPI, or None to leave it out."""
    size = size or len(states)
    world = Communicator(WORLD, 0, size, None, f"0-{size - 1}", foreign=foreign)
    ranks = []
    for number, state in enumerate(states):
        call = state if isinstance(state, MpiCall) else None
        own = call and (Message(WORLD, call.peer, call.tag, call.bytes, 0),)
        lists = [own if call and call.direction == way else () for way in ("receive", "send")]
        queues = Queues((world,), *lists, (), inner, probes=())
        threads = (Thread(1, FRAMES, mpi_call=call),)
        doing = activity if call else state
        if state:
            host = f"n{number // 2}"
            ranks.append(Rank(number, host, 1, "a", "R", None, threads, queues, call, doing))
    about = Job("1", "slurm", "running", "alice", ("n0",))
    parts = ("stacks", "queues", "progress")
    return Snapshot(
        about, Launch("1", "srun", size), parts, RankTable.of(ranks), missing, (), Progress(1)
    )


def verdict(snapshot):
    found = diagnose(snapshot)
    return found.verdict, list(found.suspects)


def text(snapshot):
    return "\n".join(full.deadlock_report(snapshot, several=False))


def test_silence_is_no_evidence_where_the_transport_gives_no_signal():
    snapshot = job(receive(1), receive(0), activity=Activity("mpi", "unseen"))
    assert verdict(snapshot) == ("unknown", [0, 1])
    assert not diagnose(snapshot).permanent and "cannot see" in text(snapshot)


@pytest.mark.parametrize(
    ("wait", "expected"), [(Wait("clock_nanosleep"), "slow"), (None, "progressing")]
)
def test_waiting_for_a_child_is_work_only_if_the_child_works(wait, expected):
    helped = Activity("helper", "still", child=Child(9, "sleep 500", wait))
    assert diagnose(job(helped, helped)).verdict == expected


def test_an_exchange_is_described_by_its_own_receive_first():
    exchange = replace(receive(1), name="MPI_Sendrecv", tag=2, send_peer=1, send_tag=3)
    snapshot = job(exchange, receive(0))
    first, second = snapshot.ranks
    pending = (Message(WORLD, 1, 4, 8, 0), *first.queues.receives)
    first = replace(first, queues=replace(first.queues, receives=pending))
    shown = text(replace(snapshot, table=RankTable.of((first, second))))
    assert "receiving tag 2 from rank 1 and 1 more" in " ".join(shown.split())


BUSY_CARD = Activity("mpi", "apart", stuck=True, uncounted="the busy card mlx5_0")
WAITALL = MpiCall.named("MPI_Waitall")


def with_queues(snapshot, **changes):
    ranks = (replace(rank, queues=replace(rank.queues, **changes)) for rank in snapshot.ranks)
    return replace(snapshot, table=RankTable.of(ranks))


@pytest.mark.parametrize(
    ("calls", "room", "expected"),
    [
        ((receive(1), receive(0)), None, "hung"),
        ((BARRIER, collective("MPI_Allreduce", size=8)), None, "hung"),
        ((BARRIER, collective("MPI_Allreduce", size=4 << 20)), None, "unknown"),
        ((replace(receive(1), bytes=1 << 30), receive(0)), None, "unknown"),
        ((FINALIZE, receive(0)), None, "hung"),
        ((FINALIZE, replace(receive(0), bytes=1 << 30)), None, "unknown"),
        ((send(1), send(0)), None, "unknown"),
        ((send(1), send(0)), 4, "hung"),
        ((WAITALL, WAITALL), None, "unknown"),
        ((WAITALL, WAITALL), 4, "hung"),
        ((WAITALL, WAITALL), 1 << 30, "unknown"),
    ],
)
def test_beside_a_busy_card_a_stuck_call_must_be_too_small_for_a_long_transfer(
    calls, room, expected
):
    receives = room and (Message(WORLD, "any", 9, room, 0),)
    snapshot = with_queues(job(*calls, activity=BUSY_CARD), receives=receives, sends=None)
    assert diagnose(snapshot).verdict == expected
    assert ("through the busy card mlx5_0" in text(snapshot)) == (expected == "unknown")


def test_the_known_part_of_a_queue_shows_a_wrong_tag():
    part = Traffic(None, None, (Message(WORLD, 1, 7, 4, 0),))
    snapshot = job(receive(1, tag=8), BARRIER)
    first = replace(snapshot.ranks[0].queues, unexpected=None, partial=part)
    ranks = (replace(snapshot.ranks[0], queues=first), snapshot.ranks[1])
    assert "check the tags" in text(replace(snapshot, table=RankTable.of(ranks)))
    lines = list(summary(RankTable.of(ranks)))
    assert "unexpected message from rank 1, tag 7" in lines[2]
    assert lines[3].strip() == "other unexpected messages unknown"


def test_a_peer_that_cannot_be_read_is_no_wildcard():
    snapshot = with_queues(job(WAITALL, receive(0), receive(0)), sends=None)
    assert verdict(snapshot) == ("hung", [0, 1, 2]) and "for any rank" not in text(snapshot)


def test_the_library_s_counts_do_not_prove_a_small_send_stuck():
    small = [replace(send(peer), bytes=4) for peer in (1, 0)]
    snapshot = job(*small, activity=Activity("mpi", "apart"))
    assert diagnose(with_queues(snapshot, sends=None)).verdict == "unknown"


@pytest.mark.parametrize("refused", [True, False])
def test_the_administrator_is_named_only_where_perf_would_help(refused):
    activity = Activity("mpi", "unseen", perf_refused=refused)
    report = text(job(receive(1), receive(0), activity=activity))
    assert ("kernel.perf_event_paranoid to 2" in report) == refused


def test_an_unseen_mismatch_of_collectives_is_not_proven():
    unseen = Activity("mpi", "unseen")
    snapshot = job(BARRIER, BARRIER, collective("MPI_Allreduce"), activity=unseen)
    assert verdict(snapshot) == ("unknown", [2])


def test_waiting_for_a_finalized_rank_needs_no_signal():
    unseen = Activity("mpi", "unseen")
    assert verdict(job(FINALIZE, BARRIER, BARRIER, activity=unseen)) == ("hung", [0])


def test_a_finalized_rank_may_still_be_sending_unseen():
    snapshot = job(FINALIZE, receive(0), activity=Activity("mpi", "unseen"))
    ranks = tuple(replace(rank, queues=None) for rank in snapshot.ranks)
    assert diagnose(replace(snapshot, table=RankTable.of(ranks))).verdict == "unknown"


def test_an_unseen_exchange_beside_a_finalized_rank_may_be_healthy():
    snapshot = job(receive("any"), receive(0), FINALIZE, activity=Activity("mpi", "unseen"))
    assert diagnose(snapshot).verdict == "unknown"


def test_a_matched_transfer_is_no_cycle():
    assert verdict(job(send(1), receive(0), BARRIER)) == ("unknown", [])
    assert "a long transfer" in text(job(send(1), receive(0), BARRIER))
    assert verdict(job(send(1, tag=5), receive(0), BARRIER)) == ("hung", [0, 1])


def test_a_collective_that_all_have_entered_blames_nobody():
    assert verdict(job(BARRIER, BARRIER)) == ("unknown", [])
    assert verdict(job(FINALIZE, FINALIZE)) == ("unknown", [])


def test_a_large_reduction_may_be_at_work_when_the_rest_have_gone_on():
    assert diagnose(job(collective("MPI_Reduce", 0, 1 << 30), BARRIER)).verdict == "unknown"


def test_a_barrier_needs_every_member_whatever_a_straggler_does():
    assert verdict(job(FINALIZE, BARRIER, BARRIER, COMPUTING)) == ("hung", [0])


def test_a_straggler_may_have_left_a_barrier_with_messages_unsent():
    assert diagnose(job(receive(1), BARRIER, COMPUTING, inner=None)).verdict == "slow"


def test_ranks_may_be_past_a_broadcast_that_a_straggler_holds_up():
    snapshot = job(BARRIER, BARRIER, COMPUTING, collective("MPI_Bcast", 0, 4))
    assert verdict(snapshot) == ("slow", [2])


@pytest.mark.parametrize("doing", ["starved", "device", "unknown"])
def test_thin_evidence_is_unknown(doing):
    snapshot = job(receive(1), Activity(doing, "still", detail="libcuda.so.1"))
    assert verdict(snapshot) == ("unknown", [1])
    assert ("would settle it" in text(snapshot)) == (doing != "unknown")
    assert ("progress-window" in text(snapshot)) == (doing == "starved")


def test_data_that_the_network_has_not_taken_is_no_deadlock():
    snapshot = job(receive(1), receive(0), activity=Activity("mpi", "undelivered"))
    assert diagnose(snapshot).verdict == "unknown" and "network" in text(snapshot)


def test_ranks_that_were_not_seen_may_be_working():
    lost = (Missing("n1", (2,), "ssh: timed out"),)
    snapshot = job(BARRIER, BARRIER, None, missing=lost)
    assert verdict(snapshot) == ("unknown", [2])
    assert "takes in every rank" in text(snapshot)
    assert verdict(job(receive(1), receive(0), None, missing=lost)) == ("hung", [0, 1])


def test_a_rank_that_is_gone_is_dead_only_once_the_rest_are_past_init():
    gone = (Missing("n1", (2,), "no process", gone=True),)
    assert verdict(job(BARRIER, BARRIER, None, missing=gone)) == ("hung", [2])
    for call in (MpiCall.named("MPI_Init"), FINALIZE):
        assert verdict(job(call, call, None, missing=gone)) == ("unknown", [2])


def test_another_launch_may_answer_a_wildcard():
    assert diagnose(job(receive("any"), receive(0), foreign=True)).verdict == "unknown"


def test_a_loop_may_poll_another_launch_too():
    polling = Activity("polling", "still")
    assert diagnose(job(receive(1), receive(0), activity=polling)).verdict == "hung"
    assert diagnose(job(receive(1), receive(0), activity=polling, foreign=True)).verdict != "hung"


def test_other_threads_weaken_a_deadlock():
    ticking = diagnose(job(receive(1), receive(0), activity=replace(STILL, ticking=True)))
    assert (ticking.verdict, ticking.suspects) == ("unknown", (0, 1))
    listening = diagnose(job(receive(1), receive(0), activity=replace(STILL, listening=True)))
    assert (listening.verdict, listening.permanent) == ("hung", False)


def test_the_report_names_what_could_end_the_wait():
    woken = replace(STILL, listening=True, waker="its handler for SIGTERM")
    shown = text(job(receive(1), receive(0), activity=woken))
    assert "could still be ended by its handler for SIGTERM" in shown
    assert "progress-window" not in shown


def test_a_timer_may_end_a_wait_outside_mpi():
    assert verdict(job(BARRIER, Activity("blocked", "still", ticking=True))) == ("unknown", [1])


def test_ranks_that_may_work_beside_a_hang_are_listed():
    found = diagnose(job(receive(1), receive(0), COMPUTING, BARRIER, None))
    assert (found.verdict, found.active) == ("hung", (2, 4))


def test_a_blocked_rank_is_only_slow_while_others_work():
    blocked = Activity("blocked", "still")
    assert verdict(job(BARRIER, blocked, COMPUTING)) == ("slow", [1, 2])
    assert verdict(job(BARRIER, blocked, BARRIER)) == ("hung", [1])


@pytest.mark.parametrize("name", ["MPI_Wtime", "MPI_Recv", "MPIX_Novel"])
def test_a_call_that_may_be_returning_at_once_is_no_wait(name):
    assert diagnose(job(MpiCall.named(name), BARRIER)).verdict == "unknown"


def test_work_within_mpi_is_slow_while_no_message_moves():
    assert verdict(job(Activity("busy", "still"), BARRIER)) == ("slow", [0])
    assert verdict(job(Activity("busy", "unseen"), BARRIER)) == ("progressing", [])


def waited(seconds, *states):
    """With the default stall-timeout. Each `doing` among the states has lasted for `seconds`."""
    aged = (Activity(s, "still", seconds=seconds) if isinstance(s, str) else s for s in states)
    return replace(job(*aged), progress=Progress(1, stall_timeout=30))


@pytest.mark.parametrize("doing", ["blocked", "uninterruptible", "stopped"])
def test_an_outside_wait_is_slow_until_it_has_stalled(doing):
    for unknown_or_young in (None, 29):
        snapshot = waited(unknown_or_young, BARRIER, doing, BARRIER)
        assert verdict(snapshot) == ("slow", [1]) and "lasted 30s" in text(snapshot)
    snapshot = waited(2465, BARRIER, doing, BARRIER)
    assert verdict(snapshot) == ("hung", [1]) and "HUNG for 41m05s: rank 1 is" in text(snapshot)
    assert not diagnose(snapshot).permanent


def test_a_long_window_shows_a_stall_of_unknown_age():
    snapshot = replace(waited(None, BARRIER, "blocked"), progress=Progress(30, stall_timeout=30))
    assert verdict(snapshot) == ("hung", [1])


def test_a_rank_that_ran_lately_may_release_one_that_has_stalled():
    lately = Activity("blocked", "still", seconds=2)
    assert verdict(waited(99, BARRIER, "blocked", lately)) == ("slow", [1, 2])


@pytest.mark.parametrize("others", [COMPUTING, Activity("busy", "moved")])
def test_all_is_not_well_while_a_rank_is_halted(others):
    assert verdict(waited(5, others, "stopped", others)) == ("slow", [1])
    assert verdict(waited(99, others, "stopped", others)) == ("hung", [1])
    assert verdict(waited(99, others, "blocked", others)) == ("slow", [1])
    crash = diagnose(waited(None, others, "crashed", others))
    assert (crash.verdict, crash.suspects, crash.permanent) == ("hung", (1,), False)


def test_ranks_that_queue_for_a_working_rank_s_lock_are_not_to_blame():
    queued = Activity("blocked", "still", holder="rank 2", seconds=99)
    assert verdict(waited(None, queued, queued, COMPUTING, BARRIER)) == ("slow", [2])


def test_a_rank_that_may_have_been_through_a_gather_is_not_blamed_for_finishing():
    gather = collective("MPI_Gather", 0, 4)
    assert verdict(job(gather, FINALIZE, gather, send(0))) == ("hung", [0, 3])
    assert verdict(job(gather, FINALIZE, collective("MPI_Bcast", 0), FINALIZE)) == ("hung", [0, 2])


def test_ranks_that_wait_for_each_other_s_window_locks_are_blamed_though_they_are_many():
    lock = MpiCall.named("MPI_Win_lock")
    assert verdict(job(lock, lock, lock, BARRIER)) == ("hung", [0, 1, 2])


def test_one_that_the_many_await_any_message_from_is_blamed():
    assert verdict(job(BARRIER, receive("any"), receive("any"))) == ("hung", [0])


def test_a_probe_is_no_transfer():
    snapshot = job(replace(receive(1), name="MPI_Mprobe"), send(0))
    probing = replace(snapshot.ranks[0], queues=replace(snapshot.ranks[0].queues, receives=()))
    assert verdict(replace(snapshot, table=RankTable.of((probing, snapshot.ranks[1])))) == (
        "hung",
        [0, 1],
    )


@pytest.mark.parametrize("messages", ["moved", "apart"])
def test_a_finalizing_rank_may_be_delivering_a_buffered_send(messages):
    snapshot = job(FINALIZE, receive(0), activity=Activity("mpi", messages))
    finalizing = replace(snapshot.ranks[0], queues=Queues.unknown("it is shutting down"))
    assert (
        diagnose(replace(snapshot, table=RankTable.of((finalizing, snapshot.ranks[1])))).verdict
        != "hung"
    )


@pytest.mark.parametrize(("seconds", "expected"), [(0, "unknown"), (29, "unknown"), (30, "hung")])
def test_a_helper_thread_s_outside_wait_must_stall_too(seconds, expected):
    helped = replace(STILL, listening=True, waker="thread 7", seconds=seconds)
    snapshot = job(receive(1), receive(0), activity=helped)
    snapshot = replace(snapshot, progress=Progress(1, stall_timeout=30))
    assert verdict(snapshot) == (expected, [0, 1]) and diagnose(snapshot).seconds is None
    assert "ended by thread 7" in text(snapshot)


def test_a_rank_whose_call_was_missed_hides_no_blocked_one():
    assert verdict(waited(99, "blocked", STILL)) == ("hung", [0])


def test_a_silent_collective_whose_arguments_may_disagree_is_a_hang():
    unread = collective("MPI_Alltoallv")
    found = diagnose(job(unread, unread))
    assert (found.verdict, found.suspects, found.permanent) == ("hung", (0, 1), False)
    assert diagnose(job(unread, unread, activity=Activity("mpi", "unseen"))).verdict == "unknown"


@pytest.mark.parametrize(
    ("odd", "usual", "sentence"),
    [
        (collective("MPI_Bcast", 1), collective("MPI_Bcast", 0), "the same root"),
        (collective("MPI_Gather", 0, 8), collective("MPI_Gather", 0, 4), "the same size"),
        (collective("MPI_Neighbor_allgather"), BARRIER, "or they did, with arguments"),
        (collective("MPI_Allreduce"), BARRIER, "the same collective calls"),
    ],
)
def test_a_disagreement_is_put_in_terms_that_are_true(odd, usual, sentence):
    assert sentence in text(job(odd, usual, usual))


@pytest.mark.parametrize(
    ("functions", "left"),
    [
        (("MPI_Finalize", "Py_FinalizeEx", "Py_RunMain"), True),
        (("MPI_Finalize", "_PyEval_EvalFrameDefault", "Py_RunMain"), False),
    ],
)
def test_python_has_left_its_script_only_if_no_script_is_running(functions, left):
    snapshot = job(FINALIZE, BARRIER, BARRIER)
    frames = tuple(Frame(name, None, None, "python3") for name in functions)
    first = replace(snapshot.ranks[0], threads=(Thread(1, frames, mpi_call=FINALIZE),))
    shown = text(replace(snapshot, table=RankTable.of((first, *snapshot.ranks[1:]))))
    assert ("left its script" in shown) == left


def test_a_suspended_job_is_not_hung():
    snapshot = job(receive(1), receive(0))
    snapshot = replace(snapshot, job=replace(snapshot.job, state="suspended"))
    assert verdict(snapshot) == ("unknown", [])


def test_what_the_nodes_show():
    snapshot = job(BARRIER, BARRIER, receive(3), receive(2))
    shown = text(replace(snapshot, progress=Progress(1, 7260, "KeyError: 'x'", {"n1": 1})))
    assert "node may be at fault" not in shown  # a cycle is the program's doing
    held = Activity("uninterruptible", "still")
    assert "suspects are on n1: that node" in text(job(BARRIER, BARRIER, held, held))
    for fact in ("out of memory on n1", "2h01m ago", "KeyError: 'x'"):
        assert fact in shown


def test_the_collectives_of_each_communicator():
    shown = text(job(BARRIER, BARRIER, collective("MPI_Bcast", 1), COMPUTING, None))
    assert shown.partition("Collectives\n")[2].splitlines() == [
        "  MPI_COMM_WORLD, ranks [0-4]",
        "    [2] in MPI_Bcast with root 1 at a.c:9",
        "    [0-1] in MPI_Barrier at a.c:9",
        "    [3] in no collective on it",
        "    [4] not seen",
    ]


@pytest.mark.parametrize(
    "state",
    [
        lambda rank: receive(rank ^ 1),
        lambda rank: receive((rank + 1) % 3000),
        lambda rank: collective("MPI_Bcast", rank),
        lambda rank: COMPUTING if rank % 3 else BARRIER,
    ],
    ids=["pairs", "ring", "every-root", "scattered"],
)
def test_the_verdict_fits_a_screen(state):
    lines = text(job(*map(state, range(3000)))).partition("\nCollectives")[0].splitlines()
    assert sum(len(line) // 80 + 1 for line in lines) <= 24


CALLS = [BARRIER, FINALIZE, collective("MPI_Bcast", 0), MpiCall.named("MPI_Waitall")]
CALLS += [make(peer) for make in (receive, send) for peer in range(4)] + [receive("any")]
OUTSIDE = [Activity(doing, "still") for doing in ("computing", "blocked", "stopped", "crashed")]


@given(st.lists(st.sampled_from([*CALLS, *OUTSIDE, None]), min_size=4, max_size=6))
def test_any_state_has_a_verdict_and_a_hang_has_suspects(states):
    snapshot = job(*states)
    found = diagnose(snapshot)
    assert text(snapshot).splitlines()[2].startswith(found.verdict.upper())
    assert found.suspects or found.verdict in ("unknown", "progressing")
    assert not set(found.suspects) & set(found.waiting)
    moving = job(*states, activity=Activity("mpi", "moved"))
    assert not diagnose(moving).permanent or not any(s in CALLS and s != FINALIZE for s in states)


@given(st.dictionaries(st.integers(0, 7), st.lists(st.integers(0, 7), max_size=3)))
def test_components_agree_with_reachability(edges):
    nodes = {*edges, *(other for others in edges.values() for other in others)}
    reaching = {node: graphs.freed(edges, {}, [node]) for node in nodes}
    found = list(graphs.components(edges))
    assert sorted(node for members, _ in found for node in members) == sorted(nodes)
    for members, closed in found:
        reached = {node for node in nodes if members[0] in reaching[node]}
        assert set(members) == reached & reaching[members[0]]
        assert closed == (reached == set(members))

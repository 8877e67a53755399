"""A PyTorch rank's groups and calls, against what the program itself knows."""

import contextlib
import json
import os
from collections import Counter

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.torch.groups import Distributed
from padbpy.agent.torch.reader import TorchReader
from padbpy.model.ranges import unfold
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes.torch import DEFAULT_GROUP
from tests.support import wait_for
from tests.support.command import only_rank
from tests.support.jobs import running
from tests.support.pytorch import (
    ENVIRON,
    RECORDER_OFF,
    SCRIPTS,
    USUAL,
    free_port,
    python,
    torch_job,
)
from tests.support.subjects import give_input

pytestmark = pytest.mark.wide

# By the thread of waits.py: the name, peer, tag, root and bytes of its call.
CALLS = {
    "all_reduce": ("all_reduce", None, None, None, 48),
    "broadcast": ("broadcast", None, None, 2, 40),
    "reduce": ("reduce", None, None, 2, 4),
    "all_gather": ("all_gather", None, None, None, 8),
    "barrier": ("barrier", None, None, None, None),
    "monitored_barrier": ("monitored_barrier", None, None, None, None),
    "all_gather_object": ("all_gather", None, None, None, 8),
    "broadcast_object_list": ("broadcast", None, None, 2, 8),
    "send": ("send", 2, 9, None, 28),
    "recv": ("recv", 2, 0, None, 32),
    "recv_any": ("recv", "any", 4, None, 4),
    "recv_object_list": ("recv", 2, 0, None, 8),
    "batch": ("recv", 2, 12, None, 24),
    "async": ("all_reduce", None, None, None, 8),
    "backward": ("all_reduce", None, None, None, 2704),
}
INTERPRETER = [Frame("_PyEval_EvalFrameDefault", None, None, "python")] * 6


def opened(pid):
    return contextlib.closing(Target(pid, Images()))


def world(target):
    distributed = Distributed.of(target)
    return distributed and distributed.world()


def threads_of(pid):
    def frame(one):
        place = (one.get(key) for key in ("function", "file", "line", "library", "path"))
        return Frame(*place, language=one.get("language"))

    threads = only_rank(pid, "-x")["threads"]
    return [Thread(one["tid"], tuple(map(frame, one["frames"] or ()))) for one in threads]


def settled(target, count):
    """A rank's threads, once so many of them have a call."""

    def all_waiting():
        threads = threads_of(target.pid)
        reading = TorchReader().read(target, threads)
        return reading and len(reading.calls) >= count and threads

    return wait_for(all_waiting, f"{count} threads to wait", seconds=120)


@pytest.fixture(scope="module", params=[RECORDER_OFF, USUAL, "2.14", "2.16-cuda"])
def waits(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("waits")
    with (
        torch_job("waits.py", folder, ranks=3, release=request.param) as job,
        opened(job.pids[0]) as target,
    ):
        known = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]
        yield job, known, target, settled(target, len(known[0]["threads"]))


def test_groups_are_as_torch_has_them(waits):
    job, known, *_ = waits
    names = {}
    for rank, own in enumerate(known):
        with opened(job.pids[rank]) as target:
            queues = TorchReader().read(target, ()).queues
            assert world(target) == (rank, 3)
        assert queues.library == f"PyTorch {own['version']}"
        making = rank == 0
        assert queues.histories.groups_made == own["made"] + making
        assert len(queues.communicators) == len(own["groups"]) + making
        for ours, (name, description, members, place) in zip(queues.communicators, own["groups"]):
            found = list(unfold(ours.members)), ours.size, ours.rank
            assert found == (members, len(members), place)
            assert names.setdefault(name, (ours.name, ours.id)) == (ours.name, ours.id)
            if name == "0":
                assert (ours.name, ours.id) == (DEFAULT_GROUP, 0)
            elif len(name) == 40:
                assert ours.name == f"group {name[:8]}"
            else:
                assert (ours.name, ours.id) == (f"group {name} ({description})", int(name))


def test_each_threads_call(waits):
    _, known, target, threads = waits
    reader = TorchReader()
    counts = reader.counts(target)
    queues, by_tid = reader.read(target, threads)
    assert counts is not None and counts == reader.counts(target)
    calls = {name: by_tid.pop(tid) for name, tid in known[0]["threads"].items()}
    assert not by_tid
    ids = {description: name for name, description, *_ in known[0]["groups"]}
    for name, expected in CALLS.items():
        call = calls[name]
        if name in ("async", "backward") and call.communicator is None:
            # With no recorder, nothing says which of the two each of these threads waits for.
            assert call.name == "all_reduce" and not any(h.seconds for h in queues.histories.groups)
            continue
        assert (call.name, call.peer, call.tag, call.root, call.bytes) == expected, name
        assert call.communicator_id == int(ids[name])
    # It may be waiting for its own message or for the batch's.
    assert (calls["isend"].name, calls["isend"].peer, calls["isend"].tag) == ("send", 2, None)
    assert (calls["store"].name, calls["store"].communicator) == ("store.wait", None)
    made = queues.communicators[-1]
    assert (made.name, made.members) == (f"group {known[0]['made']} (late)", "0-1")
    assert (calls["new_group"].name, calls["new_group"].communicator_id) == ("new_group", made.id)
    assert sorted((one.peer, one.tag) for one in queues.sends) == [(2, 6), (2, 9), (2, 11)]


def test_the_awaited_collective_has_its_line(waits):
    _, known, target, threads = waits
    queues, calls = TorchReader().read(target, threads)
    call = calls[known[0]["threads"]["barrier"]]
    (history,) = (h for h in queues.histories.groups if h.communicator_id == call.communicator_id)
    (barrier,) = history.collectives
    assert (barrier.number, barrier.name, barrier.finished) == (1, "barrier", False)
    assert "dist.barrier(" in (SCRIPTS / "waits.py").read_text().splitlines()[barrier.site.line - 1]


def test_no_rank_is_named_where_the_launcher_numbers_them_otherwise(waits):
    job, _, _, threads = waits
    with opened(job.pids[0]) as target:
        target.rank = 1
        queues, calls = TorchReader().read(target, threads)
    assert "torch numbers rank 1 as 0" in queues.reason
    assert {one.members for one in queues.communicators} == {None}
    assert {one.peer for one in (*calls.values(), *queues.sends)} == {None, "any"}
    assert {call.root for call in calls.values()} == {None}


@pytest.mark.parametrize(("method", "rank"), [("tcp", 0), ("tcp", 1), ("file", 1)])
def test_a_rank_at_the_rendezvous(method, rank, tmp_path):
    url = f"tcp://127.0.0.1:{free_port()}" if method == "tcp" else f"file://{tmp_path}/store"
    reader = TorchReader()
    with running([python(), SCRIPTS / "joining.py", url, rank], environ=ENVIRON) as job:
        with opened(job.process.pid) as target:
            assert world(target) is reader.read(target, ()) is None
            give_input(job)
            threads = settled(target, 1)
            counts = reader.counts(target)
            queues, calls = reader.read(target, threads)
            assert world(target) == (rank, 2)
            assert counts is not None and counts == reader.counts(target)
        (group,) = queues.communicators
    assert (group.name, group.id, group.members, group.rank) == (DEFAULT_GROUP, 0, "0-1", rank)
    assert [(one.name, one.communicator_id) for one in calls.values()] == [
        ("init_process_group", 0)
    ]


def test_a_process_without_torch():
    with opened(os.getpid()) as target:
        reader = TorchReader()
        assert world(target) is reader.read(target, ()) is reader.counts(target) is None


def is_possible(call):
    """In rank 0 of exchanges.py."""
    if call.name in ("send", "recv") and call.tag is not None:
        sized = call.bytes in (None, 4 * call.tag)
        return 1000 <= call.tag < 1050 and call.peer == 1 + call.tag % 2 and sized
    if call.name == "broadcast" and call.root is not None:
        return call.bytes in (None, 4 * call.root + 4)
    if call.name in ("barrier", "new_group"):
        return call.communicator_id != 0
    return call.name in ("wait", "all_reduce", "broadcast", "send", "recv")


@pytest.mark.parametrize("release", [RECORDER_OFF, USUAL])
def test_a_rank_in_full_training_gives_no_wrong_value(release):
    """The thread is said to be waiting at every reading, as it may have been a moment before."""
    reader, seen, counts = TorchReader(), Counter(), set()
    with torch_job("exchanges.py", ranks=3, release=release) as job, opened(job.pids[0]) as target:

        def has_seen_all():
            for function in ("c10d::Work::wait", "c10d::ProcessGroupGloo::RecvWork::wait"):
                thread = Thread(target.pid, (Frame(function, None, None, None), *INTERPRETER))
                queues, calls = reader.read(target, [thread])
                call = calls[target.pid]
                assert is_possible(call), call
                seen[call.name] += bool(call.communicator)
                for group in (queues.communicators or ())[1:]:
                    peer = list(unfold(group.members))[1]
                    assert group.name in (f"group {group.id} (with {peer})", f"group {group.id}")
                    assert (group.size, group.rank) == (2, 0)
            counts.add(reader.counts(target))
            return all(seen[name] >= 10 for name in ("all_reduce", "send", "recv", "broadcast"))

        wait_for(has_seen_all, "each operation to be caught", seconds=120)
    assert len(counts) > 5

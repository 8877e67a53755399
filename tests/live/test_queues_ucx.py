"""Open MPI over UCX, against real jobs whose pending operations are known."""

import contextlib
import os
import random
import signal
import struct
import sys
from collections import Counter
from pathlib import Path

import pytest

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import hold
from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.examine import examine, read_running
from padbpy.agent.mpi.openmpi.pml_ucx import TAGS
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.agent.mpi.ucx import WorkerFinder
from padbpy.agent.mpi.ucx.receives import Receives
from padbpy.agent.mpi.ucx.worker import OFFLOADED, RECEIVE
from padbpy.agent.stacks.libdw import Handles
from padbpy.agent.stacks.unwind import Unwinder
from tests.support import PROGRAMS, wait_for
from tests.support.command import padbpy
from tests.support.damage import damaged
from tests.support.jobs import OPEN_MPI, OPEN_MPI_WHEEL, build, mpi_job, running
from tests.support.mpich_queues import check_copy, stop
from tests.support.queues import (
    KNOWN,
    LARGE,
    UCX,
    UCX_TCP,
    WORLD,
    brief,
    check_known,
    checked,
    conda_open_mpi,
    own,
    read,
    with_ucx,
)
from tests.support.settling import await_turns

pytestmark = pytest.mark.wide

NO_PROBES = "UCX keeps no record of a probe that is waiting"
SETUPS = {
    "debian": lambda: (OPEN_MPI, UCX),
    "debian tcp": lambda: (OPEN_MPI, UCX_TCP),
    "debian new protocols": lambda: (OPEN_MPI, {**UCX, "UCX_PROTO_ENABLE": "y"}),
    "ucx 1.12": lambda: (OPEN_MPI, with_ucx("1.12")),
    "ucx 1.15": lambda: (OPEN_MPI, with_ucx("1.15")),
    "ucx 1.17": lambda: (OPEN_MPI, with_ucx("1.17")),
    "wheel": lambda: (OPEN_MPI_WHEEL, UCX),
    "wheel old protocols": lambda: (OPEN_MPI_WHEEL, {**UCX, "UCX_PROTO_ENABLE": "n"}),
    "conda": lambda: (conda_open_mpi(), UCX),
    "conda tcp": lambda: (conda_open_mpi(), UCX_TCP),
}
SINGLE, SERIALIZED, MULTIPLE = 0, 2, 3
DEBIANS = f"/usr/lib/{os.uname().machine}-linux-gnu/libmpi.so.40"
BOTH = ("debian", "conda")


@pytest.fixture(autouse=True)
def compiler(monkeypatch):
    monkeypatch.setenv("OMPI_CC", "gcc")  # not the one that a package was built with


def started(setup, ranks, source, *arguments, **more):
    mpi, environ = SETUPS[setup]()
    return mpi_job(mpi, ranks, build(source, mpi), *arguments, environ=environ | more)


def own_but_probes(queues):
    return {name: messages for name, messages in own(queues).items() if name != "probes"}


@pytest.mark.parametrize("setup", SETUPS)
def test_every_field(setup):
    with started(setup, 4, "queues_known.c") as job:
        found = check_known(job, NO_PROBES)
        stop(job)
        if folder := SETUPS[setup]()[1].get("LD_LIBRARY_PATH"):
            assert f"{folder}/libucp" in Path(f"/proc/{job.pids[0]}/maps").read_text()
        broadcast = found[3].collective
        assert brief(broadcast.receives) == (("odd", 1, -17, 24),)
        assert [(m.communicator, m.peer, m.tag < -26) for m in broadcast.unexpected] == [
            ("copy", 2, True)
        ]
        for pid in job.pids.values():
            check_copy(pid, pages=150)


def report(job):
    return " ".join(padbpy("--full-report", job.id).out.split())


@pytest.mark.parametrize("setup", BOTH)
def test_the_report_says_to_check_the_tags(setup):
    with started(setup, 4, "unpaired_tag.c") as job:
        assert "check the tags" in report(job)


@pytest.mark.parametrize("setup", BOTH)
def test_a_ring_of_large_sends(setup):
    with started(setup, 3, "send_ring.c") as job:
        document, text = padbpy("--json", "-Q", job.id).document, report(job)
    for rank, found in enumerate(document["ranks"]):
        (send,) = found["queues"]["sends"]
        (arrived,) = found["queues"]["unexpected"]
        assert (send["peer"], arrived["peer"]) == ((rank + 1) % 3, (rank - 1) % 3)
        assert (send["tag"], send["bytes"]) == (0, arrived["bytes"])
    assert "sending tag 0 to rank 1" in text
    assert "cycle: 0 -> 1 -> 2 -> 0" in text


@pytest.mark.parametrize("setup", BOTH)
def test_a_message_that_is_half_received_and_a_freed_communicator(setup):
    with started(setup, 3, "queues_edges.c", UCX_TLS="self,posix") as job:
        expected = {
            "receives": ((WORLD, "any", "any", 4000000),),
            "unexpected": ((None, None, 5, 4),),
        }
        assert "freed" in checked(job.pids[0], own_but_probes, expected).reason
        checked(job.pids[1], own_but_probes, {"sends": ((WORLD, 0, 6, 4000000),)})
        assert len(read(job.pids[2]).collective.receives) == 1


def test_a_buffered_send():
    with started("wheel", 2, "queues_buffered.c") as job:
        checked(job.pids[0], own_but_probes, {"sends": ((WORLD, 1, 5, LARGE),)})


@pytest.mark.parametrize("mpi", [OPEN_MPI, OPEN_MPI_WHEEL], ids=lambda mpi: mpi.name)
def test_mpi4py(mpi):
    environ = {**UCX, "MPI4PY_LIBMPI": DEBIANS} if mpi is OPEN_MPI else UCX
    with (
        mpi_job(mpi, 2, sys.executable, PROGRAMS / "queues_pair.py", environ=environ) as job,
        Looks(job.pids[0]) as probing,
        Looks(job.pids[1]) as receiving,
    ):
        call = probing.call()
        assert (call.name, call.communicator, call.peer, call.tag) == ("MPI_Mprobe", WORLD, 1, 7)
        assert (probing.sequence(), receiving.call().tag) == (None, 8)
        assert receiving.sequence() == receiving.sequence() is not None


@pytest.mark.parametrize("setup", ["debian", "wheel"])
def test_long_queues_keep_their_rare_messages(setup):
    mpi, environ = SETUPS[setup]()
    steps = ("init 1 0", "send 9000 1", "irecv 6000 2", "issend 1500 3", "dup 1 0", "send 1 4")
    steps += ("irecv 1 5", "issend 1 6")
    with running([build("queues_steps.c", mpi)], environ=environ) as job:
        job.process.stdin.write("".join(f"{step}\n" for step in steps).encode())
        job.process.stdin.flush()
        wait_for(lambda: f"done {len(steps)}\n" in job.output(), "the steps")
        with contextlib.closing(Target(job.pids[0], Images())) as target:
            memory = target.memory()
            queues = QueueReaders().read(target, memory)
    assert queues.totals == {"unexpected": 10502, "receives": 6001, "sends": 1501}, queues.reason
    assert Counter(m.tag for m in queues.unexpected) == {1: 1000, 4: 1}
    assert Counter(m.tag for m in queues.receives) == {2: 1000, 5: 1}
    assert Counter(m.tag for m in queues.sends) == {3: 1000, 6: 1}
    assert len(memory.used) < 2048


def waiting(job, step):
    wait_for(lambda: f"waiting {step}\n" in job.output(), f"step {step}")
    await_turns(lambda: [job.pids[0]])


@pytest.mark.parametrize("setup", ["debian", "wheel"])
def test_a_blocking_send_on_another_thread(setup):
    with started(setup, 2, "ucx_waits.c", SERIALIZED, "thread") as job:
        sends = wait_for(lambda: read(job.pids[0]).sends, "the send")
    assert brief(sends) == ((WORLD, 1, 1, LARGE),)


def test_a_stack_too_deep_to_search_does_not_hide_a_send():
    mpi, environ = SETUPS["debian"]()
    program = ("sh", "-c", 'ulimit -s 65536; exec "$@"', "sh", build("ucx_waits.c", mpi))
    with mpi_job(mpi, 2, *program, SINGLE, "deep", environ=environ) as job:
        wait_for(lambda: "deep\n" in job.output(), "the send")
        await_turns(lambda: [job.pids[0]])
        searched, (looked, _) = read(job.pids[0]), shown(job, "sends")
    assert (searched.sends, len(searched.receives)) == (None, 1)
    assert "stack" in searched.reason
    assert looked == [(1, 1, LARGE)]


def shown(job, name):
    """One queue of each rank, as -Q has it."""
    queues = (rank["queues"].get(name) for rank in padbpy("--json", "-Q", job.id).document["ranks"])
    return [queue and [(m["peer"], m["tag"], m["bytes"]) for m in queue] for queue in queues]


@pytest.mark.parametrize("setup", BOTH)
def test_a_blocking_send_on_a_stack_that_the_program_made(setup):
    with started(setup, 2, "ucx_waits.c", SINGLE, "coroutine") as job:
        waiting(job, 0)
        assert shown(job, "sends") == [[(1, 1, LARGE)], []]


@pytest.mark.parametrize("setup", BOTH)
def test_what_earlier_calls_left_on_the_stack_is_not_read(setup):
    with started(setup, 2, "ucx_leftovers.c") as job:
        assert shown(job, "sends") == [[], []]
        assert shown(job, "receives") == [[(1, 1, 4)], [(0, 1, 4)]]


class Looks(contextlib.ExitStack):
    """The agent's own steps on one rank, in this process."""

    def __init__(self, pid):
        super().__init__()
        self._target = self.enter_context(contextlib.closing(Target(pid, Images())))
        self._readers = QueueReaders()
        self._unwinder = Unwinder(Handles(debug_files=False), NATIVE)

    def call(self):
        reading = read_running(self._target, self._readers)
        look = examine(self._target, hold.hold, self._unwinder, self._readers, reading)
        return look.calls[self._target.pid]

    def sequence(self):
        return self._readers.sequence(self._target)


@pytest.mark.parametrize(("setup", "level"), [("debian", SINGLE), ("wheel", MULTIPLE)])
def test_counts_are_given_only_while_the_call_that_was_seen_cannot_have_returned(setup, level):
    """A receive stays posted throughout, and UCX does not number the one after a probe."""
    held = ("wait", "waitall", "sendrecv", "recv")
    ways = ("wait", "wait", "probe", "probe", "waitall", "waitany", "sendrecv", "sendrecv", "recv")
    with started(setup, 2, "ucx_waits.c", level, *ways) as job, Looks(job.pids[0]) as rank:
        seen = {None}
        for step, way in enumerate(ways):
            waiting(job, step)
            # What the last look saw is out of date. Only a receive on the stack needs no look.
            assert rank.sequence() is None or way == "recv", way
            assert rank.call().name == f"MPI_{way.capitalize()}"
            counts = rank.sequence()
            await_turns(lambda: [job.pids[0]])
            assert rank.sequence() == counts
            assert counts not in seen if way in held else counts is None, way
            seen.add(counts)
            os.kill(job.pids[1], signal.SIGRTMIN)


@pytest.mark.parametrize("setup", BOTH)
def test_counts_change_while_other_messages_arrive_ahead_of_the_awaited_one(setup):
    with started(setup, 2, "ucx_waits.c", SINGLE, "backlog") as job, Looks(job.pids[0]) as rank:
        waiting(job, 0)
        seen = [rank.sequence()]
        for count in 1, 2:
            os.kill(job.pids[1], signal.SIGRTMIN)
            wait_for(lambda n=count: len(read(job.pids[0]).unexpected or ()) == n, "the message")
            seen.append(rank.sequence())
        assert len(set(seen) - {None}) == 3
        assert rank.sequence() == seen[-1]


@pytest.mark.parametrize("level", [SERIALIZED, MULTIPLE])
def test_no_counts_beside_a_thread_that_runs_and_may_call(level):
    with started("debian", 2, "ucx_waits.c", level, "recv", STIRRING="1") as job:
        waiting(job, 0)
        with Looks(job.pids[0]) as rank:
            rank.call()
            first = rank.sequence()
            if level == MULTIPLE:
                wait_for(lambda: rank.sequence() is None, "the other thread to run")
            else:
                await_turns(lambda: [job.pids[0]])
                assert rank.sequence() == first is not None


class Damage:
    """Changes to a copy of rank 0 of queues_known.c."""

    def __init__(self, target):
        self.target, self.memory, self._readers = target, target.memory(), QueueReaders()
        owner = next(target.modules(r"/mca_pml_ucx\.so"))
        (self.worker,) = WorkerFinder().workers(target, owner, self.memory, lambda: True)

    def read(self, *changes):
        return self._readers.read(self.target, damaged(self.target, self.memory, changes))

    def lost(self, *changes):
        found = own_but_probes(self.read(*changes))
        assert all(found[name] in (None, known) for name, known in KNOWN[0].items())
        return {name for name in found if found[name] is None}


@pytest.fixture(scope="module")
def damage():
    with started("debian", 4, "queues_known.c") as job:
        checked(job.pids[0], own_but_probes, KNOWN[0])
        stop(job)
        with contextlib.closing(Target(job.pids[0], Images())) as target:
            yield Damage(target)


def test_receives_that_the_card_has_taken_are_still_listed(damage):
    """As UCX leaves them: flagged, still queued, and missing from its counts of software's."""
    worker = damage.worker
    changes = [(at + 4, "I", worker.flags(at) | OFFLOADED) for at, _ in worker.in_use(RECEIVE)]
    changes += [(worker.wildcards + 16, "Q", 0), (worker.unexpected - 8, "I", 0)]
    assert damage.lost(*changes) == set()


def test_a_broken_queue_of_receives(damage):
    first = damage.memory.pointer(damage.worker.wildcards)
    for following in 0x10, first, 0:
        assert damage.lost((first, "Q", following)) == {"receives"}
    assert damage.lost((damage.worker.wildcards + 8, "Q", first)) <= {"receives"}


def test_a_receive_whose_word_does_not_hash_to_its_queue(damage):
    word = next(one.word for one in Receives(damage.worker).read(TAGS, ()) if one.mask + 1 >> 64)
    wanted = struct.pack("<Qq", word, -1)
    start, data = next(pair for pair in damage.worker.in_use(RECEIVE) if wanted in pair[1])
    assert damage.lost((start + data.index(wanted), "Q", word + (1 << 40))) == {"receives"}


def test_no_damage_raises(damage):
    memory, places = damage.target.memory(), []
    unwatched = memory.read
    memory.read = lambda address, size: places.append((address, size)) or unwatched(address, size)
    QueueReaders().read(damage.target, memory)
    choice = random.Random(1)
    for _ in range(300):
        address, size = choice.choice(places)
        value = choice.choice((0, 1, -1, 11, 1 << 20, -(1 << 31), choice.getrandbits(31)))
        assert damage.read(((address + choice.randrange(size)) & ~3, "i", value))

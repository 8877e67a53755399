"""One rank, led through its life and into long queues."""

import contextlib
import os

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.model.queues import Queues
from tests.support import wait_for
from tests.support.jobs import OPEN_MPI, build, mpi_job
from tests.support.openmpi_insides import Insides
from tests.support.queues import BUILDS, NOTHING, OB1, WORLD, brief, own, read


class Rank:
    def __init__(self, job):
        self.job = job
        self.pid = job.pids[0]
        self._lines = 0

    def do(self, word, count=1, tag=0):
        self.job.process.stdin.write(f"{word} {count} {tag}\n".encode())
        self.job.process.stdin.flush()
        self._lines += 1
        wait_for(lambda: f"done {self._lines}\n" in self.job.output(), f"{word} to be done")


@contextlib.contextmanager
def led(mpi):
    with mpi_job(mpi, 1, build("queues_steps.c", mpi), flags=OB1) as job:
        # It sleeps between steps, so it need not be kept from the processor.
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(job.pids[0], os.SCHED_OTHER, os.sched_param(0))
        yield Rank(job)


@pytest.mark.wide
@pytest.mark.parametrize("mpi", BUILDS)
def test_before_init_and_after_finalize(mpi):
    with led(mpi) as rank:
        before = read(rank.pid)
        assert before == Queues.unknown("the process has not called MPI_Init", before.library)
        assert before.library.startswith("Open MPI ")
        rank.do("init")
        during = read(rank.pid)
        assert (own(during), during.collective, during.reason) == ({}, NOTHING, None)
        rank.do("finalize")
        reason = "the process has returned from MPI_Finalize"
        assert read(rank.pid) == Queues.unknown(reason, before.library)


@pytest.mark.parametrize("mpi", BUILDS)
def test_messages_that_overtook_others(mpi):
    with led(mpi) as rank:
        rank.do("init")
        rank.do("send", 1, tag=1)
        with Insides(rank.pid) as insides:
            # Skipping a sequence number looks just like a message that is still on its way.
            counter = insides.peer(WORLD, 0).posted - 12
            for count, tag in (3, 2), (1, 3), (2, 4):
                sent = insides.target.memory().integer(counter)
                with open(f"/proc/{rank.pid}/mem", "r+b", buffering=0) as memory:
                    os.pwrite(memory.fileno(), (sent + 1).to_bytes(4, "little"), counter)
                rank.do("send", count, tag)
        with Insides(rank.pid) as insides:
            assert insides.peer(WORLD, 0).early
        tags = (1, 2, 2, 2, 3, 4, 4)
        assert own(read(rank.pid)) == {"unexpected": tuple((WORLD, 0, tag, 8) for tag in tags)}


@pytest.mark.wide
@pytest.mark.parametrize(
    ("mpi", "count"),
    [
        *(pytest.param(*build.values, 20000, id=build.id) for build in BUILDS),
        pytest.param(OPEN_MPI, 1000000, id="million"),
    ],
)
def test_long_queues_are_counted_and_cost_few_pages(mpi, count):
    with led(mpi) as rank:
        rank.do("init")
        rank.do("issend", count, tag=1)
        rank.do("dup")
        rank.do("issend", 1, tag=2)
        rank.do("irecv", count, tag=3)
        rank.do("irecv", 1, tag=4)
        with contextlib.closing(Target(rank.pid, Images())) as target:
            memory = target.memory()
            queues = QueueReaders().read(target, memory)
    assert queues.totals == dict.fromkeys(("receives", "sends", "unexpected"), count + 1)
    assert len(memory.used) < 1000
    for listed, first, last in (
        (queues.sends, (WORLD, 0, 1, 12), ("comm#3", 0, 2, 12)),
        (queues.unexpected, (WORLD, 0, 1, 12), ("comm#3", 0, 2, 12)),
        (queues.receives, ("comm#3", 0, 3, 16), ("comm#3", 0, 4, 16)),
    ):
        assert 1000 <= len(listed) < 1100
        assert brief(listed) == (first,) * (len(listed) - 1) + (last,)
    assert (queues.probes, queues.collective.sends, queues.collective.receives) == ((), (), ())
    assert queues.collective.unexpected is None
    assert "counted but not read" in queues.reason


@pytest.mark.wide
def test_leaked_communicators():
    with led(OPEN_MPI) as rank:
        rank.do("init")
        rank.do("dup", 1500)
        rank.do("irecv", tag=5)
        queues = read(rank.pid)
        assert (len(queues.communicators), queues.totals) == (1000, {"communicators": 1502})
        assert own(queues) == {"receives": (("comm#1502", 0, 5, 16),)}
        rank.do("dup", 3000)
        queues = read(rank.pid)
        assert (len(queues.communicators), queues.totals) == (1000, {"communicators": 4502})
        assert queues.receives is None
        assert "too many communicators" in queues.reason


@pytest.mark.wide
def test_a_freed_communicator_lasts_as_long_as_its_requests():
    with led(OPEN_MPI) as rank:
        for word in "init", "dup", "irecv", "free":
            rank.do(word)
        assert own(read(rank.pid)) == {"receives": (("comm#3", 0, 0, 16),)}

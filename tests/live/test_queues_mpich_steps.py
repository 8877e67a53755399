"""Ranks of MPICH, led through requests' lives and into long queues."""

import contextlib
import re
from collections import Counter

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.model.queues import Awaited, Communicator, Message, Queues
from tests.support import wait_for
from tests.support.jobs import MPICH, build, mpi_job, running
from tests.support.mpich_builds import APART, INTEL, ONE_NODE, loaded, wheel
from tests.support.mpich_queues import own
from tests.support.queues import WORLD, read
from tests.support.settling import await_turns

ALL, ANY_SOURCE, NULL_REQUEST = -1, -2, 0x2C000000
SETUPS = {
    "debian": (lambda: MPICH, ONE_NODE),
    "wheel": (wheel, ONE_NODE),
    "wheel apart": (wheel, APART),
}


class Led:
    """Rank 0 sleeps between steps, so it can be read at leisure."""

    def __init__(self, job, setup):
        self.job = job
        self.pid = job.pids[0]
        self.keeps_sends = setup != "wheel"
        self._lines = 0

    def do(self, word, actor=0, count=1, peer=1, tag=0):
        self.job.process.stdin.write(f"{word} {actor} {count} {peer} {tag}\n".encode())
        self.job.process.stdin.flush()
        self._lines += 1
        pattern = rf"done {self._lines} (\d+) (\d+)\n"

        def done():
            assert self.job.process.poll() is None, self.job.output()
            return re.search(pattern, self.job.output())

        self.comm, self.request = map(int, wait_for(done, word, seconds=180).groups())

    def arrive(self, tag, count=1):
        """A message arrives only while its receiver is in a call."""
        self.do("send", 1, count, peer=0, tag=tag)
        self.do("probe", tag=tag)

    def ask(self, method, argument):
        with contextlib.closing(Target(self.pid, Images())) as target:
            return getattr(QueueReaders(), method)(target, target.memory(), argument)

    def holds(self, **queues):
        found = read(self.pid)
        assert own(found) == {name: m and Counter(m) for name, m in queues.items()}, found.reason
        return found


@contextlib.contextmanager
def led(setup):
    make, environ = SETUPS[setup]
    with mpi_job(make(), 2, build("mpich_steps.c", make()), environ=environ) as job:
        yield Led(job, setup)


@pytest.fixture(params=SETUPS)
def ranks(request):
    with led(request.param) as ranks:
        yield ranks


def test_the_lives_of_requests(ranks):
    ranks.holds()
    ranks.do("irecv", peer=ANY_SOURCE, tag=1)
    wildcard = ranks.request
    assert ranks.ask("awaited", [NULL_REQUEST, wildcard]) == Awaited(
        "receive", Message(WORLD, "any", 1, 16, 0)
    )
    ranks.do("irecv", tag=2)
    ranks.holds(receives=[(WORLD, "any", 1, 16), (WORLD, 1, 2, 16)])
    assert ranks.ask("awaited", [wildcard, ranks.request]) is None
    ranks.do("cancel")
    ranks.do("send", 1, peer=0, tag=1)
    ranks.arrive(3)
    ranks.holds(unexpected=[(WORLD, 1, 3, 8)])
    ranks.do("mprobe", tag=3)
    ranks.do("persist", tag=4)
    ranks.holds()
    assert ranks.ask("awaited", [ranks.request]) is None
    ranks.do("start")
    assert ranks.ask("awaited", [wildcard, ranks.request]) == Awaited(
        "receive", Message(WORLD, 1, 4, 20, 0)
    )
    assert ranks.ask("awaited", [ranks.request, 0xAC000FFF]) is None
    ranks.do("cancel")

    # Whole, in fragments, and by rendezvous.
    sizes = (1, 1500, 2500, 10000, 500000)
    for ints in sizes:
        ranks.do("isend", 1, peer=0, tag=ints)
        ranks.do("probe", tag=ints)
    ranks.holds(unexpected=[(WORLD, 1, ints, 4 * ints) for ints in sizes])
    for ints in sizes:
        ranks.do("recv", tag=ints)
    ranks.holds()

    ranks.do("issend", tag=5)
    ranks.holds(sends=[(WORLD, 1, 5, 12)] if ranks.keeps_sends else None)
    details = (1, 5, 12) if ranks.keeps_sends else (None, None, None)
    assert ranks.ask("awaited", [ranks.request]) == Awaited("send", Message(WORLD, *details, 0))
    ranks.do("recv", 1, peer=0, tag=5)
    ranks.arrive(6)
    ranks.do("recv", tag=6)
    ranks.do("ibarrier")
    assert ranks.ask("awaited", [ranks.request]) == Awaited(
        None, Message(WORLD, None, None, None, 0)
    )

    ranks.do("self")
    ranks.do("isend", peer=0, tag=7)
    ranks.do("irecv", peer=0, tag=8)
    ranks.holds(sends=[("MPI_COMM_SELF", 0, 7, 28)], receives=[("MPI_COMM_SELF", 0, 8, 16)])


@pytest.mark.wide
def test_the_lives_of_communicators(ranks):
    assert ranks.ask("communicator", 0x44000000) == Communicator(WORLD, 0, 2, 0, "0-1")
    ranks.do("dup", ALL, 12)  # more than the static block holds
    handle, comm = ranks.comm, ranks.holds().communicators[-1]
    assert comm == Communicator(f"comm#{comm.id}", comm.id, 2, 0, "0-1")
    assert ranks.ask("communicator", handle | 0xDEAD << 32) == comm
    for wrong in (0, 0x04000000, 0x44000002, 0x4C000405, 0x84000009, 0xC4FFF000, handle + 50):
        assert ranks.ask("communicator", wrong) is None
    ranks.do("free")
    assert ranks.ask("communicator", handle) is None
    ranks.do("send", 1, peer=0, tag=5)
    ranks.do("world", ALL)
    ranks.arrive(6)
    ranks.do("recv", tag=6)
    freed = ranks.holds(unexpected=[(None, None, 5, 8)])
    assert comm not in freed.communicators
    assert "freed" in freed.reason
    ranks.do("idup")  # which rank 1 never joins
    assert ranks.holds(unexpected=[(None, None, 5, 8)]).communicators == freed.communicators


@pytest.mark.wide
def test_an_inter_communicator_whose_sides_chose_different_ids(ranks):
    ranks.do("selfdup", count=3)
    ranks.do("bridge", ALL)
    here = ranks.ask("communicator", ranks.comm)
    assert here == Communicator(f"comm#{here.id}", here.id, 1, 0, "0", "1")
    there = Communicator(here.name, here.id, 1, 0, "1", "0")
    await_turns(ranks.job.pids.values)
    assert there in read(ranks.job.pids[1]).communicators
    ranks.do("irecv", peer=0, tag=1)
    ranks.do("issend", peer=0, tag=2)
    sends = [(here.name, 1, 2, 12)] if ranks.keeps_sends else None
    before = ranks.holds(receives=[(here.name, 1, 1, 16)], sends=sends)
    ranks.do("idup")  # which rank 1 never joins
    after, known = read(ranks.pid).communicators, len(before.communicators)
    assert after[:known] == before.communicators
    # A build that has given the copy its members already lists it.
    assert [(c.members, c.remote_members) for c in after[known:]] in ([], [("0", "1")])


def check_long(ranks, unexpected, receives):
    ranks.arrive(1, unexpected)
    ranks.do("irecv", count=receives, tag=2)
    ranks.do("irecv", peer=0, tag=3)
    ranks.do("dup", ALL)
    ranks.arrive(4)
    with contextlib.closing(Target(ranks.pid, Images())) as target:
        memory = target.memory()
        queues = QueueReaders().read(target, memory)
    assert queues.totals == {"unexpected": unexpected + 1, "receives": receives + 1}, queues.reason
    assert Counter(m.tag for m in queues.unexpected) == {1: 1000, 4: 1}
    assert Counter(m.tag for m in queues.receives) == {2: 1000, 3: 1}
    assert len(memory.used) < 2048


@pytest.mark.wide
def test_long_queues_keep_their_rare_messages(ranks):
    check_long(ranks, 9000, 2500)


@pytest.mark.wide
@pytest.mark.parametrize("name", ["MPICH 3.4.3", INTEL])
def test_long_queues_in_pools_that_keep_no_count(name):
    with loaded(name) as mpi, mpi_job(mpi, 2, build("mpich_steps.c", mpi)) as job:
        check_long(Led(job, name), 9000, 2500)


@pytest.mark.wide
@pytest.mark.parametrize("setup", ["debian", "wheel"])
def test_a_million_messages(setup):
    with led(setup) as ranks:
        ranks.do("send", 1, 1000000, peer=0, tag=1)
        ranks.arrive(2)
        queues = read(ranks.pid)
    assert queues.totals == {"unexpected": 1000001}, queues.reason


@pytest.mark.wide
@pytest.mark.parametrize("make", [lambda: MPICH, wheel], ids=["debian", "wheel"])
def test_before_init_and_after_finalize(make):
    with running([build("queues_steps.c", make())], environ=ONE_NODE) as job:
        readers = QueueReaders()
        found = []
        for line, word in enumerate(("nothing", "init", "finalize"), 1):
            job.process.stdin.write(f"{word} 1 0\n".encode())
            job.process.stdin.flush()
            wait_for(lambda line=line: f"done {line}\n" in job.output(), word)
            with contextlib.closing(Target(job.pids[0], Images())) as target:
                found.append(readers.read(target, target.memory()))
    before, during, after = found
    assert before == after == Queues.unknown(before.reason, during.library)
    assert "MPI_Init" in before.reason
    assert (own(during), during.communicators[0].size) == ({}, 1)

"""Damage to a copy of an MPICH rank's pages gives None and a reason, never a wrong answer."""

import contextlib
import random

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi import ucx
from padbpy.agent.mpi.common import Findings
from padbpy.agent.mpi.mpich import library
from padbpy.agent.mpi.mpich.communicators import Communicators
from padbpy.agent.mpi.mpich.library import REQUEST, Globals, Library, Pool
from padbpy.agent.mpi.mpich.reader import MpichReader
from padbpy.agent.mpi.mpich.requests import open_ucx
from padbpy.agent.mpi.readers import QueueReaders
from tests.support.damage import damaged
from tests.support.jobs import MPICH
from tests.support.mpich_builds import ONE_NODE, wheel
from tests.support.mpich_queues import NO_PROBES, QUEUES, expected, known_job, own, stop
from tests.support.queues import checked

NOWHERE = 0x10
PARTS = ("communicators", *QUEUES)
SEND, RECEIVE = 1, 2


class Insides:
    def __init__(self, target):
        self.target = target
        self.modules = list(target.modules(r"/libmpi(ch)?\.so"))
        self.memory = target.memory()
        self.reader = MpichReader()
        module = self.modules[0]
        self.state = Globals(Library.recognise(module), module, target.memory_fd, self.memory)
        self.layout = self.state.layout
        self.pool = self.state.pool(REQUEST, self.layout.request_size)
        self.ucx = open_ucx(self.state.ucx_workers(ucx.WorkerFinder(), target))
        self.truth = self.read_with()

    def requests(self, kind):
        pool = Pool(self.state, REQUEST, self.layout.request_size)
        addresses = (address for address, *_ in pool.live(1000))
        return [a for a in addresses if self.memory.unpack("<8xi12xi", a) == (kind, 1)]

    def read_with(self, *changes):
        memory = damaged(self.target, self.memory, changes)
        return self.reader.open(self.target, self.modules, memory).queues()

    def lost(self, *changes):
        """Which parts become unknown. All the others must be untouched."""
        queues = self.read_with(*changes)
        changed = {part for part in PARTS if getattr(queues, part) != getattr(self.truth, part)}
        assert all(getattr(queues, part) is None for part in changed)
        assert queues.reason not in (None, NO_PROBES, self.truth.reason)
        return changed


@contextlib.contextmanager
def insides(mpi, sends_known):
    with known_job(mpi, ONE_NODE) as job:
        checked(job.pids[0], own, expected(0, sends_known))
        stop(job)
        with contextlib.closing(Target(job.pids[0], Images())) as target:
            yield Insides(target)


@pytest.fixture(scope="module")
def debian():
    with insides(MPICH, (0,)) as rank:
        yield rank


@pytest.fixture(scope="module")
def five():
    with insides(wheel(), ()) as rank:
        yield rank


@pytest.fixture(params=["debian", "five"])
def rank(request):
    return request.getfixturevalue(request.param)


def test_a_broken_unexpected_list(debian):
    head = debian.ucx.workers[0].unexpected
    first = debian.memory.pointer(head + 8)
    second = debian.memory.pointer(first + 8)
    for following in NOWHERE, first, second, head:
        assert debian.lost((second + 8, "Q", following)) == {"unexpected"}
    assert debian.lost((first + 36, "H", 4)) == {"unexpected"}  # a source outside the communicator


def test_a_broken_list_of_posted_receives(five):
    # The others are partners in UCX, with whatever tag their slots last had.
    own_matching = [at for at in five.requests(RECEIVE) if five.memory.integer(at + 248)]
    by_tag = {five.memory.integer(at + 52): at for at in own_matching}
    first, later = by_tag[10], by_tag[13]
    for following in NOWHERE, first, later:
        assert five.lost((later + five.layout.request_next, "Q", following)) == {"receives"}
    assert five.lost((first + five.layout.request_comm, "Q", NOWHERE)) == {"receives"}


def test_a_pool_that_miscounts(rank):
    free = rank.pool + rank.layout.pool_kind - 4
    assert "receives" in rank.lost((free, "i", -1))
    assert "receives" in rank.lost((rank.requests(RECEIVE)[0] + 4, "i", 0))


def test_a_communicator_that_does_not_hold_the_process(rank):
    comms = Communicators(rank.state, Findings("")).by_address
    address = next(at for at, comm in comms.items() if comm.name == "reversed")
    own_rank = address + (72 if rank.layout.major == 4 else 20)
    assert rank.lost((own_rank, "i", 1)) >= {"communicators", "receives", "unexpected"}


def test_no_damage_raises(rank):
    memory = rank.target.memory()
    places = []
    read = memory.read
    memory.read = lambda address, size: places.append((address, size)) or read(address, size)
    rank.reader.open(rank.target, rank.modules, memory).queues()
    choice = random.Random(1)
    for _ in range(600):
        address, size = choice.choice(places)
        value = choice.choice((0, 1, -1, 11, 1 << 20, -(1 << 31), choice.getrandbits(31)))
        assert rank.read_with(((address + choice.randrange(size)) & ~3, "i", value))


def test_an_unknown_version_of_mpich(rank, monkeypatch):
    monkeypatch.setattr(library, "LAYOUTS", [rank.layout._replace(version=rb"9\.9\.9")])
    queues = QueueReaders().read(rank.target, rank.target.memory())
    assert (queues.communicators, own(queues)) == (None, dict.fromkeys(QUEUES))
    assert "MPICH" in queues.library

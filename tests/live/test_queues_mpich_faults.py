"""Damage to a copy of an MPICH rank's pages gives None and a reason, never a wrong answer."""

import contextlib
import random

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.common import Findings
from padbpy.agent.mpi.mpich.communicators import Communicators, World
from padbpy.agent.mpi.mpich.library import REQUEST
from padbpy.agent.mpi.mpich.reader import MpichReader
from padbpy.agent.mpi.mpich.requests import RECEIVE, request_pools
from padbpy.agent.mpi.mpich.ucx import open_ucx
from tests.support.damage import damaged
from tests.support.jobs import MPICH
from tests.support.mpich_builds import INTEL, ONE_NODE, loaded, wheel
from tests.support.mpich_queues import NO_PROBES, QUEUES, expected, known_job, own, stop
from tests.support.queues import checked

NOWHERE = 0x10
PARTS = ("communicators", *QUEUES)


class Insides:
    def __init__(self, target):
        self.target = target
        self.modules = list(target.modules(r"/libmpi(ch)?\.so"))
        self.memory = target.memory()
        self.reader = MpichReader()
        self.state = self.reader.open(target, self.modules, self.memory).globals()
        self.layout = self.state.layout.request
        self.ucx = open_ucx(self.state)
        self.truth = self.read_with()

    def receives(self):
        """The contents of each, by its address."""
        live = request_pools(self.state, self.state.layout)[0].live(1000)
        pending = (one[:2] for one in live if self.layout.counter.of(one[1]))
        return {at: data for at, data in pending if self.layout.kind.of(data) == RECEIVE}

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
    form, receives = five.layout.posted, five.receives().items()
    by_tag = {form.tag.of(data): at for at, data in receives if five.layout.is_own(data)}
    first, later = by_tag[10], by_tag[13]
    for following in NOWHERE, first, later:
        assert five.lost((later + form.next, "Q", following)) == {"receives"}
    assert five.lost((first + five.layout.comm, "Q", NOWHERE)) == {"receives"}


def test_a_pool_that_miscounts(rank):
    free = rank.state.pools(REQUEST, rank.layout.size)[0] - 4
    assert "receives" in rank.lost((free, "i", -1))
    assert "receives" in rank.lost((min(rank.receives()) + 4, "i", 0))


def test_a_communicator_that_does_not_hold_the_process(rank):
    comms = Communicators(World(rank.state), Findings("")).by_address
    address = next(at for at, comm in comms.items() if comm.name == "reversed")
    own_rank = address + rank.state.layout.comm.rank.offset
    assert rank.lost((own_rank, "i", 1)) >= {"communicators", "receives", "unexpected"}


def test_no_damage_raises(rank):
    check_random_damage(rank)


@pytest.mark.wide
@pytest.mark.parametrize(("name", "sends_known"), [("MPICH 3.4.3", (0,)), (INTEL, ())])
def test_no_damage_raises_where_pools_keep_no_count(name, sends_known):
    with loaded(name) as mpi, insides(mpi, sends_known) as rank:
        check_random_damage(rank)


def check_random_damage(rank):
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

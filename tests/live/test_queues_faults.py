"""Damaged memory and unknown builds give None and a reason, never a wrong answer.

The damage is done to a copy of the rank's pages, which is what the agent reads too.
"""

import os
import signal

import pytest

from padbpy.agent.capture.memory import PAGE, Memory
from padbpy.agent.mpi.openmpi import reader
from padbpy.agent.mpi.openmpi.objects import CLASS_SIZE_AT
from padbpy.agent.mpi.openmpi.requests import REQUEST
from padbpy.model.queues import Queues
from tests.support.jobs import OPEN_MPI, build, mpi_job
from tests.support.openmpi_insides import Insides
from tests.support.queues import BUILDS, KNOWN, OB1, TCP, WORLD, check_known, checked, own, read

NOWHERE = 0x10
PARTS = ("communicators", "receives", "sends", "unexpected", "probes")


@pytest.fixture(scope="module", params=BUILDS)
def rank(request):
    with mpi_job(request.param, 4, build("queues_known.c", request.param), flags=OB1) as job:
        checked(job.pids[0], own, KNOWN[0])
        for pid in job.pids.values():  # to spare the processor
            os.kill(pid, signal.SIGSTOP)
        with Insides(job.pids[0]) as insides:
            yield insides


def lost(rank, *changes):
    """Which parts become unknown. All the others must be untouched."""
    truth, queues = rank.read_with(), rank.read_with(*changes)
    unknown = {part for part in PARTS if getattr(queues, part) is None}
    for part in set(PARTS) - unknown:
        assert getattr(queues, part) == getattr(truth, part), changes
    assert queues.reason or not unknown
    return unknown


def test_an_earlier_answer_stands_only_for_the_very_same_pages(rank):
    target, running = rank.target, rank.target.memory()
    truth = rank.readers.read(target, running)
    pages = {at: running.page(at) for at in running.used}
    same = Memory(target.memory_fd, pages)
    assert rank.readers.read(target, same) == truth and same.used == running.used

    length = rank.peer(WORLD, 1).unexpected + rank.offset("opal_list_t.length")
    at, within = length - length % PAGE, length % PAGE
    other = {at: pages[at][:within] + b"\xff" + pages[at][within + 1 :]}
    unsteady = Memory(target.memory_fd, pages, earlier=other)
    assert unsteady.steadily(lambda memory: rank.readers.read(target, memory)) is None
    assert rank.readers.read(target, Memory(target.memory_fd, pages | other)).unexpected is None


@pytest.mark.parametrize("goes_to", ["itself", "nowhere", "null", "another object"])
def test_a_broken_list(rank, goes_to):
    peer = rank.peer(WORLD, 1)
    for address, parts in (peer.unexpected, {"unexpected"}), (peer.posted, {"receives", "probes"}):
        item = rank.items(address)[0]
        to = {"itself": item, "nowhere": NOWHERE, "null": 0}.get(goes_to, rank.own_proc)
        assert lost(rank, (item + rank.offset("opal_list_item_t.next"), "Q", to)) == parts


@pytest.mark.parametrize("length", [0, 1, 3, 5000, 2**64 - 1])
def test_a_list_of_the_wrong_length(rank, length):
    at = rank.peer(WORLD, 1).unexpected + rank.offset("opal_list_t.length")
    assert lost(rank, (at, "Q", length)) == {"unexpected"}


@pytest.mark.parametrize(
    ("field", "code", "value"),
    [("comm", "Q", NOWHERE), ("peer", "i", 4), ("kind", "i", 0), ("state", "i", 77)],
)
def test_a_stale_request(rank, field, code, value):
    offset = rank.offset(f"{REQUEST}.{field}")
    receive = rank.items(rank.peer(WORLD, 1).posted)[0]
    assert lost(rank, (rank.send() + offset, code, value)) == {"sends"}
    assert lost(rank, (receive + offset, code, value)) == {"receives", "probes"}


def test_an_active_receive_that_is_in_no_list(rank):
    posted = rank.peer(WORLD, 1).posted
    sentinel = posted + rank.offset("opal_list_t.sentinel")
    empty = {"first": sentinel, "last": sentinel, "length": 0}
    changes = [(posted + rank.offset(f"opal_list_t.{key}"), "Q", empty[key]) for key in empty]
    assert lost(rank, *changes) == {"receives", "probes"}


def test_a_pool_of_the_wrong_size(rank):
    pool = rank.module.symbol("mca_pml_base_send_requests")
    for count in 0, 1000, 2**40:
        at = pool + rank.offset("opal_free_list_t.allocated")
        assert lost(rank, (at, "Q", count)) == {"sends"}


def test_a_damaged_communicator(rank):
    for field, value in ("rank", 1), ("slot", 3), ("slot", 2**31), ("remote_group", NOWHERE):
        at = rank.comm("reversed") + rank.offset(f"ompi_communicator_t.{field}")
        assert lost(rank, (at, "I", value)) == set(PARTS)


@pytest.mark.wide
def test_no_wild_pointer_changes_the_answer(rank):
    words = set()

    class Watched(Memory):
        def read(self, address, size):
            if size < PAGE // 4:  # all but the pools, in bulk
                words.update(range(address + -address % 8, address + size - 7, 8))
            return super().read(address, size)

    rank.readers.read(rank.target, Watched(rank.target.memory_fd))
    # Without this one, the bridge's helper is listed as the real communicator that it is.
    words.remove(rank.comm("bridge") + rank.offset("ompi_communicator_t.local_comm"))
    pointers = [at for at in sorted(words) if rank.target.maps.at(rank.memory.pointer(at))]
    assert len(pointers) > 300
    assert sum(bool(lost(rank, (at, "Q", NOWHERE))) for at in pointers[::2]) > 50


def test_placeholders_for_peers_on_other_nodes(rank):
    job = rank.objects.fields("opal_proc_t", rank.own_proc).job
    name = job & 0xFFFF0000 | (job & 0x7FFF) << 1 | 1
    procs = rank.procs("reversed")
    assert lost(rank, *((procs + 8 * at, "Q", name | (3 - at) << 32) for at in range(3))) == set()
    assert lost(rank, (rank.procs(WORLD) + 8, "Q", name | 1 << 32)) == set()
    assert lost(rank, (procs, "Q", name | 4 << 32)) == set(PARTS)
    foreign = rank.read_with((procs, "Q", name ^ 2 | 3 << 32))
    assert foreign.communicators[3].members is None
    assert [m.peer for m in foreign.receives if m.communicator == "reversed"] == [None]


def test_an_unknown_version(rank):
    major = rank.module.symbol("mca_pml_base_selected_component") + 28
    queues = rank.read_with((major, "i", 6))
    assert queues == Queues.unknown(queues.reason, queues.library)
    assert "not 6." in queues.reason


def test_a_later_release_of_a_known_series(rank):
    release = rank.module.symbol("mca_pml_base_selected_component") + 36
    assert lost(rank, (release, "i", 99)) == set()


def test_structs_of_another_size(rank):
    size = rank.module.symbol("ompi_communicator_t_class") + CLASS_SIZE_AT
    queues = rank.read_with((size, "Q", 1000))
    assert queues == Queues.unknown(queues.reason, queues.library)
    assert "layout of this build is unknown" in queues.reason


def test_a_layout_with_the_right_sizes_and_its_fields_astray(rank, monkeypatch):
    layout = rank.objects.layout
    for struct_name in "ompi_communicator_t", "ompi_group_t", REQUEST:
        moved = {
            name: [offset + 8 * name.startswith(f"{struct_name}."), width]
            for name, (offset, width) in layout.places.items()
        }
        monkeypatch.setattr(reader, "choose", lambda *_, m=moved: type(layout)(layout.sizes, m))
        queues = read(rank.target.pid)
        assert (queues.receives, queues.sends) == (None, None)


@pytest.fixture(scope="class")
def pid():
    with mpi_job(OPEN_MPI, 2, build("receive_ring.c", OPEN_MPI), flags=OB1) as job:
        checked(job.pids[0], lambda queues: len(queues.receives or ()), 1)
        yield job.pids[0]


class TestWithoutTheTable:
    def test_the_headers_serve(self, pid, monkeypatch):
        expected = read(pid)
        monkeypatch.setattr(reader, "known_builds", list)
        assert read(pid) == expected

    def test_with_no_compiler_either(self, pid, monkeypatch):
        monkeypatch.setattr(reader, "known_builds", list)
        monkeypatch.setenv("PATH", "/nonexistent")
        queues = read(pid)
        assert queues.communicators is None
        assert "no C compiler" in queues.reason


def test_real_placeholders(tmp_path):
    """With a daemon for each loopback address, ranks take each other for being on other nodes."""
    agent = tmp_path / "agent"
    agent.write_text(
        f'#!/bin/sh\nexport TMPDIR="{tmp_path}/$1"\nmkdir "$TMPDIR"\nshift\nexec sh -c "$*"\n'
    )
    agent.chmod(0o755)
    flags = (*TCP, "--mca", "plm_rsh_agent", agent, "--mca", "oob_tcp_if_include", "lo")
    flags += ("--host", ",".join(f"127.0.0.{number}" for number in range(2, 6)))
    flags += ("--leave-session-attached",)
    with mpi_job(OPEN_MPI, 4, build("queues_known.c", OPEN_MPI), flags=flags) as job:
        check_known(job)
        procs = []
        for pid in job.pids.values():
            with Insides(pid) as insides:
                procs += insides.objects.pointers(insides.procs("reversed"), 4)
        assert any(proc & 1 for proc in procs)

"""MPICH 3.4 to 5.0, MVAPICH and Intel MPI, against jobs whose pending operations are known."""

import pytest

from padbpy.agent.mpi.mpich import layouts
from tests.support import wait_for
from tests.support.command import padbpy
from tests.support.jobs import build, mpi_job
from tests.support.mpich_builds import APART, FAMILY, IN_PAIRS, INTEL, LIBFABRIC, OVER_UCX, loaded
from tests.support.mpich_queues import (
    QUEUES,
    check_copy,
    communicators,
    expected,
    known_job,
    own,
    stop,
)
from tests.support.queues import checked, read

pytestmark = pytest.mark.wide

CH3, DEBIAN = "MPICH 3.4.3", "MPICH 4.0.2"
WITH_UCX = ["MPICH 4.2.3", "MPICH 4.3.2", "MVAPICH 4.1"]
WITH_LIBFABRIC = ["MPICH 4.1.2", *WITH_UCX, "MPICH 5.0.2"]


def read_with_no_layouts(pid):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layouts, "shipped", list)
        return read(pid)


def check_known(job, name, sends_known):
    for rank, pid in job.pids.items():
        wanted = expected(rank, sends_known)
        if (name, rank) == (INTEL, 1):  # whose large send ends once its receiver has copied it
            del wanted["sends"]
            wait_for(lambda pid=pid: read(pid).sends == (), "the send to end")
        queues = checked(pid, own, wanted)
        assert (queues.library, queues.communicators) == (name, communicators(rank))


@pytest.mark.parametrize("name", FAMILY)
def test_within_a_node(name):
    with loaded(name) as mpi, known_job(mpi, {}) as job:
        check_known(job, name, (0, 1) if name in (CH3, DEBIAN) else ())
        stop(job)
        check_copy(job.pids[0])
        receives = read(job.pids[0]).receives
        assert [m.tag for m in receives] == [10, 11, "any", 12, 13, 15, 14, "any"]
        barrier = read(job.pids[2]).collective.receives
        assert {(m.communicator, m.bytes) for m in barrier} == {("copy", 0)}
        for rank, pid in job.pids.items():
            queues = read_with_no_layouts(pid)
            assert (queues.library, queues.communicators) == (name, communicators(rank))
            assert own(queues) == dict.fromkeys(QUEUES)
            assert "padbpy --learn-mpi" in queues.reason


@pytest.mark.parametrize(
    ("name", "environ"), [(CH3, APART), *((name, OVER_UCX) for name in WITH_UCX)]
)
def test_between_nodes(name, environ):
    with loaded(name) as mpi, known_job(mpi, environ) as job:
        check_known(job, name, (0, 1))


@pytest.mark.parametrize("name", FAMILY)
def test_the_report_says_to_check_the_tags(name):
    with loaded(name) as mpi, mpi_job(mpi, 4, build("unpaired_tag.c", mpi)) as job:
        report = " ".join(padbpy("--full-report", job.id).out.split())
    assert "check the tags" in report
    assert f"Message queues ({name})" in report


@pytest.mark.parametrize(
    ("name", "level"), [*((name, "-O0") for name in [*WITH_LIBFABRIC, INTEL]), (INTEL, "-O2")]
)
def test_over_libfabric_a_call_has_its_peer(name, level):
    with loaded(name) as mpi:
        program = build("mpich_reordered.c", mpi, ("-g", level))
        with mpi_job(mpi, 3, program, environ=LIBFABRIC) as job:
            ranks = padbpy("--json", "-Q", job.id).document["ranks"]
    call, queues = ranks[0]["mpi_call"], ranks[0]["queues"]
    assert [call[key] for key in ("communicator", "peer", "tag")] == ["reversed", 2, 8]
    assert queues["unexpected"] is None
    assert "libfabric" in queues["reason"]


@pytest.mark.parametrize("name", FAMILY)
def test_the_first_ranks_of_a_communicator_and_pairs_of_values(name):
    with loaded(name) as mpi, mpi_job(mpi, 4, build("mpich_halves.c", mpi)) as job:
        queues, bare = read(job.pids[0]), read_with_no_layouts(job.pids[0])
    assert queues.communicators == bare.communicators
    groups = {one.name: (one.members, one.remote_members) for one in queues.communicators[2:]}
    assert groups == {"half": ("0-1", None), "bridge": ("0-1", "2-3"), "leaders": ("0", "2")}
    assert [(m.communicator, m.peer, m.bytes) for m in queues.receives] == [
        ("half", 1, size) for size in (8, 12, 12, 6, 20)
    ]


@pytest.mark.parametrize("name", FAMILY)
def test_the_librarys_own_handlers_cannot_end_a_deadlock(name):
    with loaded(name) as mpi, mpi_job(mpi, 2, build("receive_ring.c", mpi)) as job:
        diagnosis = padbpy("--json", job.id).document["diagnosis"]
    assert (diagnosis["verdict"], diagnosis["permanent"]) == ("hung", True), diagnosis


@pytest.mark.parametrize("name", ["MPICH 4.3.2", "MPICH 5.0.2", "MVAPICH 4.1"])
def test_a_wildcard_is_listed_once_where_the_network_does_no_matching(name):
    environ = {**LIBFABRIC, "MPIR_CVAR_CH4_OFI_ENABLE_TAGGED": "0"}
    with loaded(name) as mpi, known_job(mpi, environ) as job:
        assert own(read(job.pids[0]))["receives"] == expected(0)["receives"]


def calls_of(name, source, ranks):
    with loaded(name) as mpi, mpi_job(mpi, ranks, build(source, mpi)) as job:
        document = padbpy("--json", job.id).document
    assert document["diagnosis"]["verdict"] == "hung"
    keys = ("name", "communicator", "peer", "tag")
    return [tuple(map(rank["mpi_call"].get, keys)) for rank in document["ranks"]]


def test_a_call_through_a_pointer_to_a_function_that_only_jumps():
    calls = calls_of(INTEL, "mpich_by_pointer.c", 3)
    assert [call[0] for call in calls] == ["MPI_Recv", "MPI_Ssend", "MPI_Sendrecv"]


def test_handles_are_taken_from_fortrans_arguments():
    assert calls_of(INTEL, "mpich_reordered.f90", 2) == [
        ("MPI_Ssend", "reversed", peer, 6) for peer in (1, 0)
    ]


def test_a_receive_that_is_kept_on_the_stack_is_found():
    with loaded(INTEL) as mpi:
        program = build("mpich_reordered.c", mpi)
        with mpi_job(mpi, 3, program, environ=LIBFABRIC) as job:
            queues = read(job.pids[0])
    assert own(queues) == {"receives": {("reversed", 2, 8, 12): 1}, "unexpected": None}
    assert queues.communicators[-1].members == "2,1,0"


def test_the_nodes_own_messages_do_not_pass_for_the_whole_queue():
    environ = {**IN_PAIRS, "MPIR_CVAR_CH4_NETMOD": "ofi"}
    with loaded("MPICH 4.3.2") as mpi:
        program = build("mpich_reordered.c", mpi)
        with mpi_job(mpi, 4, program, environ=environ) as job:
            queues = read(job.pids[0])
    assert (queues.unexpected, queues.collective.unexpected) == (None, None)
    (message,) = queues.partial.unexpected
    assert (message.peer, message.tag, message.communicator) == (2, 7, "reversed")


def test_a_sends_arguments_are_followed_through_clangs_switches():
    with loaded(INTEL) as mpi:
        program = build("ssend_ring.c", mpi)
        with mpi_job(mpi, 3, program, environ=LIBFABRIC) as job:
            ranks = padbpy("--json", "-Q", job.id).document["ranks"]
    assert [rank["mpi_call"]["peer"] for rank in ranks] == [1, 2, 0]

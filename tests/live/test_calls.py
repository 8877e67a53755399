"""The MPI call and its arguments, against real jobs whose calls are known."""

import contextlib
import os
import re
import signal
import sys
from dataclasses import asdict

import pytest

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import hold
from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.examine import examine, read_running
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.agent.stacks.libdw import Handles
from padbpy.agent.stacks.unwind import Unwinder
from padbpy.model.queues import MpiCall
from tests.support import PROGRAMS, mpich_builds, wait_for
from tests.support.command import padbpy
from tests.support.jobs import MPICH, OPEN_MPI, OPEN_MPI_WHEEL, build, mpi_job
from tests.support.queues import UCX, over_libfabric
from tests.support.settling import await_turns

WORLD = "MPI_COMM_WORLD"
PLAIN, STRIPPED = ("-g", "-O0"), ("-O2", "-s")
OTHER_FLAGS = (
    ("-O2", "-g"),
    ("-O0", "-s"),
    ("-O3", "-fno-plt", "-fcf-protection"),
    ("-Os", "-fno-pie", "-no-pie"),
    ("-O2", "-fno-omit-frame-pointer", "-fstack-protector-all", "-Wl,-z,now,-z,ibtplt"),
)


def receive(name, communicator, peer, tag, size, **more):
    return MpiCall(name, communicator, peer, tag, None, size, direction="receive", **more)


def send(name, communicator, peer, tag, size):
    return MpiCall(name, communicator, peer, tag, None, size, direction="send")


def collective(name, communicator="rows", root=None, size=None):
    return MpiCall(name, communicator, None, None, root, size)


CASES = {
    "recv": receive("MPI_Recv", "rows", 2, 8, 12),
    "wildcards": receive("MPI_Recv", "rows", "any", "any", 12),
    "beside another": receive("MPI_Recv", "rows", 2, 8, 12),
    "inter": receive("MPI_Recv", "inter", 2, 8, 48),
    "ssend": send("MPI_Ssend", "rows", 1, 9, 16),
    "send": send("MPI_Send", WORLD, 2, 8, 400_000),
    "sendrecv": receive("MPI_Sendrecv", "rows", 2, 8, 20, send_peer=1, send_tag=3),
    "probe": receive("MPI_Probe", "rows", 2, 8, None),
    "waitall": receive("MPI_Waitall", "rows", 2, 8, 4),
    "waitall for two": MpiCall.named("MPI_Waitall"),
    "ibarrier": collective("MPI_Wait"),
    "barrier": collective("MPI_Barrier"),
    "bcast": collective("MPI_Bcast", root=2, size=4),
    "reduce": collective("MPI_Reduce", root=0, size=20),
    "allreduce": collective("MPI_Allreduce", size=32),
    "scatterv": collective("MPI_Scatterv", root=1),
    "alltoall": collective("MPI_Alltoall", size=4),
    "split": collective("MPI_Comm_split"),
    "fence": MpiCall.named("MPI_Win_fence"),
    "view": MpiCall.named("MPI_File_set_view"),
    "write": collective("MPI_File_write_ordered", None, size=24),
    "finalize": MpiCall.named("MPI_Finalize"),
}
# What a build keeps nowhere. Such a field may be unknown, and still may not be wrong.
GAPS = {
    (OPEN_MPI, "beside another"): "peer tag",
    (MPICH, "probe"): "communicator peer",
    (MPICH, "ibarrier"): "communicator",
}


class Observer:
    """The agent's own steps, in this process: a whole command for each case would be slow."""

    def __init__(self):
        self._images, self._readers = Images(), QueueReaders()
        self._unwinder = Unwinder(Handles(debug_files=False), NATIVE)

    def look(self, pid):
        with contextlib.closing(Target(pid, self._images)) as target:
            reading = read_running(target, self._readers)
            return examine(target, hold.hold, self._unwinder, self._readers, reading)

    def expect(self, pid, expected, gaps=""):
        """One look must find a rank's main thread in the call that it said it would make."""
        await_turns(lambda: [pid], turns=1)
        found = self.look(pid)
        call = found.calls.get(pid)
        assert call and call.name == expected.name, call
        if call.communicator_id is not None and found.queues.communicators:
            ids = {one.name: one.id for one in found.queues.communicators}
            assert call.communicator_id == ids[call.communicator]
        assert unknown_fields(call, expected) <= set(gaps.split()), call


def unknown_fields(call, expected):
    got, wanted = asdict(call), asdict(expected)
    differing = {name for name in got if got[name] != wanted[name]} - {"communicator_id"}
    assert all(got[name] is None for name in differing), f"{call} is wrong"
    return differing


@pytest.fixture(scope="module")
def observer():
    return Observer()


def builds(usual, mpis, flag_sets):
    return [
        pytest.param(
            mpi,
            flags,
            id=mpi.name + "".join(flags),
            marks=() if (mpi, flags) in usual else pytest.mark.wide,
        )
        for mpi in mpis
        for flags in flag_sets
    ]


@pytest.mark.parametrize(
    ("mpi", "flags"),
    builds(
        {(OPEN_MPI, PLAIN), (OPEN_MPI, STRIPPED), (MPICH, STRIPPED)},
        (OPEN_MPI, MPICH, OPEN_MPI_WHEEL),
        (PLAIN, STRIPPED, *OTHER_FLAGS),
    ),
)
def test_each_kind_of_call(observer, tmp_path, mpi, flags, environ=None):
    program = build("calls_each.c", mpi, flags)
    with mpi_job(mpi, 3, program, tmp_path / "file", environ=environ) as job:
        for case, expected in CASES.items():
            wait_for(lambda case=case: f"case {case}\n" in job.output(), case)
            gaps = "" if environ else GAPS.get((mpi, case), "")
            if case == "probe" and mpi.name.startswith("mpich"):
                # Its arguments are only in registers, and at some points of the loop in none.
                observer.expect(job.pids[0], expected, "communicator peer tag")
                calls = [observer.look(job.pids[0]).calls[job.pids[0]] for _ in range(41)]
                whole = [unknown_fields(call, expected) <= set(gaps.split()) for call in calls]
                assert sum(whole) > 10
            else:
                observer.expect(job.pids[0], expected, gaps)
            if case != "finalize":
                os.kill(job.pids[1], signal.SIGRTMIN)
                os.kill(job.pids[2], signal.SIGRTMIN)


@pytest.mark.wide
def test_each_kind_of_call_on_mpich_5(observer, tmp_path):
    test_each_kind_of_call(observer, tmp_path, mpich_builds.wheel(), STRIPPED)


@pytest.mark.parametrize(
    ("mpi", "flags"),
    builds({(OPEN_MPI, STRIPPED), (MPICH, PLAIN)}, (OPEN_MPI, MPICH), (PLAIN, STRIPPED)),
)
def test_both_fortran_bindings(observer, mpi, flags):
    with mpi_job(mpi, 4, build("calls_bindings.f90", mpi, flags)) as job:
        observer.expect(job.pids[0], receive("MPI_Recv", "rows", 2, 7, 24))
        observer.expect(job.pids[1], collective("MPI_Bcast", root=0, size=16))
        observer.expect(job.pids[2], receive("MPI_Recv", "rows", 3, 9, 8))
        observer.expect(job.pids[3], collective("MPI_Barrier", WORLD))


@pytest.mark.wide
@pytest.mark.parametrize("mpi", [OPEN_MPI, OPEN_MPI_WHEEL], ids=lambda mpi: mpi.name)
def test_each_kind_of_call_over_ucx(observer, tmp_path, mpi):
    # The window has workers of its own.
    test_each_kind_of_call(observer, tmp_path, mpi, STRIPPED, {**UCX, "OMPI_MCA_osc": "ucx"})


@pytest.mark.wide
@pytest.mark.parametrize("mpi", [OPEN_MPI, OPEN_MPI_WHEEL], ids=lambda mpi: mpi.name)
def test_each_kind_of_call_over_libfabric(observer, tmp_path, mpi):
    environ = over_libfabric("tcp;ofi_rxm", OMPI_MCA_btl="self,vader")  # for the window
    test_each_kind_of_call(observer, tmp_path, mpi, STRIPPED, environ)


@pytest.mark.parametrize("environ", [None, pytest.param(UCX, id="ucx", marks=pytest.mark.wide)])
def test_mpi4py(observer, environ):
    program = (sys.executable, PROGRAMS / "calls_objects.py")
    with mpi_job(OPEN_MPI_WHEEL, 3, *program, environ=environ) as job:
        observer.expect(job.pids[0], receive("MPI_Mprobe", "rows", 2, 7, None))
        observer.expect(job.pids[1], receive("MPI_Recv", "rows", 0, 8, 24))
        observer.expect(job.pids[2], collective("MPI_Barrier"))


@pytest.mark.parametrize("mpi", [OPEN_MPI, MPICH], ids=lambda mpi: mpi.name)
def test_init(observer, mpi):
    with mpi_job(mpi, 2, build("calls_places.c", mpi), "init") as job:
        observer.expect(job.pids[0], MpiCall.named("MPI_Init"))
        assert observer.look(job.pids[1]).calls == {}


@pytest.mark.wide
def test_a_static_link_that_has_only_init_thread(observer):
    program = build("verdict_threads.c", MPICH, ("-g", "-static-mpi", "-lm"))
    with mpi_job(MPICH, 2, program, "heartbeat") as job:
        assert [call.name for call in observer.look(job.pids[0]).calls.values()] == ["MPI_Recv"]
        assert "no reader for the MPI linked into" in padbpy("-Q", job.id).out


def test_a_call_from_a_callback_is_the_one_that_blocks(observer):
    with mpi_job(MPICH, 1, build("calls_places.c", MPICH), "callback") as job:
        observer.expect(job.pids[0], receive("MPI_Recv", WORLD, 0, 5, 4))


@pytest.mark.parametrize("mpi", [OPEN_MPI, MPICH], ids=lambda mpi: mpi.name)
def test_a_moving_rank_is_never_given_another_request(observer, mpi):
    expected = {
        "MPI_Recv": receive("MPI_Recv", WORLD, 1, 11, 4),
        "MPI_Send": send("MPI_Send", WORLD, 1, 10, 4),
    }
    seen = []

    def enough():
        call = observer.look(job.pids[0]).calls.get(job.pids[0])
        if call and call.name in expected:
            seen.append(unknown_fields(call, expected[call.name]))
        return len(seen) >= 30

    with mpi_job(mpi, 2, build("calls_places.c", mpi), "healthy") as job:
        wait_for(enough, "thirty looks within MPI")


@pytest.mark.wide
def test_a_rank_takes_the_call_of_its_first_thread_in_mpi():
    with mpi_job(OPEN_MPI_WHEEL, 1, build("calls_places.c", OPEN_MPI_WHEEL), "threads") as job:
        (rank,) = padbpy("--full-report", "--json", job.id).document["ranks"]
        report = padbpy("--full-report", job.id).out
    assert [one["mpi_call"]["tag"] for one in rank["threads"] if one["mpi_call"]] == [1, 2]
    assert rank["threads"][0]["mpi_call"] is None
    assert rank["mpi_call"] == {
        "name": "MPI_Recv",
        "communicator": WORLD,
        "peer": 0,
        "tag": 1,
        "root": None,
        "bytes": 4,
        "communicator_id": 0,
        "direction": "receive",
    }
    assert re.findall(r"in MPI_Recv on \w+, from rank 0, tag (\d)", report) == ["1", "2"]


@pytest.mark.wide
def test_every_mode_shows_the_call(observer):
    text = "in MPI_Recv on rows, from rank 2, tag 7, 24 bytes"
    name_only = dict.fromkeys(("communicator", "peer", "tag", "root")) | {"name": "MPI_Recv"}
    with mpi_job(MPICH, 4, build("calls_bindings.f90", MPICH, PLAIN)) as job:
        for rank, name in enumerate(("MPI_Recv", "MPI_Bcast", "MPI_Recv", "MPI_Barrier")):
            pid = job.pids[rank]
            assert observer.look(pid).calls[pid].name == name
        report = padbpy("--full-report", job.id).out
        queues = padbpy("-Q", job.id).out
        alone = padbpy("-Q", "--json", job.id).document["ranks"][0]
        stacks = padbpy("-x", "--json", job.id).document["ranks"][0]
        by_gdb = padbpy("-x", "--json", "-r0", "-Ounwinder=gdb", job.id).document["ranks"][0]
    assert f"Rank 0: {text}\n" in report and text in queues
    assert sorted(re.findall(r"(?m)^[ │]*(MPI_\w+)$", report)) == [
        "MPI_Barrier",
        "MPI_Bcast",
        "MPI_Recv",
        "MPI_Recv",
    ]
    assert alone["mpi_call"]["peer"] == 2 and "threads" not in alone
    assert stacks["mpi_call"] == stacks["threads"][0]["mpi_call"] == name_only
    assert by_gdb["mpi_call"] == name_only


@pytest.mark.wide
def test_the_tree_names_a_call_that_left_no_frame():
    program = build("early_finalize.c", OPEN_MPI, ("-g", "-O2"))
    with mpi_job(OPEN_MPI, 2, program) as job:
        lines = padbpy("--full-report", job.id).out.splitlines()
    assert "MPI_Finalize" in [line.strip(" │") for line in lines]

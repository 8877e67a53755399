"""Sequence numbers, thread levels and foreign communicators, read from running ranks."""

import contextlib
import os
import subprocess
import sys

import psutil
import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.readers import QueueReaders
from tests.support import require_command, wait_for
from tests.support.jobs import MPICH, OPEN_MPI, OPEN_MPI_WHEEL, Mpi, build, mpi_job
from tests.support.mpich_builds import APART, INTEL, ONE_NODE, loaded, wheel
from tests.support.queues import UCX

SINGLE, SERIALIZED, MULTIPLE = 0, 2, 3
WAYS = ("recv", "large", "ssend", "test", "probe", "iprobe", "mprobe")
WAYS += ("allreduce", "barrier", "bcast")
OB1 = {**ONE_NODE, "OMPI_MCA_pml": "ob1"}
WIDE = pytest.mark.wide
OPEN_MPIS = [
    pytest.param(OPEN_MPI, id=OPEN_MPI.name),
    pytest.param(OPEN_MPI_WHEEL, id=OPEN_MPI_WHEEL.name, marks=WIDE),
]
BUILDS = [*OPEN_MPIS, pytest.param(MPICH, id=MPICH.name)]


class Watched:
    """One rank of a job that takes a step for each line of input."""

    def __init__(self, job, target):
        self.job = job
        self.target = target
        self.readers = QueueReaders()
        self._lines = 0

    def sequence(self):
        return self.readers.sequence(self.target)

    def threads_may_call(self):
        return self.readers.threads_may_call(self.target)

    def do(self, word):
        self.job.process.stdin.write(f"{word}\n".encode())
        self.job.process.stdin.flush()
        self._lines += 1
        wait_for(lambda: f"done {self._lines}\n" in self.job.output(), f"{word} to be done")

    def waiting(self, step):
        """The reading that holds while the rank spins and the others exchange a message."""
        wait_for(lambda: f"waiting {step}\n" in self.job.output(), f"step {step}")
        process = psutil.Process(self.target.pid)

        def steady():
            before, used = self.sequence(), sum(process.cpu_times()[:2])
            self.do("chat")
            wait_for(lambda: sum(process.cpu_times()[:2]) > used + 0.015, "the rank to spin")
            return before is not None and self.sequence() == before and [before]

        return wait_for(steady, f"a steady reading at step {step}", seconds=20)[0]


@contextlib.contextmanager
def watched(mpi, ranks, source, *arguments, **environ):
    """The rank is 1, unless there is only one."""
    with mpi_job(mpi, ranks, build(source, mpi), *arguments, environ={**OB1, **environ}) as job:
        for pid in job.pids.values():
            with contextlib.suppress(PermissionError):
                os.sched_setscheduler(pid, os.SCHED_OTHER, os.sched_param(0))
        with contextlib.closing(Target(job.pids[min(1, ranks - 1)], Images())) as target:
            yield Watched(job, target)


def stepping(mpi, level, *ways, **environ):
    return watched(mpi, 3, "sequence_steps.c", level, *ways, **environ)


def check_every_way(mpi, level, **environ):
    ways = [way for way in WAYS for _ in range(2)]
    with stepping(mpi, level, *ways, **environ) as rank:
        assert rank.threads_may_call() is (level == MULTIPLE)
        seen = set()
        for step, way in enumerate(ways):
            reading = rank.waiting(step)
            assert reading not in seen, way
            seen.add(reading)
            rank.do("step")


@pytest.mark.parametrize("level", [SERIALIZED, pytest.param(MULTIPLE, marks=WIDE)])
@pytest.mark.parametrize("mpi", BUILDS)
def test_equal_while_waiting_and_different_after_each_step(mpi, level):
    check_every_way(mpi, level)


@pytest.mark.parametrize("mpi", BUILDS)
def test_receiving_what_had_already_arrived(mpi):
    with watched(mpi, 1, "sequence_backlog.c", 0) as rank:
        assert rank.threads_may_call() is False
        readings = {rank.sequence()}
        for _ in range(3):
            rank.do("step")
            readings.add(rank.sequence())
        assert len(readings - {None}) == 4
        psutil.Process(rank.target.pid).kill()
        wait_for(lambda: rank.sequence() is None, "the rank's memory to go")
        assert rank.threads_may_call() is None


@WIDE
def test_too_many_communicators():
    with watched(OPEN_MPI, 1, "sequence_backlog.c", 200) as rank:
        assert rank.sequence() is None


@pytest.mark.parametrize("mpi", OPEN_MPIS)
def test_collectives_that_go_around_ob1(mpi):
    with stepping(mpi, MULTIPLE, OMPI_MCA_coll_sm_priority="100") as rank:
        assert (rank.sequence(), rank.threads_may_call()) == (None, True)


@WIDE
def test_messages_that_may_overtake():
    with stepping(OPEN_MPI, SINGLE, OVERTAKING="1") as rank:
        assert rank.sequence() is None


@WIDE
def test_a_build_that_numbers_them_despite_the_hint():
    with stepping(OPEN_MPI_WHEEL, SINGLE, "recv", "recv", OVERTAKING="1") as rank:
        before = rank.waiting(0)
        rank.do("step")
        assert rank.waiting(1) != before


@WIDE
@pytest.mark.parametrize("mpi", OPEN_MPIS)
def test_ucx_counts_while_a_posted_receive_holds_the_rank(mpi):
    held = ("recv", "large", "allreduce", "barrier", "bcast")
    ways = [way for way in WAYS for _ in range(2)]
    with stepping(mpi, SERIALIZED, *ways, **UCX) as rank:
        seen = set()
        for step, way in enumerate(ways):
            if way in held:
                reading = rank.waiting(step)
                assert reading not in seen, way
                seen.add(reading)
            else:
                wait_for(lambda step=step: f"waiting {step}\n" in rank.job.output(), way)
                rank.do("chat")
                assert rank.sequence() is None, way
            rank.do("step")


@WIDE
def test_ucx_does_not_count_for_other_threads():
    with stepping(OPEN_MPI, MULTIPLE, "recv", **UCX) as rank:
        wait_for(lambda: rank.readers.read(rank.target, rank.target.memory()).receives, "a receive")
        assert rank.sequence() is None


def test_mpich_with_threads():
    with stepping(MPICH, MULTIPLE) as rank:
        assert rank.threads_may_call() is True


def test_a_process_without_mpi():
    with contextlib.closing(Target(os.getpid(), Images())) as target:
        readers = QueueReaders()
        assert (readers.sequence(target), readers.threads_may_call(target)) == (None, None)


@WIDE
def test_before_init():
    with watched(OPEN_MPI, 1, "queues_steps.c") as rank:
        assert (rank.sequence(), rank.threads_may_call()) == (None, None)


@pytest.mark.parametrize(
    "mpi", [lambda: OPEN_MPI, pytest.param(wheel, marks=WIDE)], ids=["openmpi", "mpich"]
)
def test_a_spawned_process_is_foreign(mpi):
    with watched(mpi(), 1, "queues_spawn.c") as rank:
        queues = rank.readers.read(rank.target, rank.target.memory())
    assert [comm.name for comm in queues.communicators if comm.foreign] == ["child"]


@WIDE
@pytest.mark.parametrize("version", ["5.0.0", "5.0.2"])
@pytest.mark.parametrize(("level", "environ"), [(SERIALIZED, ONE_NODE), (MULTIPLE, APART)])
def test_mpich_5_gives_only_its_thread_level(version, level, environ):
    with stepping(wheel(version), level, **environ) as rank:
        assert (rank.sequence(), rank.threads_may_call()) == (None, level == MULTIPLE)


@WIDE
@pytest.mark.parametrize("environ", [{}, APART], ids=["one node", "apart"])
def test_counts_that_the_probe_has_proven(environ):
    with loaded("MPICH 3.4.3") as mpi:
        check_every_way(mpi, SERIALIZED, **environ)


@WIDE
@pytest.mark.parametrize("name", ["MPICH 4.1.2", "MVAPICH 4.1", INTEL])
def test_no_count_shows_all_that_happens_within_a_node(name):
    with loaded(name) as mpi, stepping(mpi, MULTIPLE) as rank:
        assert rank.sequence() is None
        assert rank.threads_may_call() is not False


@WIDE
@pytest.mark.parametrize("version", ["4.0.5", "5.0.3"])
def test_open_mpi_of_conda_forge(version, tmp_path, monkeypatch):
    create = [require_command("micromamba"), "create", "-qy", "-c", "conda-forge", "-p"]
    subprocess.run([*create, tmp_path / "env", f"openmpi={version}=h*"], check=True)
    check_installed(tmp_path / "env", monkeypatch)


@WIDE
def test_wheel_of_open_mpi_4(tmp_path, monkeypatch):
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--ignore-installed"]
    subprocess.run([*install, "--prefix", tmp_path, "openmpi==4.1.8"], check=True)
    check_installed(tmp_path, monkeypatch)


def check_installed(prefix, monkeypatch):
    monkeypatch.setenv("OMPI_CC", "gcc")  # not the compiler that the package was built with
    flags = (*OPEN_MPI.flags, "--mca", "plm_rsh_agent", "false")
    check_every_way(Mpi(prefix.name, f"{prefix}/bin/", "", flags), SINGLE)

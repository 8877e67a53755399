"""Jobs of four ranks whose verdict is known from MPI's semantics, and how to check one."""

import contextlib
import shutil
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import psutil
import pytest

from padbpy.agent.linux.ages import asleep_for
from tests.support import PROGRAMS, wait_for
from tests.support.jobs import MPICH, OPEN_MPI, Mpi, build, make_idle, running
from tests.support.settling import await_turns

RANKS = 4
ALL = tuple(range(RANKS))
MPIS = (OPEN_MPI, MPICH)
SHORT_WINDOW = "-Oprogress-window=0.3s"
SHORT_STALL = "-Ostall-timeout=0.3s"  # which a wait that lasts through the window has reached
DEBUG = ("-g", "-O0")
_UDP = "udp;ofi_rxd"
# libfabric's UDP provider, which needs no hardware. Debian's MPICH has no libfabric.
OVER_UDP = {
    **{"FI_UDP_IFACE": "lo", "FI_PROVIDER": _UDP},
    **{"OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "ofi", "OMPI_MCA_btl": "self"},
    **{"OMPI_MCA_mtl_ofi_provider_include": _UDP},
    **{"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"},
}
LIVES_ON = ("sh", "-c", '"$@"; sleep 3600', "sh")
# The name by which mpi4py's wheel asks for each MPI, and Debian's name for it.
_LIBRARIES = {OPEN_MPI: ("libmpi.so.40", "libmpi.so.40"), MPICH: ("libmpi.so.12", "libmpich.so.12")}


@dataclass(frozen=True)
class Case:
    source: str
    arguments: tuple
    verdicts: tuple  # any of these is right
    must_name: tuple = ()
    may_name: tuple = ()  # besides must_name
    permanent: Optional[bool] = None  # None if either is right
    words: tuple = ()  # in the summary, in upper or lower case
    status: int = 0  # padbpy's
    flags: tuple = DEBUG
    wrapper: tuple = ()
    cuda: bool = False  # the stand-in library's path is a further argument
    only: Optional[Mpi] = None
    ranks: int = RANKS
    needs_perf: bool = False  # or else the verdict may be unknown, since no stop is safe
    prepares: bool = False  # it calls say_prepared()
    reads_pipe: bool = False  # at a prompt, which has an age only in whole seconds

    @property
    def name(self):
        stem = Path(self.source).stem.removeprefix("verdict_")
        language = ["python"] if self.is_python and stem == "wakers" else []
        return "-".join([*language, stem, *self.arguments])

    @property
    def is_python(self):
        return self.source.endswith(".py")

    def program(self, mpi):
        return PROGRAMS / self.source if self.is_python else build(self.source, mpi, self.flags)

    def command(self, program, python):
        return [*self.wrapper, *(python if self.is_python else ()), str(program), *self.arguments]


def python_on(mpi, folder, seen_as=None, python=sys.executable):
    """A Python whose mpi4py takes this MPI and not its environment's, through a link in folder."""
    wanted, installed = _LIBRARIES[mpi]
    link, seen_as = Path(folder, wanted), seen_as or folder
    if not link.is_symlink():
        link.symlink_to(Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), installed))
    return ["env", f"LD_LIBRARY_PATH={seen_as}", f"MPI4PY_LIBMPI={seen_as}/{wanted}", python]


def _case(program, verdicts, must_name, **more):
    source, *arguments = program.split()
    return Case(source, tuple(arguments), verdicts, tuple(must_name), **more)


def hung(program, must_name, permanent=True, **more):
    return _case(program, ("hung",), must_name, permanent=permanent, **more)


def slow(program, must_name, **more):
    return _case(program, ("slow",), must_name, permanent=False, **more)


def progressing(program, **more):
    return _case(program, ("progressing",), (), permanent=False, **more)


def healthy(program, **more):
    """Written to look hung."""
    verdicts = ("slow", "progressing", "unknown")
    return _case(program, verdicts, (), may_name=ALL, permanent=False, **more)


def awaits_outsider(program, waker):
    """Hung unless some other process acts, which nothing shows that it will."""
    return hung(program, [0, 1], permanent=False, words=(waker,))


def unproven(program, must_name, **more):
    """Hung, though something could yet end the wait, or its proof needs perf."""
    return _case(program, ("hung", "unknown"), must_name, **more)


def in_cuda(program):
    expected = {"may_name": (1,), "permanent": False, "words": ("CUDA",)}
    return _case(program, ("slow", "unknown"), (), cuda=True, **expected)


_OPENMP = (*DEBUG, "-fopenmp")
_SPINNING_THREADS = ("env", "OMP_WAIT_POLICY=active", "GOMP_SPINCOUNT=infinite")

BASIC = [
    hung("receive_ring.c", ALL),
    hung("send_ring.c", ALL),
    hung("early_finalize.c", [0], words=("MPI_Finalize",)),
    hung("extra_step.c", [1], words=("MPI_Allreduce", "MPI_Barrier"), prepares=True),
    hung("unpaired_tag.c", [2], may_name=(1,), words=("tag 7", "tag 8")),
    hung("skipped_exchange.c", [1], may_name=(2,)),
    hung("blocked_read.c", [1], permanent=False, words=("pipe",)),
    hung("root_exception.py", [0]),
    slow("long_computation.c", [3]),
    progressing("healthy_reduce.c"),
]

FURTHER = [
    hung("verdict_messages.c half_waiting", [0, 1], prepares=True),
    hung("verdict_messages.c half_computing", [0, 1], prepares=True),
    hung("verdict_messages.c half_ping_pong", [0, 1], prepares=True),
    hung("verdict_messages.c chain", [2, 3]),
    hung("verdict_messages.c ssend_ring", ALL),
    hung(
        "verdict_messages.c wrong_communicator",
        [2],
        may_name=(1,),
        words=("solver",),
        prepares=True,
    ),
    hung("verdict_messages.c wrong_tag", [2], may_name=(1,), words=("tag 41", "tag 42")),
    hung("verdict_messages.c probe", [1, 3]),
    hung("verdict_messages.c waitany_blocked", [0, 1, 2]),
    slow("verdict_messages.c waitany_computing", [2]),
    hung("verdict_messages.c worker_blocked", [2], permanent=False, words=("pipe",)),
    slow("verdict_messages.c worker_computing", [2]),
    # Either the master counted wrongly or a worker left early.
    hung("verdict_messages.c workers_finished", [], may_name=ALL, words=("MPI_Finalize",)),
    hung("verdict_collectives.c wrong_root", [2], words=("root",)),
    hung("verdict_collectives.c crossed_order", [3], words=("fluid", "solid"), prepares=True),
    hung("verdict_collectives.c skipped_bcast", [1], words=("MPI_Bcast",)),
    hung("verdict_collectives.c lone_reduce", [0], words=("MPI_Reduce",)),
    hung("verdict_collectives.c other_count", [1]),
    hung("verdict_collectives.c skipped_iallreduce", [2]),
    slow("verdict_collectives.c late_in_tree", [2]),
    hung("verdict_collectives.c tie_in_a_half", [1], prepares=True),
    hung("verdict_collectives.c wrong_leader", [2], words=("takes rank 1",), prepares=True),
    hung("verdict_collectives.c unequal_gather", [], may_name=(0, 2), words=("MPI_Gather",)),
    hung("verdict_collectives.c unused_exposure", [1], words=("MPI_Win_wait",), prepares=True),
    hung("lopsided_graph.c", [3], words=("arguments that do not agree",)),
    hung("sparse_exchange.c", [3], words=("non-blocking collective",)),
    unproven("window_lock_held.c", [2], words=("lock on that window",)),
    unproven("warning_poll.c", [3], may_name=(2,), permanent=False, words=("tag 1", "tag 2")),
    # A loop that polls might have a deadline of its own.
    hung("verdict_polling.c test_spinning", [1], may_name=(2,), permanent=None),
    hung("verdict_polling.c test_sleeping", [1], may_name=(2,), permanent=None),
    hung("verdict_polling.c iprobe_spinning", [1], may_name=(2,), permanent=None),
    hung("verdict_polling.c iprobe_sleeping", [1], may_name=(2,), permanent=None),
    hung("verdict_polling.c iprobe_napping", [1], may_name=(2,), permanent=None, needs_perf=True),
    slow("verdict_polling.c test_computing", [1]),
    unproven("verdict_polling.c window_by_sync", [1], words=("polling",), prepares=True),
    unproven(
        "verdict_polling.c window_by_get", [1], words=("a loop",), prepares=True, needs_perf=True
    ),
    hung("verdict_outside.c dead", [1], wrapper=LIVES_ON, status=3, prepares=True),
    hung("verdict_outside.c stopped", [1], permanent=False, words=("stopped",)),
    hung("verdict_outside.c crashed", [1], permanent=None),
    hung("verdict_outside.c mutexes", [1], permanent=False, words=("lock",)),
    hung(
        "verdict_outside.c file_lock",
        [0, 1],
        words=("results.lock",),
        prepares=True,
    ),
    hung("verdict_outside.c fifo", [1], permanent=False, words=("input.fifo",)),
    hung("verdict_outside.c uninterruptible", [1], permanent=False),
    in_cuda("verdict_outside.c gpu_blocking"),
    in_cuda("verdict_outside.c gpu_spinning"),
    slow("verdict_stragglers.c in_pthread", [2], flags=_OPENMP),
    slow("verdict_stragglers.c in_openmp", [2], flags=_OPENMP),
    slow("verdict_stragglers.c in_sleep", [2], flags=_OPENMP, words=("sleep",)),
    slow("verdict_stragglers.c in_system", [2], flags=_OPENMP),
    slow("verdict_stragglers.c in_popen", [2], flags=_OPENMP),
    slow("verdict_stragglers.c writing", [2], flags=_OPENMP),
    slow("verdict_stragglers.c in_local_call", [2], flags=_OPENMP, prepares=True),
    slow("verdict_threads.c late_sender", [1]),
    hung("verdict_threads.c heartbeat", [0, 1], permanent=False, words=("timed sleep",)),
    hung("verdict_threads.c held_mutex", [1], words=("holds a mutex",)),
    unproven("verdict_threads.c background_traffic", [], may_name=ALL, prepares=True),
    hung("held_interpreter.py", [1], words=("holds the GIL",)),
    hung("debugger_before_init.py", [0], permanent=False, reads_pipe=True),
    hung("forked_with_lock.py", [2], permanent=False, words=("forked_with_lock.py:14",)),
    unproven("pool_collective.py", [1], words=("pool_collective.py:13",), prepares=True),
    slow("verdict_python.py endless_task", [1], prepares=True),
    healthy("uneven_load.c"),
    hung("verdict_fortran.f90 ring", ALL),
    hung("verdict_fortran.f90 extra_reduce", [3], words=("MPI_Allreduce",)),
    hung("verdict_python.py ring", ALL),
    slow("verdict_python.py straggler", [2]),
    slow("verdict_python.py sleeping_child", [2], words=("sleep",)),
    progressing("verdict_healthy.c ping_pong"),
    progressing("verdict_healthy.c halo"),
    progressing("verdict_healthy.c polled_halo"),
    progressing("verdict_healthy.c master_and_workers"),
    progressing("verdict_healthy.c large_messages"),
    progressing("verdict_healthy.c compute_only"),
    progressing("verdict_healthy.c sleep_and_barrier"),
    progressing("verdict_healthy.c fences", prepares=True),
]

_WAKERS_IN_C = (
    "interval_timer posix_timer timerfd awaited_alarm signal_from_child unasked_worker paused "
    "flag_from_handler flag_from_thread flag_from_outside jump_from_handler deadline"
)
_WAKERS_IN_PYTHON = (
    "timer daemon_thread event_loop child_with_answer alarm_raises alarm_sets_flag "
    "alarm_beside_thread flag_from_outside finalize_hook"
)
_CALLBACKS = "finalize_computes finalize_sleeps reduction error_handler"

DECEPTIVE = [
    progressing("healthy_token_ring.c"),
    progressing("healthy_long_exchange.c"),
    slow("healthy_finalize_flush.c", [0], words=("writing",)),
    *(slow(f"healthy_profiler.c {mode}", [0]) for mode in ("computes", "sleeps")),
    slow("healthy_local_copy.c", [0], only=OPEN_MPI),  # Debian's MPICH has no names within
    healthy("healthy_signal_thread.c", words=("SIGALRM",)),
    slow("healthy_timer_server.c", [0], words=("timerfd",)),
    healthy("healthy_spawned_pool.c", only=OPEN_MPI, ranks=1, prepares=True),
    *(healthy(f"verdict_wakers.c {mode}") for mode in _WAKERS_IN_C.split()),
    *(healthy(f"verdict_wakers.py {mode}") for mode in _WAKERS_IN_PYTHON.split()),
    *(slow(f"verdict_callbacks.c {mode}", [0]) for mode in _CALLBACKS.split()),
    slow("verdict_callbacks.c free_computes", [0], prepares=True),
    slow("verdict_callbacks.c signal_handler", [0], prepares=True),
    awaits_outsider("verdict_wakers.c usr1_from_outside", "handler"),
    awaits_outsider("verdict_wakers.c term_from_outside", "SIGTERM"),
    awaits_outsider("verdict_wakers.c shared_semaphore", "waits for a lock"),
    awaits_outsider("verdict_wakers.c socket_from_outside", "waits for input"),
    awaits_outsider("verdict_wakers.c unasked_sleeper", "timed sleep"),
    awaits_outsider("verdict_wakers.py interrupt_raises", "signal handler"),
]

# Threads, handlers and children that cannot end a wait.
ORDINARY = [
    hung("verdict_ordinary.c openmp_pool", ALL, flags=_OPENMP),
    hung("verdict_ordinary.c openmp_barrier", ALL, flags=_OPENMP, wrapper=_SPINNING_THREADS),
    hung("verdict_ordinary.c thread_pool", ALL, flags=_OPENMP),
    hung("verdict_ordinary.c crash_handlers", ALL, flags=_OPENMP),
    hung("verdict_ordinary.c idle_child", ALL, flags=_OPENMP, needs_perf=True),
    hung("verdict_python.py idle_pool", ALL),
    hung("verdict_python.py polled_ring", ALL),
]

CASES = {case.name: case for case in BASIC + FURTHER + DECEPTIVE + ORDINARY}


def matrix(names, by_default):
    """Every named case on both MPIs: all wide, but for those of by_default on each MPI in turn."""
    assert set(by_default) <= set(names)
    usual = {(name, MPIS[index % 2]) for index, name in enumerate(by_default)}
    return [
        pytest.param(
            CASES[name],
            mpi,
            id=f"{name}-{mpi.name}",
            marks=() if (name, mpi) in usual else pytest.mark.wide,
        )
        for name in names
        for mpi in MPIS
        if CASES[name].only in (None, mpi)
    ]


@contextlib.contextmanager
def started(case, mpi, ranks=None, idle=True, environ=None):
    """The case's job on this machine, in a folder of its own, once it has settled."""
    ranks = ranks if ranks and case.ranks == RANKS else case.ranks
    with tempfile.TemporaryDirectory(prefix="padbpy-tests-") as folder:
        command = case.command(case.program(mpi), case.is_python and python_on(mpi, folder))
        if case.cuda:
            library = build("verdict_cuda.c", flags=("-shared", "-fPIC"))
            command.append(shutil.copy(library, f"{folder}/libcuda.so.1"))
        argv = [mpi.tool("mpirun"), *mpi.flags, "-n", ranks, *command]
        with running(argv, ranks, environ, cwd=folder) as job:
            settle(case, job.output, lambda: [one.pid for one in launched(job)])
            if idle:
                for pid in family(job):
                    make_idle(pid)
            yield job


def settle(case, output, pids):
    """Wait until a job whose ranks are ready has reached the state that its case describes.

    The program says when only a few steps are left, and /proc shows that it has taken them.
    """
    if case.prepares:
        wait_for(lambda: "prepared" in output(), "the program to be prepared")
    await_turns(pids)
    if case.reads_pipe:
        wait_for(lambda: any(map(_has_read_for_a_second, pids())), "the wait to last")


def _has_read_for_a_second(pid):
    with contextlib.suppress(OSError):
        reads = "pipe_read" in Path(f"/proc/{pid}/wchan").read_text()
        return reads and (asleep_for(pid, pid) or 0) > 1


def launched(job):
    return psutil.Process(job.process.pid).children(recursive=True)


def family(job):
    """The pids of the ranks, and of all that they have started."""
    for pid in job.pids.values():
        with contextlib.suppress(psutil.NoSuchProcess):
            yield pid
            yield from (child.pid for child in psutil.Process(pid).children(recursive=True))


def judge(case, result):
    """Compare padbpy's Result, in JSON, with the case's known answer."""
    assert "Traceback" not in result.err and result.out, result.err
    assert "watching it failed" not in result.out, result.out
    diagnoses = [document["diagnosis"] for document in result.documents]
    for one in diagnoses:
        assert one["verdict"] != "hung" or "hung" in case.verdicts, f"it is not hung: {one}"
        assert not (one["permanent"] and case.permanent is False), f"the wait can end: {one}"
    diagnosis = diagnoses[0]
    assert diagnosis["verdict"] in case.verdicts, diagnosis
    suspects = set(diagnosis["suspects"])
    assert set(case.must_name) <= suspects <= {*case.must_name, *case.may_name}, diagnosis
    assert suspects or diagnosis["verdict"] not in ("hung", "slow"), diagnosis
    assert case.permanent in (None, diagnosis["permanent"]), diagnosis
    for word in case.words:
        assert word.lower() in diagnosis["summary"].lower(), diagnosis
    # Where perf is refused, padbpy gives up a stack before it stops a thread that could notice.
    gaps = [gap["reason"] for document in result.documents for gap in document["missing"]]
    result.expect(3 if any(gap.startswith("not stopped") for gap in gaps) else case.status)

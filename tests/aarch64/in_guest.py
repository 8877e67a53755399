"""What only an Arm machine needs to be asked. test_machine.py runs these there."""

import dataclasses
import os
import re
import signal
import subprocess
from contextlib import closing

import pytest

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture.perf import Breakpoint
from tests.live.test_calls import CASES as CALLS
from tests.live.test_calls import Observer, unknown_fields
from tests.live.test_undisturbed import sleeps
from tests.live.test_verdict import ask
from tests.support import runs_untraced, undisturbed, wait_for
from tests.support.cases import CASES, judge, started
from tests.support.command import frame_of, only_rank, values_of
from tests.support.jobs import MPICH, OPEN_MPI, build, mpi_job, running
from tests.support.settling import await_turns
from tests.support.subjects import await_sleep, subject
from tests.support.vm import SPINNING

SIGNED = "-mbranch-protection=standard"  # as Ubuntu and Red Hat build everything
LEAVES = ("-g", "-O2", SIGNED)


@pytest.mark.parametrize(
    ("mpi", "flags"),
    [
        pytest.param(OPEN_MPI, ("-O2", "-s", SIGNED), id="openmpi"),
        pytest.param(MPICH, ("-O2", "-s", SIGNED, "-fno-plt"), id="mpich"),
    ],
)
def test_each_kind_of_call(tmp_path, mpi, flags):
    """A build may keep an argument nowhere. It is then unknown, and still may not be wrong."""
    observer, gaps = Observer(), {}
    program = build("calls_each.c", mpi, flags)
    with mpi_job(mpi, 3, program, tmp_path / "file", environ=SPINNING) as job:
        pid, *others = (job.pids[rank] for rank in range(3))
        for case, expected in CALLS.items():
            wait_for(lambda case=case: f"case {case}\n" in job.output(), case)
            await_turns(lambda: [pid])
            call = observer.look(pid).calls[pid]
            assert call.name == expected.name
            if unknown := unknown_fields(call, expected):
                gaps[case] = unknown
            for other in others if case != "finalize" else ():
                os.kill(other, signal.SIGRTMIN)
    print(gaps)
    assert "recv" not in gaps and len(gaps) <= len(CALLS) // 3


def test_a_breakpoint_may_go_at_any_moment():
    """The kernel steps over a breakpoint, and a signal or the event's end may come in mid-step."""
    with running([build("breakpoints.c")]) as job:
        pid, address = job.process.pid, int(re.search(r"to (\w+)", job.output())[1], 16)
        for attempt in range(600):
            with closing(Breakpoint(pid, address, NATIVE)) as point:
                if attempt % 20 == 0:
                    wait_for(lambda: point.was_hit, "the breakpoint")
        assert job.process.poll() is None and runs_untraced(pid)


@pytest.mark.parametrize(
    "call", ["write", "urandom", "sigchld", "timeout", "select", "nanosleep", "aio"]
)
def test_no_call_gets_a_wrong_result(call):
    assert undisturbed.watch(call, 8, perf=False).wrong == 0


@pytest.mark.parametrize(
    ("name", "mpi", "ranks"),
    [
        pytest.param(name, mpi, ranks, id=f"{name}-{mpi.name}")
        for name, mpi, ranks in [
            ("receive_ring", OPEN_MPI, 2),
            ("receive_ring", MPICH, 2),
            ("outside-crashed", MPICH, 2),
            ("outside-mutexes", OPEN_MPI, 2),
            ("healthy_token_ring", OPEN_MPI, 2),
            ("healthy-ping_pong", MPICH, 2),
        ]
    ],
)
def test_the_verdict(name, mpi, ranks):
    case = CASES[name]
    case = dataclasses.replace(case, must_name=[rank for rank in case.must_name if rank < ranks])
    with started(case, mpi, ranks, environ=SPINNING) as job:
        for perf in (True, False):
            result = ask(job, perf=perf)
            assert job.process.poll() is None, job.output()
            judge(case, result)


@pytest.mark.parametrize(
    ("name", "mpi", "verdicts"),
    [
        ("polling-test_spinning", MPICH, ("unknown", "hung")),
        # With the loop unread, one that is never caught in its poll only sleeps.
        ("polling-iprobe_sleeping", OPEN_MPI, ("unknown", "slow")),
    ],
    ids=["mpich", "openmpi"],
)
def test_a_polling_loop_is_neither_progress_nor_proof(name, mpi, verdicts):
    with started(CASES[name], mpi, 3, environ=SPINNING) as job:
        for perf in (True, False):
            diagnosis = ask(job, perf=perf).document["diagnosis"]
            assert diagnosis["verdict"] in verdicts, diagnosis
            assert not diagnosis["permanent"], diagnosis


def test_a_stack_is_whole_at_any_instruction():
    """Many samples fall in a PLT stub or the vDSO, which have no unwind information."""
    with running([build("leaves.c", flags=LEAVES), "clock"]) as job:
        observer = Observer()
        walks = [observer.look(job.process.pid).walks[0] for _ in range(60)]
    assert "[vdso]" in {walk.steps[0].image.name for walk in walks}
    assert not [walk for walk in walks if walk.incomplete]


def test_a_signed_stack_has_its_frames_and_variables():
    with subject("leaf", flags=("-g", "-mbranch-protection=pac-ret+leaf")) as job:
        rank = only_rank(job.id, "-X")
    assert values_of(frame_of(rank, "leaf")) == {"given": "7", "doubled": "14"}
    assert values_of(frame_of(rank, "main"))["argc"] == "2"
    assert "incomplete" not in rank["threads"][0]


@pytest.mark.parametrize(
    ("way", "callers"),
    [("once", ["once", "main"]), ("locks", ["locks", "main"]), ("main", ["main"]), ("twice", [])],
)
def test_a_sleeper_in_a_function_with_no_frame_is_not_woken(way, callers):
    with running([build("leaves.c", flags=LEAVES), way]) as job:
        await_sleep(job.id)
        before = sleeps(job.process.pid)
        (thread,) = only_rank(job.id, "-x")["threads"]
        assert sleeps(job.process.pid) == before
    assert [one["function"] for one in thread["frames"] if one["file"] == "leaves.c"] == callers
    assert ("incomplete" in thread) == (not callers)


def test_the_system_calls_have_the_kernels_numbers():
    names = NATIVE.syscalls.values()
    source = "#include <sys/syscall.h>\n" + " ".join(f"__NR_{name}" for name in names)
    numbers = subprocess.check_output(["cpp", "-P"], input=source, text=True).split()
    assert list(map(int, numbers)) == list(NATIVE.syscalls)

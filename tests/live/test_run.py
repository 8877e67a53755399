"""--run, with commands on this machine."""

import fcntl
import os
import pty
import signal
import subprocess
import sys
import termios

import pytest

from padbpy.agent import probes
from padbpy.agent.linux import procfs
from padbpy.agent.linux.procfs import machine_id
from padbpy.protocol.probes import Signal
from tests.support import runs_untraced, state, wait_for
from tests.support.background import background
from tests.support.cases import CASES, ORDINARY, OVER_UDP, matrix, python_on
from tests.support.command import padbpy, padbpy_argv
from tests.support.jobs import MPICH, OPEN_MPI, running
from tests.support.mpich_builds import mpich_over_udp
from tests.support.subjects import node_with_rank
from tests.support.supervised import QUICK, await_checks, mpirun

wide = pytest.mark.wide
# Prints the number of each signal that it gets, and exits at SIGUSR2.
LISTENER = """
import os, signal
numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready 0", os.getpid(), flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGUSR2:
    print("got", int(number), flush=True)
"""


def gone(pids):
    return all(state(pid) in "ZX" for pid in pids)


def test_input_output_and_status_pass_through():
    argv = padbpy_argv("--run", "--", "sh", "-c", 'cat; echo "$@" >&2; exit 7', "sh", "--", "-x")
    done = subprocess.run(argv, input=b"in\xff", capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, b"in\xff", b"-- -x\n")


@pytest.mark.parametrize(
    "command", [["env"], ["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]]
)
def test_the_command_inherits_what_it_would_have(command):
    with open(os.devnull) as extra:
        options = {"env": {"PATH": os.defpath}, "pass_fds": [extra.fileno()]}
        plain = subprocess.check_output(command, **options)
        assert subprocess.check_output(padbpy_argv("--run", "--", *command), **options) == plain


@pytest.mark.parametrize("name", ["INT", "KILL", "PIPE"])
def test_death_by_signal_is_passed_on(name):
    def heed():  # a shell starts its background commands with SIGINT ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    status = -signal.Signals[f"SIG{name}"]
    padbpy("--run", "--", "sh", "-c", f"kill -{name} $$", status=status, preexec_fn=heed)


def test_commands_that_cannot_be_run(tmp_path):
    assert "PATH" in padbpy("--run", "--", "no-such-mpirun", status=127).err
    padbpy("--run", "--", tmp_path, status=126)
    assert "after --" in padbpy("--run", "mpirun", "-n", "2", status=2).err
    assert "--watch" in padbpy("--run", "--watch", "--", "true", status=2).err


def test_each_signal_arrives_once():
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    with background("--run", "--", sys.executable, "-c", LISTENER, **terminal) as run:
        run.ranks(1)
        pid = run.process.pid
        wait_for(lambda: any(p.name() == "cat" for p in run.family()), "the witness")
        for count, send in enumerate(
            [
                lambda: os.write(ours, b"\x03"),
                lambda: os.kill(pid, signal.SIGINT),
                lambda: os.killpg(pid, signal.SIGTERM),
                lambda: os.kill(pid, signal.SIGTERM),
            ],
            1,
        ):
            send()
            wait_for(lambda n=count: run.out.count("got") >= n, "the signal")
            wait_for(lambda: b"sigtimedwait" in procfs.read(f"/proc/{pid}/wchan"), "its relay")
        os.kill(pid, signal.SIGUSR2)
        assert run.status() == 0
        assert run.out.splitlines()[1:] == ["got 2", "got 2", "got 15", "got 15"]
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("mpi", [OPEN_MPI, pytest.param(MPICH, marks=wide)], ids=lambda m: m.name)
def test_a_deadlock_is_reported_and_ended(mpi):
    script = ["sh", "-c", '"$@"; echo next line', "sh"]
    with background(*QUICK, "--run", "--", *script, *mpirun("receive_ring.c", mpi)) as run:
        pids = run.ranks(2)
        assert run.status() == 124
        assert run.err.count("HUNG") == 1 and "receive_ring.c" in run.err
        assert "next line" not in run.out and "warning" not in run.err
        assert gone(pids.values())


@wide
def test_ranks_are_ended_though_the_launcher_does_not(tmp_path):
    launcher = tmp_path / "mpirun"
    launcher.write_text('#!/bin/sh\ntrap "" TERM\n"$@"\n')
    launcher.chmod(0o755)
    with background(*QUICK, "--run", "--", launcher, *mpirun("receive_ring.c")) as run:
        pids = run.ranks(2)
        assert run.status() == 124
        assert gone(pids.values())


@pytest.mark.parametrize(
    ("program", "kill"),
    [("blocked_read.c", "auto"), pytest.param("receive_ring.c", "never", marks=wide)],
)
def test_a_hang_that_is_left_running_outlives_padbpy(program, kill):
    with background(*QUICK, f"-Ohang-kill={kill}", "--run", "--", *mpirun(program)) as run:
        pids = run.ranks(2)
        wait_for(lambda: "leaving the command running" in run.err, "the report")
        await_checks(run, 1)
        assert run.err.count("HUNG") == 1
        (agent,) = run.agents()
        monitor = agent.ppid()
        run.process.kill()
        wait_for(lambda: gone([agent.pid, monitor]), "padbpy's processes to exit")
        assert all(map(runs_untraced, pids.values()))


@wide
def test_hang_kill_always():
    with background(*QUICK, "-Ohang-kill=always", "--run", "--", *mpirun("blocked_read.c")) as run:
        run.ranks(2)
        assert run.status() == 124


@wide
@pytest.mark.parametrize("program", ["healthy_reduce.c", "long_computation.c"])
def test_a_job_that_is_not_hung_is_left_alone(program):
    with background(*QUICK, "-Ohang-kill=always", "--run", "--", *mpirun(program, ranks=4)) as run:
        run.ranks(4)
        await_checks(run, 3)
        assert "HUNG" not in run.err and "warning" not in run.err
        assert run.err == "" or program == "long_computation.c"


def command_of(name, mpi, folder):
    case = CASES[name]
    program = case.command(case.program(mpi), python_on(mpi, folder))
    return [mpi.tool("mpirun"), *mpi.flags, "-n", str(case.ranks), *program]


@pytest.mark.parametrize(
    ("case", "mpi"),
    matrix(
        [
            *("healthy_signal_thread", "healthy_finalize_flush", "healthy_spawned_pool"),
            *("wakers-term_from_outside", "wakers-unasked_sleeper", "python-wakers-alarm_raises"),
        ],
        ["healthy_signal_thread"],
    ),
)
def test_a_job_that_only_looks_hung_finishes(case, mpi, tmp_path):
    command = [*command_of(case.name, mpi, tmp_path), "5"]
    with background(*QUICK, "--run", "--", *command, cwd=tmp_path) as run:
        assert run.status() == 0, run.err


@wide
@pytest.mark.parametrize("build_of", [lambda: OPEN_MPI, mpich_over_udp], ids=["openmpi", "mpich"])
def test_a_ring_over_udp_finishes(build_of):
    command = [*mpirun("healthy_token_ring.c", build_of()), "8"]
    with background(*QUICK, "--run", "--", *command, environ=OVER_UDP) as run:
        assert (run.status(), run.err) == (0, "")


@wide
def test_a_deadlock_is_ended_though_its_messages_cannot_be_counted():
    with background(*QUICK, "--run", "--", *mpirun("receive_ring.c"), environ=OVER_UDP) as run:
        assert run.status() == 124, run.err


@wide
@pytest.mark.parametrize(
    ("case", "mpi"),
    matrix(
        [
            *(case.name for case in ORDINARY),
            *("python-ring", "fortran-ring", "early_finalize"),
            *("polling-test_spinning", "polling-iprobe_sleeping", "outside-crashed"),
        ],
        [],
    ),
)
def test_an_ordinary_deadlock_is_ended(case, mpi, tmp_path):
    with background(*QUICK, "--run", "--", *command_of(case.name, mpi, tmp_path)) as run:
        run.ranks(case.ranks)
        assert run.status() == 124


@wide
@pytest.mark.parametrize("name", ["half_computing", "half_ping_pong"])
def test_a_deadlock_beside_work_is_reported_and_left(name, tmp_path):
    command = command_of(f"messages-{name}", OPEN_MPI, tmp_path)
    with background(*QUICK, "-Ohang-kill=always", "--run", "--", *command) as run:
        run.ranks(4)
        wait_for(lambda: "the command" in run.err, "the report")
        await_checks(run, 2)
        assert run.err.count("HUNG") == 1 and "while ranks [2-3] may be at work" in run.err


@wide
def test_a_suspended_job_is_left_alone():
    with background(
        *QUICK, "-Ohang-kill=always", "--run", "--", *mpirun("healthy_reduce.c")
    ) as run:
        for pid in run.ranks(2).values():
            os.kill(pid, signal.SIGSTOP)
        await_checks(run, 3)
        assert run.err == ""


@wide
def test_a_healthy_launch_saves_the_command():
    hung, healthy = (" ".join(mpirun(name)) for name in ("receive_ring.c", "healthy_reduce.c"))
    script = f"{healthy} | (read line; {hung} </dev/null; cat)"
    with background(*QUICK, "--run", "--", "sh", "-c", script) as run:
        wait_for(lambda: "its other launches" in run.err, "the report")
        assert run.process.poll() is None


def test_the_status_does_not_wait_for_a_look():
    script = ["sh", "-c", '"$@" >/dev/null & read line; exit 5', "sh", *mpirun("blocked_read.c")]
    options = ("-Ointerval=100ms", "-Oprogress-window=1h")
    with background(*options, "--run", "--", *script, stdin=subprocess.PIPE) as run:
        wait_for(lambda: sum(p.name() == "blocked_read" for p in run.family()) == 2, "the ranks")
        (agent,) = wait_for(run.agents, "an agent")
        run.process.stdin.close()
        assert run.status() == 5
        wait_for(lambda: gone([agent.pid]), "the agent to exit")


@wide
def test_an_orphan_stays_a_descendant_and_is_reaped():
    script = ["sh", "-c", "(sleep 300 & echo ready 0 $!); read line; exit 5"]
    with background("--run", "--", *script, stdin=subprocess.PIPE) as run:
        (orphan,) = run.ranks(1).values()
        wait_for(lambda: procfs.stat(orphan).parent == run.process.pid, "its adoption")
        os.kill(orphan, signal.SIGKILL)
        wait_for(lambda: state(orphan) == "X", "it to be reaped")
        run.process.stdin.close()
        assert (run.status(), run.err) == (5, "")


def test_a_failure_inside_padbpy_costs_only_a_warning():
    script = ["sh", "-c", "read line; exit 5"]
    with background(*QUICK, "--run", "--", *script, rmgr="absent", stdin=subprocess.PIPE) as run:
        wait_for(lambda: "warning" in run.err, "the warning")
        run.process.stdin.close()
        assert run.status() == 5
        assert run.err.count("\n") == 1


def test_a_process_that_has_taken_a_ranks_pid_is_not_signalled():
    with running(["sh", "-c", "echo ready 0 $$; exec sleep 300"]) as other:
        pid = other.pids[0]
        request = Signal({machine_id(): (pid,)}, signal.SIGKILL)
        node = node_with_rank(pid, started=procfs.stat(pid).started - 1)
        assert probes.send_signal(node, request, 0).sent == ()
        assert runs_untraced(pid)

"""Yama's ptrace_scope, as an ordinary user and with perf refused, which is how Ubuntu comes."""

import json
import sys

import pytest

from tests.support.cases import python_on
from tests.support.command import frame_of, functions, padbpy_argv, values_of
from tests.support.jobs import OPEN_MPI, build
from tests.support.vm import PATIENT, SHARE, booted

pytestmark = pytest.mark.wide

SCOPE = "kernel.yama.ptrace_scope"
# Over shared memory Open MPI allows any tracer.
TCP_ALONE = ("--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "osc", "pt2pt")


def open_mpi(*words):
    return [OPEN_MPI.tool("mpirun"), *OPEN_MPI.flags, *words]


def checks(result):
    return {(check["name"], check["status"]): check for check in result.document["checks"]}


def refused(document):
    """The ranks that are said to be kept from padbpy by Yama."""
    assert all("Yama" in gap["reason"] for gap in document["missing"]), document["missing"]
    return sorted(rank for gap in document["missing"] for rank in gap["ranks"])


def test_ranks_that_allow_any_tracer_are_read(guest):
    guest.sysctl(SCOPE, 1)
    program = guest.put(build("receive_ring.c", OPEN_MPI))
    with guest.running(open_mpi("--mca", "pml", "ob1", "-n", 2, program), 2) as job:
        document = guest.padbpy("-j", "--json", job.id).expect().document
        found = checks(guest.padbpy("--check", "--json", job.id).expect())
    assert (document["diagnosis"]["verdict"], document["diagnosis"]["suspects"]) == ("hung", [0, 1])
    assert "read the stacks of ranks [0-1]" in found["ranks", "ok"]["detail"]
    assert "any tracer" in found["ptrace", "limited"]["detail"]
    assert "perf_event_paranoid to 2" in found["fabric", "limited"]["remedy"]


def test_a_rank_that_is_listed_but_cannot_be_read(guest):
    guest.sysctl(SCOPE, 1)
    program = guest.put(build("receive_ring.c", OPEN_MPI))
    allow = guest.put(build("any_tracer.c"))
    with guest.running(
        open_mpi(*TCP_ALONE, "-n", 1, allow, program, ":", "-n", 1, program), 2
    ) as job:
        document = (
            guest.padbpy("--full-report", "--json", "-Ogdb-budget=0", job.id).expect(3).document
        )
    assert refused(document) == [1] and document["diagnosis"]["verdict"] == "unknown"
    assert "main" in functions(document["ranks"][0]) and not functions(document["ranks"][1])
    assert "padbpy --run" in document["missing"][0]["remedy"]


def test_at_scope_2_only_root_reads_and_gets_all(guest):
    """Its agent has become the owner by the time that it asks what a thread sleeps in."""
    guest.sysctl(SCOPE, 2)
    code = (
        "import os\ndef wait(): print('ready 0', os.getpid(), flush=True); os.read(os.pipe()[0], 1)"
    )
    allow = guest.put(build("any_tracer.c"))
    with guest.running([allow, sys.executable, "-c", f"{code}\nwait()"]) as job:
        ask = ("--full-report", "--json", "-Ostall-timeout=1s", job.id)
        document = guest.padbpy(*ask, rmgr="local").expect(3).document
        assert refused(document) == [0] and document["diagnosis"]["verdict"] == "unknown"
        assert document["missing"][0]["remedy"].startswith("run padbpy as root")
        (rank,) = guest.padbpy(*ask, rmgr="local", user="root").expect().document["ranks"]
    assert (rank["activity"]["doing"], rank["activity"]["wait"]["syscall"]) == ("blocked", "read")
    assert functions(rank)[-2:] == ["wait", "<module>"]


def test_at_scope_3_nobody_reads():
    with booted() as guest:  # of its own, since 3 cannot be lowered
        guest.sysctl(SCOPE, 3)
        with guest.running("echo ready 0 $$; exec sleep 600") as job:
            result = guest.padbpy("--full-report", "--json", job.id, rmgr="local", user="root")
    document = result.expect(3).document
    assert refused(document) == [0] and document["diagnosis"]["verdict"] == "unknown"
    assert "reboot" in document["missing"][0]["remedy"]


READER = """
import os
from mpi4py import MPI
def wait():
    print("ready 1", os.getpid(), flush=True)
    os.read(os.pipe()[0], 1)
MPI.COMM_WORLD.Barrier()
wait()
"""


def test_run_reads_all_that_it_would_without_yama(guest):
    """Rank 0 spins and must be stopped. Rank 1 is Python, and an orphan. One agent is killed."""
    guest.sysctl(SCOPE, 1)
    program = guest.put(build("receive_ring.c", OPEN_MPI))
    python = python_on(OPEN_MPI, guest.folder, SHARE)
    orphan = ("sh", "-c", '("$@" &); exec sleep 900', "sh", *python, "-c", READER)
    launch = open_mpi(*TCP_ALONE, "-n", 1, program, ":", "-n", 1, *orphan)
    options = (PATIENT, "-Ohang-timeout=1s", "-Ohang-kill=always", "-Ogdb-budget=240s")
    argv = padbpy_argv(*options, "--json", "--run", "--", *launch)
    with guest.running(argv, 2) as run:
        assert "denied" in guest.run(f"exec </proc/{run.pids[0]}/mem").err
        guest.as_root(f"""
            grep -qx 'PPid:.{run.id}' /proc/{run.pids[1]}/status
            until agent=$(pgrep -P $(pgrep -d, -P {run.id}) -f agent/__main__); do sleep 1; done
            kill -KILL $agent
        """)
        lines = run.result().expect(124).err.splitlines()
    document = json.loads(next(line for line in lines if line.startswith("{")))
    waiting, reading = document["ranks"]
    assert document["diagnosis"]["suspects"] == [1] and not document["missing"]
    assert waiting["queues"]["receives"][0]["tag"] == 77
    assert values_of(frame_of(waiting, "main"))["argc"] == "1"
    assert reading["activity"]["wait"]["syscall"] == "read"
    assert functions(reading)[-2:] == ["wait", "<module>"]

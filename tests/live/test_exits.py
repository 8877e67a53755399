"""Jobs that end, and ranks that exit, while padbpy is looking."""

import signal
import sys

import pytest

from padbpy import api
from tests.support import ROOT
from tests.support.command import Result, padbpy, padbpy_argv
from tests.support.jobs import OPEN_MPI, build, mpi_job

pytestmark = pytest.mark.wide


def killing(pids):
    """A command that returns once they are dead."""
    living = "grep -Eqs '^State:.[^ZX]|^Threads:.([2-9]|1[0-9])'"
    waits = (f"while {living} /proc/{pid}/status; do :; done" for pid in pids)
    return f"kill -KILL {' '.join(map(str, pids))}; {'; '.join(waits)}"


def interrupted(job, request, pids, *flags):
    argv = padbpy_argv("-Oprogress-window=300ms", *flags, job.id)[1:]
    script = ROOT / "tests/support/interrupted.py"
    return Result.of([sys.executable, script, request, killing(pids), *argv])


@pytest.fixture
def job():
    with mpi_job(OPEN_MPI, 2, build("receive_ring.c", OPEN_MPI)) as started:
        started.process.send_signal(signal.SIGSTOP)  # or it would end the ranks that are left
        yield started
        started.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("before", "status"),
    [("Find", 1), ("Inspect", 1), ("Observe", 3), ("Revisit", 3), ("ReadVariables", 3)],
)
def test_a_job_that_ends_is_said_to_have_ended(job, before, status):
    result = interrupted(job, before, [job.id, *job.pids.values()]).expect(status)
    said = result.out + result.err
    assert "ended while padbpy was looking" in said
    assert not [word for word in ("gdb", "UNKNOWN", "HUNG", "running") if word in said]
    assert ("receive_ring.c:7" in said) == (status == 3)


@pytest.mark.parametrize(
    ("flag", "before"), [("-x", "Inspect"), ("--usage", "Measure"), ("--current-command", "Find")]
)
def test_other_modes_say_so_too(job, flag, before):
    result = interrupted(job, before, [job.id, *job.pids.values()], flag).expect(1)
    assert f"job {job.id} ended while" in result.err
    assert "is finished" in padbpy("-x", job.id, status=1).err


@pytest.mark.parametrize(("before", "status"), [("Inspect", 1), ("Revisit", 3), ("Measure", 3)])
def test_no_verdict_is_given_once_every_rank_has_exited(job, before, status, tmp_path):
    saved = tmp_path / "saved"
    result = interrupted(job, before, job.pids.values(), "--save", saved).expect(status)
    assert "ENDED: the program ended" in result.out and "MISSING" not in result.out
    assert padbpy("-i", saved, status=status).out == result.out
    diagnosis = padbpy("-i", saved, "--json", status=status).document["diagnosis"]
    assert diagnosis["verdict"] == "unknown" and "ended" in diagnosis["summary"]
    padbpy("-i", saved, "--html", tmp_path / "page", status=status)
    (snapshot,) = api.load(saved)
    assert api.report(snapshot) == result.out
    assert api.diagnose(snapshot).summary == diagnosis["summary"]
    assert '>ENDED</span> <span class="prose">The program ended' in (tmp_path / "page").read_text()


@pytest.mark.parametrize("before", ["Inspect", "Observe", "Revisit"])
def test_a_rank_that_exits_is_gone(job, before):
    document = interrupted(job, before, [job.pids[1]], "-j", "--json").expect(3).document
    assert [(one["ranks"], one["gone"]) for one in document["missing"]] == [([1], True)]
    assert (document["diagnosis"]["verdict"], document["diagnosis"]["suspects"]) == ("hung", [1])

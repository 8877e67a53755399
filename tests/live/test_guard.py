"""The guard of --run, alone: the verdict is made to say that every job is hung for good."""

import os
import pty
import subprocess
import sys

import pytest

from tests.support import wait_for
from tests.support.background import background
from tests.support.cases import CASES, OVER_UDP
from tests.support.jobs import MPICH, OPEN_MPI
from tests.support.supervised import QUICK, await_checks, mpirun

wide = pytest.mark.wide
WRONG = """
from padbpy.__main__ import run
from padbpy.model.diagnosis import Diagnosis
from padbpy.verdict import rules

rules.diagnose = lambda *_: Diagnosis("hung", (0,), permanent=True)
raise SystemExit(run())
"""
TICKER = "while sleep 0.1; do echo tick; done"


def misled(*command, **popen):
    options = (*QUICK, "-Ohang-kill=always", "--run", "--")
    return background(*options, *command, program=[sys.executable, "-c", WRONG], **popen)


def assert_spared(run, *reasons):
    wait_for(lambda: "the command" in run.err or run.process.poll() is not None, "the report")
    assert "leaving the command running, until" in run.err, run.err
    await_checks(run, 2)
    assert any(reason in run.err.splitlines()[-1] for reason in reasons), run.err


@pytest.mark.parametrize(
    ("name", "mpi", "environ", "reasons"),
    [
        ("healthy-ping_pong", OPEN_MPI, {}, ("exchanged", "worked")),
        *(
            pytest.param(*case, marks=wide)
            for case in [
                ("long_computation", MPICH, {}, ("rank 3 has worked",)),
                ("healthy-ping_pong", MPICH, {}, ("exchanged", "worked")),
                ("healthy_token_ring", OPEN_MPI, OVER_UDP, ("exchanged", "worked")),
                ("healthy-ping_pong", OPEN_MPI, OVER_UDP, ("exchanged", "worked")),
                ("polling-test_spinning", OPEN_MPI, OVER_UDP, ("cannot count", "worked")),
                ("healthy_finalize_flush", MPICH, {}, ("rank 0 has read or written",)),
                ("callbacks-finalize_computes", OPEN_MPI, {}, ("rank 0 has worked",)),
                ("polling-test_computing", OPEN_MPI, {}, ("rank 1 has worked",)),
                ("threads-late_sender", MPICH, {}, ("rank 1 has worked",)),
                ("stragglers-in_sleep", MPICH, {}, ("rank 2 is in a timed sleep",)),
                ("stragglers-in_system", OPEN_MPI, {}, ("rank 2 has",)),
            ]
        ),
    ],
)
def test_a_job_that_lives_is_spared(name, mpi, environ, reasons, tmp_path):
    case = CASES[name]
    command = [mpi.tool("mpirun"), *mpi.flags, "-n", "4", *case.command(case.program(mpi), ())]
    with misled(*command, environ=environ, cwd=tmp_path) as run:
        run.ranks(4)
        assert_spared(run, *reasons)


@wide
def test_a_handler_is_left_to_finish_its_sleep():
    with misled(*mpirun("verdict_callbacks.c"), "fatal_handler") as run:
        assert_spared(run, "rank 0 is in a timed sleep")


@pytest.mark.parametrize(
    ("stream", "script"),
    [
        ("pipe", f'({TICKER}) & "$@"'),
        pytest.param("terminal", f'"$@" & {TICKER}', marks=wide),
        pytest.param("file", f'"$@" & {TICKER}', marks=wide),
        pytest.param("pipe", f'(({TICKER}) &); "$@"', marks=wide, id="orphan"),
    ],
)
def test_output_saves_a_deadlock_until_it_stops(stream, script, tmp_path):
    script = script.replace("sleep 0.1;", "sleep 0.1 && [ -e talk ];") + "; wait"
    (tmp_path / "talk").touch()
    ours, theirs = pty.openpty() if stream == "terminal" else os.pipe()
    popen = {} if stream == "file" else {"stdout": theirs}
    reader = subprocess.Popen(["cat"], stdin=ours, stdout=subprocess.DEVNULL)
    try:
        command = ["sh", "-c", script, "sh", *mpirun("receive_ring.c")]
        with misled(*command, cwd=tmp_path, **popen) as run:
            assert_spared(run, "has written", "output has grown")
            (tmp_path / "talk").unlink()
            assert run.status() == 124, run.err
    finally:
        (tmp_path / "talk").unlink(missing_ok=True)
        reader.kill()
        reader.wait()
        os.close(ours)
        os.close(theirs)

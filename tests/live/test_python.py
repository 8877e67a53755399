"""Python's frames in place of the interpreter's."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.cpython_frames import frames_of
from padbpy.agent.stacks.cpython_objects import Objects
from padbpy.agent.stacks.exceptions import handled
from tests.live.test_python_objects import BUILDS
from tests.support import PROGRAMS, require, runs_untraced, wait_for
from tests.support.cases import SHORT_WINDOW
from tests.support.command import functions, only_rank, padbpy
from tests.support.installs import from_conda_forge, from_debian
from tests.support.jobs import OPEN_MPI_WHEEL, mpi_job, running
from tests.support.subjects import await_sleep

WAIT = "import os\ndef wait(): print('ready 0', os.getpid(), flush=True); os.read(0, 1)\nwait()"


def python_frames(thread):
    frames = thread["frames"] or ()
    return [(f["function"], f["file"], f["line"]) for f in frames if f.get("language") == "python"]


@pytest.fixture(scope="module")
def job():
    with mpi_job(OPEN_MPI_WHEEL, 2, sys.executable, PROGRAMS / "python_ranks.py") as job:
        yield job


@pytest.mark.parametrize("mode", ["-x", "-X", "--full-report"])
def test_a_rank_blocked_in_recv_shows_its_line(job, mode):
    (rank,) = padbpy("--json", mode, "-r0", job.id).document["ranks"]
    source = "python_ranks.py"
    expected = [("receive", source, 14), ("exchange", source, 18), ("<module>", source, 33)]
    assert python_frames(rank["threads"][0]) == expected
    assert functions(rank)[-4].endswith("MPI_Mprobe")
    assert runs_untraced(job.pids[0])


def test_the_report_names_its_peer(job):
    text = padbpy("--full-report", job.id).out
    assert "receive at python_ranks.py:14" in text and "from rank 1, tag 12" in text
    assert "PyEval" not in text


def test_a_computing_rank_and_its_other_thread(job):
    (rank,) = padbpy("--json", "-x", "-r1", job.id).document["ranks"]
    assert python_frames(rank["threads"][0])[0][0] == "compute"
    others = [python_frames(thread)[:1] for thread in rank["threads"][1:]]
    assert [("doze", "python_ranks.py", 22)] in others


def test_a_python_program_with_no_mpi():
    with running([sys.executable, "-c", WAIT]) as job:
        await_sleep(job.id)
        names = functions(only_rank(job.id, "-x"))
    assert "read" in names[0] and names[-2:] == ["wait", "<module>"]


@pytest.mark.wide
@pytest.mark.parametrize(
    ("how", "error"),
    [
        ("in_with", "KeyError: pressure"),
        ("in_finally", "FileNotFoundError: No such file or directory"),
        ("in_except", "BadMeshError: Δx is 0"),
        ("with_secret", "ValueError: refused: password=<masked>"),
        ("afterwards", None),
        ("elsewhere", None),
    ],
    ids=range(6),  # the id is in the rank's environment, where padbpy looks for secrets
)
def test_an_exception_that_is_being_handled(how, error):
    with running([sys.executable, PROGRAMS / "handling.py", how]) as job:
        await_sleep(job.id)
        result = padbpy("--json", "--full-report", SHORT_WINDOW, job.id, rmgr="local")
    summary = result.document["diagnosis"]["summary"]
    said = f"Rank 0 is handling a Python exception, in a with, except or finally: {error}"
    assert said in summary if error else "exception" not in summary, summary
    assert "Zx81" not in result.out


def interpreter(build):
    if build == "debug":
        name = "python{}.{}".format(*sys.version_info)
        require(os.path.exists(f"/usr/bin/{name}"), "Debian's own Python")
        return from_debian(f"{name}-dbg", f"lib{name}-dbg") / "usr" / "bin" / f"{name}d"
    return sys.executable if build == "ours" else from_conda_forge(build) / "bin" / "python"


def started(build, *arguments):
    environ = {"PYTHONHOME": "/usr"} if build == "debug" else {}
    return running([interpreter(build), *arguments], environ={"LC_ALL": "C.UTF-8", **environ})


def opened(job):
    return contextlib.closing(Target(job.process.pid, Images()))


every_build = pytest.mark.parametrize(
    "build", ["ours", *(pytest.param(one, marks=pytest.mark.wide) for one in ("debug", *BUILDS))]
)


@every_build
def test_an_exception_in_each_build(build):
    with started(build, PROGRAMS / "handling.py", "in_except") as job, opened(job) as target:
        assert handled(Objects(target)) == ("BadMeshError", "Δx is 0")


@every_build
def test_frames_are_as_the_interpreter_gives_them(build):
    with started(build, PROGRAMS / "python_witness.py", PROGRAMS / "python_places.py") as job:
        await_sleep(job.id)
        rank = only_rank(job.id, "-x", "--nostrip-above-wait", "--nostrip-below-main")
        with opened(job) as target:
            main = frames_of(Objects(target), target.thread_ids())[target.pid]
            is_old = Objects(target).version < (3, 11)
        job.process.stdin.write(b"\n")
        job.process.stdin.flush()
        wait_for(lambda: job.output().endswith("]\n"), "the interpreter's own account")
        theirs = json.loads(job.output().partition("stacks ")[2])
    ours = [python_frames(thread)[::-1] for thread in rank["threads"]]
    assert sorted(stack for stack in ours if stack[-1][0] != "tell") == sorted(
        [(function, os.path.basename(path), line) for function, path, line in stack]
        for stack in theirs
    )
    assert ("far", "far.py", 5002) in (stack[-1] for stack in ours)
    called_by_c = {frame.function: frame.entry for frame in main}
    assert called_by_c["<lambda>"] and called_by_c["recurse"] == is_old


@every_build
@pytest.mark.parametrize("how", ["alternate", "recurse", "generate"])
def test_a_running_thread_has_no_caller_that_did_not_call(build, how):
    program = PROGRAMS / "python_busy.py"
    lines = program.read_text().splitlines()
    with started(build, program, how) as job, opened(job) as target:

        def stack():
            return frames_of(Objects(target), target.thread_ids())[target.pid]

        wait_for(lambda: len(stack()) > 1, "the loop to begin")
        for frames in (stack() for _ in range(100)):
            assert [frame.function for frame in frames[:2]] == ["<module>", how]
            for caller, called in zip(frames, frames[1:]):
                assert re.search(rf"\b{called.function}\b", lines[caller.line - 1]), frames


@pytest.mark.wide
@pytest.mark.parametrize("build", ["python=3.6", "python=3.7", "python=3.12"])
def test_a_stripped_interpreter(build, tmp_path):
    python = shutil.copy(interpreter(build), tmp_path)
    subprocess.run(["strip", python], check=True)
    home = interpreter(build).parents[1]
    environ = {"PYTHONHOME": str(home), "LD_LIBRARY_PATH": str(home / "lib")}
    with running([python, "-c", WAIT], environ=environ) as job:
        await_sleep(job.id)
        assert functions(only_rank(job.id, "-x"))[-2:] == ["wait", "<module>"]


@pytest.mark.wide
def test_a_thread_of_another_interpreter():
    start = f"from threading import Thread; Thread(target=exec, args=({WAIT!r}, {{}})).start()"
    code = f"""from concurrent import interpreters
own = interpreters.create()
own.exec({start!r})
import os; os.read(0, 1)"""
    with started("python=3.14", "-c", code) as job:
        await_sleep(job.id)
        main, other = map(python_frames, only_rank(job.id, "-x")["threads"])
    assert main == [("<module>", "<string>", 4)] and other[0] == ("wait", "<string>", 2)

"""Ranks under Apptainer, whose files, variables and pids are not the host's."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import PROGRAMS, wait_for
from tests.support.cases import SHORT_STALL, SHORT_WINDOW, launched, python_on
from tests.support.command import Result, frame_of, padbpy_argv, pids_of, values_of
from tests.support.containers import APART, OVER_TCP, Sandbox
from tests.support.installs import from_conda_forge
from tests.support.jobs import MPICH, OPEN_MPI, build, make_idle, require_root, running
from tests.support.settling import await_turns
from tests.support.subjects import NOBODY, await_sleep

pytestmark = pytest.mark.wide

ORDINARY = NOBODY if os.geteuid() == 0 else {}
# Who runs the job, and who runs padbpy.
USERS = {"user": (ORDINARY, ORDINARY), "root": ({}, {}), "root-on-user": (ORDINARY, {})}


@pytest.fixture(scope="module")
def sandbox():
    with tempfile.TemporaryDirectory(prefix="padbpy-tests-") as folder:
        Path(folder).chmod(0o755)
        yield Sandbox(Path(folder))


def programs_of(job, name):
    return [one for one in launched(job) if os.path.basename(one.exe()).startswith(name)]


@contextlib.contextmanager
def contained(sandbox, mpi, flag, source, user=ORDINARY):
    """Three ranks, with their pids as the host has them."""
    program = sandbox.build(source, mpi)
    command = [sandbox.pass_on, *sandbox.exec(*flag.split()), program]
    environ = {**(APART if flag in ("", "--cleanenv") else OVER_TCP), "HOME": "/"}
    with running([mpi.tool("mpirun"), *mpi.flags, "-n", 3, *command], 3, environ, **user) as job:
        ranks = {one.pid: one.environ() for one in programs_of(job, os.path.basename(program))}
        job.pids = {int(e.get("PMIX_RANK") or e["PMI_RANK"]): pid for pid, e in ranks.items()}
        await_turns(job.pids.values)
        for pid in job.pids.values():
            make_idle(pid)
        yield job


def look(*arguments, user=ORDINARY, rmgr="mpirun"):
    argv = padbpy_argv(SHORT_WINDOW, *arguments, rmgr=rmgr)
    return Result.of(argv, env={**os.environ, "HOME": "/"}, **user).expect()


def report(job, user=ORDINARY, pid=None):
    """The full report, and the snapshot's text, which has the lines of source."""
    with tempfile.TemporaryDirectory(prefix="padbpy-tests-") as folder:
        Path(folder).chmod(0o777)
        arguments = ("--json", "--full-report", f"--save={folder}/saved", pid or job.id)
        result = look(*arguments, user=user, rmgr="local" if pid else "mpirun")
        return result.document, Path(folder, "saved").read_text()


@pytest.mark.parametrize(
    ("mpi", "flag", "users"),
    [
        *((mpi, flag, "user") for mpi in (OPEN_MPI, MPICH) for flag in ("", "--cleanenv", "--pid")),
        (OPEN_MPI, "--containall", "user"),
        (MPICH, "--containall", "user"),
        (OPEN_MPI, "--pid", "root-on-user"),
        (MPICH, "--pid --no-init", "root"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_hung_job(sandbox, mpi, flag, users):
    if users != "user":
        require_root()
    owner, viewer = USERS[users]
    with contained(sandbox, mpi, flag, "unpaired_tag.c", owner) as job:
        document, source = report(job, viewer)
    diagnosis, last = document["diagnosis"], document["ranks"][2]
    assert pids_of(document) == job.pids
    assert document["notes"] == document["missing"] == []
    assert (diagnosis["verdict"], diagnosis["permanent"]) == ("hung", True)
    assert "check the tags" in diagnosis["summary"].lower()
    assert [(one["peer"], one["tag"]) for one in last["queues"]["receives"]] == [(1, 8)]
    assert (frame_of(last, "main")["line"], values_of(frame_of(last, "main"))["argc"]) == (11, "1")
    assert "MPI_Waitall(2, requests, statuses);" in source


@pytest.mark.parametrize(
    ("mpi", "flag"),
    [(OPEN_MPI, "--pid"), (MPICH, "--cleanenv"), (OPEN_MPI, "--containall")],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_healthy_job(sandbox, mpi, flag):
    with contained(sandbox, mpi, flag, "healthy_token_ring.c") as job:
        document = look("--json", "-j", "-Oprogress-window=2s", job.id).document
    assert pids_of(document) == job.pids
    assert document["diagnosis"]["verdict"] == "progressing"


def test_a_debug_file_that_only_the_container_has(sandbox):
    folder = sandbox.root / "opt" / 'a "b"'
    folder.mkdir()
    shutil.copy(build("subject.c"), folder / "split")
    for words in (
        "--only-keep-debug split split.debug",
        "-S --add-gnu-debuglink=split.debug split",
    ):
        subprocess.run(["objcopy", *words.split()], cwd=folder, check=True)
    with running(
        [*sandbox.exec(), '/opt/a "b"/split', "values"], 1, {"HOME": "/"}, **ORDINARY
    ) as job:
        (pid,) = asleep_in(job, "split")
        (rank,) = look("--json", "-X", pid, rmgr="local").document["ranks"]
    assert values_of(frame_of(rank, "with_values"))["count"] == "42"


@pytest.mark.parametrize("edited", [False, True])
def test_source_that_was_unpacked_with_the_program(sandbox, tmp_path, edited):
    inside = f"/opt/unpacked-{edited}"
    shutil.copy(PROGRAMS / "environment.c", tmp_path / "main.c")
    command = ["gcc", "-g", f"-fdebug-prefix-map={tmp_path}={inside}", "main.c", "-o", "solver"]
    subprocess.run(command, cwd=tmp_path, check=True)
    os.utime(tmp_path / "solver", (2000, 2000))
    os.utime(tmp_path / "main.c", (3000, 3000) if edited else (1000, 1000))
    shutil.copytree(tmp_path, f"{sandbox.root}{inside}")
    os.chmod(f"{sandbox.root}{inside}", 0o755)
    environ = {"HOME": "/", "SECRET_TOKEN": "abc"}
    with running([*sandbox.exec(), f"{inside}/solver"], 1, environ, **ORDINARY) as job:
        (pid,) = asleep_in(job, "solver")
        document, source = report(job, pid=pid)
    assert ("return getchar()" in source) != edited
    assert ["main.c" in note["text"] for note in document["notes"]] == [True] * edited


def python_frames(rank):
    """Each thread's, innermost first."""
    stacks = (thread["frames"] for thread in rank["threads"])
    return [[(f["function"], f["line"]) for f in one if f.get("language")] for one in stacks]


def asleep_in(job, name):
    pids = [one.pid for one in programs_of(job, name)]
    for pid in pids:
        await_sleep(pid)
    return pids


@pytest.mark.parametrize("flag", ["--cleanenv", "--pid"])
@pytest.mark.parametrize("where", ["only-inside", "over-another"])
def test_a_python_that_the_host_lacks(sandbox, flag, where):
    prefix = Path("/opt/python")
    if where == "over-another":
        prefix = sandbox.folder / "python"
        (prefix / "bin").mkdir(parents=True, exist_ok=True)
        shutil.copy(sys.executable, prefix / "bin" / "python3.10")
    script, bind = sandbox.add("python_places.py"), f"{from_conda_forge('python=3.10')}:{prefix}"
    command = [*sandbox.exec(flag, f"--bind={bind}"), prefix / "bin" / "python3.10", script]
    argv = [MPICH.tool("mpirun"), "-n", 1, sandbox.pass_on, *command]
    with running(argv, 1, {"HOME": "/"}, **ORDINARY) as job:
        (pid,) = asleep_in(job, "python")
        document, source = report(job)
    main, far, deep = python_frames(document["ranks"][0])
    assert (pids_of(document), document["notes"]) == ({0: pid}, [])
    inner = [("<lambda>", 17), ("rows", 15), ("__init__", 9), ("recurse", 26)]
    assert main == [*inner, ("<module>", 43)]
    assert (far[0], deep[:4]) == (("far", 5002), inner)
    assert "key=lambda one: one.acquire()," in source


def test_mpi4py_in_a_pid_namespace(sandbox):
    python = python_on(OPEN_MPI, sandbox.folder, python="/opt/python/bin/python")
    command = [*sandbox.exec("--pid", f"--bind={sys.prefix}:/opt/python"), *python]
    argv = [OPEN_MPI.tool("mpirun"), *OPEN_MPI.flags, "-n", 2, *command]
    script = sandbox.add("python_ranks.py")
    with running([*argv, script], 2, {**OVER_TCP, "HOME": "/"}, **ORDINARY) as job:
        await_turns(lambda: [one.pid for one in programs_of(job, "python")])
        document = look("--json", "--full-report", "-Ogdb-budget=0", job.id).document
    waiting, working = map(python_frames, document["ranks"])
    assert waiting[0] == [("receive", 14), ("exchange", 18), ("<module>", 33)]
    assert (working[0][0][0], working[-1][0]) == ("compute", ("doze", 22))
    assert document["diagnosis"]["suspects"] == [1]


@pytest.mark.parametrize("mpi", [OPEN_MPI, MPICH], ids=lambda mpi: mpi.name)
def test_programs_that_lost_their_launchers_variables(sandbox, mpi):
    command = [*sandbox.exec("--containall"), sandbox.build("own_mutex.c")]
    argv = [mpi.tool("mpirun"), *mpi.flags, "-n", 2, *command]
    with running(argv, 1, {"HOME": "/"}, **ORDINARY) as job:
        wait_for(lambda: job.output().count("ready") == 2, "both to be ready")
        pids = asleep_in(job, "own_mutex")
        documents = look("--json", "-x", job.id).documents
    assert sorted(pids_of(document)[0] for document in documents) == sorted(pids)
    assert "lost their launcher's variables" in documents[0]["notes"][0]["text"]


@pytest.mark.parametrize("shared", [False, True])
def test_a_mutexs_owner_in_a_pid_namespace(sandbox, shared):
    """The owner of a shared one could as well be in another container, with the same number."""
    command = [*sandbox.exec("--pid"), sandbox.build("own_mutex.c"), *["shared"] * shared]
    with running(command, 1, {"HOME": "/"}, **ORDINARY) as job:
        (pid,) = asleep_in(job, "own_mutex")
        diagnosis = look("--json", "-j", SHORT_STALL, pid, rmgr="local").document["diagnosis"]
    assert ("the same thread" in diagnosis["summary"]) != shared, diagnosis

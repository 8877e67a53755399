"""A token that is only in the job's environment appears in nothing that padbpy prints."""

import contextlib
import re
import subprocess
import sys

import pytest

from tests.support import require_command
from tests.support.command import frame_of, only_rank, padbpy, values_of
from tests.support.jobs import OPEN_MPI, build, mpi_job, require_root, running
from tests.support.subjects import NOBODY, await_sleep

TOKEN = "hunter2hunter2"
SECRETS = [f"SECRET_{name}=xx{TOKEN}" for name in ("FIRST", "TOKEN", "LAST")]


@contextlib.contextmanager
def holder(argument="visible", **popen):
    with running(["env", "-i", *SECRETS, build("environment.c"), argument], **popen) as job:
        await_sleep(job.id)
        yield job


def check(frame, argument="visible"):
    values = values_of(frame)
    assert "hunter" not in str(values)
    for name in ("first", "last", "token", "later"):
        assert re.fullmatch(r"0x[0-9a-f]+ <environment>", values[name]), name
    assert values["argument"].endswith(f' "{argument}"')
    assert re.search(r"count = 7.*<environment>.*the program's", values["nested"])
    assert "Cannot access memory" in values["wild"]


@pytest.mark.parametrize("unwinder", ["auto", "gdb", "gdb-attach"])
def test_a_pointer_into_it_keeps_only_its_address(unwinder):
    with holder() as job:
        check(frame_of(only_rank(job.id, "-X", f"-Ounwinder={unwinder}"), "main"))


def test_where_the_kernel_does_not_say_where_it_is():
    require_root()
    with holder("undumpable", **NOBODY) as job:
        check(frame_of(only_rank(job.id, "-X"), "main"), "undumpable")


def test_a_core_file(tmp_path):
    with holder() as job:
        dump = [require_command("gdb"), "-nx", "-batch", "-p", job.id, "-ex", "gcore core"]
        subprocess.run(dump, cwd=tmp_path, check=True, capture_output=True)
    files = ("--core", tmp_path / "core", "--exe", build("environment.c"))
    result = padbpy("--core-stack", *files, "-X", "--json")
    assert TOKEN not in result.out + result.err
    check(frame_of(result.document, "main"))


def silent(*arguments, **options):
    result = padbpy("--json", "-vv", "--debug=all", *arguments, **options)
    return result.out and TOKEN not in result.out + result.err


EVERYTHING = [f"-Oproc-shows-{what}=1" for what in ("fds", "stat", "maps")]


@pytest.mark.wide
@pytest.mark.parametrize(
    "mode",
    [
        ["--full-report"],
        ["--proc-info", *EVERYTHING],
        ["--current-command"],
        *([mode] for mode in ("--usage", "--job-info", "--proc-summary", "-Q", "-X")),
    ],
    ids=lambda mode: mode[0],
)
def test_no_mode_shows_it(mode, ring):
    assert silent(*mode, ring.id)


@pytest.fixture(scope="module")
def ring():
    program = build("receive_ring.c", OPEN_MPI)
    with mpi_job(OPEN_MPI, 2, program, environ={"SECRET_TOKEN": TOKEN}) as job:
        yield job


def test_a_python_rank():
    code = "import os; t = os.environ['T']; print('ready 0', os.getpid(), flush=True); input()"
    with running([sys.executable, "-c", code], environ={"T": TOKEN}) as job:
        assert silent("-X", job.id, rmgr="local")

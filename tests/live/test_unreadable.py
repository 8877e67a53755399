"""A rank that can be listed but not read, as under Yama, beside one that can be read.

Its memory is covered by a file that nobody may open. tests/kernel has the real thing.
"""

import pytest

from tests.support.command import Result, functions, padbpy_argv
from tests.support.jobs import OPEN_MPI, build, mpi_job, require_root

pytestmark = pytest.mark.wide

NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}
COVERED = """
    mount --bind "$1" /proc/$2/mem
    for task in /proc/$2/task/*; do mount --bind "$1" $task/syscall; done
    shift 2; exec setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
"""


@pytest.fixture(scope="module")
def look(tmp_path_factory):
    require_root()
    locked = tmp_path_factory.mktemp("unreadable") / "locked"
    locked.touch(0)
    program = build("receive_ring.c", OPEN_MPI)
    with mpi_job(OPEN_MPI, 2, program, environ={"HOME": "/tmp"}, **NOBODY) as job:
        cover = ["unshare", "-m", "sh", "-ec", COVERED, "sh", locked, job.pids[1]]
        yield lambda *flags: Result.of([*cover, *padbpy_argv(*flags, job.id)], cwd="/")


@pytest.mark.parametrize(
    "flags",
    [
        *("-x", "-X", "-x -t", "-Q", "-j", "--mpi-watch", "--full-report"),
        *("-x -Ounwinder=gdb", "-x -Ounwinder=gdb-attach"),
    ],
)
def test_a_mode_that_reads_ranks_names_the_one_that_it_could_not(look, flags):
    result = look(*flags.split()).expect(3)
    assert "rank 1 on" in result.out + result.err and "not permitted" in result.out + result.err


@pytest.mark.parametrize(
    "flag",
    ["--proc-info", "--proc-summary", "--list-threads", "--ping", "--usage", "--current-command"],
)
def test_the_other_modes_lack_nothing(look, flag):
    look(flag).expect()


def test_check_fails_for_it(look):
    out = " ".join(look("--check").expect(1).out.split())
    assert "ok ranks read the stacks of rank 0" in out and "FAILED ranks some could not" in out


@pytest.mark.parametrize("chosen", ["0-1", "1"])
def test_the_verdict_is_unknown(look, chosen):
    document = look("--full-report", "--json", "-r", chosen).expect(3).document
    assert document["diagnosis"]["verdict"] == "unknown"
    assert [gap["ranks"] for gap in document["missing"]] == [[1]]
    assert [bool(functions(rank)) for rank in document["ranks"]] == [True, False][-len(chosen) :]

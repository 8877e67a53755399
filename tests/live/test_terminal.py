"""A live job, seen on a real pseudo-terminal."""

import re
import shutil

import pytest

from tests.support.cases import SHORT_WINDOW
from tests.support.command import padbpy, padbpy_argv
from tests.support.jobs import OPEN_MPI, build, mpi_job, running
from tests.support.screen import on_terminal, shown

OWN = "\033[1;36m"


@pytest.fixture(scope="module")
def job():
    with mpi_job(OPEN_MPI, 2, build("receive_ring.c", OPEN_MPI)) as started:
        yield started.id


@pytest.fixture
def slow_nodes(tmp_path):
    """Flags for a remote shell that never answers for two nodes, and runs here for this one."""
    shell = tmp_path / "rsh"
    shell.write_text(
        '#!/bin/sh\ncase $1 in slow?) exec cat 3>&1 >/dev/null;; esac\nexec sh -c "$2"\n'
    )
    shell.chmod(0o755)
    return ["--hosts", "slow[1-2]", "-Olaunch-mode=ssh", f"-Oremote-shell={shell}"]


def test_a_report_in_a_narrow_window(job):
    screen = shown(padbpy_argv("--full-report", SHORT_WINDOW, job), columns=36)
    assert "\033[1;31mHUNG:" in screen.raw
    assert re.search(re.escape(OWN) + r"main at receive_ring.c:\d+", screen.raw)
    assert f"{OWN}MPI_" not in screen.raw
    assert re.search(r"ssh -t \S+ gdb -p \d+\n", screen.text)
    prose = screen.text.partition("\nStacks")[0].splitlines()
    assert all(len(line) <= 36 or " " not in line.strip() or "ssh" in line for line in prose)
    assert any(line.startswith("    ") for line in prose)


@pytest.mark.wide
@pytest.mark.parametrize("layout", [[], ["-t"], ["-c"]], ids=str)
def test_padbs_layouts_gain_only_colour(job, layout):
    flags = ["-x", *layout, "-Ostack-strip-above=MPI_Recv", job]
    screen = shown(padbpy_argv(*flags), columns=20)
    assert f"{OWN}main() at receive_ring.c" in screen.raw
    assert screen.text == padbpy(*flags).out


@pytest.mark.wide
def test_progress_names_the_slow_nodes_and_ctrl_c_erases_it(job, slow_nodes):
    with on_terminal(padbpy_argv("-x", *slow_nodes, "-Oconnect-timeout=100", job)) as screen:
        screen.expect(r"1 of 3 nodes answered; waiting for slow\[1-2\]")
        screen.type("\x03")
        assert screen.finish(130).text == ""


@pytest.mark.wide
def test_progress_is_erased_before_the_report(job):
    screen = shown(padbpy_argv("-j", "-Oprogress-window=2", job), NO_COLOR="1")
    assert screen.text.startswith("Job ")
    assert "\rWatching ranks" in screen.raw
    assert "\r\033[KJob " in screen.raw
    assert not re.search(r"\033\[[0-9;]*m", screen.raw)


@pytest.mark.wide
def test_no_progress_on_a_dumb_terminal_or_a_pipe(job):
    flags = ["-j", "-Oprogress-window=2", job]
    assert not {"\033", "\r"} & set(shown(padbpy_argv(*flags), TERM="dumb").raw)
    assert padbpy(*flags, environ={"TERM": "xterm"}).err == ""


@pytest.mark.wide
def test_no_progress_under_run():
    flags = ["-Ointerval=0.1", "-Oprogress-window=2", "-Ohang-timeout=1", "--run", "--"]
    mpirun = [OPEN_MPI.tool("mpirun"), "--allow-run-as-root", *OPEN_MPI.flags, "-n", 2]
    argv = padbpy_argv(*flags, *mpirun, build("receive_ring.c", OPEN_MPI), rmgr=None)
    assert "\033[K" not in shown(argv, status=124).raw


@pytest.mark.parametrize(
    "flags",
    [
        ["--full-report", SHORT_WINDOW, "-vvv"],
        ["--proc-info", "--json"],
        ["--command", "-Ocommand=cat /proc/%p/comm; cat /proc/%p/comm >&2"],
        *(
            pytest.param([flag], marks=pytest.mark.wide)
            for flag in ("-X", "--proc-info", "--proc-summary", "--usage", "--current-command")
        ),
    ],
    ids=" ".join,
)
def test_escapes_in_a_name_never_reach_the_terminal(tmp_path, flags):
    program = tmp_path / "a\033]0;b\a\x9b\x7f\bc"
    shutil.copy(shutil.which("sh"), program)
    with running([program, "-c", "echo ready 0 $$; read line"]) as job:
        raw = shown(padbpy_argv(*flags, job.id, rmgr="local"), TERM="dumb").raw
    assert "]0;b" in raw
    assert raw.replace("\n", "").replace("\t", "").isprintable()

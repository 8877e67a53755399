"""The hang-command of --run, and its report on a job that stays slow."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support import require_command, state, wait_for
from tests.support.background import background
from tests.support.command import PADBPY, padbpy
from tests.support.jobs import MPICH, OPEN_MPI, build
from tests.support.supervised import QUICK, await_checks, manuals_command, mpirun

wide = pytest.mark.wide
ALWAYS, NEVER = "-Ohang-kill=always", "-Ohang-kill=never"
LOG = "echo $PADBPY_VERDICT $PADBPY_SUSPECTS $PADBPY_ENDING >>log"
LEFT = "leaving the command running"


def gone(*pids):
    return all(state(pid) in "ZX" for pid in pids)


def read(path):
    return path.read_text() if path.exists() else ""


def pids_in(path):
    return [int(pid) for pid in wait_for(lambda: read(path), path.name).split()]


@pytest.fixture
def supervise(tmp_path):
    def start(command, *options, job=None, **popen):
        job = job or mpirun("receive_ring.c")
        options = (*QUICK, *options, f"-Ohang-command={command}")
        return background(*options, "--run", "--", *job, cwd=tmp_path, **popen)

    return start


class OnRequest:
    """A job whose rank 1 does as it is told."""

    def __init__(self, fifo):
        self._fifo = fifo
        self.job = [*mpirun("on_request.c"), "fifo"]

    def tell(self, letters):
        os.write(self._fifo, letters.encode())


@pytest.fixture
def asked(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    fifo = os.open(tmp_path / "fifo", os.O_RDWR)
    yield OnRequest(fifo)
    os.close(fifo)


@pytest.mark.parametrize("source", ["file", pytest.param("option", marks=wide)])
def test_the_manuals_mail(source, tmp_path):
    mail = tmp_path / "mail"
    mail.write_text(
        '#!/bin/sh\nprintf "%s\\n" "$@" >>arguments; cat >body; env -0 >environ\n'
        "kill -0 $PADBPY_PID && echo sent\n"
    )
    mail.chmod(0o755)
    command = manuals_command("mail")
    (tmp_path / "conf").write_text(f"hang-command = {command}\n")
    setting = "--config-file=conf" if source == "file" else f"-Ohang-command='{command}'"
    # mail takes a line that begins with a tilde for a command.
    text = "~! touch run; $(touch run) `touch run` \x1b[2J"
    job = ["sh", "-c", 'echo "$0"; exec "$@"', text, *mpirun("receive_ring.c")]
    line = f"exec {PADBPY} --norc {shlex.join(QUICK)} {setting} --run -- {shlex.join(job)}"
    environ = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PADB_RMGR": "mpirun"}
    with background(program=["sh", "-c", line], environ=environ, cwd=tmp_path) as run:
        pids = run.ranks(2)
        assert run.status() == 124
        out, err = run.out, run.err
    told = dict(pair.partition("=")[::2] for pair in read(tmp_path / "environ").split("\0"))
    job_id, body = told["PADBPY_JOB"], read(tmp_path / "body")
    arguments = ["-s", f"Job {job_id} is hung", "you@example.org"]
    assert read(tmp_path / "arguments").splitlines() == arguments
    assert body.startswith(f"Job {job_id} ") and "receive_ring.c" in body and body in err
    assert "  | ~! touch" in body and "\n~" not in body and not (tmp_path / "run").exists()
    assert (told["PADBPY_SUSPECTS"], told["PADBPY_ENDING"]) == ("0-1", "yes")
    assert (told["PADBPY_RANK"], told["PADBPY_PID"]) == ("0", str(pids[0]))
    assert f" on {told['PADBPY_HOST']}," in body and "tag 77" in told["PADBPY_SUMMARY"]
    assert "sent" not in out and "warning" not in err
    assert err.endswith("padbpy: hang-command: sent\npadbpy: ending the command and its ranks\n")
    added = {name: value for name, value in told.items() if name.startswith("PADBPY")}
    settings = padbpy("-Ohelp", environ=added)
    assert (settings.out, settings.err) == (padbpy("-Ohelp").out, "")


@wide
@pytest.mark.parametrize(
    ("program", "mpi", "options"),
    [
        ("receive_ring.c", OPEN_MPI, ()),
        ("receive_ring.c", MPICH, ()),
        ("blocked_read.c", OPEN_MPI, (ALWAYS, "-Ohang-timeout=3s")),
    ],
    ids=["openmpi", "mpich", "blocked"],
)
def test_the_manuals_core_file_does_not_delay_the_end(program, mpi, options, supervise, tmp_path):
    require_command("gcore")
    with supervise(manuals_command("then gcore"), *options, job=mpirun(program, mpi)) as run:
        pid = run.ranks(2)[1 if options else 0]
        assert run.status() == 124
        assert run.err.count("running hang-command") == 1, run.err
        assert LEFT not in run.err and "padbpy: warning" not in run.err, run.err
    core = f"--core={tmp_path}/core.{pid}"
    assert f"{program}:" in padbpy("--core-stack", core, f"--exe={build(program, mpi)}").out


@wide
@pytest.mark.parametrize("how", ["", "&"], ids=["awaited", "background"])
def test_a_debugger_does_not_make_a_new_hang_of_one_that_is_left(how, supervise, tmp_path):
    require_command("gdb")
    command = f"{LOG}; (gdb -nx -batch -p $PADBPY_PID -ex 'shell sleep 1' && touch done) {how}"
    with supervise(command, "-Ohang-timeout=2s", job=mpirun("blocked_read.c")) as run:
        wait_for((tmp_path / "done").exists, "gdb")
        await_checks(run, 8)
        assert read(tmp_path / "log") == "hung 1 no\n" and run.err.count("HUNG") == 1, run.err


@wide
@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("no-such-mail", "failed with exit status 127"),
        ("exit 3", "failed with exit status 3"),
        ("if", "failed with exit status 2"),
        ("kill 0", "failed with signal 15"),
        ("cat; cat - /dev/zero >/dev/null", "was ended after 1s"),
        ("yes", "was ended after 1s"),
        ("kill -STOP $$", "was ended after 1s"),
        ("trap '' TERM; setsid sleep 300 & echo $$ $! >pids; wait", "was ended after 1s"),
        ("printf '\\033[2J\\377\\0'", "hang-command: \\x1b[2J\\xff\\x00"),
        ("echo note >>/proc/$PPID/fd/1; echo done", "hang-command: done"),
    ],
)
def test_its_failure_changes_nothing(command, said, supervise, tmp_path):
    with supervise(command, "-Ohang-command-timeout=1s") as run:
        pids = run.ranks(2)
        assert run.status() == 124
        assert said in run.err and LEFT not in run.err and len(run.err) < 10_000, run.err
        assert gone(*pids.values(), *map(int, read(tmp_path / "pids").split()))


@wide
def test_bad_syntax_is_told_before_any_hang(supervise):
    with supervise('echo "open', job=["sleep", "300"]) as run:
        wait_for(lambda: "hang-command will fail" in run.err, "the warning")


@wide
def test_what_it_leaves_in_the_background_holds_nothing_up(supervise, tmp_path):
    command = "yes & sleep 300 & echo $! >pids"
    with supervise(command, stdout=subprocess.PIPE) as run:
        (sleeper,) = pids_in(tmp_path / "pids")
        try:
            assert run.process.communicate(timeout=60)[0].count(b"\n") == 2
            assert run.status() == 124 and LEFT not in run.err and not gone(sleeper)
        finally:
            os.kill(sleeper, signal.SIGKILL)


@wide
@pytest.mark.parametrize("ending", ["by itself", "by Ctrl-C", "with padbpy killed"])
def test_it_does_not_outlive_padbpy(ending, supervise, asked, tmp_path):
    def heed():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = "sleep 300 & echo $$ $! >pids; wait"
    with supervise(command, ALWAYS, job=asked.job, preexec_fn=heed) as run:
        run.ranks(2)
        pids = pids_in(tmp_path / "pids")
        if ending == "by itself":
            asked.tell("q")
        elif ending == "by Ctrl-C":
            os.killpg(run.process.pid, signal.SIGINT)
        else:
            run.process.kill()
        assert run.status() != 124 and (run.status() == 0) == (ending == "by itself")
        wait_for(lambda: gone(*pids), "the command to be ended")


@wide
def test_a_job_that_it_brings_back_to_life_is_not_ended(supervise, asked, tmp_path):
    with supervise(f"{LOG}; printf p >fifo", ALWAYS, job=asked.job) as run:
        wait_for(lambda: LEFT in run.err, "the outcome")
        asked.tell("q")
        assert run.status() == 0 and "as it has changed since the report" in run.err
        assert read(tmp_path / "log") == "hung 1 yes\n"


@wide
def test_a_job_that_only_stirred_gets_another_timeout(supervise, asked, tmp_path):
    with supervise(f"{LOG}; printf x >fifo", ALWAYS, "-Ohang-timeout=2s", job=asked.job) as run:
        assert run.status() == 124
        assert "hang-timeout: rank 1 has read or written" in run.err
        assert read(tmp_path / "log") == "hung 1 yes\n"


@wide
def test_a_hang_that_was_left_is_told_of_again_before_it_is_ended(supervise, tmp_path):
    script = '(until [ -e log ]; do echo tick; sleep 0.1; done) & "$@"'
    with supervise(LOG, job=["sh", "-c", script, "sh", *mpirun("receive_ring.c")]) as run:
        assert run.status() == 124
        assert read(tmp_path / "log") == "hung 0-1 no\nhung 0-1 yes\n"


# The first monitor finds memory short as soon as the command has begun.
SHORT_OF_MEMORY = """
import os, threading, time
from padbpy.__main__ import run
from padbpy.agent.linux import limits

def watch(leave):
    while not os.path.exists("log"):
        time.sleep(0.01)
    leave()

def leave_when_short(leave):
    if not os.path.exists("log"):
        threading.Thread(target=watch, args=(leave,), daemon=True).start()

limits.leave_when_short = leave_when_short
raise SystemExit(run())
"""


@wide
def test_one_that_takes_the_monitors_memory_is_not_run_again(supervise, tmp_path):
    with supervise(f"{LOG}; sleep 300", program=[sys.executable, "-c", SHORT_OF_MEMORY]) as run:
        assert run.status() == 124 and "will not be run again" in run.err
        assert read(tmp_path / "log") == "hung 0-1 yes\n"


def saved_verdict(folder):
    return padbpy("-i", folder / "saved.json", "--json").document["diagnosis"]["verdict"]


@wide
def test_a_slow_job_is_reported_once_and_its_hang_too(supervise, asked, tmp_path):
    asked.tell("s")
    files = ("--save=saved.json", "--html=page.html")
    with supervise(f"{LOG}; cat >report", "--json", *files, job=asked.job) as run:
        wait_for(lambda: f"{LEFT}, as it is not hung" in run.err, "the report")
        assert json.loads(read(tmp_path / "report"))["diagnosis"]["suspects"] == [1]
        assert saved_verdict(tmp_path) == "slow" and "SLOW" in read(tmp_path / "page.html")
        await_checks(run, 4)
        asked.tell("d")
        assert run.status() == 124
    assert read(tmp_path / "log") == "slow 1 no\nhung 0-1 yes\n"
    assert saved_verdict(tmp_path) == "hung" and "HUNG" in read(tmp_path / "page.html")


@wide
def test_a_slow_spell_does_not_replace_a_saved_hang(supervise, asked, tmp_path):
    with supervise(LOG, "--save=saved.json", job=asked.job) as run:
        wait_for(lambda: LEFT in run.err, "the hang")
        asked.tell("s")
        wait_for(lambda: "as it is not hung" in run.err, "the slow spell")
        asked.tell("q")
        assert run.status() == 0
    assert read(tmp_path / "log") == "hung 1 no\nslow 1 no\n" and saved_verdict(tmp_path) == "hung"


@wide
@pytest.mark.parametrize("into", ["", "| cat >/dev/null", ">own", "pipe"])
def test_a_slow_job_is_reported_only_once_it_stops_printing(into, supervise, asked):
    asked.tell("p")
    job = ["sh", "-c", f'"$@" {into.replace("pipe", "")}', "sh", *asked.job]
    with supervise("", job=job, **({"stdout": subprocess.PIPE} if into == "pipe" else {})) as run:
        await_checks(run, 8)
        assert run.err == ""
        asked.tell("s")
        wait_for(lambda: LEFT in run.err, "the report")
        asked.tell("q")
        assert run.status() == 0 and "SLOW" in run.err
        if run.process.stdout:
            run.process.stdout.close()


@wide
def test_a_settings_files_accents_reach_it_in_any_locale(tmp_path):
    (tmp_path / "conf").write_bytes("hang-command = echo Zoë >log\n".encode())
    environ = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    argv = (*QUICK, "--config-file=conf", "--run", "--", *mpirun("receive_ring.c"))
    with background(*argv, environ=environ, cwd=tmp_path) as run:
        assert run.status() == 124 and (tmp_path / "log").read_bytes() == "Zoë\n".encode()

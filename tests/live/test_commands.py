"""--current-command on real shells, as local jobs and as PBS jobs behind a stand-in qstat."""

import contextlib
import json
import os
import signal
import struct
import subprocess
import sys

import psutil
import pytest

from tests.support import PROGRAMS, require_command, wait_for
from tests.support.command import padbpy, padbpy_argv
from tests.support.jobs import OPEN_MPI, mpi_job
from tests.support.standin import StandIns

NUMBER = os.getpid()
JOB = {"PBS_JOBID": f"{NUMBER}.head"}
wide = pytest.mark.wide


def in_session(leader):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def settled(leader, sleeps):
    with contextlib.suppress(psutil.Error):
        family = in_session(leader)
        asleep = all(one.status() == psutil.STATUS_SLEEPING for one in family)
        return asleep and sum(one.name() == "sleep" for one in family) == sleeps
    return False


@pytest.fixture
def start(tmp_path):
    """Start a session, and give its leader's pid once that many `sleep`s are running."""
    started = []

    def start(*argv, sleeps=1, environ=(), feed=""):
        process = subprocess.Popen(
            [str(word) for word in argv],
            env={"PATH": os.defpath, "HOME": str(tmp_path), **dict(environ)},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=tmp_path,
            start_new_session=True,
        )
        started.append(process)
        process.stdin.write(feed.encode())
        process.stdin.flush()
        wait_for(lambda: settled(process.pid, sleeps), "the script to settle")
        return process.pid

    yield start
    for process in started:
        for member in in_session(process.pid):
            with contextlib.suppress(psutil.Error):
                member.kill()
        process.stdin.close()
        process.wait()


@pytest.fixture
def script(tmp_path):
    def script(text, name="job.sh"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    return script


@pytest.fixture
def ask_pbs(tmp_path, monkeypatch):
    def ask_pbs(session=None, *flags, **options):
        record = (
            f"Job Id: {NUMBER}.head\n    Job_Owner = {psutil.Process().username()}@login\n"
            "    job_state = R\n    exec_host = localhost/0\n"
        )
        record += f"    session_id = {session}\n" if session else ""
        StandIns(tmp_path, monkeypatch).answer("qstat", record)
        return commands(NUMBER, *flags, rmgr="pbs", **options)

    return ask_pbs


def commands(job, *flags, rmgr="local", **options):
    asked = padbpy("--current-command", "--json", *flags, job, rmgr=rmgr, **options)
    return asked.document["commands"]


def brief(found):
    return [(" ".join(one["argv"]), one["line"], one["background"]) for one in found]


@pytest.mark.parametrize(
    ("shell", "text", "expected"),
    [
        ("bash", "sleep 0\nsleep 600\nsleep 600\n", [("sleep 600", 2, False)]),
        ("dash", "sleep 0\nsleep 600\nsleep 600\n", [("sleep 600", None, False)]),
        ("dash", "sleep 0\nsleep 600\nsleep 601\n", [("sleep 600", 2, False)]),
        ("bash", "sleep 600 &\nwait\nsleep 600\n", [("sleep 600", None, None)]),
        (
            "bash",
            "sleep 600 &\nsleep 600\n:\n",
            [("sleep 600", None, None), ("sleep 600", 2, False)],
        ),
        ("bash", "for t in 600; do\n  sleep $t\n  date\ndone\n", [("sleep 600", 2, False)]),
        ("bash", "f() {\n  x=$(sleep 600; :)\n}\n(f; :)\n", [("sleep 600", 2, None)]),
        ("bash", "date\nexec sleep 600\n", [("sleep 600", None, None)]),
        pytest.param("tcsh", "date\nsleep 600\ndate\n", [("sleep 600", 2, False)], marks=wide),
        pytest.param("bash", "(sleep 600 &)\nsleep 601\n", [("sleep 601", 2, False)], marks=wide),
    ],
)
def test_lines(start, script, shell, text, expected):
    pid = start(require_command(shell), script(text), sleeps=text.count("&)") + len(expected))
    assert brief(commands(pid)) == expected


@wide
def test_a_wrapper_that_execs_is_not_taken_for_another_line(start, script):
    script("#!/bin/sh\nexec sleep 600\n", "wrapper")
    path = script("./wrapper\nsleep 600\n")
    assert brief(commands(start("dash", path))) == [("sleep 600", None, False)]
    assert brief(commands(start("bash", path))) == [("sleep 600", 1, False)]


@wide
def test_a_script_that_was_edited_has_no_line(start, script):
    path = script("sleep 600\n:\n")
    pid = start("bash", path)
    os.utime(path, (0, psutil.Process(pid).create_time() + 60))
    assert brief(commands(pid)) == [("sleep 600", None, None)]


def test_pipelines_background_and_a_nested_script(start, script, tmp_path):
    script("#!/bin/sh\nsleep 602\n:\n", "inner")
    text = "./inner &\nsleep 600 | cat |\n  while read x; do :; done\n:\n"
    pid = start("bash", script(text), sleeps=2)
    inner, first, second, loop = found = commands(pid)
    assert brief(found[:3]) == [
        ("/bin/sh ./inner", 1, True),
        ("sleep 600", 2, False),
        ("cat", 2, False),
    ]
    assert [one["argv"] for one in inner["descendants"]] == [["sleep", "602"]]
    assert first["pipeline"] == second["pipeline"] == loop["pipeline"] == first["pid"]
    assert loop["subshell"]
    assert (first["folder"], first["line_text"]) == (str(tmp_path), "sleep 600 | cat |")
    shown = padbpy("--current-command", pid, rmgr="local").out
    assert shown.index("\nsleep 600\n") < shown.index("\n| cat\n") < shown.index("└─ sleep 602")


def test_arguments_are_exact(start, script):
    line = r"""sh -c 'sleep 600; :' 'a b' '' $'x\ny' $'\xff' é '' ''"""
    pid = start("bash", script(f"{line}\n:\n"))
    (found,) = commands(pid, environ={"LC_ALL": "C"})
    assert found["argv"][3:] == ["a b", "", "x\ny", "\udcff", "é", "", ""]
    shown = padbpy("--current-command", pid, rmgr="local", environ={"LC_ALL": "C.UTF-8"}).out
    assert line in shown.splitlines()


@wide
def test_a_shell_in_a_builtin(start, script):
    pid = start("bash", script("read x\nsleep 600\n"), sleeps=0)
    document = padbpy("--current-command", "--json", pid, rmgr="local").document
    assert document["commands"] == []
    assert f"bash (pid {pid}" in document["notes"][0]["text"]


@wide
def test_watch_follows_the_script_and_leaves_its_offset_alone(start, script):
    pid = start("bash", script("sleep 600\nsleep 601\n:\n"))
    argv = padbpy_argv(
        "--current-command", "--json", "--watch", "-Ointerval=0.1", pid, rmgr="local"
    )
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as watch:
        try:
            (first,) = json.loads(watch.stdout.readline())["commands"]
            os.kill(first["pid"], signal.SIGTERM)
            wait_for(
                lambda: (
                    brief(json.loads(watch.stdout.readline())["commands"])
                    == [("sleep 601", 2, False)]
                ),
                "the next line",
            )
        finally:
            watch.terminate()


@wide
def test_mpirun_is_its_own_command():
    with mpi_job(OPEN_MPI, 2, sys.executable, PROGRAMS / "known_load.py", 0, 1) as job:
        (found,) = commands(job.id, rmgr="mpirun")
    assert found["pid"] == int(job.id)
    assert {one["pid"] for one in found["descendants"]} == set(job.pids.values())


@wide
@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("#!/bin/bash\nsleep 600\n:\n", 2),
        ("\nsleep 600\n:\n", 2),
        ("#!/usr/bin/perl\nsystem 'sleep', 600;\n", None),
    ],
)
def test_torques_login_shell_and_a_neighbour(start, script, ask_pbs, text, line):
    def job(number):
        path = script(text, f"mom_priv/jobs/{number}.head.SC")
        return start("bash", feed=f"{path}\n", environ={"PBS_JOBID": f"{number}.head"}), path

    job(f"1{NUMBER}")
    pid, path = job(NUMBER)
    (found,) = ask_pbs()
    assert (found["argv"], found["line"], found["script"]) == (["sleep", "600"], line, str(path))
    assert os.getsid(found["pid"]) == pid


@wide
def test_an_interpreter_with_no_child_is_the_command(start, script, ask_pbs):
    path = script("#!/usr/bin/perl\nsleep 600;\n", f"{NUMBER}.head.SC")
    pid = start(path, sleeps=0, environ=JOB)
    assert [(one["pid"], one["script"]) for one in ask_pbs()] == [(pid, str(path))]


@wide
def test_a_command_whose_parent_has_gone(start, script, ask_pbs):
    start("bash", script("(sleep 600 &)\nsleep 601\n:\n"), sleeps=2, environ=JOB)
    assert brief(ask_pbs()) == [("sleep 601", 2, False), ("sleep 600", None, True)]


@wide
def test_by_session_id_unless_it_is_another_jobs(start, script, ask_pbs):
    path = script("sleep 600\n:\n")
    assert brief(ask_pbs(start("bash", path))) == [("sleep 600", 1, False)]
    assert ask_pbs(start("bash", path, environ={"PBS_JOBID": f"1{NUMBER}.head"})) == []


@pytest.mark.parametrize(("size", "place"), [(1136, 2200), pytest.param(1140, 2208, marks=wide)])
def test_by_torques_task_file(start, script, ask_pbs, tmp_path, size, place):
    for name, number, seconds in (("a", f"1{NUMBER}", 601), ("b", NUMBER, 600)):
        data = bytearray(bytes(size) + f"{number}.head".encode().ljust(size, b"\0"))
        pid = start("bash", script(f"sleep {seconds}\n:\n", f"mom_priv/jobs/{name}.SC"))
        struct.pack_into("=i", data, place, pid)
        (tmp_path / f"mom_priv/jobs/{name}.TK").write_bytes(data)
    assert brief(ask_pbs(environ={"PBS_HOME": str(tmp_path)})) == [("sleep 600", 1, False)]

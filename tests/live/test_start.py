"""What a run loads at each end, and the agent that starts before padbpy has loaded."""

import os
import re
import sys

import pytest

from padbpy.agent.linux import limits
from padbpy.launch import local
from tests.support.command import Result, padbpy_argv
from tests.support.jobs import running

# Runs padbpy as its command does. It lists each agent that it starts, with whether the parser had
# loaded by then, and at the end its children and its modules. Each agent lists its own imports.
OBSERVED = """
import os, subprocess, sys
from padbpy.__main__ import run
from padbpy.launch import local

log, usual = sys.argv.pop(1), local.command()
local.command = lambda: ["sh", "-c", 'exec "$@" 2>>"$0"', log, usual[0], "-Ximporttime", *usual[1:]]

def started(event, arguments):
    if event == "subprocess.Popen":
        print("started:", "late" if "argparse" in sys.modules else "early", file=sys.stderr)

sys.addaudithook(started)
status = run()
try:
    print("left:", os.waitpid(-1, os.WNOHANG), file=sys.stderr)
except ChildProcessError:
    pass
print("loaded:", *sys.modules, file=sys.stderr)
sys.exit(status)
"""
NOT_IN_PADBPY = """
    ClusterShell paramiko psutil rich importlib.metadata zipfile email difflib ctypes padbpy.page
    padbpy.store.format padbpy.store.reader padbpy.report.document padbpy.report.full
    padbpy.verdict.rules padbpy.cli.help padbpy.cli.run padbpy.agent.capture padbpy.agent.inspect
"""
NOT_IN_THE_AGENT = """
    site subprocess shutil pathlib urllib tempfile psutil capstone elftools pygdbmi
    padbpy.agent.gdb padbpy.agent.torch padbpy.agent.progress padbpy.agent.profile
    padbpy.agent.mpi.readers padbpy.agent.mpi.polling padbpy.config padbpy.launch
"""


@pytest.fixture(scope="module")
def pid():
    with running(["sh", "-c", "echo ready 0 $$; exec sleep 300"]) as job:
        yield job.id


@pytest.fixture
def observe(tmp_path):
    def run(*arguments, status=0, rmgr="local", **variables):
        environ = {k: v for k, v in os.environ.items() if not re.search("_JOB_?ID$", k)}
        argv = [sys.executable, "-c", OBSERVED, tmp_path / "agent"]
        argv += padbpy_argv(*arguments, rmgr=rmgr)[1:]
        said = Result.of(argv, env={**environ, **variables}).expect(status).err
        assert "left:" not in said
        return re.findall(r"started: (\w+)", said), said.partition("loaded:")[2].split()

    return run


def test_stacks_load_only_what_they_need(pid, observe, tmp_path):
    _, own = observe("-x", pid)
    agents = re.findall(r"\| +(\S+)\n", (tmp_path / "agent").read_text())
    assert "padbpy.report.padb.stacks" in own and "padbpy.agent.stacks.unwind" in agents
    assert not set(NOT_IN_PADBPY.split()).intersection(own)
    assert not set(NOT_IN_THE_AGENT.split()).intersection(agents)


def test_the_agent_that_starts_early_is_the_one_that_answers(pid, observe):
    assert observe("--ping", pid)[0] == ["early"]


def test_none_starts_early_within_a_schedulers_job(pid, observe):
    assert observe("--ping", pid, SLURM_JOB_ID="7")[0] == ["late"]


@pytest.mark.parametrize(
    ("flag", "rmgr", "status"),
    [("--job-info", "local", 0), ("--no-such-flag", "local", 2), ("-x", "mpirun", 1)],
)
def test_one_that_is_not_wanted_is_not_left_behind(pid, observe, flag, rmgr, status):
    assert observe(flag, pid, rmgr=rmgr, status=status)[0] == ["early"]


def test_none_starts_for_a_pid_that_nothing_has(observe):
    assert observe("-x", 1 << 23, status=1)[0] == []


def test_none_starts_early_where_memory_is_short(pid, monkeypatch):
    started = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(local, "start", lambda *arguments: started.append(arguments))
    monkeypatch.setattr(limits, "headroom", lambda: limits.ROOM_TO_START - 1)
    local.start_early(pid)
    assert not started

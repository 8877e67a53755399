import subprocess
import time

import pytest

from padbpy.config.settings import Settings
from padbpy.errors import SchedulerError, UsageError
from padbpy.features.jobs import listing
from padbpy_plugins.pbs.manager import Pbs
from padbpy_plugins.slurm.manager import Slurm
from tests.support.command import padbpy
from tests.support.standin import StandIns


@pytest.fixture
def commands(tmp_path, monkeypatch):
    return StandIns(tmp_path, monkeypatch)


def record(job_id, state, owner="ada", ago=0):
    lines = [
        f"Job Id: {job_id}",
        f"Job_Owner = {owner}@login",
        "resources_used.mem = 2048kb",
        "resources_used.walltime = 00:01:40",
        f"job_state = {state}",
        f"mtime = {time.ctime(time.time() - ago)}",
    ]
    return "\n    ".join(lines) + "\n\n"


def listed(finished=False):
    return Pbs(Settings()).job_list("ada", finished=finished)


def test_one_query_gives_the_users_jobs(commands):
    others = record("3.h", "R", "adam") + record("4.h", "C")
    commands.answer("qstat", record("1.h", "R") + record("2.h", "H") + others)
    assert [(job.id, job.state) for job in listed().jobs] == [
        ("1.h", "running"),
        ("2.h", "pending"),
    ]
    assert commands.calls == ["qstat -f"]


@pytest.mark.parametrize(("version", "state"), [("pbs_version = 22", "F"), ("Version: 6.1", "C")])
def test_finished_jobs(commands, version, state):
    commands.answer("qstat", record("1.h", state) + record("2.h", state, ago=3 * 86400))
    commands.answer("qstat", version, when="--version")
    (job,) = listed(finished=True).jobs
    assert (job.id, job.elapsed_seconds, job.peak_memory_bytes) == ("1.h", 100, 2 << 20)
    assert ("-x" in commands.calls[-1]) == (state == "F")


def test_without_history_the_rest_is_listed(commands):
    commands.answer("qstat", record("1.h", "R"))
    commands.answer("qstat", "pbs_version = 22", when="--version")
    commands.answer("qstat", stderr="not configured to maintain job history", status=1, when="*-x*")
    found = listed(finished=True)
    assert len(found.jobs) == 1 and "job history" in found.missing[0].reason


def test_an_array_is_folded(commands):
    parent = record("5[].h", "B")
    elements = "".join(record(f"5[{n}].h", "R" if n < 10 else "Q") for n in range(200))
    commands.answer("qstat", parent)
    commands.answer("qstat", parent + elements, when="*-t*")
    text = "\n".join(listing.lines(listed(), 100))
    assert "10 running, 190 pending" in text and "5[10-199].h" in text
    assert text.count("\n") < 10


def test_a_failure_is_not_an_empty_list(commands):
    commands.answer("squeue", stderr="Unable to contact slurm controller", status=1)
    with pytest.raises(SchedulerError):
        Slurm(Settings()).job_list("ada", finished=False)
    with pytest.raises(UsageError):
        Slurm(Settings()).job_list("-ada,bob", finished=False)


def test_another_manager_lists_what_runs():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        jobs = padbpy("--jobs", "--json", rmgr="local").document["jobs"]
    assert str(process.pid) in [job["id"] for job in jobs]

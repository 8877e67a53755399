"""Which job is meant: on which cluster, and by a SLUID."""

import pytest

from padbpy.config.settings import Settings
from padbpy.errors import SchedulerError, UnknownJob
from padbpy.managers import Managers
from padbpy_plugins.slurm.manager import Slurm
from tests.support.standin import StandIns

FIRST, SECOND = "sEKNKTV3WPV500", "sEKNKTV3WPV501"
RECORD = """JobId={ids} JobName=ring
   SLUID={sluid}
   UserId=ada(4101) GroupId=ada(4101)
   JobState=RUNNING Reason=None
   ReqNodeList=(null) ExcNodeList=(null)
   NodeList=c1
     Nodes=c1 CPU_IDs=0-3 Mem=1000 GRES=
"""
INVALID = {"stderr": "slurm_load_jobs error: Invalid job id specified\n", "status": 1}


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_CLUSTERS", raising=False)
    return StandIns(tmp_path, monkeypatch)


@pytest.mark.parametrize("command", ["sacct", "sshare", "sprio", "squeue", "scontrol"])
def test_the_cluster_reaches_each_command(commands, monkeypatch, command):
    commands.answer(command)
    client = Slurm(Settings()).client
    client.ask(command, "-n")
    monkeypatch.setenv("SLURM_CLUSTERS", "far")
    client.ask(command, "-n")
    flag = " --clusters=far" * (command in ("sacct", "sshare"))
    assert commands.calls == [f"{command} -n", f"{command}{flag} -n"]
    assert "far" in commands.last_environment


@pytest.mark.parametrize("cluster", ["near", "far"])
def test_sstat_is_not_asked_about_another_clusters_job(commands, monkeypatch, cluster):
    config = (
        "SLURM_VERSION = 25.05.0\nTaskPlugin = task/cgroup\nClusterName = ${SLURM_CLUSTERS-near}"
    )
    commands.cases["scontrol"] = f'*config) echo "{config}";;\n'
    commands.answer("scontrol", RECORD.format(ids=7, sluid=FIRST), when="*7")
    commands.answer("sstat", "1|c1|999M|c1|mem=999M\n")
    monkeypatch.setenv("SLURM_CLUSTERS", cluster)
    slurm = Slurm(Settings())
    assert slurm.memory_rules(slurm.job("7")).tight == ({"c1"} if cluster == "near" else set())


@pytest.mark.parametrize(
    ("given", "number", "step"),
    [
        (FIRST, "7_1", None),
        (SECOND, "7_2", None),
        ("Seknktv3wpv5ol", "7_2", None),
        (f"{FIRST}.3", "7_1", "3"),
    ],
)
def test_a_sluid_names_one_job(commands, given, number, step):
    first = RECORD.format(ids="8 ArrayJobId=7 ArrayTaskId=1", sluid=FIRST)
    second = RECORD.format(ids="7 ArrayJobId=7 ArrayTaskId=2", sluid=SECOND)
    commands.answer("scontrol", f"{first}\n{second}")
    _, job, settings = Managers(Settings(rmgr="slurm")).find(given)
    assert (job.id, settings.slurm_job_step) == (number, step)


def forgotten(commands, *runs):
    """Job 7, of which only the accounting knows. Each run has a SLUID and an original one."""
    commands.answer("scontrol", **INVALID)
    commands.answer("sacct", "7|7|COMPLETED|ada|ada|c1|00:01:00\n")
    rows = [f"7|{own}|{original}|{1_700_000_000 + n}\n" for n, (own, original) in enumerate(runs)]
    commands.answer("sacct", "".join(rows), when="*SLUID*7")
    for sluid in (FIRST, SECOND):
        own = "".join(row for row in rows if sluid in row)
        commands.answer("sacct", own, when=f"*SLUID*{sluid}")
    return Slurm(Settings())


@pytest.mark.parametrize("runs", [[(FIRST, FIRST)], [(FIRST, FIRST), (SECOND, FIRST)]])
def test_a_sluid_that_the_controller_has_forgotten(commands, runs):
    job = forgotten(commands, *runs).job(FIRST)
    assert (job.id, job.state) == ("7", "finished")


def test_a_sluid_is_traced(commands):
    with pytest.raises(UnknownJob, match=r"accounting has no job 7$"):
        forgotten(commands, (FIRST, FIRST)).history(FIRST)


def test_an_earlier_run_is_not_taken_for_the_present_one(commands):
    slurm = forgotten(commands, (FIRST, FIRST), (SECOND, SECOND))
    assert slurm.job(SECOND).id == "7"
    with pytest.raises(UnknownJob, match="now means a later run"):
        slurm.job(FIRST)


@pytest.mark.parametrize(
    ("given", "said"),
    [(SECOND, "knows no job"), ("s" + "0" * 13, "not a Slurm job id"), (FIRST[:-1], "not a Slurm")],
)
def test_a_sluid_that_names_nothing(commands, given, said):
    with pytest.raises(UnknownJob, match=said):
        forgotten(commands, (FIRST, FIRST)).job(given)


def test_a_controller_that_is_down_is_not_a_job_that_is_unknown(commands):
    commands.answer("scontrol", stderr="Unable to contact slurm controller\n", status=1)
    with pytest.raises(SchedulerError, match="Unable to contact"):
        Slurm(Settings()).job(FIRST)

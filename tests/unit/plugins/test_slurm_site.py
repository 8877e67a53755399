"""What the site's settings and the job's memory mean for the agents' step."""

import time

import pytest

from padbpy.config.settings import Settings
from padbpy_plugins.slurm.manager import Slurm
from tests.support.standin import StandIns

JOB = """JobId=7 JobName=ring
   UserId=ada(4101) GroupId=ada(4101)
   JobState=RUNNING Reason=None
   ReqNodeList=(null) ExcNodeList=(null)
   NodeList=c[1-3]
     Nodes=c[1-3] CPU_IDs=0-3 Mem=1000 GRES=
"""
CGROUPS = {
    "TaskPlugin": "task/cgroup,task/affinity",
    "JobAcctGatherType": "jobacct_gather/cgroup",
    "ConstrainRAMSpace": "yes",
    "AllowedRAMSpace": "100.0%",
}
V1, V2 = ({**CGROUPS, "CgroupPlugin": f"cgroup/{one}"} for one in ("v1", "v2"))
POLLS = {"JobAcctGatherParams": "UsePss,OverMemoryKill"}
SLINGSHOT = {"SwitchType": "switch/hpe_slingshot"}


@pytest.fixture
def commands(tmp_path, monkeypatch):
    return StandIns(tmp_path, monkeypatch)


def job_at(commands, version, site, **settings):
    lines = (f"{name:<24}= {value}\n" for name, value in {"SLURM_VERSION": version, **site}.items())
    commands.answer("scontrol", JOB)
    commands.answer("scontrol", "".join(lines) if version else "", when="*config")
    slurm = Slurm(Settings(**settings))
    return slurm, slurm.job("7")


@pytest.mark.parametrize(
    ("version", "site", "steps", "options"),
    [
        ("23.02.1", SLINGSHOT, [3], ["--network=no_vni"]),
        ("25.05.0", {**SLINGSHOT, "SwitchParameters": "job_vni"}, [3], ["--network=no_vni"]),
        (None, {}, [3], ["--network=no_vni"]),
        ("23.11.4", {"SwitchType": "switch/cray_aries"}, [3], []),
        ("24.05.1", {"SwitchType": "(null)"}, [3], []),
        ("23.02.0", SLINGSHOT, [1, 1, 1], []),
        ("22.05.8", {**SLINGSHOT, "SwitchParameters": "vnis=1-99"}, [1, 1, 1], []),
        ("22.05.8", {**SLINGSHOT, "SwitchParameters": "vnis=1-99,single_node_vni"}, [], []),
    ],
)
def test_the_step_takes_no_vni(commands, monkeypatch, version, site, steps, options):
    monkeypatch.setenv("SLURM_NETWORK", "single_node_vni,job_vni")
    slurm, job = job_at(commands, version, site)
    found = slurm.remote_commands(job, job.hosts)
    assert [len(one.hosts) for one in found] == steps
    for one in found:
        assert [word for word in one.argv if word.startswith("--network")] == options
        assert "SLURM_NETWORK" not in one.environ


def test_many_nodes_are_not_given_a_step_each(commands):
    slurm, job = job_at(commands, "22.05.8", SLINGSHOT, fanout=2)
    assert slurm.remote_commands(job, job.hosts) == []


def step(tasks, peak, total):
    return f"{tasks}|c[1-3]|{peak << 20}|c2|cpu=00:00:01,mem={total << 20},vmem=9T\n"


@pytest.mark.parametrize(
    ("site", "sstat", "full", "tight"),
    [
        (V1, step(12, 100, 1200), "", ""),
        (V1, step(12, 249, 2980), "c1 c2 c3", "c1 c2 c3"),
        (V1, step(3, 500, 1500) * 2, "c1 c2 c3", "c1 c2 c3"),
        (V1, step(3, 995, 1100), "", "c2"),  # only a peak, so the node itself decides
        (V2, step(12, 249, 2980), "", "c1 c2 c3"),  # which may be page cache
        (V1, "sstat: error: no steps running for job 7\n", "", ""),
        (POLLS, step(3, 950, 1100), "c2", "c2"),
        (POLLS, "", "", "c1 c2 c3"),
        ({}, step(12, 249, 2980), "", ""),
    ],
)
def test_hosts_that_are_short_of_memory(commands, site, sstat, full, tight):
    slurm, job = job_at(commands, "23.11.4", site)
    commands.answer("sstat", sstat)
    rules = slurm.memory_rules(job)
    assert (rules.full, rules.tight) == (set(full.split()), set(tight.split()))
    assert len(rules.polled) == (3 if site is POLLS else 0)
    assert any(call.startswith("sstat") for call in commands.calls) == bool(site)


def test_only_a_configuration_that_slurm_gave_is_kept_for_long(commands, monkeypatch):
    slurm, job = job_at(commands, None, {})
    now = time.monotonic
    assert not slurm.memory_rules(job).adopts_logins
    for later, site in ((30, {"PrologFlags": "Alloc,Contain"}), (60, {})):
        job_at(commands, "24.05.1", site)
        monkeypatch.setattr(time, "monotonic", lambda later=later: now() + later)
        assert slurm.memory_rules(job).adopts_logins

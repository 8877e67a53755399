"""What a running job asked for, and which job padbpy is in."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padbpy.cli.jobs import own_job
from padbpy.config.settings import Settings
from padbpy.model.usage import Share
from padbpy_plugins.gridengine import GridEngine
from padbpy_plugins.lsf import Lsf
from padbpy_plugins.pbs.manager import Pbs
from padbpy_plugins.pbs.qstat import read_qstat
from padbpy_plugins.pbs.usage import read_allotment
from padbpy_plugins.slurm import allotment
from padbpy_plugins.slurm.manager import Slurm
from padbpy_plugins.slurm.records import read_scontrol
from tests.support.standin import sample

MB, GB = 1 << 20, 1 << 30


def slurm(text):
    return allotment.read_allotment(text, read_scontrol(text))


def pbs(*lines):
    (record,) = read_qstat("\n    ".join(["Job Id: 7.head", "job_state = R", *lines]) + "\n")
    return read_allotment(record)


def test_slurm_samples():
    old = slurm(sample("slurm/detail-2010.txt"))
    assert old.shares == {"c5": Share(4, None), "c6": Share(5, None)}
    threads = slurm(sample("slurm/detail-grouped-threads.txt"))
    assert list(threads.shares.values()) == [Share(64, 120 * GB)] * 3
    assert list(slurm(sample("slurm/oneliner-detail.txt")).shares.values()) == [Share(8, None)] * 5
    het = slurm(sample("slurm/real-het.txt"))
    assert het.shares == {"v15": Share(2, 200 * MB), "v16": Share(2, 200 * MB)}
    assert het.time_limit_seconds is None


def test_a_name_or_command_cannot_forge_slurms_figures():
    forged = " TimeLimit=00:00:01 NumCPUs=99 Nodes=v16 CPU_IDs=0-98 Mem=9 "
    text = sample("slurm/real-forged.txt").replace("Comment=y", forged)
    found = slurm(text.replace("Command=(null)", f"Command={forged}"))
    assert found.shares == {"v16": Share(1, 100 * MB)}
    assert found.time_limit_seconds == 365 * 86400


@pytest.mark.parametrize(
    ("lines", "shares", "whole"),
    [
        (["exec_host = a/1+a/0", "Resource_List.mem = 2gb"], {"a": Share(2, 2 * GB)}, 2 * GB),
        (["exec_host = a/0", "Resource_List.ncpus = 8"], {"a": Share(8, None)}, None),
        (
            ["exec_host = a/0-3,8+b/0", "Resource_List.pmem = 100mb"],
            {"a": Share(5, 500 * MB), "b": Share(1, 100 * MB)},
            None,
        ),
        (
            ["exec_host = a/0+b/0", "Resource_List.mem = 128mw"],
            {"a": Share(1, None), "b": Share(1, None)},
            GB,
        ),
        (
            [
                "exec_host = a/0*4+b/0*2+a/1",
                "exec_vnode = (x:ncpus=4:mem=1048576kb)+(b[0]:ncpus=2:mem=1gb+b[1]:mem=1gb:vmem=9)"
                "+(x:mem=1gb:ncpus=1)",
            ],
            {"a": Share(5, 2 * GB), "b": Share(2, 2 * GB)},
            None,
        ),
        (
            ["exec_host = v[5-6]/cpus=0-7/mems=0-1"],
            {"v5": Share(8, None), "v6": Share(8, None)},
            None,
        ),
    ],
)
def test_pbs_forms(lines, shares, whole):
    found = pbs(*lines)
    assert (found.shares, found.memory_bytes) == (shares, whole)


def test_a_variable_cannot_forge_pbs_figures():
    real, forged = "Resource_List.walltime = 100:00:30", "Resource_List.mem = 1gb"
    found = pbs("exec_host = a/0", real, "Variable_List = A=", forged)
    assert (found.time_limit_seconds, found.memory_bytes) == (360030, None)


@settings(max_examples=60)
@given(st.text("0123456789-,:/*+()[].=abgkmMG ", max_size=20))
def test_any_value_is_read_or_unknown(value):
    keys = ("exec_host", "exec_vnode", "Resource_List.mem", "Resource_List.walltime")
    pbs(*(f"{key} = {value}" for key in keys))
    pbs(f"exec_host = a/{value}", f"exec_vnode = (a:mem={value}:ncpus={value})")
    text = sample("slurm/detail-grouped-threads.txt")
    for old in ("0-127", "122880", "192"):
        slurm(text.replace(old, value))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", []),
        ("SLURM_JOB_ID=7 PBS_JOBID=9", [("slurm", "7")]),
        ("SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=0", [("slurm", "7_0")]),
        ("PBS_JOBID=7[2].head", [("pbs", "7[2].head")]),
        ("LSB_JOBID=7 LSB_JOBINDEX=0", [("lsf", "7")]),
        ("LSB_JOBID=7 LSB_JOBINDEX=3", [("lsf", "7[3]")]),
        ("JOB_ID=7 SGE_TASK_ID=undefined", [("gridengine", "7")]),
        ("JOB_ID=7 SGE_TASK_ID=3", [("gridengine", "7.3")]),
    ],
)
def test_own_job(monkeypatch, variables, expected):
    class Detected:
        def in_use(self):
            return [kind(Settings()) for kind in (Slurm, Pbs, Lsf, GridEngine)]

    monkeypatch.setattr("os.environ", dict(word.split("=") for word in variables.split()))
    assert [(manager.name, job_id) for manager, job_id in own_job(Detected())] == expected

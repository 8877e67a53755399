"""Each scheduler's list of jobs for --sweep."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.errors import PadbError, SchedulerError
from padbpy.rmgr import Output
from padbpy_plugins.flux import Flux
from padbpy_plugins.gridengine import GridEngine
from padbpy_plugins.lsf import Lsf
from padbpy_plugins.pbs.manager import Pbs
from padbpy_plugins.slurm.manager import Slurm

CONFIG = "SLURM_VERSION = 23.02.1\nPrivateData = {}\n"
NAMES = st.text("0123456789|\n _RUNG{}", max_size=30)


def manager(kind, answer):
    """`answer` gives the output of a command. The commands are kept in `calls`."""

    class Scripted(kind):
        def run(self, *argv, environ=None):
            self.calls.append(" ".join(argv))
            said = answer(argv)
            return said if isinstance(said, Output) else Output(0, said, "")

    made = Scripted(Settings())
    made.calls = []
    return made


def listed(made, user=None):
    return [
        "error" if isinstance(one, PadbError) else (one.job.id, one.job.state, one.cpus, one.count)
        for one in made.jobs_to_sweep(user)
    ]


def marked(argv, rows):
    """In the format that ends the command, whose delimiter is of ten characters."""
    return "".join("".join(f"{cell}{argv[-1][-10:]}" for cell in row) + "\n" for row in rows)


def slurm(*rows, private="none"):
    def answer(argv):
        return marked(argv, rows) if argv[0] == "squeue" else CONFIG.format(private)

    return manager(Slurm, answer)


def row(job_id, raw, state="RUNNING", nodes="n1", cpus="4", name="x"):
    return job_id, raw, state, "ada", "proj", nodes, "1:00", cpus, name


def test_slurm_is_asked_once_for_jobs_of_every_shape():
    made = slurm(
        row("7+1", "8", nodes="n[2-3]", cpus="1K"),
        row("7+0", "7"),
        row("9_1", "10"),
        row("9_[2-6%1]", "9", "PENDING", ""),
        row("11", "11", "SUSPENDED"),
        row("12", "12", "NEW_STATE"),
    )
    assert listed(made) == [
        ("7", "running", 1028, 1),
        ("9_1", "running", 4, 1),
        ("9", "pending", 4, 5),
        ("11", "suspended", 4, 1),
        "error",
    ]
    het, element = (one.job for one in made.jobs_to_sweep(None)[:2])
    made.calls.clear()
    assert het.hosts == ("n1", "n2", "n3") and made.marks(element).value == "(?:10)"
    assert len(made.remote_commands(het, het.hosts)) == 2 and made.memory_rules(het)
    assert made.calls == []


@settings(max_examples=25)
@given(NAMES)
def test_no_name_forges_a_row(name):
    jobs = slurm(row("1", "1", name=name), row("2", "2")).jobs_to_sweep("ada")
    assert [(one.job.id, one.job.name) for one in jobs] == [("1", name), ("2", "x")]
    rows = [("1", "RUN", "ada", 1, "n1", 5.0, name, 8), ("2", "SCHED", "ada", 1, "", 0, "x", "")]
    flux = manager(Flux, lambda argv: marked(argv, rows))
    assert listed(flux) == [("f2", "running", 8, 1), ("f3", "pending", None, 1)]


def test_slurm_may_hide_other_users_jobs(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert listed(slurm(private="jobs,usage")) == ["error"]
    assert listed(slurm(private="jobs"), "54321") == listed(slurm()) == []


def test_a_list_that_cannot_be_read_is_not_empty():
    assert manager(Slurm, lambda _: "7 main x ada R\n").jobs_to_sweep("ada") is None
    assert manager(Flux, lambda _: Output(1, "", "unknown key")).jobs_to_sweep("ada") is None
    for kind in (Slurm, Flux, Lsf, GridEngine, Pbs):
        with pytest.raises(SchedulerError, match="cannot connect"):
            manager(kind, lambda _: Output(1, "", "cannot connect")).jobs_to_sweep(None)


def test_pbs():
    def record(job_id, owner, state):
        fields = f"Job_Owner = {owner}@h", f"job_state = {state}", "exec_host = n1/0-7"
        lines = (f"Job Id: {job_id}", *fields, "Resource_List.nodes = 1:ppn=8")
        return "\n    ".join(lines) + "\n\n"

    plain = record("7.h", "ada", "R") + record("8[].h", "bob", "B")
    elements = record("8[1].h", "bob", "R") + record("8[2].h", "bob", "Q")
    made = manager(Pbs, lambda argv: plain + elements * ("-t" in argv))
    assert listed(made, "ada") == [("7.h", "running", 8, 1)]
    assert listed(made)[1:] == [("8[1].h", "running", 8, 1), ("8[2].h", "pending", 8, 1)]


def test_lsf():
    jobs = [("7", "RUN", "4*a:b:2b"), ("8", "PEND", ""), ("9", "RUN", "")]
    records = [{"JOBID": n, "STAT": s, "USER": "ada", "EXEC_HOST": h} for n, s, h in jobs]
    made = manager(Lsf, lambda _: json.dumps({"RECORDS": records}))
    assert listed(made) == [("7", "running", 6, 1), ("8", "pending", None, 1), "error"]
    assert made.calls[0].endswith("-u all")


def test_grid_engine():
    def entry(number, state, host, slots, tasks=""):
        fields = {
            "JB_job_number": number,
            "state": state,
            "queue_name": host,
            "slots": slots,
            "tasks": tasks,
        }
        return f"<job_list>{''.join(f'<{k}>{v}</{k}>' for k, v in fields.items())}</job_list>"

    each = "".join(entry(7, "r", f"q@{host}", 1) for host in "aab") + entry(8, "qw", "", 1, "2-6:2")
    whole = entry(7, "r", "q@a", 2)
    made = manager(
        GridEngine, lambda argv: f"<job_info>{each if '-g' in argv else whole}</job_info>"
    )
    assert listed(made) == [("7", "running", 2, 1), ("8.2-6:2", "pending", None, 3)]
    assert made.jobs_to_sweep(None)[0].job.hosts == ("a", "b")

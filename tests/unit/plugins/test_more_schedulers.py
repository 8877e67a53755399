"""LSF, Grid Engine and Flux through stand-in commands, and which of them is detected."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.errors import SchedulerError, UnknownJob, UsageError
from padbpy_plugins import flux, gridengine
from padbpy_plugins.gridengine import read_accounting, read_listing
from padbpy_plugins.lsf import Lsf, read_bjobs
from padbpy_plugins.pbs.manager import Pbs
from tests.support.standin import EXPECTED, StandIns, belongs, sample

LSF, GRID, FLUX = Lsf(Settings()), gridengine.GridEngine(Settings()), flux.Flux(Settings())
HEADER = "JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME\n"


@pytest.fixture
def commands(tmp_path, monkeypatch):
    for name in ("SGE_ROOT", "SGE_CELL", "FLUX_URI"):
        monkeypatch.delenv(name, raising=False)
    return StandIns(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    "entry", [e for e in EXPECTED if e["file"][:4] in ("lsf/", "sge/")], ids=lambda e: e["file"]
)
def test_samples(commands, entry):
    manager = LSF if entry["file"].startswith("lsf") else GRID
    commands.answer(entry["command"].split()[0], sample(entry["file"]))
    for one in (entry, *entry.get("other_jobs", ())):
        if "error" in one:
            with pytest.raises(UnknownJob):
                manager.job(one["job_id"])
            continue
        job = manager.job(one["job_id"])
        assert (job.id, job.scheduler_state, job.owner, list(job.hosts)) == tuple(
            one[key] for key in ("job_id", "state", "owner", "hosts")
        )


@pytest.mark.parametrize("manager", [LSF, GRID, FLUX], ids=lambda manager: manager.name)
def test_bad_ids_and_dead_servers(commands, manager):
    for command in ("bjobs", "qstat", "flux"):
        commands.answer(command, stderr="cannot connect\n", status=1)
    for job_id in ("", "-u", "7;id", "7 8", "7\n", "9" * 30):
        with pytest.raises(UnknownJob):
            manager.job(job_id)
    assert commands.calls == []
    for ask in (lambda: manager.job("7"), lambda: manager.running_jobs("ada")):
        with pytest.raises(SchedulerError, match="cannot connect"):
            ask()


def table_row(state, hosts, name):
    return f"7       ada     {state:5} short      login       {hosts:11} {name:10} Mar  4 09:20\n"


@pytest.mark.parametrize("old", [False, True], ids=["json", "openlava"])
def test_lsf_arrays(commands, old):
    elements = [(1, "DONE", "a"), (2, "RUN", "2*b:c:b"), (3, "PEND", "")]
    rows = [
        {"JOBID": "7", "JOBINDEX": str(index), "STAT": state, "USER": "ada", "EXEC_HOST": hosts}
        for index, state, hosts in elements
    ]
    commands.answer("bjobs", json.dumps({"RECORDS": rows}))
    if old:
        commands.answer(
            "bjobs", HEADER + "".join(table_row(s, h, f"x[{i}]") for i, s, h in elements)
        )
        commands.answer("bjobs", stderr="illegal option -- X\n", status=255, when="-X*")
    job = LSF.job("7[2]")
    assert (job.id, job.hosts, LSF.job("7[3]").state) == ("7[2]", ("b", "c"), "pending")
    assert LSF.running_jobs("ada") == ["7[2]"]
    with pytest.raises(UsageError, match="1 of its elements"):
        LSF.job("7")
    marks = LSF.marks(job)
    assert [v for v in ("7 2", "7 22", "17 2", "7 ") if belongs(marks, value=v)] == ["7 2"]
    assert belongs(marks, cgroup="/lsf/c1/job.7[2].5.6")
    assert not belongs(marks, cgroup="/lsf/c1/job.7[21].5.6")


@given(
    st.lists(st.sampled_from(["a", "4*b", "long-name.example.org"])), st.text("ab *;#", min_size=1)
)
def test_a_name_is_never_taken_for_a_host(hosts, name):
    (record,) = read_bjobs(HEADER + table_row("EXIT", ":".join(hosts), name))
    assert record.hosts == ":".join(hosts)


@given(
    st.sampled_from([e["file"] for e in EXPECTED if "lsf/" in e["file"] or "sge/" in e["file"]]),
    st.data(),
)
def test_damaged_output_raises_nothing(file, data):
    text = sample(file)
    cut = data.draw(st.integers(0, len(text)))
    for read in (read_bjobs, read_listing, read_accounting):
        read(text[:cut] + data.draw(st.text(max_size=5)) + text[cut + 3 :])


def listing(*rows):
    tags = ("state", "queue_name", "master", "tasks")
    jobs = "".join(
        "<job_list><JB_job_number>7</JB_job_number><JB_name>a&amp;\x01</JB_name>"
        + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, row))
        + "</job_list>"
        for row in rows
    )
    return f"<job_info><queue_info>{jobs}</queue_info><job_info/></job_info>"


def test_grid_engine_arrays_of_parallel_tasks(commands):
    rows = [("r", "q@a", "SLAVE", 1), ("r", "q@b", "MASTER", 1), ("S", "q@c", "MASTER", 3)]
    text = listing(*rows, ("hqw", "", "", "5-9:2,12"))
    commands.answer("qstat", text)
    assert GRID.job("7.1").hosts == ("b", "a")
    assert [GRID.job(f"7.{task}").state for task in (3, 7, 12)] == ["suspended", *["pending"] * 2]
    with pytest.raises(UnknownJob):
        GRID.job("7.6")
    with pytest.raises(UsageError, match="1 of its elements"):
        GRID.job("7")
    commands.answer("qstat", text[: text.rindex("<job_list>")])
    with pytest.raises(SchedulerError):
        GRID.job("7.1")


@given(st.integers(0, 2**64 - 1))
def test_flux_ids(number):
    short = flux.f58(number)
    spellings = (short, "ƒ" + short[1:], str(number), hex(number))
    assert {flux.decode(text) for text in spellings} == {number}


def test_a_flux_job(commands):
    commands.answer("flux", stderr="JobID 59 unknown\n")
    commands.answer("flux", "58|RUN|ada|3|n[1-3]|12.5|a|b\n", when="jobs*58")
    commands.answer("flux", "58 RUN\n60 CLEANUP\n", when="*--user=ada*")
    commands.answer("flux", "/ƒA\n", when="getattr*")
    job = FLUX.job("ƒ21")
    assert (job.hosts, job.name, job.elapsed_seconds) == (("n1", "n2", "n3"), "a|b", 12)
    assert FLUX.running_jobs("ada") == ["f21"]
    own = ["ƒ21 /ƒA/ƒ21", "f5 /fA/f21/f5", "ƒ21 "]
    others = ["ƒ21 /ƒB/ƒ21", "ƒ21 /ƒA/ƒ5/ƒ21", "ƒ211 /ƒA/ƒ211", "ƒ5 "]
    assert [v for v in own + others if belongs(FLUX.marks(job), value=v)] == own
    (command,) = FLUX.remote_commands(job, ["n3", "n1", "other"])
    assert command.hosts == ("n1", "n3") and "--rank=0,2" in command.argv
    with pytest.raises(UnknownJob):
        FLUX.job("59")


@pytest.mark.parametrize(
    ("content", "without_root", "with_root"),
    [
        (b"\x7fELF pbs_statjob", ["pbs"], ["pbs"]),
        (b"\x7fELF SGE_ROOT", [], ["gridengine"]),
        (b"#!/usr/bin/perl\nuse Slurm ':all';\n", [], []),
        (b'#!/bin/sh\nexec /site/qstat "$@"\n', ["pbs"], ["gridengine"]),
    ],
)
def test_the_three_qstats(commands, monkeypatch, content, without_root, with_root):
    (commands.folder / "qstat").write_bytes(content)
    (commands.folder / "qstat").chmod(0o755)
    for expected in (without_root, with_root):
        assert [one.name for one in (Pbs(Settings()), GRID) if one.detect()] == expected
        monkeypatch.setenv("SGE_ROOT", "/opt/sge")


def test_debians_grid_engine_counts_once_it_has_a_master(commands, monkeypatch, tmp_path):
    (tmp_path / "gridengine-wrapper").write_text("#!/bin/sh\nexport SGE_ROOT\n")
    (tmp_path / "gridengine-wrapper").chmod(0o755)
    (tmp_path / "qstat").symlink_to("gridengine-wrapper")
    (tmp_path / "defaults").write_text(f"SGE_ROOT={tmp_path}\n")
    monkeypatch.setattr(gridengine, "DEBIAN_DEFAULTS", tmp_path / "defaults")
    assert not GRID.detect() and not Pbs(Settings()).detect()
    (tmp_path / "default/common").mkdir(parents=True)
    (tmp_path / "default/common/act_qmaster").write_text("localhost\n")
    assert GRID.detect()

import gzip
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.errors import SchedulerError, UnknownJob
from padbpy.features.usage import finished
from padbpy.features.usage.finished import ask
from padbpy_plugins.pbs.manager import Pbs
from padbpy_plugins.pbs.qstat import seconds, size
from tests.support.standin import StandIns

GB = 1 << 30
PRO = """Job Id: 77.head
    Job_Name = tide
    Job_Owner = ada@login
    resources_used.cput = 04:00:00
    resources_used.mem = 2097152kb
    resources_used.walltime = 01:00:00
    job_state = F
    exec_host = n1/0*8
    exec_vnode = (n1:ncpus=8:mem=16gb)
    Output_Path = login:/home/out
    Resource_List.mem = 16gb
    Resource_List.select = 1:ncpus=8:mem=16gb:ngpus=1
    Resource_List.walltime = 24:00:00
    Variable_List = A=1
    resources_used.cput = 99:00:00
    Resource_List.mem = 1gb
    Exit_status = 0
"""
TORQUE = """Job Id: 77.head
    Job_Owner = ada@login
    resources_used.cput = 07:30:00
    resources_used.mem = 4gb
    resources_used.walltime = 01:00:00
    job_state = C
    exec_host = n1/0-3+n2/0-3
    Resource_List.nodes = 2:ppn=4
    Resource_List.pmem = 1gb
    Resource_List.walltime = 01:30:00
    exit_status = 0
"""
END = (
    "03/04/2019 11:20:05;E;{};user=ada group=chem jobname=mesh project=p start=1551694805 "
    "exec_host=n1/1+n1/0 Resource_List.mem=2gb end=1551698405 Exit_status={} "
    "resources_used.cput=5400 resources_used.mem=1gb resources_used.walltime=01:00:00\n"
)


@pytest.fixture
def qstat(tmp_path, monkeypatch):
    commands = StandIns(tmp_path, monkeypatch)
    commands.answer("qstat", stderr="qstat: Unknown Job Id 77.head\n", status=153)
    return commands


@pytest.fixture
def logs(tmp_path, qstat):
    for folder in ("server_logs", "server_priv/accounting"):
        (tmp_path / folder).mkdir(parents=True)
    return tmp_path / "server_logs"


def usage(job_id="77", logs=""):
    pbs = Pbs(Settings(pbs_log_dir=str(logs)))
    return ask(pbs, pbs.job(job_id))


def test_readers():
    sizes = {"812344kb": 812344 << 10, "2GB": 2 * GB, "10mw": 80 << 20, "7": 7, "x": None}
    assert {text: size(text) for text in sizes} == sizes
    durations = {"100:02:03": 360123, "5400": 5400, "01:02.5": 62, "--": None}
    assert {text: seconds(text) for text in durations} == durations


@given(st.text("0123456789:.-kgbw٣ "))
def test_readers_take_any_text(text):
    assert (size(text) or 0) >= 0 <= (seconds(text) or 0)


def test_the_history_of_pbs_pro(qstat):
    qstat.answer("qstat", stderr="qstat: 77.head Job has finished, use -x or -H\n", status=35)
    qstat.answer("qstat", PRO, when="-x*")
    keys = finished.keys(usage())
    assert (keys["cpu_efficiency"], keys["memory_efficiency"]) == (0.5, 0.125)
    flags = "-l select=1:ncpus=5:mem=2600mb:ngpus=1 -l walltime=01:30:00"
    assert keys["advice"][-1]["text"].endswith(flags)


def test_a_completed_job_of_torque(qstat):
    qstat.answer("qstat", TORQUE)
    assert finished.keys(usage()) == {
        "cpu_efficiency": 0.9375,
        "memory_efficiency": 0.5,
        "advice": [],
    }
    assert not any("-x" in call for call in qstat.calls)


@pytest.mark.parametrize(
    ("text", "status", "ending"),
    [
        (TORQUE, -10, "out_of_memory"),
        (TORQUE, -11, "out_of_time"),
        (PRO, -11, "failed"),
        (PRO, -27, "out_of_memory"),
        (PRO, -29, "out_of_time"),
        (PRO, 271, None),
        (PRO.replace("24:00:00", "00:59:30"), 271, "out_of_time"),
    ],
)
def test_endings(qstat, text, status, ending):
    qstat.answer("qstat", text.replace("status = 0", f"status = {status}"))
    assert usage().account.ending == ending


def test_a_job_deleted_in_the_queue(qstat):
    qstat.answer("qstat", "Job Id: 77.head\n    job_state = C\n    Resource_List.ncpus = 4\n")
    assert "never started" in "".join(finished.lines(usage()))


def test_a_forgotten_job_is_in_the_accounting_log(logs):
    ends = [END.format(f"{number}.head", number % 5) for number in (177, 77, 771)]
    folder = logs.parent / "server_priv/accounting"
    (folder / "20190304.gz").write_bytes(gzip.compress(b"\xff\0\n" + "".join(ends).encode()))
    (folder / "20190305.gz").write_bytes(b"not gzip")
    (folder / "20190306").write_text(END.format("77.head", 0)[:-4])
    (folder / "20190307").write_text(END.format("77.head", 0)[:90] + END.format("78.head", 0))
    seen = usage(logs=logs)
    assert (seen.job.id, seen.job.owner, seen.job.hosts) == ("77.head", "ada", ("n1",))
    assert (seen.account.exit_status, seen.account.ending) == (2, "failed")
    assert (finished.keys(seen)["cpu_efficiency"], finished.keys(seen)["memory_efficiency"]) == (
        0.75,
        0.5,
    )
    for other in ("7", "77.elsewhere"):
        with pytest.raises(UnknownJob):
            usage(other, logs)


def test_figures_that_are_not_credible_give_no_advice(logs):
    (logs / "20190831").write_text(
        "08/31/2019 10:26:46;0010;PBS_Server;Job;77.head;Exit_status=0 resources_used.cput=00:00:00"
        " resources_used.mem=0kb resources_used.walltime=21:01:22\n"
    )
    keys = finished.keys(usage(logs=logs))
    assert (keys["cpu_efficiency"], keys["memory_efficiency"]) == (None, None)
    assert [advice["kind"] for advice in keys["advice"]] == ["not_credible"]


def test_logs_that_were_not_named_get_only_a_glance(logs, monkeypatch):
    (logs.parent / "server_priv/accounting/20190304").write_text(END.format("77.head", 0))
    monkeypatch.setenv("PBS_HOME", str(logs.parent))
    monkeypatch.setattr("padbpy_plugins.pbs.usage.SEARCH_SECONDS", 60)
    assert usage().account.source == "the accounting log"
    monkeypatch.setattr("padbpy_plugins.pbs.usage.SEARCH_SECONDS", -1)
    with pytest.raises(UnknownJob):
        usage()


@pytest.mark.parametrize("installed", [True, False])
def test_the_logs_need_no_qstat(logs, qstat, monkeypatch, installed):
    qstat.answer("qstat", stderr="Connection refused\n", status=1)
    if not installed:
        monkeypatch.setenv("PATH", str(logs))
    folder = logs.parent / "server_priv/accounting"
    (folder / "20190304").write_text(END.format("77.head", 0))
    assert usage(logs=logs).account.cpu_seconds == 5400
    (folder / "20190305").write_text("03/05/2019 09:00:00;S;77.head;user=ada\n")
    with pytest.raises(SchedulerError, match="end of job 77 is not in"):
        usage(logs=logs)


def test_the_logs_need_neither_bz2_nor_lzma(logs):
    folder = logs.parent / "server_priv/accounting"
    (folder / "20190304").write_text(END.format("77.head", 0))
    (folder / "20190305.xz").write_bytes(b"\xfd7zXZ\0")
    code = f"""import sys
sys.modules.update(bz2=None, lzma=None)
from padbpy.rmgr import Settings
from padbpy_plugins.pbs.manager import Pbs
print(Pbs(Settings(pbs_log_dir={str(logs)!r})).job("77").owner)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "ada\n"

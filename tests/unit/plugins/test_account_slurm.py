"""What Slurm's other versions and rarer states give, which the test cluster cannot."""

import json
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.errors import SchedulerError
from padbpy.features.usage import finished
from padbpy.features.usage.finished import ask
from padbpy.rmgr import Output
from padbpy_plugins.slurm import account, job_list, records
from padbpy_plugins.slurm.manager import Slurm
from tests.support.standin import StandIns

MB, GB = 1 << 20, 1 << 30
JOB = {
    "JobID": "7",
    "JobIDRaw": "7",
    "State": "COMPLETED",
    "ExitCode": "0:0",
    "Start": "1600000000",
    "End": "1600003600",
    "Elapsed": "01:00:00",
    "Timelimit": "01:30:00",
    "NNodes": "2",
    "AllocCPUS": "8",
    "ReqCPUS": "8",
    "NodeList": "n[1-2]",
    "AllocTRES": "cpu=8,mem=16G,node=2",
}


def step(name="0", **fields):
    used = {"TotalCPU": "07:30:00", "MaxRSS": "1536M", "TRESUsageInTot": "cpu=07:30:00,mem=10G"}
    return {**JOB, "JobID": f"7.{name}", "NTasks": "8", **used, **fields}


class Recorded(Slurm):
    """Each table answers one query in turn, and the last answers the rest."""

    def __init__(self, *tables, lacks=(), refusal=None, ended=1600003600):
        super().__init__(Settings())
        self.tables, self.lacks, self.refusal, self.ended = list(tables), lacks, refusal, ended

    def run(self, *argv, environ=None):
        if argv[0] == "scontrol":
            end = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(self.ended))
            lines = (
                "JobId=7 JobName=x",
                "UserId=ada(1) GroupId=chem(2)",
                "JobState=FAILED ExitCode=2:0",
                f"RunTime=01:00:00 TimeLimit=01:30:00 EndTime={end}",
                "NodeList=n[1-2]",
                "NumNodes=2 NumCPUs=8 TRES=cpu=8,mem=16G",
            )
            return Output(0, "\n   ".join(lines), "")
        if self.refusal:
            return self.refusal
        fields = argv[argv.index("-o") + 1].split(",")
        if lacking := [field for field in fields if field in self.lacks]:
            return Output(1, "", f'sacct: error: Invalid field requested: "{lacking[0]}"\n')
        delimiter = re.search(r"--delimiter=(\S+)", " ".join(argv))[1]
        table = self.tables.pop(0) if len(self.tables) > 1 else self.tables[0]
        lines = (delimiter.join(row.get(field, "") for field in fields) + "\n" for row in table)
        return Output(0, "".join(lines), "")

    def usage(self):
        return ask(self, self.job("7"))


@pytest.fixture(autouse=True, scope="module")
def sacct_on_path(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        StandIns(tmp_path_factory.mktemp("bin"), patch).answer("sacct")
        yield


def advice(*table):
    return {one["kind"]: one["text"] for one in finished.keys(Recorded(table).usage())["advice"]}


@given(st.lists(st.tuples(st.text("|\n\r7 a"), st.text("|\n\r7 a")), max_size=4))
def test_no_text_can_forge_a_row(texts):
    table = [{"JobID": "7", "JobName": name, "Comment": comment} for name, comment in texts]
    assert Recorded(table).client.sacct(["JobName", "Comment"]) == table


@given(st.text("0123456789:-.KMGTn٣ "))
def test_readers_take_any_text(text):
    for read in (records.seconds, records.size, records.epoch):
        assert (read(text) or 0) >= 0


def test_readers():
    durations = {"1-02:03:04": 93784, "03:04.500": 184.5, "UNLIMITED": None, "": None}
    assert {text: records.exact_seconds(text) for text in durations} == durations
    sizes = {"1.50G": 1536 * MB, "12K": 12288, "100": 100, "16?": None}
    assert {text: records.size(text) for text in sizes} == sizes


@pytest.mark.parametrize(
    ("refusal", "said"),
    [
        (Output(1, "", "Slurm accounting storage is disabled\n"), "turned off"),
        (Output(0, "", "SLURM accounting storage is disabled\n"), "turned off"),
        (Output(1, "", "sacct: error: Problem talking to the database: refused\n"), "slurmdbd"),
        (Output(9, "", "odd\n"), "status 9"),
    ],
)
def test_without_sacct_scontrol_still_answers(refusal, said):
    slurm = Recorded(refusal=refusal)
    with pytest.raises(SchedulerError, match=said):
        slurm.client.sacct(["State"])
    seen = slurm.usage()
    assert said in seen.notes[0].text
    assert seen.missing
    assert (seen.account.exit_status, seen.account.cpus, seen.account.cpu_seconds) == (2, 8, None)


def test_efficiencies_are_those_of_seff():
    batch = step("batch", NTasks="1", TotalCPU="06:00.000", MaxRSS="5M", TRESUsageInTot="mem=5M")
    keys = finished.keys(Recorded([JOB, batch, step()]).usage())
    assert keys == {"cpu_efficiency": 0.95, "memory_efficiency": 0.625, "advice": []}


@pytest.mark.parametrize("asked", ["8Gn", "2048Mc", "16G", "16384"])
def test_old_versions(asked):
    slurm = Recorded([{**JOB, "ReqMem": asked}, step()], lacks=("TRESUsageInTot", "AllocTRES"))
    account = slurm.usage().account
    assert (account.memory_limit_bytes, account.peak_memory_bytes) == (16 * GB, 12 * GB)


def test_a_requeued_job_shows_its_last_run():
    first = [{**JOB, "State": "REQUEUED"}, step(TotalCPU="1-00:00:00")]
    account = Recorded([JOB, step(), *first, JOB, step()]).usage().account
    assert (account.runs, account.cpu_seconds) == (2, 27000)


def test_a_record_that_lags_is_waited_for(monkeypatch):
    monkeypatch.setattr(account.time, "sleep", lambda _: None)
    tables = [], [{**JOB, "State": "RUNNING"}], [JOB], [JOB, step(State="RUNNING")], [JOB, step()]
    assert Recorded(*tables, ended=time.time()).usage().account.cpu_seconds == 27000


@pytest.mark.parametrize(
    "table",
    [
        [],
        [{**JOB, "State": "RUNNING"}],
        [JOB, step(), step("1", State="RUNNING")],
        [{**JOB, "State": "RESIZING"}, JOB, step()],
        [JOB, step(TotalCPU="00:00:00", MaxRSS="", TRESUsageInTot="")],
    ],
)
def test_an_incomplete_record_gives_no_efficiency(table):
    seen = Recorded(table).usage()
    assert seen.missing
    assert finished.keys(seen) == {"cpu_efficiency": None, "memory_efficiency": None, "advice": []}


def test_too_much_of_everything():
    used = step(NTasks="2", TotalCPU="01:58:00", MaxRSS="1G", TRESUsageInTot="mem=1500M")
    found = advice({**JOB, "Timelimit": "2-00:00:00"}, used)
    assert [*found] == ["memory_unused", "time_unused", "idle_cores", "better_request"]
    flags = "--ntasks=2 --cpus-per-task=1 --mem=1300M --time=01:30:00"
    assert found["better_request"].endswith(flags)


def test_steps_side_by_side_keep_their_memory_and_cores():
    used = {"NTasks": "1", "NNodes": "1", "TotalCPU": "30:00.0", "TRESUsageInTot": ""}
    assert [*advice(JOB, *(step(number, **used) for number in range(5)))] == ["idle_cores"]


@pytest.mark.parametrize(
    ("job", "used", "kind", "flag"),
    [
        ({"State": "OUT_OF_MEMORY", "ExitCode": "0:125"}, {}, "out_of_memory", "--mem=16G"),
        ({}, {"State": "OUT_OF_MEMORY"}, "out_of_memory", "--mem=16G"),
        ({}, {"MaxRSS": "7800M"}, "memory_near_limit", "--mem=10G"),
        ({"State": "TIMEOUT", "Timelimit": "12:00:00"}, {}, "out_of_time", "--time=1-00:00:00"),
        ({"Timelimit": "01:02:00"}, {}, "time_near_limit", "--time=01:30:00"),
    ],
)
def test_too_little(job, used, kind, flag):
    found = advice({**JOB, **job}, step(**used))
    assert [*found] == [kind, "better_request"]
    assert found["better_request"].endswith(f": {flag}")


def test_a_job_that_was_cut_short_is_not_told_to_ask_for_less():
    used = step(TotalCPU="01:00.0", MaxRSS="1M", TRESUsageInTot="")
    seen = Recorded([{**JOB, "State": "CANCELLED by 5", "Timelimit": "9-00:00:00"}, used]).usage()
    assert (seen.account.state, seen.account.exit_status) == ("CANCELLED", None)
    assert [one["kind"] for one in finished.keys(seen)["advice"]] == ["idle_cores"]


def test_a_job_shorter_than_its_samples():
    used = step(TotalCPU="01:20.0", MaxRSS="1M", TRESUsageInTot="")
    assert [*advice({**JOB, "Elapsed": "00:00:10", "Timelimit": "10:00"}, used)] == ["short_job"]


def test_thousands_of_steps_fit_a_screen():
    steps = [step(number) for number in range(3000)] + [step(3000, State="FAILED")]
    seen = Recorded([JOB, *steps]).usage()
    lines = list(finished.lines(seen))
    assert len(lines) < 24
    assert any(line.startswith("7.3000") for line in lines)
    json.dumps(finished.keys(seen))


LOOK = {"JobName": "padbpy", "NTasks": "1", "TotalCPU": "10:00.0", "MaxRSS": "9M"}
SCRIPT = step("batch", NTasks="1", TotalCPU="00:00.026", MaxRSS="208K", TRESUsageInTot="mem=208K")
UNSAMPLED = {"MaxRSS": "0", "TRESUsageInTot": "mem=0"}


def everywhere(*table):
    """--usage, then the resources of --trace and the row of --jobs."""
    slurm = Recorded(table)
    (listed,) = job_list._past(slurm.client, "ada", 86400)
    return slurm.usage(), slurm.history("7").resources, listed


@pytest.mark.parametrize(
    ("used", "said"),
    [
        ({"TRESUsageInTot": "mem=1536M"}, "only some tasks of step 7.0"),
        ({"TRESUsageInTot": "mem=5G", "TRESUsageInMin": "mem=0"}, "only some tasks of step 7.0"),
        ({**UNSAMPLED, "TotalCPU": "00:00.160"}, "step 7.0 was never sampled"),
        ({**UNSAMPLED, "State": "OUT_OF_MEMORY"}, "running out"),
        ({"State": "OUT_OF_MEMORY"}, "running out"),
    ],
)
def test_part_of_the_memory_is_not_the_peak(used, said):
    seen, traced, listed = everywhere(JOB, SCRIPT, step(**used), step(1, **LOOK, TRESUsageInTot=""))
    assert [one.peak_memory_bytes for one in (seen.account, traced, listed)] == [None] * 3
    keys = finished.keys(seen)
    assert keys["memory_efficiency"] is None
    assert not [one for one in keys["advice"] if one["kind"].startswith("memory_")]
    assert re.search(f"Memory: +unknown .*{said}", "\n".join(finished.lines(seen)))


def test_padbpy_s_steps_are_left_out():
    look = step(0, **LOOK, TRESUsageInTot="mem=9M", State="OUT_OF_MEMORY")
    seen, traced, listed = everywhere({**JOB, "TotalCPU": "10:00.026"}, SCRIPT, look)
    assert {one.peak_memory_bytes for one in (seen.account, traced, listed)} == {208 << 10}
    assert seen.account.cpu_seconds == traced.cpu_seconds == 0.026
    assert "out_of_memory" not in str(finished.keys(seen))


def test_a_trifling_step_does_not_hide_the_peak():
    trifle = step(1, **UNSAMPLED, TotalCPU="00:00.020")
    seen = Recorded([JOB, step(), trifle, step("extern", **UNSAMPLED)]).usage()
    assert finished.keys(seen)["memory_efficiency"] == 0.625


def test_a_step_s_id_is_not_ignored():
    seen = Recorded([JOB, step()]).usage()
    assert "step 7.0 alone: COMPLETED" in finished.with_step(seen, "0").notes[0].text
    assert "no step 4" in finished.with_step(seen, "4").notes[0].text

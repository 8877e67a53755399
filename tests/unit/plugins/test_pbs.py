import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.errors import SchedulerError, UnknownJob
from padbpy.rmgr import Job, Output
from padbpy_plugins.pbs.manager import Pbs
from tests.support.standin import EXPECTED, StandIns, belongs, sample

FULL = [e for e in EXPECTED if e["command"].startswith("qstat -f") and "error" not in e]


@pytest.fixture
def commands(tmp_path, monkeypatch):
    return StandIns(tmp_path, monkeypatch)


@pytest.fixture
def pbs(commands):
    return Pbs(Settings())


class Recorded(Pbs):
    """For property tests, which would otherwise start hundreds of processes."""

    def __init__(self, text):
        super().__init__(Settings())
        self.text = text

    def run(self, *argv):
        return Output(0, self.text, "")


def record(job_id="77.head", state="R", owner="ada", hosts="exec_host = n2/0+n1/0", **text):
    lines = [
        f"Job Id: {job_id}",
        f"Job_Name = {text.get('name', 'ring')}",
        f"Job_Owner = {owner}@login",
        "resources_used.walltime = 100:02:03",
        f"job_state = {state}",
        f"Error_Path = login:/home/{text.get('path', 'err')}",
        hosts,
        "Output_Path = login:/home/out",
        f"Variable_List = A={text.get('variable', '1')}",
        "egroup = chem",
    ]
    return "\n    ".join(filter(None, lines)) + "\n\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("entry", FULL, ids=lambda entry: entry["file"])
def test_samples(pbs, commands, entry, ending):
    commands.answer("qstat", sample(entry["file"]).replace("\n", ending))
    job = pbs.job(entry["job_id"])
    assert (job.id, job.scheduler_state, job.owner, job.group, list(job.hosts)) == tuple(
        entry[key] for key in ("job_id", "state", "owner", "group", "hosts")
    )
    assert commands.calls == [f"qstat -f {entry['job_id']}"]


def test_a_job_among_others(pbs, commands):
    commands.answer("qstat", record("177.head", owner="bob") + record() + record("77[1].head"))
    hosts = ("n2", "n1")
    assert pbs.job("77") == Job(
        "77.head", "pbs", "running", "ada", hosts, "ring", "chem", "R", 360123
    )
    with pytest.raises(UnknownJob):
        pbs.job("7")


@pytest.mark.parametrize(
    ("letters", "state", "hosts"),
    [
        ("QHWT", "pending", ()),
        ("SU", "suspended", ("n2", "n1")),
        ("ECFX", "finished", ("n2", "n1")),
    ],
)
def test_states(letters, state, hosts):
    for letter in letters:
        job = Recorded(record(state=letter)).job("77")
        assert (job.state, job.hosts) == (state, hosts)


@pytest.mark.parametrize(
    "line",
    [
        "exec_host = v[5-6]/cpus=0-7/mems=0-1",
        "exechost = v[5-6]/cpus=0-7/mems=0-1",
        "exec_vnode = (v5[0]:ncpus=1+v5[1]:ncpus=1)+(v6:ncpus=2)",
        "exec_vnode = (vnode:ncpus=1)\n    exec_host = v5/0+v6/0",
    ],
)
def test_where_hosts_come_from(line):
    assert Recorded(record(hosts=line)).job("77").hosts == ("v5", "v6")


def test_an_unknown_job(pbs, commands):
    commands.answer("qstat", stderr=sample("torque/unknown-job.txt"), status=153)
    with pytest.raises(UnknownJob, match=r"31\.head"):
        pbs.job("31.head.example.org")


def test_a_finished_job_comes_from_history(pbs, commands):
    commands.answer("qstat", stderr=sample("pbspro/finished-job.txt"), status=35)
    assert pbs.job("5503") == Job("5503.pbs1", "pbs", "finished", None, ())
    commands.answer("qstat", record("5503.pbs1", "F"), when="-x*")
    job = pbs.job("5503")
    assert (job.state, job.owner, job.hosts) == ("finished", "ada", ("n2", "n1"))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"stderr": "qstat: cannot connect to server head\n", "status": 1}, "cannot connect"),
        ({"stdout": "<html>\n"}, "printed no job record"),
        ({"stdout": "Job Id: 77.head\n"}, "no job_state"),
        ({"stdout": record(state="Z")}, "unfamiliar state 'Z'"),
        ({"stdout": record(hosts="exec_host = n1/0+")}, "exec_host of job 77.head"),
        ({"stdout": record(hosts="exec_host = -oProxyCommand=x/0")}, "not a host name"),
    ],
)
def test_scheduler_faults(pbs, commands, answer, message):
    commands.answer("qstat", **answer)
    with pytest.raises(SchedulerError, match=message):
        pbs.job("77")


@pytest.mark.parametrize(
    "job_id", ["", "-B", "batch", "77;id", "77 78", "77\n", "77.$(id)", "@head"]
)
def test_a_malformed_id_reaches_no_command(pbs, commands, job_id):
    commands.answer("qstat", record())
    with pytest.raises(UnknownJob):
        pbs.job(job_id)
    assert commands.calls == []


def test_another_server(commands):
    commands.answer("qstat", record())
    pbs = Pbs(Settings(pbs_server="far"))
    assert {pbs.job(asked).id for asked in ("77", "77.head", "77.head@near")} == {"77.head"}
    assert pbs.running_jobs("ada") == ["77.head"]
    asked = ["77.far", "77.head@far", "77.head@near", "@far"]
    assert commands.calls == [f"qstat -f {argument}" for argument in asked]


def test_running_jobs_include_array_elements(pbs, commands):
    plain = record() + record("78.head", "Q") + record("79.head", owner="adam")
    commands.answer("qstat", plain + record("80[].head", "B"))
    elements = record("80[].head") + record("80[1].head") + record("80[2].head", "X")
    commands.answer("qstat", plain + elements, when="*-t")
    assert pbs.running_jobs("ada") == ["77.head", "80[1].head"]


def test_an_imitated_job_is_not_listed(pbs, commands):
    commands.answer("qstat", record(variable="x\n\n" + record("666.head") + "y"))
    assert pbs.running_jobs("ada") == ["77.head"]


def test_a_job_that_never_ran_has_no_hosts():
    text = record(state="C", hosts="", variable="x\n    exec_host = evil/0")
    assert Recorded(text).job("77").hosts == ()


LINES = ["Job Id: 77.head", "Job Id: 8.head", "", "text", "\tfolded", "    job_state = C"]
LINES += ["    Job_Owner = eve@x", "    exec_host = evil/0", "    exec_vnode = (evil)"]
HOSTILE = st.lists(st.sampled_from(LINES)).map(lambda lines: "\n".join(["x", *lines]))


@given(HOSTILE, HOSTILE, HOSTILE)
def test_names_paths_and_variables_change_nothing(name, path, variable):
    job = Recorded(record(name=name, path=path, variable=variable)).job("77")
    assert (job.id, job.state, job.owner, job.hosts) == ("77.head", "running", "ada", ("n2", "n1"))


@given(st.lists(st.integers(0, 999), min_size=1, unique=True), st.integers(12, 79))
def test_folding_anywhere(numbers, width):
    line = "exec_host = " + "+".join(f"n{number}/0-3,8" for number in numbers)
    folded = "\n\t".join(line[start : start + width] for start in range(0, len(line), width))
    assert Recorded(record(hosts=folded)).job("77").hosts == tuple(f"n{n}" for n in numbers)


@pytest.mark.parametrize(
    ("job_id", "same", "others"),
    [
        (
            "77.head",
            ["77", "77.head", "77.HEAD", "77.head.example.org"],
            ["177.head", "770", "77[1].head", "77-1.head", "77.otherserver", "77.head2", "77xhead"],
        ),
        ("77.head.example.org", ["77", "77.head"], ["77.head.elsewhere.org", "77.other"]),
        ("77", ["77", "77.head.example.org"], ["177", "771.head", "77[1]"]),
        ("77[1].head", ["77[1]", "77[1].head"], ["771.head", "77.head", "77[11].head"]),
    ],
)
def test_marks(pbs, job_id, same, others):
    marks = pbs.marks(Job(job_id, "pbs", "running", "ada", ()))
    assert marks.variable == "PBS_JOBID"
    assert [value for value in same + others if belongs(marks, value=value)] == same
    for path in ("/torque/{}", "/torque/{}/R0.t0", "/pbs_jobs.service/jobid/{}", "/pbspro/{}"):
        assert [v for v in same + others if belongs(marks, cgroup=path.format(v))] == same


def test_detection(pbs, commands, monkeypatch):
    monkeypatch.delenv("SGE_ROOT", raising=False)
    assert not pbs.detect()
    commands.answer("qstat")
    assert pbs.detect()
    monkeypatch.setenv("SGE_ROOT", "/opt/sge")
    assert not pbs.detect()

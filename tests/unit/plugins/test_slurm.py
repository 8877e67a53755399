import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.errors import SchedulerError, UnknownJob, UsageError
from padbpy_plugins.slurm import client
from padbpy_plugins.slurm.manager import Slurm
from padbpy_plugins.slurm.records import read_scontrol
from tests.support.standin import EXPECTED, StandIns, belongs, sample

SCONTROL = [entry for entry in EXPECTED if entry["command"].startswith("scontrol")]
INVALID = "slurm_load_jobs error: Invalid job id specified\n"


@pytest.fixture
def commands(tmp_path, monkeypatch):
    return StandIns(tmp_path, monkeypatch)


@pytest.fixture
def slurm(commands):
    return Slurm(Settings())


def record(ids="7", name="ring", state="RUNNING", nodes="c[1-2]", comment="none", gap="\n   "):
    lines = [
        f"JobId={ids} JobName={name}",
        "UserId=ada(4101) GroupId=domain users(520) MCS_label=N/A",
        f"JobState={state} Reason=None",
        "RunTime=1-02:03:04 TimeLimit=UNLIMITED",
        "ReqNodeList=r1 ExcNodeList=x1",
        f"NodeList={nodes} SchedNodeList=s1",
        f"Comment={comment}",
    ]
    return gap.join(lines) + "\n\n"


@pytest.mark.parametrize("entry", SCONTROL, ids=lambda entry: entry["file"])
def test_samples(slurm, commands, entry):
    commands.answer("scontrol", sample(entry["file"]))
    job = slurm.job(entry["job_id"])
    assert (job.id, job.scheduler_state, job.owner, job.group, list(job.hosts)) == tuple(
        entry[key] for key in ("job_id", "state", "owner", "group", "hosts")
    )
    assert commands.calls == [f"scontrol show job {entry['job_id']}"]


@pytest.mark.parametrize(
    ("word", "state", "hosts", "elapsed"),
    [
        ("RUNNING", "running", ("c1", "c2"), 93784),
        ("STOPPED", "suspended", ("c1", "c2"), 93784),
        ("COMPLETING", "finished", ("c1", "c2"), 93784),
        ("OUT_OF_MEMORY", "finished", ("c1", "c2"), 93784),
        ("CONFIGURING", "pending", (), None),
        ("REQUEUE_HOLD", "pending", (), None),
    ],
)
def test_states(slurm, commands, word, state, hosts, elapsed):
    commands.answer("scontrol", record(state=word))
    job = slurm.job("7")
    assert (job.state, job.hosts, job.elapsed_seconds) == (state, hosts, elapsed)
    assert (job.name, job.group) == ("ring", "domain users")


@pytest.mark.parametrize("word", ["Het", "Pack"])
@pytest.mark.parametrize(
    ("asked", "job_id", "hosts"),
    [
        ("7310.batch", "7310", ("g001", "c07", "c08")),
        ("7310+0", "7310+0", ("g001",)),
        ("7310+1.0", "7310+1", ("c07", "c08")),
        ("7311", "7310+1", ("c07", "c08")),
    ],
)
def test_heterogeneous_jobs(slurm, commands, word, asked, job_id, hosts):
    commands.answer("scontrol", sample("slurm/het-job.txt").replace("Het", word))
    job = slurm.job(asked)
    assert (job.id, job.hosts, job.name) == (job_id, hosts, "coupled")


def test_arrays(slurm, commands):
    commands.answer("scontrol", sample("slurm/real-array.txt"))
    assert slurm.job("7").id == "4_1"
    with pytest.raises(UsageError, match="is an array") as caught:
        slurm.job("4")
    assert caught.value.remedy == "name one, as in 4_1"
    last = slurm.job("4_2")
    assert "--jobid=4" in slurm.remote_commands(last, last.hosts)[0].argv
    assert not belongs(slurm.marks(slurm.job("4_1")), value="4")


def test_a_partly_started_array_lists_its_indices_by_state(slurm, commands):
    tasks = {"12-99:3%2": "PENDING", "0": "FAILED", "10": "RUNNING", "9": "RUNNING", "2": "RUNNING"}
    records = (
        record(f"{raw} ArrayJobId=7 ArrayTaskId={task}", state=state)
        for raw, (task, state) in enumerate(tasks.items(), 7)
    )
    commands.answer("scontrol", "\n".join(records))
    with pytest.raises(UsageError) as caught:
        slurm.job("7")
    assert caught.value.message == "job 7 is an array: running 2,9-10; pending 12-99:3; failed 0"
    assert caught.value.remedy == "name one, as in 7_2"


def test_an_array_that_has_not_started(slurm, commands):
    ids = "7 ArrayJobId=7 ArrayTaskId=1-5%2 ArrayTaskThrottle=2"
    commands.answer("scontrol", record(ids, state="PENDING", nodes="(null)"))
    assert [(job.id, job.state) for job in map(slurm.job, ["7", "7_3"])] == [
        ("7", "pending"),
        ("7_3", "pending"),
    ]


@pytest.mark.parametrize("job_id", ["", "0", "-o", "7;id", "7,8", "7\n", "77.head", "7_", "\u0667"])
def test_a_malformed_id_reaches_no_command(slurm, commands, job_id):
    commands.answer("scontrol", record())
    with pytest.raises(UnknownJob):
        slurm.job(job_id)
    assert commands.calls == []


def test_a_forgotten_job_comes_from_accounting(slurm, commands):
    commands.answer("scontrol", stderr=INVALID, status=1)
    with pytest.raises(UnknownJob):
        slurm.job("7")
    commands.answer("sacct", stderr="Slurm accounting storage is disabled\n", status=1)
    with pytest.raises(UnknownJob):
        slurm.job("7")
    commands.answer("sacct", "7|7|CANCELLED by 4101|ada|fluids|c[1-2]|00:01:05\n")
    job = slurm.job("7")
    assert (job.state, job.owner, job.hosts) == ("finished", "ada", ("c1", "c2"))
    assert job.elapsed_seconds == 65


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"stderr": "Unable to contact slurm controller\n", "status": 1}, "Unable to contact"),
        ({"stdout": "<html>\n"}, "printed no job record"),
        ({"stdout": record()[:40]}, "printed no job record"),
        ({"stdout": record(nodes="c[1-")}, "brackets"),
        ({"stdout": record(nodes="-oProxyCommand=x")}, "host list"),
        ({"stdout": record(state="DREAMING")}, "DREAMING"),
    ],
)
def test_scheduler_faults(slurm, commands, answer, message):
    commands.answer("scontrol", **answer)
    with pytest.raises(SchedulerError, match=message):
        slurm.job("7")


def test_squeue_settles_a_perfect_imitation(slurm, commands):
    commands.answer("scontrol", record(name=record(state="FAILED", nodes="evil")))
    commands.answer("squeue", "CLUSTER: west\n7|7|RUNNING|ada|fluids|c[1-2]|1:05\n")
    job = slurm.job("7")
    assert (job.state, job.hosts, job.elapsed_seconds) == ("running", ("c1", "c2"), 65)


def test_squeue_exposes_an_imitated_component(slurm, commands):
    imitation = "\n" + record("9 HetJobId=7 HetJobOffset=1", nodes="evil")
    commands.answer("scontrol", record("7 HetJobId=7 HetJobOffset=0", comment=imitation))
    commands.answer("squeue", "7+0|7|RUNNING|ada|fluids|c[1-2]|1:05\n")
    assert slurm.job("7").hosts == ("c1", "c2")


PIECES = ["UserId=eve(1) GroupId=eve(1)", "JobState=FAILED", "NodeList=evil", "JobId=8 JobName=x"]
GAPS = st.sampled_from([" ", "\n", "\n   ", "\n\n", "\r"])
HOSTILE = st.lists(st.tuples(GAPS, st.sampled_from([*PIECES, "Comment=x", "RunTime=00:00"]))).map(
    lambda pairs: "x" + "".join(gap + piece for gap, piece in pairs)
)


@given(HOSTILE, HOSTILE, st.sampled_from(["\n   ", " "]))
def test_names_and_comments_change_nothing(name, comment, gap):
    [found] = read_scontrol(record(name=name, comment=comment, gap=gap))
    assert (found.id, found.state, found.owner, found.nodes) == ("7", "RUNNING", "ada", "c[1-2]")
    assert (found.name, found.elapsed) == (name, 93784)


@given(st.integers(0, 700), st.text(max_size=20))
def test_damaged_text_raises_nothing(cut, noise):
    text = sample("slurm/het-job.txt")
    assert len(read_scontrol(text[:cut] + noise + text[cut + 5 :])) in (0, 1, 2)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("5+0|RUNNING\n5+1|RUNNING\n9_2|RUNNING\n9_[3-4]|PENDING\n12|PENDING\n", ["5", "9_2"]),
        (sample("slurm/squeue-het.txt"), ["7330"]),
        (sample("slurm/squeue-cluster-banner.txt"), ["7340"]),
        ("", []),
    ],
)
def test_running_jobs(slurm, commands, monkeypatch, text, ids):
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    commands.answer("squeue", text)
    assert slurm.running_jobs("ada") == ids
    assert "SQUEUE_PARTITION" not in commands.last_environment


def test_bad_users(slurm, commands):
    commands.answer("squeue", stderr="squeue: error: Invalid user: nosuch\n")
    for user in ("--all", "ada,bob", "", "nosuch"):
        with pytest.raises(UsageError):
            slurm.running_jobs(user)
    assert len(commands.calls) == 1


@pytest.mark.parametrize(
    ("cgroup", "inside"),
    [
        ("/slurm/uid_4101/job_7324/step_0/task_1", True),
        ("/slurm_c11/uid_4101/job_7324", True),
        ("/system.slice/slurmstepd.scope/job_7324/step_batch/user/task_0", True),
        ("/system.slice/c11_slurmstepd.scope/job_7324/step_0", True),
        ("/system.slice/slurmstepd.scope/s8FJ2M4T6W1R00/step_0", True),
        ("/slurm/uid_4101/job_73245/step_0", False),
        ("/slurm/uid_4101/job_7320/step_0", False),
        ("/slurm/uid_7324/job_1", False),
    ],
)
def test_cgroups(slurm, commands, cgroup, inside):
    commands.answer("scontrol", sample("slurm/array-element.txt"))
    assert belongs(slurm.marks(slurm.job("7320_4")), cgroup=cgroup) == inside


def test_a_component_carries_the_first_ones_number(slurm, commands):
    commands.answer("scontrol", sample("slurm/het-job.txt"))
    marks = slurm.marks(slurm.job("7310+1"))
    values = ["7310", "7311", "731", "73110"]
    assert marks.variable == "SLURM_JOB_ID"
    assert [value for value in values if belongs(marks, value=value)] == ["7310", "7311"]


def test_one_srun_for_each_component(slurm, commands, monkeypatch):
    for name in ("SLURM_NTASKS", "SRUN_CPUS_PER_TASK", "SLURM_CONF", "SLURM_JWT"):
        monkeypatch.setenv(name, "9")
    commands.answer("scontrol", sample("slurm/het-job.txt"))
    first, second = slurm.remote_commands(slurm.job("7310"), ["c08", "elsewhere", "g001"])
    assert (first.hosts, second.hosts) == (("g001",), ("c08",))
    assert {"--jobid=7310", "--het-group=1", "--nodelist=c08", "--ntasks=1"} < set(second.argv)
    assert {name for name in second.environ if name.startswith(("SLURM", "SRUN"))} == {
        "SLURM_CONF",
        "SLURM_JWT",
    }


def test_detection(slurm, commands, monkeypatch, tmp_path):
    monkeypatch.setattr(client, "SIGNS", (str(tmp_path / "slurm.conf"),))
    monkeypatch.delenv("SLURM_CONF", raising=False)
    monkeypatch.delenv("SLURM_CONF_SERVER", raising=False)
    assert not slurm.detect()
    commands.answer("scontrol")
    assert slurm.detect()
    monkeypatch.setattr(client, "_PACKAGED", (str(tmp_path.resolve()),))
    assert not slurm.detect()
    (tmp_path / "slurm.conf").touch()
    assert slurm.detect()
    assert commands.calls == []

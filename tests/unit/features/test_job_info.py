import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.features.jobs import info
from padbpy.features.jobs.info import ask
from padbpy.model.details import Details
from padbpy.protocol import codec
from padbpy_plugins.pbs import details
from padbpy_plugins.pbs.details import waiting
from padbpy_plugins.pbs.manager import Pbs
from padbpy_plugins.pbs.qstat import PbsJob
from padbpy_plugins.slurm import queueing
from padbpy_plugins.slurm.details import Fields
from padbpy_plugins.slurm.manager import Slurm
from tests.support.standin import StandIns, sample


@pytest.fixture
def commands(tmp_path, monkeypatch):
    return StandIns(tmp_path, monkeypatch)


def seen(commands, text, job_id):
    slurm = text.startswith("JobId")
    commands.answer("scontrol" if slurm else "qstat", text)
    manager = (Slurm if slurm else Pbs)(Settings())
    snapshot = ask(manager, manager.job(job_id))
    assert codec.unpack(Details, codec.pack(snapshot.details)) == snapshot.details
    return snapshot


def shown(snapshot):
    return " ".join(" ".join(info.lines(snapshot)).split())


def qstat(state, *lines):
    start = ["Job Id: 77.head", "Job_Owner = ada@login", f"job_state = {state}", "queue = long"]
    return "\n    ".join([*start, *lines]) + "\n"


@pytest.mark.parametrize(
    ("file", "job_id", "said"),
    [
        ("slurm/detail-2010.txt", "7301", "c5 CPU ids 2-5 c6 CPU ids 0-4"),
        ("slurm/detail-grouped-threads.txt", "7302", "eos[2004,2010-2011] CPU ids 0-127, 120 GB"),
        ("slurm/oneliner-detail.txt", "7305", "launch ./model The scheduler drops quotes"),
        ("slurm/oneliner-detail.txt", "7305", "Folder: /data/ada Hosts"),
        ("slurm/oneliner-detail.txt", "7305", "cn3-120-[01,07-08] CPU ids 0-7"),
        ("slurm/equals-in-path.txt", "7303", "Folder: /scratch/ada/runs_T=300 Hosts"),
        ("slurm/het-job.txt", "7310", "g001,c[07-08] (3)"),
        ("slurm/qstat-wrapper.txt", "7350", "Queue: main"),
        ("torque/f-folded-ranges.txt", "81201", "9 nodes, 216 CPUs"),
        ("torque/f-raw-newlines.txt", "81202", "signal 15"),
        ("torque/f-held-no-hosts.txt", "81203", "Asks for: 2 nodes, 16 CPUs"),
        ("pbspro/f-vnode-folded.txt", "5501", "d[311-314] 32 CPUs"),
        ("pbspro/f-array-parent.txt", "5504[]", "running (B)"),
    ],
)
def test_samples(commands, file, job_id, said):
    assert said in shown(seen(commands, sample(file), job_id))


def test_five_thousand_nodes_fit_a_screen(commands):
    head = sample("slurm/detail-2010.txt").split("     Nodes=")[0].replace("[5-6]", "[1-5000]")
    nodes = "".join(f"     Nodes=c{n} CPU_IDs={n % 64} Mem=9\n" for n in range(1, 5001))
    snapshot = seen(commands, head + nodes, "7301")
    assert len(snapshot.details.placement) == 64
    lines = list(info.lines(snapshot))
    assert len(lines) < 24 and max(map(len, lines)) < 120


def test_a_comment_cannot_imitate_a_field():
    fields = Fields(
        "\n   TimeLimit=01:00\n   WorkDir=/a b=c\n   TresPerNode=gres:gpu\n   Comment=x"
        "\n   TimeLimit=09:00\n     Nodes=c1 CPU_IDs=7 Mem=1"
    )
    assert (fields.word("TimeLimit"), fields.text("WorkDir")) == ("01:00", "/a b=c")
    assert fields.placement({"c1"}, None) is None
    assert Fields("\n   WorkDir=/a\n   Comment=\n   WorkDir=/b").text("WorkDir") is None


def test_the_job_is_shown_without_its_details(commands):
    commands.answer("scontrol", sample("slurm/equals-in-path.txt"))
    commands.answer("scontrol", stderr="timed out", status=1, when="-d*")
    slurm = Slurm(Settings())
    snapshot = ask(slurm, slurm.job("7303"))
    assert "g014" in shown(snapshot) and "Note:" in shown(snapshot) and not snapshot.missing


@pytest.mark.parametrize(
    ("reason", "dependency", "said"),
    [
        ("QOSMaxJobsPerUserLimit", None, "QOS's limit on running jobs per user"),
        ("AssocGrpCPUMinutesLimit", None, "the account's budget of time on CPUs"),
        ("AssocMaxWallDurationPerJobLimit", None, "over the account's limit on wall time per job"),
        ("MaxGRESRunMinsPerAccount", None, "generic resources times the minutes left"),
        ("QOSMinCpuNotSatisfied", None, "minimum of CPUs"),
        ("ReqNodeNotAvail,_UnavailableNodes:c[1-2]", None, "down, drained or reserved"),
        ("ReqNodeNotAvail, Reserved for maintenance", None, "reservation for maintenance"),
        ("launch_failed_requeued_held", None, "held, after a failed launch"),
        ("Dependency", "afterok:7:8", "job 7 to succeed and job 8 to succeed"),
        ("Dependency", "after:7+5(unfulfilled)?afterany:8_*(unfulfilled)", "or all of array 8"),
        ("Dependency", "singleton(unfulfilled)", "of the same name"),
        ("DependencyNeverSatisfied", "afterok:6(unfulfilled),afterok:7(failed)", "needs job 7"),
        ("SomethingNew", None, "Slurm says: SomethingNew"),
    ],
)
def test_slurm_reasons(reason, dependency, said):
    assert said in queueing.waiting("9", "PENDING", reason, dependency, 5).explanation


@pytest.mark.parametrize(
    ("config", "level", "algorithm"),
    [
        ("SLURM_VERSION = 23.02.1", "", "fair_tree"),
        ("SLURM_VERSION = 17.11.2", "", "classic"),
        ("SLURM_VERSION = 23.02.1\nPriorityFlags = NO_FAIR_TREE", "0.000000", "classic"),
        ("", "inf", "fair_tree"),
        ("", "", None),
    ],
)
def test_the_algorithm(commands, config, level, algorithm):
    commands.answer("scontrol", config)
    commands.answer("sshare", f"Account|User|FairShare|LevelFS\n  geo|ada|0.25|{level}\n")
    (share,) = queueing.shares(Slurm(Settings()).client, "ada").found
    assert (share.account, share.factor, share.algorithm) == ("geo", 0.25, algorithm)


@pytest.mark.parametrize(
    ("state", "lines", "said"),
    [
        ("H", ["Hold_Types = u"], "Release it with `qrls 77.head`"),
        ("H", ["Hold_Types = us"], "Only an administrator can release it, with `qrls -h su"),
        ("H", ["depend = afterok:7.head@head", "Hold_Types = s"], "for job 7.head to succeed"),
        ("Q", ["comment = Not Running: Insufficient amount of resource: ncpus"], "are not free"),
        ("Q", ["comment = Can Never Run: Insufficient amount of resource: mem"], "can ever meet"),
        ("Q", ["comment = Can Never Run: Insufficient amount of resource: mem"], "Start: never"),
        ("Q", [], "fair share is not available"),
        ("W", ["Execution_Time = Fri Jan  2 03:04:05 2099"], "Start: 2099-01-02 03:04"),
        ("Q", [f"estimated.start_time = {time.ctime(1e9)}"], "gives no estimate"),
        ("R", ["exec_host = n1/1+n1/0+n2/0-1+n3/2,5"], "n[1-2] slots 0-1 n3 slots 2,5"),
        ("R", ["exec_host = v[5-6]/cpus=0-7/mems=0-1"], "v[5-6] CPU ids 0-7"),
        ("R", ["Resource_List.walltime = 02:00:00", "Walltime.Remaining = 600"], "10m00s left"),
    ],
)
def test_pbs(commands, state, lines, said):
    assert said in shown(seen(commands, qstat(state, *lines), "77"))


@pytest.mark.parametrize(
    ("reason", "said"),
    [
        ("PartitionTimeLimit", "short has MaxTime=00:10:00 (PartitionTimeLimit)"),
        ("PartitionTimeLimit", "Shorten it with `scontrol update JobId=7 TimeLimit=00:10:00`"),
        ("PartitionNodeLimit", "short has MaxNodes=2, TotalNodes=4"),
        ("MaxMemPerLimit", "short has MaxMemPerCPU=500M"),
        ("DependencyNeverSatisfied", "Start: never"),
        ("JobHeldUser", "is an array, and this is true of each of its elements 1-5, of which 2"),
    ],
)
def test_a_waiting_slurm_job(commands, reason, said):
    commands.answer(
        "scontrol",
        (
            "JobId=7 ArrayJobId=7 ArrayTaskId=1-5%2 JobName=a\n   UserId=ada(1) GroupId=ada(1)\n"
            f"   JobState=PENDING Reason={reason}\n   Partition=short\n   NodeList=(null)\n"
        ),
    )
    partitions = (
        "PartitionName=main MaxTime=UNLIMITED\nPartitionName=short MaxNodes=2 MaxTime=00:10:00 "
        "MinNodes=0 TotalNodes=4 MaxMemPerCPU=500\n"
    )
    commands.answer("scontrol", partitions, when="-a*")
    slurm = Slurm(Settings())
    assert said in shown(ask(slurm, slurm.job("7")))


def test_no_variable_is_given_away(commands):
    variables = r"Variable_List = KEY=secret,PBS_O_WORKDIR=/a\,b,TOKEN=secret"
    pbs = seen(commands, qstat("Q", variables, "Submit_arguments = -v K=a secret go.sh"), "77")
    assert (pbs.details.folder, pbs.details.command) == ("/a,b", "qsub -v ... go.sh")
    line = "   SubmitLine=sbatch --export=K=secret --wrap true\n"
    slurm = seen(commands, sample("slurm/array-element.txt").rstrip() + "\n" + line, "7320_4")
    assert slurm.details.command == "sbatch --export=..."
    assert "secret" not in repr(pbs) + repr(slurm)


def test_a_copy_of_a_secret_variable_is_masked_in_the_command(commands):
    fields = (r"Variable_List = N=4,DB_PASS=hunter\,2", "Submit_arguments = -F hunter,2 go.sh")
    assert seen(commands, qstat("Q", *fields), "77").details.command == "qsub -F <masked> go.sh"


@given(st.text("abcn019/+*,-:=@[] \n\\"), st.sampled_from("QHWT"))
def test_any_text_is_read(text, letter):
    keys = ("exec_host", "depend", "hold_types", "comment", "execution_time", "submit_args")
    record = PbsJob("7", [(key, text) for key in keys])
    assert waiting(record, letter).explanation
    details._placement(record), details._command(record, None)
    assert queueing.waiting("7", "PENDING", "Dependency", text, 0).held
    assert queueing.waiting("7", "PENDING", text, None, 1).explanation
    Fields(f" Nodes={text} CPU_IDs={text}").placement({"n1"}, None)


def test_odd_values_are_shown(commands):
    snapshot = seen(commands, qstat("Q"), "77")
    odd = replace(snapshot.details, seen_at="", submitted="x", memory_bytes=10**400, cpus=-1)
    assert "Submitted: x" in shown(replace(snapshot, details=odd))

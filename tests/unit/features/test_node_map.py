import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.errors import SchedulerError
from padbpy.features.node_map import ask
from padbpy.features.request import Request
from padbpy.managers import Managers
from padbpy.model.cluster import Limits
from padbpy_plugins.pbs.cluster import partition, read_nodes, read_queues
from padbpy_plugins.slurm import cluster
from tests.support.command import padbpy
from tests.support.standin import StandIns

GB = 1 << 30
SLURM = """NodeName=n1 Arch=x86_64 CoresPerSocket=4
   CPUAlloc={} CPUErr=0 CPUTot=8 CPULoad={}
   RealMemory=4096 AllocMem=0 FreeMem=N/A Sockets=2 Boards=1
   State={} ThreadsPerCore=1 TmpDisk=0 Weight=1
   Partitions=a,b
"""
TORQUE = """n1
     state = job-exclusive
     np = 8
     properties = big,ib
     jobs = 0-2,7/11.head,3-6/12[4].head
     status = rectime=1,jobs=99.head,state=free,loadave=7.50,ncpus=8,physmem=16777216kb,\
availmem=16777216kb,totmem=20971520kb

n2
     state = offline
     np = 8
     note = bad
disk
     jobs = 0/11.head, 1/11.head

n3
     state = down,offline
     np = 8
     status = loadave=3.00

n4
     state = down
     power_state = Hibernate
     np = 8

n10
     state = free
     np = 8
"""
JOBS = """Job Id: 11.head.example.org
    Job_Name = tide
    Job_Owner = ada@login
    resources_used.walltime = 01:00:00
    job_state = R
    queue = batch

Job Id: 12[].head.example.org
    Job_Name = sweep
    Job_Owner = bob@login
    job_state = R
    queue = big
"""
QUEUES = """Queue: batch
    queue_type = Execution
    state_count = Transit:0 Queued:2 Held:1 Waiting:0 Running:1 Exiting:0 Comp
\tlete:0
    resources_max.walltime = 48:00:00
    max_run = [o:PBS_ALL=40]
    max_run = [u:PBS_GENERIC=4]
    enabled = True
    started = True

Queue: big
    queue_type = Execution
    resources_default.neednodes = big
    resources_max.nodect = 2
    started = True

Queue: feed
    queue_type = Route
    enabled = True
    started = True
"""


def vnode(name, state, cpus, used=0, more=""):
    return (
        f"{name}\n     state = {state}\n     resources_available.host = {name.split('[')[0]}\n"
        f"     resources_available.ncpus = {cpus}\n     resources_available.mem = {cpus}gb\n"
        f"     resources_assigned.ncpus = {used}\n     resources_assigned.mem = {used}gb\n{more}\n"
    )


@pytest.fixture
def commands(tmp_path, monkeypatch):
    commands = StandIns(tmp_path, monkeypatch)
    commands.answer("pbsnodes", TORQUE)
    commands.answer("qstat", JOBS)
    commands.answer("qstat", QUEUES, when="-Qf*")
    return commands


def refresher(**more):
    chosen = Settings(rmgr="pbs", **more)
    managers = Managers(chosen)
    return lambda: ask(managers, Request(chosen, "ada", None, False, False))


@pytest.mark.parametrize(
    ("said", "allocated", "state"),
    [
        ("IDLE+PLANNED", 0, "idle"),
        ("IDLE+POWER_DOWN", 0, "idle"),
        ("MIXED", 2, "mixed"),
        ("ALLOCATED+", 8, "busy"),
        ("IDLE+COMPLETING", 0, "busy"),
        ("MIXED+DRAIN", 2, "draining"),
        ("IDLE*+DRAIN", 0, "drained"),
        ("IDLE+INVALID_REG", 0, "drained"),
        ("DOWN*+DRAIN", 0, "down"),
        ("IDLE*", 0, "unknown"),
        ("ALLOCATED+NOT_RESPONDING", 8, "unknown"),
        ("IDLE+POWER", 0, "off"),
        ("IDLE+CLOUD+POWERED_DOWN+NOT_RESPONDING", 0, "off"),
        ("ALLOCATED#", 8, "starting"),
        ("DOWN+REBOOT_ISSUED", 0, "starting"),
        ("IDLE+MAINTENANCE+RESERVED", 0, "reserved"),
        ("MAINT", 0, "reserved"),
        ("NOVEL", 0, "unknown"),
    ],
)
def test_slurm_states(said, allocated, state):
    (node,) = cluster.read_nodes(SLURM.format(allocated, "N/A", said))
    assert (node.state, node.load, node.memory_free_bytes) == (state, None, None)
    assert node.cpus_free == (8 - allocated if state in ("idle", "mixed") else 0)


def test_a_reason_is_only_text_and_a_dead_node_has_no_load():
    reason = "   Reason=a State=IDLE [root@1700000000]\n          NodeName=n2 State=IDLE\n"
    (node,) = cluster.read_nodes(SLURM.format(0, "3.00", "DOWN") + reason)
    assert (node.state, node.load, node.reason_by) == ("down", None, "root")
    assert node.reason == "a State=IDLE NodeName=n2 State=IDLE"


def test_waiting_array_elements_are_counted():
    counts = map(cluster._elements, ["7", "7_3", "7+1", "7_[1-9:2,20%4]"])
    assert list(counts) == [1, 1, 1, 6]


def test_torque(commands):
    cluster = refresher()()
    assert [node.state for node in cluster.nodes] == ["busy", "draining", "down", "off", "idle"]
    n1, n2, n3, *_ = cluster.nodes
    assert (n1.jobs, n1.cpus_allocated, n1.load) == (("11.head", "12[4].head"), 8, 7.5)
    assert (n1.memory_bytes, n1.memory_free_bytes) == (16 * GB, 12 * GB)
    assert (n1.partitions, n2.partitions) == (("batch", "big"), ("batch",))
    assert (n2.jobs, n2.cpus_allocated, n2.reason, n3.load) == (("11.head",), 2, "bad", None)
    assert [(job.owner, job.letter) for job in cluster.jobs] == [("ada", "A"), ("bob", "a")]
    batch, big, feed = cluster.partitions
    assert batch.limits == Limits(48 * 3600, running_jobs=40, running_jobs_per_user=4)
    assert (batch.waiting_jobs, big.state, feed.state) == (3, "closed", "routing")
    assert big.node_states == {"busy": 1}


def test_a_refresh_is_one_query_until_a_job_starts(commands):
    refresh = refresher(pbs_server="other")
    refresh()
    refresh()
    nodes = "pbsnodes -a -s other"
    assert commands.calls == [nodes, "qstat -f @other", "qstat -Qf @other", nodes]
    commands.answer("pbsnodes", TORQUE + "     jobs = 0/13.head\n")
    assert refresh().jobs[-1].owner is None
    assert commands.calls[4:] == [nodes, "qstat -f @other"]


def test_vnodes_make_one_cell(commands):
    other = vnode("b", "resv-exclusive", 4, more="     queue = big\n     resv = R5.head\n")
    commands.answer("pbsnodes", vnode("a", "<various>", 12, 4) + other, when="-a")
    parts = [
        vnode("a", "free", 0),
        vnode("a[0]", "job-busy", 4, 4, "     jobs = 11.head/0, 11.head/1\n"),
        vnode("a[1]", "offline", 4, more="     comment = DIMM\n"),
        vnode("a[2]", "free", 4),
    ]
    commands.answer("pbsnodes", "".join(parts) + other, when="-av")
    a, b = refresher()().nodes
    assert (a.name, a.state, a.jobs) == ("a", "mixed", ("11.head",))
    assert (a.cpus, a.cpus_free, a.memory_allocated_bytes) == (12, 4, 4 * GB)
    assert (a.reason, a.partitions) == ("a[1] is drained: DIMM", ("batch",))
    assert (b.state, b.reason, b.partitions) == ("reserved", "R5.head", ("big",))


def test_without_qstat_the_map_is_still_drawn(commands):
    commands.answer("qstat", stderr="qstat: cannot connect\n", status=1)
    document = padbpy("--node-map", "--json", rmgr="pbs", status=3).document
    assert (len(document["nodes"]), document["partitions"]) == (5, None)
    assert [job["owner"] for job in document["jobs"]] == [None, None]
    assert all("cannot connect" in gap["reason"] for gap in document["missing"])


def test_a_user_must_have_an_account_or_a_job(commands):
    assert "no user 'nobodyx'" in padbpy("--node-map", "-u", "nobodyx", rmgr="pbs", status=2).err
    assert padbpy("--node-map", "--json", "-u", "ada", rmgr="pbs").document["user"] == "ada"


def test_without_pbsnodes_there_is_an_error(commands):
    commands.answer("pbsnodes", stderr="Connection refused\n", status=1)
    with pytest.raises(SchedulerError, match="Connection refused"):
        refresher()()


def test_other_managers_say_that_they_cannot():
    assert "cannot list the nodes under mpirun" in padbpy("--node-map", status=1).err


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(0, 600), st.integers(0, 30), st.text("\n =/,[]-.09²", max_size=6))
def test_damaged_output_is_read(at, lost, noise):
    def damaged(text):
        return text[: at % len(text)] + noise + text[at % len(text) + lost :]

    cluster.read_nodes(damaged(SLURM.format(1, "1.0", "MIXED") + "   Reason=x [a@1]\n"))
    cluster.read_partitions(damaged("PartitionName=a\n   MaxNodes=2 MaxTime=1-00:00:00\n"))
    read_nodes(damaged(TORQUE))
    for queue in read_queues(damaged(QUEUES)).items():
        partition(*queue)

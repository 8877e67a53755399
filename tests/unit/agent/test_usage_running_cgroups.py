"""The cgroup readers, on a file tree of each scheduler's layout, and CPU time from /proc."""

import pytest

from padbpy.agent.linux.procfs import Hierarchies, Stat
from padbpy.agent.usage import cgroups
from padbpy.agent.usage.processes import Resident, Sample
from padbpy.config.settings import Settings
from padbpy.rmgr import Job
from padbpy_plugins.lsf import Lsf
from padbpy_plugins.pbs.manager import Pbs
from padbpy_plugins.slurm.manager import Slurm
from tests.support.standin import StandIns

MB = 1 << 20
SLUID = "sEKNKTV3WPV500"
SCOPE = "/system.slice/slurmstepd.scope"
RANK, AGENT = 10, 20
# The manager, the cgroup version, the job's cgroup, and a process's place within that.
LAYOUTS = [
    ("slurm", 1, "/slurm/uid_1000/job_88", "/step_0/task_0"),
    ("slurm", 1, "/slurm_n1/uid_1000/job_88", "/step_batch"),
    ("slurm", 2, f"{SCOPE}/job_88", "/step_0/user/task_0"),
    ("slurm", 2, "/system.slice/n1_slurmstepd.scope/job_88", "/step_0/user/task_0"),
    ("slurm", 2, f"{SCOPE}/{SLUID}", "/step_0/user/task_0"),
    ("pbs", 1, "/torque/88.head", ""),
    ("pbs", 1, "/torque/88.head", "/R0.t0"),
    ("pbs", 1, "/pbs_jobs.service/jobid/88.head", ""),
    ("pbs", 1, "/pbspro/88.head", ""),
    ("pbs", 2, "/site.service/jobid/88.head", ""),
    ("lsf", 1, "/lsf/main/job.88.4711.1700000000", ""),
]


class Tree:
    def __init__(self, folder, version):
        self.folder, self.version = folder, version
        kinds = {"memory": "cgroup none rw,memory", "cpu": "cgroup none rw,cpu,cpuacct"}
        self.mounts = kinds if version == 1 else {"unified": "cgroup2 none rw"}
        lines = (f"1 2 0:3 / {folder}/{name} rw - {kind}\n" for name, kind in self.mounts.items())
        self.write("proc/self", {"mountinfo": "".join(lines)})

    def write(self, path, files):
        (self.folder / path).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self.folder / path / name).write_text(f"{text}\n")

    def put(self, pid, path, cpu_path=None):
        v1 = f"4:memory:{path}\n3:cpu,cpuacct:{cpu_path or path}\n0::/"
        self.write(f"proc/{pid}", {"cgroup": v1 if self.version == 1 else f"0::{path}"})

    def count(self, path, seconds, anon, shared=0, cache=0, peak=0, limit=None):
        anon, shared, cache, peak = (size * MB for size in (anon, shared, cache, peak))
        if self.version == 1:
            stat = f"rss 0\ntotal_cache {cache + shared}\ntotal_rss {anon}\ntotal_shmem {shared}"
            files = {
                "memory.stat": stat,
                "memory.usage_in_bytes": anon + shared + cache,
                "memory.max_usage_in_bytes": peak,
                "memory.limit_in_bytes": limit * MB if limit else 9223372036854771712,
            }
            self.write(f"memory{path}", files)
            self.write(f"cpu{path}", {"cpuacct.usage": seconds * 10**9})
        else:
            files = {
                "memory.stat": f"anon {anon}\nfile {cache + shared}\nshmem {shared}",
                "memory.current": anon + shared + cache,
                "memory.peak": peak,
                "memory.max": limit * MB if limit else "max",
                "memory.events": "oom 3\noom_kill 2",
                "cpu.stat": f"usage_usec {seconds * 10**6}\nuser_usec 1",
            }
            self.write(f"unified{path}", files)

    def locate(self, controller, patterns, members=(RANK,), own=()):
        hierarchies = Hierarchies(str(self.folder / "proc"))
        return cgroups.locate(hierarchies, controller, patterns, members, own)


@pytest.fixture
def patterns(tmp_path, monkeypatch):
    record = (
        f"JobId=88 JobName=x\n   SLUID={SLUID}\n   UserId=ada(1000) GroupId=ada(1000)\n"
        "   JobState=RUNNING\n   ReqNodeList=(null)\n   NodeList=n1\n"
    )
    StandIns(tmp_path, monkeypatch).answer("scontrol", record)

    def of(name):
        manager = {"slurm": Slurm, "pbs": Pbs, "lsf": Lsf}[name](Settings())
        job = Job("88.head" if name == "pbs" else "88", name, "running", "ada", ("n1",))
        return manager.marks(job).cgroups

    return of


@pytest.mark.parametrize(("manager", "version", "job", "within"), LAYOUTS)
def test_each_layout(tmp_path, patterns, manager, version, job, within):
    tree = Tree(tmp_path, version)
    tree.count(job.rpartition("/")[0], 9999, 9999)
    tree.count(job.replace("88", "188"), 777, 777)
    tree.count(job + within, 1, 1)
    tree.count(job, 42, anon=300, shared=20, cache=500, peak=900, limit=1000)
    tree.put(RANK, job + within)
    place = tree.locate("memory", patterns(manager))
    memory = cgroups.job_memory(place, {})
    assert place.source == f"cgroup v{version}"
    assert (memory.needed, memory.cache) == (320 * MB, 500 * MB)
    assert (memory.peak, memory.limit) == (900 * MB, 1000 * MB)
    assert memory.oom_kills == (2 if version == 2 else None)
    assert cgroups.CpuTimes.read(tree.locate("cpuacct", patterns(manager))).total == 42


@pytest.mark.parametrize(("version", "job"), [(1, "/slurm/uid_1/job_88"), (2, f"{SCOPE}/job_88")])
@pytest.mark.parametrize(("mark", "peak"), [(320, 300), (700, 700)])
def test_the_agents_step_is_taken_off(tmp_path, patterns, version, job, mark, peak):
    tree = Tree(tmp_path, version)
    tree.count(job, 42, anon=320, peak=mark)
    tree.count(f"{job}/step_1", 2, anon=20, peak=20)
    tree.put(RANK, f"{job}/step_0/task_0")
    tree.put(AGENT, f"{job}/step_1/task_0")
    memory = cgroups.job_memory(tree.locate("memory", patterns("slurm"), own=[AGENT]), {})
    assert (memory.needed, memory.peak, memory.limit) == (300 * MB, peak * MB, None)
    assert cgroups.CpuTimes.read(tree.locate("cpuacct", patterns("slurm"), own=[AGENT])).total == 40


def test_padbpy_within_the_jobs_own_cgroup_is_taken_off(tmp_path, patterns):
    tree = Tree(tmp_path, 1)
    tree.count("/torque/88.head", 42, anon=320, peak=320)
    tree.put(RANK, "/torque/88.head")
    tree.put(AGENT, "/torque/88.head")
    place = tree.locate("memory", patterns("pbs"), own=[AGENT])
    assert cgroups.job_memory(place, {AGENT: Resident(0, 0, 20 * MB, 0)}).needed == 300 * MB


def test_a_cgroup_that_is_not_the_jobs_alone_is_never_read(tmp_path, patterns):
    tree = Tree(tmp_path, 1)
    tree.count("/system.slice/slurmd.service", 9999, 9999)
    tree.count("/slurm/uid_1/job_88", 1, 1)
    tree.put(RANK, "/slurm/uid_1/job_88/step_0", cpu_path="/system.slice/slurmd.service")
    assert tree.locate("memory", patterns("slurm"))
    assert tree.locate("cpuacct", patterns("slurm")) is None


def test_a_cpuset_alone_counts_nothing(tmp_path, patterns):
    tree = Tree(tmp_path, 1)
    tree.write("proc/self", {"mountinfo": f"1 2 0:3 / {tmp_path}/cpuset rw - cgroup x rw,cpuset"})
    tree.write(f"proc/{RANK}", {"cgroup": "1:cpuset:/torque/88.head"})
    assert tree.locate("memory", patterns("pbs")) is None


def test_files_that_are_absent_or_damaged(tmp_path, patterns):
    tree, job = Tree(tmp_path, 2), f"{SCOPE}/job_88"
    tree.count(job, 42, anon=300)
    tree.put(RANK, f"{job}/step_0")
    (tmp_path / f"unified{job}/memory.peak").unlink()
    assert cgroups.job_memory(tree.locate("memory", patterns("slurm")), {}).peak is None
    tree.write(f"unified{job}", {"memory.stat": "anon"})
    assert tree.locate("memory", patterns("slurm")) is None
    assert tree.locate("cpuacct", patterns("slurm"))


def test_a_cgroup_that_ranks_have_escaped_does_not_have_it_all(tmp_path, patterns):
    tree = Tree(tmp_path, 1)
    tree.count("/torque/88.head", 1, 1)
    tree.put(RANK, "/torque/88.head")
    tree.put(11, "/user.slice")
    place = tree.locate("memory", patterns("pbs"), members=[RANK, 11])
    assert cgroups.covers_job(place, {RANK: 100, 11: 1})
    assert not cgroups.covers_job(place, {RANK: 1, 11: 100})


def test_a_child_that_ends_adds_only_its_time_within_the_window():
    def sample(*rows):
        table = {
            pid: Stat("x", "S", up, False, 1, at, own, 0, reaped)
            for pid, up, at, own, reaped in rows
        }
        return Sample(table, 0)

    before = sample((1, 0, 0, 5, 0), (2, 1, 1, 1000, 0), (3, 2, 2, 500, 0))
    after = sample((1, 0, 0, 6, 1530), (2, 1, 9, 7, 0))  # pid 2 is now another process
    assert after.ticks_since(before, [1, 2]) == {1: 31, 2: 7}

"""Cgroup v2: a real Slurm's tree with a memory limit on the job, and the freezer."""

import contextlib
import re
import shlex
import sys
from dataclasses import dataclass

import pytest

from padbpy.launch import bootstrap
from tests.support import PROGRAMS, require_command
from tests.support.command import padbpy_argv
from tests.support.jobs import OPEN_MPI, build
from tests.support.vm import Guest

pytestmark = pytest.mark.wide

MB = 1 << 20
LIMIT = 400 * MB
TOP = "/sys/fs/cgroup"
SLURM = {"SLURM_CONF": "/run/slurm/slurm.conf"}
_SETTINGS = """
    ClusterName=test SlurmctldHost=localhost SlurmUser=root MailProg=/bin/true MessageTimeout=100
    StateSaveLocation=$PWD/state SlurmdSpoolDir=$PWD/spool
    SlurmctldLogFile=$PWD/log SlurmdLogFile=$PWD/log
    ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup JobAcctGatherType=jobacct_gather/cgroup
    SelectType=select/cons_tres SelectTypeParameters=CR_Core_Memory
    SlurmdParameters=config_overrides 'NodeName=localhost CPUs=2 RealMemory=2000'
    'PartitionName=main Nodes=ALL Default=YES'
""".replace("\n", " ")
_START_SLURM = f"""
    mkdir -p /run/munge /run/slurm/{{state,spool}} {TOP}/system.slice/slurmd
    cd /run/slurm
    printf '%s\\n' {_SETTINGS} >slurm.conf
    printf '%s\\n' CgroupPlugin=cgroup/v2 IgnoreSystemd=yes ConstrainRAMSpace=yes >cgroup.conf
    (umask 077; head -c 128 /dev/urandom >munge.key)
    munged --force --key-file $PWD/munge.key --seed-file $PWD/seed --log-file $PWD/munge.log
    # Slurm 22.05 overlooks the last controller in the list, so that must be one it can spare.
    echo +cpuset +cpu +memory +pids | tee {TOP}/{{.,system.slice}}/cgroup.subtree_control
    slurmctld
    echo $$ >{TOP}/system.slice/slurmd/cgroup.procs
    slurmd
    until [[ $(sinfo -h -o %T) == idle ]]; do
        ((SECONDS < 120)) || {{ cat log >&2; exit 1; }}
        sleep 0.5
    done
"""


@pytest.fixture(scope="module")
def slurm(machine):
    require_command("slurmd")
    machine.run(_START_SLURM, "root", SLURM).expect()
    yield
    machine.run("scontrol shutdown; munged --stop", "root", SLURM)


@dataclass
class Job:
    guest: Guest
    id: str
    pids: dict
    cgroup: str

    def padbpy(self, *arguments):
        options = ("-Oconnect-timeout=240s", "--json", *arguments, self.id)
        return self.guest.padbpy(*options, rmgr="slurm", environ=SLURM)

    def number(self, name):
        return int(self.guest.as_root(f"cat {self.cgroup}/{name}"))

    def table(self, name):
        rows = map(str.split, self.guest.as_root(f"cat {self.cgroup}/{name}").splitlines())
        return {key: int(value) for key, value in rows}

    def inside(self, script):
        """Run a script as root, in the cgroup of the first task."""
        enter = f"echo $$ >{self.cgroup}/step_0/user/task_0/cgroup.procs"
        return self.guest.run(f"{enter}\n{script}", "root", SLURM)

    def leave(self, spare):
        """Fill the job's memory with a file in /dev/shm."""
        self.guest.as_root("rm -f /dev/shm/ballast")
        stat = self.table("memory.stat")
        cache = stat["active_file"] + stat["inactive_file"] + stat["slab_reclaimable"]
        size = LIMIT - spare - self.number("memory.current") + cache
        self.inside(f"fallocate -l {size} /dev/shm/ballast").expect()


@contextlib.contextmanager
def launched(guest, *command):
    """Two tasks of srun's. Their own cgroups, below the job's, have no limit."""
    srun = ["srun", "-n2", f"--mem={LIMIT // MB}", *command]
    with guest.running(srun, 2, environ=SLURM) as started:
        path = guest.as_root(f"cat /proc/{started.pids[0]}/cgroup")
        found = re.search(r"(/system.slice/\w*slurmstepd.scope/job_(\d+))/step_0/user/task_0", path)
        try:
            yield Job(guest, found[2], started.pids, TOP + found[1])
        finally:
            guest.run(f"rm -f /dev/shm/ballast; scancel {found[2]}", "root", SLURM)


def test_usage_is_the_kernels_and_a_kill_is_reported(guest, slurm):
    with launched(guest, sys.executable, PROGRAMS / "known_load.py", "0,0", "60,10") as job:
        stat, seconds = job.table("memory.stat"), job.table("cpu.stat")["usage_usec"] / 1e6
        peak = job.number("memory.peak")
        usage = job.padbpy("--usage", "-Olaunch-mode=rmgr").expect().document["usage"]
        (node,), (launch,) = usage["nodes"], usage["launches"]
        assert {rank["rank"]: rank["pid"] for rank in launch["ranks"]} == job.pids
        assert node["cpu_source"] == node["memory_source"] == node["peak_source"] == "cgroup v2"
        assert node["memory_bytes"] == pytest.approx(stat["anon"] + stat["shmem"], abs=2 * MB)
        assert node["peak_memory_bytes"] == pytest.approx(peak, abs=10 * MB)
        assert node["cpu_seconds"] == pytest.approx(seconds, abs=0.3) and node["cpus_busy"] < 0.1
        assert node["memory_limit_bytes"] == LIMIT and not node.get("oom_kills")

        job.inside("exec choom -n 1000 -- dd if=/dev/zero of=/dev/null bs=500M count=1")
        assert job.table("memory.events")["oom_kill"] == 1
        assert job.padbpy("--usage").expect().document["advice"][0]["kind"] == "out_of_memory"
        report = job.padbpy("--full-report", "-Ogdb-budget=0").expect().document
        assert list(report["progress"]["oom_kills"].values()) == [1]


def test_a_task_with_no_variables_of_slurms_is_found_by_its_cgroup(guest, slurm):
    script = 'exec env -i sh -c "echo ready $SLURM_PROCID $$; exec sleep 900"'
    with launched(guest, "sh", "-c", script) as job:
        document = job.padbpy("--ping").expect().document
    assert {rank["rank"]: rank["pid"] for rank in document["ranks"]} == job.pids


def test_a_look_at_a_job_near_its_limit_kills_nothing(guest, slurm):
    with launched(guest, sys.executable, PROGRAMS / "known_load.py", "0,0", "45,45") as job:
        job.leave(100 * MB)
        document = job.padbpy("--full-report", "-Olaunch-mode=rmgr").expect().document
        assert "memory" in str(document["notes"]) and len(document["ranks"]) == 2
        job.leave(5 * MB)
        (gap,) = job.padbpy("-x", "-Olaunch-mode=rmgr").expect(1).document["missing"]
        assert "left alone" in gap["reason"]
        assert len(job.padbpy("-x").expect().document["ranks"]) == 2  # from outside the job
        job.leave(14 * MB)
        within = job.inside(shlex.join(padbpy_argv("-x", job.id, rmgr="slurm")))
        assert "from outside the job" in within.expect(1).err
        assert job.table("memory.events")["oom_kill"] == 0


def test_no_agent_starts_where_an_ancestor_would_throttle_the_job(guest):
    said = guest.as_root(f"""
        mkdir -p {TOP}/throttled/below; echo +memory >{TOP}/cgroup.subtree_control
        echo 40M >{TOP}/throttled/memory.high; echo $$ >{TOP}/throttled/below/cgroup.procs
        {bootstrap.shell_command(None)}
    """)
    assert said.split()[2:] == ["full", "@"]


def test_a_frozen_job_is_stopped_and_not_deadlocked(guest):
    program = guest.put(build("healthy_token_ring.c", OPEN_MPI))
    launch = [OPEN_MPI.tool("mpirun"), *OPEN_MPI.flags, "--mca", "pml", "ob1", "-n", 2, program]
    with guest.running(launch, 2) as job:
        moves = "".join(f"echo {pid} >cgroup.procs; " for pid in job.pids.values())
        guest.as_root(f"""
            mkdir -p {TOP}/frozen/ranks; cd {TOP}/frozen/ranks; {moves} echo 1 >../cgroup.freeze
            until grep -q 'frozen 1' cgroup.events; do sleep 0.1; done
        """)
        document = guest.padbpy("-j", "--json", job.id).expect().document
        assert "frozen 1" in guest.as_root(f"cat {TOP}/frozen/ranks/cgroup.events")
    diagnosis = document["diagnosis"]
    assert [rank["activity"]["doing"] for rank in document["ranks"]] == ["stopped"] * 2, diagnosis
    assert "stopped by the cgroup freezer" in diagnosis["summary"] and not diagnosis["permanent"]
    assert diagnosis["seconds"]

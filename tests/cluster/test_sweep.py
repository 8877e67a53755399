"""--sweep under Slurm and Grid Engine."""

import contextlib
import signal
import subprocess

import psutil
import pytest

from tests.support import twelve_jobs, wait_for
from tests.support.cluster import LAUNCHES, NODES, OPEN_MPI_RUN, VENV
from tests.support.gridengine import GridEngine
from tests.support.jobs import OPEN_MPI
from tests.support.twelve_jobs import FLAGS, serial

pytestmark = pytest.mark.wide

RING = " ".join(LAUNCHES["pmix"])
SUDO = "-Ogroup-wrapper=sudo -n -u {user} -g {group} {command}"


def sweep(cluster, *flags, **more):
    """By job id, the worst first."""
    documents = cluster.padbpy("--sweep", "--json", *FLAGS, *flags, **more).documents
    return {document["job"]["id"]: document for document in documents}


def outcomes(found):
    return {key: one["unjudged"] or one["diagnosis"]["verdict"] for key, one in found.items()}


def logged(cluster, *commands):
    """An environment in which these commands note each use, and a function that takes the notes."""
    folder = cluster.outside("/home/site/logging")
    folder.mkdir(exist_ok=True)
    for stale in folder.iterdir():
        stale.unlink()
    log = folder / "log"
    log.touch()
    log.chmod(0o666)
    for name in commands:
        note = f"echo {name} $1 $2 >>/home/site/logging/log"
        (folder / name).write_text(f'#!/bin/sh\n{note}\nexec /usr/bin/{name} "$@"\n')
        (folder / name).chmod(0o755)

    def taken():
        lines = log.read_text().splitlines()
        log.write_text("")
        return lines

    return ["PATH=/home/site/logging:/usr/bin:/bin"], taken


def test_twelve_jobs_of_two_users(cluster):
    jobs = twelve_jobs.start(cluster)
    environ, calls = logged(cluster, "squeue", "scontrol")
    found = sweep(cluster, "--all-users", user="root", status=4, environ=environ)
    twelve_jobs.check(list(found.values()), jobs, ("alice", "bob"))
    # One list, and then only the hung jobs are confirmed to be running still.
    assert sorted(calls()) == ["scontrol show config", *["scontrol show job"] * 4, "squeue -h -a"]
    for user in ("alice", "bob"):
        twelve_jobs.check(list(sweep(cluster, user=user, status=4).values()), jobs, [user])
    text = cluster.padbpy("--sweep", "-u", "bob", *FLAGS, user="root", status=4).out
    assert "5 jobs of bob: 2 hung, 1 slow, 2 progressing. In the queue: 1 pending." in text
    assert all(cluster.unharmed(job) for job in jobs.values())
    wait_for(lambda: not cluster.agents(), "the agents to exit")


def test_jobs_of_every_shape(cluster):
    read, spin, one = serial(cluster, "read"), serial(cluster, "spin"), "-N1 -n1"
    array = cluster.sbatch(read, f"{one} --array=1-5%2", ranks=2)
    components = f"{one} -w v5 : {one} -w v6"
    het = cluster.sbatch(RING.replace("srun", "srun --het-group=0,1"), components, ranks=2)
    step = "srun --exact -N1 -n2 --mem=100"
    script = f"{RING.replace('srun', step)} & {step} --mpi=pmix {healthy(cluster)}"
    two = cluster.sbatch(script, "-N1 -n4", ranks=4)
    suspended = cluster.sbatch(spin, one, ranks=1)
    cluster.shell(f"scontrol suspend {suspended.id}", user="root")
    name = "x\n99|1|RUNNING|root \x1b[31m$(id)"
    cluster.run("salloc", "--no-shell", "-J", name).expect()
    try:
        found = sweep(cluster, status=4)
        text = cluster.padbpy("--sweep", *FLAGS, status=4).out
        named = sweep(cluster, array.id, suspended.id, f"{het.id}+1", status=4)
        of_array = cluster.padbpy("--sweep", *FLAGS, array.id, status=4).out
        no_step = cluster.padbpy("--sweep", f"{two.id}.77", status=3).out
    finally:
        cluster.shell(f"scontrol resume {suspended.id}", user="root")
    (idle,) = (key for key, document in found.items() if document["job"]["name"] == name)
    elements = dict.fromkeys([f"{array.id}_1", f"{array.id}_2"], "hung")
    assert outcomes(found) == {**elements, het.id: "hung", two.id: "hung", idle: "no ranks"}
    assert outcomes(named) == {**elements, het.id: "hung", suspended.id: "suspended"}
    assert (found[het.id]["cpus"], found[het.id]["job"]["hosts"]) == (2, ["v5", "v6"])
    assert found[two.id]["launches"] == ["hung", "progressing"]
    half = 2 * found[two.id]["hung_seconds"] / 3600
    assert found[two.id]["wasted_core_hours"] == pytest.approx(half, abs=1e-5)
    assert "(1 of 2 launches)" in text and "3 pending and 1 suspended" in text
    assert "2 hung. In the queue: 3 pending." in of_array
    assert "has no ranks in step 77" in no_step and f"only step 77 of {two.id}" in no_step
    held = cluster.submit("true", "--array=1-4 --hold")
    assert cluster.padbpy("--sweep", held.id).out == "No running jobs. In the queue: 4 pending.\n"
    assert "x\\n99|1|RUNNING" in text and "\x1b" not in text


def test_a_deadlock_beside_a_busy_tool_wastes_only_its_ranks(cluster):
    launch = f"{OPEN_MPI_RUN} -n 2 {LAUNCHES['openmpi'][1]}"
    job = cluster.sbatch(f"{launch} & gzip </dev/urandom >/dev/null", "-N1 -n8", ranks=2)
    found = sweep(cluster, status=4)[job.id]
    assert found["wasted_core_hours"] == pytest.approx(2 * found["hung_seconds"] / 3600, abs=1e-5)


def healthy(cluster):
    return f"{cluster.install('verdict_healthy.c', OPEN_MPI)} ping_pong"


def test_a_sweep_from_within_a_job_does_not_judge_itself(cluster):
    other = cluster.sbatch(serial(cluster, "spin"), "-N1 -n1 -w v5", ranks=1)
    relay = f"{VENV}/bin/python -c 'import sys; print(sys.stdin.read())'"
    script = f"{VENV}/bin/padbpy --sweep {FLAGS[0]} | {relay}; echo over"
    job = cluster.submit(script, "-N1 -n1 -w v5")
    wait_for(lambda: "over" in job.output(), "the sweep")
    assert "2 jobs of alice: 1 progressing, 1 that runs padbpy." in job.output()
    assert cluster.unharmed(other)


@contextlib.contextmanager
def sudo_rule(cluster, hosts):
    rule = "echo 'bob ALL=(alice:ALL) NOPASSWD: ALL' >/etc/sudoers.d/support"
    # The test users are in no shadow file, which PAM would take for locked accounts.
    rule += "; echo 'Defaults !pam_acct_mgmt' >>/etc/sudoers.d/support"
    try:
        for host in hosts:
            mount = "mount -t tmpfs -o mode=755 x /etc/sudoers.d"
            cluster.shell(f"{mount} && {rule}", user="root", host=host)
        yield
    finally:
        for host in hosts:
            cluster.run("umount", "/etc/sudoers.d", user="root", host=host)


def test_other_peoples_jobs_need_root_or_the_sites_wrapper(cluster):
    jobs = [cluster.sbatch(f"srun {serial(cluster, 'read')}", "-N4", ranks=4) for _ in range(2)]
    environ, logins = logged(cluster, "ssh", "srun")
    as_bob = {"user": "bob", "environ": environ}
    refused = cluster.padbpy("--sweep", "--all-users", status=3, **as_bob).out
    assert "2 running jobs of alice cannot be read: only a job's owner or root" in refused
    assert not logins()
    refused = cluster.padbpy("--sweep", "--all-users", SUDO, status=3, **as_bob).out
    assert "group-wrapper does not let bob act as the owner" in refused and "sudo:" in refused
    assert len(logins()) == 1
    for hosts in (("login", *NODES), NODES):
        with sudo_rule(cluster, hosts):
            found = sweep(cluster, "--all-users", SUDO, user="bob", status=4)
        assert outcomes(found) == {job.id: "hung" for job in jobs}


@contextlib.contextmanager
def silent(cluster, host):
    daemons = [p for p in cluster.processes(host).values() if p.name() in ("slurmd", "sshd")]
    try:
        for process in daemons:
            process.suspend()
        yield
    finally:
        for process in daemons:
            process.resume()


def test_a_silent_node_costs_only_its_job(cluster):
    read = serial(cluster, "read")
    lost, other = (cluster.sbatch(read, f"-n1 -w {host}", ranks=1) for host in ("v5", "v6"))
    with silent(cluster, "v5"):
        found = sweep(cluster, "-Oconnect-timeout=5s", status=4)
    assert outcomes(found) == {other.id: "hung", lost.id: "failed"}
    assert found[lost.id]["missing"]


def steps(cluster):
    return cluster.shell("squeue -h -s -o %j").split()


def test_a_job_that_ends_meanwhile_and_ctrl_c(cluster):
    spin = serial(cluster, "spin")
    ending, other = (cluster.sbatch(spin, f"-n1 -w {host}", ranks=1) for host in ("v5", "v6"))
    argv = (f"{VENV}/bin/padbpy", "--sweep")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}

    with cluster.popen(*argv, "-Oprogress-window=2m", **pipes) as process:
        wait_for(lambda: steps(cluster).count("padbpy") == 2, "the agents")
        family = psutil.Process(process.pid).children(recursive=True)
        for member in [member for member in family if member.name() == "padbpy"][::-1]:
            member.send_signal(signal.SIGINT)
        assert (process.communicate()[0], process.returncode) == ("", 130)
    wait_for(lambda: not cluster.agents() and "padbpy" not in steps(cluster), "no step")

    with cluster.popen(*argv, "-Oprogress-window=5s", **pipes) as process:
        wait_for(lambda: steps(cluster).count("padbpy") == 2, "the agents")
        cluster.shell(f"scancel {ending.id}")
        text = process.communicate()[0]
    assert "2 jobs of alice: 1 progressing, 1 ended." in text and process.returncode == 0
    assert cluster.unharmed(other)


def test_grid_engine_over_ssh(cluster):
    grid = GridEngine(cluster)
    try:
        grid.up()
        ring = grid.submit(f"{OPEN_MPI_RUN} {LAUNCHES['openmpi'][1]}", "-pe mpi 4")
        array = grid.submit(serial(cluster, "spin"), "-t 1-3 -tc 1")
        cluster.await_ranks(ring, 4)
        task = cluster.await_ranks(grid.task(array, 1), 1)
        flags = ("-Ormgr=gridengine", "-Osweep-jobs=1")
        found = grid.padbpy("--sweep", "--json", *flags, status=4).documents
    finally:
        grid.down()
    said = [(one["job"]["id"], one["diagnosis"]["verdict"], one["cpus"]) for one in found]
    assert said == [(ring.id, "hung", 4), (task.id, "progressing", 1)]

"""--sweep of jobs on this machine: with no scheduler, and under stand-ins for each of them."""

import contextlib
import getpass
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from padbpy.agent.linux.ages import asleep_for
from tests.support import runs_untraced, state, wait_for
from tests.support.cases import SHORT_STALL, SHORT_WINDOW
from tests.support.command import padbpy, padbpy_argv
from tests.support.jobs import OPEN_MPI, build, mpi_job, require_root, running
from tests.support.twelve_jobs import SERIAL

QUICK = ("--sweep", SHORT_WINDOW, SHORT_STALL)
ME = getpass.getuser()


def test_a_deadlock_beside_a_healthy_job(tmp_path):
    ring, healthy = (build(name, OPEN_MPI) for name in ("receive_ring.c", "verdict_healthy.c"))
    saved = tmp_path / "sweep.json"
    with mpi_job(OPEN_MPI, 2, healthy, "ping_pong") as well, mpi_job(OPEN_MPI, 2, ring) as hung:
        flags = (*QUICK, "--json", "--save", saved, "-Ogdb=/nowhere/gdb")
        first, second = padbpy(*flags, well.id, hung.id, status=4).documents
        assert all(map(runs_untraced, [*hung.pids.values(), *well.pids.values()]))
    assert (first["job"]["id"], second["job"]["id"]) == (hung.id, well.id)
    found = first["diagnosis"]
    assert (found["verdict"], found["suspects"], found["permanent"]) == ("hung", [0, 1], True)
    assert first["place"] == "receive_ring.c:7"
    assert found["seconds"] is None and first["bound"] in ("about", "at most")
    assert first["wasted_core_hours"] == pytest.approx(2 * first["hung_seconds"] / 3600, abs=1e-5)
    assert second["diagnosis"]["verdict"] == "progressing" and second["wasted_core_hours"] is None
    assert padbpy("-i", saved, status=4).documents == [first, second]


@pytest.mark.wide
def test_a_job_that_its_user_has_paused_is_not_hung():
    with mpi_job(OPEN_MPI, 2, build("verdict_healthy.c", OPEN_MPI), "ping_pong") as job:
        found = []
        for pid in job.pids.values():
            os.kill(pid, signal.SIGSTOP)
            wait_for(lambda pid=pid: state(pid) == "T", "the rank to stop")
            found.append(padbpy(*QUICK, "--json", job.id, status=0 if found else 4).document)
    assert [one["unjudged"] for one in found] == [None, "suspended"]


@contextlib.contextmanager
def blocked(**environ):
    with running([sys.executable, "-c", SERIAL, "read"], environ=environ) as job:
        pid = job.process.pid
        wait_for(lambda: (asleep_for(pid, pid) or 0) > 1, "the wait to have an age")
        yield job


SITE = """
import os, time
from padbpy.rmgr import Job, Marks, ResourceManager

class Site(ResourceManager):
    name = "site"
    def detect(self):
        return True
    def job(self, job_id):
        self.known = job_id
        return Job(job_id, self.name, "running", {"alien": "no-one"}.get(job_id), ("localhost",))
    def running_jobs(self, user):
        return os.environ["SITE_JOBS"].split()
    def marks(self, job):
        assert self.known == job.id
        if job.id == "stalls":
            time.sleep(3600)
        if job.id == "crashes":
            os.kill(os.getpid(), 9)
        if job.id == "raises":
            raise KeyError(job.id)
        return Marks(variable="SITE_JOB", value=job.id)
"""


@pytest.fixture
def site(tmp_path):
    """The environment for a plugin that has only what the first release asked for."""
    (tmp_path / "site_plugin.py").write_text(SITE)
    info = tmp_path / "site_plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: site-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[padbpy.rmgr]\nsite = site_plugin:Site\n")
    return {"PYTHONPATH": str(tmp_path)}


@pytest.mark.wide
def test_a_job_that_fails_crashes_or_stalls_costs_only_its_line(site):
    require_root()
    options = {
        "rmgr": "site",
        "environ": {**site, "SITE_JOBS": "stalls crashes raises alien 7 idle"},
    }
    with blocked(SITE_JOB="7"):
        limits = ("-Otimeout=4s", "-Oconnect-timeout=0.1s", "-Osweep-jobs=2")
        result = padbpy(*QUICK, *limits, "--json", status=4, **options)
    said = {one["job"]["id"]: one["diagnosis"]["summary"] for one in result.documents}
    assert list(said) == ["7", "stalls", "crashes", "raises", "alien", "idle"]
    assert "did not end within 8.6 s" in said["stalls"] and "signal 9" in said["crashes"]
    assert "KeyError" in said["raises"] and "no processes" in said["idle"]
    assert result.err.count("MISSING") == 4 and "has no user no-one" in said["alien"]
    assert "cannot list everyone's" in padbpy("--sweep", "--all-users", status=1, **options).err


@pytest.mark.wide
@pytest.mark.parametrize(
    ("beside", "verdict"),
    [
        ("gzip </dev/urandom >/dev/null", "slow"),
        ("while :; do :; done", "slow"),
        ("while :; do head -c 9999999 /dev/urandom >/dev/null; done", "slow"),
        ("while sleep 60; do date; done", "hung"),
    ],
)
def test_a_blocked_program_beside_the_scripts_own_work(beside, verdict, site):
    script = ["bash", "-c", f'"$@" & {beside}', "bash", sys.executable, "-c", SERIAL, "read"]
    options = {"rmgr": "site", "environ": {**site, "SITE_JOBS": "7"}}
    with running(script, environ={"SITE_JOB": "7"}):
        status = 4 if verdict == "hung" else 0
        result = padbpy(*QUICK, "--json", "-Ohang-command=true", status=status, **options)
        alone = padbpy("--full-report", "--json", *QUICK[1:], "7", **options)
    assert {one.document["diagnosis"]["verdict"] for one in (result, alone)} == {verdict}
    assert ("hang-command was not run" in result.err) == (verdict == "hung")


@pytest.mark.wide
def test_a_pipelines_reader_does_not_wait_for_itself(site):
    pipeline = '"$0" -c "while True: pass" | "$0" -c "$1" read'
    reader = SERIAL.replace("os.pipe()[0]", "0")
    options = {"rmgr": "site", "environ": {**site, "SITE_JOBS": "7"}}
    with running(["bash", "-c", pipeline, sys.executable, reader], environ={"SITE_JOB": "7"}):
        found = padbpy(*QUICK, "--json", **options).document
    assert found["launches"] == ["slow", "progressing"]
    assert "standard input from python" in found["diagnosis"]["summary"]


@pytest.mark.wide
@pytest.mark.parametrize("how", ["ctrl-c", "term", "kill"])
def test_nothing_is_left_behind(site, how):
    environ = {**os.environ, **site, "SITE_JOBS": "7 8"}
    argv = padbpy_argv("--sweep", f"-Oprogress-window={3 if how == 'kill' else 30}s", rmgr="site")
    options = {"env": environ, "stderr": subprocess.PIPE, "start_new_session": True}
    with blocked(SITE_JOB="7") as one, blocked(SITE_JOB="8") as other:
        with subprocess.Popen(argv, **options) as process:

            def agents():
                top = psutil.Process(process.pid)
                family, workers = top.children(recursive=True), top.children()
                return family if len(family) >= 4 and len(workers) == 2 else None

            family = wait_for(agents, "two agents")
            if how == "ctrl-c":
                os.killpg(process.pid, signal.SIGINT)
            else:
                process.send_signal(signal.SIGTERM if how == "term" else signal.SIGKILL)
            assert process.communicate(timeout=60)[1] == b""
        assert process.returncode == {"ctrl-c": 130, "term": 143, "kill": -9}[how]
        wait_for(lambda: not any(map(lives, family)), "the workers and agents to exit")
        assert runs_untraced(one.pids[0]) and runs_untraced(other.pids[0])


def lives(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


GRID = f"""<job_info><queue_info><job_list state="running"><JB_job_number>7</JB_job_number>
<JB_owner>{ME}</JB_owner><state>r</state><queue_name>all.q@localhost</queue_name><slots>4</slots>
</job_list></queue_info></job_info>"""
PBS = f"""Job Id: 7.head
    Job_Name = solver
    Job_Owner = {ME}@login
    job_state = R
    exec_host = localhost/0*4
    Resource_List.ncpus = 4"""
LSF = json.dumps(
    {"RECORDS": [{"JOBID": "7", "STAT": "RUN", "USER": ME, "EXEC_HOST": "4*localhost"}]}
)
# It fills in the format, which is the last word of a listing and the last but one of a query.
FLUX = f"""#!{sys.executable}
import sys, types
sys.argv[1] == "jobs" or sys.exit(1)
job = dict(state="RUN", username="{ME}", nnodes=1, nodelist="localhost", runtime=60.5, name="x")
print(sys.argv[sys.argv.index("-no") + 1].format(id=types.SimpleNamespace(dec=7), ncores=4, **job))
"""
STAND_INS = {
    "pbs": ("qstat", f"#!/bin/sh\necho '{PBS}'", {"PBS_JOBID": "7.head"}),
    "gridengine": ("qstat", f"#!/bin/sh\necho '{GRID}'", {"JOB_ID": "7"}),
    "lsf": ("bjobs", f"#!/bin/sh\necho '{LSF}'", {"LSB_JOBID": "7"}),
    "flux": ("flux", FLUX, {"FLUX_JOB_ID": "f8"}),
}


@pytest.mark.wide
@pytest.mark.parametrize("rmgr", STAND_INS)
def test_each_scheduler(rmgr, tmp_path):
    command, script, marks = STAND_INS[rmgr]
    (tmp_path / command).write_text(script)
    (tmp_path / command).chmod(0o755)
    options = {"rmgr": rmgr, "environ": {"PATH": str(tmp_path)}, "status": 4}
    with blocked(**marks):
        found = padbpy(*QUICK, "--json", "--all-users", **options).document
    assert (found["job"]["rmgr"], found["cpus"], found["bound"]) == (rmgr, 4, "at least")
    assert found["hung_seconds"] == found["diagnosis"]["seconds"]


@pytest.mark.wide
def test_watch_ends_with_the_jobs_that_were_named():
    with mpi_job(OPEN_MPI, 2, build("receive_ring.c", OPEN_MPI)) as job:
        argv = padbpy_argv(*QUICK, "--watch", "--json", "-Ointerval=0.1s", job.id)
        process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        for _ in range(2):
            assert json.loads(process.stdout.readline())["diagnosis"]["verdict"] == "hung"
    assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 0

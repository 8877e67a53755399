"""--usage on real processes, from /proc."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from tests.support import PROGRAMS, require
from tests.support.command import padbpy, padbpy_argv
from tests.support.jobs import OPEN_MPI, mpi_job, running
from tests.support.standin import StandIns

MB = 1 << 20
LOAD = (sys.executable, PROGRAMS / "known_load.py")
QUICK = "-Oprogress-window=0.3"


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:4])


def test_ranks_have_their_own_figures():
    with mpi_job(OPEN_MPI, 2, *LOAD, "1,0", "120,10", "0,80") as job:
        before = cpu_seconds(job.pids[0])
        document = padbpy("--usage", "--json", QUICK, job.id).document
        after = cpu_seconds(job.pids[0])
        text = padbpy("--usage", QUICK, "-r", 1, job.id).out
        assert "no such rank" in padbpy("--usage", "-r", 9, job.id, status=2).err
    (node,), (launch,) = document["usage"]["nodes"], document["usage"]["launches"]
    busy, idle = launch["ranks"]
    assert [busy["pid"], idle["pid"]] == [job.pids[0], job.pids[1]]
    assert before - 0.02 <= busy["cpu_seconds"] <= after + 0.02
    assert idle["cpus_busy"] == 0
    assert 120 * MB < busy["memory_bytes"] < 150 * MB
    assert idle["memory_bytes"] < 40 * MB < 80 * MB < idle["peak_memory_bytes"]
    assert 130 * MB < node["memory_bytes"] < 180 * MB
    assert (node["cpu_source"], node["memory_source"], node["cpus"]) == ("/proc", "/proc", None)
    assert "memory_imbalance" in [one["kind"] for one in document["advice"]]
    assert "1 of 2 ranks" in text
    assert f" {job.pids[1]} " in text


@pytest.mark.wide
def test_ranks_piled_on_one_core():
    require(os.cpu_count() > 1, "two CPUs")
    cpu = min(os.sched_getaffinity(0))
    with mpi_job(OPEN_MPI, 2, "taskset", "-c", cpu, *LOAD, 1, 1) as job:
        assert f"Ranks [0-1] are piled on CPU {cpu}" in padbpy("--usage", QUICK, job.id).out


def test_shared_pages_count_once_and_ended_children_count():
    program = """if True:
        import os, time
        if not os.fork():
            while time.process_time() < 0.3: pass
            os._exit(0)
        os.wait()
        held = b"x" * (100 << 20)
        if all(os.fork() for _ in range(3)): print("ready 0", os.getpid(), flush=True)
        time.sleep(600)"""
    with running([sys.executable, "-c", program]) as job:
        document = padbpy("--usage", "--json", QUICK, job.id, rmgr="local").document
    (node,) = document["usage"]["nodes"]
    assert 100 * MB < node["memory_bytes"] < 130 * MB
    assert node["cpu_seconds"] >= 0.28
    assert len(node["processes"]) == 4


@pytest.mark.wide
def test_watch_keeps_a_history():
    with running([*LOAD, 0, 30]) as job:
        flags = ("--usage", "--json", "--watch", "-Ointerval=0.1", QUICK)
        argv = padbpy_argv(*flags, job.id, rmgr="local")
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as watch:
            try:
                documents = [json.loads(watch.stdout.readline()) for _ in range(3)]
            finally:
                watch.terminate()
    histories = [one["usage"]["nodes"][0]["memory_bytes_history"] for one in documents]
    assert [len(one) for one in histories] == [1, 2, 3]
    assert histories[2][:2] == histories[1]


@pytest.mark.wide
@pytest.mark.parametrize("inside", [False, True])
def test_a_serial_pbs_job_and_not_its_neighbour(tmp_path, monkeypatch, inside):
    number = os.getpid()
    record = (
        f"Job Id: {number}.head\n    Job_Owner = {psutil.Process().username()}@login\n"
        "    job_state = R\n    exec_host = localhost/0-3\n    Resource_List.mem = 100mb\n"
    )
    own, other = ({"PBS_JOBID": f"{prefix}{number}.head"} for prefix in ("", "1"))
    with running([*LOAD, 0, 90], environ=own) as job, running([*LOAD, 0, 50], environ=other):
        StandIns(tmp_path, monkeypatch).answer("qstat", record)
        which = {"environ": own} if inside else {}
        arguments = ("--usage", "--json", QUICK, *([] if inside else [number]))
        document = padbpy(*arguments, rmgr="pbs", **which).document
    (node,) = document["usage"]["nodes"]
    assert [one["pid"] for one in node["processes"]] == [job.pids[0]]
    assert (node["cpus"], node["requested_memory_bytes"]) == (4, 100 * MB)
    assert {"idle_cores", "memory_near_limit"} <= {one["kind"] for one in document["advice"]}

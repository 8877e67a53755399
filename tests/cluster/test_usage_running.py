"""--usage of running Slurm jobs, against what the kernel says of their processes."""

import json
import shutil
import time

import pytest

from tests.support import PROGRAMS, require, wait_for
from tests.support.cluster import VENV

MB = 1 << 20
LOAD = "python3 /home/site/known_load.py"


def install_load(cluster):
    shutil.copy(PROGRAMS / "known_load.py", cluster.outside("/home/site"))


def require_cgroups(cluster):
    require("task/cgroup" in cluster.shell("scontrol show config"), "v1 memory cgroups")


@pytest.mark.wide
def test_a_known_load(accounted):
    require_cgroups(accounted)
    install_load(accounted)
    options = "-N2 --ntasks-per-node=2 -c2 --mem=1000 -t 10"
    job = accounted.sbatch(f"srun {LOAD} 1,0,0,0 200,20,20,20 0,0,300,0", options, ranks=4)
    _, pid, host = job.places[0]
    busy = accounted.processes(host)[pid]
    began, before = time.monotonic(), sum(busy.cpu_times()[:2])
    document = accounted.padbpy("--usage", "--json", job.id).document
    after, took = sum(busy.cpu_times()[:2]), time.monotonic() - began

    usage = document["usage"]
    (launch,), (first, second) = usage["launches"], usage["nodes"]
    ranks, window = launch["ranks"], usage["window_seconds"]
    assert [(one["rank"], one["pid"], one["host"]) for one in ranks] == job.places
    assert before - 0.02 <= ranks[0]["cpu_seconds"] <= after + 0.02
    # Outside the window, the rank can have used at most one CPU.
    assert after - before - (took - window) - 0.1 <= ranks[0]["cpus_busy"] * window
    assert 0 < ranks[0]["cpus_busy"] * window <= after - before + 0.1
    assert first["cpus_busy"] == pytest.approx(ranks[0]["cpus_busy"], abs=0.15)
    assert second["cpus_busy"] < 0.1
    assert before <= first["cpu_seconds"] <= after + 3
    assert 220 * MB < first["memory_bytes"] < 245 * MB
    assert 40 * MB < second["memory_bytes"] < 60 * MB
    assert 300 * MB < second["peak_memory_bytes"] < 370 * MB
    assert 300 * MB < ranks[2]["peak_memory_bytes"] < 320 * MB
    for node in (first, second):
        assert node["cpu_source"] == node["memory_source"] == "cgroup v1"
        assert node["requested_memory_bytes"] == node["memory_limit_bytes"] == 1000 * MB
        assert node["cpus"] == 4
    assert usage["time_limit_seconds"] == 600
    assert "idle_cores" in [one["kind"] for one in document["advice"]]

    text = accounted.padbpy("--usage", job.id, "--hosts", "v6,v16").out
    assert "for 1 of 2 nodes" in text and "ask for" not in text and "\nv16" not in text


@pytest.mark.wide
def test_inside_a_script_padbpy_counts_neither_itself_nor_the_page_cache(accounted):
    require_cgroups(accounted)
    require(accounted.shell("stat -f -c %T /home") != "tmpfs", "a cluster folder on a disk")
    script = f"head -c 60M /dev/zero >big$$; {VENV}/bin/padbpy --usage --json; rm big$$; echo over"
    job = accounted.submit(script, "-N2 --mem=300")
    wait_for(lambda: "over\n" in job.output(), "the script to end")
    document = json.loads(job.output().splitlines()[0])
    assert document["job"]["id"] == job.id
    first, second = document["usage"]["nodes"]
    assert [one["name"] for one in first["processes"]] == ["slurm_script"]
    assert "processes" not in second
    assert document["usage"]["launches"] == []
    assert first["cache_bytes"] > 50 * MB
    assert max(first["memory_bytes"], second["memory_bytes"]) < 8 * MB


@pytest.mark.wide
def test_without_cgroups_the_figures_are_from_proc(cluster):
    install_load(cluster)
    job = cluster.sbatch(f"{LOAD} 0 95", "-N1 --mem=100", ranks=1)
    text = cluster.padbpy("--usage", job.id).out
    assert "Source  /proc" in text
    assert "the request on" in text


@pytest.mark.wide
@pytest.mark.parametrize(("launcher", "said"), [("srun", "ran out of memory"), ("", "has killed")])
def test_a_kill_for_memory_is_reported(accounted, launcher, said):
    require_cgroups(accounted)
    script = f"{launcher} python3 -c 'b\"x\" * (900 << 20)'; echo over; sleep 600"
    job = accounted.submit(script, "-n1 --mem=100")
    wait_for(lambda: "over\n" in job.output(), "the kill")
    wait_for(lambda: said in accounted.padbpy("--usage", job.id).out, "word of it")
    advice = accounted.padbpy("--usage", "--json", job.id).document["advice"]
    assert advice[0]["kind"] == "out_of_memory"

"""--usage for finished jobs, under real Slurm with and without accounting."""

import json
import re
import shlex

import pytest

from tests.support import wait_for

MB = 1 << 20
# It holds its memory for several samples, and then reports what it used.
LOAD = """
import resource, time
held = b"x" * (120 << 20)
while time.process_time() < 1.5:
    pass
time.sleep(3)
print("used", time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""
RUN_LOAD = f"/usr/bin/python3 -c {shlex.quote(LOAD)}"


def ended(cluster, job):
    wait_for(lambda: not cluster.shell(f"squeue -h -j {job.id}"), "the job to end", seconds=120)
    return job


def usage(cluster, job_id, status=0):
    return json.loads(cluster.padbpy("--usage", "--json", job_id, status=status).out)


def kinds(document):
    return [advice["kind"] for advice in document["advice"]]


def test_watching_a_known_load_ends_with_its_figures(accounted):
    job = accounted.submit(f"srun -c2 {RUN_LOAD}", "-n1 -c2 --mem=600 -t 600 -J 'a|b\n1|c'")
    watched = accounted.padbpy("--usage", "--watch", "-Ointerval=1", "--json", job.id)
    document = json.loads(watched.out.splitlines()[-1])
    cpu, memory = map(float, re.search(r"used (\S+) (\d+)", job.output()).groups())
    account = document["account"]
    assert (account["state"], account["exit_status"], account["cpus"]) == ("COMPLETED", 0, 2)
    (load,) = (step for step in account["steps"] if step["name"] == "python3")
    assert load["cpu_seconds"] == pytest.approx(cpu, abs=0.3)
    total = sum(step["cpu_seconds"] for step in account["steps"] if step["name"] != "padbpy")
    assert account["cpu_seconds"] == pytest.approx(total, abs=0.05)
    assert account["peak_memory_bytes"] == pytest.approx(memory, abs=20 * MB)
    assert (account["memory_limit_bytes"], account["time_limit_seconds"]) == (600 * MB, 36000)
    wall = int(accounted.shell(f"sacct -n -X -j {job.id} -o ElapsedRaw"))
    assert document["cpu_efficiency"] == pytest.approx(account["cpu_seconds"] / wall / 2, abs=1e-3)
    assert document["memory_efficiency"] == pytest.approx(memory / (600 * MB), abs=0.04)
    assert kinds(document) == ["memory_unused", "time_unused", "idle_cores", "better_request"]
    flags = document["advice"][-1]["text"].partition("try: ")[2]
    assert flags.startswith("--ntasks=1 --cpus-per-task=1 --mem=200M --time=")
    accounted.shell(f"sbatch --test-only {flags} --wrap true")
    text = accounted.padbpy("--usage", job.id).out
    assert re.search(r"^CPU: +[0-9.]+% efficient", text, re.M)


@pytest.mark.wide
def test_without_accounting_the_controller_s_memory_is_shown(cluster):
    job = ended(cluster, cluster.submit("exit 3", "-n1 --mem=200 -t 10"))
    text = cluster.padbpy("--usage", job.id, status=3).out
    assert "accounting is turned off" in text
    assert "FAILED, exit status 3" in text
    assert "of 10m00s allowed" in text
    assert "unknown, of 200 MB allowed" in text
    assert "%" not in text


@pytest.mark.wide
def test_jobs_that_end_badly(accounted):
    failed = accounted.submit("exit 3", "-n1")
    held = accounted.submit("true", "-n1 -H")
    accounted.shell(f"scancel {held.id}")
    account = usage(accounted, ended(accounted, failed).id)["account"]
    assert (account["ending"], account["exit_status"]) == ("failed", 3)
    assert "never started" in accounted.padbpy("--usage", held.id).out
    if "task/cgroup" in accounted.shell("scontrol show config"):
        greedy = ended(accounted, accounted.submit(RUN_LOAD, "-n1 --mem=50"))
        document = usage(accounted, greedy.id)
        assert kinds(document)[0] == "out_of_memory"
        assert document["advice"][-1]["text"].endswith("--mem=100M")


@pytest.mark.wide
def test_array_elements_and_components(accounted):
    mixed = accounted.submit("srun --het-group=0,1 true", "-n1 : -n2")
    array = ended(accounted, accounted.submit("exit $SLURM_ARRAY_TASK_ID", "-n1 --array=1-2"))
    for index in (1, 2):
        assert usage(accounted, f"{array.id}_{index}")["account"]["exit_status"] == index
    whole = usage(accounted, ended(accounted, mixed).id)["account"]
    assert (whole["cpus"], whole["components"]) == (3, [f"{mixed.id}+0", f"{mixed.id}+1"])
    assert usage(accounted, f"{mixed.id}+1")["account"]["cpus"] == 2


@pytest.mark.wide
def test_two_nodes_memory_is_whole_or_unknown(accounted):
    job = ended(accounted, accounted.submit(f"srun {RUN_LOAD}", "-N2 -n2 --mem=600"))
    document = usage(accounted, job.id)
    traced = json.loads(accounted.padbpy("--trace", "--json", job.id).out)["resources"]
    peak = document["account"]["peak_memory_bytes"]
    assert peak == traced["peak_memory_bytes"]
    assert peak is None or peak > 240 * MB
    assert peak or (
        document["memory_efficiency"] is None and "memory_unused" not in kinds(document)
    )
    assert document["account"]["cpu_seconds"] >= 2.9


@pytest.mark.wide
def test_an_element_that_never_started(accounted):
    array = accounted.submit("true", "-n1 -H --array=1-8%2")
    accounted.shell(f"scancel {array.id}")
    assert "never started" in accounted.padbpy("--usage", f"{array.id}_7").out
    asked = f"sacct -n -P -j {array.id} -o JobID,State"
    wait_for(lambda: "]|CANCELLED" in accounted.shell(asked), "its record, with the indices")
    assert "never started" in accounted.padbpy("--trace", f"{array.id}_7").out
    assert "8 CANCELLED" in accounted.padbpy("--trace", array.id).out


def test_a_finished_step_is_not_taken_for_the_whole_job(accounted):
    job = accounted.shell("sbatch --parsable --wait --wrap 'srun true'")
    notes = accounted.padbpy("--usage", "--json", f"{job}.0").document["notes"]
    assert any("whole job" in note["text"] for note in notes)

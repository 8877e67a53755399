"""--trace under real Slurm, with and without accounting."""

import json
import re

import pytest

from tests.support import wait_for


def trace(cluster, job_id):
    return json.loads(cluster.padbpy("--trace", "--json", job_id).out)


def recorded(cluster, job_id, state):
    def whole():
        # At first a record can lack its partition and name.
        row = cluster.shell(f"sacct -n -P -X -j {job_id} -o Partition,State")
        return re.match(rf"\w+\|{state}", row)

    wait_for(whole, f"sacct to say {state}", seconds=120)


def kinds(document):
    return " ".join(event["kind"] for event in document["events"] if event["kind"] != "other")


def test_a_job_s_timeline(accounted):
    job = accounted.submit("srun hostname; exit 3", "-n1 -p short -t 5 -J 'a|b\n1|c'")
    recorded(accounted, job.id, "FAILED")
    document = trace(accounted, job.id)
    assert kinds(document) == "queued started step step ended"
    assert document["job"]["hosts"] == job.output().split()
    assert (document["job"]["owner"], document["job"]["name"]) == ("alice", "a|b\n1|c")
    assert (document["queue"], document["exit_status"], document["missing"]) == ("short", 3, [])
    assert document["resources"]["time_limit_seconds"] == 300
    assert "FAILED, exit status 3" in accounted.padbpy("--trace", job.id).out.splitlines()[0]
    assert "has no job 999999" in accounted.padbpy("--trace", 999999, status=1).err


@pytest.mark.wide
def test_without_accounting_it_says_so(cluster):
    assert "accounting is turned off" in cluster.padbpy("--trace", 1, status=1).err


@pytest.mark.wide
def test_requeued_cancelled_and_array_jobs(accounted):
    held = accounted.submit("true", "-n1 -H")
    again = accounted.submit("sleep 600", "-n1")
    array = accounted.submit("exit $SLURM_ARRAY_TASK_ID", "-n1 --array=1-2")
    recorded(accounted, again.id, "RUNNING")
    assert trace(accounted, again.id)["job"]["state"] == "running"
    accounted.shell(f"scontrol requeue {again.id}")
    wait_for(lambda: accounted.shell(f"squeue -h -t PD -j {again.id}"), "the requeue", seconds=60)
    accounted.shell(f"scancel {held.id} {again.id}")
    for job in (held, again):
        recorded(accounted, job.id, "CANCELLED")
    assert "never started" in accounted.padbpy("--trace", held.id).out
    assert kinds(trace(accounted, again.id)) == "queued started requeued ended"
    assert "never started" not in accounted.padbpy("--trace", again.id).out
    for index in (1, 2):
        recorded(accounted, f"{array.id}_{index}", "FAILED")
        assert trace(accounted, f"{array.id}_{index}")["exit_status"] == index
    assert "2 FAILED" in accounted.padbpy("--trace", array.id).out

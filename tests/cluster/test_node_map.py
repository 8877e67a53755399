import contextlib
import re

import pytest

from tests.support import wait_for
from tests.support.cluster import NODES, VENV

SMALL = "--mem=100"


def await_running(cluster, count):
    def running():
        return len(cluster.shell("squeue -h -t R -o %i", user="root").split()) == count

    wait_for(running, f"{count} running jobs")


@contextlib.contextmanager
def changed(cluster, change, undo):
    try:
        cluster.shell(change, user="root")
        yield
    finally:
        cluster.shell(undo, user="root")


def test_two_jobs_and_a_drained_node(cluster):
    own = cluster.submit("sleep 300", f"-w v5,v6 -N2 --exclusive {SMALL} -J tide")
    name = "$'x|y\\n9|RUNNING|eve|main|v16|0:01|1:00|1|z'"
    other = cluster.submit("sleep 300", f"-w v15 {SMALL} -J {name}", user="bob")
    cluster.submit("true", "-H -a 1-5")
    await_running(cluster, 2)
    update = "scontrol update nodename=v16 state="
    with changed(cluster, update + "drain reason='bad fan'", update + "resume"):
        text = cluster.padbpy("--node-map").out
        document = cluster.padbpy("--node-map", "--json", "-u", "bob").document
    assert re.findall(r"^(.) (v\d+)  ", text, re.M) == list(zip("AAa-", NODES))
    assert re.search(rf"^A\* {own.id} +alice +tide .* v\[5-6\]$", text, re.M)
    assert "- v16 drained: bad fan (root 20" in text
    assert [node["state"] for node in document["nodes"]] == ["busy", "busy", "mixed", "drained"]
    assert {job["id"]: job["letter"] for job in document["jobs"]} == {own.id: "a", other.id: "A"}
    (main,) = document["partitions"]
    assert (main["running_jobs"], main["waiting_jobs"], main["limits"]) == (2, 5, {})
    assert document["missing"] == []


@pytest.mark.wide
def test_families_and_partitions_under_watch(accounted):
    array = accounted.submit("sleep 300", f"-a 1-2 -w v16 -p short {SMALL}", user="bob")
    mixed = accounted.submit("sleep 300", f"-w v5 {SMALL} : -w v6 {SMALL}")
    await_running(accounted, 4)
    command = f"{VENV}/bin/padbpy --node-map --json --watch -Ointerval=1 | head -2"
    first, second = accounted.run("timeout", "60", "bash", "-c", command).documents
    for document in first, second:
        families = {(job["part_of"], job["letter"]) for job in document["jobs"]}
        assert families == {(array.id, "a"), (mixed.id, "A")}
    assert first["nodes"][3]["partitions"] == ["main", "short"]
    assert first["partitions"][1]["limits"] == {"time_seconds": 1800, "nodes": 1}


@pytest.mark.wide
def test_private_jobs_do_not_leave_their_nodes_idle(cluster):
    cluster.submit("sleep 300", f"-w v5,v6 -N2 {SMALL}", user="bob")
    cluster.submit("sleep 300", f"-w v6,v15 -N2 {SMALL}")
    await_running(cluster, 2)
    conf = cluster.shell("scontrol show config | sed -n 's/^SLURM_CONF *= //p'")
    hide = f"echo PrivateData=jobs >>{conf}; scontrol reconfigure"
    show = f"sed -i --follow-symlinks /^PrivateData=jobs/d {conf}; scontrol reconfigure"
    with changed(cluster, hide, show):
        wait_for(lambda: "bob" not in cluster.shell("squeue"), "bob's job to be hidden")
        text = cluster.padbpy("--node-map", status=3).out
    assert re.findall(r"^(.) (v\d+)  ", text, re.M) == list(zip("=&A.", NODES))
    assert "PrivateData" in text

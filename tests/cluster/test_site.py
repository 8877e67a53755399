"""Nodes that cannot see the installation or are shared, and --check."""

import contextlib

import pytest

from tests.support.cluster import LAUNCHES, NODES, VENV, places

RING = " ".join(LAUNCHES["pmix"])


@contextlib.contextmanager
def hidden(cluster, host, path):
    cover = "/dev/null" if path.startswith("/usr/bin/") else "/run/sshd"
    cluster.shell(f"mount --bind {cover} $(realpath {path})", user="root", host=host)
    try:
        yield
    finally:
        cluster.shell(f"umount $(realpath {path})", user="root", host=host)


def by_name(document):
    found = {}
    for check in document["checks"]:
        found.setdefault(check["name"], []).append((check["status"], check.get("hosts", [])))
    return found


@pytest.mark.parametrize(
    ("mode", "prefix"),
    [
        ("rmgr", ""),
        *(
            pytest.param(mode, "sg proj -c", marks=pytest.mark.wide)
            for mode in ("rmgr", "ssh", "pdsh", "clush", "paramiko")
        ),
    ],
)
def test_the_agent_is_sent_to_a_node_that_cannot_see_it(cluster, mode, prefix):
    job = cluster.sbatch(RING, prefix=prefix)
    with hidden(cluster, "v6", VENV):
        document = cluster.padbpy(
            "--json", "--full-report", f"-Olaunch-mode={mode}", job.id
        ).document
    assert places(document) == job.places
    for rank in document["ranks"]:
        assert "receive_ring.c" in [frame["file"] for frame in rank["threads"][0]["frames"]]
        assert rank["queues"]["receives"][0]["tag"] == 77
    (note,) = document["notes"]
    assert note["hosts"] == ["v6"] and "unavailable that way: the arguments" in note["text"]
    assert document["diagnosis"]["verdict"] == "hung"


@pytest.mark.wide
def test_roots_agent_is_sent_to_such_a_node_too(cluster):
    job = cluster.sbatch(RING)
    with hidden(cluster, "v6", VENV):
        document = cluster.padbpy("--json", "--full-report", job.id, user="root").document
    assert places(document) == job.places
    assert [note["hosts"] for note in document["notes"]] == [["v6"]]
    assert all(rank["queues"]["receives"][0]["tag"] == 77 for rank in document["ranks"])
    assert document["diagnosis"]["verdict"] == "hung"


@pytest.mark.wide
def test_a_node_with_no_python_costs_only_its_ranks(cluster):
    job = cluster.sbatch(RING)
    with hidden(cluster, "v6", VENV), hidden(cluster, "v6", "/usr/bin/python3"):
        result = cluster.padbpy("--json", "-x", "-Olaunch-mode=ssh", job.id, status=3)
    assert len(result.document["ranks"]) == 6 and "has no Python 3.9" in result.err


@pytest.mark.wide
def test_the_check_tries_every_transport_and_names_what_is_lacking(cluster):
    job = cluster.sbatch(RING)
    with hidden(cluster, "v15", "/usr/bin/gdb"):
        document = cluster.padbpy("--check", "--json", job.id).document
    found = by_name(document)
    for mode in ("rmgr", "ssh", "pdsh", "clush", "paramiko"):
        assert found[f"transport {mode}"] == [("ok", NODES)]
    assert found["gdb"] == [("ok", ["v5", "v6", "v16"]), ("limited", ["v15"])]
    for name in ("scheduler", "job", "agent", "libdw", "ptrace", "ranks", "MPI library"):
        assert [status for status, _ in found[name]] == ["ok"], name
    assert all(one.get("remedy") for one in document["checks"] if one["status"] == "limited")


@pytest.mark.wide
def test_the_check_fails_where_no_transport_works(cluster):
    result = cluster.padbpy("--check", "--hosts", "v5,v6", "-Oremote-shell=false", status=1)
    assert "FAILED   launch-mode" in result.out and "(on v[5-6])" in result.out


@pytest.mark.wide
def test_a_serial_job_is_found_beside_another_launch(cluster):
    cluster.sbatch(RING)
    script = "import os, socket, time; "
    script += "print('ready 0', os.getpid(), socket.gethostname(), flush=True); time.sleep(3600)"
    job = cluster.sbatch(f'python3 -c "{script}"', "-w v5 -n1", ranks=1)
    assert places(cluster.padbpy("--json", "-x", job.id).document) == job.places

"""Jobs on the cluster's nodes that Slurm knows nothing of: under PBS, or under mpirun alone."""

import pytest

from tests.support.cluster import LAUNCHES, NODES, OPEN_MPI_RUN, VENV, places
from tests.support.command import functions
from tests.support.jobs import OPEN_MPI_WHEEL

RING, MPICH_RING = LAUNCHES["openmpi"][1], LAUNCHES["mpich"][1]
HOSTS = ",".join(f"{node}:2" for node in NODES)
QSTAT = """#!/bin/sh
cat <<END
Job Id: 77.head
    Job_Name = ring
    Job_Owner = alice@login
    job_state = R
    exec_host = v[5-6,15-16]/cpus=0-7/mems=0-1
END
"""


@pytest.mark.wide
@pytest.mark.parametrize(
    "export",
    ["-x PBS_JOBID", ""],
    ids=["every-rank-marked", "only-mpirun"],
)
def test_pbs_reaches_its_own_job_over_ssh(cluster, export):
    qstat = cluster.outside("/home/site/pbs/qstat")
    qstat.parent.mkdir(exist_ok=True)
    qstat.write_text(QSTAT)
    qstat.chmod(0o755)
    command = f"{OPEN_MPI_RUN} {export} -H {HOSTS} {RING}"
    cluster.background(f"PBS_JOBID=177.head {command}", 8, host="v5")
    job = cluster.background(f"PBS_JOBID=77.head {command}", 8, host="v5")
    for job_id in ("77", "77.head"):
        path = ["PATH=/home/site/pbs:/usr/bin:/bin"]
        document = cluster.padbpy(
            "--json", "--full-report", "-Ormgr=pbs", job_id, environ=path
        ).document
        assert document["job"]["hosts"] == NODES
        assert places(document) == job.places
        assert all("main" in functions(rank) for rank in document["ranks"])


def launch(cluster, name):
    if name == "openmpi5":
        program = cluster.install("receive_ring.c", OPEN_MPI_WHEEL)
        return (
            f"{VENV}/bin/mpirun --prefix {VENV} -x LD_LIBRARY_PATH={VENV}/lib -H {HOSTS} {program}"
        )
    return {
        "openmpi4": f"{OPEN_MPI_RUN} -H {HOSTS} {RING}",
        "daemonized": f"{OPEN_MPI_RUN} --mca plm_rsh_no_tree_spawn 1 -H {HOSTS} {RING}",
        "tree": f"{OPEN_MPI_RUN} --mca routed_radix 1 -H {HOSTS} {RING}",
        "hydra": f"mpirun.mpich -hosts {HOSTS} -n 8 {MPICH_RING}",
    }[name]


@pytest.mark.wide
@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("openmpi4", "login"),
        ("daemonized", "login"),
        ("tree", "v5"),
        ("openmpi5", "login"),
        ("hydra", "login"),
        ("openmpi5", "v6"),
        ("hydra", "v6"),
    ],
)
def test_mpirun_on_several_hosts_beside_another(cluster, name, host):
    cluster.background(launch(cluster, name), 8, host=host)
    job = cluster.background(launch(cluster, name), 8, host=host)
    document = cluster.padbpy("--json", "-x", "-Ormgr=mpirun", job.id, host=host).document
    assert places(document) == job.places
    assert document["job"]["hosts"] == NODES or host == "v6"


@pytest.mark.wide
def test_hosts_overrides_the_list_and_a_pid_needs_no_rmgr(cluster):
    job = cluster.background(launch(cluster, "openmpi4"), 8)
    assert "v[5-6,15-16]" in cluster.padbpy("--job-info", "-Ormgr=mpirun", job.id).out
    document = cluster.padbpy("--json", "-x", "--hosts", "v[5-6]", job.id, status=3).document
    assert places(document) == job.places[:4]
    assert [one["ranks"] for one in document["missing"]] == [[4, 5, 6, 7]]

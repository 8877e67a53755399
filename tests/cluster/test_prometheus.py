"""The manual's cron lines, run by root against real Slurm."""

import shlex

import pytest

from tests.support import wait_for
from tests.support.cluster import NODES, VENV
from tests.support.command import Result
from tests.support.metrics import MB, Metrics, cron_command, install_script

NAME = 'a"b\\c\nété'


@pytest.mark.wide
def test_the_cron_lines(cluster):
    folder = "/home/site/metrics"
    cluster.outside(folder).mkdir(exist_ok=True)
    install_script(cluster.outside(folder), folder)

    def collect(name):
        argv = cron_command(name, folder, f"{VENV}/bin")
        assert cluster.run(*argv, user="root") == Result(0, "", "")  # or cron would send mail
        return Metrics(cluster.outside(f"{folder}/padbpy-{name}.prom").read_text())

    options = f"-w v5,v6 -N2 --mem=200 -J {shlex.quote(NAME)}"
    hung = cluster.sbatch("srun --mpi=pmix /home/site/openmpi/receive_ring", options, ranks=2)
    usage, nodes, sweep = map(collect, ("usage", "nodes", "sweep"))
    own = {"job_id": hung.id, "user": "alice"}
    assert sweep.value("sweep_verdict", verdict="hung", **own) == 1
    assert sweep.value("sweep_wasted_cpu_seconds", **own) > 0
    assert usage.by("node", "usage_requested_memory_bytes") == {"v5": 200 * MB, "v6": 200 * MB}
    assert all(MB < size < 200 * MB for size in usage.by("node", "usage_memory_bytes").values())
    assert usage.by("node", "usage_node_complete", **own) == {"v5": 1, "v6": 1}
    assert nodes.by("node", "node_job_info", **own) == {"v5": 1, "v6": 1}
    assert list(nodes.by("node", "node_load")) == NODES
    for mode, metrics in (("usage", usage), ("node_map", nodes), ("sweep", sweep)):
        assert metrics.by("name", f"{mode}_job_info", **own) == {NAME: 1}

    cluster.shell(f"scancel {hung.id}")
    wait_for(lambda: not cluster.shell("squeue -h"), "the job to end")
    assert not collect("usage").series("usage_job_info")
    assert not collect("sweep").series("sweep_verdict")
    # This cluster keeps no accounts.
    ended = Metrics(cluster.padbpy("--usage", "--prometheus", hung.id, status=3).out)
    assert ended.by("state", "usage_job_info") == {"finished": 1}
    assert ended.value("usage_job_complete") == 0
    assert ended.value("usage_final_cpu_seconds") is None

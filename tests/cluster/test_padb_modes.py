"""The modes that pause no rank, across nodes."""

import pytest

from tests.support import wait_for
from tests.support.cluster import LAUNCHES, places


@pytest.mark.wide
def test_processes_commands_and_signals(cluster):
    job = cluster.sbatch(f"srun --mpi=pmix {LAUNCHES['pmix'][1]}")
    assert places(cluster.padbpy("--json", "--proc-summary", job.id).document) == job.places
    command = ("--command", "-Ocommand=id -un", "-c", job.id)
    for user in ("alice", "root"):
        assert cluster.padbpy(*command, user=user).out.split()[1::2] == ["[0-7]", "alice"]
    assert cluster.unharmed(job)
    cluster.padbpy("--kill", "--signal=STOP", "-r5", job.id)
    states = cluster.padbpy("--proc-format=stat.state=S", "-Oproc-show-header=no", job.id).out
    assert [state == "T" for state in states.split()] == [rank == 5 for rank in range(8)]
    cluster.padbpy("--kill", "--signal=KILL", job.id)
    wait_for(lambda: not cluster.shell("squeue -h"), "the job to end")

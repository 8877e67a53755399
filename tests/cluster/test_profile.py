"""--profile across nodes, under real Slurm."""

import pytest

from tests.support.cluster import places
from tests.support.jobs import OPEN_MPI


@pytest.mark.wide
@pytest.mark.parametrize("user", ["alice", "root"])
def test_stragglers_that_share_a_node(cluster, user):
    program = cluster.install("timed_load.c", OPEN_MPI)
    job = cluster.sbatch(f"srun --mpi=pmix {program} 100 100 5000 5000 100")
    document = cluster.padbpy("--profile", "--json", job.id, user=user).document
    cluster.unharmed(job)
    found = document["profile"]
    assert (found["stragglers"], found["shared_host"]) == ([2, 3], places(document)[2][2])
    assert found["differences"][0]["function"] == "relax_cells"

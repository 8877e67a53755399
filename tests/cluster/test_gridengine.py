"""Real Grid Engine jobs. padbpy is given no -Ormgr, and Slurm is running beside it."""

import pytest

from tests.support import wait_for
from tests.support.cluster import LAUNCHES, NODES, OPEN_MPI_RUN, places
from tests.support.command import functions
from tests.support.gridengine import GridEngine

RING, MPICH_RING = LAUNCHES["openmpi"][1], LAUNCHES["mpich"][1]


@pytest.fixture(scope="module")
def running_grid(running_cluster):
    grid = GridEngine(running_cluster)
    try:
        grid.up()
        yield grid
    finally:
        grid.down()


@pytest.fixture
def grid(running_grid):
    yield running_grid
    running_grid.shell("qdel -f -u alice,bob; true", user="root")
    running_grid.cluster.clear()


def describe(grid, job_id, **options):
    return grid.padbpy("--json", "--job-info", job_id, **options).document["job"]


@pytest.mark.wide
@pytest.mark.parametrize(
    "script",
    [
        pytest.param(f"{OPEN_MPI_RUN} {RING}", id="openmpi"),
        pytest.param(f"mpirun.mpich {MPICH_RING}", id="hydra"),
    ],
)
def test_a_parallel_job_beside_another(grid, script):
    neighbour, job = (grid.submit(script, f"-pe mpi {ranks}") for ranks in (4, 8))
    grid.cluster.await_ranks(neighbour, 4)
    grid.cluster.await_ranks(job, 8)
    document = grid.padbpy("--json", "-x", job.id).document
    assert (document["job"]["rmgr"], document["job"]["owner"]) == ("gridengine", "alice")
    assert sorted(document["job"]["hosts"]) == sorted(NODES)
    assert document["job"]["hosts"][0] == job.places[0][2]
    assert places(document) == job.places
    assert all("main" in functions(rank) for rank in document["ranks"])
    assert grid.cluster.unharmed(job) and grid.cluster.unharmed(neighbour)


@pytest.mark.wide
def test_tasks_of_an_array_on_one_node(grid):
    array = grid.submit(f"{OPEN_MPI_RUN} {RING}", "-t 1-9:2 -tc 2 -pe mpi 2 -q all.q@v6")
    tasks = [grid.cluster.await_ranks(grid.task(array, index), 2) for index in (1, 3)]
    for task in tasks:
        assert places(grid.padbpy("--json", "-x", task.id).document) == task.places
    assert f"{array.id}.1, {array.id}.3" in grid.padbpy("-x", array.id, status=2).err
    assert describe(grid, tasks[0].id, user="bob")["hosts"] == ["v6"]
    assert grid.padbpy("--show-jobs").out.split() == [task.id for task in tasks]
    assert describe(grid, f"{array.id}.7")["state"] == "pending"
    grid.padbpy("--job-info", "-Ormgr=gridengine", f"{array.id}.6", status=1)


@pytest.mark.wide
def test_each_state(grid):
    job = grid.submit("sleep 600", "-h -N 'a&b<c'")
    assert describe(grid, job.id)["name"] == "a&b<c"
    for command, state in (("true", "pending"), ("qrls", "running"), ("qmod -sj", "suspended")):
        grid.shell(f"{command} {job.id}")
        wait_for(lambda state=state: describe(grid, job.id)["state"] == state, f"it to be {state}")
    # Only the latest is kept by the master, so the other comes from the accounting file.
    ended = [grid.submit("true", "-sync y") for _ in range(2)]
    for one in ended:
        wait_for(lambda one=one: describe(grid, one.id)["state"] == "finished", "it to finish")
    assert "knows no job" in grid.padbpy("-x", "-Ormgr=gridengine", "9999", status=1).err

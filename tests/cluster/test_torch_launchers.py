"""PyTorch's ranks, however srun started them."""

import contextlib

import psutil
import pytest

from padbpy.agent.linux import procfs
from tests.support import require_command, wait_for
from tests.support.cluster import RUN, places
from tests.support.cluster_pytorch import LAUNCHERS, submit, torch_job
from tests.support.settling import await_turns
from tests.support.supervised import said_of_hangs

pytestmark = pytest.mark.wide


def connected_agents(cluster):
    found = []
    for process in cluster.users_processes():
        with contextlib.suppress(psutil.Error, OSError):
            files = procfs.descriptors(process.pid).values()
            connected = any(file.startswith("socket:") for file in files)
            found += [process] * (connected and process.name() == "pt_elastic")
    return found


def found(cluster, job, **where):
    document = cluster.padbpy("--json", "-x", job.id, **where).document
    return places(document), document["launch"]["size"]


@pytest.mark.parametrize(("launcher", "release"), [("c10d", "2.13"), ("srun", "2.9")])
def test_ranks_whose_variables_number_them(cluster, launcher, release):
    job = torch_job(cluster, "rank0_metric.py", ranks=2, launcher=launcher, release=release)
    assert found(cluster, job) == (job.places, 2)


@pytest.mark.parametrize(
    ("launcher", "command"),
    [
        ("torchrun", "numbered.py"),
        ("bare", "numbered.py"),
        ("parents", "parent.py fork 2"),
        ("parents", "parent.py fork 2 late"),
    ],
)
def test_four_ranks_on_two_nodes_as_their_owner_and_as_root(cluster, launcher, command):
    job = torch_job(cluster, *command.split(), launcher=launcher)
    await_turns(cluster.users_pids)
    assert found(cluster, job) == (job.places, 4)
    assert found(cluster, job, user="root") == (job.places, 4)


def test_lightning_under_srun(cluster):
    job = torch_job(cluster, "lit.py", "ddp", 2, 1, ranks=2, launcher="bare", release="launchers")
    assert found(cluster, job) == (job.places, 2)


def test_deepspeed_over_pdsh(cluster):
    require_command("pdsh")
    hosts = "scontrol show hostnames | sed 's/$/ slots=1/' >hosts;"
    exports = "env | grep -E '^(GLOO|OMP|DS)_' >.deepspeed_env;"
    runner = "$PYTHON -m deepspeed.launcher.runner -H hosts --master_port $PORT"
    options = {"release": "launchers", "environ": {"DS_ACCELERATOR": "cpu"}}
    launcher = (hosts + exports, runner)
    job = torch_job(cluster, "numbered.py", ranks=2, launcher=launcher, **options)
    assert found(cluster, job) == (job.places, 2)


def test_a_step_on_each_node_makes_one_world(cluster):
    variables = "RANK=$((2 * FIRST + SLURM_PROCID)) WORLD_SIZE=4"
    srun = 'each() { FIRST=0 srun -N1 -n2 "$@" & FIRST=1 srun -r1 -N1 -n2 "$@"; }; each'
    job = torch_job(cluster, "numbered.py", launcher=(srun, f"env {variables} $PYTHON"))
    assert found(cluster, job) == (job.places, 4)


def test_a_rendezvous_that_lacks_a_node(cluster):
    srun, torchrun = LAUNCHERS["c10d"]
    job = submit(cluster, "numbered.py", launcher=(srun, torchrun.replace("$NODES", "3")))
    wait_for(lambda: len(connected_agents(cluster)) == 2, "torchrun on both nodes", seconds=180)
    await_turns(cluster.users_pids)
    said = " ".join(cluster.padbpy("-x", job.id, status=1).err.split())
    assert "torchrun waits at the rendezvous on v[5-6]" in said
    assert "it wants 3 nodes, and 2 are waiting" in said


@pytest.mark.parametrize(
    ("launcher", "command"), [("c10d", "numbered.py"), ("parents", "parent.py fork 1")]
)
def test_run_is_quiet_at_first_and_leaves_nothing_behind(cluster, launcher, command):
    run = RUN.replace("--run", "-Ohang-kill=always --run")
    job = torch_job(cluster, *command.split(), ranks=2, launcher=launcher, before=run)
    wait_for(lambda: not cluster.users_pids(), "all its processes to end")
    said = said_of_hangs(job.output())
    assert said[0].startswith("padbpy: the job has been hung"), job.output()
    assert said[1:] == ["padbpy: ending the command and its ranks"]

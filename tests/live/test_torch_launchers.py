"""The process of each of PyTorch's ranks, however the job was started."""

import contextlib
import os
import shlex
import subprocess

import psutil
import pytest

from tests.support import state, wait_for
from tests.support.background import background
from tests.support.command import padbpy, pids_of
from tests.support.jobs import OPEN_MPI
from tests.support.pytorch import ENVIRON, SCRIPTS, free_port, python, torch_job, torchrun
from tests.support.settling import await_turns
from tests.support.supervised import QUICK, said_of_hangs

pytestmark = pytest.mark.wide


def tool(name):
    return python("launchers").with_name(name)


def plain(release="2.13"):
    return [python(release)]


def loop(variables="RANK=$i WORLD_SIZE=2"):
    run = shlex.quote(str(python("launchers")))
    return ["bash", "-c", f'for i in 0 1; do {variables} {run} "$@" & done; wait', "bash"]


def standalone():
    options = ("--standalone", "--nproc-per-node=2", "--max-restarts=3")
    return [python(), "-W", "ignore", "-m", "torch.distributed.run", *options]


def old_launch():
    options = ("--nproc-per-node=2", f"--master-port={free_port()}")
    return [python(), "-m", "torch.distributed.launch", *options]


def accelerate():
    options = ("--multi_gpu", "--num_processes=2", f"--main_process_port={free_port()}")
    return [tool("accelerate"), "launch", *options]


def deepspeed():
    return [tool("deepspeed"), "--num_gpus=2", f"--master_port={free_port()}"]


def mpirun():
    return [OPEN_MPI.tool("mpirun"), *OPEN_MPI.flags, "-n", "2", python()]


# What goes ahead of the script, the script with its arguments, and the launcher that is reported.
LAUNCHES = {
    "restarted": (standalone, "numbered.py restart", "torchrun"),
    "launch": (old_launch, "numbered.py", "torchrun"),
    "titled": (lambda: torchrun(2, "launchers"), "numbered.py titled", "torchrun"),
    "accelerate": (accelerate, "numbered.py", "torchrun"),
    "deepspeed": (deepspeed, "numbered.py", "DeepSpeed"),
    "mpirun": (mpirun, "numbered.py reversed", "Open MPI"),
    "loop": (loop, "numbered.py", "PyTorch"),
    "titled-loop": (loop, "numbered.py titled", "PyTorch"),
    "spawn": (lambda: plain("2.9"), "parent.py spawn 2", "mp.spawn"),
    "fork": (plain, "parent.py fork 2", "mp.spawn"),
    "forkserver": (lambda: plain("2.14"), "parent.py forkserver 2", "mp.spawn"),
    "process": (plain, "parent.py process 2", "PyTorch"),
    "lightning": (lambda: plain("launchers"), "lit.py ddp", "Lightning"),
    "ddp_spawn": (lambda: plain("launchers"), "lit.py ddp_spawn", "mp.spawn"),
}


def variables():
    return {"PORT": str(free_port()), "DS_ACCELERATOR": "cpu"}


@contextlib.contextmanager
def started(launcher, command, ranks=2):
    with torch_job(*command.split(), ranks=ranks, launcher=launcher, environ=variables()) as job:
        await_turns(job.pids.values)
        yield job


def look(job):
    return padbpy("--json", "--ping", job.id).document


@pytest.mark.parametrize("name", LAUNCHES)
def test_each_rank_is_found(name):
    launcher, command, reported = LAUNCHES[name]
    with started(launcher(), command) as job:
        document, listed = look(job), padbpy("--show-jobs").out.split()
        family = {str(p.pid) for p in psutil.Process(job.process.pid).children(recursive=True)}
    assert pids_of(document) == job.pids
    assert (document["launch"]["launcher"], document["launch"]["size"]) == (reported, 2)
    assert not document["missing"]
    assert job.id in listed
    assert family.isdisjoint(listed)
    if name not in ("mpirun", "titled-loop"):
        assert (document["job"]["name"], document["job"]["rmgr"]) == (command.split()[0], "pytorch")


@pytest.mark.parametrize("command", ["fork 3 late", "process 3 late", "spawn 2 import"])
def test_a_worker_that_has_not_joined(command):
    with started(plain(), f"parent.py {command}", int(command.split()[1])) as job:
        assert pids_of(look(job)) == job.pids


@pytest.mark.parametrize("method", ["fork", "process"])
def test_a_worker_that_has_exited(method):
    with started(plain(), f"parent.py {method} 3 exit", 3) as job:
        last = job.pids.pop(2)
        wait_for(lambda: state(last) in "ZX", "the last worker to exit")
        document = padbpy("--json", "-x", job.id, status=3).document
    assert pids_of(document) == job.pids
    assert [(entry["ranks"], entry["gone"]) for entry in document["missing"]] == [([2], True)]


def test_the_size_stays_the_launchers():
    with started(torchrun(2), "missing_rank.py") as job:
        document = look(job)
    assert (pids_of(document), document["launch"]["size"]) == (job.pids, 2)


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_a_rendezvous_that_lacks_a_node(backend):
    port = free_port()
    options = ("--nnodes=2", f"--rdzv-backend={backend}", f"--rdzv-endpoint=localhost:{port}")
    launcher = [python(), "-m", "torch.distributed.run", *options]
    with torch_job("numbered.py", ranks=0, launcher=launcher) as job:
        wait_for(psutil.Process(job.process.pid).net_connections, "its store", seconds=180)
        await_turns(lambda: [job.process.pid])
        said = " ".join(padbpy("-x", job.id, status=1).err.split())
    assert f"torchrun waits at the rendezvous on {os.uname().nodename}" in said
    assert "it wants 2 nodes, and 1 is waiting" in said


@pytest.mark.parametrize(
    "name", ["restarted", "accelerate", "deepspeed", "loop", "forkserver", "lightning"]
)
def test_run_is_quiet_at_first_and_leaves_nothing_behind(name, tmp_path):
    launcher, command, _ = LAUNCHES[name]
    script, *arguments = command.split()
    argv = (*QUICK, "-Ohang-kill=always", "--run", "--", *launcher(), SCRIPTS / script, *arguments)
    options = {"environ": {**ENVIRON, **variables()}, "cwd": tmp_path, "stdin": subprocess.PIPE}
    with background(*argv, **options) as run, run.process.stdin:
        run.ranks(2)
        assert run.process.wait(timeout=120) == 124  # torch may print tracebacks as it ends
        said = said_of_hangs(run.err)
        assert said[0].startswith("padbpy: the job has been hung"), run.err
        wait_for(lambda: all(state(p.pid) in "ZX" for p in run.seen), "all its processes to end")
        assert run.out.count("ready") == 2

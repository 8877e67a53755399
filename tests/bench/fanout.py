"""padbpy beside clush, on many hosts of a test cluster of its own. Needs root."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.bench.timing import machine_cpu, median, timed
from tests.support import ROOT, wait_for
from tests.support.cluster import VENV, Cluster

HOSTS = int(os.environ.get("TESTCLUSTER_SSH_HOSTS", 64))
REPEATS = int(os.environ.get("BENCH_REPEATS", 3))
CORES = len(os.sched_getaffinity(0))
NAMES = [f"s{number}" for number in range(1, HOSTS + 1)]
# The mean CPU time of a command.
CPU_TIME = """
import os, subprocess, sys
for _ in range(20):
    subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
print(sum(os.times()[2:4]) / 20)
"""


@contextlib.contextmanager
def many_hosts():
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="padbpy-fanout-")))
    cluster.folder.chmod(0o755)
    try:
        cluster.boot(TESTCLUSTER_NODES="v5", TESTCLUSTER_SSH_HOSTS=str(HOSTS))
        install(cluster)
        yield cluster
    finally:
        cluster.down()


def install(cluster):
    """The working tree, and the packages of this environment that fanning out needs."""
    cluster.shell(f"/usr/bin/python3 -m venv --without-pip {VENV}", user="root")
    (site,) = cluster.outside(VENV).glob("lib/*/site-packages")
    (own,) = Path(sys.prefix).glob("lib/*/site-packages")
    for pattern in ("ClusterShell", "psutil", "elftools", "pygdbmi", "yaml", "padbpy-*.dist-info"):
        for folder in own.glob(pattern):
            shutil.copytree(folder, site / folder.name)
    shutil.copytree(ROOT / "padbpy", site / "padbpy")
    shutil.copytree(ROOT / "plugins", site / "padbpy_plugins")
    cluster.shell(f"{VENV}/bin/python -m compileall -q {VENV}/lib/*/*/padbpy*", user="root")


def named(cluster, name):
    """Those of the hosts' processes whose arguments hold a name."""
    found = []
    for host in NAMES:
        for process in cluster.processes(host).values():
            with contextlib.suppress(psutil.Error):
                found += [process] if name in " ".join(process.cmdline()) else []
    return found


def await_exits(cluster):
    wait_for(lambda: not named(cluster, "padbpy/agent"), "the agents to exit")


def agents_cpu(cluster, padbpy):
    """What an agent has used by the end of one look: in the threads that are left, and in all.

    --watch keeps the agents alive after it.
    """
    command = (*padbpy, "--json", "--watch", "-Ointerval=300")
    with cluster.popen(*command, stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline()
            agents = named(cluster, "padbpy/agent")
            assert len(agents) == HOSTS
            tasks = [task for one in agents for task in Path(f"/proc/{one.pid}/task").iterdir()]
            left = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
            # The clock that clock_getcpuclockid(3) gives.
            whole = sum(time.clock_gettime(~one.pid << 3 | 2) for one in agents)
            return left / HOSTS, whole / HOSTS
        finally:
            for process in psutil.Process(run.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if process.name().startswith("python"):
                        process.terminate()


def measure(show):
    print(f"{HOSTS} hosts with one rank each, sharing {CORES} cores; medians of {REPEATS} runs")
    if os.geteuid() != 0:
        print("  skipped: the test cluster needs root")
        return
    with many_hosts() as cluster:
        rank = "sh -c 'echo ready $PMI_RANK $$ $(hostname); exec sleep 3600'"
        launch = f"mpirun.mpich -launcher ssh -hosts {','.join(NAMES)} -n {HOSTS} {rank}"
        job = cluster.background(launch, HOSTS)
        python = f"{VENV}/bin/python"
        padbpy = (python, "-m", "padbpy", "-Ormgr=mpirun", "-x", "-t", job.id)

        def clush():
            command = ("-w", f"s[1-{HOSTS}]", "-S", "-n", "python3 -c pass")
            cluster.run(python, "-m", "ClusterShell.CLI.Clush", *command).expect()

        def ours(mode):
            out = cluster.run(*padbpy, f"-Olaunch-mode=local,{mode}").expect().out
            assert f"{HOSTS} processes" in out, out

        works = (clush, lambda: ours("ssh"), lambda: ours("clush"))
        timings, used = [], []
        for _ in range(REPEATS):  # the limit's two terms take their turns too
            timings.append([timed(work, machine_cpu) for work in works])
            await_exits(cluster)
            used.append(agents_cpu(cluster, padbpy))
            await_exits(cluster)
        bare, by_ssh, by_clush = map(median, zip(*timings))
        each, whole = map(statistics.median, zip(*used))

        (agent,) = cluster.outside(VENV).glob("lib/*/site-packages/padbpy/agent/__main__.py")
        script = f"/{agent.relative_to(cluster.folder)}"
        empty, start = (
            float(cluster.run(python, "-c", CPU_TIME, *command).expect().out)
            for command in (("python3", "-c", "pass"), (python, "-I", "-S", script))
        )
    # On real hosts this is done in parallel. Here it queues for the same cores.
    work = (each - empty) * HOSTS / min(CORES, HOSTS)
    show("clush, python3 -c pass", bare, "s")
    show("CPU time of one agent", 1000 * whole, "ms")
    show("  of which the limit counts: threads that last", 1000 * each, "ms")
    show("  of which to start and greet", 1000 * start, "ms")
    show("CPU time of python3 -c pass", 1000 * empty, "ms")
    show("the agents' own work: the difference, on these cores", work, "s")
    show("padbpy -x -t by ssh", by_ssh, "s", most=1.5 * bare.wall + work)
    show("padbpy -x -t by clush", by_clush, "s", most=1.5 * bare.wall + work)

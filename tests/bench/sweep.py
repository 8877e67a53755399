"""A sweep of twelve jobs beside one job's verdict, on a test cluster of its own. Needs root."""

import contextlib
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import psutil

from tests.bench.fanout import install
from tests.bench.timing import in_turns
from tests.support import twelve_jobs
from tests.support.cluster import NODES, VENV, Cluster

REPEATS = int(os.environ.get("BENCH_REPEATS", 3))
PREFIX = Path(sys.prefix)
CORES = len(os.sched_getaffinity(0))


def install_command(cluster):
    """As pip would, with what a verdict needs beyond fanning out."""
    install(cluster)
    (site,), (own,) = (top.glob("lib/*/site-packages") for top in (cluster.outside(VENV), PREFIX))
    for name in ("capstone", "rich"):
        shutil.copytree(own / name, site / name)
    script = (PREFIX / "bin/padbpy").read_text().partition("\n")[2]
    command = cluster.outside(f"{VENV}/bin/padbpy")
    command.write_text(f"#!{VENV}/bin/python\n{script}")
    command.chmod(0o755)


def nodes_cpu(cluster, ranks):
    """Of all that has run on the compute nodes but the ranks: agents, and Slurm starting them."""
    total = 0
    for host in NODES:
        init = psutil.Process(int((cluster.folder / "hosts" / host / "pid").read_text()))
        others = (p for pid, p in cluster.processes(host).items() if (pid, host) not in ranks)
        for process in (init, *others):
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
    return total


def compare(cluster, jobs, show):
    ranks = {(pid, host) for job in jobs.values() for _, pid, host in job.ranks}
    first = next(iter(jobs.values()))
    run = partial(cluster.padbpy, *twelve_jobs.FLAGS, user="root")
    works = [partial(run, "-j", first.id), partial(run, "--sweep", "--all-users", status=4)]
    one, sweep = in_turns(works, REPEATS, partial(nodes_cpu, cluster, ranks))
    show("-j of one hung job", one, "s")
    show("--sweep --all-users", sweep, "s")
    show("  against one job's verdict", sweep.wall / one.wall, "x")
    # On a real cluster each node has cores of its own for that.
    rest = sweep.wall - sweep.cpu / CORES
    show("  the same, less the agents' own work", rest / one.wall, "x", most=3)


def measure(show):
    print(f"Twelve jobs of two users on four nodes, as root; {CORES} cores, medians of {REPEATS}")
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="padbpy-sweep-")))
    cluster.folder.chmod(0o755)
    try:
        cluster.boot()
        install_command(cluster)
        compare(cluster, twelve_jobs.start(cluster), show)
    finally:
        cluster.down()

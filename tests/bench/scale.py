"""--full-report on up to a million simulated ranks, beside the release."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench import release
from tests.bench.timing import Timing
from tests.support import ROOT, simulation, waits
from tests.support.jobs import OPEN_MPI, build, mpi_job

RUNS = int(os.environ.get("BENCH_REPEATS", 1))
EACH, NODES = 100, 10_000
LIKE = ("ring", "halo")


def write_answers(folder):
    """What the agents of each version would say of the same jobs."""
    helper = [release.python(), "-I", Path(__file__).with_name("scale_at_release.py")]
    with mpi_job(OPEN_MPI, 8, build("receive_ring.c", OPEN_MPI)) as job:
        answers = simulation.record(job.id)
        jobs = [f"{shape}-{NODES}" for shape in waits.SHAPES]
        command = [*helper, waits.__file__, str(job.id), folder, *jobs]
        writer = subprocess.Popen(command, cwd=release.TREE, stdout=subprocess.PIPE)
        writer.stdout.readline()
    for shape in waits.SHAPES:
        for nodes in (NODES, NODES // 10)[: 1 + (shape in LIKE)]:
            simulation.enlarge(answers, nodes, EACH, f"{folder}/own-{shape}-{nodes}", shape)
    writer.communicate()
    assert writer.returncode == 0


def replay(path):
    """The time and the peak memory in MB."""
    python, module, tree = sys.executable, "tests.support.simulation", ROOT
    if path.name.startswith("release"):
        python, module, tree = release.python(), "tests.simulation", release.TREE
    start = time.perf_counter()
    run = subprocess.Popen(
        [python, "-m", module, path, "--full-report"], cwd=tree, stdout=subprocess.PIPE
    )
    with run.stdout as report:
        assert b"\nHUNG" in report.read()
    _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    taken = Timing(time.perf_counter() - start, usage.ru_utime + usage.ru_stime)
    return taken, usage.ru_maxrss / 1024


def compare(folder, shape, show):
    def run(label, name):
        taken, memory = replay(Path(folder, name))
        show(label, taken, "s")
        show("  peak memory", memory, "MB")
        return taken.wall, memory

    def ratios(label, own, other, most):
        for what, one, another in zip(("time", "memory"), own, other):
            show(f"  {what} against {label}", one / another, "x", most=most)

    before = run(f"{shape}, {EACH * NODES:,} ranks, {release.COMMIT}", f"release-{shape}-{NODES}")
    now = run(f"{shape}, {EACH * NODES:,} ranks", f"own-{shape}-{NODES}")
    ratios("the release's", now, before, 0.25 if shape in (*LIKE, "grid") else 1)
    if shape in LIKE:
        tenth = run(f"{shape}, {EACH * NODES // 10:,} ranks", f"own-{shape}-{NODES // 10}")
        ratios("a million's", tenth, now, 0.15)  # Python itself takes 0.2 s and 30 MB


def measure(show):
    print(f"--full-report on agents' recorded answers, {EACH} ranks a node")
    with tempfile.TemporaryDirectory() as folder:
        write_answers(folder)
        for _ in range(RUNS):
            for shape in waits.SHAPES:
                compare(folder, shape, show)

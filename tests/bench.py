"""The measurements of scripts/bench. It exits 1 if one misses its target."""

import compileall
import contextlib
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests import bench_fanout, bench_page, bench_snapshot, bench_trace, simulation
from tests.command import padbpy, padbpy_argv
from tests.jobs import OPEN_MPI, OPEN_MPI_ENVIRON, build, mpi_job, running
from tests.support import ROOT, wait_for

RANKS = 64
CORES = sorted(os.sched_getaffinity(0))
AGENT_PEAK = """
import resource, sys
from padbpy.cli.main import main
main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""
missed = []


def show(label, value, unit, *, least=None, most=None):
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f"at least {least:g}" if least else f"at most {most:.4g}" if most else ""
    verdict = f"  ({target}: {'met' if met else 'MISSED'})" if target else ""
    print(f"  {label:<52}{value:9.2f} {unit}{verdict}", flush=True)
    missed.extend([] if met else [label])


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def on_every_core(command, pids):
    def one(pid):
        environ = {**os.environ, "DEBUGINFOD_URLS": ""}
        output = subprocess.run([*command, str(pid)], capture_output=True, env=environ).stdout
        assert b"receive_ring.c" in output, output

    with ThreadPoolExecutor(len(CORES)) as pool:
        list(pool.map(one, pids))


def speed():
    compileall.compile_dir(ROOT / "padbpy", quiet=1)  # as installing does
    print(f"{RANKS} hung Open MPI ranks, {len(CORES)} cores")
    with mpi_job(OPEN_MPI, RANKS, build("receive_ring.c", OPEN_MPI)) as job:

        def ours(expected, *flags):
            assert expected in padbpy(*flags, job.id).out

        pids = job.pids.values()
        gdb = ["gdb", "-nx", "-batch", "-ex", "thread apply all bt", "-p"]
        works = {
            "padbpy -x -t": (9, lambda: ours(f"{RANKS} processes, 100%", "-x", "-t")),
            "padbpy --full-report": (5, lambda: ours("int argc = 1", "--full-report")),
            "eu-stack -s -i": (3, lambda: on_every_core(["eu-stack", "-s", "-i", "-p"], pids)),
            "gdb -batch": (1, lambda: on_every_core(gdb, pids)),
        }
        seconds = []
        for label, (repeats, work) in works.items():
            seconds.append(statistics.median(timed(work) for _ in range(repeats)))
            show(label, seconds[-1], "s")
        tree, report, eu_stack, by_gdb = seconds
        show("-x -t against gdb", by_gdb / tree, "x", least=25)
        show("-x -t against eu-stack", eu_stack / tree, "x", least=4)
        show("--full-report against gdb", by_gdb / report, "x", least=6)
        for mode, label in (("-x", "the agent"), ("--full-report", "the agent or its gdb")):
            command = [sys.executable, "-c", AGENT_PEAK, *padbpy_argv(mode, job.id)[1:]]
            peak = int(subprocess.run(command, capture_output=True).stderr.split()[-1])
            show(f"peak memory of {label}, {mode}", peak / 1024, "MB", most=150)


def pause():
    print("The longest gap in a rank's own clock, median of 21 runs")
    launcher = [OPEN_MPI.tool("mpirun"), *OPEN_MPI.flags, "-n", 1]
    with running([*launcher, build("pause_meter.c", OPEN_MPI)]) as job:
        # On a core of its own, so that the gap is the pause and not a wait for the processor.
        os.sched_setaffinity(job.pids[0], CORES[-1:])
        os.sched_setaffinity(0, CORES[:-1] or CORES)

        def gap():
            before = job.output().count("gap")
            os.kill(job.pids[0], signal.SIGUSR1)
            wait_for(lambda: job.output().count("gap") > before, "the rank's answer")
            return 1000 * float(re.findall(r"gap (\S+)", job.output())[-1])

        for mode, most in (("--job-info", None), ("-x", 5), ("--full-report", None)):
            gaps = []
            for _ in range(21):
                gap()
                padbpy(mode, job.id)
                gaps.append(gap())
            label = mode + (" (no pause: the machine's noise)" if mode == "--job-info" else "")
            show(label, statistics.median(gaps), "ms", most=most)
        os.sched_setaffinity(0, CORES)


def scale():
    print("Recorded agent output, 100 ranks a node")
    with mpi_job(OPEN_MPI, 8, build("receive_ring.c", OPEN_MPI)) as job:
        wait_for(lambda: padbpy("-Q", job.id).out.count("receive from") == 8, "the hang")
        answers = simulation.record(job.id)
    limits = {"-xt": (5, 500), "-j": (5, 500), "--full-report": (5, 500)}
    for nodes in (1_000, 10_000):
        with tempfile.NamedTemporaryFile() as file:
            simulation.enlarge(answers, nodes, 100, file.name)
            for mode, (most_seconds, most_memory) in limits.items():
                command = [sys.executable, "-m", "tests.simulation", file.name, mode]
                start = time.perf_counter()
                run = subprocess.Popen(command, stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(run.pid, 0)
                seconds, memory = time.perf_counter() - start, usage.ru_maxrss / 1024
                assert status == 0
                show(f"{100 * nodes:,} ranks, {mode}", seconds, "s", most=most_seconds)
                show("  peak memory", memory, "MB", most=most_memory)
                limits[mode] = (12 * seconds, 12 * memory)  # about ten times as much


def unattended(seconds=60, pairs=3):
    print(f"A healthy job on every core for {seconds} s, under --run; medians of {pairs} pairs")
    compileall.compile_dir(ROOT / "padbpy", quiet=1)
    program = build("fixed_work.c", OPEN_MPI, ("-g", "-O2"))
    launcher = [OPEN_MPI.tool("mpirun"), *OPEN_MPI.flags, "-n", str(len(CORES)), program]

    def run(steps, *prefix):
        """The job's own time, and the CPU time of padbpy and its agents until shortly before."""
        environ = {**os.environ, **OPEN_MPI_ENVIRON}
        job = subprocess.Popen(
            [*prefix, *launcher, str(steps)], stdout=subprocess.PIPE, env=environ, text=True
        )
        used = {}
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return float(re.findall(r"took (\S+)", job.communicate(timeout=2)[0])[0]), used
            with contextlib.suppress(psutil.Error):
                top = psutil.Process(job.pid)
                for process in (top, *top.children(recursive=True)):
                    if "padbpy" in " ".join(process.cmdline()[:4]).replace(str(program), ""):
                        used[process] = sum(process.cpu_times()[:4])

    steps = int(2000 * seconds / run(2000)[0])
    slowdowns, shares = [], []
    for _ in range(pairs):
        plain, _ = run(steps)
        watched, used = run(steps, *padbpy_argv("--run", "--"))
        slowdowns.append(100 * (watched / plain - 1))
        shares.append(100 * sum(used.values()) / (watched * len(CORES)))
    show("slowdown", statistics.median(slowdowns), "%", most=1)
    show("CPU time of padbpy and its agents, against the job's", statistics.median(shares), "%")


def fanout():
    bench_fanout.measure(show, timed)


def trace():
    bench_trace.measure(show, timed)


def page():
    bench_page.measure(show, timed)


def snapshot():
    bench_snapshot.measure(show)


if __name__ == "__main__":
    parts = {"speed": speed, "pause": pause, "scale": scale, "unattended": unattended}
    parts.update(fanout=fanout, trace=trace, page=page, snapshot=snapshot)
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(f"usage: scripts/bench {' '.join(f'[{name}]' for name in parts)}")
    for name in sys.argv[1:] or parts:
        parts[name]()
    sys.exit(bool(missed))

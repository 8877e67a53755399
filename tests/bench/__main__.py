"""The measurements of scripts/bench. It exits 1 if one misses its target."""

import argparse
import compileall
import contextlib
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
from functools import partial

import psutil

from tests.bench import (
    fanout,
    loops,
    page,
    profile,
    python,
    pytorch,
    release,
    reports,
    scale,
    snapshot,
    sweep,
    trace,
)
from tests.bench.peers import CORES, on_every_core, show_peer
from tests.bench.timing import Timing, in_turns
from tests.support import ROOT, SAMPLES, wait_for
from tests.support.command import PADBPY, Result, padbpy_argv
from tests.support.jobs import OPEN_MPI, OPEN_MPI_ENVIRON, build, mpi_job, running
from tests.support.subjects import subject

RANKS = 64
AGENT_PEAK = """
import resource, sys
from padbpy.__main__ import run
run()
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""
missed = []


def show(label, value, unit, *, least=None, most=None):
    value, cpu = value if isinstance(value, Timing) else (value, None)
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f"at least {least:g}" if least else f"at most {most:.4g}" if most else ""
    used = "" if cpu is None else f"  {cpu:7.2f} s of CPU"
    verdict = f"  ({target}: {'met' if met else 'MISSED'})" if target else ""
    print(f"  {label:<52}{value:9.2f} {unit}{used}{verdict}", flush=True)
    missed.extend([] if met else [label])


def programs(options):
    """The padbpy commands to time, by the names to show them under."""
    if options.against:
        return {"padbpy": PADBPY, "the other padbpy": options.against}
    return {"padbpy": PADBPY, release.COMMIT: release.command()}


def run_padbpy(program, *arguments, expected=""):
    assert expected in Result.of([program, *padbpy_argv(*arguments)[1:]]).expect().out


def startup(options):
    print("Commands that do little but start, median of 21 runs")
    timing = programs(options)
    with subject("values") as job:
        for label, arguments in (
            ("--version", ["--version"]),
            ("-i SNAPSHOT", ["-i", SAMPLES / "snapshots" / "v1-full-report.json"]),
            ("--ping, with an agent", ["-Ormgr=local", "--ping", job.id]),
            ("-x of one process", ["-Ormgr=local", "-x", job.id]),
        ):
            works = [partial(run_padbpy, program, *arguments) for program in timing.values()]
            own, *others = timings = in_turns(works, 21)
            for name, one in zip(timing, timings):
                show(f"{name} {label}", 1000 * one.wall, "ms")
            for other in others:
                show("  this one's time against the other's", own.wall / other.wall, "x", most=1.05)


def speed(options):
    print(f"{RANKS} hung Open MPI ranks, {len(CORES)} cores")
    timing = programs(options)
    with mpi_job(OPEN_MPI, RANKS, build("receive_ring.c", OPEN_MPI)) as job:

        def ours(flags, expected, repeats):
            arguments = (*flags.split(), job.id)
            works = [partial(run_padbpy, p, *arguments, expected=expected) for p in timing.values()]
            own, *others = timings = in_turns(works, repeats)
            for name, one in zip(timing, timings):
                show(f"{name} {flags}", one, "s")
            for other in others:
                show("  this one's time against the other's", own.wall / other.wall, "x")
            return own.wall

        def peer(command, repeats):
            (one,) = in_turns([partial(on_every_core, command, job, "receive_ring.c")], repeats)
            show_peer(show, " ".join(command[:3]), one, RANKS)
            return one.wall

        tree = ours("-x -t", f"{RANKS} processes, 100%", 9)
        report = ours("--full-report", "int argc = 1", 5)
        for mode, label in (("-x", "the agent"), ("--full-report", "the agent or its gdb")):
            command = [sys.executable, "-c", AGENT_PEAK, *padbpy_argv(mode, job.id)[1:]]
            peak = int(subprocess.run(command, capture_output=True).stderr.split()[-1])
            show(f"peak memory of {label}, {mode}", peak / 1024, "MB", most=150)
        if not options.no_peers:
            eu_stack = peer(["eu-stack", "-s", "-i", "-p"], 3)
            gdb = peer(["gdb", "-nx", "-batch", "-ex", "thread apply all bt", "-p"], 1)
            show("-x -t against gdb", gdb / tree, "x", least=60)
            show("-x -t against eu-stack", eu_stack / tree, "x", least=10)
            show("--full-report against gdb", gdb / report, "x", least=12)


def pause(options):
    timing = programs(options)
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

        def gap_under(program, mode):
            gap()
            run_padbpy(program, mode, job.id)
            return gap()

        for mode, most in (("--job-info", None), ("-x", 5), ("--full-report", None)):
            rounds = [[gap_under(program, mode) for program in timing.values()] for _ in range(21)]
            label = mode + (" (no pause: only noise)" if mode == "--job-info" else "")
            for name, gaps in zip(timing, zip(*rounds)):
                show(f"{name} {label}", statistics.median(gaps), "ms", most=most)
        os.sched_setaffinity(0, CORES)


def unattended(seconds=60, pairs=3):
    print(f"A healthy job on every core for {seconds} s, under --run; medians of {pairs} pairs")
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


SECTIONS = {
    "startup": startup,
    "speed": speed,
    "python": lambda _: python.measure(show),
    "pause": pause,
    "scale": lambda _: scale.measure(show),
    "unattended": lambda _: unattended(),
    "pytorch": lambda _: pytorch.measure_report(show),
    "training": lambda _: pytorch.measure_training(show),
    "profile": lambda _: profile.measure(show),
    "stragglers": lambda _: profile.count_right(show),
    "fanout": lambda _: fanout.measure(show),
    "sweep": lambda _: sweep.measure(show),
    "trace": lambda _: trace.measure(show),
    "page": lambda _: page.measure(show),
    "snapshot": lambda _: snapshot.measure(show),
    "loops": lambda _: loops.measure(show),
    "reports": lambda _: reports.measure(show),
}


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument(
        "--against", metavar="PADBPY", help="in place of the release, for startup, speed and pause"
    )
    parser.add_argument("--no-peers", action="store_true", help="leave gdb and eu-stack out")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    if options.against and not shutil.which(options.against):
        parser.error(f"{options.against} is not a command; give the full path of a padbpy")
    for package in ("padbpy", "plugins"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as installing does
    for name in options.sections or SECTIONS:
        SECTIONS[name](options)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())

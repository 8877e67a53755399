"""Timing the same statements on the same made-up job, in this tree and in the release."""

import contextlib
import os
import subprocess
import sys

from tests.bench import release
from tests.bench.timing import Timing, median
from tests.support import ROOT

RANKS, EACH = int(os.environ.get("BENCH_RANKS", 100_000)), 128
REPEATS = int(os.environ.get("BENCH_REPEATS", 3))
# `collected` gives a job the form in which it comes from agents, and `fresh` forgets what was
# worked out from it.
_OURS = """
from padbpy.config.settings import Settings
from padbpy.page.document import render
from tests.support.page_samples import grouped as collected, launch, receive, ring, scattered
fresh = lambda job: replace(job, table=replace(job.table))
"""
_THEIRS = """
from padbpy.config import Settings
from padbpy.html.page import render
from tests.page_samples import launch, receive, ring, scattered
collected = fresh = lambda job: replace(job)
"""
_SERVE = """
import gc, sys, time
from dataclasses import replace
from pathlib import Path
from padbpy import api
for statement in sys.stdin:
    start, used = time.perf_counter(), time.process_time()
    exec(statement)
    print(time.perf_counter() - start, time.process_time() - used, flush=True)
"""


@contextlib.contextmanager
def _interpreter(python, tree, imports):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-c", imports + _SERVE], cwd=tree, **pipes) as process:

        def timed(statement):
            print(statement, file=process.stdin, flush=True)
            return Timing(*map(float, process.stdout.readline().split()))

        yield timed


@contextlib.contextmanager
def interpreters(job):
    """This tree's and the release's, each with `job` made by that expression of its samples.

    Each is a function that runs a statement, and gives its timing.
    """
    with (
        _interpreter(sys.executable, ROOT, _OURS) as ours,
        _interpreter(release.python(), release.TREE, _THEIRS) as theirs,
    ):
        for run in (ours, theirs):
            run(f"gc.disable(); job = collected({job}); gc.enable()")
        yield ours, theirs


def compare(show, label, ours, theirs, *, most):
    """Each of the two gives a timing. They take turns, and processor time is compared."""
    now, then = map(median, zip(*[(ours(), theirs()) for _ in range(REPEATS)]))
    show(f"  {label}", now, "s")
    show(f"    {release.COMMIT}", then, "s")
    show("    against that", now.cpu / then.cpu, "times", most=most)
    return now

"""What --profile costs a job that fills the machine, and how often it names the right rank."""

import os
import statistics
import subprocess
import time
from functools import partial

from tests.support import profiles
from tests.support.command import padbpy, padbpy_argv
from tests.support.jobs import OPEN_MPI, build

CORES = len(os.sched_getaffinity(0))
MARGIN = 1.5  # seconds, within which the agent has started


def rate(first, last):
    return (last[0].steps - first[0].steps) / (last[0].ran - first[0].ran)


def lost_to_a_profile(job):
    """The shares of its steps, while it is sampled and over the whole command, against quiet
    spells on either side."""
    clocks = [profiles.clocks(job)]

    def after(seconds):
        time.sleep(seconds)
        clocks.append(profiles.clocks(job))

    after(4)
    with subprocess.Popen(padbpy_argv("--profile", job.id), stdout=subprocess.DEVNULL) as run:
        after(MARGIN)
        after(10 - MARGIN)
        assert run.wait() == 0
    after(0)
    after(4)
    quiet = (rate(*clocks[:2]) + rate(*clocks[4:])) / 2
    return 1 - rate(*clocks[2:4]) / quiet, 1 - rate(clocks[1], clocks[4]) / quiet


def measure(show, repeats=7):
    for ranks in (CORES, CORES - 1):
        print(f"{ranks} ranks on {CORES} cores, in steps of 1 ms; medians of {repeats} profiles")
        with profiles.timed(OPEN_MPI, ranks, 1000) as job:
            sampled, whole = zip(*(lost_to_a_profile(job) for _ in range(repeats)))
        show("slowdown while it is sampled", 100 * statistics.median(sampled), "%", most=2)
        show("  with padbpy's start, on the same cores", 100 * statistics.median(whole), "%")


def count_right(show, repeats=10):
    uneven = partial(profiles.loaded, OPEN_MPI, 4, build("uneven_load.c", OPEN_MPI))
    pair = "LAMMPS_NS::PairLJCut::compute"
    print(f"Four ranks on {CORES} cores, each job started {repeats} times")
    for label, start, stragglers, function in (
        ("uneven_load.c", uneven, [2], "relax_cells"),
        ("an even load", partial(profiles.timed, OPEN_MPI, 4, 2000), [], None),
        ("LAMMPS, unbalanced", partial(profiles.lammps, "unbalanced.in"), [0], pair),
        ("LAMMPS, balanced", partial(profiles.lammps, "balanced.in"), [], None),
    ):
        right = beside_verdict = 0
        for _ in range(repeats):
            with start() as job:
                found = profiles.profile_of(job)
                diagnosis = padbpy("--json", job.id).document["diagnosis"]
            first = next((spot["function"] for spot in found["differences"]), None)
            right += (found["stragglers"], first) == (stragglers, function)
            beside_verdict += diagnosis["stragglers"] == stragglers
        show(f"{label}: --profile was right", right, "times", least=repeats)
        show("  --full-report", beside_verdict, "times")

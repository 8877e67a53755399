"""Killing padbpy at the worst moment. scripts/kill-storm does this hundreds of times."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time

import psutil

from tests.command import padbpy_argv
from tests.live.subjects import subject
from tests.support import runs_untraced, state, wait_for

VICTIMS = ("padbpy", "group", "agent", "tracer", "agent and gdb")


def tracer_of(pid):
    with open(f"/proc/{pid}/status") as file:
        return int(file.read().partition("TracerPid:")[2].split()[0])


def kill_while_held(pid, unwinder, victim, delay):
    """SIGKILL the victim `delay` seconds after a hold begins. Gives the pids that must end."""
    argv = padbpy_argv("-X", f"-Ounwinder={unwinder}", pid, rmgr="local")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for _ in range(100):
        with subprocess.Popen(argv, start_new_session=True, **quiet) as run:
            agents = []
            while run.poll() is None and not agents:
                agents = psutil.Process(run.pid).children()
            tracer = 0
            while run.poll() is None and not (tracer := tracer_of(pid)):
                continue
            time.sleep(delay)
            if not tracer or not tracer_of(pid):
                continue  # the hold was over too soon
            agent = agents[0].pid
            target = {
                "padbpy": run.pid,
                "group": -run.pid,
                "agent": agent,
                "tracer": tracer if unwinder == "gdb-attach" else agent,
                "agent and gdb": -agent,
            }[victim]
            with contextlib.suppress(ProcessLookupError):
                os.kill(target, signal.SIGKILL)
            return [tracer] if victim == "tracer" else [agent, tracer]
    raise AssertionError("never caught padbpy holding the rank")


def await_recovery(pid, doomed, seconds):
    def recovered():
        return all(state(one) in "ZX" for one in doomed) and runs_untraced(pid)

    wait_for(recovered, "the rank to run on", seconds)


def storm(kills=200, seed=1):
    chance, slowest, harmed = random.Random(seed), 0, 0
    with subject("crowd") as job:
        for number in range(kills):
            unwinder, longest = chance.choice([("auto", 0.004), ("gdb-attach", 0.2)])
            # Cubed, to favour the first instants, when gdb's SIGSTOP is on its way.
            victim, delay = chance.choice(VICTIMS), longest * chance.random() ** 3
            own = kill_while_held(job.process.pid, unwinder, victim, delay)
            start = time.monotonic()
            try:
                await_recovery(job.id, own, seconds=2)
            except AssertionError:
                harmed += 1
                print(f"kill {number}: {victim}, {unwinder}, after {delay:.4f} s: left held")
                job.process.send_signal(signal.SIGCONT)
            slowest = max(slowest, time.monotonic() - start)
    print(f"{kills} kills, {harmed} left the rank held; the slowest recovery took {slowest:.2f} s")
    return harmed


if __name__ == "__main__":
    sys.exit(bool(storm(*map(int, sys.argv[1:]))))

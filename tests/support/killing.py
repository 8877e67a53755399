"""Killing padbpy at the worst moment. scripts/kill-storm does this hundreds of times."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time

import psutil

from tests.support import runs_untraced, state, wait_for
from tests.support.command import padbpy_argv
from tests.support.subjects import subject, without_perf

VICTIMS = ("padbpy", "group", "agent", "tracer", "agent and gdb")


def tracer_of(pid):
    with open(f"/proc/{pid}/status") as file:
        return int(file.read().partition("TracerPid:")[2].split()[0])


def catch_holding(pid, run):
    """Stop the agent of a run at a moment when it or its gdb holds the rank. Gives both pids."""
    (agent,) = wait_for(psutil.Process(run.pid).children, "the agent")
    while run.poll() is None:
        if tracer_of(pid):
            agent.send_signal(signal.SIGSTOP)
            wait_for(lambda: state(agent.pid) == "T", "the agent to stop")
            if tracer := tracer_of(pid):
                return agent.pid, tracer
            agent.send_signal(signal.SIGCONT)
    raise AssertionError("never caught padbpy holding the rank")


def watching(pid, *flags, **popen):
    """padbpy, looking again and again where only a stop can read a rank that runs."""
    argv = padbpy_argv("--watch", "-Ointerval=0.01s", *flags, pid, rmgr="local")
    return subprocess.Popen([*without_perf(), *argv], start_new_session=True, **popen)


def kill_while_held(pid, unwinder, victim, delay):
    """SIGKILL the victim during a hold, `delay` seconds into one of gdb's. Gives what must end."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with watching(pid, "-x", f"-Ounwinder={unwinder}", **quiet) as run:
        agent, tracer = catch_holding(pid, run)
        time.sleep(delay)
        target = {
            "padbpy": run.pid,
            "group": -run.pid,
            "agent": agent,
            "tracer": tracer if unwinder == "gdb-attach" else agent,
            "agent and gdb": -agent,
        }[victim]
        os.kill(target, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            os.kill(agent, signal.SIGCONT)
        run.kill()
    return [agent, tracer]


def await_recovery(pid, doomed, seconds):
    def recovered():
        return all(state(one) in "ZX" for one in doomed) and runs_untraced(pid)

    wait_for(recovered, "the rank to run on", seconds)


def storm(kills=200, seed=1):
    chance, slowest, harmed = random.Random(seed), 0, 0
    with subject("spin") as job:
        for number in range(kills):
            unwinder, longest = chance.choice([("auto", 0), ("gdb-attach", 0.2)])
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

"""Watching a program that notices when a system call is disturbed. See scripts/undisturbed."""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.support.command import functions, padbpy_argv
from tests.support.jobs import build, running
from tests.support.subjects import UNPRIVILEGED, without_perf

CALLS = (
    *("write", "send", "pwritev2", "copy", "sendfile", "urandom", "getrandom", "waitall"),
    *("terminal", "sigchld", "sigchld_polled", "timeout", "select", "socket_timeout"),
    *("sigtimedwait", "nanosleep", "aio", "io_uring"),
)


class Outcome(NamedTuple):
    looks: int
    stacks: int  # the looks that gave a whole one
    calls: int
    wrong: int


def watch(call, looks, *, perf=True, compute=0, user=UNPRIVILEGED):
    """Look that often, and for long enough that a call is begun and ended meanwhile."""
    with tempfile.NamedTemporaryFile() as file:
        os.chmod(file.name, 0o666)

        def counts():
            return struct.unpack("2q", os.pread(file.fileno(), 16, 0))

        program = [build("whole_calls.c"), call, file.name, *[compute] * bool(compute)]
        with running([*user, *program], cwd="/") as job:
            often = ("--watch", "-Ointerval=0.003s")
            patiently = ("-Oconnect-timeout=5m", "-Otimeout=5m")  # an emulated start is slow
            command = padbpy_argv("--json", "-x", *often, *patiently, job.id, rmgr="local")
            command = [*user, *([] if perf else without_perf()), *command]
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, cwd="/", **streams) as padbpy:
                seen = stacks = first = 0
                for seen, line in enumerate(padbpy.stdout, 1):
                    (rank,) = json.loads(line)["ranks"]
                    stacks += bool(rank["threads"]) and "main" in functions(rank)
                    first = first if seen > 1 else counts()[0]
                    if seen >= looks and counts()[0] >= first + 2:
                        break
                padbpy.terminate()
            assert seen >= looks and job.process.poll() is None, job.output()
            return Outcome(seen, stacks, *counts())


def main():
    parser = argparse.ArgumentParser("scripts/undisturbed")
    parser.add_argument("calls", nargs="*", default=CALLS, help=f"of {', '.join(CALLS)}")
    parser.add_argument("--looks", type=int, default=1000, help="at each call (1000)")
    parser.add_argument("--without-perf", action="store_true", help="refuse perf, by seccomp")
    parser.add_argument("--compute", type=float, default=0, help="milliseconds before each call")
    parser.add_argument("--jobs", type=int, default=1, help="calls to try at once")
    options = parser.parse_args()
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    user = nobody if os.geteuid() == 0 else []
    build("whole_calls.c"), without_perf()

    def one(call):
        perf = not options.without_perf
        return watch(call, options.looks, perf=perf, compute=options.compute, user=user)

    with open("/proc/sys/kernel/perf_event_paranoid") as file:
        refused = ", and perf is refused" * options.without_perf
        print(f"perf_event_paranoid is {file.read().strip()}{refused}")
    print(f"{'call':<16}{'looks':>7}{'stacks':>8}{'calls':>8}{'wrong':>7}", flush=True)
    wrong = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for call, found in zip(options.calls, pool.map(one, options.calls)):
            print("{:<16}{:>7}{:>8}{:>8}{:>7}".format(call, *found), flush=True)
            wrong += found.wrong
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())

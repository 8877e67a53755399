"""--trace beside zgrep, on a gigabyte of each kind of log."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.timing import in_turns
from tests.support.command import padbpy_argv

SIZE = int(os.environ.get("BENCH_LOG_BYTES", 1 << 30))
REPEATS = int(os.environ.get("BENCH_REPEATS", 3))
# A child's ru_maxrss starts from its parent's, unlike VmHWM.
PEAK = """
import sys
from padbpy.__main__ import run
run()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def server_lines(job, chance):
    who = f"user{chance.randrange(500)}@login"
    messages = (
        f"Job Queued at request of {who}, owner = {who}, job name = STDIN, queue = long",
        "Job Run at request of root@head.example.org",
        f"Exit_status=0 resources_used.mem={chance.randrange(1 << 22)}kb "
        f"resources_used.walltime={chance.randrange(48):02}:{chance.randrange(60):02}:00",
    )
    start = f"03/01/2024 10:00:00;0008;PBS_Server;Job;{job}.head.example.org;"
    return "".join(f"{start}{message}\n" for message in messages)


def gatekeeper_lines(job, chance):
    messages = (
        f"for /O=test/CN=User {chance.randrange(500)} on 127.0.0.1",
        f"has EDG_WL_JOBID 'https://broker.invalid:9000/{chance.getrandbits(88):x}'",
        f"has GRAM_SCRIPT_JOB_ID {job}.head.example.org manager type pbs",
    )
    start = f"JMA 2024/03/01 10:00:00 GATEKEEPER_JM_ID 2024-03-01.10:00:00.{job:010}.0000000000"
    return "".join(f"{start} {message}\n" for message in messages)


def fill(path, lines):
    """Other jobs, whose ids all start with 1, and then the two that are asked for."""
    chance = random.Random(1)
    block = "".join(lines(job, chance) for job in range(1_000_000, 1_050_000))
    with open(path, "w") as file:
        for _ in range(-(-SIZE // len(block))):
            file.write(block)
        file.write(lines(1, chance) + lines(1_234_567, chance))


def measure(show):
    print(f"{SIZE / (1 << 30):g} GB of log; medians of {REPEATS} runs")

    def compare(label, path, job, expected, *flags):
        command = [sys.executable, "-c", PEAK, *padbpy_argv("--trace", job, *flags, rmgr="pbs")[1:]]
        peaks = []

        def ours():
            out = subprocess.run(command, capture_output=True, text=True).stdout
            assert expected in out, out
            peaks.append(int(out.split()[-1]) / 1024)

        def zgrep():
            subprocess.run(["zgrep", "-F", "1234567.head", path], capture_output=True, check=True)

        own, other = in_turns((ours, zgrep), REPEATS)
        show(label, own, "s")
        show("  zgrep", other, "s")
        show("  against zgrep", own.wall / other.wall, "x", most=3)
        show("  peak memory", max(peaks), "MB", most=60)

    for name, lines in (("20240301", server_lines), ("gatekeeper.log", gatekeeper_lines)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            fill(path, lines)
            for form in ("plain", "gzipped"):
                if form == "gzipped":
                    subprocess.run(["gzip", "-1", path], check=True)
                    path = Path(f"{path}.gz")
                logs = f"-Opbs-log-dir={folder}"
                if lines is server_lines:
                    compare(f"server log, {form}", path, 1234567, "exit status 0", logs)
                    compare("  for job 1, which starts every id", path, 1, "exit status 0", logs)
                else:
                    flags = (logs, f"-Ogatekeeper-log={path}")
                    compare(f"gatekeeper log, {form}", path, 1234567, "CN=User", *flags)

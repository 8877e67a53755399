"""Waiting on conditions, and what to do when a dependency is missing."""

import os
import shutil
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests" / "programs"
SAMPLES = ROOT / "tests" / "samples"


def wait_for(condition, what, seconds=60):
    """Return the first true value of condition()."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def require(present, what):
    """Skip for want of something, except under CI, where that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require_command(name):
    path = shutil.which(name)
    require(path, f"the command {name}")
    return path


def status(pid):
    """/proc/PID/status as a dict, empty once the process has gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def state(pid):
    return status(pid).get("State", "X")[0]


def runs_untraced(pid):
    """Whether the process lives, and none of its threads is stopped or traced."""
    threads = [status(f"{pid}/task/{tid}") for tid in os.listdir(f"/proc/{pid}/task")]
    return all(t["TracerPid"] == "0" and t["State"][0] in "RSD" for t in threads if t)

"""Running another tool on each rank, as fast as it can go."""

import contextlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0))


@contextlib.contextmanager
def cores_given_up(job):
    """The kernel shares the cores equally among sessions, however idle their processes are.

    Only for the peers, which need every core. On a busy machine the ranks starve meanwhile.
    """

    def set_nice(nice):
        with contextlib.suppress(FileNotFoundError):  # unless it was built without autogroups
            Path(f"/proc/{job.id}/autogroup").write_text(nice)

    set_nice("19")
    try:
        yield
    finally:
        set_nice("0")


def on_every_core(command, job, expected):
    def one(pid):
        environ = {**os.environ, "DEBUGINFOD_URLS": ""}
        done = subprocess.run([*command, str(pid)], capture_output=True, text=True, env=environ)
        assert expected in done.stdout, done

    with cores_given_up(job), ThreadPoolExecutor(len(CORES)) as pool:
        list(pool.map(one, job.pids.values()))


def show_peer(show, label, timing, ranks):
    show(label, timing, "s")
    # Any fewer, and the comparison flatters padbpy.
    show("  cores that it had", timing.cpu / timing.wall, "", least=0.8 * min(len(CORES), ranks))

"""The parts of `scripts/test --all`. Every test is in exactly one, leaving aside python3.9.

A test that is not marked `wide` is in the usual run. One that is goes to the first part with a
pattern that matches its id, which begins with its path under tests/.
"""

from fnmatch import fnmatchcase

USUAL = "usual"
PARTS = {
    "verdict-pytorch": "live/test_torch_verdict.py*",
    "pytorch": "live/test_torch_*",
    "profile": "live/test_profile.py*",
    "verdict-openmpi": "live/test_verdict.py*openmpi*",
    "verdict-mpich": "live/test_verdict.py*",
    "run": "live/test_run.py* live/test_guard.py* live/test_hang_command.py*",
    "calls": "live/test_calls.py* live/test_polling.py*",
    "queues": "live/test_queues* live/test_sequence.py* live/test_dll.py*",
    "applications": "live/test_applications.py*",
    "harm": "live/test_harm.py* live/test_undisturbed.py* live/test_frames.py* live/test_rest*",
    "modes": "live/* unit/* replay/*",
    "cluster-pytorch": "cluster/test_torch_*",
    "cluster-ranks": "cluster/test_slurm_ranks.py* cluster/test_launchers.py*",
    "cluster-verdict": "cluster/test_verdict.py* cluster/test_run.py* cluster/test_queues.py*"
    " cluster/test_hang_command.py* cluster/test_profile.py*",
    "cluster-transports": "cluster/test_transports.py* cluster/test_site.py*",
    "cluster-faults": "cluster/test_faults.py* cluster/test_groups.py*",
    "cluster-memory": "cluster/test_memory.py*",
    "cluster-schedulers": "cluster/*",
    "kernel": "kernel/*",
    "aarch64": "aarch64/*",
}
# Run again under the oldest Python, with all the unit tests and replays: the usual run's tests that
# match.
OLDEST_PYTHON = "python3.9"
LIVE_SAMPLE = """
    *test_the_verdict[[]* *test_the_demo_runs[[]wheel* live/test_python.py* live/test_check.py*
    live/test_snapshots.py* live/test_commands.py* live/test_usage_running.py*
    live/test_dll.py* *test_python_loops *test_a_deadlock_is_reported_and_ended*
    *test_proc_* *test_command *test_core_stack *test_root_parses* *test_mpi_watch_once
"""
NAMES = [USUAL, *PARTS, OLDEST_PYTHON]


def is_in(part, item):
    if part == OLDEST_PYTHON:
        return is_in(USUAL, item) and _matches(item, LIVE_SAMPLE)
    return part == part_of(item)


def _matches(item, patterns):
    return any(fnmatchcase(item.nodeid.removeprefix("tests/"), one) for one in patterns.split())


def part_of(item):
    if not item.get_closest_marker("wide"):
        return USUAL
    return next(part for part, patterns in PARTS.items() if _matches(item, patterns))


if __name__ == "__main__":
    print(*NAMES)

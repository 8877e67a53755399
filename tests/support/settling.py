"""Knowing from /proc alone that processes have taken their next few steps, however busy the
machine is.
"""

import contextlib
import os
from pathlib import Path

from tests.support import wait_for

TURNS = 6
LAST_STEPS = 3  # enough for a program that is ready only just before its last call
TURN_NANOSECONDS = 20_000_000


def await_turns(pids, turns=TURNS):
    """Wait for several turns. In each, every thread of pids() runs for a while or is asleep.

    A turn lets each thread answer what the others did in the last one. So a short chain of
    messages, forks and wake-ups has run to its end, and whatever still runs is in a loop.
    """
    for _ in range(turns):
        owed = {thread: used + TURN_NANOSECONDS for thread, used in _runnable(pids()).items()}

        def paid(owed=owed):
            now = _runnable({pid for pid, _ in owed})
            for thread in [one for one in owed if one not in now or now[one] >= owed[one]]:
                del owed[thread]
            return not owed

        wait_for(paid, "every thread to have its turn")


def _runnable(pids):
    """The processor time of each thread that runs, or waits for a processor or a disk."""
    found = {}
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for tid in os.listdir(f"/proc/{pid}/task"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    task = Path(f"/proc/{pid}/task/{tid}")
                    state = (task / "stat").read_text().rpartition(") ")[2][0]
                    if state == "R" or (state == "D" and not _in_vfork(task)):
                        found[pid, tid] = int((task / "schedstat").read_text().split()[0])
    return found


def _in_vfork(task):
    return (task / "wchan").read_text() in ("kernel_clone", "wait_for_vfork_done", "_do_fork")

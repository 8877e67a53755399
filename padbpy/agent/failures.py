"""What to say of a rank that could not be read."""

from __future__ import annotations

import time

from padbpy.agent import bounded, denial, hold
from padbpy.agent.tally import Tally
from padbpy.model.snapshot import Note, Part
from padbpy.model.stack import Thread

LONGER = "allow longer with -Otimeout="


def report(tally: Tally, pid: int, error: Exception, part: Part) -> None:
    if isinstance(error, (ProcessLookupError, FileNotFoundError)) or not from_proc(tally, pid):
        tally.fail(pid, "it exited while padbpy was looking", None, None)
    elif isinstance(error, PermissionError) or "ptrace" in str(error):
        tally.fail(pid, *denial.explain(pid), part)
    elif isinstance(error, bounded.Overdue):
        tally.fail(pid, str(error), f"check the node's file systems, or {LONGER}", part)
    else:
        tally.fail(pid, str(error) or type(error).__name__, None, part)


def from_proc(tally: Tally, pid: int) -> bool:
    """Report what /proc gives of a rank that has no stacks. False if it has gone."""
    try:
        threads = [Thread(copy.tid, None, copy.state, copy.wait) for copy in hold.observe(pid)]
    except OSError:
        return False
    if threads:
        tally.threads(pid, threads)
    return bool(threads)


def gdb_problem(error: Exception, deadline: float) -> Note:
    text = "some ranks have no parameters or locals"
    if time.monotonic() >= deadline and "time" in str(error):
        return Note(f"{text}: the time for gdb ran out", "allow longer with -Ogdb-budget=")
    return Note(f"{text}: {error}")

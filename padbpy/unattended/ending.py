"""Ending a hung command, and leaving none of its ranks behind."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Iterable, Sequence
from typing import Callable

import psutil

from padbpy.model.snapshot import Rank
from padbpy.unattended.launchers import Sighted

_GRACE_SECONDS = 5  # for a launcher to end its ranks and remove their files
_KILL_SECONDS = 3


def end(command: psutil.Process, launches: Sequence[Sighted]) -> list[Rank]:
    """The ranks that may live on: in state D, say, or on a host that no longer answers."""
    family = _family([command])
    launchers = {one.launcher for one in launches}
    above = set()
    for launcher in launchers:
        with contextlib.suppress(psutil.Error):
            above.update(launcher.parents())
    # The scripts are told first, so that none goes on to its next line.
    asked = [process for process in family if process in above or process in launchers]
    _send(asked, signal.SIGTERM)
    _wait(lambda: not any(map(_lives, asked)), _GRACE_SECONDS)

    def survivors(number: int, *, or_unseen: bool = False) -> list[Rank]:
        left = []
        for one in launches:
            answers = one.session.signal(one.snapshot.ranks, number)
            alive = {(host, p) for host, a in answers.items() for p in (*a.sent, *a.refused)}
            left += [rank for rank in one.snapshot.ranks if (rank.host, rank.pid) in alive]
            # A scheduler ends its own ranks, and the agents with them if the job is over.
            if or_unseen and one.snapshot.job.rmgr == "mpirun":
                left += [rank for rank in one.snapshot.ranks if rank.host not in answers]
        return left

    try:
        if survivors(signal.SIGKILL):  # which may be all that the launcher was waiting for
            _wait(lambda: not any(map(_lives, asked)), 1)
    finally:
        # Another srun of the script's would leave its step running if it were only killed.
        family = _family(family)
        _send([process for process in family if process not in asked], signal.SIGTERM)
        _wait(lambda: not any(map(_lives, family)), 1)
        _send(_family(family), signal.SIGKILL)
    _wait(lambda: not any(map(_lives, family)) and not survivors(0), _KILL_SECONDS)
    return survivors(0, or_unseen=True)


def _family(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Those that live and their descendants, parents first."""
    found: dict[psutil.Process, None] = {}
    for root in roots:
        if root not in found and _lives(root):
            found[root] = None
            with contextlib.suppress(psutil.Error):
                found.update(dict.fromkeys(root.children(recursive=True)))
    return list(found)


def _lives(process: psutil.Process) -> bool:
    try:
        dead = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return bool(process.is_running() and not dead)
    except psutil.Error:
        return False


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)  # psutil checks that the pid has not been reused


def _wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)

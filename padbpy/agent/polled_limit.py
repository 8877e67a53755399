"""A memory limit that Slurm enforces by adding up the resident sizes of a job's processes."""

from __future__ import annotations

import contextlib
import os
import resource
import time
from collections import defaultdict

from padbpy.agent import limits, procfs
from padbpy.model.polled import Polled, PolledLimit
from padbpy.model.protocol import machine_id

_LISTING_SECONDS = 0.5  # listing all of /proc costs far more than reading a few sizes


def answer(request: Polled, deadline: float) -> Polled:
    limit = request.limits.get(machine_id())
    return Polled({machine_id(): limit} if limit and heed(limit) else {})


def heed(limit: PolledLimit) -> bool:
    """Bring the limit into `limits.headroom`. False if it does not count this process."""
    if not limits.is_polled() and os.getpid() in (gauge := _Gauge(limit)).pids:
        limits.add_polled_limit(gauge.room)
    return limits.is_polled()


class _Gauge:
    def __init__(self, limit: PolledLimit) -> None:
        self._title, self._limit = f"slurmstepd: [{limit.job}.", limit.size
        self._adopted = any("/step_extern" in path for _, path in procfs.cgroups("self"))
        self._list()

    def room(self) -> int:
        if time.monotonic() - self._listed > _LISTING_SECONDS:
            self._list()
        pages = 0
        for pid in self.pids:
            with contextlib.suppress(OSError, IndexError):
                pages += int(procfs.read(f"/proc/{pid}/statm").split()[1])
        return self._limit - pages * resource.getpagesize()

    def _list(self) -> None:
        stats, children = procfs.every_stat(), defaultdict(list)
        for pid, stat in stats.items():
            children[stat.parent].append(pid)
        found = [os.getpid()] if self._adopted else []
        for pid in [pid for pid, stat in stats.items() if stat.name == "slurmstepd"]:
            with contextlib.suppress(OSError):
                if " ".join(procfs.words(f"/proc/{pid}/cmdline")).startswith(self._title):
                    found += children[pid]
        for pid in found:
            found += children.pop(pid, ())
        self.pids, self._listed = set(found), time.monotonic()

"""Processes' memory, from /proc."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from padbpy.agent import bounded, procfs

# Reading smaps_rollup walks the page tables, and a process that calls mmap meanwhile must wait.
_LARGEST_WALKED = 4 << 30
_WALKING_SECONDS = 2


class Resident(NamedTuple):
    now: int
    peak: int
    anonymous: int
    shared: int  # shared memory, but not mapped files


def of_each(pids: Iterable[int], deadline: float) -> dict[int, Resident]:
    """Those that have ended are left out."""
    read = bounded.by_key(_resident, pids, deadline, patience=1)
    return {pid: one for pid, one in read.items() if isinstance(one, Resident)}


def together(processes: Mapping[int, Resident], deadline: float) -> int:
    """Their anonymous and shared memory, with a page that several have counted once."""
    small = [pid for pid, one in processes.items() if one.now <= _LARGEST_WALKED]
    small.sort(key=lambda pid: -processes[pid].now)
    deadline = min(deadline, time.monotonic() + _WALKING_SECONDS)
    read = bounded.by_key(_proportional, small if len(processes) > 1 else (), deadline, patience=1)
    shares = {pid: share for pid, share in read.items() if isinstance(share, int)}
    rest = [one for pid, one in processes.items() if pid not in shares]
    # Ranks on a node mostly map the same segments.
    shared = max((one.shared for one in rest), default=0)
    return sum(shares.values()) + sum(one.anonymous for one in rest) + shared


def _resident(pid: int) -> Resident:
    sizes = _sizes(f"/proc/{procfs.living_thread(pid)}/status")
    now = sizes[b"VmRSS:"]
    # Linux before 4.5 does not divide the resident set up.
    anonymous, shared = sizes.get(b"RssAnon:", now), sizes.get(b"RssShmem:", 0)
    return Resident(now, max(now, sizes[b"VmHWM:"]), anonymous, shared)


def _proportional(pid: int) -> int:
    sizes = _sizes(f"/proc/{procfs.living_thread(pid)}/smaps_rollup")
    return sizes[b"Pss:"] - sizes.get(b"Pss_File:", 0)


def _sizes(path: str) -> dict[bytes, int]:
    rows = (line.split() for line in procfs.read(path).split(b"\n") if line.endswith(b" kB"))
    return {row[0]: int(row[1]) * 1024 for row in rows if len(row) == 3 and row[1].isdigit()}

"""Reading a file as a process sees it, provided that it has not changed under the process."""

from __future__ import annotations

import math
import os
import stat
import time

from padbpy.agent.capture.target import Target


def read(target: Target, path: str, most_bytes: int, built: float = math.inf) -> bytes | None:
    """None unless it is a regular file, as it was when the process started and at `built`."""
    top = f"/proc/{target.pid}/{'root' if path.startswith('/') else 'cwd'}"
    whole, started = f"{top}/{path}", _start_time(target)
    try:
        if not stat.S_ISREG(os.stat(whole).st_mode) or _relinked(top, path, started):
            return None
        with open(os.open(whole, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > most_bytes:
                return None
            data = file.read(status.st_size)  # which is 0 for those of /proc
            status = os.fstat(file.fileno())
    except (OSError, ValueError):
        return None
    # A copy or a rename can keep the time of modification, but not that of change.
    return data if max(status.st_mtime, status.st_ctime) <= min(started, built) else None


def _relinked(top: str, path: str, since: float) -> bool:
    """Whether a symbolic link on the way is new, as when `current` names another release."""
    for part in filter(None, path.split("/")):
        top += f"/{part}"
        status = os.lstat(top)
        if stat.S_ISLNK(status.st_mode) and status.st_ctime > since:
            return True
    return False


def _start_time(target: Target) -> float:
    """The end of the clock tick in which it began."""
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted + (target.started + 1) / os.sysconf("SC_CLK_TCK")

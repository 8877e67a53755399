"""What the job has left on a node: its latest output, and kills for want of memory."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Sequence
from typing import NamedTuple

from padbpy.agent.linux import limits, timeout
from padbpy.model.job import Marks

_MOST_PROCESSES = 1024
_TAIL = 16384
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n)+([A-Za-z_][\w.]*.*)")


class Traces(NamedTuple):
    output_age: int | None = None
    exception: str | None = None
    oom_kills: int = 0


def of_job(pids: Sequence[int], marks: Marks, deadline: float) -> Traces:
    pids = pids[:_MOST_PROCESSES]
    # The output is often on a network file system, which may be the very thing that is stuck.
    (output,) = timeout.each(_output, [pids], patience=1, deadline=deadline)
    found = Traces() if isinstance(output, Exception) else output
    return found._replace(oom_kills=oom_kills(pids, marks))


def oom_kills(pids: Sequence[int], marks: Marks, proc: str = "/proc") -> int:
    """In the job's own cgroups. Under cgroup v2 each counts those below it too."""
    counts = {}
    for folder in {
        folder for pid in (*pids[:1], *pids[-1:]) for folder in _cgroups(pid, marks, proc)
    }:
        for name in ("memory.events", "memory.oom_control"):
            with contextlib.suppress(OSError, KeyError, ValueError):
                counts[folder] = limits.table(f"{folder}/{name}")["oom_kill"]
    return max(counts.values(), default=0)


def _cgroups(pid: int, marks: Marks, proc: str) -> list[str]:
    folders = (folder for folder, _ in limits.memory_cgroups(pid, proc))
    return [path for path in folders if any(re.search(pattern, path) for pattern in marks.cgroups)]


def _output(pids: Sequence[int]) -> Traces:
    files = {}
    for path in (f"/proc/{pid}/fd/{number}" for pid in pids for number in (1, 2)):
        with contextlib.suppress(OSError):
            found = os.stat(path)
            if stat.S_ISREG(found.st_mode) and found.st_size:
                files[found.st_dev, found.st_ino] = found.st_mtime, path
    if not files:
        return Traces()
    newest = sorted(files.values(), reverse=True)
    exception = next(filter(None, (_exception(path) for _, path in newest[:2])), None)
    return Traces(max(0, int(time.time() - newest[0][0])), exception)


def _exception(path: str) -> str | None:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL))
        lines = _TRACEBACK.findall(file.read(_TAIL).decode(errors="replace"))
        return lines[-1][:200] if lines else None
    return None

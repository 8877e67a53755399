"""Whether the command's output has grown, or its parts other than the ranks have worked."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

import psutil

# A script that only keeps time, starting `sleep` again and again, uses less of a core than this.
_IDLE_SHARE = 0.05
_IDLE_SECONDS = 0.05
# srun answers the controller's pings. What it passes on was counted when the ranks wrote it.
_SRUN_BYTES = 1024


class _Counts(NamedTuple):
    written: int
    seconds: float


class Output:
    """A pipe or terminal has no size, so the bytes are counted in the processes that write them."""

    def __init__(self, command: psutil.Process) -> None:
        self._command = command
        self._files: list[tuple[int, int]] = []
        self._counts: dict[psutil.Process, _Counts] = {}
        self._time = time.monotonic()

    def change(self, launchers: Collection[psutil.Process]) -> str | None:
        """What has happened since this was last asked, in words."""
        files, self._files = self._files, _files()
        before, self._counts = self._counts, {}
        then, self._time = self._time, time.monotonic()
        found = "the output has grown" if files != self._files else None
        for process in self._processes(launchers):
            with contextlib.suppress(psutil.Error):
                name, times = process.name(), process.cpu_times()
                now = _Counts(process.io_counters().write_chars, sum(times[:4]))
                self._counts[process], old = now, before.get(process, _Counts(0, 0))
                chatter = _SRUN_BYTES if name == "srun" else 0
                idle = _IDLE_SECONDS + _IDLE_SHARE * (self._time - then)
                if now.written - old.written > chatter:
                    found = found or f"{name} (pid {process.pid}) has written"
                elif now.seconds - old.seconds > idle and process not in launchers:
                    found = found or f"{name} (pid {process.pid}) has worked"
        return found

    def overlook_own(self) -> None:
        """padbpy has just written there itself."""
        self._files = _files()

    def _processes(self, launchers: Collection[psutil.Process]) -> set[psutil.Process]:
        """Not what the launchers started, which the agents read, nor padbpy's own."""
        own = psutil.Process()
        beneath = {process for top in (own, *launchers) for process in _descendants(top)}
        found = {self._command, *_descendants(self._command), *self._sharing_output()}
        return found - beneath - {own, *own.parents()}

    def _sharing_output(self) -> Iterator[psutil.Process]:
        """Those that began since the command did and write where it does, as its orphans may."""
        streams = {name for name in _streams(os.getpid()) if name != os.devnull}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                younger = process.create_time() >= self._command.create_time()
                if younger and not streams.isdisjoint(_streams(process.pid)):
                    yield process


def _files() -> list[tuple[int, int]]:
    found = []
    for number in (1, 2):
        with contextlib.suppress(OSError):
            if stat.S_ISREG((status := os.fstat(number)).st_mode):
                found.append((status.st_size, status.st_mtime_ns))
    return found


def _streams(pid: int) -> Iterator[str]:
    for number in (1, 2):
        with contextlib.suppress(OSError):
            yield os.readlink(f"/proc/{pid}/fd/{number}")


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.Error:
        return []

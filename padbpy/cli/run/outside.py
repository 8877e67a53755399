"""What the command does beside its ranks, as seen on this host: its output, and its scripts' work.

A pipe or terminal has no size, so the bytes are counted in the processes that write them.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import psutil

from padbpy.cli.run import hang_command
from padbpy.cli.run.launchers import RunningLaunch
from padbpy.cli.run.processes import descendants
from padbpy.collect import torch_launchers

# A script that only keeps time, starting `sleep` again and again, uses less of a core than this.
_IDLE_SHARE = 0.05
_IDLE_SECONDS = 0.05
# srun answers the controller's pings. What it passes on was counted when the ranks wrote it.
_SRUN_BYTES = 1024
_SRUN_BYTES_A_SECOND = 16
_OUTPUT = (1, 2)


class _Counts(NamedTuple):
    written: int
    seconds: float


class Change(NamedTuple):
    life: str | None = None  # in words, for the guard
    output: bool = False  # the job may have printed something


class Outside:
    def __init__(self, command: psutil.Process) -> None:
        self._command = command
        self._files: dict[int, tuple[int, int]] = {}
        self._counts: dict[psutil.Process, _Counts] = {}
        self._time = time.monotonic()

    def change(self, launches: Iterable[RunningLaunch]) -> Change:
        """What has happened since this was last asked."""
        tops = {top for launch in launches for top in _tops(launch)}
        files, self._files = self._files, _output_files()
        before, self._counts = self._counts, {}
        then, self._time = self._time, time.monotonic()
        output, seconds = files != self._files, self._time - then
        life = "the output has grown" if output else None
        scripts, printers = self._processes(tops)
        for process in scripts | printers:
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                now = _Counts(process.io_counters().write_chars, sum(times[:4]))
                self._counts[process], old = now, before.get(process, _Counts(0, 0))
                output |= process in printers and now.written > old.written
                if process in scripts:
                    life = life or _sign_of_life(process, old, now, seconds, process in tops)
        return Change(life, output)

    def overlook_own(self) -> None:
        """padbpy has just written there itself, or its hang-command may have."""
        self._files = _output_files()

    def _processes(
        self, tops: Collection[psutil.Process]
    ) -> tuple[set[psutil.Process], set[psutil.Process]]:
        """Those that the agents do not read, and those whose writes may be output in no file."""
        own = psutil.Process()
        ours = {own, *own.parents(), *descendants(own)}
        beneath = {process for top in tops for process in descendants(top)}
        sharing = dict(self._sharing_output())
        found = {self._command, *descendants(self._command), *sharing} - ours
        # torchrun's agents ask each other for news all the time.
        scripts = {
            process
            for process in found - beneath
            if not (torch_launchers.is_launcher(process) or hang_command.started(process))
        }
        printers = {process for process, numbers in sharing.items() if numbers - self._files.keys()}
        # mpirun and srun write little but the ranks' output, wherever that goes.
        printers |= {top for top in tops if not torch_launchers.is_python(top)}
        return scripts, printers & (scripts | beneath)

    def _sharing_output(self) -> Iterator[tuple[psutil.Process, set[int]]]:
        """Those that began since the command did and write where it does, as its orphans may.

        Each comes with padbpy's own descriptors for those streams.
        """
        ours = {n: name for n, name in _streams(os.getpid()) if name != os.devnull}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.create_time() >= self._command.create_time():
                    theirs = {name for _, name in _streams(process.pid)}
                    if numbers := {n for n, name in ours.items() if name in theirs}:
                        yield process, numbers


def _sign_of_life(
    process: psutil.Process, old: _Counts, now: _Counts, seconds: float, launcher: bool
) -> str | None:
    name = process.name()
    chatter = max(_SRUN_BYTES, _SRUN_BYTES_A_SECOND * seconds) if name == "srun" else 0
    if now.written - old.written > chatter:
        return f"{name} (pid {process.pid}) has written"
    if now.seconds - old.seconds > _IDLE_SECONDS + _IDLE_SHARE * seconds and not launcher:
        return f"{name} (pid {process.pid}) has worked"
    return None


def _tops(launch: RunningLaunch) -> list[psutil.Process]:
    """The launcher; or the ranks, if a script started them, since it may do work of its own."""
    top, snapshot = launch.launcher, launch.snapshot
    if snapshot.job.rmgr != torch_launchers.NAME or torch_launchers.is_launcher(top):
        return [top]
    pids = {rank.pid for rank in snapshot.ranks}
    return [process for process in (top, *descendants(top)) if process.pid in pids]


def _output_files() -> dict[int, tuple[int, int]]:
    """The size and time of each that is a file, by descriptor."""
    found = {}
    for number in _OUTPUT:
        with contextlib.suppress(OSError):
            if stat.S_ISREG((status := os.fstat(number)).st_mode):
                found[number] = (status.st_size, status.st_mtime_ns)
    return found


def _streams(pid: int) -> Iterator[tuple[int, str]]:
    for number in _OUTPUT:
        with contextlib.suppress(OSError):
            yield number, os.readlink(f"/proc/{pid}/fd/{number}")

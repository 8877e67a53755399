"""Searching this host's processes, and PyTorch's. Apart, because psutil is slow to import."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Callable

import psutil

from padbpy.collect import torch_launchers
from padbpy.rmgr import Job

_DEEPEST = 64


class ProcessTable:
    def __init__(self, is_named: Callable[[int], bool]) -> None:
        """`is_named` says whether a pid is that of a launcher which the settings name."""
        self._is_named = is_named

    def of_user(self, user: str) -> list[str]:
        """Less padbpy, its ancestors, and those with no command line."""
        own = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
        return [
            str(process.pid)
            for process in psutil.process_iter(["username", "cmdline"])
            if process.info["username"] == user and process.info["cmdline"]
            if process.pid not in own
        ]

    def launchers_of(self, user: str | None) -> list[str]:
        """None means every user."""
        every = list(psutil.process_iter(["username", "ppid"]))
        children = torch_launchers.by_parent(every)
        named = {
            process.pid: is_named
            for process in every
            if user in (None, process.info["username"])
            if (is_named := self._is_named(process.pid))
            or torch_launchers.starts_ranks(process, children)
        }
        parents = {process.pid: process.info["ppid"] for process in every}
        # mpirun may be a script that runs the real launcher, and it may start one of PyTorch's.
        return [
            str(pid)
            for pid, is_named in named.items()
            if named.keys().isdisjoint(islice(_above(pid, parents), 1 if is_named else _DEEPEST))
        ]

    def starts_torch_ranks(self, pid: int) -> bool:
        with contextlib.suppress(psutil.Error):
            return torch_launchers.starts_ranks(psutil.Process(pid))
        return False

    def as_torch_job(self, job: Job) -> Job:
        """It goes by the name of the script that it runs."""
        name = None
        with contextlib.suppress(psutil.Error):
            name = torch_launchers.script_of(psutil.Process(int(job.id)))
        return replace(job, rmgr=torch_launchers.NAME, name=name or job.name)


def _above(pid: int, parents: Mapping[int, int]) -> Iterator[int]:
    while pid := parents.get(pid, 0):
        yield pid

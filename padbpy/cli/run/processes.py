"""Listing, signalling and awaiting processes on this host, any of which may go at any moment."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from typing import Callable

import psutil


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Those that live and their descendants, parents first."""
    found: dict[psutil.Process, None] = {}
    for root in roots:
        if root not in found and lives(root):
            found[root] = None
            with contextlib.suppress(psutil.Error):
                found.update(dict.fromkeys(root.children(recursive=True)))
    return list(found)


def lives(process: psutil.Process) -> bool:
    try:
        dead = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return bool(process.is_running() and not dead)
    except psutil.Error:
        return False


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)  # psutil checks that the pid has not been reused


def wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.Error:
        return []

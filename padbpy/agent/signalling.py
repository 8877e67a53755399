"""Answering `Signal`, without ever hitting a process that has taken over a rank's pid."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Mapping

from padbpy.agent import procfs
from padbpy.model.protocol import machine_id
from padbpy.model.signals import Signal, Signalled


def answer(request: Signal, started: Mapping[int, int]) -> Signalled:
    """`started` has the start time of each chosen rank, by pid."""
    sent, refused = [], []
    for pid in request.pids.get(machine_id(), ()):
        try:
            if pid in started and _send(pid, started[pid], request.number):
                sent.append(pid)
        except (ProcessLookupError, FileNotFoundError):
            pass
        except OSError:
            refused.append(pid)
    return Signalled(tuple(sent), tuple(refused))


def _send(pid: int, started: int, number: int) -> bool:
    # Opened before the check, the descriptor stays bound to the process that passes it.
    handle = None
    with contextlib.suppress(AttributeError, OSError):  # Linux has had it since 5.3
        handle = os.pidfd_open(pid)
    try:
        stat = procfs.stat(pid)
        if stat.started != started or (stat.state in "ZX" and stat.threads <= 1):
            return False
        if handle is None:
            os.kill(pid, number)
        else:
            signal.pidfd_send_signal(handle, number)
        return True
    finally:
        if handle is not None:
            os.close(handle)

"""Noticing that padbpy has gone, or that time has passed in which the monitor did not run."""

from __future__ import annotations

import os
import select
import signal
import threading
import time

_BEAT_SECONDS = 1
_STALL_SECONDS = 4


class Pulse:
    def __init__(self, life: int) -> None:
        """The process exits when the pipe `life` closes."""
        self._stalled = False
        self._last = _now()
        signal.signal(signal.SIGCONT, self._continued)
        threading.Thread(target=self._beat, args=(life,), daemon=True).start()

    def stalled(self) -> bool:
        """Whether the job was suspended, or the clock jumped, since this was last asked."""
        stalled, self._stalled = self._stalled, False
        return stalled or _now() - self._last > _STALL_SECONDS

    def _continued(self, *_: object) -> None:
        self._stalled = True

    def _beat(self, life: int) -> None:
        poller = select.poll()
        poller.register(life)
        while not poller.poll(1000 * _BEAT_SECONDS):
            if _now() - self._last > _STALL_SECONDS:
                self._stalled = True
            self._last = _now()
        os._exit(0)


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # which runs on while the machine sleeps

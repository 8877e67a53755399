"""How long one launch has been hung, and what is due."""

from __future__ import annotations

from padbpy.model.diagnosis import Diagnosis
from padbpy.unattended.guard import Guard

_FEWEST_CHECKS = 3  # so that two glimpses either side of a long gap are never enough


def period(interval: float, timeout: float) -> float:
    """The time between checks."""
    return min(interval, max(timeout / 5, 0.1))


def relaxed(seconds: float, interval: float, timeout: float) -> float:
    """The next wait after a check that found the job well: each costs it a little time."""
    return max(period(interval, timeout), min(2 * seconds, timeout / 10))


class _Streak:
    def __init__(self) -> None:
        self.since = self.seconds = 0.0
        self.checks = 0

    def extend(self, now: float) -> None:
        self.since = self.since if self.checks else now
        self.seconds = now - self.since
        self.checks += 1

    def lasted(self, timeout: float) -> bool:
        return self.checks >= _FEWEST_CHECKS and self.seconds >= timeout


class HangClock:
    def __init__(self, timeout: float, kill: str) -> None:
        self._timeout, self._kill = timeout, kill
        # Those of every check so far. A rank that polls shows its peer at some checks only.
        self._suspects: set[int] = set()
        self._reported: set[int] = set()
        self.guard = Guard()
        self._now = 0.0
        self.interrupt()

    def interrupt(self) -> None:
        """Nothing is known of some time. The hang, if it is still there, is not a new one."""
        self._hung, self._endable = _Streak(), _Streak()
        self.guard.interrupt()

    def record(self, diagnosis: Diagnosis, now: float) -> None:
        self._now = now
        suspects = set(diagnosis.suspects if diagnosis.verdict == "hung" else ())
        if suspects.isdisjoint(self._suspects):
            self.interrupt()
        self._suspects = suspects & self._suspects or suspects
        if diagnosis.verdict in ("progressing", "slow"):
            self._reported = set()
        if suspects:
            self._hung.extend(now)
            if self.would_end(diagnosis):
                self._endable.extend(now)
            else:
                self._endable = _Streak()
                self.guard.interrupt()

    def would_end(self, diagnosis: Diagnosis) -> bool:
        """Whether hang-kill ends a job with this verdict, once it has lasted."""
        wanted = self._kill == "always" or (self._kill == "auto" and diagnosis.permanent)
        return wanted and diagnosis.verdict == "hung" and not diagnosis.active

    def mark_reported(self) -> None:
        self._reported = self._suspects

    @property
    def seconds(self) -> float:
        return self._hung.seconds

    @property
    def report_due(self) -> bool:
        return self._hung.lasted(self._timeout) and self._reported.isdisjoint(self._suspects)

    @property
    def end_due(self) -> bool:
        return self._endable.lasted(self._timeout) and self.guard.allows(self._timeout, self._now)

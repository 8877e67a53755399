"""How long one launch has been hung or slow, and what is due.

The guard knows nothing of the verdict, so that one wrong rule cannot end a job. It compares
counters from one check to the next, which covers the time between the checks too.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from padbpy.model.diagnosis import Diagnosis
from padbpy.protocol.progress import RankCounters, ThreadCounters

# What a thread may use without having worked. Waking from a sleep costs something, and so does
# being looked at.
_SECONDS_A_CHECK = 0.01
_SECONDS_A_WAKE = 250e-6


class Guard:
    """Keeps a launch from being ended while its counters show any sign of life."""

    def __init__(self) -> None:
        self.interrupt()

    def interrupt(self) -> None:
        """Nothing is known of some time."""
        self._ranks: Mapping[int, RankCounters | None] | None = None
        self.quiet_since: float | None = None
        self._in_timed_sleep = False
        self._disturbed = self._confirmed = False
        self.objection = "its counters have not been watched for the whole hang-timeout"

    def disturb(self) -> None:
        """hang-command has run, and may have dumped a rank's memory or sent much over its card.

        Either changes what messages are counted by. So the next record leaves those counts out,
        and nothing is allowed until one more has compared them again.
        """
        self._disturbed, self._confirmed = True, False

    def record(
        self, ranks: Mapping[int, RankCounters | None], outside: str | None, now: float
    ) -> None:
        """`ranks` has each that may be alive. `outside` is what the command's other parts did."""
        before, self._ranks = self._ranks, ranks
        if before is not None and self._disturbed:
            before = {rank: _with_traffic(then, ranks.get(rank)) for rank, then in before.items()}
        self._disturbed, self._confirmed = False, not self._disturbed
        if before is None:
            self.quiet_since = now
        elif objection := _sign_of_life(before, ranks) or outside:
            self.quiet_since, self.objection = now, objection
        else:
            asleep = [
                rank for rank, counters in ranks.items() if _in_one_sleep(before[rank], counters)
            ]
            self._in_timed_sleep = bool(asleep)
            if asleep:
                self.objection = f"rank {asleep[0]} is in a timed sleep"

    def allows(self, timeout: float, now: float) -> bool:
        """`now` is the time of the latest record."""
        lasted = self.quiet_since is not None and now - self.quiet_since >= timeout
        return lasted and self._confirmed and not self._in_timed_sleep


def _with_traffic(then: RankCounters | None, now: RankCounters | None) -> RankCounters | None:
    return then and now and replace(then, messages=now.messages, packets=now.packets)


def _sign_of_life(
    before: Mapping[int, RankCounters | None], after: Mapping[int, RankCounters | None]
) -> str | None:
    if not after or before.keys() != after.keys():
        return "its ranks have changed"
    for rank, now in after.items():
        if sign := _change(before[rank], now):
            return f"rank {rank} {sign}"
    return None


def _change(then: RankCounters | None, now: RankCounters | None) -> str | None:
    if then is None or now is None:
        return "could not be read, and may be at work"
    if now.characters != then.characters:
        return "has read or written"
    earlier = {thread.tid: thread for thread in then.efforts}
    if earlier.keys() != {thread.tid for thread in now.efforts}:
        return "has started or ended a thread or process"
    if now.frames != then.frames or any(
        _worked(earlier[thread.tid], thread) for thread in now.efforts
    ):
        return "has worked"
    if now.sleeping:
        return "is in a timed sleep"
    if now.messages is None or now.packets != then.packets:
        return "may be exchanging messages that padbpy cannot count"
    return "has exchanged messages" if now.messages != then.messages else None


def _in_one_sleep(then: RankCounters | None, now: RankCounters | None) -> bool:
    """A handler may return after a sleep. Only one that is seen to sleep again is taken to stay."""
    if not (then and now and now.sleeping_in_handler):
        return False
    wakes = {thread.wakes for thread in then.efforts + now.efforts if thread.tid == now.pid}
    return len(wakes) == 1


def _worked(then: ThreadCounters, now: ThreadCounters) -> bool:
    if then.in_mpi and now.in_mpi:
        return False
    allowance = _SECONDS_A_CHECK + (now.wakes - then.wakes) * _SECONDS_A_WAKE
    return now.running or now.seconds - then.seconds > allowance


_FEWEST_CHECKS = 3  # so that two looks either side of a long gap are never enough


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


class SlowClock:
    """Says when a launch has been slow on the same ranks, and silent, for the whole timeout."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._reported: set[int] = set()  # for good, since a healthy job may do this at every step
        self.interrupt()

    def interrupt(self) -> None:
        self._suspects: set[int] = set()
        self._streak = _Streak()
        self._output_age: int | None = None

    def is_new(self, diagnosis: Diagnosis) -> bool:
        """Whether this verdict could come to be reported."""
        return diagnosis.verdict == "slow" and not self._reported.issuperset(diagnosis.suspects)

    def record(
        self, diagnosis: Diagnosis, now: float, *, output: bool, output_age: int | None
    ) -> None:
        """`output` was seen here since the last check. The agents give `output_age`, of files."""
        suspects = set(diagnosis.suspects if self.is_new(diagnosis) else ())
        if output or suspects.isdisjoint(self._suspects):
            self.interrupt()
        self._suspects, self._output_age = suspects & self._suspects or suspects, output_age
        if suspects:
            self._streak.extend(now)

    def mark_reported(self) -> None:
        self._reported |= self._suspects

    @property
    def seconds(self) -> float:
        return min(self._streak.seconds, self._output_age or self._streak.seconds)

    @property
    def report_due(self) -> bool:
        silent = self._output_age is None or self._output_age >= self._timeout
        return (
            silent and self._streak.lasted(self._timeout) and not self._suspects <= self._reported
        )


class HangClock:
    """Follows one launch's verdicts, and says when to report it and when to end it."""

    def __init__(self, timeout: float, kill: str) -> None:
        self._timeout, self._kill = timeout, kill
        # Those of every check so far. A rank that polls shows its peer at some checks only.
        self._suspects: set[int] = set()
        self._forget()
        self.guard, self.slow = Guard(), SlowClock(timeout)
        self._now = 0.0
        self._restart()

    def interrupt(self) -> None:
        """Nothing is known of some time. The hang, if it is still there, is not a new one."""
        self._restart()
        self.slow.interrupt()

    def _restart(self) -> None:
        self._hung, self._endable = _Streak(), _Streak()
        self.guard.interrupt()

    def _forget(self) -> None:
        self._reported: set[int] = set()
        self._reported_as_ending: set[int] = set()
        self._disturbed_until = 0.0

    def record(self, diagnosis: Diagnosis, now: float) -> None:
        self._now = now
        suspects = set(diagnosis.suspects if diagnosis.verdict == "hung" else ())
        if suspects.isdisjoint(self._suspects):
            self._restart()
        self._suspects = suspects & self._suspects or suspects
        if diagnosis.verdict in ("progressing", "slow"):
            self._forget()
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
        return wanted and diagnosis.verdict == "hung" and not (diagnosis.active or diagnosis.on_gpu)

    def mark_reported(self, *, ending: bool = False) -> None:
        self._reported = self._suspects
        if ending:
            self._reported_as_ending = self._suspects
        self.slow.mark_reported()

    def disturb(self, until: float) -> None:
        """A debugger may have woken the ranks, so that until then a hang's waits seem young."""
        if self._reported:
            self._disturbed_until = until
        self.guard.disturb()

    def is_disturbed(self, now: float) -> bool:
        return now < self._disturbed_until

    @property
    def seconds(self) -> float:
        return max(self._hung.seconds, self.slow.seconds)

    @property
    def report_due(self) -> bool:
        hung = self._hung.lasted(self._timeout) and self._reported.isdisjoint(self._suspects)
        return hung or self.slow.report_due

    @property
    def reported_as_ending(self) -> bool:
        return not self._reported_as_ending.isdisjoint(self._suspects)

    @property
    def has_lasted(self) -> bool:
        """Whether the verdict has been one that ends a job for the whole timeout."""
        return self._endable.lasted(self._timeout)

    @property
    def end_due(self) -> bool:
        return self.has_lasted and self.guard.allows(self._timeout, self._now)

"""Having perf sample a running thread at a moment that stands for the one when it was asked.

The agent may take a rank's processor to ask, and a job with short steps then soon waits for that
rank. A sample that comes a little later is free of this. But the delay is in the thread's own time
on a processor, so it serves only a thread that is seldom queued, or hidden within the kernel.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.passive import has_device
from padbpy.agent.capture.perf import Sample, Sampler, SamplingBreakpoint
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs

_STACK_BYTES = 31 << 10
_LEAST_STACK_BYTES = 2 << 10  # a thread's own descriptor lies above its stack, and is longer
_AT_ONCE, _DELAY = 20e-6, 1e-3  # of its time on a processor
_LONG_CALL, _ENDLESS_CALL = 5e-3, 50e-3  # in the kernel, to try less often and to give up
_SELDOM = 0.1
_LEAST_SECONDS = 0.05  # over which that can be told
_YIELD_BYTES = 32


class _Times(NamedTuple):
    clock: float
    queued: float | None
    kernel: float


class Trigger:
    """Raises OSError where perf is refused."""

    def __init__(self, target: Target, tid: int, *, yields: bool, at_once: bool) -> None:
        """`at_once`: never delay, since each sample is joined to what else is read then."""
        assert NATIVE
        self._pid, self._tid, self._at_once = target.pid, tid, at_once
        self._first = self._times()
        self._review_at = self._first.clock + _LEAST_SECONDS
        self._slowed = False
        self._ran: float | None = None  # by perf's count, when a sample was first found overdue
        size = _LEAST_STACK_BYTES if tid != target.pid and has_device(target) else _STACK_BYTES
        self._clock = Sampler(tid, size, NATIVE, _AT_ONCE)
        # One that has yielded may leave its wait as soon as it runs again, and so before the
        # clock's sample. A breakpoint takes one as it comes back.
        self._resumed: SamplingBreakpoint | None = None
        self._watched = self._yielded = False
        with suppress(OSError, Unreadable):
            if yields and (address := _after_yield(target)):
                self._resumed = SamplingBreakpoint(tid, address, size, NATIVE, self._clock)
                self._resumed.switch(on=True)
                self._watched = True

    @property
    def never_yields(self) -> bool:
        """False where that cannot be told."""
        return self._watched and not self._yielded

    def arm(self) -> None:
        self._clock.arm()

    def sample(self) -> Sample | None:
        """The first since it was armed."""
        found = self._clock.sample(), self._resumed.sample() if self._resumed else None
        self._yielded |= bool(found[1])
        if first := min(filter(None, found), key=lambda sample: sample.time, default=None):
            self._ran = None
        return first

    def stays_in_kernel(self) -> bool:
        """For a thread whose sample is overdue. Trying often would slow its call."""
        seconds = self._clock.seconds()
        self._ran = seconds if self._ran is None else self._ran
        if seconds - self._ran > _LONG_CALL:
            self._slowed = True
            self._clock.set_period(_DELAY)
        return seconds - self._ran > _ENDLESS_CALL

    def review(self) -> None:
        """Choose whether to delay, each time that it has been watched for twice as long."""
        if self._at_once or time.monotonic() < self._review_at:
            return
        first, now = self._first, self._times()
        seconds = now.clock - first.clock
        self._review_at = now.clock + seconds
        hidden = 0 if self._clock.sees_kernel else now.kernel - first.kernel
        queued = seconds if now.queued is None else now.queued - (first.queued or 0)
        delayed = queued + hidden < _SELDOM * seconds
        self._clock.set_period(_DELAY if delayed or self._slowed else _AT_ONCE)
        if self._resumed:
            self._watched = queued >= _SELDOM * seconds
            self._resumed.switch(on=self._watched)

    def close(self) -> None:
        if self._resumed:
            self._resumed.close()
        self._clock.close()

    def _times(self) -> _Times:
        kernel = procfs.stat(self._pid, self._tid).kernel_ticks / os.sysconf("SC_CLK_TCK")
        return _Times(time.monotonic(), procfs.queued(self._pid, self._tid), kernel)


def _after_yield(target: Target) -> int | None:
    """The instruction that follows the system call in sched_yield."""
    assert NATIVE
    starts = (module.symbol("sched_yield") for module in target.modules(r"/(?:libc[.-]|ld-musl)"))
    if not (start := next(filter(None, starts), None)):
        return None
    head, call, _ = target.memory().read(start, _YIELD_BYTES).partition(NATIVE.system_call)
    return start + len(head + call) if call else None

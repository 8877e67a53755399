"""Sampling all of a node's ranks."""

from __future__ import annotations

import logging
import math
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Callable

from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.inspector import Inspector
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.profile.pace import Pace
from padbpy.agent.profile.rank import RankSampler
from padbpy.agent.profile.summary import Summary
from padbpy.agent.ranks.node import Node
from padbpy.model.activity import NO_UNWINDER
from padbpy.model.job import Note
from padbpy.model.profile import Profile, RankProfile
from padbpy.protocol.profile import NodeProfile, SampleRanks
from padbpy.protocol.requests import Failure

_SLICE_SECONDS = 1.0
_HIDDEN = "no symbols show when it is within MPI"
_NO_PERF = Note(
    "perf is refused, so samples are few, and miss some waiting where ranks share processors",
    "choose fewer ranks with -r, or have kernel.perf_event_paranoid set to 2",
)
_ON_GPU = Note("waiting for a GPU counts as work, though the GPU may be waiting for other ranks")


def sample_ranks(node: Node, request: SampleRanks, deadline: float) -> NodeProfile:
    if not (inspector := Inspector.current(node)):
        return NodeProfile(Profile(request.seconds, ()))
    profiler = Profiler(inspector, request.seconds, thorough=True)
    start = time.monotonic()
    profiler.run(min(start + request.seconds, deadline))
    seconds = min(request.seconds, math.ceil(10 * (time.monotonic() - start)) / 10)
    found = profiler.finish(deadline)
    return replace(found, profile=replace(found.profile, seconds=seconds))


class Profiler:
    """Of the ranks of the latest `Inspect`. Unless `thorough` it only counts, and stops none."""

    def __init__(self, inspector: Inspector, seconds: float, *, thorough: bool) -> None:
        """`seconds` is for how long it will be run in all."""
        self._inspector, self._ranks, self._thorough = inspector, inspector.ranks, thorough
        self._left = deque(self._ranks.threads if self._ranks.unwinder else ())  # to sample
        self._samplers: dict[int, RankSampler] = {}  # by pid
        self._failed = dict.fromkeys(self._ranks.threads.keys() - self._left, NO_UNWINDER)
        self._current: int | None = None  # the pid that is being read
        self._seconds, self._pace = seconds, Pace(seconds, brief=not thorough)

    def run(self, until: float) -> None:
        """Sample until that time. A rank that blocks its reader is given up."""
        patience = _SLICE_SECONDS + self._ranks.patience
        while (now := time.monotonic()) < until and (self._left or not self._thorough):
            end = min(until, now + _SLICE_SECONDS)
            (failure,) = timeout.each(
                self._slice, [end], patience=patience, deadline=end + patience
            )
            if failure and self._current is not None:
                self._give_up(self._current, failure)
            self._pace.review()

    def _slice(self, end: float) -> None:
        """One rank at each waking, so that none is read after the agent has held up another."""
        for pid in [pid for pid in self._left if pid not in self._samplers]:
            if time.monotonic() > end or not self._attempt(pid, self._open, end):
                return
        for seconds in self._pace.turns(end, len(self._left)):
            if self._left:
                self._left.rotate()
                tick = partial(self._tick, seconds=seconds)
                if not self._attempt(self._left[0], tick, end):
                    return
        for sampler in (self._samplers[pid] for pid in self._left):
            with suppress(OSError):
                sampler.read_clocks()

    def _attempt(self, pid: int, work: Callable[[int], None], end: float) -> bool:
        """False if the rank has been given up, and another thread may have taken over."""
        self._current = pid
        try:
            work(pid)
        except Exception as error:
            logging.getLogger(__name__).debug("sampling a rank", exc_info=True)
            self._give_up(pid, error)
        return not (pid in self._failed and time.monotonic() > end)

    def _open(self, pid: int) -> None:
        self._samplers[pid] = RankSampler(self._ranks, pid, thorough=self._thorough)

    def _tick(self, pid: int, seconds: float) -> None:
        self._samplers[pid].tick(seconds)

    def _give_up(self, pid: int, error: Exception) -> None:
        with suppress(ValueError):
            self._left.remove(pid)
        gone = not procfs.lives(pid, self._ranks.targets[pid].started)
        self._failed[pid] = "it exited meanwhile" if gone else f"sampling it failed: {error}"

    def finish(self, deadline: float) -> NodeProfile:
        """What was found. A rank that failed has what it gave until then."""
        self._left.clear()
        for sampler in self._samplers.values():
            sampler.close()
        answer = Summary(self._ranks, named=self._thorough)

        def add(pid: int) -> RankProfile | None:
            sampler = self._samplers[pid]
            if not sampler.has_mpi and self._inspector.readers.is_hidden(sampler.target):
                self._failed[pid] = _HIDDEN
                return None
            return answer.profile(sampler)

        outcomes = timeout.by_key(add, self._samplers, deadline, deadline - time.monotonic())
        for pid, outcome in outcomes.items():
            if isinstance(outcome, Exception):
                logging.getLogger(__name__).debug("naming samples", exc_info=outcome)
                self._failed[pid] = f"naming its samples failed: {outcome}"
        found = {pid: one for pid, one in outcomes.items() if isinstance(one, RankProfile)}
        failures = (Failure((pid,), why, None, "profile") for pid, why in self._failed.items())
        samplers = self._samplers.values() if self._thorough else ()
        notes = {_ON_GPU for sampler in samplers if _uses_gpu(sampler.target)}
        notes |= {_NO_PERF for sampler in samplers if sampler.lacked_perf}
        for one in found.values():
            answer.builder.add(one)
        ordered = tuple(sorted(notes, key=lambda note: note.text))
        profile = answer.builder.profile(self._seconds)
        return NodeProfile(profile, tuple(found), tuple(failures), ordered)


def _uses_gpu(target: Target) -> bool:
    return any(target.maps.matching(r" /dev/(?:nvidia|kfd|dri/)"))

"""Sampling all of a node's ranks."""

from __future__ import annotations

import logging
import random
import time
from contextlib import suppress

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
    profiler.run(min(time.monotonic() + request.seconds, deadline))
    return profiler.finish(deadline)


class Profiler:
    """Of the ranks of the latest `Inspect`. Unless `thorough` it only counts, and stops none."""

    def __init__(self, inspector: Inspector, seconds: float, *, thorough: bool) -> None:
        """`seconds` is for how long it will be run in all."""
        self._inspector, self._ranks, self._thorough = inspector, inspector.ranks, thorough
        self._left = list(self._ranks.threads) if self._ranks.unwinder else []  # to sample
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
        for seconds in self._pace.rounds(end):
            for pid in list(self._left):
                self._current = pid
                try:
                    self._sampler(pid).tick(seconds)
                except Exception as error:
                    logging.getLogger(__name__).debug("sampling a rank", exc_info=True)
                    self._give_up(pid, error)
                if pid in self._failed and time.monotonic() > end:  # another has taken over
                    return
                if time.monotonic() > end + self._ranks.patience / 2:
                    random.shuffle(self._left)  # so that it is not always the same that miss out
                    break
            self._current = None
        for sampler in (self._samplers[pid] for pid in self._left if pid in self._samplers):
            with suppress(OSError):
                sampler.read_clocks()

    def _sampler(self, pid: int) -> RankSampler:
        if pid not in self._samplers:
            self._samplers[pid] = RankSampler(self._ranks, pid, thorough=self._thorough)
        return self._samplers[pid]

    def _give_up(self, pid: int, error: Exception) -> None:
        with suppress(ValueError):
            self._left.remove(pid)
        gone = not procfs.lives(pid, self._ranks.targets[pid].started)
        self._failed[pid] = "it exited meanwhile" if gone else f"sampling it failed: {error}"

    def finish(self, deadline: float) -> NodeProfile:
        """What was found. A rank that failed has what it gave until then."""
        self._left = []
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

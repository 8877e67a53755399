"""Sampling all of a node's ranks, and naming what was found."""

from __future__ import annotations

import logging
import random
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile

from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.examine import InspectedRanks
from padbpy.agent.inspect.inspector import Inspector
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.mpi.polling import loops
from padbpy.agent.profile.pace import Pace
from padbpy.agent.profile.rank import RankSampler, Sample
from padbpy.agent.ranks.node import Node
from padbpy.agent.stacks.python import under_script
from padbpy.agent.stacks.unwind import Step
from padbpy.model.activity import NO_UNWINDER
from padbpy.model.job import Note
from padbpy.model.profile import IN_KERNEL, RankProfile, SampledStack
from padbpy.model.stack import Frame, Thread
from padbpy.protocol.profile import NodeProfile, SampleRanks
from padbpy.protocol.requests import Failure
from padbpy.runtimes import is_runtime
from padbpy.runtimes.mpi import MPI

_DIGITS = 4
_SLICE_SECONDS = 1.0
_HIDDEN = "no symbols show when it is within MPI"
_NO_PERF = Note(
    "perf is refused, which makes samples of a running rank costly, and so few",
    "choose fewer ranks with -r, or have kernel.perf_event_paranoid set to 2",
)
_ON_GPU = Note("waiting for a GPU counts as work, though the GPU may be waiting for other ranks")


def sample_ranks(node: Node, request: SampleRanks, deadline: float) -> NodeProfile:
    if not (inspector := Inspector.current(node)):
        return NodeProfile()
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
        self._pace = Pace(seconds, brief=not thorough)

    def run(self, until: float) -> None:
        """Sample until that time. A rank that blocks its reader is given up."""
        patience = _SLICE_SECONDS + self._ranks.patience
        while (now := time.monotonic()) < until:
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
        answer = _Answer(self._ranks, named=self._thorough)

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
        return NodeProfile(
            tuple(found),
            tuple(found.values()),
            tuple(answer.stacks),
            tuple(answer.frames),
            tuple(failures),
            tuple(sorted(notes, key=lambda note: note.text)),
        )


class _Answer:
    """Each distinct frame and stack stands once."""

    def __init__(self, ranks: InspectedRanks, *, named: bool) -> None:
        self._namer, self._named = ranks.namer, named
        self.frames: dict[Frame, int] = {}
        self.stacks: dict[SampledStack, int] = {}

    def profile(self, sampler: RankSampler) -> RankProfile:
        whole = sum(sampler.seconds.values()) or 1
        shares: dict[int, float] = defaultdict(float)
        waiting = asleep = resting = 0.0
        for sample, seconds in list(sampler.seconds.items()):
            if sample:
                frames, call = self._described(sampler, sample)
                waiting += seconds * bool(call)
                asleep += seconds * (sample.asleep and not call)
                resting += seconds * sample.asleep
                if self._named:
                    shares[self._number(frames, call)] += seconds / whole
        unread = sampler.seconds.get(None, 0) / whole
        queued = max(0, 1 - resting / whole - sampler.running)
        return RankProfile(
            sampler.target.rank,
            round(whole**2 / sampler.squares) if sampler.squares else 0,
            waiting=round(waiting / whole, _DIGITS),
            asleep=round(asleep / whole, _DIGITS),
            unread=round(unread, _DIGITS),
            running=round(sampler.running, _DIGITS),
            queued=round(queued, _DIGITS),
            spells=sampler.spells,
            stacks=tuple(shares),
            shares=tuple(round(share, _DIGITS) for share in shares.values()),
        )

    def _number(self, frames: list[Frame], call: str | None) -> int:
        own = tuple(self.frames.setdefault(frame, len(self.frames)) for frame in frames)
        return self.stacks.setdefault(SampledStack(own, call), len(self.stacks))

    def _described(self, sampler: RankSampler, sample: Sample) -> tuple[list[Frame], str | None]:
        """Its frames, outside any call that waits for other ranks, and that call."""
        steps, wait = sample.place.steps() if sample.place else [], sample.wait
        in_torch = sample.python and sampler.has_torch and (not wait or wait.hosted)
        if in_torch and (call := self._torch_call(steps, sample)):
            return under_script((), sample.python), call
        frames = self._spliced(steps[wait.level + 1 :] if wait else steps, sample)
        if wait:
            return frames, wait.call or MPI.name
        if poll := _polled(sampler, sample, steps, frames):
            return list(dropwhile(lambda frame: is_runtime(frame.library), frames)), poll
        return [IN_KERNEL] * sample.in_kernel + frames, None

    def _torch_call(self, steps: list[Step], sample: Sample) -> str | None:
        """All its time in a collective counts, since it may have woken and await a processor."""
        from padbpy.agent.torch import calls

        frames = tuple(self._spliced(steps, sample))
        if sample.wait:
            return found.name if (found := calls.waiting(Thread(0, frames))) else None
        return calls.called(sample.python[-1])

    def _spliced(self, steps: list[Step], sample: Sample) -> list[Frame]:
        frames = [frame for step in steps for frame in self._frames(step)] if self._named else []
        return under_script(frames, sample.python) if sample.python else frames

    def _frames(self, step: Step) -> tuple[Frame, ...]:
        self._namer.learn([step])
        return tuple(_as_function(frame, step) for frame in self._namer.frames(step))


def _as_function(frame: Frame, step: Step) -> Frame:
    """One with no name goes by its start."""
    if frame.offset is None:
        return frame
    bounds = code_of(step.image).bounds(step.address) if step.image else None
    return replace(frame, offset=bounds.start if bounds else None)


def _polled(
    sampler: RankSampler, sample: Sample, steps: list[Step], frames: list[Frame]
) -> str | None:
    """What a loop polls, if it does nothing else. A compiled one is seldom between two polls."""
    loop = None
    if sampler.has_mpi and sample.python:
        loop = loops.python_loop(sampler.target, frames)
    elif sampler.has_mpi and sample.asleep:
        loop = loops.native_loop(sampler.target, steps)
    return loop.poll if loop and loop.idle else None


def _uses_gpu(target: Target) -> bool:
    return any(target.maps.matching(r" /dev/(?:nvidia|kfd|dri/)"))

"""From a rank's samples to its shares of the time, and to stacks with names."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import dropwhile

from padbpy.agent.capture.code import code_of
from padbpy.agent.inspect.examine import InspectedRanks
from padbpy.agent.mpi.polling import loops
from padbpy.agent.profile.rank import RankSampler, Sample
from padbpy.agent.stacks.python import under_script
from padbpy.agent.stacks.unwind import Step
from padbpy.model.profile import IN_KERNEL, ProfileBuilder, RankProfile
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes import is_runtime
from padbpy.runtimes.mpi import MPI

_DIGITS = 4


class Summary:
    """Of a node's ranks. Unless `named`, it has no stacks."""

    def __init__(self, ranks: InspectedRanks, *, named: bool) -> None:
        self._namer, self._named = ranks.namer, named
        self.builder = ProfileBuilder()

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
                    shares[self.builder.number(frames, call)] += seconds / whole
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
            spins=sampler.never_yields and resting == asleep,
            stacks=tuple(shares),
            shares=tuple(round(share, _DIGITS) for share in shares.values()),
        )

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

"""Whether a stack is within a call that can wait for other ranks, by its machine frames."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.calls import entries
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import Step
from padbpy.runtimes import (
    hosts_runtime,
    is_c_library,
    is_interpreter,
    is_parallel,
    is_programs,
    operation,
    wait_name,
)


class Within(NamedTuple):
    call: str | None  # None where the function cannot be told
    level: int  # of the call's outermost step
    hosted: bool = False  # the runtime is known by its functions' names, and sleeps as it waits


def within(target: Target, steps: Sequence[Step], namer: Namer) -> Within | None:
    """None too if the runtime has called back into the program's code."""
    found = entries(target, steps)
    waits = found and operation(found[0].function.name).kind != "local"
    if waits and not _calls_back(steps[: found[0].level + 1]):
        return Within(found[0].function.name, found[0].level)
    if (wait := _hosted_wait(steps, namer)) or found:
        return wait
    inside = [at for at, step in enumerate(steps) if step.image and is_parallel(step.image.name)]
    return Within(None, inside[-1]) if inside and not _calls_back(steps[: inside[-1] + 1]) else None


def _hosted_wait(steps: Sequence[Step], namer: Namer) -> Within | None:
    """Such a wait sleeps, so no names are looked up for a thread that computes."""
    if not (steps[0].image and is_c_library(steps[0].image.name)):
        return None
    near = takewhile(lambda step: not (step.image and is_interpreter(step.image.name)), steps)
    hosted = [(at, s) for at, s in enumerate(near) if s.image and hosts_runtime(s.image.name)]
    namer.learn([step for _, step in hosted])
    names = ((wait_name(f.function), at) for at, step in hosted[::-1] for f in namer.frames(step))
    return next((Within(name, at, hosted=True) for name, at in names if name), None)


def _calls_back(inner: Sequence[Step]) -> bool:
    """Whether a call's frames lie under a signal handler, a hook or the program's reduction."""
    library = inner[-1].image  # which is the program, if that is linked statically
    others = (step.image.name for step in inner if step.image and step.image is not library)
    return any(step.signal for step in inner) or any(map(is_programs, others))

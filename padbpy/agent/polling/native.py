"""The polling loop around a thread's machine frames."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

from padbpy.agent.calls.entry import entries, is_decodable
from padbpy.agent.images import Image
from padbpy.agent.polling import cycles
from padbpy.agent.polling.callees import program_of
from padbpy.agent.polling.loops import Loop
from padbpy.agent.polling.polls import POLLS
from padbpy.agent.polling.trial import Trial
from padbpy.agent.stacks.unwind import Step
from padbpy.agent.target import Target
from padbpy.model.stack import is_runtime

_MOST_FRAMES = 6
_MOST_TRIALS = 4


def find(target: Target, steps: Sequence[Step]) -> Loop | None:
    found = entries(target, steps)
    level = found[0].level + 1 if found else 0
    while level < len(steps) and _is_passage(steps[level]):
        level += 1
    image = steps[level].image if level < len(steps) else None
    if image is None or not is_decodable(image) or image.name.startswith("MPI."):  # mpi4py
        return None
    inner = steps[:level]
    if any(step.signal for step in inner):
        return None
    own = takewhile(lambda step: step.image is image, steps[level : level + _MOST_FRAMES])
    loop = _around(image, tuple(step.address for step in own))
    if not (loop and found):
        return loop
    name = found[0].function.name
    linked_in = steps[found[0].level].image is image
    called_back = not linked_in and any(step.image is image for step in inner)
    if name not in POLLS or called_back:
        return loop._replace(idle=False)
    return loop._replace(poll=name)


def _is_passage(step: Step) -> bool:
    """Whether a step is in a runtime library or a PLT stub."""
    if step.image is None or is_runtime(step.image.name):
        return step.image is not None
    return any(step.address in stubs for stubs in program_of(step.image).stubs)


@lru_cache(maxsize=4096)
def _around(image: Image, addresses: tuple[int, ...]) -> Loop | None:
    """The smallest loop that is idle, or else the smallest that polls."""
    program, smallest, trials = program_of(image), None, 0
    program.renew()
    for level, address in enumerate(addresses):
        bounds = program.code.bounds(address)
        blocks = program.blocks(bounds.start) if bounds else {}
        within = {at for at, one in blocks.items() if at <= address < one.instructions[-1].end}
        if not (bounds and within):
            break
        edges = {at: block.successors for at, block in blocks.items()}
        loops = [loop for loop in cycles.nest({-1: [bounds.start], **edges}) if loop[0] & within]
        for body, heads in reversed(loops):
            if not (poll := program.poll_in(blocks[at] for at in body)):
                continue
            if Trial(program, bounds.start, body, heads, addresses[level::-1]).is_idle():
                return Loop(poll, idle=True)
            smallest = smallest or Loop(poll, idle=False)
            if (trials := trials + 1) == _MOST_TRIALS:
                return smallest
    return smallest

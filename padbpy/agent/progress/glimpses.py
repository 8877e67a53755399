"""Where a thread was at one pause, in the terms that tell waiting from working."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.calls.entry import entries
from padbpy.agent.examine import Examination
from padbpy.agent.memory import PAGE
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import Step
from padbpy.agent.target import Target
from padbpy.model.calls import family
from padbpy.model.stack import is_c_library, is_gpu, is_runtime

_POLL = re.compile(r"MPI_(Test(all|any|some)?|Im?probe|Request_get_status|Win_test|Parrived)")
_COPYING = re.compile(r"_*(mem(cpy|move|set)|process_vm_|ompi_op_|opal_convertor_|MPIR_Typerep)")


class Glimpse(NamedTuple):
    steps: list[Step]
    call: str | None  # the MPI function, unless it is one that cannot wait
    place: tuple[int, ...]  # return addresses, outside MPI
    data: int | None  # in an MPI call, a checksum of the program's own frames
    copying: bool  # MPI is moving or reducing data, not waiting

    @property
    def polling(self) -> bool:
        return bool(_POLL.fullmatch(self.call or ""))

    @property
    def in_c_library(self) -> bool:
        image = self.steps[0].image
        return bool(image and is_c_library(image.name))

    @property
    def gpu(self) -> str | None:
        """The outermost GPU library on the stack."""
        names = (step.image.name for step in reversed(self.steps) if step.image)
        return next(filter(is_gpu, names), None)

    @property
    def handler(self) -> Step | None:
        """The outermost signal frame."""
        return next((step for step in reversed(self.steps) if step.signal), None)


def glimpses(target: Target, seen: Examination, namer: Namer) -> dict[int, Glimpse]:
    """By tid, for the threads that have a stack."""
    return {
        thread.tid: _glimpse(target, walk.steps, seen.capture.pages, namer)
        for thread, walk in zip(seen.capture.threads, seen.walks)
        if walk.steps
    }


def _glimpse(target: Target, steps: list[Step], pages: dict[int, bytes], namer: Namer) -> Glimpse:
    found = None
    with suppress(ImportError):
        found = entries(target, steps)
    if not found or family(found[0].function.name) == "local":
        return Glimpse(steps, None, tuple(step.pc for step in steps), None, False)
    inner, outer = steps[: found[0].level + 1], steps[found[0].level + 1 :]
    place = tuple(step.pc for step in outer)
    return Glimpse(steps, found[0].function.name, place, _data(outer, pages), _copies(inner, namer))


def _data(steps: Sequence[Step], pages: dict[int, bytes]) -> int | None:
    assert NATIVE
    if not steps:
        return None
    low, high = steps[0].registers[NATIVE.sp], steps[-1].registers[NATIVE.sp]
    total = zlib.crc32(repr([steps[0].registers.get(name) for name in NATIVE.preserved]).encode())
    for start in range(low - low % PAGE, min(high, low + 16 * PAGE), PAGE):
        if start not in pages:
            return None
        total = zlib.crc32(pages[start][max(0, low - start) : high - start], total)
    return total


def _copies(inner: list[Step], namer: Namer) -> bool:
    top = inner[0]
    if top.image is None:
        return False
    shared = inner[-1].image and is_runtime(inner[-1].image.name)
    if shared and ".so" not in top.image.name and not is_runtime(top.image.name):
        return True  # the program's own reduction
    namer.learn([top])
    name = namer.frames(top)[-1].function
    # The variants of memcpy have no names in a stripped C library. Its system calls have.
    return bool(_COPYING.match(name)) if name else is_c_library(top.image.name)

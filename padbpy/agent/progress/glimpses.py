"""Where a thread was at one look, in the terms that tell waiting from working."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.calls.entry import called, entries
from padbpy.agent.examine import Examination
from padbpy.agent.memory import PAGE
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import Step, Walk
from padbpy.agent.target import Target
from padbpy.model.calls import family
from padbpy.model.stack import is_c_library, is_gpu, is_runtime

_POLL = re.compile(r"MPI_(Test(all|any|some)?|Im?probe|Request_get_status|Win_test|Parrived)")
_COPYING = re.compile(
    r"_*(mem(cpy|move|set)|process_vm_|ompi_op_|opal_convertor_|o(mpi|pal)_datatype_(sndrcv|copy)"
    r"|MPIR_(Typerep|Localcopy))"
)
# What MPI runs while it waits, besides its runtime: drivers, and what intercepts the C library.
_BENEATH_MPI = re.compile(
    r"lib(mlx\d|rdmacm|psm|infinipath|portals|ugni|bxi|tofu|xpmem|hcoll|ocoms|ucc|mxm|open_mpi"
    r"|open-orte|slurm|flux-|sharp_coll|\w+-fi\.|\w+-rdmav\d|cxi"
    r"|(efa|sharp|pals|numa|uring|[ath]san)[-.]).*"
)
_OPENMP_BARRIERS = ("GOMP_barrier", "GOMP_loop_end", "GOMP_sections_end", "__kmpc_barrier")
_MOST_FRAME_PAGES = 16


class Glimpse(NamedTuple):
    steps: list[Step]
    whole: bool  # the outer frames were reached
    # The MPI function, unless it is one that cannot wait or it is running the program's code.
    call: str | None
    place: tuple[int, ...]  # return addresses, outside MPI
    # In an MPI call: the program's registers by name, and its frames' checksums by address.
    data: dict[str | int, int]
    copying: bool = False  # MPI is moving or reducing data, not waiting
    at_barrier: bool = False  # of OpenMP, where a thread only awaits the rest of its team

    @property
    def polling(self) -> bool:
        return bool(_POLL.fullmatch(self.call or ""))

    @property
    def in_c_library(self) -> bool:
        image = self.steps[0].image
        return bool(image and is_c_library(image.name))

    @property
    def in_program(self) -> tuple[int, ...]:
        """The addresses of the program's own frames."""
        return tuple(one.pc for one in self.steps if one.image and is_programs(one.image.name))

    @property
    def gpu(self) -> str | None:
        """The outermost GPU library on the stack."""
        names = (step.image.name for step in reversed(self.steps) if step.image)
        return next(filter(is_gpu, names), None)

    @property
    def handler(self) -> Step | None:
        """The outermost signal frame."""
        return next((step for step in reversed(self.steps) if step.signal), None)

    def is_like(self, other: Glimpse) -> bool:
        """Whether all that both show is the same. A thread that was left asleep shows less."""
        depth = None if self.whole and other.whole else min(len(self.place), len(other.place))
        same_data = all(other.data.get(key, value) == value for key, value in self.data.items())
        return (self.call, self.place[:depth]) == (other.call, other.place[:depth]) and same_data


def glimpses(target: Target, seen: Examination, namer: Namer) -> dict[int, Glimpse]:
    """By tid, for the threads that have a stack."""
    return {
        thread.tid: _glimpse(target, walk, seen.capture.pages, namer)
        for thread, walk in zip(seen.capture.threads, seen.walks)
        if walk.steps
    }


def _glimpse(target: Target, walk: Walk, pages: dict[int, bytes], namer: Namer) -> Glimpse:
    steps, whole, found = walk.steps, not walk.incomplete, None
    with suppress(ImportError):
        found = entries(target, steps)
    if found and family(found[0].function.name) != "local":
        inner, outer = steps[: found[0].level + 1], steps[found[0].level + 1 :]
        if not _calls_back(inner):
            place, data = tuple(step.pc for step in outer), dict(_data(outer, pages))
            return Glimpse(steps, whole, found[0].function.name, place, data, _copies(inner, namer))
    place = tuple(step.pc for step in steps)
    return Glimpse(steps, whole, None, place, {}, at_barrier=_at_barrier(target, steps))


def _at_barrier(target: Target, steps: Sequence[Step]) -> bool:
    """By what the program called, since libgomp jumps on to a function that has no name."""
    own = (at for at, step in enumerate(steps) if not step.image or is_programs(step.image.name))
    level = next(own, 0) - 1
    address = called(target, steps, level) if level >= 0 else None
    module = target.module_at(address) if address else None
    return bool(module and address in map(module.symbol, _OPENMP_BARRIERS))


def _calls_back(inner: Sequence[Step]) -> bool:
    """Whether MPI's frames lie under a signal handler, a hook or the program's own reduction."""
    library = inner[-1].image  # which is the program, if that is linked statically
    others = (step.image.name for step in inner if step.image and step.image is not library)
    return any(step.signal for step in inner) or any(map(is_programs, others))


@cache
def is_programs(library: str | None) -> bool:
    """Whether an executable or library is the program's, as against a runtime's or a driver's."""
    if library is None:
        return False
    return not (is_runtime(library) or is_gpu(library) or _BENEATH_MPI.fullmatch(library))


def _data(steps: Sequence[Step], pages: dict[int, bytes]) -> Iterator[tuple[str | int, int]]:
    assert NATIVE
    if not steps:
        return
    registers = steps[0].registers
    yield from ((name, registers[name]) for name in NATIVE.preserved if name in registers)
    bounds = [step.registers[NATIVE.sp] for step in steps]
    room = _MOST_FRAME_PAGES * PAGE
    for low, high in zip(bounds, bounds[1:]):
        starts = range(low - low % PAGE, min(high, bounds[0] + room), PAGE)
        if starts and all(start in pages for start in starts):
            frame = b"".join(pages[start][max(0, low - start) : high - start] for start in starts)
            yield low, zlib.crc32(frame)


def _copies(inner: list[Step], namer: Namer) -> bool:
    top = inner[0]
    if top.image is None:
        return False
    namer.learn(inner)
    # The innermost functions are often static, and so nameless, beneath one that is exported.
    names = [namer.frames(step)[-1].function or "" for step in inner]
    # The variants of memcpy have no names in a stripped C library. Its system calls have.
    return any(map(_COPYING.match, names)) or (not names[0] and is_c_library(top.image.name))

"""Where a stack enters MPI, and by which function."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from padbpy.agent.capture.code import callee_before, code_of, flow_from, is_unbound, through_got
from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.unwind import Step
from padbpy.model.stack import Frame
from padbpy.runtimes import is_parallel, is_runtime
from padbpy.runtimes.mpi import INITS, SIGNATURES, Function, function_of, is_wrapper

_MOST_LAYERS = 4  # of bindings, above the C function
_PADDED = 16  # the bytes that a function of one jump takes up


class Entry(NamedTuple):
    """One of MPI's functions on a stack."""

    function: Function
    level: int  # the index of its step, or of the step that took its place by a tail call
    start: int  # its address in the process


def entries(target: Target, steps: Sequence[Step]) -> list[Entry]:
    """The function that the program called, then the same one in each binding beneath it."""
    level = _boundary(steps)
    if level is None:
        return _linked_statically(target, steps)
    found: list[Entry] = []
    for index in range(level, max(level - _MOST_LAYERS, -1), -1):
        entry = _entry(target, steps, index)
        if index == level and not entry:
            entry = _by_tail_call(target, steps, index)
        # The library calls its own functions too, so only a binding may precede the first name.
        if entry and (not found or entry.function.name == found[0].function.name):
            found.append(entry)
        if entry and entry.function.binding in ("c", "large"):
            break
        if not (found or ((image := steps[index].image) and is_wrapper(image.name))):
            break
    return found


def name_in(frames: Sequence[Frame]) -> str | None:
    """The function by the frames' names, which a tail call defeats."""
    outermost = None
    for frame in frames:
        if is_parallel(frame.library):
            function = function_of(frame.function or "")
            if function or not is_wrapper(frame.library):
                outermost = function.name if function else ""
        elif outermost is not None and not is_runtime(frame.library):
            break
    return outermost or None


def _boundary(steps: Sequence[Step]) -> int | None:
    """The outermost of MPI's steps. A callback that calls MPI again begins afresh."""
    level = None
    for index, step in enumerate(steps):
        if _is_mpi(step.image):
            level = index
        elif level is not None and (step.signal or not _is_runtime(step.image)):
            break
    return level


def _entry(target: Target, steps: Sequence[Step], level: int) -> Entry | None:
    return _at(target, called(target, steps, level), level) or _own(steps, level)


def called(target: Target, steps: Sequence[Step], level: int) -> int | None:
    """The address that a step's caller called. After a tail call, that is some other function."""
    if level + 1 >= len(steps) or steps[level].signal or steps[level + 1].signal:
        return None
    caller = steps[level + 1]
    if not caller.image:
        return None
    return callee_before(target, Module(caller.image, caller.bias), caller.pc)


def _at(target: Target, address: int | None, level: int) -> Entry | None:
    module = target.module_at(address) if address else None
    if not (address and module and (_is_mpi(module.image) or _holds_mpi(module.image))):
        return None
    function = code_of(module.image).mpi_function(address - module.bias)
    return function and Entry(function, level, address)


def _own(steps: Sequence[Step], level: int) -> Entry | None:
    step = steps[level]
    if step.image is None or not (bounds := code_of(step.image).bounds(step.address)):
        return None
    start = _way_into(step.image, bounds)
    function = code_of(step.image).mpi_function(start)
    return function and Entry(function, level, start + step.bias)


@cache
def _way_into(image: Image, body: range) -> int:
    """An MPI function may be only a jump to a nameless body that follows it, as Intel's are."""
    code = code_of(image)
    before = next(filter(None, (code.bounds(body.start - gap) for gap in range(1, _PADDED))), None)
    if before is None or len(before) >= _PADDED or code.is_named(body.start):
        return body.start
    flow = flow_from(Module(image, 0), before.start) if code.mpi_function(before.start) else None
    return before.start if flow and any(site in body for site in flow.sites) else body.start


def _by_tail_call(target: Target, steps: Sequence[Step], level: int) -> Entry | None:
    """The program's function jumped to MPI's, which jumped on, so neither has a frame."""
    address = called(target, steps, level)
    module = target.module_at(address) if address else None
    if not (address and module) or _is_runtime(module.image):
        return None
    flow = flow_from(module, address)
    jumps = flow.tail_calls if flow else ()
    ends = {through_got(target, module, jump.callee) for jump in jumps}
    found = {end for end in ends if end is None or not is_unbound(target, end)}
    return _at(target, found.pop(), level) if len(found) == 1 else None


def _linked_statically(target: Target, steps: Sequence[Step]) -> list[Entry]:
    for level in reversed(range(len(steps))):
        entry = _entry(target, steps, level) if _implements_mpi(steps[level].image) else None
        # The program's own functions are here too, and may have any name but the standard's.
        if entry and entry.function.binding == "c" and entry.function.name in SIGNATURES:
            return [entry]
    return []


@cache
def _is_mpi(image: Image | None) -> bool:
    return bool(image and is_parallel(image.name))


@cache
def _holds_mpi(image: Image | None) -> bool:
    return bool(image and not _is_runtime(image) and any(map(image.elf.symbol, INITS)))


@cache
def _implements_mpi(image: Image | None) -> bool:
    """A profiler defines MPI_Init too, but its functions may work or sleep rather than wait."""
    return bool(image and _holds_mpi(image) and image.implements_mpi)


@cache
def _is_runtime(image: Image | None) -> bool:
    return bool(image and is_runtime(image.name))

"""The arguments of a function on a copied stack, from wherever the code is known to keep them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from padbpy.agent.arch import NATIVE
from padbpy.agent.arch.interface import Site, Value
from padbpy.agent.capture.code import (
    code_of,
    flow_from,
    is_unbound,
    past_stubs,
    read_pointer,
    through_got,
)
from padbpy.agent.capture.memory import Memory
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.calls.entry import called
from padbpy.agent.stacks.unwind import Step

_MOST_FRAMES = 4  # frames through which an argument is followed, inwards or outwards
_MOST_HOPS = 2  # tail calls from one image to another, in a row


class Arguments:
    """`start` is the address by which the function at `level` of the steps was entered."""

    def __init__(
        self, target: Target, steps: Sequence[Step], memory: Memory, level: int, start: int
    ) -> None:
        self._target = target
        self._steps = steps
        self._memory = memory
        self._level = level
        self._start = start
        assert NATIVE  # or there would be no steps
        self._sp = NATIVE.sp

    def get(self, position: int, width: int) -> int | None:
        """The low `width` bytes of an argument, unsigned."""
        wanted = Value("argument", position, width)
        value = self._within(self._level, self._start, wanted, _MOST_FRAMES)
        if value is None:
            return self._from_caller(self._level, self._start, wanted, _MOST_FRAMES)
        return value

    def passed_on(self, position: int) -> int | None:
        """The pointer that stands for an argument in a call that passes the others straight on."""
        site = self._site(self._level, self._start)
        value = site.arguments.get(position) if site else None
        if site is None or (value and value.width < 8):
            return None
        straight = (held[:2] == ("argument", index) for index, held in site.arguments.items())
        if position and not any(straight):
            return None
        found = self._preserved(self._level, site, value) if value else None
        return (
            self._inward(self._level, site, [position], 8, _MOST_FRAMES) if found is None else found
        )

    def _within(self, level: int, start: int, wanted: Value, frames_left: int) -> int | None:
        copies = set()
        for site, positions in self._ways(level, start, {wanted.what}, wanted.width, _MOST_HOPS):
            values = (Value("argument", position, wanted.width) for position in positions)
            found = (self._at_site(level, site, value, frames_left) for value in values if site)
            copies.add(_first_known(found))
        return copies.pop() if len(copies) == 1 else None

    def _ways(
        self, level: int, start: int, positions: set[int], width: int, hops: int
    ) -> Iterator[tuple[Site | None, set[int]]]:
        """Each way from `start` to a step's call, and which arguments hold the value by then.

        Any of them may be the one that was taken. None is one that cannot be followed.
        """
        module = self._target.module_at(start)
        flow = flow_from(module, start) if module else None
        if site := self._site(level, start):
            yield site, positions
        elif not (module and flow and (hops or not flow.tail_calls)):
            yield None, positions
        else:
            for jump in flow.tail_calls:
                onward = through_got(self._target, module, jump.callee)
                if onward is None:
                    yield None, positions
                elif not is_unbound(self._target, onward):
                    moved = {
                        index
                        for index, held in jump.arguments.items()
                        if held.kind == "argument"
                        and held.what in positions
                        and held.width >= width
                    }
                    yield from self._ways(level, onward, moved, width, hops - 1)

    def _at_site(self, level: int, site: Site, wanted: Value, frames_left: int) -> int | None:
        value = self._preserved(level, site, wanted)
        if value is not None:
            return value
        passed = [index for index, held in site.arguments.items() if _holds(held, wanted)]
        return self._inward(level, site, passed, wanted.width, frames_left)

    def _inward(
        self, level: int, site: Site, positions: list[int], width: int, frames_left: int
    ) -> int | None:
        if not (positions and frames_left and site.callee and level > 1):
            return None
        inner = past_stubs(self._target, self._static(level, site, site.callee))
        if inner is None:
            return None
        values = (Value("argument", position, width) for position in positions)
        found = (self._within(level - 1, inner, value, frames_left - 1) for value in values)
        return _first_known(found)

    def _from_caller(self, inner: int, start: int, wanted: Value, frames_left: int) -> int | None:
        # If the caller called something else, that made a tail call with arguments of its own.
        if called(self._target, self._steps, inner) != start:
            return None
        level, width = inner + 1, wanted.width
        step = self._steps[level]
        bounds = step.image and code_of(step.image).bounds(step.address)
        if not bounds:
            return None
        site = self._site(level, bounds.start + step.bias)
        value = site.arguments.get(wanted.what) if site else None
        if not (site and value) or value.width < width:
            return None
        found: int | None
        if value.kind == "stack":
            found = self._cfa(level) + value.what
        elif value.kind in ("number", "image") or self._is_constant(level, site, value):
            found = self._static(level, site, value)
        else:
            value = value._replace(width=width)
            found = self._preserved(level, site, value)
            if found is None and value.kind == "argument" and frames_left:
                found = self._from_caller(level, bounds.start + step.bias, value, frames_left - 1)
        return None if found is None else found % (1 << 8 * width)

    def _site(self, level: int, start: int) -> Site | None:
        """The call that a step is making, if it is reached from `start`."""
        steps = self._steps
        if not 0 < level < len(steps) - 1 or steps[level - 1].signal:
            return None
        step, module = steps[level], self._target.module_at(start)
        if module is None or module.image is not step.image:
            return None
        flow = flow_from(module, start)
        site = flow.sites.get(step.pc - step.bias) if flow else None
        # A function's cold part has an unwind record of its own, but is entered with a frame up.
        actual = step.registers[self._sp] - self._cfa(level)
        return site if site and site.sp in (None, actual) else None

    def _preserved(self, level: int, site: Site, wanted: Value) -> int | None:
        copies = {copy % (1 << 8 * wanted.width) for copy in self._copies(level, site, wanted)}
        return copies.pop() if len(copies) == 1 else None

    def _copies(self, level: int, site: Site, wanted: Value) -> Iterator[int]:
        registers = self._steps[level].registers
        for place, value in site.preserved.items():
            if not _holds(value, wanted):
                continue
            if isinstance(place, int):
                yield self._memory.integer(self._cfa(level) + place, wanted.width, signed=False)
            elif place in registers:
                yield registers[place]

    def _cfa(self, level: int) -> int:
        return self._steps[level + 1].registers[self._sp]

    def _is_constant(self, level: int, site: Site, value: Value) -> bool:
        """Whether it was loaded from what cannot have changed since, such as the GOT."""
        if value.kind != "loaded" or value.what[1].kind not in ("image", "number"):
            return False
        mapping = self._target.maps.at(self._static(level, site, value.what[1]) or 0)
        return mapping is not None and mapping.permissions.startswith("r-")

    def _static(self, level: int, site: Site, value: Value) -> int | None:
        """A constant, or an entry in a table of functions, such as a communicator has."""
        if value.kind == "number":
            return int(value.what)
        if value.kind == "image":
            return int(value.what + self._steps[level].bias)
        if value.kind != "loaded":
            return self._preserved(level, site, value)
        _, base, offset = value.what
        address = self._static(level, site, base)
        return None if address is None else read_pointer(self._target, address + offset)


def _holds(value: Value, wanted: Value) -> bool:
    return value[:2] == wanted[:2] and value.width >= wanted.width


def _first_known(values: Iterable[int | None]) -> int | None:
    return next((value for value in values if value is not None), None)

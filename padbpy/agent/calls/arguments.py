"""The arguments of a function on a copied stack, from wherever the code is known to keep them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from padbpy.agent.arch import X86_64
from padbpy.agent.calls import x86_linkage
from padbpy.agent.calls.code import code_of
from padbpy.agent.calls.entry import called
from padbpy.agent.calls.values import Site, Value
from padbpy.agent.calls.x86_flow import flow_from
from padbpy.agent.memory import Memory
from padbpy.agent.stacks.unwind import Step
from padbpy.agent.target import Target

_DEEPEST = 4  # frames through which an argument is followed inwards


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

    def get(self, position: int, width: int) -> int | None:
        """The low `width` bytes of an argument, unsigned."""
        wanted = Value("argument", position, width)
        value = self._within(self._level, self._start, wanted, _DEEPEST)
        return self._from_caller(position, width) if value is None else value

    def _within(self, level: int, start: int, wanted: Value, depth: int) -> int | None:
        site = self._site(level, start)
        if site is None:
            return None
        value = self._kept(level, site, wanted)
        passed = [index for index, one in site.arguments.items() if _holds(one, wanted)]
        if value is None and passed and depth and site.callee:
            inner = x86_linkage.past_stubs(self._target, self._static(level, site, site.callee))
            for position in passed if inner else ():
                assert inner
                onward = Value("argument", position, wanted.width)
                if (value := self._within(level - 1, inner, onward, depth - 1)) is not None:
                    break
        return value

    def _from_caller(self, position: int, width: int) -> int | None:
        # If the caller called something else, that made a tail call with arguments of its own.
        if called(self._target, self._steps, self._level) != self._start:
            return None
        level = self._level + 1
        step = self._steps[level]
        bounds = step.image and code_of(step.image).bounds(step.address)
        site = self._site(level, bounds.start + step.bias) if bounds else None
        value = site.arguments.get(position) if site else None
        if not (site and value) or value.width < width:
            return None
        found: int | None
        if value.kind == "stack":
            found = self._cfa(level) + value.what
        elif value.kind in ("number", "image") or self._is_constant(level, site, value):
            found = self._static(level, site, value)
        else:
            found = self._kept(level, site, value._replace(width=width))
        return None if found is None else found % (1 << 8 * width)

    def _site(self, level: int, start: int) -> Site | None:
        """The call that a step is making, if it is reached from `start`."""
        steps = self._steps
        if not 0 < level < len(steps) - 1 or steps[level - 1].signal:
            return None
        step, module = steps[level], self._target.module_at(start)
        if module is None or module.image is not step.image:
            return None
        flow = flow_from(code_of(module.image), start - module.bias)
        return flow.sites.get(step.pc - step.bias) if flow else None

    def _kept(self, level: int, site: Site, wanted: Value) -> int | None:
        copies = {one % (1 << 8 * wanted.width) for one in self._copies(level, site, wanted)}
        return copies.pop() if len(copies) == 1 else None

    def _copies(self, level: int, site: Site, wanted: Value) -> Iterator[int]:
        registers = self._steps[level].registers
        for place, value in site.kept.items():
            if not _holds(value, wanted):
                continue
            if isinstance(place, int):
                yield self._memory.integer(self._cfa(level) + place, wanted.width, signed=False)
            elif place in registers:
                yield registers[place]

    def _cfa(self, level: int) -> int:
        return self._steps[level + 1].registers[X86_64.sp]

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
            return self._kept(level, site, value)
        _, base, offset = value.what
        address = self._static(level, site, base)
        return None if address is None else x86_linkage.pointer(self._target, address + offset)


def _holds(value: Value, wanted: Value) -> bool:
    return value[:2] == wanted[:2] and value.width >= wanted.width

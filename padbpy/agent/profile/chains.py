"""A thread's call chains. Each is unwound once, and known thereafter by its return addresses."""

from __future__ import annotations

import struct
from collections import defaultdict
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture.copies import ThreadCopy
from padbpy.agent.capture.images import Image
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.calls import Within, within
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import Step, Unwinder
from padbpy.lazy import dataclass
from padbpy.runtimes import is_c_library, is_interpreter

_RUN_BYTES = 4 << 10


class _Copy(Memory):
    """The top of a stack as it was at one instant, and the rest of the process as it is now."""

    def __init__(self, fd: int, start: int, data: bytes, pointers: dict[int, int]) -> None:
        super().__init__(fd)
        self._start, self._data = start, data
        self.pointers = pointers  # each that was read, by its address

    def fresh(self) -> Memory:
        return _Copy(self._fd, self._start, self._data, self.pointers)

    def is_steady(self, address: int, size: int) -> bool:
        return 0 <= address - self._start <= len(self._data) - size

    def read(self, address: int, size: int) -> bytes:
        if self.is_steady(address, size):
            return self._data[address - self._start : address - self._start + size]
        return super().read(address, size)

    def pointer(self, address: int) -> int:
        self.pointers[address] = value = super().pointer(address)
        return value


class _Slots:
    """Where some return addresses lie, as a pattern that one call can test."""

    def __init__(self, values: dict[int, int]) -> None:
        addresses = sorted(values)
        self._start = addresses[0]
        ends = (self._start, *(address + 8 for address in addresses))
        gaps = (address - end for address, end in zip(addresses, ends))
        self._layout = struct.Struct("=" + "".join(f"{gap}xQ" for gap in gaps))
        self._values = tuple(map(values.__getitem__, addresses))

    def are_in(self, memory: Memory) -> bool:
        return self._layout.unpack(memory.read(self._start, self._layout.size)) == self._values


@dataclass(eq=False)
class Chain:
    steps: list[Step]  # innermost first; the first may be at any address of its function
    wait: Within | None
    slots: list[_Slots]

    def is_in(self, memory: Memory) -> bool:
        try:
            return all(slots.are_in(memory) for slots in self.slots)
        except Unreadable:
            return False


class Place(NamedTuple):
    """Where a thread was at one sample."""

    chain: Chain
    address: int  # of the innermost step, in its image

    def steps(self) -> list[Step]:
        leaf, *outer = self.chain.steps
        return [leaf._replace(address=self.address, pc=self.address + leaf.bias), *outer]


class Chains:
    def __init__(self, target: Target, unwinder: Unwinder, namer: Namer) -> None:
        self._target, self._unwinder, self._namer = target, unwinder, namer
        self._known: dict[tuple[Image | None, bool, object], list[Chain]] = defaultdict(list)

    def place(self, thread: ThreadCopy, data: bytes, *, scripted: bool) -> Place | None:
        """`data` is the stack from its pointer up. `scripted`: end at Python's interpreter.

        None if the stack does not show whether the thread waits.
        """
        assert NATIVE
        sp = thread.registers[NATIVE.sp]
        memory = _Copy(self._target.memory_fd, sp, data, {})
        leaf, caller = self._unwinder.innermost(self._target, thread.registers, memory)
        known = self._known[leaf.image, scripted, caller or (leaf.pc, sp)]
        chain = next((one for one in known if one.is_in(memory)), None)
        if not chain:
            if not (chain := self._unwind(thread, memory, scripted)):
                return None
            known.append(chain)
        return Place(chain, leaf.address)

    def _unwind(self, thread: ThreadCopy, memory: _Copy, scripted: bool) -> Chain | None:
        assert NATIVE
        until = _in_interpreter if scripted else None
        walk = self._unwinder.walk(self._target, thread, memory, until)
        steps, sp = walk.steps, thread.registers[NATIVE.sp]
        wait = within(self._target, steps, self._namer)
        image = steps[-1].image
        if walk.incomplete and not wait and image and is_c_library(image.name):
            return None  # which a runtime may have called
        returns = {step.pc for step in steps[1:]}
        runs: dict[int, dict[int, int]] = defaultdict(dict)  # since a frame may be of megabytes
        for address, value in sorted(memory.pointers.items()):
            if address >= sp and value & NATIVE.code_mask in returns:
                runs[(address - sp) // _RUN_BYTES][address] = value
        return Chain(steps, wait, list(map(_Slots, runs.values())))


def _in_interpreter(step: Step) -> bool:
    return bool(step.image and is_interpreter(step.image.name))

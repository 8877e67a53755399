"""Walking a copied stack from its innermost frame outwards."""

from __future__ import annotations

from typing import NamedTuple

from padbpy.agent.arch import Architecture
from padbpy.agent.hold import ThreadCopy
from padbpy.agent.images import Image, Module
from padbpy.agent.memory import Memory, Unreadable, read_now
from padbpy.agent.stacks import cfi
from padbpy.agent.stacks.libdw import Handles
from padbpy.agent.target import Target
from padbpy.model.stack import is_c_library

MOST_FRAMES = 1024
_CORRUPT = "the stack is corrupt beyond this frame"


class Step(NamedTuple):
    """One machine frame. Inlining may make several of it in the source."""

    pc: int
    image: Image | None
    # In the image. For a return address it is one less, to fall within the call.
    address: int
    bias: int  # from the image's addresses to the process's
    registers: dict[str, int]
    signal: bool


class Walk(NamedTuple):
    steps: list[Step]
    incomplete: str | None = None
    lacks_registers: bool = False  # stopping the thread would let the walk go on
    copied: int | None = None  # how many steps were found before a page that was not in the copy


class Unwinder:
    def __init__(self, handles: Handles, architecture: Architecture) -> None:
        self._handles = handles
        self._arch = architecture
        self._rules: dict[tuple[Image, int], cfi.Rule | None] = {}

    def walk(self, target: Target, thread: ThreadCopy, memory: Memory) -> Walk:
        if not thread.registers:
            return Walk([], f"not stopped, because {thread.spared}", lacks_registers=True)
        walk = self._walk(target, thread.registers, memory)
        if not (walk.lacks_registers and thread.spared):
            return walk
        frame_pointer = self._frame_pointer(target, walk.steps[-1], memory)
        if frame_pointer:
            # No inner frame saved it, so none changed it.
            again = self._walk(target, {**thread.registers, self._arch.fp: frame_pointer}, memory)
            if not again.incomplete:
                return again
        return walk._replace(incomplete=f"not stopped, because {thread.spared}")

    def _walk(self, target: Target, registers: dict[str, int], memory: Memory) -> Walk:
        arch = self._arch
        steps: list[Step] = []
        exact, copied, live = True, None, len(memory.live)
        while len(steps) < MOST_FRAMES:
            pc = registers[arch.pc]
            within = pc if exact else pc - 1
            module = target.module_at(within)
            address = within - module.bias if module else within
            rule = self._rule(module, address) if module else None
            if module and rule is None and not steps:
                rule = self._rule_in_clone(module, address, registers)
            if rule is None and not exact and not _is_code(target, within):
                return Walk(steps, _CORRUPT, copied=copied)
            image, signal = module.image if module else None, bool(rule and rule.signal)
            steps.append(Step(pc, image, address, within - address, registers, signal))
            if rule is None:
                return Walk(steps, "this code has no unwind information", copied=copied)
            if rule.return_register is None:
                return Walk(steps, copied=copied)
            try:
                caller = cfi.step(rule, registers, memory, arch)
            except cfi.Unknown:
                return Walk(steps, "a register could not be recovered", True, copied)
            except Unreadable:
                return Walk(steps, _CORRUPT, copied=copied)
            if copied is None and len(memory.live) > live:
                copied = len(steps)
            # Only a signal handler may run on another stack.
            if caller[arch.sp] < registers[arch.sp] + (not exact) and not rule.signal:
                return Walk(steps, _CORRUPT, copied=copied)
            registers, exact = caller, rule.signal
        return Walk(steps, f"only the innermost {MOST_FRAMES} frames are shown", copied=copied)

    def _rule(self, module: Module, address: int) -> cfi.Rule | None:
        key = (module.image, address)
        if key not in self._rules:
            self._rules[key] = cfi.rule_at(self._handles[module.image], address, self._arch)
        return self._rules[key]

    def _rule_in_clone(
        self, module: Module, address: int, registers: dict[str, int]
    ) -> cfi.Rule | None:
        """glibc ends clone's unwind information at the system call, where two threads part ways."""
        number, result = self._arch.syscall_registers or ("", "")
        if self._arch.syscalls.get(registers.get(number, -1)) not in ("clone", "clone3"):
            return None
        rule = self._rule(module, address - 3)  # just before the two-byte instruction
        is_child = registers[result] == 0
        return rule._replace(return_register=None) if rule and is_child else rule

    def _frame_pointer(self, target: Target, step: Step, memory: Memory) -> int | None:
        """/proc gives a sleeping thread's sp and pc alone, and unoptimised code needs this too.

        The function's prologue says where it points, unless the frame has grown since. So it is
        accepted only if the return address there follows a call to this very function.
        """
        symbol = step.image and self._handles[step.image].symbol(step.address)
        if not symbol:
            return None
        start = step.bias + symbol[1]
        try:
            size = self._arch.frame_size(read_now(target.memory_fd, start, 32))
            if size is None:
                return None
            frame_pointer = step.registers[self._arch.sp] + size
            back = memory.pointer(frame_pointer + 8)
            distance = self._arch.call_distance(read_now(target.memory_fd, back - 8, 8))
        except Unreadable:
            return None
        if distance is not None and back + distance == start:
            return frame_pointer
        # The C library calls main and a thread's first function through a pointer.
        caller = target.module_at(back) if distance is None else None
        starts_it = caller and is_c_library(caller.image.name)
        return frame_pointer if starts_it else None


def _is_code(target: Target, address: int) -> bool:
    mapping = target.maps.at(address)
    return mapping is not None and "x" in mapping.permissions

"""Walking a copied stack from its innermost frame outwards."""

from __future__ import annotations

import re
from typing import NamedTuple

from padbpy.agent.arch import X86_64, Architecture
from padbpy.agent.calls.code import code_of
from padbpy.agent.capture import ThreadCopy
from padbpy.agent.images import Image, Module
from padbpy.agent.memory import Memory, Unreadable
from padbpy.agent.stacks import cfi, frame_pointer
from padbpy.agent.stacks.libdw import Handles
from padbpy.agent.target import Target

MOST_FRAMES = 1024
# x86-64's mov eax, clone or clone3; syscall; and what may follow it before the threads part.
_CLONE = re.compile(rb"\xb8(?:\x38\0|\xb3\x01)\0\0(\x0f\x05.{0,8})\Z", re.DOTALL)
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
    copied: int | None = None  # how many steps were found before bytes that the copy lacks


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
        last, fp = walk.steps[-1], self._arch.fp
        rule = self._rules.get((last.image, last.address)) if last.image else None
        if self._arch is X86_64 and rule and fp not in last.registers:
            saved = len(rule.saved.keys() & set(self._arch.preserved) - {fp})
            for guess in frame_pointer.candidates(target, last, saved, memory.fresh()):
                # No inner frame saved it, so none changed it.
                trial = memory.fresh()
                again = self._walk(target, {**thread.registers, fp: guess}, trial)
                if not again.incomplete or len(again.steps) == MOST_FRAMES:
                    memory.used |= trial.used
                    return again
        return walk._replace(incomplete=f"not stopped, because {thread.spared}")

    def _walk(self, target: Target, registers: dict[str, int], memory: Memory) -> Walk:
        arch = self._arch
        steps: list[Step] = []
        exact, copied = True, None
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
            if copied is None and (memory.live or memory.changed):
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
        found = _CLONE.search(code_of(module.image).read(address - 15, 15))
        rule = found and self._rule(module, address - len(found[1]) - 1)
        is_child = registers.get("rax") == 0
        return rule._replace(return_register=None) if rule and is_child else rule


def _is_code(target: Target, address: int) -> bool:
    mapping = target.maps.at(address)
    return mapping is not None and "x" in mapping.permissions

"""Walking a copied stack from its innermost frame outwards.

libdw decodes the rule for an address once on a node. Applying it here, rather than in libdw's own
unwinder, lets every rank share that work, and tells a stack's end from a register that is unknown.
"""

from __future__ import annotations

import ctypes
import operator
from ctypes import POINTER, byref, c_bool, c_size_t, c_uint64, c_void_p
from typing import Any, Callable, NamedTuple

from padbpy.agent.arch.interface import Architecture
from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.copies import ThreadCopy
from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.stacks import frame_pointer, libdw, link_register
from padbpy.agent.stacks.libdw import Handles

MOST_FRAMES = 1024
_CORRUPT = "the stack is corrupt beyond this frame"

Expression = tuple[tuple[int, int, int], ...]  # DWARF operations with their operands
_WORD = (1 << 64) - 1
_DEREF, _DUP, _DROP, _PLUS_UCONST = 0x06, 0x12, 0x13, 0x23
_LIT0, _BREG0, _REGX, _BREGX, _CFA, _STACK_VALUE = 0x30, 0x70, 0x90, 0x92, 0x9C, 0x9F
_CONSTANTS = range(0x08, 0x12)
_BINARY = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: lambda value, bits: value << min(bits, 64),
    0x2A: operator.ge,
}


class _Unknown(Exception):
    """A rule needs a register that was not recovered, or an operation that is not handled."""


class _Rule(NamedTuple):
    cfa: Expression  # the stack pointer before the call
    saved: dict[str, Expression]  # where the caller's registers are
    return_register: str | None  # None in a thread's outermost frame
    signal: bool


def _rule_at(handle: libdw.Handle, address: int, architecture: Architecture) -> _Rule | None:
    lib, bias, frame = handle.lib, c_uint64(), c_void_p()
    for table_of in (lib.dwfl_module_eh_cfi, lib.dwfl_module_dwarf_cfi):
        table = table_of(handle.module, byref(bias))
        where = address + handle.base - bias.value
        if table and lib.dwarf_cfi_addrframe(table, where, byref(frame)) == 0:
            try:
                return _decode(lib, frame, architecture)
            finally:
                libdw.free(frame)
    return None


def _decode(lib: ctypes.CDLL, frame: c_void_p, architecture: Architecture) -> _Rule | None:
    signal, ops, count, space = c_bool(), POINTER(libdw.Op)(), c_size_t(), (libdw.Op * 3)()
    return_number = lib.dwarf_frame_info(frame, None, None, byref(signal))
    if lib.dwarf_frame_cfa(frame, byref(ops), byref(count)) != 0 or not count.value:
        return None
    cfa = _expression(ops, count.value)
    saved, return_register = {}, None
    for number, name in enumerate(architecture.dwarf_registers):
        if lib.dwarf_frame_register(frame, number, space, byref(ops), byref(count)) != 0:
            return None
        if count.value:
            saved[name] = _expression(ops, count.value)
        # With no operations, a null pointer means "same value" and any other "undefined".
        if number == return_number and (count.value or not ops):
            return_register = name
    return _Rule(cfa, saved, return_register, signal.value)


def _expression(ops: Any, count: int) -> Expression:
    """Nearly every register is saved at a distance from the CFA, which is made one operation."""
    if count == 2 and (ops[0].atom, ops[1].atom) == (_CFA, _PLUS_UCONST):
        return ((_CFA, ops[1].first, 0),)
    return tuple((op.atom, op.first * (op.atom != _CFA), op.second) for op in ops[:count])


def _caller_registers(
    rule: _Rule, registers: dict[str, int], memory: Memory, architecture: Architecture
) -> dict[str, int]:
    """Raises `_Unknown` or `Unreadable`."""
    names = architecture.dwarf_registers
    cfa = _evaluate(rule.cfa, registers, 0, memory, names)
    caller = {name: registers[name] for name in architecture.preserved if name in registers}
    caller[architecture.sp] = cfa
    for name, expression in rule.saved.items():
        try:
            value = _evaluate(expression, registers, cfa, memory, names)
        except _Unknown:
            caller.pop(name, None)
            continue
        is_value = expression[-1][0] in (_STACK_VALUE, _REGX)
        # A function that is about to return has restored the register, and a sample lacks the slot.
        restored = value < registers[architecture.sp] and not memory.is_steady(value, 8)
        if is_value or not (restored and name in caller):
            caller[name] = value if is_value else memory.pointer(value)
    holder = rule.return_register or ""
    address = (caller if holder in rule.saved else registers).get(holder)
    if address is None:
        raise _Unknown(holder)
    caller[architecture.pc] = address & architecture.code_mask
    return caller


def _evaluate(
    expression: Expression,
    registers: dict[str, int],
    cfa: int,
    memory: Memory,
    names: tuple[str, ...],
) -> int:
    stack: list[int] = []
    try:
        for atom, first, second in expression:
            if atom == _CFA:
                stack.append(cfa + first)
            elif atom in (_BREGX, _REGX):
                stack.append(registers[names[first]] + (second if atom == _BREGX else 0))
            elif _BREG0 <= atom < _BREG0 + 32:
                stack.append(registers[names[atom - _BREG0]] + first)
            elif atom == _DEREF:
                stack[-1] = memory.pointer(stack[-1] & _WORD)
            else:
                _calculate(stack, atom, first)
        return stack[-1] & _WORD
    except LookupError as error:
        raise _Unknown(*error.args) from None


def _calculate(stack: list[int], atom: int, operand: int) -> None:
    """An operation that needs neither registers nor memory."""
    if atom == _PLUS_UCONST:
        stack[-1] += operand
    elif _LIT0 <= atom < _LIT0 + 32:
        stack.append(atom - _LIT0)
    elif atom in _CONSTANTS:
        stack.append(operand)
    elif atom == _DUP:
        stack.append(stack[-1])
    elif atom == _DROP:
        stack.pop()
    elif atom != _STACK_VALUE:
        right = stack.pop() & _WORD
        stack[-1] = int(_BINARY[atom](stack[-1] & _WORD, right))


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
    """A thread's machine frames, innermost first."""

    steps: list[Step]
    incomplete: str | None = None
    lacks_registers: bool = False  # stopping the thread would let the walk go on
    copied: int | None = None  # how many steps were found before bytes that the copy lacks


_Until = Callable[[Step], bool]


class Unwinder:
    """Walks the stacks of a node's ranks, which share the rules that it has decoded."""

    def __init__(self, handles: Handles, architecture: Architecture) -> None:
        self._handles = handles
        self._arch = architecture
        self._rules: dict[tuple[Image, int], _Rule | None] = {}

    def innermost(
        self, target: Target, registers: dict[str, int], memory: Memory
    ) -> tuple[Step, tuple[int, int] | None]:
        """A thread's first step, and its caller's program counter and stack pointer if known."""
        step, rule = self._locate(target, registers, exact=True, innermost=True)
        if not (rule and (name := rule.return_register)):
            return step, None
        brief = _Rule(rule.cfa, {name: rule.saved[name]} if name in rule.saved else {}, name, False)
        try:
            caller = _caller_registers(brief, registers, memory, self._arch)
        except (_Unknown, Unreadable):
            return step, None
        return step, (caller[self._arch.pc], caller[self._arch.sp])

    def walk(
        self, target: Target, thread: ThreadCopy, memory: Memory, until: _Until | None = None
    ) -> Walk:
        """It ends early at the first step that `until` accepts."""
        if not thread.registers:
            return Walk([], f"not stopped, because {thread.spared}", lacks_registers=True)
        walk = self._walk(target, thread.registers, memory, until)
        if not (walk.lacks_registers and thread.spared):
            return walk
        last, fp = walk.steps[-1], self._arch.fp
        rule = self._rules.get((last.image, last.address)) if last.image else None
        if rule and self._arch.link_register and rule.return_register not in rule.saved:
            if whole := self._from_leaf(target, thread.registers, memory):
                return whole
        elif rule and fp not in last.registers:
            saved = len(rule.saved.keys() & set(self._arch.preserved) - {fp})
            sp = last.registers[self._arch.sp]
            in_call = last.pc != last.address + last.bias
            anywhere = not (in_call or (thread.wait and thread.wait.syscall))
            for guess in frame_pointer.guesses(
                target, memory.fresh(), last.pc, sp, saved, in_call=in_call, anywhere=anywhere
            ):
                # No inner frame saved it, so none changed it.
                trial = memory.fresh()
                again = self._walk(target, {**thread.registers, fp: guess}, trial, until)
                if not again.incomplete or len(again.steps) == MOST_FRAMES:
                    memory.used |= trial.used
                    return again
        return walk._replace(incomplete=f"not stopped, because {thread.spared}")

    def _from_leaf(self, target: Target, leaf: dict[str, int], memory: Memory) -> Walk | None:
        """With a return address that the rest of the stack bears out, if there is just one."""
        arch = self._arch
        pc, sp, name = leaf[arch.pc], leaf[arch.sp], arch.link_register or ""
        for outer, guesses in link_register.guesses(target, memory.fresh(), pc, sp, arch.code_mask):
            trial = memory.fresh()
            walks = (self._walk(target, {**leaf, name: guess}, trial) for guess in guesses)
            whole = (one for one in walks if not one.incomplete or len(one.steps) == MOST_FRAMES)
            if found := [one for one in whole if [step.pc for step in one.steps[2:3]] == [outer]]:
                memory.used |= trial.used
                return found[0] if len(found) == 1 else None
        return None

    def _walk(
        self, target: Target, registers: dict[str, int], memory: Memory, until: _Until | None = None
    ) -> Walk:
        arch = self._arch
        steps: list[Step] = []
        exact, copied = True, None
        while len(steps) < MOST_FRAMES:
            frame, rule = self._locate(target, registers, exact=exact, innermost=not steps)
            if rule is None and not exact and "x" not in target.maps.permissions(frame.pc - 1):
                return Walk(steps, _CORRUPT, copied=copied)
            steps.append(frame)
            if rule is None:
                return Walk(steps, "this code has no unwind information", copied=copied)
            if rule.return_register is None or (until and until(frame)):
                return Walk(steps, copied=copied)
            try:
                caller = _caller_registers(rule, registers, memory, arch)
            except _Unknown:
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

    def _locate(
        self, target: Target, registers: dict[str, int], *, exact: bool, innermost: bool
    ) -> tuple[Step, _Rule | None]:
        """A frame and the rule for leaving it. Unless `exact`, its pc is a return address."""
        pc = registers[self._arch.pc]
        within = pc if exact else pc - 1
        if not (module := target.module_at(within)):
            return Step(pc, None, within, 0, registers, signal=False), None
        address = within - module.bias
        rule = self._rule(module, address)
        if rule is None and innermost:
            rule = self._rule_in_clone(module, address, registers)
        signal = bool(rule and rule.signal)
        return Step(pc, module.image, address, module.bias, registers, signal), rule

    def _rule(self, module: Module, address: int) -> _Rule | None:
        key = (module.image, address)
        if key not in self._rules:
            with (handle := self._handles[module.image]).lock:
                described = _rule_at(handle, address, self._arch)
            self._rules[key] = self._rule_by_code(module, address, described)
        return self._rules[key]

    def _rule_by_code(self, module: Module, address: int, described: _Rule | None) -> _Rule | None:
        """For the kernel's and the linker's code, which some processors leave undescribed."""
        code, arch = code_of(module.image), self._arch
        if not (linkage := code.decoder.linkage):
            return described
        sp = arch.dwarf_registers.index(arch.sp)
        if offsets := linkage.signal_frame(code, address):
            saved: dict[str, Expression] = {x: ((_BREGX, sp, at),) for x, at in offsets.items()}
            return _Rule(((_BREGX, sp, 0),), saved, arch.pc, signal=True)
        if not described and linkage.is_frameless(code, address):
            return _Rule(((_BREGX, sp, 0),), {}, arch.link_register, signal=False)
        return described

    def _rule_in_clone(
        self, module: Module, address: int, registers: dict[str, int]
    ) -> _Rule | None:
        """glibc ends clone's unwind information at the system call, where two threads part ways."""
        code = code_of(module.image)
        linkage = code.decoder.linkage
        if not (linkage and (found := linkage.before_clone(code, address, registers))):
            return None
        rule, is_child = self._rule(module, found[0]), found[1]
        return rule._replace(return_register=None) if rule and is_child else rule

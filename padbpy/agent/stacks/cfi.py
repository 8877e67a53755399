"""Call frame information: how to get from a frame's registers to its caller's.

libdw decodes the rule for an address once on a node. Applying it here, rather than in libdw's own
unwinder, lets every rank share that work, and tells a stack's end from a register that is unknown.
"""

from __future__ import annotations

import ctypes
import operator
from ctypes import POINTER, byref, c_bool, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from padbpy.agent.arch import Architecture
from padbpy.agent.memory import Memory
from padbpy.agent.stacks import libdw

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


class Unknown(Exception):
    """A rule needs a register that was not recovered, or an operation that is not handled."""


class Rule(NamedTuple):
    cfa: Expression  # the stack pointer before the call
    saved: dict[str, Expression]  # where the caller's registers are
    return_register: str | None  # None in a thread's outermost frame
    signal: bool


def rule_at(handle: libdw.Handle, address: int, architecture: Architecture) -> Rule | None:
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


def _decode(lib: ctypes.CDLL, frame: c_void_p, architecture: Architecture) -> Rule | None:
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
        # With no operations, a null pointer means "unchanged" and any other "undefined".
        if number == return_number and (count.value or not ops):
            return_register = name
    return Rule(cfa, saved, return_register, signal.value)


def _expression(ops: Any, count: int) -> Expression:
    return tuple((op.atom, op.first, op.second) for op in ops[:count])


def step(
    rule: Rule, registers: dict[str, int], memory: Memory, architecture: Architecture
) -> dict[str, int]:
    """The caller's registers. Raises `Unknown` or `Unreadable`."""
    names = architecture.dwarf_registers
    cfa = _evaluate(rule.cfa, registers, 0, memory, names)
    caller = {name: registers[name] for name in architecture.preserved if name in registers}
    caller[architecture.sp] = cfa
    for name, expression in rule.saved.items():
        try:
            value = _evaluate(expression, registers, cfa, memory, names)
        except Unknown:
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
        raise Unknown(holder)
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
                stack.append(cfa)
            elif atom == _PLUS_UCONST:
                stack[-1] += first
            elif atom in (_BREGX, _REGX):
                stack.append(registers[names[first]] + (second if atom == _BREGX else 0))
            elif _BREG0 <= atom < _BREG0 + 32:
                stack.append(registers[names[atom - _BREG0]] + first)
            elif atom == _DEREF:
                stack[-1] = memory.pointer(stack[-1] & _WORD)
            elif _LIT0 <= atom < _LIT0 + 32:
                stack.append(atom - _LIT0)
            elif atom in _CONSTANTS:
                stack.append(first)
            elif atom == _DUP:
                stack.append(stack[-1])
            elif atom == _DROP:
                stack.pop()
            elif atom != _STACK_VALUE:
                right = stack.pop() & _WORD
                stack[-1] = int(_BINARY[atom](stack[-1] & _WORD, right))
        return stack[-1] & _WORD
    except LookupError as error:
        raise Unknown(*error.args) from None

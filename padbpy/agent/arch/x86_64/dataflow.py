"""Following values through x86-64 code.

Only copies are followed. Any other write makes its place unknown, and where paths join, a place
keeps its value only if they all agree.
"""

from __future__ import annotations

import heapq
import re
from functools import cache
from typing import Any, Optional, TypeVar

from padbpy.agent.arch.interface import Code, Flow, Site, Value
from padbpy.agent.arch.x86_64 import ARGUMENT_REGISTERS, X86_64
from padbpy.agent.arch.x86_64.instructions import (
    FAR,
    VOLATILE,
    Block,
    Graph,
    Instruction,
    Opaque,
    Operand,
    disassembler,
    implied_by,
    operands_of,
)

Place = TypeVar("Place", str, int)

_STACK_ARGUMENTS = 6  # MPI_Sendrecv has the most
_ON_ENTRY = Value("stack", -8)  # the call has pushed the return address
_MOST_STEPS = 60_000  # instructions run, loops included: about half a second
_WRITES_BOTH = ("xchg", "xadd", "mulx")
_RAX, _RSP, _RBP = Operand(8, "rax"), Operand(8, "rsp"), Operand(8, "rbp")
_TOP = Operand(8, None, 0, True, "rsp")
_PRESERVED = frozenset(X86_64.preserved)


class _State:
    """What the registers and the frame hold at one instruction."""

    def __init__(self) -> None:
        self.registers: dict[str, Value] = {}
        self.slots: dict[int, Value] = {}  # by offset from the CFA
        # The lowest local and stack argument whose address has been taken. Nothing says how far
        # such an object reaches, so all above it may be written through a pointer.
        self.exposed = (0, FAR)
        self.pushed: frozenset[int] = frozenset()
        self.reloaded: set[int] = set()  # the slots that are read anywhere: one set for all paths

    def copy(self) -> _State:
        other = _State()
        other.registers, other.slots = dict(self.registers), dict(self.slots)
        other.exposed, other.pushed = self.exposed, self.pushed
        other.reloaded = self.reloaded
        return other

    def meet(self, other: _State) -> bool:
        """Keep what both know, and say whether anything was lost."""
        before = self.registers, self.slots, self.exposed, self.pushed
        for side in (self, other):
            # rbp is a frame pointer only while it stays one. Otherwise it points to an object.
            offset = side.offset("rbp")
            if offset is not None and self.registers.get("rbp") != other.registers.get("rbp"):
                self.expose(offset)
        self.registers = _common(self.registers, other.registers)
        self.slots = _common(self.slots, other.slots)
        if "rsp" not in self.registers and self.offset("rbp") is None:
            self.slots = {}  # a frame that is lost track of can be written unseen
        local, argument = map(min, self.exposed, other.exposed)
        self.exposed = local, argument
        self.pushed |= other.pushed
        return before != (self.registers, self.slots, self.exposed, self.pushed)

    def offset(self, register: str | None) -> int | None:
        value = self.registers.get(register or "")
        return value.what if value and value.kind == "stack" else None

    def expose(self, offset: int) -> None:
        local, argument = self.exposed
        self.exposed = (min(local, offset), argument) if offset < 0 else (local, 0)

    def forget_exposed(self) -> None:
        local, argument = self.exposed
        for offset in [at for at in self.slots if local - 8 < at < 0 or at >= argument]:
            if offset >= 0 or offset + self.slots[offset].width > local:
                del self.slots[offset]

    def address(self, operand: Operand, instruction: Instruction) -> Value | None:
        displacement = operand.number or 0
        if operand.scaled:
            for register in (operand.base, operand.scaled):
                if (start := self.offset(register)) is not None:
                    self.expose(start + displacement)
            return None
        if operand.base == "rip":
            return Value("image", instruction.end + displacement)
        base = self.registers.get(operand.base) if operand.base else Value("number", 0)
        if base and base.kind in ("stack", "image", "number") and base.width == 8:
            return Value(base.kind, base.what + displacement)
        return None

    def read(self, operand: Operand, instruction: Instruction) -> Value | None:
        if operand.size not in (4, 8):
            return None
        made = Value("made", instruction.address, operand.size)
        if operand.register:
            return _narrowed(self.registers.setdefault(operand.register, made), operand.size)
        if not operand.memory:
            return None if operand.number is None else Value("number", operand.number)
        address = self.address(operand, instruction)
        if address and address.kind == "stack":
            self.reloaded.add(address.what)
            return _narrowed(self.slots.setdefault(address.what, made), operand.size)
        if address:
            return Value("loaded", (instruction.address, address, 0), operand.size)
        base = None if operand.scaled else self.registers.get(operand.base or "")
        if base and base.kind in ("loaded", "argument") and base.width == 8:
            return Value("loaded", (instruction.address, base, operand.number), operand.size)
        return None

    def write(self, operand: Operand, value: Value | None, instruction: Instruction) -> None:
        if value and value.kind == "stack" and operand.register not in ("rsp", "rbp"):
            self.expose(value.what)
        value = _narrowed(value, operand.size) if value and operand.size in (4, 8) else None
        if operand.register:
            if value and value.kind == "number" and operand.size == 4:
                value = Value("number", value.what & 0xFFFFFFFF)  # the upper half is cleared
            self.registers.pop(operand.register, None)
            if value:
                self.registers[operand.register] = value
        elif operand.memory:
            address = self.address(operand, instruction)
            if address is None:
                self.forget_exposed()
            elif address.kind == "stack":
                self._store(address.what, operand.size, value)

    def _store(self, offset: int, size: int, value: Value | None) -> None:
        for at in [at for at, old in self.slots.items() if offset - old.width < at < offset + size]:
            del self.slots[at]
        if value:
            self.slots[offset] = value

    def leave(self, instruction: Instruction) -> Site:
        """A call, or a jump that stands for one, before anything has run there."""
        (operand,) = operands_of(instruction.operands)
        direct = not (operand.memory or operand.register)
        callee = Value("image", operand.number) if direct else self.read(operand, instruction)
        places = [self.registers.get(name) for name in ARGUMENT_REGISTERS]
        if (sp := self.offset("rsp")) is not None:
            first = sp if instruction.mnemonic == "call" else sp + 8
            places += [self.slots.get(first + 8 * index) for index in range(_STACK_ARGUMENTS)]
        return Site(callee, {i: value for i, value in enumerate(places) if value}, {}, sp)

    def call(self, instruction: Instruction) -> Site:
        site = self.leave(instruction)
        # The callee may write to its own arguments, and to all below them.
        self.slots = {
            at: value
            for at, value in self.slots.items()
            if at not in self.pushed and (site.sp is None or at >= site.sp)
        }
        self.forget_exposed()
        for name in VOLATILE:
            self.registers.pop(name, None)
        site.preserved.update(
            (name, self.registers[name]) for name in self.registers.keys() & _PRESERVED
        )
        site.preserved.update(self.slots.items())
        return site

    def run(self, instruction: Instruction) -> None:
        name, operands = instruction.mnemonic, operands_of(instruction.operands)
        implied = implied_by(name)
        if implied is None:
            return
        if name in ("mov", "movabs", "movsxd"):
            value = self.read(operands[1], instruction)
            self.write(operands[0], value and _narrowed(value, operands[1].size), instruction)
        elif name == "lea":
            self.write(operands[0], self.address(operands[1], instruction), instruction)
        elif name == "cdqe" and "rax" in self.registers:
            self.write(_RAX, _narrowed(self.registers["rax"], 4), instruction)
        elif name == "xor" and operands[0] == operands[1]:
            self.write(operands[0], Value("number", 0), instruction)
        elif name in ("push", "pop", "leave"):
            self._push_or_pop(instruction, operands)
        elif name in ("add", "sub") and operands[0] == _RSP and _is_immediate(operands[1]):
            amount = ((operands[1].number or 0) + (1 << 63)) % (1 << 64) - (1 << 63)
            self._move_sp(amount if name == "add" else -amount)
        else:
            self._clobber(instruction, operands, implied)

    def _push_or_pop(self, instruction: Instruction, operands: tuple[Operand, ...]) -> None:
        if instruction.mnemonic == "push":
            value = self.read(operands[0], instruction)
            self._move_sp(-8)
            self.write(_TOP, value, instruction)
            if (sp := self.offset("rsp")) is not None:
                self.pushed |= {sp}
            return
        if instruction.mnemonic == "leave":
            self.write(_RSP, self.registers.get("rbp"), instruction)
        self.write(operands[0] if operands else _RBP, None, instruction)
        self._move_sp(8)

    def _clobber(
        self, instruction: Instruction, operands: tuple[Operand, ...], implied: tuple[str, ...]
    ) -> None:
        for operand in operands:
            # Arithmetic on an address in the frame. On rsp itself, it aligns or allocates.
            if (offset := self.offset(operand.register)) is not None and operands[0] != _RSP:
                self.expose(offset)
        for operand in operands[: 2 if instruction.mnemonic in _WRITES_BOTH else 1]:
            self.write(operand, None, instruction)
        if instruction.mnemonic == "imul" and len(operands) == 1:
            implied = ("rax", "rdx")
        if instruction.mnemonic == "movsd" and "xmm" in instruction.operands:
            implied = ()  # not the string instruction
        if "rdi" in implied:
            self.forget_exposed()
        for name in implied:
            self.registers.pop(name, None)

    def _move_sp(self, distance: int) -> None:
        sp = self.offset("rsp")
        self.registers.pop("rsp", None)
        if sp is not None:
            self.registers["rsp"] = Value("stack", sp + distance)
            if distance > 0:
                self.pushed = frozenset(at for at in self.pushed if at >= sp + distance)


def _common(first: dict[Place, Value], second: dict[Place, Value]) -> dict[Place, Value]:
    common = dict(first.items() & second.items())
    for place in (first.keys() & second.keys()) - common.keys():
        if first[place][:2] == second[place][:2]:
            common[place] = min(first[place], second[place], key=lambda value: value.width)
    return common


def _is_immediate(operand: Operand) -> bool:
    return operand.number is not None and not operand.memory


def _narrowed(value: Value, size: int) -> Value | None:
    if size >= value.width:
        return value
    return Value(value.kind, value.what, size) if value.kind not in ("stack", "image") else None


@cache
def flow_from(code: Code, start: int) -> Flow | None:
    entry = _State()
    entry.registers = {name: Value("argument", i) for i, name in enumerate(ARGUMENT_REGISTERS)}
    entry.registers["rsp"] = _ON_ENTRY
    first = len(ARGUMENT_REGISTERS)
    entry.slots = {8 * i: Value("argument", first + i) for i in range(_STACK_ARGUMENTS)}
    try:
        graph = Graph(code, start)
        sites, exits = _solve(graph, start, entry)
        tail_calls = [_tail_call(graph.blocks[leader], state) for leader, state in exits.items()]
    except Opaque:
        return None
    for _, _, preserved, sp in sites.values():
        # Some compilers store stack arguments rather than push them, and never read those back.
        for at in () if sp is None else range(sp, min(sp + 8 * _STACK_ARGUMENTS, 0), 8):
            if at not in entry.reloaded:
                preserved.pop(at, None)
    return Flow(sites, tail_calls)


def _solve(graph: Graph, start: int, entry: _State) -> tuple[dict[int, Site], dict[int, _State]]:
    """Run the blocks until nothing changes. Gives the calls, and the state at indirect jumps."""
    states = {start: entry, **{address: _State() for address in graph.side_entries}}
    sites: dict[int, Site] = {}
    exits: dict[int, _State] = {}
    pending, budget = sorted(states), _MOST_STEPS
    while pending:
        leader = heapq.heappop(pending)
        block, state = graph.blocks[leader], states[leader].copy()
        if (budget := budget - len(block.instructions)) < 0:
            raise Opaque
        # A block's last run is from its final state, so the last word on each call stands.
        _run(block, state, sites)
        if block.indirect:
            exits[leader] = state
        for successor in block.successors:
            if successor not in states:
                states[successor] = state.copy()
            elif not states[successor].meet(state) or successor in pending:
                continue
            heapq.heappush(pending, successor)
    return sites, exits


def _tail_call(block: Block, state: _State) -> Site:
    # A jump with the frame still up, or by a table, may land anywhere in the function.
    by_table = any(re.search(r"\*[48]", last.operands) for last in block.instructions[-4:])
    if by_table or state.registers.get("rsp") != _ON_ENTRY:
        raise Opaque
    return state.leave(block.instructions[-1])


def _run(block: Block, state: _State, sites: dict[int, Site]) -> None:
    for instruction in block.instructions:
        if instruction.mnemonic == "call":
            sites[instruction.end] = state.call(instruction)
        else:
            state.run(instruction)


# A getter, such as MPI_Query_thread, is followed path by path and into its callees.

_MOST_GETTER_STEPS = 2000

# What a register holds: the function's argument, an address in the image, or the int there.
_Held = tuple[str, int]
_Registers = dict[Optional[str], _Held]
_ARGUMENT = ("argument", 0)


@cache
def getter_variable(code: Code, start: int) -> int | None:
    stored = _stored_through_argument(code, start)
    only = stored.pop() if len(stored) == 1 else None
    return only[1] if only and only[0] == "int" else None


def _stored_through_argument(code: Code, start: int) -> set[_Held | None]:
    """Follow each branch, and each call that is handed the argument. None is an unknown value."""
    detailed = disassembler()
    detailed.detail = True
    stored: set[_Held | None] = set()
    paths: list[tuple[int, _Registers]] = [(start, {"rdi": _ARGUMENT})]
    seen = set()
    while paths:
        address, held = paths.pop()
        key = (address, frozenset(held.items()))
        if key in seen or _ARGUMENT not in held.values():
            continue
        seen.add(key)
        instruction = next(detailed.disasm(code.read(address, 15), address, 1), None)
        if instruction is None or len(seen) > _MOST_GETTER_STEPS:
            return {None}
        name, end = instruction.mnemonic.split()[-1], address + instruction.size
        operands = operands_of(instruction.op_str)
        if instruction.op_str.startswith("0x"):
            if name == "call" and held.get("rdi") == _ARGUMENT:
                paths.append((operands[0].number or 0, {"rdi": _ARGUMENT}))
            elif name.startswith("j"):
                paths.append((operands[0].number or 0, held))
        if name == "mov" and _place(operands[0], held, end) == _ARGUMENT:
            stored.add(held.get(operands[1].register))
        # A call that never returns may be the last instruction of its function.
        if name not in ("jmp", "ret", "ud2") and end in (code.bounds(address) or ()):
            paths.append((end, _held_after(instruction, name, held, end)))
    return stored


def _held_after(instruction: Any, name: str, held: _Registers, end: int) -> _Registers:
    if name == "call":
        return {register: value for register, value in held.items() if register in _PRESERVED}
    names = ", ".join(map(instruction.reg_name, instruction.regs_access()[1]))
    written = {operand.register for operand in operands_of(names)}
    after = {register: value for register, value in held.items() if register not in written}
    if name in ("lea", "mov"):
        first, second = operands_of(instruction.op_str)
        value = _place(second, held, end)
        if name == "mov" and value:
            value = ("int", value[1]) if value[0] == "address" else None
        elif name == "mov" and first.size == 8:
            value = held.get(second.register)
        if first.register and value:
            after[first.register] = value
    return after


def _place(operand: Operand, held: _Registers, end: int) -> _Held | None:
    """The address of an int in memory, or the one that `lea` names."""
    if not operand.memory or operand.scaled or operand.size not in (4, FAR):
        return None
    base = ("address", end) if operand.base == "rip" else held.get(operand.base)
    return (base[0], base[1] + (operand.number or 0)) if base and base[0] != "int" else None

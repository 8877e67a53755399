"""Following values through x86-64 code, under the System V calling convention.

Only copies are followed. Any other write makes its place unknown, and where paths join, a place
keeps its value only if they all agree.
"""

from __future__ import annotations

import heapq
import re
from functools import cache
from typing import NamedTuple, TypeVar

from padbpy.agent.arch import X86_64
from padbpy.agent.arch.values import Flow, Site, Value
from padbpy.agent.arch.x86_64.blocks import Block, Graph, Instruction, Opaque
from padbpy.agent.capture.code import Code

Place = TypeVar("Place", str, int)

_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_STACK_ARGUMENTS = 6  # MPI_Sendrecv has the most
_VOLATILE = (*_ARGUMENTS, "rax", "r10", "r11")
_ON_ENTRY = Value("stack", -8)  # the call has pushed the return address
_MOST_STEPS = 60_000  # instructions run, loops included: about half a second
_FAR = 1 << 32

_REGISTERS: dict[str, tuple[str, int]] = {}
for _names in (
    *(f"r{x}x e{x}x {x}x {x}l {x}h" for x in "abcd"),
    *(f"r{x} e{x} {x} {x}l" for x in ("si", "di", "bp", "sp")),
    *(f"r{n} r{n}d r{n}w r{n}b" for n in range(8, 16)),
):
    for _name, _size in zip(_names.split(), (8, 4, 2, 1, 1)):
        _REGISTERS[_name] = (_names.split()[0], _size)
_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32, "zmmword": 64}
_WRITES_NOTHING = re.compile(r"j\w+|cmp|test|bt|nop|ret|endbr64|prefetch\w*|v?u?comis[sd]")
_WRITES_BOTH = ("xchg", "xadd", "mulx")
# Instructions that write registers which they do not name.
_IMPLIED = (
    (r"cbw|cwde|cdqe|lahf|xlatb|cmpxchg|xbegin", ("rax",)),
    (r"cwd|cdq|cqo", ("rdx",)),
    (r"i?div|mul|cmpxchg\d+b|rdtsc|rdpmc|rdpkru|xgetbv", ("rax", "rdx")),
    (r"rep.*|(movs|stos|lods|scas|cmps)[bwdq]", ("rax", "rcx", "rsi", "rdi")),
    (r"cpuid|rdtscp|syscall|int|loop\w*|v?pcmp[ei]stri", (*_VOLATILE, "rbx")),
    (r"enter|pushf\w*|popf\w*", ("rsp", "rbp")),
)


class _Operand(NamedTuple):
    size: int
    register: str | None = None
    number: int | None = None  # an immediate, or with `memory` the displacement
    memory: bool = False
    base: str | None = None
    scaled: str | None = None  # the index register


@cache
def operands_of(text: str) -> tuple[_Operand, ...]:
    return tuple(map(_operand, text.split(", "))) if text else ()


def _operand(text: str) -> _Operand:
    if text in _REGISTERS:
        return _Operand(_REGISTERS[text][1], _REGISTERS[text][0])
    head, bracket, rest = text.partition("[")
    if not bracket:
        return _Operand(8, number=int(text, 0) if re.fullmatch(r"-?\d\w*", text) else None)
    base, index, displacement = None, None, 0
    for term in rest.partition("]")[0].replace(" - ", " + -").split(" + "):
        if re.fullmatch(r"-?\d\w*", term):
            displacement = int(term, 0)
        elif base or "*" in term:
            index = term.partition("*")[0]
        else:
            base = term
    # fs: and gs: are thread-local. An operand of no stated size, as fxsave's, may be of any.
    size = _SIZES.get(head.partition(" ")[0], _FAR)
    return _Operand(size, None, displacement, True, "fs" if ":" in head else base, index)


@cache
def implied_by(mnemonic: str) -> tuple[str, ...] | None:
    if _WRITES_NOTHING.fullmatch(mnemonic):
        return None
    return next((names for pattern, names in _IMPLIED if re.fullmatch(pattern, mnemonic)), ())


class _State:
    def __init__(self) -> None:
        self.registers: dict[str, Value] = {}
        self.slots: dict[int, Value] = {}  # by offset from the CFA
        # The lowest local and stack argument whose address has been taken. Nothing says how far
        # such an object reaches, so all above it may be written through a pointer.
        self.exposed = (0, _FAR)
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
        self.exposed = (
            min(self.exposed[0], other.exposed[0]),
            min(self.exposed[1], other.exposed[1]),
        )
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

    def address(self, operand: _Operand, one: Instruction) -> Value | None:
        displacement = operand.number or 0
        if operand.scaled:
            for register in (operand.base, operand.scaled):
                if (start := self.offset(register)) is not None:
                    self.expose(start + displacement)
            return None
        if operand.base == "rip":
            return Value("image", one.end + displacement)
        base = self.registers.get(operand.base) if operand.base else Value("number", 0)
        if base and base.kind in ("stack", "image", "number") and base.width == 8:
            return Value(base.kind, base.what + displacement)
        return None

    def read(self, operand: _Operand, one: Instruction) -> Value | None:
        if operand.size not in (4, 8):
            return None
        made = Value("made", one.address, operand.size)
        if operand.register:
            return _narrowed(self.registers.setdefault(operand.register, made), operand.size)
        if not operand.memory:
            return None if operand.number is None else Value("number", operand.number)
        address = self.address(operand, one)
        if address and address.kind == "stack":
            self.reloaded.add(address.what)
            return _narrowed(self.slots.setdefault(address.what, made), operand.size)
        if address:
            return Value("loaded", (one.address, address, 0), operand.size)
        base = None if operand.scaled else self.registers.get(operand.base or "")
        if base and base.kind in ("loaded", "argument") and base.width == 8:
            return Value("loaded", (one.address, base, operand.number), operand.size)
        return None

    def write(self, operand: _Operand, value: Value | None, one: Instruction) -> None:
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
            address = self.address(operand, one)
            if address is None:
                self.forget_exposed()
            elif address.kind == "stack":
                self._store(address.what, operand.size, value)

    def _store(self, offset: int, size: int, value: Value | None) -> None:
        for at in [at for at, old in self.slots.items() if offset - old.width < at < offset + size]:
            del self.slots[at]
        if value:
            self.slots[offset] = value

    def leave(self, one: Instruction) -> Site:
        """A call, or a jump that stands for one, before anything has run there."""
        (operand,) = operands_of(one.operands)
        direct = not (operand.memory or operand.register)
        callee = Value("image", operand.number) if direct else self.read(operand, one)
        places = [self.registers.get(name) for name in _ARGUMENTS]
        if (sp := self.offset("rsp")) is not None:
            first = sp if one.mnemonic == "call" else sp + 8
            places += [self.slots.get(first + 8 * index) for index in range(_STACK_ARGUMENTS)]
        return Site(callee, {i: value for i, value in enumerate(places) if value}, {}, sp)

    def call(self, one: Instruction) -> Site:
        site = self.leave(one)
        # The callee may write to its own arguments, and to all below them.
        self.slots = {
            at: value
            for at, value in self.slots.items()
            if at not in self.pushed and (site.sp is None or at >= site.sp)
        }
        self.forget_exposed()
        for name in _VOLATILE:
            self.registers.pop(name, None)
        site.kept.update(
            (name, self.registers[name]) for name in self.registers.keys() & _PRESERVED
        )
        site.kept.update(self.slots.items())
        return site

    def run(self, one: Instruction) -> None:
        name, operands = one.mnemonic, operands_of(one.operands)
        implied = implied_by(name)
        if implied is None:
            return
        if name in ("mov", "movabs", "movsxd"):
            value = self.read(operands[1], one)
            self.write(operands[0], value and _narrowed(value, operands[1].size), one)
        elif name == "lea":
            self.write(operands[0], self.address(operands[1], one), one)
        elif name == "cdqe" and "rax" in self.registers:
            self.write(_RAX, _narrowed(self.registers["rax"], 4), one)
        elif name == "xor" and operands[0] == operands[1]:
            self.write(operands[0], Value("number", 0), one)
        elif name == "push":
            value = self.read(operands[0], one)
            self._move_sp(-8)
            self.write(_TOP, value, one)
            if (sp := self.offset("rsp")) is not None:
                self.pushed |= {sp}
        elif name in ("pop", "leave"):
            if name == "leave":
                self.write(_RSP, self.registers.get("rbp"), one)
            self.write(operands[0] if operands else _RBP, None, one)
            self._move_sp(8)
        elif name in ("add", "sub") and operands[0] == _RSP and _is_immediate(operands[1]):
            amount = ((operands[1].number or 0) + (1 << 63)) % (1 << 64) - (1 << 63)
            self._move_sp(amount if name == "add" else -amount)
        else:
            self._clobber(one, operands, implied)

    def _clobber(
        self, one: Instruction, operands: tuple[_Operand, ...], implied: tuple[str, ...]
    ) -> None:
        for operand in operands:
            # Arithmetic on an address in the frame. On rsp itself, it aligns or allocates.
            if (offset := self.offset(operand.register)) is not None and operands[0] != _RSP:
                self.expose(offset)
        for operand in operands[: 2 if one.mnemonic in _WRITES_BOTH else 1]:
            self.write(operand, None, one)
        if one.mnemonic == "imul" and len(operands) == 1:
            implied = ("rax", "rdx")
        if one.mnemonic == "movsd" and "xmm" in one.operands:  # not the string instruction
            implied = ()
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


_RAX, _RSP, _RBP = _Operand(8, "rax"), _Operand(8, "rsp"), _Operand(8, "rbp")
_TOP = _Operand(8, None, 0, True, "rsp")
_PRESERVED = frozenset(X86_64.preserved)


def _common(one: dict[Place, Value], other: dict[Place, Value]) -> dict[Place, Value]:
    common = dict(one.items() & other.items())
    for place in (one.keys() & other.keys()) - common.keys():
        if one[place][:2] == other[place][:2]:
            common[place] = min(one[place], other[place], key=lambda value: value.width)
    return common


def _is_immediate(operand: _Operand) -> bool:
    return operand.number is not None and not operand.memory


def _narrowed(value: Value, size: int) -> Value | None:
    if size >= value.width:
        return value
    return Value(value.kind, value.what, size) if value.kind not in ("stack", "image") else None


@cache
def flow_from(code: Code, start: int) -> Flow | None:
    """The calls that follow from entering a function. None if some path cannot be followed."""
    try:
        graph = Graph(code, start)
    except Opaque:
        return None
    entry = _State()
    entry.registers = {name: Value("argument", i) for i, name in enumerate(_ARGUMENTS)}
    entry.registers["rsp"] = _ON_ENTRY
    entry.slots = {8 * i: Value("argument", len(_ARGUMENTS) + i) for i in range(_STACK_ARGUMENTS)}
    states = {start: entry, **{address: _State() for address in graph.side_entries}}
    sites: dict[int, Site] = {}
    exits: dict[int, _State] = {}
    pending, budget = sorted(states), _MOST_STEPS
    while pending:
        leader = heapq.heappop(pending)
        block, state = graph.blocks[leader], states[leader].copy()
        if (budget := budget - len(block.instructions)) < 0:
            return None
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
    tail_calls = []
    for leader, state in exits.items():
        # A jump with the frame still up, or by a table, may land anywhere in the function.
        last = graph.blocks[leader].instructions[-4:]
        by_table = any(re.search(r"\*[48]", one.operands) for one in last)
        if by_table or state.registers.get("rsp") != _ON_ENTRY:
            return None
        tail_calls.append(state.leave(last[-1]))
    for _, _, kept, sp in sites.values():
        # Some compilers store stack arguments rather than push them, and never read those back.
        for at in () if sp is None else range(sp, min(sp + 8 * _STACK_ARGUMENTS, 0), 8):
            if at not in entry.reloaded:
                kept.pop(at, None)
    return Flow(sites, tail_calls)


def _run(block: Block, state: _State, sites: dict[int, Site]) -> None:
    for one in block.instructions:
        if one.mnemonic == "call":
            sites[one.end] = state.call(one)
        else:
            state.run(one)

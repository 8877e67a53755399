"""Following values through machine code. A processor's `dataflow` adds what its instructions do.

Only copies are followed. Any other write makes its place unknown, and where paths join, a place
keeps its value only if they all agree.
"""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from functools import cache
from typing import ClassVar, TypeVar

from padbpy.agent.arch.graph import FAR, Block, Graph, Instruction, Opaque, Operand
from padbpy.agent.arch.interface import Code, Flow, Site, Value

Place = TypeVar("Place", str, int)

_MOST_ARGUMENTS = 12  # MPI_Sendrecv's
_MOST_STEPS = 60_000  # instructions run, loops included: about half a second
_MOST_GETTERS = 8  # functions to which a getter may pass its argument


class State(ABC):
    """What the registers and the frame hold at one instruction."""

    GRAPH: ClassVar[type[Graph]]
    SP: ClassVar[str]
    FP: ClassVar[str]
    PC: ClassVar[str]
    ARGUMENTS: ClassVar[tuple[str, ...]]  # the registers. The rest are on the stack
    PRESERVED: ClassVar[frozenset[str]]
    RETURN_ADDRESS_BYTES: ClassVar[int]  # that a call pushes

    def __init__(self) -> None:
        self.registers: dict[str, Value] = {}
        self.slots: dict[int, Value] = {}  # by offset from the CFA
        # The lowest local and stack argument whose address has been taken. Nothing says how far
        # such an object reaches, so all above it may be written through a pointer.
        self.exposed = (0, FAR)
        self.pushed: frozenset[int] = frozenset()
        # These two are shared by all paths: the slots that are read anywhere, and by instruction,
        # what is stored where the first argument points.
        self.reloaded: set[int] = set()
        self.results: dict[int, Value | None] = {}

    @abstractmethod
    def run(self, instruction: Instruction) -> None:
        """Any instruction but a call."""

    @abstractmethod
    def pointer(self, instruction: Instruction) -> Value | None:
        """What an indirect call or jump goes through."""

    @classmethod
    def on_entry(cls) -> State:
        state, first = cls(), len(cls.ARGUMENTS)
        state.registers = {name: Value("argument", i) for i, name in enumerate(cls.ARGUMENTS)}
        state.registers[cls.SP] = Value("stack", -cls.RETURN_ADDRESS_BYTES)
        state.slots = {at: Value("argument", first + at // 8) for at in cls.stack_arguments(0)}
        return state

    @classmethod
    def stack_arguments(cls, first: int) -> range:
        """The slots that may hold arguments, given the first."""
        return range(first, first + 8 * (_MOST_ARGUMENTS - len(cls.ARGUMENTS)), 8)

    def copy(self) -> State:
        other = type(self)()
        other.registers, other.slots = dict(self.registers), dict(self.slots)
        other.exposed, other.pushed = self.exposed, self.pushed
        other.reloaded, other.results = self.reloaded, self.results
        return other

    def meet(self, other: State) -> bool:
        """Keep what both know, and say whether anything was lost."""
        before = self.registers, self.slots, self.exposed, self.pushed
        for side in (self, other):
            # The frame pointer is one only while it stays one. Otherwise it points to an object.
            offset = side.offset(self.FP)
            if offset is not None and self.registers.get(self.FP) != other.registers.get(self.FP):
                self.expose(offset)
        self.registers = _common(self.registers, other.registers)
        self.slots = _common(self.slots, other.slots)
        if self.SP not in self.registers and self.offset(self.FP) is None:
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
        if operand.base == self.PC:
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
            return narrowed(self.registers.setdefault(operand.register, made), operand.size)
        if not operand.memory:
            return None if operand.number is None else Value("number", operand.number)
        address = self.address(operand, instruction)
        if address and address.kind == "stack":
            self.reloaded.add(address.what)
            return narrowed(self.slots.setdefault(address.what, made), operand.size)
        if address:
            return Value("loaded", (instruction.address, address, 0), operand.size)
        base = None if operand.scaled else self.registers.get(operand.base or "")
        if base and base.kind in ("loaded", "argument") and base.width == 8:
            return Value("loaded", (instruction.address, base, operand.number), operand.size)
        return None

    def write(self, operand: Operand, value: Value | None, instruction: Instruction) -> None:
        if value and value.kind == "stack" and operand.register not in (self.SP, self.FP):
            self.expose(value.what)
        value = narrowed(value, operand.size) if value and operand.size in (4, 8) else None
        if operand.register:
            if value and value.kind == "number" and operand.size == 4:
                value = Value("number", value.what & 0xFFFFFFFF)  # the upper half is cleared
            self.registers.pop(operand.register, None)
            if value:
                self.registers[operand.register] = value
        elif operand.memory:
            address = self.address(operand, instruction)
            if address is None:
                self._store_through(operand, value, instruction)
            elif address.kind == "stack":
                self._store(address.what, operand.size, value)

    def _store_through(self, operand: Operand, value: Value | None, at: Instruction) -> None:
        """A store to wherever a pointer may lead."""
        self.forget_exposed()
        plain = operand.size == 4 and not (operand.number or operand.scaled)
        if plain and self.registers.get(operand.base or "") == Value("argument", 0):
            self.results[at.address] = value

    def _store(self, offset: int, size: int, value: Value | None) -> None:
        for at in [at for at, old in self.slots.items() if offset - old.width < at < offset + size]:
            del self.slots[at]
        if value:
            self.slots[offset] = value

    def leave(self, instruction: Instruction) -> Site:
        """A call, or a jump that stands for one, before anything has run there."""
        target = instruction.target
        callee = self.pointer(instruction) if target is None else Value("image", target)
        places = [self.registers.get(name) for name in self.ARGUMENTS]
        if (sp := self.offset(self.SP)) is not None:
            first = sp if instruction.kind == "call" else sp + self.RETURN_ADDRESS_BYTES
            places += map(self.slots.get, self.stack_arguments(first))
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
        for name in self.registers.keys() - self.PRESERVED - {self.SP}:
            del self.registers[name]
        site.preserved.update(item for item in self.registers.items() if item[0] != self.SP)
        site.preserved.update(self.slots.items())
        return site


def _common(first: dict[Place, Value], second: dict[Place, Value]) -> dict[Place, Value]:
    common = dict(first.items() & second.items())
    for place in (first.keys() & second.keys()) - common.keys():
        if first[place][:2] == second[place][:2]:
            common[place] = min(first[place], second[place], key=lambda value: value.width)
    return common


def narrowed(value: Value, size: int) -> Value | None:
    if size >= value.width:
        return value
    return Value(value.kind, value.what, size) if value.kind not in ("stack", "image") else None


def flow_from(processor: type[State], code: Code, start: int) -> Flow | None:
    """None if some path cannot be followed."""
    return _analyse(processor, code, start)[0]


def getter_variable(processor: type[State], code: Code, start: int) -> int | None:
    """The address of the int that a function, or those it passes its argument to, store there."""
    functions, stored = [start], set()
    for function in functions:
        flow, results = _analyse(processor, code, function)
        if not flow or len(functions) > _MOST_GETTERS:
            return None
        stored |= {_loaded_from(code, value) for value in results}
        for callee, arguments, _, _ in flow.sites.values():
            given = arguments.get(0) == Value("argument", 0)
            if given and callee and callee.kind == "image" and callee.what not in functions:
                functions.append(callee.what)
    return stored.pop() if len(stored) == 1 else None


def _loaded_from(code: Code, value: Value | None) -> int | None:
    """The variable that a value was loaded from, directly or by its address in the GOT."""
    if not (value and value.kind == "loaded"):
        return None
    _, base, offset = value.what
    if base.kind == "image":
        return int(base.what)
    slot = _loaded_from(code, base)
    address = slot and int.from_bytes(code.read(slot, 8), "little")
    return address + offset if address else None


@cache
def _analyse(
    processor: type[State], code: Code, start: int
) -> tuple[Flow | None, list[Value | None]]:
    """The calls, and what is stored where the first argument points."""
    entry = processor.on_entry()
    try:
        graph = processor.GRAPH(code, start)
        sites, exits = _solve(graph, start, entry)
        tail_calls = [_tail_call(graph, graph.blocks[at], state) for at, state in exits.items()]
    except Opaque:
        return None, []
    for _, _, preserved, sp in sites.values():
        # Some compilers store stack arguments rather than push them, and never read those back.
        for at in () if sp is None else processor.stack_arguments(sp):
            if at < 0 and at not in entry.reloaded:
                preserved.pop(at, None)
    return Flow(sites, tail_calls), list(entry.results.values())


def _solve(graph: Graph, start: int, entry: State) -> tuple[dict[int, Site], dict[int, State]]:
    """Run the blocks until nothing changes. Gives the calls, and the state at indirect jumps."""
    states = {start: entry, **{address: type(entry)() for address in graph.side_entries}}
    sites: dict[int, Site] = {}
    exits: dict[int, State] = {}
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


def _tail_call(graph: Graph, block: Block, state: State) -> Site:
    # A jump with the frame still up, or by a table, may land anywhere in the function.
    if graph.is_by_table(block) or state.offset(state.SP) != -state.RETURN_ADDRESS_BYTES:
        raise Opaque
    return state.leave(block.instructions[-1])


def _run(block: Block, state: State, sites: dict[int, Site]) -> None:
    for instruction in block.instructions:
        if instruction.kind == "call":
            sites[instruction.end] = state.call(instruction)
        else:
            state.run(instruction)

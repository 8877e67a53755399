"""Reading and writing an x86-64 instruction's operands."""

from __future__ import annotations

import re

from padbpy.agent.calls.x86_blocks import Instruction
from padbpy.agent.calls.x86_flow import operands_of
from padbpy.agent.polling import terms
from padbpy.agent.polling.polls import Busy
from padbpy.agent.polling.state import NOWHERE, POLLED, Origins, Place, State
from padbpy.agent.polling.terms import FRAME, Term, Value

# A pointer that is loaded anew is a new symbol, yet leads to what was stored through the old.
_ANY_POINTER = Term("symbol", 8, ("any pointer",))
_CANARY = Term("symbol", 8, ("the stack protector's",))


class Access:
    """If `strict`, whatever is real work raises Busy."""

    def __init__(self, state: State, one: Instruction, point: object, *, strict: bool) -> None:
        self.state, self.one, self.strict = state, one, strict
        self.operands = operands_of(one.operands)
        self.origins = NOWHERE  # of all that has been read
        self._point = point
        self._made = 0

    def fresh(self, width: int = 8) -> Term:
        self._made += 1
        return Term("symbol", min(width, 8), (self.one.address, self._point, self._made))

    def work(self) -> None:
        if self.strict:
            raise Busy

    def held(self, place: Place, width: int = 8) -> Value:
        self.origins |= self.state.origins.get(place, NOWHERE)
        if place not in self.state.values:
            self.state.values[place] = self.fresh(width)
        return self.state.values[place]

    def address(self, index: int) -> tuple[Value, Origins]:
        operand, before = self.operands[index], self.origins
        self.origins = NOWHERE
        base: Value = self.one.end if operand.base == "rip" else 0
        if operand.base and operand.base != "rip":
            base = self.held(operand.base)
        if operand.scaled:
            scale = re.search(r"\*(\d)", self.one.operands)
            scaled = terms.combine(
                "imul", self.held(operand.scaled), int(scale[1]) if scale else 1, 8
            )
            base = terms.combine("add", base, scaled, 8)
        origins, self.origins = self.origins, before
        return terms.combine("add", base, operand.number or 0, 8), origins

    def read(self, index: int) -> Value:
        operand = self.operands[index]
        if operand.register:
            return terms.narrow(self.held(operand.register), operand.size)
        if (operand.base, operand.number) == ("fs", 0x28):
            return _CANARY
        if operand.memory:
            address, origins = self.address(index)
            if self.strict and operand.size < 8 and terms.split(address)[0] not in (FRAME, 0):
                if -self.one.address in origins:
                    self.work()  # one element says which is next
                self.origins |= {-self.one.address}
            return self.load(address, operand.size)
        if operand.number is None:
            return self.held(self._vector(index))
        return terms.narrow(operand.number, 8)

    def read_both(self, first: int, second: int) -> tuple[Value, Value, Origins, Origins]:
        a, of_a = self.read(first), self.origins
        self.origins = NOWHERE
        b, of_b = self.read(second), self.origins
        self.origins |= of_a
        return a, b, of_a - {POLLED}, of_b - {POLLED}

    def load(self, address: Value, size: int) -> Value:
        base, offset = terms.split(address)
        place = (base, offset, size)
        if self.state.is_private(base, offset):
            wider = self.state.values.get((base, offset, 4)) if size < 4 else None
            return self.held(place, size) if wider is None else terms.narrow(wider, size)
        # Another thread may change any other memory, but has no business with a poll's output.
        origins, value = self.state.origins.get(place, NOWHERE), self.state.values.get(place)
        self.origins |= origins | self.state.origins.get((_ANY_POINTER, offset, size), NOWHERE)
        return value if POLLED in origins and isinstance(value, int) else self.fresh(size)

    def write(self, index: int, value: Value) -> None:
        operand = self.operands[index]
        if terms.is_deep(value):
            value = self.fresh()
        value = terms.narrow(value, min(operand.size, 8))
        if operand.memory:
            address, origins = self.address(index)
            base, offset = terms.split(address)
            if base != FRAME and not (POLLED in self.origins and isinstance(value, int)):
                fills = base != 0 and origins - {POLLED}
                counted = any(origin > 0 for origin in self.origins)
                if fills or not (counted or isinstance(value, int)):
                    self.work()  # it fills an array, or moves data about
                if base != 0 and self.origins:
                    alias = (_ANY_POINTER, offset, operand.size)
                    self.state.origins[alias] = self.origins - {POLLED}
            self.store(address, operand.size, value)
            return
        if operand.register and operand.size < 4:
            old = self.state.values.get(operand.register)
            if not (isinstance(old, int) and old < 256):
                value = Term("merge", 8, (value, operand.size, self.fresh()))
        self.state.put(operand.register or self._vector(index), value, self.origins)

    def store(self, address: Value, size: int, value: Value) -> None:
        state, (base, offset) = self.state, terms.split(address)
        if base != FRAME and not self.strict and (start := terms.in_frame(address)) is not None:
            state.overwrite(start)
        pointee = terms.in_frame(value)
        if pointee is not None and not state.is_private(base, offset):
            state.shared |= {pointee}
        state.put((base, offset, size), value, self.origins)

    def move_stack(self, distance: int) -> Value:
        top = terms.combine("add", self.held("rsp"), distance, 8)
        self.state.put("rsp", top)
        base, offset = terms.split(top)
        if base == FRAME and distance < 0:
            self.state.pushed |= {offset}
        elif base == FRAME:
            self.state.pushed = frozenset(at for at in self.state.pushed if at >= offset)
            self.state.shared = frozenset(at for at in self.state.shared if at >= offset)
        return top

    def _vector(self, index: int) -> str:
        return self.one.operands.split(", ")[index].replace("ymm", "xmm")

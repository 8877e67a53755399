"""What x86-64 instructions and calls do to a State, and which of them are real work."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Callable

from padbpy.agent.arch.graph import Block, Instruction, Opaque
from padbpy.agent.arch.interface import Code
from padbpy.agent.arch.symbolic import (
    ABOVE,
    ANY,
    BELOW,
    EQUAL,
    FRAME,
    GREATER,
    LESS,
    NOWHERE,
    POLLED,
    Busy,
    Comparison,
    Origins,
    Place,
    State,
    Term,
    Value,
    combine,
    extend,
    in_frame,
    is_deep,
    narrow,
    split,
)
from padbpy.agent.arch.x86_64 import ARGUMENT_REGISTERS, X86_64
from padbpy.agent.arch.x86_64.instructions import Graph, implied_by, operands_of

# A pointer that is loaded anew is a new symbol, yet leads to what was stored through the old.
_ANY_POINTER = Term("symbol", 8, ("any pointer",))
_CANARY = Term("symbol", 8, ("the stack protector's",))
_STATIC_CHAIN = "r10"  # by which a contained procedure reaches its host's variables
_PRESERVED = frozenset({*X86_64.preserved, "rsp", "rbp", "fs"})
_HIGH_BYTE = re.compile(r"\b[a-d]h\b")
_CONDITIONS = {"e": EQUAL, "l": LESS, "g": GREATER, "b": BELOW, "a": ABOVE}
_CONDITIONS |= {f"{name}e": orders | EQUAL for name, orders in _CONDITIONS.items()}
_CONDITIONS |= {"ne": ANY & ~EQUAL, "s": LESS, "ns": ANY & ~LESS}
_NOTHING = re.compile(r"j\w+|nop|endbr64|pause|[lms]fence|vzeroupper")
_VECTOR_COPY = re.compile(r"v?(mov([au]p[sd]|dq[au]|[dq]|s[sd]|hps)|punpckl(qdq|dq)|pinsr[dq])")
_BINARY = ("add", "sub", "and", "or", "xor", "imul", "shl", "shr", "sar", "rol", "ror")
_UNARY = {"inc": ("add", 1), "dec": ("sub", 1), "not": ("xor", -1), "neg": ("imul", -1)}
_MOST_ORIGINS = 24


def blocks(code: Code, start: int) -> dict[int, Block]:
    try:
        return Graph(code, start).blocks
    except Opaque:
        return {}


def entry_state() -> State:
    state = State()
    state.put("rsp", FRAME)
    return state


def execution(state: State, instruction: Instruction, point: object, *, strict: bool) -> _Execution:
    return _Execution(state, instruction, point, strict=strict)


def branches(block: Block, state: State) -> Iterator[tuple[int, State]]:
    last = block.instructions[-1]
    jumps = last.mnemonic[0] == "j" and len(set(block.successors)) == 2
    tested = _condition(state, last.mnemonic[1:]) if jumps else None
    for successor in block.successors:
        onward = state.fork()
        if tested:
            orders = ANY & ~tested[1] if successor == last.end else tested[1]
            if not onward.assume(tested[0], orders):
                continue
        yield successor, onward


class _Execution:
    def __init__(
        self, state: State, instruction: Instruction, point: object, *, strict: bool
    ) -> None:
        self.state, self.instruction, self.strict = state, instruction, strict
        self.operands = operands_of(instruction.operands)
        self.origins = NOWHERE  # of all that has been read
        self._point = point
        self._made = 0

    def run(self) -> None:
        name, operands = self.instruction.mnemonic, self.instruction.operands
        if _NOTHING.fullmatch(name) or (name, operands) == ("xchg", "ax, ax"):
            return
        if _HIGH_BYTE.search(operands) and name != "test":
            _unknown(self)
        else:
            _effect(name, len(self.operands))(self)

    def enter(self) -> None:
        self.move_stack(-8)

    def leave(self) -> None:
        base, top = split(self.move_stack(8))
        for place in [*self.state.values, *self.state.origins]:
            if isinstance(place, tuple) and place[0] == base and place[1] < top:
                self.state.forget(place)

    def lend_pointers(self, *, shared: bool) -> None:
        state = self.state
        places = [place for place in state.memory() if place[0] == FRAME]
        # A saved register is not the callee's to read. An argument is pushed last.
        base, top = split(self.held("rsp"))
        passed = [
            p for p in places if p[1] not in state.pushed or (base == p[0] and p[1] < top + 48)
        ]
        pointers = [state.values.get(name, 0) for name in (*ARGUMENT_REGISTERS, _STATIC_CHAIN)]
        pointers += [state.values[place] for place in passed]
        starts = {start for pointer in pointers if (start := in_frame(pointer)) is not None}
        for start in starts:
            state.overwrite(start)
        if shared:
            state.shared |= starts
        for place in state.memory():
            if not state.is_private(place[0], place[1]) and place[1] not in state.pushed:
                state.forget(place)

    def step_over(self, failure: Mapping[int, int] | None) -> None:
        state = self.state
        for index, number in (failure or {}).items():
            if index < len(ARGUMENT_REGISTERS):
                output = (*split(self.held(ARGUMENT_REGISTERS[index])), 4)
                state.put(output, narrow(number, 4), frozenset({POLLED}))
        for place in [*state.values, *state.origins]:
            if isinstance(place, str) and place not in _PRESERVED:
                state.forget(place)
        state.flags = None
        if failure:
            state.put("rax", 0)

    def fresh(self, width: int = 8) -> Term:
        self._made += 1
        return Term("symbol", min(width, 8), (self.instruction.address, self._point, self._made))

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
        base: Value = self.instruction.end if operand.base == "rip" else 0
        if operand.base and operand.base != "rip":
            base = self.held(operand.base)
        if operand.scaled:
            scale = re.search(r"\*(\d)", self.instruction.operands)
            scaled = combine("imul", self.held(operand.scaled), int(scale[1]) if scale else 1, 8)
            base = combine("add", base, scaled, 8)
        origins, self.origins = self.origins, before
        return combine("add", base, operand.number or 0, 8), origins

    def read(self, index: int) -> Value:
        operand = self.operands[index]
        if operand.register:
            return narrow(self.held(operand.register), operand.size)
        if (operand.base, operand.number) == ("fs", 0x28):
            return _CANARY
        if operand.memory:
            address, origins = self.address(index)
            if self.strict and operand.size < 8 and split(address)[0] not in (FRAME, 0):
                if -self.instruction.address in origins:
                    self.work()  # one element says which is next
                self.origins |= {-self.instruction.address}
            return self.load(address, operand.size)
        if operand.number is None:
            return self.held(self._vector(index))
        return narrow(operand.number, 8)

    def read_both(self, first: int, second: int) -> tuple[Value, Value, Origins, Origins]:
        a, of_a = self.read(first), self.origins
        self.origins = NOWHERE
        b, of_b = self.read(second), self.origins
        self.origins |= of_a
        return a, b, of_a - {POLLED}, of_b - {POLLED}

    def load(self, address: Value, size: int) -> Value:
        base, offset = split(address)
        place = (base, offset, size)
        if self.state.is_private(base, offset):
            wider = self.state.values.get((base, offset, 4)) if size < 4 else None
            return self.held(place, size) if wider is None else narrow(wider, size)
        # Another thread may change any other memory, but has no business with a poll's output.
        origins, value = self.state.origins.get(place, NOWHERE), self.state.values.get(place)
        self.origins |= origins | self.state.origins.get((_ANY_POINTER, offset, size), NOWHERE)
        return value if POLLED in origins and isinstance(value, int) else self.fresh(size)

    def write(self, index: int, value: Value) -> None:
        operand = self.operands[index]
        if is_deep(value):
            value = self.fresh()
        value = narrow(value, min(operand.size, 8))
        if operand.memory:
            address, origins = self.address(index)
            base, offset = split(address)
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
        state, (base, offset) = self.state, split(address)
        if base != FRAME and not self.strict and (start := in_frame(address)) is not None:
            state.overwrite(start)
        pointee = in_frame(value)
        if pointee is not None and not state.is_private(base, offset):
            state.shared |= {pointee}
        state.put((base, offset, size), value, self.origins)

    def move_stack(self, distance: int) -> Value:
        top = combine("add", self.held("rsp"), distance, 8)
        self.state.put("rsp", top)
        base, offset = split(top)
        if base == FRAME and distance < 0:
            self.state.pushed |= {offset}
        elif base == FRAME:
            self.state.pushed = frozenset(at for at in self.state.pushed if at >= offset)
            self.state.shared = frozenset(at for at in self.state.shared if at >= offset)
        return top

    def _vector(self, index: int) -> str:
        return self.instruction.operands.split(", ")[index].replace("ymm", "xmm")


def _condition(state: State, name: str) -> tuple[Comparison, int] | None:
    """The comparison that a condition code tests, and the orders for which it holds."""
    if not state.flags or name not in _CONDITIONS:
        return None
    comparison, partial = state.flags
    if (partial and name not in ("e", "ne", "s", "ns")) or ("s" in name and comparison[1] != 0):
        return None
    return comparison, _CONDITIONS[name]


def _effect(name: str, operand_count: int) -> Callable[[_Execution], None]:
    if name in _EFFECTS:
        return _EFFECTS[name]
    if name in _BINARY and operand_count > 1:
        return _arithmetic
    if name in ("div", "idiv", "mul", "imul"):
        return _wide_arithmetic
    if name.startswith("set"):
        return lambda at: at.write(0, _truth(at, name[3:]))
    return _conditional_move if name.startswith("cmov") else _vector


def _move(at: _Execution) -> None:
    at.write(0, at.read(1))


def _move_signed(at: _Execution) -> None:
    at.write(0, extend(at.read(1), at.operands[1].size, at.operands[0].size))


def _extend_rax(at: _Execution) -> None:
    at.state.put("rax", extend(narrow(at.held("rax"), 4), 4, 8), at.origins)


def _conditional_move(at: _Execution) -> None:
    truth = _truth(at, at.instruction.mnemonic[4:])
    if isinstance(truth, int):
        at.write(0, at.read(truth))
    else:
        at.write(0, at.read(0) if at.read(0) == at.read(1) else at.fresh(at.operands[0].size))


def _compare(at: _Execution) -> None:
    width = at.operands[0].size
    a, b, of_a, of_b = at.read_both(0, 1)
    if min(of_a, default=0) < 0 and min(of_b, default=0) < 0:
        at.work()  # it compares an array's elements with each other
    at.state.flags = (a, narrow(b, width), width), False


def _test(at: _Execution) -> None:
    width = at.operands[0].size
    comparison = combine("and", at.read(0), at.read(1), width), 0, width
    at.state.flags = None if _HIGH_BYTE.search(at.instruction.operands) else (comparison, False)


def _wide_arithmetic(at: _Execution) -> None:
    width = at.operands[0].size
    at.read(0)
    at.held("rax")
    _derive(at, counts="div" in at.instruction.mnemonic)  # as in `next = (next + 1) % peers`
    at.state.put("rax", at.fresh(width), at.origins)
    at.state.put("rdx", at.fresh(width), at.origins)
    at.state.flags = None


def _vector(at: _Execution) -> None:
    """Clearing or copying a vector register is no work. Anything else is unknown."""
    name, operands = at.instruction.mnemonic, at.instruction.operands
    if name in ("pxor", "xorps", "vpxor") and len(set(operands.split(", "))) == 1:
        at.write(0, 0)
    elif _VECTOR_COPY.fullmatch(name) and "mm" in operands:
        _publish(at)
        at.write(0, at.fresh())
    else:
        _unknown(at)


def _truth(at: _Execution, name: str) -> Value:
    if not (tested := _condition(at.state, name)):
        return at.fresh(1)
    comparison, wanted = tested
    possible = at.state.orders(*comparison)
    if possible & wanted in (0, possible):
        return int(bool(possible & wanted))
    return Term("holds", 1, (wanted, *comparison))


def _stack(at: _Execution) -> None:
    if at.instruction.mnemonic == "push":
        value = at.read(0)
        at.state.put((*split(at.move_stack(-8)), 8), value, at.origins)
        return
    if at.instruction.mnemonic == "leave":
        at.state.put("rsp", at.held("rbp"))
    at.origins = NOWHERE
    value = at.held((*split(at.held("rsp")), 8))
    if at.operands:
        at.write(0, value)
    else:
        at.state.put("rbp", value, at.origins)
    at.move_stack(8)


def _lea(at: _Execution) -> None:
    value, at.origins = at.address(1)
    source = at.operands[1]
    if split(value)[0] != FRAME and source.base != "rip":
        doubles = source.base == source.scaled and "*" not in at.instruction.operands
        _derive(at, counts=not source.scaled or (doubles and not source.number))
    at.write(0, value)


def _arithmetic(at: _Execution) -> None:
    name, operands, width = at.instruction.mnemonic, at.operands, at.operands[0].size
    a, b, of_a, of_b = at.read_both(max(len(operands) - 2, 0), len(operands) - 1)
    if name in _UNARY:
        name, b = _UNARY[name]
    elif name == "imul" and of_a and of_b:
        at.work()  # neither factor is fixed
    literal = len(operands) == 1 or not (operands[-1].register or operands[-1].memory)
    if name in ("adc", "sbb"):
        name, b = "add" if name == "adc" else "sub", combine("add", b, _truth(at, "b"), width)
    value = combine(name, a, b, width)
    if a == b and name in ("xor", "sub"):
        at.origins = NOWHERE
    elif value != a and split(value)[0] != FRAME:
        _derive(at, counts=_counts(name, a, b, literal=literal))
    if at.instruction.mnemonic != "not":
        tests_result = name in ("add", "sub", "and", "or", "xor")
        at.state.flags = ((value, 0, width), name in ("add", "sub")) if tests_result else None
    if operands[0].register == "rsp" and split(value)[0] != FRAME:
        # Alignment or alloca: carry on in a part of the frame that nothing else uses.
        value = combine("sub", FRAME, at.instruction.address << 20, 8)
    at.write(0, value)


def _counts(name: str, a: Value, b: Value, *, literal: bool) -> bool:
    """Whether an operation only steps a number or doubles it."""
    steps = name in ("add", "sub", "and") and (literal or isinstance(b, int))
    return steps or (name, b) in (("add", a), ("shl", 1), ("imul", 2))


def _derive(at: _Execution, *, counts: bool) -> None:
    """Arithmetic that feeds on its own result is work, unless it only counts or backs off."""
    if at.strict:
        if (at.instruction.address in at.origins and not counts) or len(at.origins) > _MOST_ORIGINS:
            at.work()
        at.origins |= {at.instruction.address}


def _publish(at: _Execution) -> None:
    """A pointer that is lost sight of may reach anyone."""
    for index in range(1, len(at.operands)):
        if (start := in_frame(at.read(index))) is not None:
            at.state.shared |= {start}


def _unknown(at: _Execution) -> None:
    at.work()
    at.state.flags = None
    implied = implied_by(at.instruction.mnemonic)
    if implied is None:
        return
    _publish(at)
    if "rdi" in implied and (start := in_frame(at.held("rdi"))) is not None:
        at.state.overwrite(start)
    for index, operand in enumerate(at.operands[: 2 if at.instruction.mnemonic[0] == "x" else 1]):
        if operand.register:
            at.state.forget(operand.register)
        elif operand.memory:
            at.write(index, at.fresh())
    for register in implied:
        at.state.forget(register)


_EFFECTS: dict[str, Callable[[_Execution], None]] = {
    **dict.fromkeys(("mov", "movabs", "movzx"), _move),
    **dict.fromkeys(("movsx", "movsxd"), _move_signed),
    **dict.fromkeys(("cdq", "cqo"), lambda at: at.state.forget("rdx")),
    **dict.fromkeys(("push", "pop", "leave"), _stack),
    **dict.fromkeys((*_UNARY, "adc", "sbb"), _arithmetic),
    "cdqe": _extend_rax,
    "lea": _lea,
    "cmp": _compare,
    "test": _test,
}

"""What x86-64 instructions and calls do to a State, and which of them are real work."""

from __future__ import annotations

import re

from padbpy.agent.arch import X86_64
from padbpy.agent.arch.state import (
    ABOVE,
    ANY,
    BELOW,
    EQUAL,
    FRAME,
    GREATER,
    LESS,
    NOWHERE,
    POLLED,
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
from padbpy.agent.arch.x86_64.blocks import Instruction
from padbpy.agent.arch.x86_64.flow import implied_by, operands_of
from padbpy.agent.mpi.polling.callees import Callee
from padbpy.agent.mpi.polling.polls import Busy
from padbpy.runtimes.mpi_calls import POLLS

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
                if -self.one.address in origins:
                    self.work()  # one element says which is next
                self.origins |= {-self.one.address}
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
        return self.one.operands.split(", ")[index].replace("ymm", "xmm")


_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_STATIC_CHAIN = "r10"  # by which a contained procedure reaches its host's variables
_KEPT = frozenset({*X86_64.preserved, "rsp", "rbp", "fs"})


def call(at: Access, callee: Callee, *, polls_fail: bool) -> None:
    fails = polls_fail and callee.kind == "poll"
    if fails:
        _fail(at, callee)
    elif callee.kind not in ("sleep", "errno"):
        at.work()
        _lend(at, keeps=callee.kind not in ("poll", "plain"))
    state = at.state
    for place in [*state.values, *state.origins]:
        if isinstance(place, str) and place not in _KEPT:
            state.forget(place)
    state.flags = None
    if fails:
        state.put("rax", 0)


def leave(at: Access) -> None:
    """Return from a function that was followed."""
    base, top = split(at.move_stack(8))
    for place in [*at.state.values, *at.state.origins]:
        if isinstance(place, tuple) and place[0] == base and place[1] < top:
            at.state.forget(place)


def _fail(at: Access, callee: Callee) -> None:
    assert callee.function
    poll = POLLS[callee.function.name]
    outputs = dict(poll.outputs)
    if callee.function.binding in ("fortran", "f08") and poll.error < len(_ARGUMENTS):
        outputs[poll.error] = 0
    for index, number in outputs.items():
        place = (*split(at.held(_ARGUMENTS[index])), 4)
        at.state.put(place, narrow(number, 4), frozenset({POLLED}))


def _lend(at: Access, *, keeps: bool) -> None:
    """The callee may write through any pointer that is passed or stored on the stack."""
    state = at.state
    places = [place for place in state.memory() if place[0] == FRAME]
    # A saved register is not the callee's to read. An argument is pushed last.
    base, top = split(at.held("rsp"))
    passed = [p for p in places if p[1] not in state.pushed or (base == p[0] and p[1] < top + 48)]
    pointers = [state.values.get(name, 0) for name in (*_ARGUMENTS, _STATIC_CHAIN)]
    pointers += [state.values[place] for place in passed]
    starts = {start for one in pointers if (start := in_frame(one)) is not None}
    for start in starts:
        state.overwrite(start)
    if keeps:
        state.shared |= starts
    for place in state.memory():
        if not state.is_private(place[0], place[1]) and place[1] not in state.pushed:
            state.forget(place)


_CONDITIONS = {"e": EQUAL, "l": LESS, "g": GREATER, "b": BELOW, "a": ABOVE}
_CONDITIONS |= {f"{name}e": orders | EQUAL for name, orders in _CONDITIONS.items()}
_CONDITIONS |= {"ne": ANY & ~EQUAL, "s": LESS, "ns": ANY & ~LESS}
_NOTHING = re.compile(r"j\w+|nop|endbr64|pause|[lms]fence|vzeroupper")
_VECTOR_COPY = re.compile(r"v?(mov([au]p[sd]|dq[au]|[dq]|s[sd]|hps)|punpckl(qdq|dq)|pinsr[dq])")
_BINARY = ("add", "sub", "and", "or", "xor", "imul", "shl", "shr", "sar", "rol", "ror")
_UNARY = {"inc": ("add", 1), "dec": ("sub", 1), "not": ("xor", -1), "neg": ("imul", -1)}
_MOST_ORIGINS = 24


def condition(state: State, name: str) -> tuple[Comparison, int] | None:
    """The comparison that a condition code tests, and the orders for which it holds."""
    if not state.flags or name not in _CONDITIONS:
        return None
    comparison, partial = state.flags
    if (partial and name not in ("e", "ne", "s", "ns")) or ("s" in name and comparison[1] != 0):
        return None
    return comparison, _CONDITIONS[name]


def run(at: Access) -> None:
    """Any instruction but a call or a return."""
    name, operands, state = at.one.mnemonic, at.operands, at.state
    width = operands[0].size if operands else 8
    if _NOTHING.fullmatch(name) or (name, at.one.operands) == ("xchg", "ax, ax"):
        pass
    elif re.search(r"\b[a-d]h\b", at.one.operands) and name != "test":
        _unknown(at)
    elif name in ("mov", "movabs", "movzx"):
        at.write(0, at.read(1))
    elif name in ("movsx", "movsxd"):
        at.write(0, extend(at.read(1), operands[1].size, width))
    elif name == "cdqe":
        state.put("rax", extend(narrow(at.held("rax"), 4), 4, 8), at.origins)
    elif name in ("cdq", "cqo"):
        state.forget("rdx")
    elif name == "lea":
        _lea(at)
    elif name == "cmp":
        a, b, of_a, of_b = at.read_both(0, 1)
        if min(of_a, default=0) < 0 and min(of_b, default=0) < 0:
            at.work()  # it compares an array's elements with each other
        state.flags = (a, narrow(b, width), width), False
    elif name == "test":
        state.flags = (combine("and", at.read(0), at.read(1), width), 0, width), False
        if re.search(r"\b[a-d]h\b", at.one.operands):
            state.flags = None
    elif name.startswith("set"):
        at.write(0, _truth(at, name[3:]))
    elif name.startswith("cmov"):
        truth = _truth(at, name[4:])
        if isinstance(truth, int):
            at.write(0, at.read(truth))
        else:
            at.write(0, at.read(0) if at.read(0) == at.read(1) else at.fresh(width))
    elif name in ("push", "pop", "leave"):
        _stack(at)
    elif name in (*_UNARY, "adc", "sbb") or (name in _BINARY and len(operands) > 1):
        _arithmetic(at)
    elif name in ("div", "idiv", "mul", "imul"):
        at.read(0)
        at.held("rax")
        _derive(at, counts="div" in name)  # as in `next = (next + 1) % peers`
        state.put("rax", at.fresh(width), at.origins)
        state.put("rdx", at.fresh(width), at.origins)
        state.flags = None
    elif name in ("pxor", "xorps", "vpxor") and len(set(at.one.operands.split(", "))) == 1:
        at.write(0, 0)
    elif _VECTOR_COPY.fullmatch(name) and "mm" in at.one.operands:
        _publish(at)
        at.write(0, at.fresh())
    else:
        _unknown(at)


def _truth(at: Access, name: str) -> Value:
    if not (tested := condition(at.state, name)):
        return at.fresh(1)
    comparison, wanted = tested
    possible = at.state.orders(*comparison)
    if possible & wanted in (0, possible):
        return int(bool(possible & wanted))
    return Term("holds", 1, (wanted, *comparison))


def _stack(at: Access) -> None:
    if at.one.mnemonic == "push":
        value = at.read(0)
        at.state.put((*split(at.move_stack(-8)), 8), value, at.origins)
        return
    if at.one.mnemonic == "leave":
        at.state.put("rsp", at.held("rbp"))
    at.origins = NOWHERE
    value = at.held((*split(at.held("rsp")), 8))
    if at.operands:
        at.write(0, value)
    else:
        at.state.put("rbp", value, at.origins)
    at.move_stack(8)


def _lea(at: Access) -> None:
    value, at.origins = at.address(1)
    source = at.operands[1]
    if split(value)[0] != FRAME and source.base != "rip":
        doubles = source.base == source.scaled and "*" not in at.one.operands
        _derive(at, counts=not source.scaled or (doubles and not source.number))
    at.write(0, value)


def _arithmetic(at: Access) -> None:
    name, operands, width = at.one.mnemonic, at.operands, at.operands[0].size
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
        steps = name in ("add", "sub", "and") and (literal or isinstance(b, int))
        doubles = (name, b) in (("add", a), ("shl", 1), ("imul", 2))
        _derive(at, counts=steps or doubles)
    if name in ("add", "sub", "and", "or", "xor") and at.one.mnemonic != "not":
        at.state.flags = (value, 0, width), name in ("add", "sub")
    elif at.one.mnemonic != "not":
        at.state.flags = None
    if operands[0].register == "rsp" and split(value)[0] != FRAME:
        # Alignment or alloca: carry on in a part of the frame that nothing else uses.
        value = combine("sub", FRAME, at.one.address << 20, 8)
    at.write(0, value)


def _derive(at: Access, *, counts: bool) -> None:
    """Arithmetic that feeds on its own result is work, unless it only counts or backs off."""
    if at.strict:
        if (at.one.address in at.origins and not counts) or len(at.origins) > _MOST_ORIGINS:
            at.work()
        at.origins |= {at.one.address}


def _publish(at: Access) -> None:
    """A pointer that is lost sight of may reach anyone."""
    for index in range(1, len(at.operands)):
        if (start := in_frame(at.read(index))) is not None:
            at.state.shared |= {start}


def _unknown(at: Access) -> None:
    at.work()
    at.state.flags = None
    implied = implied_by(at.one.mnemonic)
    if implied is None:
        return
    _publish(at)
    if "rdi" in implied and (start := in_frame(at.held("rdi"))) is not None:
        at.state.overwrite(start)
    for index, operand in enumerate(at.operands[: 2 if at.one.mnemonic[0] == "x" else 1]):
        if operand.register:
            at.state.forget(operand.register)
        elif operand.memory:
            at.write(index, at.fresh())
    for register in implied:
        at.state.forget(register)

"""What x86-64 instructions do to a State, and which of them are real work."""

from __future__ import annotations

import re

from padbpy.agent.calls.x86_flow import implied_by
from padbpy.agent.polling import terms
from padbpy.agent.polling.state import NOWHERE, State
from padbpy.agent.polling.terms import ABOVE, ANY, BELOW, EQUAL, GREATER, LESS, Comparison, Term
from padbpy.agent.polling.x86_access import Access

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
        at.write(0, terms.extend(at.read(1), operands[1].size, width))
    elif name == "cdqe":
        state.put("rax", terms.extend(terms.narrow(at.held("rax"), 4), 4, 8), at.origins)
    elif name in ("cdq", "cqo"):
        state.forget("rdx")
    elif name == "lea":
        _lea(at)
    elif name == "cmp":
        a, b, of_a, of_b = at.read_both(0, 1)
        if min(of_a, default=0) < 0 and min(of_b, default=0) < 0:
            at.work()  # it compares an array's elements with each other
        state.flags = (a, terms.narrow(b, width), width), False
    elif name == "test":
        state.flags = (terms.combine("and", at.read(0), at.read(1), width), 0, width), False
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


def _truth(at: Access, name: str) -> terms.Value:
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
        at.state.put((*terms.split(at.move_stack(-8)), 8), value, at.origins)
        return
    if at.one.mnemonic == "leave":
        at.state.put("rsp", at.held("rbp"))
    at.origins = NOWHERE
    value = at.held((*terms.split(at.held("rsp")), 8))
    if at.operands:
        at.write(0, value)
    else:
        at.state.put("rbp", value, at.origins)
    at.move_stack(8)


def _lea(at: Access) -> None:
    value, at.origins = at.address(1)
    source = at.operands[1]
    if terms.split(value)[0] != terms.FRAME and source.base != "rip":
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
        name, b = "add" if name == "adc" else "sub", terms.combine("add", b, _truth(at, "b"), width)
    value = terms.combine(name, a, b, width)
    if a == b and name in ("xor", "sub"):
        at.origins = NOWHERE
    elif value != a and terms.split(value)[0] != terms.FRAME:
        steps = name in ("add", "sub", "and") and (literal or isinstance(b, int))
        doubles = (name, b) in (("add", a), ("shl", 1), ("imul", 2))
        _derive(at, counts=steps or doubles)
    if name in ("add", "sub", "and", "or", "xor") and at.one.mnemonic != "not":
        at.state.flags = (value, 0, width), name in ("add", "sub")
    elif at.one.mnemonic != "not":
        at.state.flags = None
    if operands[0].register == "rsp" and terms.split(value)[0] != terms.FRAME:
        # Alignment or alloca: carry on in a part of the frame that nothing else uses.
        value = terms.combine("sub", terms.FRAME, at.one.address << 20, 8)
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
        if (start := terms.in_frame(at.read(index))) is not None:
            at.state.shared |= {start}


def _unknown(at: Access) -> None:
    at.work()
    at.state.flags = None
    implied = implied_by(at.one.mnemonic)
    if implied is None:
        return
    _publish(at)
    if "rdi" in implied and (start := terms.in_frame(at.held("rdi"))) is not None:
        at.state.overwrite(start)
    for index, operand in enumerate(at.operands[: 2 if at.one.mnemonic[0] == "x" else 1]):
        if operand.register:
            at.state.forget(operand.register)
        elif operand.memory:
            at.write(index, at.fresh())
    for register in implied:
        at.state.forget(register)

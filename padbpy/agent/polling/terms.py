"""Values that are known only by how they were made. Equal terms are equal values."""

from __future__ import annotations

import operator
from typing import Any, Callable, NamedTuple, Union


class Term(NamedTuple):
    op: str
    width: int  # in bytes; any above these are zero
    parts: tuple[Any, ...]


Value = Union[int, Term]
Comparison = tuple[Value, Value, int]  # at a width
FRAME = Term("symbol", 8, ("frame",))

# How two numbers can compare, as bits: equal, or each pairing of signed and unsigned order.
EQUAL, LESS, GREATER, BELOW, ABOVE, ANY = 0b1, 0b00110, 0b11000, 0b01010, 0b10100, 0b11111
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "imul": operator.mul,
    "shl": lambda a, b: a << (b & 63),
    "shr": lambda a, b: a >> (b & 63),
}
_DEEPEST = 8


def signed(number: int, width: int) -> int:
    half = 1 << (8 * width - 1)
    return (number + half) % (2 * half) - half


def narrow(value: Value, width: int) -> Value:
    if isinstance(value, int):
        return value & ((1 << 8 * width) - 1)
    if value.width <= width:
        return value
    if value.op in ("low", "extend", "merge") and width <= value.parts[1]:
        return narrow(value.parts[0], width)
    if value.op in ("and", "or", "xor"):
        return combine(value.op, narrow(value.parts[0], width), value.parts[1], width)
    return Term("low", width, (value, width))


def extend(value: Value, width: int, to: int) -> Value:
    if isinstance(value, int):
        return narrow(signed(value, width), to)
    return value if value.width < width else Term("extend", to, (value, width))


def combine(op: str, a: Value, b: Value, width: int) -> Value:
    a, b = narrow(a, width), narrow(b, width)
    if isinstance(a, int) and isinstance(b, int) and op in _FOLDS:
        return narrow(_FOLDS[op](a, b), width)
    if isinstance(a, int) and op in ("add", "and", "or", "xor", "imul"):
        a, b = b, a
    if (a == b and op in ("sub", "xor")) or (b == 0 and op in ("and", "imul")):
        return 0
    if (a == b and op in ("and", "or")) or (b == 0 and op in _FOLDS) or (b, op) == (1, "imul"):
        return a
    if op in ("add", "sub") and isinstance(a, Term) and isinstance(b, int):
        base, offset = a.parts if (a.op, a.width) == ("offset", width) else (a, 0)
        offset = signed(_FOLDS[op](offset, b), width)
        return Term("offset", width, (base, offset)) if offset else base
    if op == "shl" and isinstance(b, int):
        return combine("imul", a, 1 << (b & 63), width)
    if op == "add" and hash(b) < hash(a):  # an address may be summed in either order
        a, b = b, a
    return Term(op, width, (a, b))


def split(address: Value) -> tuple[Value, int]:
    """A base, and a constant offset from it."""
    if isinstance(address, int):
        return 0, address
    return (address.parts[0], address.parts[1]) if address.op == "offset" else (address, 0)


def in_frame(value: Value) -> int | None:
    """The offset of the object on the stack that a pointer was derived from."""
    base, offset = split(value)
    if base == FRAME:
        return offset
    if isinstance(base, Term) and base.op == "add":
        for part in base.parts:
            if (start := in_frame(part)) is not None:
                return start + offset
    return None


def is_deep(value: object, room: int = _DEEPEST) -> bool:
    if not isinstance(value, Term):
        return False
    return room == 0 or any(is_deep(part, room - 1) for part in value.parts)


def mentions(value: object, maker: object) -> bool:
    if not isinstance(value, Term):
        return False
    if value.op == "symbol":
        return bool(value.parts[0] == maker)
    return any(mentions(part, maker) for part in value.parts)


def order(a: int, b: int, width: int) -> int:
    if a == b:
        return EQUAL
    return (LESS if signed(a, width) < signed(b, width) else GREATER) & (BELOW if a < b else ABOVE)


def mirrored(orders: int) -> int:
    """The same orders, with the two numbers exchanged."""
    return orders & EQUAL | sum(1 << (5 - bit) for bit in range(1, 5) if orders >> bit & 1)

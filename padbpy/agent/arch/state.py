"""Abstract values, registers and memory at one point of a thread's code."""

from __future__ import annotations

import operator
from collections import defaultdict
from copy import copy
from itertools import product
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


Place = Union[str, tuple[Value, int, int]]  # a register, or memory's base, offset and size
Origins = frozenset[int]  # the arithmetic instructions that a value has passed through
NOWHERE: Origins = frozenset()
POLLED = -1  # the origin of a failed poll's output; that of an array's element is lower still


class State:
    def __init__(self) -> None:
        self.values: dict[Place, Value] = {"rsp": FRAME}
        self.origins: dict[Place, Origins] = {}
        self.facts: dict[Comparison, int] = {}  # the orders that are still possible
        self.flags: tuple[Comparison, bool] | None = None  # True if only zero and sign are of it
        self.pushed: frozenset[int] = frozenset()  # slots that belong to no variable
        self.shared: frozenset[int] = frozenset()  # objects that another thread may know of

    def fork(self) -> State:
        other = copy(self)
        other.values, other.origins = dict(self.values), dict(self.origins)
        other.facts = dict(self.facts)
        return other

    def put(self, place: Place, value: Value, origins: Origins = NOWHERE) -> None:
        if isinstance(place, tuple):
            base, start, size = place
            for old in self.memory():
                if old[0] == base and start - old[2] < old[1] < start + size:
                    self.forget(old)
        self.forget(place)
        self.values[place] = value
        if origins:
            self.origins[place] = origins

    def forget(self, place: Place) -> None:
        self.values.pop(place, None)
        self.origins.pop(place, None)

    def memory(self) -> list[tuple[Value, int, int]]:
        return [place for place in self.values if isinstance(place, tuple)]

    def reaches(self, start: int, offset: int) -> bool:
        """Nothing gives an object's size, so it may extend to the top of its frame."""
        return start <= offset and not any(start <= slot <= offset for slot in self.pushed)

    def is_private(self, base: Value, offset: int) -> bool:
        return base == FRAME and not any(self.reaches(start, offset) for start in self.shared)

    def overwrite(self, start: int) -> None:
        for place in self.memory():
            if place[0] == FRAME and self.reaches(start, place[1]):
                self.forget(place)

    def orders(self, a: Value, b: Value, width: int) -> int:
        if isinstance(a, int) and isinstance(b, int):
            return order(a, b, width)
        if a == b:
            return EQUAL
        if b == 0 and isinstance(a, Term) and a.op == "holds":
            wanted, *comparison = a.parts
            inner = self.orders(*comparison)
            true = order(1, 0, width) if inner & wanted else 0
            return true | (EQUAL if inner & ~wanted else 0)
        known = self.facts.get((a, b, width), ANY)
        return known & mirrored(self.facts.get((b, a, width), ANY))

    def assume(self, comparison: Comparison, wanted: int) -> bool:
        """False if it cannot be so."""
        a, b, width = comparison
        possible = self.orders(a, b, width)
        if possible & wanted in (0, possible):
            return bool(possible & wanted)
        if b == 0 and isinstance(a, Term) and a.op == "holds":
            return self.assume(a.parts[1:], ANY & ~a.parts[0] if wanted & EQUAL else a.parts[0])
        self.facts[comparison] = possible & wanted
        if possible & wanted == EQUAL and isinstance(b, int):
            self.values = {place: b if v == a else v for place, v in self.values.items()}
        return True

    def joined(self, other: State, point: object) -> State:
        """What holds in both. Where they differ, the value is a symbol of this point's."""
        both = State()
        both.values = {}
        names: dict[tuple[Value, Value], Value] = {}
        for place, mine in self.values.items():
            if (theirs := other.values.get(place)) is None:
                continue
            if isinstance(place, tuple) and mentions(place[0], point):
                continue
            if (mine, theirs) not in names:
                same = mine == theirs and not mentions(mine, point)
                width = max(_width(mine), _width(theirs))
                names[mine, theirs] = mine if same else Term("symbol", width, (point, place))
            both.values[place] = names[mine, theirs]
        for place in self.origins.keys() | other.origins.keys():
            origins = self.origins.get(place, NOWHERE) | other.origins.get(place, NOWHERE)
            both.origins[place] = origins
        both.pushed, both.shared = self.pushed & other.pushed, self.shared | other.shared
        if self.flags and self.flags == other.flags:
            stale = any(mentions(value, point) for value in self.flags[0])
            both.flags = None if stale else self.flags
        for side in (0, 1):
            both._keep_facts((self, other), side, names, point)
        return both

    def _keep_facts(
        self,
        states: tuple[State, State],
        side: int,
        names: dict[tuple[Value, Value], Value],
        point: object,
    ) -> None:
        renamed = defaultdict(list)
        for pair, name in names.items():
            if name != pair[side] or mentions(name, point):
                renamed[pair[side]].append((*pair, name))

        def forms(value: Value) -> list[tuple[Value, Value, Value]]:
            itself = [] if mentions(value, point) else [(value, value, value)]
            return itself + ([] if isinstance(value, int) and side == 0 else renamed[value])

        for a, b, width in states[side].facts:
            for one, two in product(forms(a), forms(b)):
                orders = states[0].orders(one[0], two[0], width)
                orders |= states[1].orders(one[1], two[1], width)
                if orders != ANY and orders != self.orders(one[2], two[2], width):
                    self.facts[one[2], two[2], width] = orders

    def same_as(self, other: State) -> bool:
        return vars(self) == vars(other)


def _width(value: Value) -> int:
    return value.width if isinstance(value, Term) else 1 if value < 256 else 8 if value >> 32 else 4

"""Symbolic values, registers and memory, and the interpreter that runs code on them.

Only the search for polling loops uses this.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import product
from typing import Any, Callable, NamedTuple, Protocol, Union

from padbpy.agent.arch.interface import Code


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


def _signed(number: int, width: int) -> int:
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
        return narrow(_signed(value, width), to)
    return value if value.width < width else Term("extend", to, (value, width))


def combine(op: str, a: Value, b: Value, width: int) -> Value:
    a, b = narrow(a, width), narrow(b, width)
    if isinstance(a, int) and isinstance(b, int) and op in _FOLDS:
        return narrow(_FOLDS[op](a, b), width)
    if isinstance(a, int) and op in ("add", "and", "or", "xor", "imul"):
        a, b = b, a
    if (trivial := _by_identity(op, a, b)) is not None:
        return trivial
    if op in ("add", "sub") and isinstance(a, Term) and isinstance(b, int):
        base, offset = a.parts if (a.op, a.width) == ("offset", width) else (a, 0)
        offset = _signed(_FOLDS[op](offset, b), width)
        return Term("offset", width, (base, offset)) if offset else base
    if op == "shl" and isinstance(b, int):
        return combine("imul", a, 1 << (b & 63), width)
    if op == "add" and hash(b) < hash(a):  # an address may be summed in either order
        a, b = b, a
    return Term(op, width, (a, b))


def _by_identity(op: str, a: Value, b: Value) -> Value | None:
    if (a == b and op in ("sub", "xor")) or (b == 0 and op in ("and", "imul")):
        return 0
    if (a == b and op in ("and", "or")) or (b == 0 and op in _FOLDS) or (b, op) == (1, "imul"):
        return a
    return None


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


def _mentions(value: object, maker: object) -> bool:
    if not isinstance(value, Term):
        return False
    if value.op == "symbol":
        return bool(value.parts[0] == maker)
    return any(_mentions(part, maker) for part in value.parts)


def _order(a: int, b: int, width: int) -> int:
    if a == b:
        return EQUAL
    return (LESS if _signed(a, width) < _signed(b, width) else GREATER) & (
        BELOW if a < b else ABOVE
    )


def _mirrored(orders: int) -> int:
    """The same orders, with the two numbers exchanged."""
    return orders & EQUAL | sum(1 << (5 - bit) for bit in range(1, 5) if orders >> bit & 1)


Place = Union[str, tuple[Value, int, int]]  # a register, or memory's base, offset and size
Origins = frozenset[int]  # the arithmetic instructions that a value has passed through
NOWHERE: Origins = frozenset()
POLLED = -1  # the origin of a failed poll's output; that of an array's element is lower still


class State:
    """What is known at one point of a thread's code."""

    def __init__(self) -> None:
        self.values: dict[Place, Value] = {}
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
            return _order(a, b, width)
        if a == b:
            return EQUAL
        if b == 0 and isinstance(a, Term) and a.op == "holds":
            wanted, *comparison = a.parts
            inner = self.orders(*comparison)
            true = _order(1, 0, width) if inner & wanted else 0
            return true | (EQUAL if inner & ~wanted else 0)
        known = self.facts.get((a, b, width), ANY)
        return known & _mirrored(self.facts.get((b, a, width), ANY))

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
        names: dict[tuple[Value, Value], Value] = {}
        for place, mine in self.values.items():
            if (theirs := other.values.get(place)) is None:
                continue
            if isinstance(place, tuple) and _mentions(place[0], point):
                continue
            if (mine, theirs) not in names:
                same = mine == theirs and not _mentions(mine, point)
                width = max(_width(mine), _width(theirs))
                names[mine, theirs] = mine if same else Term("symbol", width, (point, place))
            both.values[place] = names[mine, theirs]
        for place in self.origins.keys() | other.origins.keys():
            origins = self.origins.get(place, NOWHERE) | other.origins.get(place, NOWHERE)
            both.origins[place] = origins
        both.pushed, both.shared = self.pushed & other.pushed, self.shared | other.shared
        if self.flags and self.flags == other.flags:
            stale = any(_mentions(value, point) for value in self.flags[0])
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
            if name != pair[side] or _mentions(name, point):
                renamed[pair[side]].append((*pair, name))

        def spellings(value: Value) -> list[tuple[Value, Value, Value]]:
            itself = [] if _mentions(value, point) else [(value, value, value)]
            return itself + ([] if isinstance(value, int) and side == 0 else renamed[value])

        for a, b, width in states[side].facts:
            for left, right in product(spellings(a), spellings(b)):
                orders = states[0].orders(left[0], right[0], width)
                orders |= states[1].orders(left[1], right[1], width)
                if orders != ANY and orders != self.orders(left[2], right[2], width):
                    self.facts[left[2], right[2], width] = orders

    def same_as(self, other: State) -> bool:
        return vars(self) == vars(other)


def _width(value: Value) -> int:
    return value.width if isinstance(value, Term) else 1 if value < 256 else 8 if value >> 32 else 4


class Busy(Exception):
    """The loop works, can end by itself, or cannot be followed."""


class Instruction(Protocol):
    @property
    def address(self) -> int: ...
    @property
    def end(self) -> int: ...
    @property
    def kind(self) -> str:
        """One of `graph.Kind`."""

    @property
    def target(self) -> int | None:
        """Where a direct call or jump goes."""

    @property
    def slot(self) -> int | None:
        """The fixed place that a call or jump through a pointer reads it from."""


class Block(Protocol):
    @property
    def instructions(self) -> Sequence[Instruction]: ...
    @property
    def successors(self) -> list[int]: ...
    @property
    def indirect(self) -> bool:
        """Whether it ends in a jump through a pointer."""


class Execution(Protocol):
    """One instruction, acting on a State."""

    def run(self) -> None:
        """Any instruction but a call or a return."""

    def enter(self) -> None:
        """Call a function that will be followed."""

    def leave(self) -> None:
        """Return from a function that was followed."""

    def lend_pointers(self, *, shared: bool) -> None:
        """Let a callee write through all that it is given, and if `shared` hand it to a thread."""

    def step_over(self, failure: Mapping[int, int] | None) -> None:
        """Call a function that is not followed. A poll that fails gives its outputs, by index."""


class Interpreter(Protocol):
    def blocks(self, code: Code, start: int) -> Mapping[int, Block]:
        """A function's blocks by address. Empty if it cannot be followed."""

    def entry_state(self) -> State: ...

    def execution(
        self, state: State, instruction: Any, point: object, *, strict: bool
    ) -> Execution:
        """`point` tells new symbols apart. If `strict`, whatever is real work raises Busy."""

    def branches(self, block: Any, state: State) -> Iterator[tuple[int, State]]:
        """Each successor that can follow one of its own blocks, and what holds there."""

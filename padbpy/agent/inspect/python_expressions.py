"""An expression's value in a Python rank, from its memory alone. No code runs in the process."""

from __future__ import annotations

import ast
import contextlib
import operator
import os
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Callable, NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.gdb.environment import environment_of, variables_in
from padbpy.agent.gdb.lookup import NoValue, absent, passed_over
from padbpy.agent.inspect.compiled_expressions import Found
from padbpy.agent.inspect.python_access import (
    Access,
    Array,
    Items,
    Remote,
    Text,
    Value,
    invalid,
    unknown,
)
from padbpy.agent.stacks.cpython_frames import Frames, LiveFrame
from padbpy.model.stack import Frame
from padbpy.privacy.patterns import grade_of
from padbpy.protocol.expressions import BadExpression, script
from padbpy.protocol.source import Outcome
from padbpy.runtimes.packages import origin, script_indexes

# An object's memory is used again as soon as it is freed, so a busy loop can fool a few readings.
_AGREEING = 12
_LEAST_TRIES = 4
_MOST_BITS, _LONGEST_PATH = 4096, 4096
_IS_FUNCTION = 1  # CO_OPTIMIZED
_TAG_BITS = 3  # of a reference on the interpreter's stack
_CHANGING = Outcome("unknown", reason="it changes faster than it can be read from a running Python")
# The `operator` module's name for each that is not its node's name in lower case.
_OPERATORS = {
    **{"Mult": "mul", "Div": "truediv", "MatMult": "matmul", "USub": "neg", "UAdd": "pos"},
    **{"BitAnd": "and_", "BitOr": "or_", "BitXor": "xor", "NotEq": "ne", "LtE": "le", "GtE": "ge"},
}


def evaluate(target: Target, expression: str, seconds: float) -> Found:
    """Nothing is locked, so a value counts only if it reads the same many times running.

    One that keeps changing is tried for `seconds`.
    """
    try:
        scope, tree = script(expression)
        python = Access(target, variables_in(target.memory().read, environment_of(target)))
    except BadExpression as error:
        return Found(Outcome("invalid", reason=f"in Python, {error}"))
    except (Unreadable, ValueError) as error:
        return Found(Outcome("unknown", reason=str(error)))
    names = _Names(python, target.thread_ids(), scope)
    secret = max(re.findall(r"\w+", expression), key=grade_of, default="")
    end, tries = time.monotonic() + seconds, 0
    while tries < _LEAST_TRIES or time.monotonic() < end:
        tries += 1
        with contextlib.suppress(Unreadable, ValueError, IndexError):
            if found := _steadily(python, names, tree, secret):
                return found
    return Found(_CHANGING)


def _steadily(python: Access, names: _Names, tree: ast.expr, secret: str) -> Found | None:
    try:
        homes, note = names.homes(tree)
    except NoValue as failure:
        return Found(failure.outcome)
    frames = list(dict.fromkeys(home.frame for home in homes.values() if home.frame))
    scope = " and ".join(dict.fromkeys(frame.function or "??" for frame in frames)) or None

    def read() -> tuple[Outcome, list[int]]:
        python.trail = trail = list[int]()
        try:
            outcome = Outcome("value", python.text_of(interpreter.value(tree), secret))
        except NoValue as failure:
            outcome = failure.outcome
        python.trail = None
        return outcome, trail

    interpreter = _Interpreter(python, homes)
    read()  # the first also learns the types
    first = read()
    if not (all(read() == first for _ in range(_AGREEING)) and names.still_hold(homes)):
        return None
    return Found(replace(first[0], scope=scope, note=note), frames[0] if frames else None)


class _Home(NamedTuple):
    read: Callable[[], int | None]  # the object, if the name is bound
    frame: Frame | None = None  # of a local
    live: LiveFrame | None = None


class _Names(Frames):
    """Finds names: in the user's functions, then in their modules, then in the user's others."""

    def __init__(self, python: Access, tids: dict[int, int], scope: str | None) -> None:
        super().__init__(python)
        self._tids, self._scope = tids, scope

    def homes(self, tree: ast.expr) -> tuple[dict[str, _Home], str | None]:
        """Those in the first function that has one of the names and sees all, if there is one."""
        called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        names = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called]
        frames = list(self._own_frames())
        for index, (frame, live) in enumerate(frames):
            local = {name: home for name in names if (home := self._local(frame, live, name))}
            if local:
                seen = {name: local.get(name) or self._global(live, name) for name in names}
                if all(seen.values()):
                    inner = product(frames[:index], names)
                    others = ((f.function, n) for (f, one), n in inner if self._local(f, one, n))
                    return {n: home for n, home in seen.items() if home}, passed_over(frame, others)
        homes = {}
        for name in names:
            if not (home := next(filter(None, self._candidates(frames, name)), None)):
                raise NoValue(absent(f"{self._scope}::{name}" if self._scope else name))
            homes[name] = home
        return homes, None

    def still_hold(self, homes: dict[str, _Home]) -> bool:
        """A function that has returned leaves its variables in memory."""
        used = {home.live[-2:] for home in homes.values() if home.live}
        return not used or used <= {live[-2:] for _, live in self._own_frames()}

    def _own_frames(self) -> Iterator[tuple[Frame, LiveFrame]]:
        """Or, if the expression names a function, that one's frames, whoever wrote it."""
        stacks = self.threads(self._tids)
        pairs = [
            (_frame(live), live)
            for tid in sorted(stacks, key=self._order)
            for live in stacks[tid][::-1]
        ]
        if self._scope:
            return (pair for pair in pairs if pair[1].function == self._scope)
        return (pairs[index] for index in script_indexes([frame for frame, _ in pairs]))

    def _order(self, tid: int) -> int:
        return list(self._tids.values()).index(tid)

    def _candidates(
        self, frames: list[tuple[Frame, LiveFrame]], name: str
    ) -> Iterator[_Home | None]:
        python = self._python
        yield from (self._local(frame, live, name) for frame, live in frames)
        yield from (self._global(live, name) for _, live in frames)
        if self._scope:
            yield self._in_module(python.module(self._scope), name)
            return
        yield self._in_module(python.module("__main__"), name)
        yield self._in_other_module(name)
        if module := python.module(name):
            yield _Home(lambda: module)

    def _local(self, frame: Frame, live: LiveFrame, name: str) -> _Home | None:
        """One that has no value yet still hides those further out."""
        python = self._python
        is_function = python.integer(live.code + self._variables.flags) & _IS_FUNCTION
        for index, (other, in_cell) in enumerate(self._names(live.code)):
            if other == name:
                home = _Home(self._reader(live, index, in_cell), frame, live)
                return home if is_function or home.read() else None
        return None

    def _reader(self, live: LiveFrame, index: int, in_cell: bool) -> Callable[[], int]:
        python, slot = self._python, live.address + self._variables.values + 8 * index

        def read() -> int:
            value = python.object(python.word(slot) & ~_TAG_BITS)
            return python.content(value) if value and in_cell else value

        return read

    def _global(self, live: LiveFrame, name: str) -> _Home | None:
        python = self._python
        # f_globals lies just before f_locals, or from 3.11 before f_builtins, which does.
        table = python.object_at(
            live.address + self._variables.namespace - (8 if self._old else 16)
        )
        return _Home(lambda: python.lookup(table, name)) if python.lookup(table, name) else None

    def _in_module(self, module: int | None, name: str) -> _Home | None:
        python = self._python
        if not (module and python.attribute(module, name)):
            return None
        return _Home(lambda: python.attribute(module, name))

    def _in_other_module(self, name: str) -> _Home | None:
        python, found = self._python, {}
        for key, module in python.items(python.modules()):
            path = python.type_name(module) == "module" and python.attribute(module, "__file__")
            frame = Frame(
                None, None, None, None, python.text(path, _LONGEST_PATH) if path else None
            )
            if frame.path and origin(frame) == "local" and (home := self._in_module(module, name)):
                found[home.read()] = python.text(key, _LONGEST_PATH), home
        if len(found) > 1:
            spellings = sorted(f"{module}.{name}" for module, _ in found.values())[:4]
            reason = f"{name} may be {' and '.join(spellings)}"
            raise NoValue(
                Outcome("unknown", reason=reason, remedy=f"name one, such as {spellings[0]}")
            )
        return next((home for _, home in found.values()), None)


def _frame(live: LiveFrame) -> Frame:
    file = os.path.basename(live.path)
    return Frame(live.function, file, live.line or None, None, live.path, language="python")


class _Interpreter(ast.NodeVisitor):
    """Of the nodes that `script` lets through."""

    def __init__(self, python: Access, homes: dict[str, _Home]) -> None:
        self._python, self._homes = python, homes

    def value(self, node: ast.expr) -> Value:
        found: Value = self.visit(node)
        return found

    def generic_visit(self, node: ast.AST) -> None:
        raise invalid("it is more of Python than padbpy evaluates")

    def visit_Constant(self, node: ast.Constant) -> object:
        if not isinstance(node.value, (int, float, str, type(None))):
            self.generic_visit(node)
        return node.value

    def visit_Name(self, node: ast.Name) -> Value:
        if not (found := self._homes[node.id].read()):
            raise unknown(f"{node.id} has not been set yet")
        return Remote(found)

    def visit_Attribute(self, node: ast.Attribute) -> Value:
        return self._python.member(self.value(node.value), node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        return self._python.item(self.value(node.value), self._plain(node.slice))

    def visit_Slice(self, node: ast.Slice) -> Value:
        return slice(*(end and self._plain(end) for end in (node.lower, node.upper, node.step)))

    def visit_Tuple(self, node: ast.Tuple) -> Value:
        return tuple(map(self.value, node.elts))

    def visit_Call(self, node: ast.Call) -> Value:
        if getattr(node.func, "id", None) == "len":
            return self._python.size(self.value(node.args[0]))
        return abs(self._number(node.args[0]))

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        return self.value(node.body if self._is_true(self.value(node.test)) else node.orelse)

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        for operand in node.values[:-1]:
            if self._is_true(value := self.value(operand)) == isinstance(node.op, ast.Or):
                return value
        return self.value(node.values[-1])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return not self._is_true(self.value(node.operand))
        return _apply(node.op, self._number(node.operand))

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        left, right = self._number(node.left), self._number(node.right)
        if isinstance(left, int) and isinstance(right, int):
            bits = {ast.Pow: (left.bit_length() - 1) * right, ast.LShift: right}.get(
                type(node.op), 0
            )
            if max(bits, left.bit_length(), right.bit_length()) > _MOST_BITS:
                raise unknown("the number is too large")
        return _apply(node.op, left, right)

    def visit_Compare(self, node: ast.Compare) -> Value:
        pairs = zip(node.ops, [node.left, *node.comparators], node.comparators)
        return all(
            self._holds(op, self.value(left), self.value(right)) for op, left, right in pairs
        )

    def _holds(self, op: ast.cmpop, left: Value, right: Value) -> bool:
        python = self._python
        if isinstance(op, (ast.In, ast.NotIn)):
            return python.has_key(right, self._comparable(left)) == isinstance(op, ast.In)
        if not isinstance(op, (ast.Is, ast.IsNot)):
            return bool(_apply(op, self._comparable(left), self._comparable(right)))
        if isinstance(left, Remote) and isinstance(right, Remote):
            return (left == right) == isinstance(op, ast.Is)
        one, other = (
            python.plain(v) if python.kind(v) in ("NoneType", "bool") else v for v in (left, right)
        )
        return (one is other) == isinstance(op, ast.Is)

    def _is_true(self, value: Value) -> bool:
        if self._python.kind(value) in ("list", "tuple", "dict", "set", "str", "bytes"):
            return bool(self._python.size(value))
        return bool(self._comparable(value))

    def _plain(self, node: ast.expr) -> Value:
        return self._comparable(self.value(node))

    def _comparable(self, value: Value) -> Value:
        plain = self._python.plain(value)
        if isinstance(plain, tuple):
            return tuple(map(self._comparable, plain))
        if isinstance(plain, (Remote, Array, Items, Text)):
            raise invalid(f"padbpy computes only with plain values, not {self._python.kind(value)}")
        return plain

    def _number(self, node: ast.expr) -> float:
        if not isinstance(plain := self._plain(node), (int, float)):
            raise invalid(f"padbpy does arithmetic only on numbers, not {type(plain).__name__}")
        return plain


def _apply(op: ast.AST, *operands: Value) -> Value:
    name = type(op).__name__
    try:
        result: Value = getattr(operator, _OPERATORS.get(name, name.lower()))(*operands)
    except ZeroDivisionError:
        raise unknown("it divides by zero") from None
    except OverflowError:
        raise unknown("the number is too large") from None
    except (TypeError, ValueError) as error:
        raise invalid(f"Python says: {error}") from None
    return result

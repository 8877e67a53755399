"""The polling loop around a thread's Python frames."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, Callable, NamedTuple

from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.calls import name_in
from padbpy.agent.mpi.polling import Loop
from padbpy.agent.mpi.polling.source import (
    Scope,
    Source,
    Variables,
    names_in,
    self_filter,
    source_of,
    spans,
    within,
)
from padbpy.model.stack import Frame
from padbpy.runtimes import operation
from padbpy.runtimes.mpi import POLLS, UNDEFINED

UNKNOWN: Any = object()
Known = dict[str, Any]  # by variable
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_HARMLESS = {"len", "range", "enumerate", "list", "tuple", "zip", "min", "max", "reversed", "bool"}
_HARMLESS |= {"mpi4py.MPI.Status"}
_VIEWS = ("items", "keys", "values", "copy")
_MOST_STEPS = 5000
_DEEPEST = 3
_MOST_FRAMES = 6


class _Busy(Exception):
    """The loop works, can end by itself, or cannot be followed."""


class _Evaluator:
    """Raises _Busy at anything that may be work."""

    def __init__(self, source: Source, call: Callable[[ast.FunctionDef], Any]) -> None:
        self._source, self._call_helper = source, call
        self.waits = 0  # the polls and sleeps so far
        self.lines: set[int] = set()

    def value(self, node: ast.expr, known: Known) -> Any:
        self.lines.add(node.lineno)
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return known.get(node.id, UNKNOWN)
        if isinstance(node, ast.Call):
            return self._call(node, known)
        if isinstance(node, ast.NamedExpr):
            known[node.target.id] = self.value(node.value, known)
            return known[node.target.id]
        if isinstance(node, ast.BoolOp):
            return self._either(node, known)
        if isinstance(node, (ast.ListComp, ast.GeneratorExp)):
            self._element(node, known)
            return UNKNOWN
        return self._compound(node, known)

    def _compound(self, node: ast.expr, known: Known) -> Any:
        plain = (ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.IfExp)
        if not isinstance(node, (*plain, ast.UnaryOp, ast.BinOp, ast.Compare)):
            raise _Busy
        children = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
        parts = [self.value(child, known) for child in children]
        if isinstance(node, ast.Tuple):
            return tuple(parts)
        if isinstance(node, ast.Attribute):
            return UNDEFINED if self._source.dotted(node) == "mpi4py.MPI.UNDEFINED" else UNKNOWN
        if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Mod):
            numbers = [part for part in parts if isinstance(part, (int, float))]
            if not numbers or isinstance(node.op, (ast.Pow, ast.MatMult)):
                raise _Busy
        return UNKNOWN if any(part is UNKNOWN for part in parts) else _folded(node, parts)

    def _either(self, node: ast.BoolOp, known: Known) -> Any:
        doubt = False
        for part in node.values:
            value = self.value(part, known)
            if doubt and any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(part)):
                raise _Busy
            doubt |= value is UNKNOWN
            if value is not UNKNOWN and bool(value) == isinstance(node.op, ast.Or):
                break
        return UNKNOWN if doubt else value

    def _element(self, node: ast.ListComp | ast.GeneratorExp, known: Known) -> Any:
        """Each element of a comprehension, which must poll."""
        if not self._source.poll_in(node):
            raise _Busy
        for loop in node.generators:
            for part in (loop.iter, *loop.ifs):
                self.value(part, {})
        value = self.value(node.elt, {})
        return UNKNOWN if any(loop.ifs for loop in node.generators) else value

    def _call(self, node: ast.Call, known: Known) -> Any:
        name, first = self._source.dotted(node.func), node.args[0] if node.args else None
        if name in ("all", "any") and isinstance(first, (ast.ListComp, ast.GeneratorExp)):
            value = self._element(first, known)
            return UNKNOWN if value is UNKNOWN else bool(value)
        method = node.func if isinstance(node.func, ast.Attribute) else None
        parts = [*node.args, *(keyword.value for keyword in node.keywords)]
        values = [self.value(part, known) for part in parts + ([method.value] if method else [])]
        if poll := self._source.poll(node):
            self.waits += 1
            return poll[1]
        if self._source.is_sleep(node):
            self.waits += 1
            return None
        if helper := self._source.helper(node):
            return self._call_helper(helper)
        if name == "len" and values and isinstance(values[0], tuple):
            return len(values[0])
        if _is_harmless(name, node):
            return UNKNOWN
        raise _Busy


def _is_harmless(name: str, call: ast.Call) -> bool:
    count = len(call.args) + len(call.keywords)
    if isinstance(call.func, ast.Attribute) and call.func.attr in _VIEWS and not count:
        return True
    scans = name in ("min", "max") and count == 1
    return name in _HARMLESS and not scans


def _folded(node: ast.expr, parts: list[Any]) -> Any:
    try:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.Not, ast.USub)):
            return not parts[0] if isinstance(node.op, ast.Not) else -parts[0]
        if isinstance(node, ast.Subscript):
            return parts[0][parts[1]]
        if isinstance(node, ast.Compare) and len(parts) == 2:
            test = node.ops[0]
            if isinstance(test, (ast.Is, ast.IsNot)):
                single = any(part is None or isinstance(part, bool) for part in parts)
                return (parts[0] is parts[1]) == isinstance(test, ast.Is) if single else UNKNOWN
            if not any(isinstance(part, tuple) for part in parts):
                return _COMPARISONS[type(test)](*parts)
    except (TypeError, LookupError):
        pass
    return UNKNOWN


def _only_counts(source: Source, target: ast.expr, value: ast.expr) -> bool:
    """Whether an assignment is a count, a back-off or a step to the next peer, if arithmetic."""
    sums = [node for node in ast.walk(value) if isinstance(node, ast.BinOp)]
    sums = [node for node in sums if not isinstance(node.op, ast.Mod)]
    if not sums:
        return True
    (operation, *others), name = sums, ast.unparse(target)
    sides = {
        ast.unparse(operation.left): operation.right,
        ast.unparse(operation.right): operation.left,
    }
    step = getattr(sides.get(name), "value", None)
    if others or not isinstance(step, (int, float)) or not source.is_number(target):
        return False
    counts = isinstance(operation.op, (ast.Add, ast.Sub)) and isinstance(step, int)
    return counts or (isinstance(operation.op, ast.Mult) and 1 < step <= 2)


class _Path(NamedTuple):
    known: frozenset[tuple[str, Any]] = frozenset()  # variables' values
    facts: frozenset[tuple[str, frozenset[str], bool]] = frozenset()  # text, variables, truth
    waited: bool = False  # it has polled or slept
    end: str = ""  # "Break", "Continue" or "Return"
    result: Any = None


class _LoopTest:
    """Whether one loop is idle, by running it with every poll failing."""

    def __init__(self, source: Source, scope: Scope, loop: ast.While) -> None:
        self._source, self._loop = source, loop
        self._scopes = [Variables(source, scope, loop)]
        self._evaluator = _Evaluator(source, self._call)
        self._budget = _MOST_STEPS

    def is_idle(self, lines: set[int]) -> bool:
        """`lines` are where the thread was caught."""
        try:
            ends = self._repeat(self._loop, _Path())
        except _Busy:
            return False
        return not any(path.waited for path in ends) and lines <= self._evaluator.lines

    def _value(self, node: ast.expr, path: _Path) -> tuple[Any, _Path]:
        self._budget -= 1
        if self._budget < 0:
            raise _Busy
        known, waits = dict(path.known), self._evaluator.waits
        value = self._evaluator.value(node, known)
        for inner in ast.walk(node):
            if isinstance(inner, ast.NamedExpr):
                path = self._assign(inner.target, known.get(inner.target.id, UNKNOWN), path)
        return value, path._replace(waited=path.waited or self._evaluator.waits > waits)

    def _test(self, node: ast.expr, path: _Path) -> Iterator[tuple[bool, _Path]]:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield from ((not truth, after) for truth, after in self._test(node.operand, path))
        elif isinstance(node, ast.BoolOp):
            first, *rest = node.values
            for truth, after in self._test(first, path):
                if truth == isinstance(node.op, ast.Or) or not rest:
                    yield truth, after
                else:
                    yield from self._test(ast.BoolOp(node.op, rest), after)
        else:
            value, path = self._value(node, path)
            if value is UNKNOWN:
                yield from self._guess(node, path, steady=self._scopes[-1].is_steady(node))
            else:
                yield bool(value), path

    def _guess(self, node: ast.expr, path: _Path, *, steady: bool) -> Iterator[tuple[bool, _Path]]:
        text, names = ast.dump(node), names_in(node)
        for truth in (True, False):
            if not steady:
                yield truth, path
            elif (text, names, not truth) not in path.facts:
                yield truth, path._replace(facts=path.facts | {(text, names, truth)})

    def _assign(self, target: ast.expr, value: Any, path: _Path) -> _Path:
        if isinstance(target, (ast.Tuple, ast.List)):
            fits = isinstance(value, tuple) and len(value) == len(target.elts)
            for index, part in enumerate(target.elts):
                path = self._assign(part, value[index] if fits else UNKNOWN, path)
            return path
        if isinstance(target, ast.Attribute):
            return path
        if not isinstance(target, ast.Name):
            if value is not False:  # as in `done[i] = requests[i].Test()`
                raise _Busy
            return path._replace(
                facts=frozenset(f for f in path.facts if not f[1] & names_in(target))
            )
        known = {pair for pair in path.known if pair[0] != target.id}
        if value is not UNKNOWN and self._scopes[-1].is_own(target.id):
            known.add((target.id, value))
        facts = frozenset(fact for fact in path.facts if target.id not in fact[1])
        return path._replace(known=frozenset(known), facts=facts)

    def _block(self, body: list[ast.stmt], path: _Path) -> set[_Path]:
        paths = {path}
        for node in body:
            paths = {new for old in paths for new in ([old] if old.end else self._run(node, old))}
        return paths

    def _run(self, node: ast.stmt, path: _Path) -> set[_Path]:
        self._evaluator.lines.add(node.lineno)
        if isinstance(node, (ast.Pass, ast.Global, ast.Nonlocal)):
            return {path}
        if isinstance(node, (ast.Break, ast.Continue)):
            return {path._replace(end=type(node).__name__)}
        if isinstance(node, ast.Return):
            value, path = self._value(node.value, path) if node.value else (None, path)
            return {path._replace(end="Return", result=value)}
        if isinstance(node, ast.Expr):
            return {self._value(node.value, path)[1]}
        if isinstance(node, ast.If):
            ways = [(node.body if t else node.orelse, p) for t, p in self._test(node.test, path)]
            return {end for body, after in ways for end in self._block(body, after)}
        if isinstance(node, (ast.While, ast.For)):
            return self._repeat(node, path)
        if isinstance(node, ast.AugAssign):
            return {self._augment(node, path)}
        if isinstance(node, ast.Assign) and _only_counts(self._source, node.targets[0], node.value):
            return {self._assign_all(node, path)}
        raise _Busy

    def _augment(self, node: ast.AugAssign, path: _Path) -> _Path:
        value, path = self._value(node.value, path)
        if value in (0, ()) and isinstance(node.op, (ast.Add, ast.Sub, ast.BitOr)):
            return path
        if value is False and isinstance(node.op, ast.BitAnd):
            return self._assign(node.target, False, path)
        if _only_counts(self._source, node.target, ast.BinOp(node.target, node.op, node.value)):
            return self._assign(node.target, UNKNOWN, path)
        raise _Busy

    def _assign_all(self, node: ast.Assign, path: _Path) -> _Path:
        value, path = self._value(node.value, path)
        if (condition := self_filter(node)) and self._value(condition, path)[0] is True:
            return path
        for target in node.targets:
            path = self._assign(target, value, path)
        return path

    def _repeat(self, loop: ast.While | ast.For, path: _Path) -> set[_Path]:
        ends: set[_Path] = set()
        seen, pending = set(), [(path, True)]
        while pending:
            if (turn := pending.pop()) in seen:
                continue
            seen.add(turn)
            for goes, path in self._turn(loop, *turn):
                if not goes:
                    ends |= self._block(loop.orelse, path) if loop is not self._loop else {path}
                    continue
                if not self._source.poll_in(loop):
                    raise _Busy
                for after in self._block(loop.body, path):
                    if after.end in ("", "Continue"):
                        pending.append((after._replace(end=""), False))
                    else:
                        ends.add(after._replace(end="") if after.end == "Break" else after)
        return ends

    def _turn(
        self, loop: ast.While | ast.For, path: _Path, first: bool
    ) -> list[tuple[bool, _Path]]:
        if isinstance(loop, ast.While):
            return list(self._test(loop.test, path))
        ways = [(True, path), (False, path)]
        if first:
            value, path = self._value(loop.iter, path)
            steady = all(map(self._scopes[-1].is_own, names_in(loop.iter)))
            # Whether it has elements is another fact than whether it is true.
            guesses = self._guess(ast.Starred(loop.iter, ast.Load()), path, steady=steady)
            ways = [(False, path)] if value == () else list(guesses)
        return [(go, self._assign(loop.target, UNKNOWN, p) if go else p) for go, p in ways]

    def _call(self, helper: ast.FunctionDef) -> Any:
        if len(self._scopes) > _DEEPEST:
            raise _Busy
        self._scopes.append(Variables(self._source, helper, helper))
        results = {path.result for path in self._block(helper.body, _Path())}
        self._scopes.pop()
        return results.pop() if len(results) == 1 else UNKNOWN


def find(target: Target, frames: Sequence[Frame]) -> Loop | None:
    python = [frame for frame in frames if frame.language == "python"][:_MOST_FRAMES]
    call = name_in(frames[: frames.index(python[0])])
    # A call of Python code in another file counts as work.
    for depth, (path, same) in enumerate(groupby(python, lambda frame: frame.path)):
        source = source_of(target, path) if path else None
        loop = source and _around(source, tuple((f.function, f.line or 0) for f in same))
        if loop:
            polls = call in POLLS
            # Reading an attribute, as in `world.size`, can be a call too.
            idle = (
                loop.idle and depth == 0 and (polls or not call or operation(call).kind == "local")
            )
            return Loop(call if call and polls else loop.poll, idle)
    return None


@lru_cache(maxsize=1024)
def _around(source: Source, places: tuple[tuple[str | None, int], ...]) -> Loop | None:
    """The smallest loop that is idle, or else the smallest that polls."""
    smallest, lines = None, set()
    for function, line in places:
        lines.add(line)
        if (scope := source.scope_at(function, line)) is None:
            continue
        loops = [n for n in within(scope) if isinstance(n, (ast.While, ast.For)) and spans(n, line)]
        for loop in reversed(loops):
            if poll := source.poll_in(loop):
                if isinstance(loop, ast.While) and _LoopTest(source, scope, loop).is_idle(lines):
                    return Loop(poll, idle=True)
                smallest = smallest or Loop(poll, idle=False)
    return smallest

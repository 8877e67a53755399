"""Running a Python loop in the abstract, to see what it does if every poll fails."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from padbpy.agent.polling.polls import Busy
from padbpy.agent.polling.python_scope import Variables, keeps_all, names_in
from padbpy.agent.polling.python_values import UNKNOWN, Evaluator, only_counts
from padbpy.agent.polling.source import Scope, Source

_MOST_STEPS = 5000
_DEEPEST = 3


class Path(NamedTuple):
    known: frozenset[tuple[str, Any]] = frozenset()  # variables' values
    facts: frozenset[tuple[str, frozenset[str], bool]] = frozenset()  # text, variables, truth
    waited: bool = False  # it has polled or slept
    end: str = ""  # "Break", "Continue" or "Return"
    result: Any = None


class Trial:
    def __init__(self, source: Source, scope: Scope, loop: ast.While) -> None:
        self._source, self._loop = source, loop
        self._scopes = [Variables(source, scope, loop)]
        self._evaluator = Evaluator(source, self._call)
        self._budget = _MOST_STEPS

    def is_idle(self, lines: set[int]) -> bool:
        """`lines` are where the thread was caught."""
        try:
            ends = self._repeat(self._loop, Path())
        except Busy:
            return False
        return not any(path.waited for path in ends) and lines <= self._evaluator.lines

    def _value(self, node: ast.expr, path: Path) -> tuple[Any, Path]:
        self._budget -= 1
        if self._budget < 0:
            raise Busy
        known, waits = dict(path.known), self._evaluator.waits
        value = self._evaluator.value(node, known)
        for one in ast.walk(node):
            if isinstance(one, ast.NamedExpr):
                path = self._assign(one.target, known.get(one.target.id, UNKNOWN), path)
        return value, path._replace(waited=path.waited or self._evaluator.waits > waits)

    def _test(self, node: ast.expr, path: Path) -> Iterator[tuple[bool, Path]]:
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

    def _guess(self, node: ast.expr, path: Path, *, steady: bool) -> Iterator[tuple[bool, Path]]:
        text, names = ast.dump(node), names_in(node)
        for truth in (True, False):
            if not steady:
                yield truth, path
            elif (text, names, not truth) not in path.facts:
                yield truth, path._replace(facts=path.facts | {(text, names, truth)})

    def _assign(self, target: ast.expr, value: Any, path: Path) -> Path:
        if isinstance(target, (ast.Tuple, ast.List)):
            fits = isinstance(value, tuple) and len(value) == len(target.elts)
            for index, part in enumerate(target.elts):
                path = self._assign(part, value[index] if fits else UNKNOWN, path)
            return path
        if isinstance(target, ast.Attribute):
            return path
        if not isinstance(target, ast.Name):
            if value is not False:  # as in `done[i] = requests[i].Test()`
                raise Busy
            return path._replace(
                facts=frozenset(f for f in path.facts if not f[1] & names_in(target))
            )
        known = {pair for pair in path.known if pair[0] != target.id}
        if value is not UNKNOWN and self._scopes[-1].is_own(target.id):
            known.add((target.id, value))
        facts = frozenset(fact for fact in path.facts if target.id not in fact[1])
        return path._replace(known=frozenset(known), facts=facts)

    def _block(self, body: list[ast.stmt], path: Path) -> set[Path]:
        paths = {path}
        for node in body:
            paths = {new for old in paths for new in ([old] if old.end else self._run(node, old))}
        return paths

    def _run(self, node: ast.stmt, path: Path) -> set[Path]:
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
            value, path = self._value(node.value, path)
            if value in (0, ()) and isinstance(node.op, (ast.Add, ast.Sub, ast.BitOr)):
                return {path}
            if value is False and isinstance(node.op, ast.BitAnd):
                return {self._assign(node.target, False, path)}
            if only_counts(self._source, node.target, ast.BinOp(node.target, node.op, node.value)):
                return {self._assign(node.target, UNKNOWN, path)}
        if isinstance(node, ast.Assign) and only_counts(self._source, node.targets[0], node.value):
            value, path = self._value(node.value, path)
            if (kept := keeps_all(node)) and self._value(kept, path)[0] is True:
                return {path}
            for target in node.targets:
                path = self._assign(target, value, path)
            return {path}
        raise Busy

    def _repeat(self, loop: ast.While | ast.For, path: Path) -> set[Path]:
        ends: set[Path] = set()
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
                    raise Busy
                for after in self._block(loop.body, path):
                    if after.end in ("", "Continue"):
                        pending.append((after._replace(end=""), False))
                    else:
                        ends.add(after._replace(end="") if after.end == "Break" else after)
        return ends

    def _turn(self, loop: ast.While | ast.For, path: Path, first: bool) -> list[tuple[bool, Path]]:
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
            raise Busy
        self._scopes.append(Variables(self._source, helper, helper))
        results = {path.result for path in self._block(helper.body, Path())}
        self._scopes.pop()
        return results.pop() if len(results) == 1 else UNKNOWN

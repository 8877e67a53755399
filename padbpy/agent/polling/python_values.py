"""Python's expressions, evaluated in the abstract while every poll fails."""

from __future__ import annotations

import ast
import operator
from typing import Any, Callable

from padbpy.agent.polling.polls import UNDEFINED, Busy
from padbpy.agent.polling.source import Source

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


class Evaluator:
    """Raises Busy at anything that may be work."""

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
        plain = (ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.IfExp)
        if not isinstance(node, (*plain, ast.UnaryOp, ast.BinOp, ast.Compare)):
            raise Busy
        children = (one for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr))
        parts = [self.value(child, known) for child in children]
        if isinstance(node, ast.Tuple):
            return tuple(parts)
        if isinstance(node, ast.Attribute):
            return UNDEFINED if self._source.dotted(node) == "mpi4py.MPI.UNDEFINED" else UNKNOWN
        if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Mod):
            numbers = [part for part in parts if isinstance(part, (int, float))]
            if not numbers or isinstance(node.op, (ast.Pow, ast.MatMult)):
                raise Busy
        return UNKNOWN if any(part is UNKNOWN for part in parts) else _folded(node, parts)

    def _either(self, node: ast.BoolOp, known: Known) -> Any:
        doubt = False
        for part in node.values:
            value = self.value(part, known)
            if doubt and any(isinstance(one, ast.NamedExpr) for one in ast.walk(part)):
                raise Busy
            doubt |= value is UNKNOWN
            if value is not UNKNOWN and bool(value) == isinstance(node.op, ast.Or):
                break
        return UNKNOWN if doubt else value

    def _element(self, node: ast.ListComp | ast.GeneratorExp, known: Known) -> Any:
        """Each element of a comprehension, which must poll."""
        if not self._source.poll_in(node):
            raise Busy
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
        parts = [*node.args, *(one.value for one in node.keywords)]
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
        scans = name in ("min", "max") and len(values) == 1
        if (name in _HARMLESS and not scans) or (method and method.attr in _VIEWS and not parts):
            return UNKNOWN
        raise Busy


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


def only_counts(source: Source, target: ast.expr, value: ast.expr) -> bool:
    """Whether an assignment is a count, a back-off or a step to the next peer, if arithmetic."""
    sums = [one for one in ast.walk(value) if isinstance(one, ast.BinOp)]
    sums = [one for one in sums if not isinstance(one.op, ast.Mod)]
    if not sums:
        return True
    (one, *others), name = sums, ast.unparse(target)
    sides = {ast.unparse(one.left): one.right, ast.unparse(one.right): one.left}
    step = getattr(sides.get(name), "value", None)
    if others or not isinstance(step, (int, float)) or not source.is_number(target):
        return False
    counts = isinstance(one.op, (ast.Add, ast.Sub)) and isinstance(step, int)
    return counts or (isinstance(one.op, ast.Mult) and 1 < step <= 2)

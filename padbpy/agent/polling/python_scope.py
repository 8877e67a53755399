"""Which of a Python scope's variables nothing but its own code can change."""

from __future__ import annotations

import ast

from padbpy.agent.polling.source import Scope, Source, within

_CHANGES = ("remove", "pop", "popleft", "discard", "append", "add", "extend", "clear")
_PURE = (ast.Name, ast.Constant, ast.Compare, ast.cmpop, ast.expr_context, ast.Call)


class Variables:
    def __init__(self, source: Source, scope: Scope, loop: ast.AST) -> None:
        nodes = list(within(scope))
        own = {node.arg for node in nodes if isinstance(node, ast.arg)} | _assigned(nodes)
        self._own = own - source.rebound
        inside = list(within(loop))
        self._changed = _assigned(inside) | _mutated(inside)
        self._mutated_elsewhere = _mutated(list(set(ast.walk(scope)) - set(nodes)))

    def is_own(self, name: str) -> bool:
        return name in self._own and name not in self._mutated_elsewhere

    def is_steady(self, test: ast.expr) -> bool:
        """Whether a test keeps its outcome until the loop itself changes one of its variables.

        An object that the loop never changes is presumably there for someone else to change.
        """
        for node in ast.walk(test):
            if not isinstance(node, _PURE):
                return False
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") != "len":
                return False
        names = names_in(test)
        return all(map(self.is_own, names)) and bool(names & self._changed)


def names_in(node: ast.expr) -> frozenset[str]:
    """The variables, without the functions that are called."""
    called = {one.func for one in ast.walk(node) if isinstance(one, ast.Call)}
    return frozenset(n.id for n in ast.walk(node) if isinstance(n, ast.Name) and n not in called)


def keeps_all(node: ast.Assign) -> ast.expr | None:
    """For `xs = [x for x in xs if condition]`, the condition."""
    value = node.value
    if not (isinstance(value, ast.ListComp) and len(value.generators) == len(node.targets) == 1):
        return None
    loop = value.generators[0]
    pairs = ((loop.iter, node.targets[0]), (loop.target, value.elt))
    same = all(ast.unparse(one) == ast.unparse(other) for one, other in pairs)
    return loop.ifs[0] if same and len(loop.ifs) == 1 else None


def _assigned(nodes: list[ast.AST]) -> set[str]:
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _mutated(nodes: list[ast.AST]) -> set[str]:
    methods = [n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in _CHANGES]
    items = [n for n in nodes if isinstance(n, ast.Subscript) and not isinstance(n.ctx, ast.Load)]
    return {one.id for one in methods + [item.value for item in items] if isinstance(one, ast.Name)}

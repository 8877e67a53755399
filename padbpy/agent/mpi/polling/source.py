"""A Python process's source files, and the names in them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Union

from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.scripts import read_script, tree_of
from padbpy.runtimes.mpi import MPI4PY

_DEEPEST = 3
_POLL = re.compile(rf"\.[\s\\]*({'|'.join(MPI4PY)})\b".encode())  # parsing a library is slow
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_SLEEPS = ("time.sleep", "os.sched_yield")
_CHANGES = ("remove", "pop", "popleft", "discard", "append", "add", "extend", "clear")
_PURE = (ast.Name, ast.Constant, ast.Compare, ast.cmpop, ast.expr_context, ast.Call)

Scope = Union[ast.Module, ast.FunctionDef]


class Source:
    """A parsed file, and what its names stand for."""

    def __init__(self, text: bytes, tree: ast.Module) -> None:
        self.tree = tree
        self._uses_mpi4py = b"mpi4py" in text or b"import MPI" in text
        self._imports: dict[str, str] = {}
        self._functions: dict[str, list[ast.FunctionDef]] = {}
        self.rebound: set[str] = set()  # from another scope, as by a handler or a thread
        self._assigned: set[str] = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                self._imports.update(
                    {alias.asname or alias.name: alias.name for alias in node.names}
                )
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    self._imports[alias.asname or alias.name] = f"{node.module}.{alias.name}"
            elif isinstance(node, ast.FunctionDef):
                self._functions.setdefault(node.name, []).append(node)
            elif isinstance(node, (ast.Global, ast.Nonlocal)):
                self.rebound.update(node.names)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._assigned.add(node.id)
            elif isinstance(node, ast.arg):
                self._assigned.add(node.arg)

    def is_number(self, variable: ast.expr) -> bool:
        """Whether the file starts a variable from a literal. Any other may be a whole array."""
        name = ast.unparse(variable)
        values = [value for target, value in self._bindings if target == name]
        literals = [getattr(value, "value", None) for value in values]
        made = [self.dotted(value.func) for value in values if isinstance(value, ast.Call)]
        return any(type(n) in (int, float) for n in literals) and set(made) <= {"min", "max"}

    @cached_property
    def _bindings(self) -> list[tuple[str, ast.expr]]:
        pairs: list[tuple[ast.AST, ast.expr]] = []
        for node in ast.walk(self.tree):
            if isinstance(node, ast.arguments):
                pairs += zip(reversed(node.args), reversed(node.defaults))
            elif isinstance(node, ast.AnnAssign) and node.value:
                pairs.append((node.target, node.value))
            elif isinstance(node, ast.Assign):
                for target in node.targets:
                    if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                        pairs += zip(target.elts, node.value.elts)
                    pairs.append((target, node.value))
        return [(getattr(node, "arg", "") or ast.unparse(node), value) for node, value in pairs]

    def scope_at(self, name: str | None, line: int) -> Scope | None:
        if name == "<module>":
            return self.tree
        named = self._functions.get((name or "").rpartition(".")[2], [])
        return next((function for function in reversed(named) if spans(function, line)), None)

    def dotted(self, node: ast.expr) -> str:
        """A name as its module knows it."""
        if isinstance(node, ast.Attribute):
            return f"{self.dotted(node.value)}.{node.attr}"
        if not isinstance(node, ast.Name):
            return "?"
        if node.id in self._assigned or node.id in self._functions:
            return "?"
        return self._imports.get(node.id, node.id)

    def is_sleep(self, call: ast.Call) -> bool:
        return self.dotted(call.func) in _SLEEPS

    def poll(self, call: ast.Call) -> tuple[str, object] | None:
        """Its standard name, and what it returns on failure."""
        name = call.func.attr if isinstance(call.func, ast.Attribute) else ""
        common = name in ("test", "Test", "get_status")
        if name in self._functions or (common and not self._uses_mpi4py):
            return None
        return MPI4PY.get(name)

    def helper(self, call: ast.Call) -> ast.FunctionDef | None:
        """The function of this file that is called, if there is no doubt which."""
        called, name = call.func, ""
        if isinstance(called, ast.Name) and called.id not in {*self._assigned, *self._imports}:
            name = called.id
        elif isinstance(called, ast.Attribute) and getattr(called.value, "id", "") == "self":
            name = called.attr
        found = self._functions.get(name, [])
        return found[0] if len(found) == 1 and not found[0].decorator_list else None

    def _alias_of_poll(self, call: ast.Call) -> tuple[str, object] | None:
        """The poll that a variable is made from, as in `probe = locked(comm.iprobe)`."""
        name = getattr(call.func, "id", None)
        values = (value for target, value in self._bindings if target == name)
        parts = (part for value in values for part in ast.walk(value))
        methods = (part.attr for part in parts if isinstance(part, ast.Attribute))
        return next(filter(None, map(MPI4PY.get, methods)), None) if self._uses_mpi4py else None

    def poll_in(self, node: ast.AST) -> str | None:
        level, seen = [node], set()
        for _ in range(_DEEPEST + 1):
            calls = [call for part in level for call in within(part) if isinstance(call, ast.Call)]
            for call in calls:
                if poll := self.poll(call) or self._alias_of_poll(call):
                    return poll[0]
            helpers = dict.fromkeys(filter(None, map(self.helper, calls)))
            level = [helper for helper in helpers if helper not in seen]
            seen.update(level)
        return None


def within(node: ast.AST) -> Iterator[ast.AST]:
    """All that is below a node and in the same scope, outer nodes first."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _SCOPES):
            yield child
            yield from within(child)


def spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def source_of(target: Target, path: str) -> Source | None:
    """None unless the file is as it was when the process started, and may hold a poll."""
    text = read_script(target, path)
    return _parsed(text) if text and _POLL.search(text) else None


@lru_cache(maxsize=16)
def _parsed(text: bytes) -> Source | None:
    return Source(text, tree) if (tree := tree_of(text)) else None


class Variables:
    """Which of a scope's variables are its own, and which a loop changes."""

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
    called = {call.func for call in ast.walk(node) if isinstance(call, ast.Call)}
    return frozenset(n.id for n in ast.walk(node) if isinstance(n, ast.Name) and n not in called)


def self_filter(node: ast.Assign) -> ast.expr | None:
    """For `xs = [x for x in xs if condition]`, the condition."""
    value = node.value
    if not (isinstance(value, ast.ListComp) and len(value.generators) == len(node.targets) == 1):
        return None
    loop = value.generators[0]
    pairs = ((loop.iter, node.targets[0]), (loop.target, value.elt))
    same = all(ast.unparse(left) == ast.unparse(right) for left, right in pairs)
    return loop.ifs[0] if same and len(loop.ifs) == 1 else None


def _assigned(nodes: list[ast.AST]) -> set[str]:
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _mutated(nodes: list[ast.AST]) -> set[str]:
    methods = [n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in _CHANGES]
    items = [n for n in nodes if isinstance(n, ast.Subscript) and not isinstance(n.ctx, ast.Load)]
    return {n.id for n in methods + [item.value for item in items] if isinstance(n, ast.Name)}

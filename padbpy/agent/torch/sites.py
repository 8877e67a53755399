"""The user's line that issued an operation, and what their source has around it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.scripts import read_script, tree_of
from padbpy.agent.torch.source import called, holds
from padbpy.model.histories import Site
from padbpy.model.stack import Frame
from padbpy.runtimes.packages import is_glue, origin, own_index, shown_file
from padbpy.runtimes.torch import BACKWARD

_LONGEST_CONDITION = 80
_ASKS_RANK = re.compile(r"(?i)(?<![a-z])rank(?![a-z])|is_(local_)?(main|master)|_zero\b")
_ASKS_IF_DISTRIBUTED = re.compile(r"(!=|>) -1$|>= 0$|is not None$")
_NO_ERRORS = ("KeyboardInterrupt", "StopIteration")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class _Around(NamedTuple):
    """Within one function, the innermost first."""

    loops: list[int]
    conditions: list[str]
    handlers: list[int]


class Sites:
    """For one rank. Source that has changed since the rank began is not believed."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._sources: dict[str, bytes | None] = {}

    def of(self, frames: Sequence[Frame]) -> Site | None:
        """`frames` are innermost first."""
        frames = [frame for frame in frames if frame.language]
        index = own_index(frames)
        if index is None or not (
            (file := shown_file(frames[index], frames)) and frames[index].line
        ):
            return None
        site = Site(file, frames[index].line or 0, _through(frames[:index]))
        loops, conditions, handlers = [], [], []
        for frame in (frame for frame in frames[index:] if origin(frame) == origin(frames[index])):
            if not (around := self._around(frame)):
                return site
            loops += [f"{shown_file(frame, frames)}:{line}" for line in around.loops]
            conditions += around.conditions
            handlers += [f"{shown_file(frame, frames)}:{line}" for line in around.handlers]
        condition, handler = next(iter(conditions), None), next(iter(handlers), None)
        return replace(site, loops=tuple(loops), condition=condition, handler=handler)

    def _around(self, frame: Frame) -> _Around | None:
        path = frame.path or ""
        if path not in self._sources:
            self._sources[path] = read_script(self._target, path)
        source = self._sources[path]
        return _around(source, frame.line) if source and frame.line else None


def _through(library: Sequence[Frame]) -> str | None:
    """A backward pass is named however deep in a trainer it lies."""
    paths = (frame.path or "" for frame in library if frame.function == BACKWARD)
    if any(path.endswith("torch/autograd/__init__.py") for path in paths):
        return BACKWARD
    return next((frame.function for frame in reversed(library) if not is_glue(frame)), None)


@lru_cache(maxsize=1024)
def _around(source: bytes, line: int) -> _Around | None:
    if not (tree := tree_of(source)):
        return None
    found = _Around([], [], [])
    for node in reversed(list(_enclosing(tree, line))):
        if isinstance(node, _SCOPES):
            break
        if isinstance(node, (ast.For, ast.While)):
            found.loops.append(node.lineno)
        elif isinstance(node, ast.If):
            found.conditions.extend(_rank_condition(node, line))
        else:
            found.handlers.extend(_swallowers(node, line))
    return found


def _enclosing(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """The outermost first."""
    for child in ast.iter_child_nodes(node):
        if holds([child], line) or not hasattr(child, "lineno"):
            yield child
            yield from _enclosing(child, line)


def _rank_condition(node: ast.If, line: int) -> Iterator[str]:
    """Not if the other branch makes the same call."""
    test = ast.unparse(node.test)
    if not _ASKS_RANK.search(test) or _ASKS_IF_DISTRIBUTED.search(test):
        return
    branches = (
        (node.body, node.orelse, f"if {test}"),
        (node.orelse, node.body, f"if not ({test})"),
    )
    for own, other, text in branches:
        calls = (pair for statement in own for pair in called(statement))
        outermost = next((name for call, name in calls if holds([call], line)), None)
        others = {name for statement in other for _, name in called(statement)}
        if holds(own, line) and outermost not in others and len(test) <= _LONGEST_CONDITION:
            yield text


def _swallowers(node: ast.AST, line: int) -> Iterator[int]:
    """The lines at which an error from `line` is caught, with no raise or exit to end them."""
    if isinstance(node, ast.With) and holds(node.body, line):
        managers = (ast.unparse(item.context_expr) for item in node.items)
        yield from (node.lineno for text in managers if re.match(r"(\w+\.)?suppress\(", text))
    elif isinstance(node, ast.Try) and holds(node.body, line):
        for handler in node.handlers:
            ends = re.match(r"raise\b|[\w.]*(exit|abort)\(", ast.unparse(handler.body[-1]))
            if not (ends or (handler.type and ast.unparse(handler.type) in _NO_ERRORS)):
                yield handler.lineno

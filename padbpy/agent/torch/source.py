"""The user's Python source, and whether a thread's part of it could call torch.distributed."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.scripts import read_script, tree_of
from padbpy.model.stack import Frame
from padbpy.runtimes.packages import is_well_known, origin

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# The functions that issue an operation, or answer one that waits.
_ISSUES = re.compile(
    r"i?(send|recv)(_object_list)?|\w*(barrier|broadcast|reduce|gather|scatter|all_to_all)\w*"
    r"|batch_isend_irecv|\w+_(sub)?groups?|backward|forward|state_dict|full_tensor|(async_)?save"
    r"|set|add|abort|_?exit|kill"
)
_COMMUNICATES = re.compile(r"distributed|checkpoint|/(deepspeed|megatron|horovod|torchft)/")
# The modules that a thread may call freely, besides the well-known libraries.
_PLAIN = re.compile(
    r"(time|datetime|os|sys|io|gc|json|math|random|re|logging|pathlib|shutil|socket|subprocess"
    r"|queue|collections|itertools|resource|traceback|faulthandler|urllib|http|requests|psutil"
    r"|pynvml)(\.|$)"
)


def holds(nodes: Sequence[ast.AST], line: int) -> bool:
    return any(getattr(n, "lineno", 0) <= line <= getattr(n, "end_lineno", 0) for n in nodes)


def called(node: ast.AST) -> Iterator[tuple[ast.Call, str]]:
    """Each call within a node, with the last part of its function's name."""
    calls = (one for one in ast.walk(node) if isinstance(one, ast.Call))
    return ((one, getattr(one.func, "attr", None) or getattr(one.func, "id", "")) for one in calls)


def may_issue(target: Target, frames: Sequence[Frame], main: Sequence[Frame]) -> bool:
    """False for a thread that only logs, measures or fetches, as far as its source shows."""
    python = [frame for frame in frames if frame.language and origin(frame) != "system"]
    script = [frame for frame in python if origin(frame) == "local"]
    # A timer's thread has yet to be given its code, and a library that calls back may do anything.
    if not python or (script and python[-1] not in script):
        return True
    if any(_COMMUNICATES.search(frame.path or "") for frame in python if frame not in script):
        return True
    if not script:  # a library's, unless the program itself is an installed package
        return not any(frame.language and origin(frame) == "local" for frame in main)
    sources = ((read_script(target, frame.path or ""), frame) for frame in script)
    return any(not source or _may_issue(source, frame.line or 0) for source, frame in sources)


@lru_cache(maxsize=256)
def _may_issue(source: bytes, line: int) -> bool:
    """From the function at a line, and all in the same file that it may call."""
    nodes = list(ast.walk(tree)) if (tree := tree_of(source)) else []
    functions = [node for node in nodes if isinstance(node, _FUNCTIONS)]
    imported = dict(pair for node in nodes for pair in _imports(node))
    reached = [function for function in functions if holds([function], line)][-1:]
    for function in reached:
        for call, name in called(function):
            own = [other for other in functions if other.name == name]
            if not own and _is_suspect(call, name, imported):
                return True
            reached += [other for other in own if other not in reached]
    return not reached


def _imports(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that a statement binds, with the module that it is or comes from."""
    if isinstance(node, ast.Import):
        yield from ((one.asname or one.name.partition(".")[0], one.name) for one in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((one.asname or one.name, node.module or "") for one in node.names)


def _is_suspect(call: ast.Call, name: str, imported: dict[str, str]) -> bool:
    """Code in another file of the user's, or in a variable, may do anything."""
    start = ast.unparse(call.func).partition(".")[0]
    if start in imported:
        module = imported[start]
        plain = _PLAIN.match(module) or is_well_known(module)
        return not plain or "distributed" in module or bool(_ISSUES.fullmatch(name))
    if isinstance(call.func, ast.Attribute):
        # A socket's send and recv are given bytes or a size, and torch's are reached by a module.
        return name not in ("send", "recv") and bool(_ISSUES.fullmatch(name))
    return not hasattr(builtins, name)

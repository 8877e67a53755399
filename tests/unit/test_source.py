"""Rules for the source that no linter checks."""

import ast
import configparser

from tests.support import ROOT

FILES = [*ROOT.glob("padbpy/**/*.py"), *ROOT.glob("plugins/**/*.py")]
TREES = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in FILES}


def within(tree, kinds):
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def swallows_silently(handler):
    """It neither raises, logs, nor passes the error on."""
    logs = any(keyword.arg == "exc_info" for keyword in within(handler, ast.keyword))
    passes_on = any(name.id == handler.name for name in within(handler, ast.Name))
    return not (logs or passes_on or within(handler, ast.Raise))


def test_no_exception_is_swallowed_silently():
    broad = ("Exception", "BaseException")
    silent = [
        f"{path}:{handler.lineno}"
        for path, tree in TREES.items()
        for handler in within(tree, ast.ExceptHandler)
        if getattr(handler.type, "id", None) in broad and swallows_silently(handler)
    ]
    silent += [str(path) for path in FILES if "suppress(Exception" in path.read_text()]
    assert not silent


def test_few_imports_are_inside_functions():
    inside = {
        (path, statement.lineno)
        for path, tree in TREES.items()
        for function in within(tree, ast.FunctionDef)
        for statement in within(function, (ast.Import, ast.ImportFrom))
    }
    assert len(inside) < 50, "an import goes inside a function only where that buys start-up time"


def test_every_package_is_installed():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    packages = {".".join(path.parent.parts) for path in TREES}
    listed = config["options"]["packages"].replace("padbpy_plugins", "plugins").split()
    assert packages == set(listed)


def test_dataclasses_are_compiled_on_first_use():
    eager = [
        str(path)
        for path, tree in TREES.items()
        for statement in within(tree, ast.ImportFrom)
        if statement.module == "dataclasses" and "dataclass" in (n.name for n in statement.names)
    ]
    assert eager == ["padbpy/lazy.py"], "import dataclass from padbpy.lazy"
    assert not [path for path in FILES if "def __post_init__" in path.read_text()]

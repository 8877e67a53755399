"""A library's private parts may change in any release, so using one needs a bound in setup.cfg."""

import ast
import configparser
import importlib
import re

from tests.support import ROOT
from tests.unit.test_source import TREES, within

# Each use, with its library. The standard library cannot be bounded, so it may have no row.
PRIVATE = {"_kex_info": "paramiko"}
DOCUMENTED = {"_exit", "_replace", "_asdict", "_fields", "_make", "_field_defaults"}


def is_private(name):
    return name.startswith("_") and not name.endswith("_") and name not in DOCUMENTED


def is_foreign(module):
    return not module.startswith("padbpy")


def own_names(nodes):
    """What the source itself defines."""
    for node in nodes:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr if getattr(node.value, "id", None) == "self" else ""


def named(node):
    """The attributes and modules that a node reaches for."""
    if isinstance(node, ast.Attribute):
        return [node.attr]
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level and is_foreign(node.module):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    if isinstance(node, ast.Call) and re.search(r"attr$|import_module$", ast.unparse(node.func)):
        return [word.value for word in node.args[:2] if isinstance(getattr(word, "value", 0), str)]
    return []


def inherited(path, tree):
    """The private names that a file's classes share with their bases from libraries."""
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.bases]
    module = ".".join(path.with_suffix("").parts).replace("plugins", "padbpy_plugins", 1)
    for node in classes:
        names = {method.name for method in node.body if isinstance(method, ast.FunctionDef)}
        names |= {attribute.attr for attribute in within(node, ast.Attribute)}
        if names := set(filter(is_private, names)):
            bases = getattr(importlib.import_module(module), node.name).__mro__
            foreign = [base for base in bases if is_foreign(base.__module__)]
            yield from (name for name in names if any(name in vars(base) for base in foreign))


def private_parts():
    nodes = [node for tree in TREES.values() for node in ast.walk(tree)]
    used = {name for node in nodes for name in named(node)} - set(own_names(nodes))
    private = {name for name in used if any(map(is_private, name.split(".")))}
    return private.union(*(inherited(path, tree) for path, tree in TREES.items()))


def test_private_parts_are_those_of_bounded_libraries():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    bounded = re.findall(r"^(\w+)[^;\n]*<", config["options"]["install_requires"], re.MULTILINE)
    assert private_parts() == PRIVATE.keys()
    assert set(PRIVATE.values()) <= set(bounded)

"""The entry points of installed packages, which `importlib.metadata` takes 25 ms to give."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from functools import reduce
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any


def declared(group: str) -> dict[str, str]:
    """Each name's `module:attribute`."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    if finders == [PathFinder] and not any(map(_is_bundle, sys.path)):
        return {name: value for text in _in_folders() for name, value in _section(text, group)}
    from importlib import metadata

    found: Any = metadata.entry_points()
    points = found.select(group=group) if hasattr(found, "select") else found.get(group, ())
    return {point.name: point.value for point in points}


def load(value: str) -> Any:
    module, _, attribute = value.partition("[")[0].partition(":")
    return reduce(getattr, re.findall(r"\w+", attribute), import_module(module.strip()))


def _is_bundle(entry: str) -> bool:
    return os.path.isfile(entry) or str(entry).endswith(".egg")


def _in_folders() -> Iterator[str]:
    """Each package's entry_points.txt. Of several with one name, the first on the path counts."""
    packages: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder or "."):
                stem, _, suffix = entry.lower().rpartition(".")
                if suffix in ("dist-info", "egg-info"):
                    name = re.sub(r"[_.]+", "_", stem.partition("-")[0])
                    packages.setdefault(name, os.path.join(folder, entry, "entry_points.txt"))
    for path in packages.values():
        with contextlib.suppress(OSError), open(path, "rb") as file:
            yield file.read().decode(errors="replace")


def _section(text: str, group: str) -> Iterator[tuple[str, str]]:
    inside = False
    for line in map(str.strip, text.splitlines()):
        name, equals, value = line.partition("=")
        if line.startswith("["):
            inside = line == f"[{group}]"
        elif inside and equals and not line.startswith("#"):
            yield name.strip(), value.strip()

"""The agent's code as a zip archive, for a node that cannot see the installation."""

from __future__ import annotations

import binascii
import io
import os
import re
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import padbpy

_PACKAGE = os.path.dirname(os.path.abspath(padbpy.__file__))
_IMPORT = r"^ *(?:(?:from|import) padbpy\.(\w+)|from padbpy import (\([^)]*|.*))"


@cache
def archive() -> bytes:
    """In base64, with a newline."""
    spec = find_spec("pygdbmi")  # the one dependency that is small
    assert spec and spec.origin
    gdbmi = Path(spec.origin).parent
    files = {path: Path("padbpy", path.relative_to(_PACKAGE)) for path in _agent_files()}
    files.update({path: path.relative_to(gdbmi.parent) for path in _files_of(gdbmi)})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for path, name in files.items():
            zipped.write(path, name)
    return binascii.b2a_base64(buffer.getvalue())


def _agent_files() -> Iterator[Path]:
    """The agent's package, and each of padbpy's packages or modules that it comes to import."""
    names = ["__init__", "agent"]
    for name in names:  # which grows
        for path in _files_of(Path(_PACKAGE, name)):
            yield path
            for imported in re.findall(_IMPORT, path.read_text("utf-8"), re.MULTILINE):
                names += sorted(set(re.findall(r"\w+", "".join(imported))) - set(names))


def _files_of(module: Path) -> list[Path]:
    """The code and data of a package or a module, given its path with no suffix."""
    paths = sorted(module.rglob("*")) if module.is_dir() else [module.with_suffix(".py")]
    return [path for path in paths if path.suffix in (".py", ".json") and path.is_file()]

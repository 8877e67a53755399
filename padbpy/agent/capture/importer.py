"""Imports for root's agent, which becomes a user who may be unable to read the installation.

A child stays root and hands over the code of any module on `sys.path`, standard ones included. It
is told nothing but a module's name, and runs none of what it finds.
"""

from __future__ import annotations

import contextlib
import importlib
import logging
import marshal
import os
import socket
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import CodeType, ModuleType
from typing import Any, NamedTuple, NoReturn

from padbpy.agent import installation
from padbpy.agent.linux import children

_LONGEST_NAME = 1024


def keep_installation_readable() -> None:
    """Call this while still root. Anything may then be imported at any time."""
    # Native libraries find their parts by path, and data files are no modules, so read both now.
    for module in installation.LIBRARIES:
        with contextlib.suppress(ImportError, OSError):
            importlib.import_module(module)
    for folder, _, names in os.walk(installation.FOLDER):
        for name in names:
            if not (name.endswith(".py") or folder.endswith("__pycache__")):
                installation.read_data(os.path.join(folder, name))
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _RootImporter())


class _Module(NamedTuple):
    path: str | None  # None for a namespace package
    folders: list[str] | None  # a package's
    content: CodeType | bytes | None  # bytes for an extension module


class _RootImporter:
    """A finder and loader that asks the child."""

    def __init__(self) -> None:
        self._child, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        pid = os.fork()
        if pid == 0:
            self._child.close()
            _serve(theirs)
        children.adopt(pid)
        theirs.close()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        found = self._ask(name)
        if found is None:
            return None
        if isinstance(found.content, bytes):
            return _extension(name, found.path or "", found.content)
        loader: Any = self if found.content else None
        spec = ModuleSpec(name, loader, origin=found.path, loader_state=found.content)
        spec.has_location, spec.submodule_search_locations = bool(found.path), found.folders
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        exec(module.__spec__.loader_state, vars(module))

    def _ask(self, name: str) -> _Module | None:
        # Each answer has a pipe of its own, so threads and forked children may ask at once.
        reading, writing = os.pipe()
        with open(reading, "rb") as answers:
            try:
                with open(writing, "wb"):
                    socket.send_fds(self._child, [name.encode()], [writing])
                answer = marshal.load(answers)
            except (OSError, EOFError):
                logging.getLogger(__name__).debug("asking root for %s", name, exc_info=True)
                return None  # the usual finder comes next
        return _Module(*answer) if answer else None


def _extension(name: str, path: str, content: bytes) -> ModuleSpec:
    if not os.access(path, os.R_OK):
        copy = os.memfd_create(name)  # left open: the dynamic linker knows a library by its path
        os.write(copy, content)
        path = f"/proc/self/fd/{copy}"
    return ModuleSpec(name, ExtensionFileLoader(name, path), origin=path)


def _serve(requests: socket.socket) -> NoReturn:
    try:
        os.closerange(0, 3)
        while pipes := (request := socket.recv_fds(requests, _LONGEST_NAME, 1))[1]:
            # Where nothing is written, the agent tries for itself and meets the same error.
            with (
                contextlib.suppress(OSError, ImportError, LookupError, SyntaxError, ValueError),
                open(pipes[0], "wb") as answer,
            ):
                found = _find(request[0].decode())
                marshal.dump(found and tuple(found), answer)
    finally:
        os._exit(0)


def _find(name: str) -> _Module | None:
    parts, folders = name.split("."), None
    for count, part in enumerate(parts, 1):
        if not part.isidentifier() or (count > 1 and not folders):
            return None
        spec: Any = PathFinder.find_spec(".".join(parts[:count]), folders)
        if spec is None:
            return None
        folders = spec.submodule_search_locations and list(spec.submodule_search_locations)
    if isinstance(spec.loader, ExtensionFileLoader):
        return _Module(spec.origin, folders, spec.loader.get_data(spec.origin))
    return _Module(spec.origin, folders, spec.loader and spec.loader.get_code(name))

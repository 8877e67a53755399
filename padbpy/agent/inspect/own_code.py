"""Which of a rank's compiled frames and libraries may hold the user's variables."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from padbpy.agent.capture.images import Module
from padbpy.agent.capture.target import Target
from padbpy.agent.stacks import cpython
from padbpy.model.stack import Frame
from padbpy.runtimes import entry_name, is_programs
from padbpy.runtimes.packages import origin, same_project


def program_frames(
    target: Target, stacks: Sequence[Sequence[Frame]]
) -> Iterator[tuple[int, int, bool]]:
    """The compiled frames that are no well-known library's, in the order of a search.

    Each is given by its thread and its place in that, with whether it is the user's own. A program
    with none of those is an installed one, and all count, unless Python runs them.
    """
    found = [(t, i, stack[i]) for t, stack in enumerate(stacks) for i in _outside_calls(stack)]
    files = {os.path.basename(path) for path in _local_files(target)} if found else set()
    local = [(t, f) for t, _, f in found if origin(f) == "local" and f.library in files]
    home = next((frame for t, frame in reversed(local) if t == local[0][0]), None)
    own = {frame for _, frame in local if home and same_project(frame, home)}
    installed = not (home or cpython.module_of(target))
    return ((thread, index, installed or frame in own) for thread, index, frame in found)


def own_libraries(target: Target) -> Iterator[Module]:
    """Those with debug information that may be the user's, whether or not a thread is in them."""
    for path, address in _local_files(target).items():
        module = target.module_at(address) if path != target.exe else None
        if module and module.image.elf.section(".debug_info"):
            yield module


def _outside_calls(stack: Sequence[Frame]) -> Iterator[int]:
    """Within a call of MPI, only its folder tells a callback from code that MPI uses."""
    entry = max((i for i, frame in enumerate(stack) if entry_name(frame.function)), default=0)
    folders = {os.path.dirname(frame.path) for frame in stack[entry + 1 :] if frame.path}
    for index, frame in enumerate(stack):
        within = index < entry and os.path.dirname(frame.path or "") not in folders
        written = frame.line and not frame.language and is_programs(frame.library)
        if written and not within and origin(frame) in ("local", "installed"):
            yield index


def _local_files(target: Target) -> dict[str, int]:
    """The executable, and the libraries that are neither the system's nor installed with Python.

    Each path comes with an address in the file's code.
    """
    folders: tuple[str, ...] = ("/lib/", "/lib64/")
    if python := cpython.module_of(target):
        path = python.image.path.removeprefix(python.image.root)
        folders += (os.path.join(os.path.dirname(os.path.dirname(path)), "lib/"),)
    files = {}
    for mapping in target.maps.matching(r" r-xp .* /"):
        path, name = mapping.path, os.path.basename(mapping.path)
        local = origin(Frame(None, None, None, name, path)) == "local"
        if is_programs(name) and (path == target.exe or (local and not path.startswith(folders))):
            files[path] = mapping.start
    return files

"""How each library is recognised, and what kind each operation is.

A library is named by its file, without the folder. An operation has its standard name.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from padbpy.model.stack import Frame
from padbpy.runtimes.kinds import Operation, Runtime
from padbpy.runtimes.mpi import MPI
from padbpy.runtimes.torch import TORCH

RUNTIMES = (MPI, TORCH)

_INTERPRETER = r"(lib)?python[\d.]*\w?(\.so[.\d]*)?"
# The C library, language runtimes, transports and process managers. The first kind may add only a
# version or a wheel's hash, since librt_model.so is a program's own.
_SYSTEM = (
    r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gfortran|gomp|i?omp5?|event(_core|_pthreads|_extra)?"
    r"|fabric)(-(\d|[0-9a-f]{8})[\w.-]*)?\.so[.\d]*"
    r"|(ld|lib(pmix?2?|prrte|uc[mpst]|psm2|ibverbs|hwloc|mca))([-_][\w.-]*)?\.so[.\d]*"
    rf"|\[vdso\]|{_INTERPRETER}"
)
_GPU = r"lib(cuda|cudart|nccl|rccl|amdhip64|hsa-runtime64|ze_\w+)[-.].*"
# What else a runtime may run while it waits, such as a sanitizer that intercepts the C library.
_BENEATH = r"lib(numa|uring|[ath]san)[-.]"
_COPYING = r"_*(mem(cpy|move|set)|process_vm_)"
_START_FRAMES = 6  # hold the function that a thread was started in, below those of std::thread
# The signals that libraries catch in every program, by a part of the library's path.
LIBRARY_SIGNALS = {
    f"/{_INTERPRETER}$": "INT",
    r"/libgfortran": "QUIT XCPU",
    r"/libifcore": "QUIT XCPU INT TERM",
    **{path: names for runtime in RUNTIMES for path, names in runtime.signals.items()},
}


@cache
def operation(name: str) -> Operation:
    """What kind of operation a function is. One that no runtime knows is local."""
    if not (runtime := runtime_of(name)):
        return Operation()
    short = re.sub(runtime.prefix, "", name, count=1)
    kinds = (kind for kind, names in runtime.kinds.items() if re.fullmatch(names, short))
    traits = {trait: True for trait, names in runtime.traits.items() if re.fullmatch(names, short)}
    return Operation(next(kinds, "local"), **traits)


@cache
def runtime_of(name: str) -> Runtime | None:
    """Of an operation."""
    return next((runtime for runtime in RUNTIMES if re.match(runtime.prefix, name)), None)


@cache
def entry_name(function: str | None) -> str | None:
    """The standard name of a frame's function, if a program calls a runtime by it."""
    matches = (re.fullmatch(runtime.entry, function or "") for runtime in RUNTIMES)
    return next((match[1] for match in matches if match), None)


@cache
def wait_name(function: str | None) -> str | None:
    """The operation that a thread waits for in a native function, as far as that tells."""
    waits = (pair for runtime in RUNTIMES for pair in runtime.waits.items())
    return next((name for name, start in waits if re.match(start, function or "")), None)


@cache
def hosts_runtime(library: str | None) -> bool:
    """Whether a library has functions that `wait_name` knows."""
    return any(re.match(runtime.hosts, library or "") for runtime in RUNTIMES)


def is_event_loop(frames: Sequence[Frame]) -> bool:
    """Whether a thread polls the sockets that carry a runtime's data, and no others."""
    functions = [frame.function or "" for frame in frames[-_START_FRAMES:]]
    return any(re.match(runtime.event_loop, name) for name in functions for runtime in RUNTIMES)


def is_housekeeping(frames: Sequence[Frame]) -> bool:
    """Whether a library started a Python thread to log, draw or feed, rather than to compute."""
    paths = [frame.path or "" for frame in frames if frame.language]
    own = next((path for path in reversed(paths) if not path.endswith("/threading.py")), "")
    return any(re.search(runtime.housekeeping, own) for runtime in RUNTIMES)


def is_runtimes_thread(frames: Sequence[Frame]) -> bool:
    """Whether a runtime that has no library of its own started a thread, for its own ends."""
    functions = [frame.function or "" for frame in frames[-_START_FRAMES:]]
    started = any(re.match(runtime.threads, name) for name in functions for runtime in RUNTIMES)
    return started and not any(frame.language for frame in frames)


@cache
def is_parallel(library: str | None) -> bool:
    """Whether a library holds a parallel runtime's own code."""
    return any(re.match(f"{r.libraries}|{r.components}", library or "") for r in RUNTIMES)


@cache
def is_transport(library: str | None) -> bool:
    return any(re.match(runtime.transports, library or "") for runtime in RUNTIMES)


def is_binding(library: str | None) -> bool:
    """Whether a library is a runtime's Python module."""
    return any(re.match(runtime.binding, library or "") for runtime in RUNTIMES)


@cache
def is_runtime(library: str | None) -> bool:
    """Whether a library is the system's, a language's or a parallel runtime's."""
    return bool(re.fullmatch(_SYSTEM, library or "")) or is_parallel(library)


@cache
def is_gpu(library: str | None) -> bool:
    return bool(re.fullmatch(_GPU, library or ""))


@cache
def is_programs(library: str | None) -> bool:
    """Whether an executable or library is the program's, as against a runtime's or a driver's."""
    if library is None or is_runtime(library) or is_gpu(library):
        return False
    return not any(re.match(start, library) for start in (_BENEATH, *(r.drivers for r in RUNTIMES)))


@cache
def copies_data(function: str) -> bool:
    """Whether a function of a runtime or of the C library moves or reduces data."""
    return any(re.match(start, function) for start in (_COPYING, *(r.copying for r in RUNTIMES)))


def is_interpreter(library: str | None) -> bool:
    return bool(re.fullmatch(_INTERPRETER, library or ""))


def is_c_library(library: str | None) -> bool:
    return (library or "").startswith(("libc.", "libc-", "libpthread"))


def is_openmp(library: str | None) -> bool:
    return bool(re.match(r"lib(g|i|nv)?omp5?[-.]", library or ""))


def is_own_code(frame: Frame) -> bool:
    """Whether a frame has source, and is the program's rather than a runtime's."""
    return frame.line is not None and not is_runtime(frame.library)

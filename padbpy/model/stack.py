"""Threads and their frames."""

from __future__ import annotations

import re
from dataclasses import dataclass

from padbpy.model.compact import compact
from padbpy.model.queues import MpiCall
from padbpy.model.text import Code, Label, Name

# The C library, language runtimes, and MPI with its transports and process managers. The first
# kind may add only a version or a wheel's hash, since librt_model.so is a program's own.
_RUNTIME = re.compile(
    r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gfortran|gomp|i?omp5?|event(_core|_pthreads|_extra)?"
    r"|fabric)(-(\d|[0-9a-f]{8})[\w.-]*)?\.so[.\d]*"
    r"|(ld|lib(p?mpi|mpich|mpifort|mpicxx|mpichfort|open-pal|open-rte|pmix?2?|prrte|uc[mpst]|psm2"
    r"|ibverbs|hwloc|mca))"
    r"([-_][\w.-]*)?\.so[.\d]*|mca_\w+\.so|\[vdso\]|(lib)?python[\d.]*\w?(\.so[.\d]*)?"
)
_GPU = re.compile(r"lib(cuda|cudart|nccl|rccl|amdhip64|hsa-runtime64|ze_\w+)([-.].*)")


@dataclass(frozen=True)
class Variable:
    name: Label
    type: Label | None
    value: Code | None  # None where it was optimised out or could not be read


@dataclass(frozen=True)
class Frame:
    function: Label | None
    file: Name | None  # without its folder
    line: int | None
    library: Label | None  # the executable or shared library, without its folder
    path: Name | None = None  # the source file as the compiler recorded it
    offset: int | None = None  # the address within `library`, where there is no function name
    inlined: bool = False
    signal: bool = False  # the kernel's frame between a signal handler and the interrupted code
    params: tuple[Variable, ...] | None = None
    locals: tuple[Variable, ...] | None = None
    language: Label | None = None  # "python" for a frame that an interpreter runs


@dataclass(frozen=True)
class Wait:
    """What /proc says that a sleeping thread waits for."""

    syscall: Label | None = None
    channel: Label | None = None  # the kernel function
    file: Name | None = None


@compact
@dataclass(frozen=True)
class Thread:
    tid: int
    frames: tuple[Frame, ...] | None  # innermost first
    state: Label | None = None  # the letter from /proc, before padbpy touched the thread
    wait: Wait | None = None
    incomplete: Label | None = None  # why the outer frames are missing
    mpi_call: MpiCall | None = None


def is_c_library(library: str | None) -> bool:
    return (library or "").startswith(("libc.", "libc-", "libpthread"))


def is_runtime(library: str | None) -> bool:
    return bool(library and _RUNTIME.fullmatch(library))


def is_gpu(library: str | None) -> bool:
    return bool(library and _GPU.fullmatch(library))


def is_own_code(frame: Frame) -> bool:
    """Whether the frame has source, and is the program's rather than a runtime's."""
    return frame.line is not None and not is_runtime(frame.library)

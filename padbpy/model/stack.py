"""Threads and their frames."""

from __future__ import annotations

from padbpy.lazy import dataclass
from padbpy.model.compact import compact
from padbpy.model.queues import MpiCall
from padbpy.model.text import Code, Label, Name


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

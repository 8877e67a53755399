"""What is seen of a thread while its rank is watched: where it is, and how much it runs."""

from __future__ import annotations

import contextlib
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import syscalls
from padbpy.agent.capture.memory import PAGE, Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.examine import Examination
from padbpy.agent.linux import procfs
from padbpy.agent.mpi.calls.entry import called, entries
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import Step, Walk
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes import is_c_library, is_gpu, is_runtime, operation

_COPYING = re.compile(
    r"_*(mem(cpy|move|set)|process_vm_|ompi_op_|opal_convertor_|o(mpi|pal)_datatype_(sndrcv|copy)"
    r"|MPIR_(Typerep|Localcopy))"
)
# What MPI runs while it waits, besides its runtime: drivers, and what intercepts the C library.
_BENEATH_MPI = re.compile(
    r"lib(mlx\d|rdmacm|psm|infinipath|portals|ugni|bxi|tofu|xpmem|hcoll|ocoms|ucc|mxm|open_mpi"
    r"|open-orte|slurm|flux-|sharp_coll|\w+-fi\.|\w+-rdmav\d|cxi"
    r"|(efa|sharp|pals|numa|uring|[ath]san)[-.]).*"
)
_OPENMP_BARRIERS = ("GOMP_barrier", "GOMP_loop_end", "GOMP_sections_end", "__kmpc_barrier")
_MOST_FRAME_PAGES = 16


class ThreadSample(NamedTuple):
    steps: list[Step]
    whole: bool  # the outer frames were reached
    # The MPI function, unless it is one that cannot wait or it is running the program's code.
    call: str | None
    place: tuple[int, ...]  # return addresses, outside MPI
    # In an MPI call: the program's registers by name, and its frames' checksums by address.
    data: dict[str | int, int]
    copying: bool = False  # MPI is moving or reducing data, not waiting
    at_barrier: bool = False  # of OpenMP, where a thread only awaits the rest of its team

    @property
    def polling(self) -> bool:
        return operation(self.call or "").polls

    @property
    def in_c_library(self) -> bool:
        image = self.steps[0].image
        return bool(image and is_c_library(image.name))

    @property
    def in_program(self) -> tuple[int, ...]:
        """The addresses of the program's own frames."""
        return tuple(one.pc for one in self.steps if one.image and is_programs(one.image.name))

    @property
    def gpu(self) -> str | None:
        """The outermost GPU library on the stack."""
        names = (step.image.name for step in reversed(self.steps) if step.image)
        return next(filter(is_gpu, names), None)

    @property
    def handler(self) -> Step | None:
        """The outermost signal frame."""
        return next((step for step in reversed(self.steps) if step.signal), None)

    def is_like(self, other: ThreadSample) -> bool:
        """Whether all that both show is the same. A thread that was left asleep shows less."""
        depth = None if self.whole and other.whole else min(len(self.place), len(other.place))
        same_data = all(other.data.get(key, value) == value for key, value in self.data.items())
        return (self.call, self.place[:depth]) == (other.call, other.place[:depth]) and same_data


def glimpses(target: Target, seen: Examination, namer: Namer) -> dict[int, ThreadSample]:
    """By tid, for the threads that have a stack."""
    return {
        thread.tid: _glimpse(target, walk, seen.capture.pages, namer)
        for thread, walk in zip(seen.capture.threads, seen.walks)
        if walk.steps
    }


def _glimpse(target: Target, walk: Walk, pages: dict[int, bytes], namer: Namer) -> ThreadSample:
    steps, whole, found = walk.steps, not walk.incomplete, None
    with suppress(ImportError):
        found = entries(target, steps)
    if found and operation(found[0].function.name).kind != "local":
        inner, outer = steps[: found[0].level + 1], steps[found[0].level + 1 :]
        if not _calls_back(inner):
            place, data = tuple(step.pc for step in outer), dict(_data(outer, pages))
            return ThreadSample(
                steps, whole, found[0].function.name, place, data, _copies(inner, namer)
            )
    place = tuple(step.pc for step in steps)
    return ThreadSample(steps, whole, None, place, {}, at_barrier=_at_barrier(target, steps))


def _at_barrier(target: Target, steps: Sequence[Step]) -> bool:
    """By what the program called, since libgomp jumps on to a function that has no name."""
    own = (at for at, step in enumerate(steps) if not step.image or is_programs(step.image.name))
    level = next(own, 0) - 1
    address = called(target, steps, level) if level >= 0 else None
    module = target.module_at(address) if address else None
    return bool(module and address in map(module.symbol, _OPENMP_BARRIERS))


def _calls_back(inner: Sequence[Step]) -> bool:
    """Whether MPI's frames lie under a signal handler, a hook or the program's own reduction."""
    library = inner[-1].image  # which is the program, if that is linked statically
    others = (step.image.name for step in inner if step.image and step.image is not library)
    return any(step.signal for step in inner) or any(map(is_programs, others))


@cache
def is_programs(library: str | None) -> bool:
    """Whether an executable or library is the program's, as against a runtime's or a driver's."""
    if library is None:
        return False
    return not (is_runtime(library) or is_gpu(library) or _BENEATH_MPI.fullmatch(library))


def _data(steps: Sequence[Step], pages: dict[int, bytes]) -> Iterator[tuple[str | int, int]]:
    assert NATIVE
    if not steps:
        return
    registers = steps[0].registers
    yield from ((name, registers[name]) for name in NATIVE.preserved if name in registers)
    bounds = [step.registers[NATIVE.sp] for step in steps]
    room = _MOST_FRAME_PAGES * PAGE
    for low, high in zip(bounds, bounds[1:]):
        starts = range(low - low % PAGE, min(high, bounds[0] + room), PAGE)
        if starts and all(start in pages for start in starts):
            frame = b"".join(pages[start][max(0, low - start) : high - start] for start in starts)
            yield low, zlib.crc32(frame)


def _copies(inner: list[Step], namer: Namer) -> bool:
    top = inner[0]
    if top.image is None:
        return False
    namer.learn(inner)
    # The innermost functions are often static, and so nameless, beneath one that is exported.
    names = [namer.frames(step)[-1].function or "" for step in inner]
    # The variants of memcpy have no names in a stripped C library. Its system calls have.
    return any(map(_COPYING.match, names)) or (not names[0] and is_c_library(top.image.name))


_CHARACTERS = re.compile(rb"[rw]char: (\d+)")
# The argument that holds the time limit: a pointer to it, or a number of milliseconds.
_LIMIT_POINTER = {
    **{"nanosleep": 0, "clock_nanosleep": 2, "futex": 3, "select": 4, "pselect6": 4, "ppoll": 2},
    **{"rt_sigtimedwait": 2, "semtimedop": 3, "io_getevents": 4, "epoll_pwait2": 3},
}
_LIMIT_MILLISECONDS = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}
_FUTEX_WAIT_BITSET = 9  # whose limit is a time of day or since boot


class Meter(NamedTuple):
    state: str
    seconds: float  # on a processor
    wakes: int
    turns: int  # times that it gave up the processor while it could still run
    characters: int  # read and written
    sleep: syscalls.Sleep | None


class Use(NamedTuple):
    """The difference between two readings, and the sleep at the last that found one."""

    states: str
    seconds: float
    wakes: int
    turns: int
    characters: int
    sleep: syscalls.Sleep | None

    @property
    def had_its_turn(self) -> bool:
        """Whether a thread that waits for a message would have noticed one."""
        return self.states[-1] != "R" or self.seconds >= 0.002 or self.turns + self.wakes >= 50

    @property
    def slight(self) -> bool:
        """Whether it used no more of a processor than its wakings cost."""
        return self.seconds < 0.02 + self.wakes * 50e-6

    @property
    def dormant(self) -> bool:
        # Going back to sleep after padbpy's own pause can count as one waking.
        return self.states[-1] in "SD" and self.wakes <= 1 and self.seconds < 0.005


def meters(pid: int) -> dict[int, Meter]:
    """By tid. Empty once the process has gone."""
    found = {}
    with contextlib.suppress(OSError):
        for tid in procfs.threads(pid):
            with contextlib.suppress(OSError, ValueError):
                found[tid] = _meter(pid, tid)
    return {tid: meter for tid, meter in found.items() if meter.state not in "ZX"}


def characters(pid: int) -> tuple[int, int]:
    """The bytes that a process has read and written, with its ended threads and children."""
    read, written = map(int, _CHARACTERS.findall(procfs.read(f"/proc/{pid}/io")))
    return read, written


def between(first: Meter, last: Meter) -> Use:
    return Use(
        first.state + last.state,
        last.seconds - first.seconds,
        last.wakes - first.wakes,
        last.turns - first.turns,
        last.characters - first.characters,
        last.sleep or first.sleep,
    )


def _meter(pid: int, tid: int) -> Meter:
    (state, wakes, turns), characters = procfs.switches(pid, tid), 0
    with contextlib.suppress(OSError):
        characters = sum(map(int, _CHARACTERS.findall(procfs.read(f"/proc/{pid}/task/{tid}/io"))))
    sleep = None if state == "R" else _resumed(pid, tid)
    return Meter(state, procfs.runtime(pid, tid), wakes, turns, characters, sleep)


def _resumed(pid: int, tid: int) -> syscalls.Sleep | None:
    """After any stop, three calls go on as restart_syscall, with their arguments still in place."""
    sleep = syscalls.sleep_of(pid, tid)
    if sleep and sleep.syscall == "restart_syscall":
        wait = syscalls.wait_of(pid, tid, None, None)
        channel = (wait and wait.channel) or ""
        if "nanosleep" in channel:
            clock = sleep.arguments[0] < 16  # a clock's id, where nanosleep has an address
            return sleep._replace(syscall="clock_nanosleep" if clock else "nanosleep")
        if "futex" in channel or "poll" in channel:
            return sleep._replace(syscall="futex" if "futex" in channel else "poll")
    return sleep


def is_timed(sleep: syscalls.Sleep) -> bool:
    name = sleep.syscall or ""
    if name in _LIMIT_MILLISECONDS:
        return not sleep.arguments[_LIMIT_MILLISECONDS[name]] & 1 << 31
    if name in _LIMIT_POINTER:
        return bool(sleep.arguments[_LIMIT_POINTER[name]])
    return name == "restart_syscall"


def time_limit(sleep: syscalls.Sleep, memory: Memory) -> float | None:
    """About how many seconds a timed sleep has left, at the most."""
    name, arguments = sleep.syscall or "", sleep.arguments
    if name in _LIMIT_MILLISECONDS:
        return (arguments[_LIMIT_MILLISECONDS[name]] & 0xFFFFFFFF) / 1000
    try:
        seconds = memory.integer(arguments[_LIMIT_POINTER[name]], 8) + 1
    except (KeyError, Unreadable):
        return None
    if (name == "clock_nanosleep" and arguments[1] & 1) or (
        name == "futex" and arguments[1] & 0x7F == _FUTEX_WAIT_BITSET
    ):
        return seconds - (time.time() if seconds > 1e9 else time.monotonic())
    return seconds


_LEAST_DATA = 1024  # bytes; a word from the launcher is shorter


@dataclass
class ThreadHistory:
    thread: Thread  # as the report shows it
    use: Use | None  # None if it has ended
    glimpses: list[ThreadSample] = field(default_factory=list)
    looks: int = 0  # with those at which it had no stack
    helper: str | None = None  # a process that it waits for, and that is at work
    holder: str | None = None  # or one that is not

    @property
    def sleep(self) -> syscalls.Sleep | None:
        return self.use.sleep if self.use else None

    @property
    def is_programs(self) -> bool:
        """Whether it ran the program's code at any look, or moved data on its behalf."""
        went_on = len({one.in_program for one in self.glimpses}) > 1
        moved_data = bool(self.use and self.use.characters >= _LEAST_DATA)
        at_barrier = bool(self.glimpses) and all(one.at_barrier for one in self.glimpses)
        return (runs_program(self.thread) and not at_barrier) or went_on or moved_data

    @property
    def in_mpi(self) -> bool:
        return any(one.call for one in self.glimpses)

    @property
    def stood_still(self) -> bool:
        seen = self.glimpses
        return all(one.is_like(other) for at, one in enumerate(seen) for other in seen[:at])

    @property
    def well_seen(self) -> bool:
        """A thread that cannot be read is moving data or in the kernel: it may be at work."""
        return len(self.glimpses) >= max(2, 0.75 * self.looks)


def runs_program(thread: Thread) -> bool:
    """False for MPI's own threads, a GPU driver's, and OpenMP's between parallel regions."""
    frames = thread.frames or ()
    if thread.incomplete or thread.mpi_call or any(map(_is_own, frames)):
        return True
    # The C library starts threads of its own only on the program's behalf, as for a timer.
    return all(is_c_library(frame.library) for frame in frames)


def _is_own(frame: Frame) -> bool:
    interpreted = frame.language or frame.function == "_PyEval_EvalFrameDefault"
    return bool(interpreted) or frame.library is None or is_programs(frame.library)

"""What is seen of a thread while its rank is watched: samples of its stack, and its counters.

A "call" here is one into a parallel runtime, such as MPI, that can wait for other ranks.
"""

from __future__ import annotations

import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from itertools import combinations
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import syscalls
from padbpy.agent.capture.memory import PAGE, Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.calls import within
from padbpy.agent.inspect.examine import Examination
from padbpy.agent.linux import procfs
from padbpy.agent.mpi.calls import called
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import Step, Walk
from padbpy.lazy import dataclass
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes import (
    copies_data,
    is_c_library,
    is_gpu,
    is_interpreter,
    is_programs,
    is_runtimes_thread,
    operation,
)

_OPENMP_BARRIERS = ("GOMP_barrier", "GOMP_loop_end", "GOMP_sections_end", "__kmpc_barrier")
_MOST_FRAME_PAGES = 16
_MOST_TRIES = 30
LOOKS_FOR_A_LOOP = 12  # to catch a thread elsewhere, if it goes round a loop of calls
_SECONDS_A_WAKE = 200e-6  # of a processor, for a turn of a Python loop that polls and sleeps
_LEAST_DATA = 1024  # bytes; a word from the launcher is shorter
_IO_BYTES = re.compile(rb"[rw]char: (\d+)")
# The argument that holds the time limit: a pointer to it, or a number of milliseconds.
_LIMIT_POINTER = {
    **{"nanosleep": 0, "clock_nanosleep": 2, "futex": 3, "select": 4, "pselect6": 4, "ppoll": 2},
    **{"rt_sigtimedwait": 2, "semtimedop": 3, "io_getevents": 4, "epoll_pwait2": 3},
}
_LIMIT_MILLISECONDS = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}
_FUTEX_WAIT_BITSET = 9  # whose limit is a time of day or since boot


class ThreadSample(NamedTuple):
    """A thread at one look."""

    steps: list[Step]
    whole: bool  # the outer frames were reached
    call: str | None  # None too if the runtime has called back into the program's code
    place: tuple[int, ...]  # return addresses, outside the call
    # In a call: the program's registers by name, and its frames' checksums by address.
    data: dict[str | int, int]
    copying: bool = False  # the call is moving or reducing data, not waiting
    at_barrier: bool = False  # of OpenMP, where a thread only awaits the rest of its team
    awaits_gil: bool = False
    nameless: bool = False  # it is in the runtime, by a function that could not be told

    @property
    def polling(self) -> bool:
        return operation(self.call or "").polls

    @property
    def in_blocking_call(self) -> bool:
        return bool(self.call) and not self.polling

    @property
    def in_c_library(self) -> bool:
        image = self.steps[0].image
        return bool(image and is_c_library(image.name))

    @property
    def in_program(self) -> tuple[int, ...]:
        """The addresses of the program's own frames."""
        return tuple(step.pc for step in self.steps if step.image and is_programs(step.image.name))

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
        length = None if self.whole and other.whole else min(len(self.place), len(other.place))
        same_data = all(other.data.get(key, value) == value for key, value in self.data.items())
        return (self.call, self.place[:length]) == (other.call, other.place[:length]) and same_data


def sample_threads(target: Target, look: Examination, namer: Namer) -> dict[int, ThreadSample]:
    """By tid, for the threads that have a stack."""
    return {
        thread.tid: _sample(target, walk, look.capture.pages, namer)
        for thread, walk in zip(look.capture.threads, look.walks)
        if walk.steps
    }


def _sample(target: Target, walk: Walk, pages: dict[int, bytes], namer: Namer) -> ThreadSample:
    steps, whole = walk.steps, not walk.incomplete
    wait = within(target, steps, namer)
    if wait and wait.call:
        inner, outer = steps[: wait.level + 1], steps[wait.level + 1 :]
        place, data = tuple(step.pc for step in outer), dict(_loop_state(outer, pages))
        copying = not wait.hosted and _is_copying(inner, namer)
        return ThreadSample(steps, whole, wait.call, place, data, copying)
    place = tuple(step.pc for step in steps)
    at_barrier, awaits_gil = _at_barrier(target, steps), _awaits_gil(steps, namer)
    return ThreadSample(steps, whole, None, place, {}, False, at_barrier, awaits_gil, bool(wait))


def _awaits_gil(steps: list[Step], namer: Namer) -> bool:
    """Python waits on a condition for nothing else: its own locks are semaphores."""
    libraries = [step.image.name if step.image else None for step in steps]
    caller = next((at for at, library in enumerate(libraries) if not is_c_library(library)), 0)
    if not (caller and is_interpreter(libraries[caller])):
        return False
    namer.learn(steps[:caller])
    return "pthread_cond_timedwait" in (namer.frames(steps[caller - 1])[-1].function or "")


def _at_barrier(target: Target, steps: Sequence[Step]) -> bool:
    """By what the program called, since libgomp jumps on to a function that has no name."""
    own = (at for at, step in enumerate(steps) if not step.image or is_programs(step.image.name))
    level = next(own, 0) - 1
    address = called(target, steps, level) if level >= 0 else None
    module = target.module_at(address) if address else None
    return bool(module and address in map(module.symbol, _OPENMP_BARRIERS))


def _loop_state(steps: Sequence[Step], pages: dict[int, bytes]) -> Iterator[tuple[str | int, int]]:
    """What a loop around a call would change, and a single long call would not."""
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


def _is_copying(inner: list[Step], namer: Namer) -> bool:
    top = inner[0]
    if top.image is None:
        return False
    namer.learn(inner)
    # The innermost functions are often static, and so nameless, beneath one that is exported.
    names = [namer.frames(step)[-1].function or "" for step in inner]
    # The variants of memcpy have no names in a stripped C library. Its system calls have, and its
    # locks lie beneath functions that have.
    depth = sum(is_c_library(step.image.name) for step in inner[:2] if step.image)
    leaf = is_c_library(top.image.name) and depth == 1
    return any(map(copies_data, names)) or (leaf and not names[0])


class ProcCounters(NamedTuple):
    """One reading of a thread in /proc."""

    state: str
    seconds: float  # on a processor
    wakes: int
    turns: int  # times that it gave up the processor while it could still run
    io_bytes: int  # read and written
    sleep: syscalls.Sleep | None
    kernel_seconds: float | None = None  # of `seconds`, for one that is running

    def since(self, first: ProcCounters) -> Usage:
        then, now = first.kernel_seconds, self.kernel_seconds
        return Usage(
            first.state + self.state,
            self.seconds - first.seconds,
            self.wakes - first.wakes,
            self.turns - first.turns,
            self.io_bytes - first.io_bytes,
            self.sleep or first.sleep,
            None if then is None or now is None else now - then,
        )


class Usage(NamedTuple):
    """The difference between two readings, and the sleep at the last that found one."""

    states: str  # at the first reading and the last
    seconds: float
    wakes: int
    turns: int
    io_bytes: int
    sleep: syscalls.Sleep | None
    kernel_seconds: float | None = None

    @property
    def was_scheduled(self) -> bool:
        """Whether it ran for long enough to notice a message, if it was waiting for one."""
        return self.states[-1] != "R" or self.seconds >= 0.002 or self.turns + self.wakes >= 50

    @property
    def only_woke(self) -> bool:
        """Whether it used no more of a processor than its wakings cost."""
        return self.seconds < 0.02 + self.wakes * _SECONDS_A_WAKE

    @property
    def slept_through(self) -> bool:
        return "R" not in self.states and not self.wakes

    @property
    def dormant(self) -> bool:
        """Whether it slept throughout. Going back to sleep after a look counts as one waking."""
        return self.states[-1] in "SD" and self.wakes <= 1 and self.seconds < 0.005


def read_counters(pid: int) -> dict[int, ProcCounters]:
    """By tid. Empty once the process has gone."""
    found = {}
    with suppress(OSError):
        for tid in procfs.threads(pid):
            with suppress(OSError, ValueError):
                found[tid] = _thread_counters(pid, tid)
    return {tid: counters for tid, counters in found.items() if counters.state not in "ZX"}


def io_bytes(pid: int) -> tuple[int, int]:
    """The bytes that a process has read and written, with its ended threads and children."""
    read, written = map(int, _IO_BYTES.findall(procfs.read(f"/proc/{pid}/io")))
    return read, written


def usage_between(
    first: Mapping[int, ProcCounters], last: Mapping[int, ProcCounters]
) -> dict[int, Usage]:
    """By tid, for the threads that are in both readings."""
    return {tid: last[tid].since(first[tid]) for tid in last if tid in first}


def catch_asleep(pid: int, tid: int, usage: Usage) -> Usage:
    """With the sleep of a thread that naps, if both readings happened to find it awake."""
    for _ in range(_MOST_TRIES if usage.wakes > 1 and usage.only_woke else 0):
        if usage.sleep or (usage := usage._replace(sleep=sleep_of(pid, tid))).sleep:
            break
        time.sleep(0.001)
    return usage


def _thread_counters(pid: int, tid: int) -> ProcCounters:
    (state, wakes, turns), io_bytes = procfs.switches(pid, tid), 0
    with suppress(OSError):
        io_bytes = sum(map(int, _IO_BYTES.findall(procfs.read(f"/proc/{pid}/task/{tid}/io"))))
    sleep = None if state == "R" else sleep_of(pid, tid)
    kernel = procfs.stat(pid, tid).kernel_ticks / os.sysconf("SC_CLK_TCK") if state == "R" else None
    return ProcCounters(state, procfs.runtime(pid, tid), wakes, turns, io_bytes, sleep, kernel)


def sleep_of(pid: int, tid: int) -> syscalls.Sleep | None:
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
    """Whether a sleep will end by itself."""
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


@dataclass
class ThreadHistory:
    """All that was seen of a thread in the window and at the looks after it."""

    thread: Thread  # as the report shows it
    usage: Usage | None  # None if it has ended
    samples: list[ThreadSample] = field(default_factory=list)
    looks: int = 0  # with those at which it had no stack
    helper: str | None = None  # a process that it waits for, and that is at work
    holder: str | None = None  # or one that is not
    age: float | None = None  # seconds for which neither it nor a child that it awaits has run
    returned: bool | None = None  # from the call that it was in, where a breakpoint tells

    @property
    def sleep(self) -> syscalls.Sleep | None:
        return self.usage.sleep if self.usage else None

    @property
    def on_futex(self) -> bool:
        """Whether it waits for another thread, as far as its system call shows."""
        return bool(self.sleep and self.sleep.syscall == "futex")

    @property
    def is_on_file(self) -> bool:
        return bool(self.thread.wait and (self.thread.wait.file or "").startswith("/"))

    @property
    def is_programs(self) -> bool:
        """Whether it ran the program's code at any look, or moved data on its behalf."""
        if is_runtimes_thread(self.thread.frames or ()):
            return False
        went_on = len({sample.in_program for sample in self.samples}) > 1
        moved_data = bool(self.usage and self.usage.io_bytes >= _LEAST_DATA)
        at_barrier = bool(self.samples) and all(sample.at_barrier for sample in self.samples)
        return (runs_program(self.thread) and not at_barrier) or went_on or moved_data

    @property
    def in_call(self) -> bool:
        return any(sample.call for sample in self.samples)

    @property
    def stood_still(self) -> bool:
        """Whether it was at the same place, with the same data, at every look."""
        return all(later.is_like(earlier) for earlier, later in combinations(self._telling, 2))

    @property
    def _telling(self) -> list[ThreadSample]:
        """A stack that breaks off within the libraries may be from anywhere in the same call."""
        if not self.in_call:
            return self.samples
        return [one for one in self.samples if one.whole or one.call or one.in_program]

    @property
    def may_be_looping(self) -> bool:
        """Some calls are made in tight loops that leave no trace but their returns.

        A loop that takes a lock must also release it, which many samples would show.
        """
        calls = [operation(sample.call or "") for sample in self.samples]
        only_locks = len(calls) >= LOOKS_FOR_A_LOOP and all(call.locks for call in calls)
        passive = any(call.kind == "passive" for call in calls)
        return passive and self.returned is None and not only_locks

    @property
    def well_seen(self) -> bool:
        """Whether most looks gave a stack. One that gives none may be moving data in the kernel."""
        return len(self._telling) >= max(2, 0.75 * self.looks)


def runs_program(thread: Thread) -> bool:
    """False for a runtime's own threads, a GPU driver's, and OpenMP's between parallel regions."""
    frames = thread.frames or ()
    if is_runtimes_thread(frames):
        return False
    if thread.incomplete or thread.mpi_call or any(map(_is_programs_frame, frames)):
        return True
    # The C library starts threads of its own only on the program's behalf, as for a timer.
    return all(is_c_library(frame.library) for frame in frames)


def _is_programs_frame(frame: Frame) -> bool:
    interpreted = frame.language or frame.function == "_PyEval_EvalFrameDefault"
    return bool(interpreted) or frame.library is None or is_programs(frame.library)

"""How much a thread ran between two readings of /proc, and what kind of sleep it is in."""

from __future__ import annotations

import contextlib
import re
import time
from typing import NamedTuple

from padbpy.agent import procfs, syscalls
from padbpy.agent.memory import Memory, Unreadable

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

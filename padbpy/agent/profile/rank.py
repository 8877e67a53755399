"""Samples of the one thread that stands for a rank."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from itertools import takewhile
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import perf, syscalls
from padbpy.agent.capture.copies import ThreadCopy
from padbpy.agent.capture.memory import PAGE, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.calls import Within
from padbpy.agent.inspect.examine import InspectedRanks
from padbpy.agent.linux import ages, procfs
from padbpy.agent.profile.chains import Chains, Place
from padbpy.agent.profile.trigger import Trigger
from padbpy.agent.stacks.cpython_frames import CallReader, PythonFrame
from padbpy.model.stack import Thread
from padbpy.runtimes import is_parallel
from padbpy.runtimes.packages import program_indexes
from padbpy.runtimes.torch import has_imported_torch

_STACK_BYTES = 16 << 10  # of a thread that is not read by perf; the rest is read a moment later
_RESTED_SECONDS = 2


class Sample(NamedTuple):
    place: Place | None  # None where only Python's frames, or none, were read
    python: tuple[PythonFrame, ...]  # outermost first
    asleep: bool = False
    in_kernel: bool = False

    @property
    def wait(self) -> Within | None:
        return self.place.chain.wait if self.place else None


class _Tick(NamedTuple):
    seconds: float  # that it stands for
    python: tuple[PythonFrame, ...]


class RankSampler:
    """Each `tick` is one sample, though that of a running thread is collected at a later one."""

    def __init__(self, ranks: InspectedRanks, pid: int, *, thorough: bool) -> None:
        """Unless `thorough`, Python's frames are not read, and no thread is ever stopped."""
        assert ranks.unwinder
        self.target = target = ranks.targets[pid]
        self._tid = _leading_thread(pid, ranks.threads[pid])
        self._holder = ranks.holder if thorough else None
        self._chains = Chains(target, ranks.unwinder, ranks.namer)
        self._python = _python_of(target, self._tid) if thorough else None
        self.has_torch = has_imported_torch(target.maps.text)
        self.has_mpi = any(
            is_parallel(os.path.basename(mapping.path))
            for mapping in target.maps.matching(r"/lib[\w-]*(?:mpi|mvapich)")
        )
        self._files = ExitStack()
        self._syscall = self._open_syscall()
        self._perf: Trigger | None = None
        with suppress(OSError):
            trigger = Trigger(target, self._tid, yields=self.has_mpi, at_once=bool(self._python))
            self._perf = self._files.enter_context(closing(trigger))
        self._due: list[_Tick] = []  # those that await perf's sample
        self.seconds: dict[Sample | None, float] = defaultdict(float)  # None: it was not read
        self.squares = 0.0  # the sum of those of the ticks' seconds
        self.spells = 0
        self.lacked_perf = False
        self._waits = False
        self._first = self._last = self._clocks()

    def close(self) -> None:
        self._files.close()

    @property
    def running(self) -> float:
        """Its share of the time on a processor."""
        return min(1, (self._last[0] - self._first[0]) / (self._last[1] - self._first[1] or 1))

    @property
    def never_yields(self) -> bool:
        return bool(self._perf and self._perf.never_yields)

    def read_clocks(self) -> None:
        self._last = self._clocks()

    def tick(self, seconds: float) -> None:
        """A sample that stands for so long. Raises OSError once the thread has gone.

        The agent may have taken a rank's processor, and the rest will soon wait for that one. So
        what is fleeting is read first.
        """
        assert NATIVE
        found, sleep = self._perf.sample() if self._perf else None, self._sleep()
        if sleep and not sleep.pc:  # it has no stack left
            raise ProcessLookupError(self._tid)
        stack = self._stack_of(sleep) if sleep else None
        # The other runtimes sleep as they wait.
        native = stack is None and (self.has_mpi or not self._python)
        if native and self._perf:
            self._perf.arm()
        tick = _Tick(seconds, self._python.frames() if self._python else ())
        self._collect(found)
        if sleep and stack is not None:
            registers = {NATIVE.sp: sleep.sp, NATIVE.pc: sleep.pc}
            self._add_copy(tick, ThreadCopy(self._tid, "S", None, registers, "it sleeps"), stack)
        elif not native:
            self._add(tick, Sample(None, tick.python))
        elif self._perf:
            self._due.append(tick)
            self._perf.review()
        else:
            self._add_held(tick)

    def _add(self, tick: _Tick, sample: Sample | None) -> None:
        self.seconds[sample] += tick.seconds
        self.squares += tick.seconds**2
        waits = bool(sample and sample.wait)
        self.spells += waits and not self._waits
        self._waits = waits

    def _add_copy(self, tick: _Tick, thread: ThreadCopy, data: bytes) -> None:
        place = self._chains.place(thread, data, scripted=bool(tick.python))
        self._add(tick, place and Sample(place, tick.python, asleep=thread.state != "R"))

    def _stack_of(self, sleep: syscalls.Sleep) -> bytes | None:
        """None if it woke meanwhile."""
        data = b""
        with suppress(OSError):
            data = os.pread(self.target.memory_fd, self._room(sleep.sp), sleep.sp)
        return data if self._sleep() == sleep else None

    def _collect(self, found: perf.Sample | None) -> None:
        """For the ticks before this one."""
        if found:
            thread = ThreadCopy(self._tid, "R", None, found.registers)
            for tick in self._due:
                self._add_copy(tick, thread, found.stack)
            self._due = []
        elif self._due and self._perf and self._perf.stays_in_kernel():  # as no wait does
            while self._due[1:]:
                tick = self._due.pop()
                self._add(tick, Sample(None, tick.python, in_kernel=True))

    def _add_held(self, tick: _Tick) -> None:
        """Where perf is refused, the thread is stopped if that is known to be safe."""
        assert NATIVE
        self.lacked_perf = True
        capture = self._holder(self.target, (), (), [self._tid], None) if self._holder else None
        if not (capture and capture.threads and (thread := capture.threads[0]).registers):
            self._add(tick, None)
            return
        sp = thread.registers[NATIVE.sp]
        pages = map(capture.pages.get, range(sp - sp % PAGE, sp + _STACK_BYTES, PAGE))
        self._add_copy(tick, thread, b"".join(filter(None, takewhile(bool, pages)))[sp % PAGE :])

    def _room(self, sp: int) -> int:
        """What follows a stack may be a mapped file or a device, which must not be touched."""
        if not (stack := self.target.maps.at(sp)) and self.target.refresh():  # it has grown
            stack = self.target.maps.at(sp)
        return min(_STACK_BYTES, stack.end - sp) if stack else 0

    def _sleep(self) -> syscalls.Sleep | None:
        if self._syscall is not None:
            return syscalls.Sleep.parse(os.pread(self._syscall, PAGE, 0))
        if procfs.stat(self.target.pid, self._tid).state == "R":
            return None
        return syscalls.sleep_of(self.target.pid, self._tid)

    def _open_syscall(self) -> int | None:
        """None where only the agent's deputy may read it."""
        with suppress(PermissionError):
            fd = os.open(f"/proc/{self.target.pid}/task/{self._tid}/syscall", os.O_RDONLY)
            self._files.callback(os.close, fd)
            os.pread(fd, PAGE, 0)
            return fd
        return None

    def _clocks(self) -> tuple[float, float]:
        return procfs.runtime(self.target.pid, self._tid), time.monotonic()


def _python_of(target: Target, tid: int) -> CallReader | None:
    with suppress(Unreadable, ValueError):
        return CallReader(target, tid)
    return None


def _leading_thread(pid: int, threads: Sequence[Thread]) -> int:
    """The main thread, unless that has left the work to others."""
    main, *others = threads
    on_futex = main.wait and main.wait.syscall == "futex" and not main.mpi_call
    if not (on_futex and (ages.asleep_for(pid, main.tid) or 0) > _RESTED_SECONDS):
        return main.tid
    own = [t for t in others if t.mpi_call or program_indexes(t.frames or ())]
    awake = [t for t in own if t.mpi_call or (ages.asleep_for(pid, t.tid) or 0) < _RESTED_SECONDS]
    busiest = max(awake, key=lambda t: (bool(t.mpi_call), procfs.runtime(pid, t.tid)), default=main)
    return busiest.tid

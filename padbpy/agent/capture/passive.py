"""The two ways to read a thread that it cannot notice: /proc if it sleeps, perf if it runs.

The thread is not stopped, traced or sent anything, so no system call of its own is disturbed.
"""

from __future__ import annotations

import contextlib
import os
import select
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from padbpy.agent.arch.interface import Architecture
from padbpy.agent.capture import safety, syscalls
from padbpy.agent.capture.copies import Copier, ThreadCopy
from padbpy.agent.capture.memory import PAGE
from padbpy.agent.capture.perf import SHORTEST_PERIOD, Sample, Sampler
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import permissions, procfs

_STACK_BYTES = 63 << 10  # a record must be under 64 kB
OTHER_TRACER_SECONDS = 0.25  # another padbpy lets go well within this
STARVED = "it got no processor in time"
_KERNEL_SECONDS = 0.03  # of its own processor time, for a thread to come out of the kernel
_MANY_TURNS = 50  # more than the scheduler would force on it in that time
_POLL_SECONDS = 0.001  # for each sampler that is armed
_MOST_SAMPLERS = 256
_TEXT_BYTES = 64 << 10  # status lists the groups, of which there may be thousands
_DEVICE = r" /dev/(?!shm/|zero)"

_SLOWEST = 128  # times the shortest period
_UNATTENDED_PERIOD = 10 * SHORTEST_PERIOD


def has_device(target: Target) -> bool:
    """A sample takes a fixed amount, and a device may be mapped just after a thread's stack."""
    return any(target.maps.matching(_DEVICE))


def _await_any(samplers: Iterable[Sampler], seconds: float) -> None:
    poller = select.poll()
    for sampler in samplers:
        poller.register(sampler.fd, select.POLLIN)
    poller.poll(1000 * seconds)


class HeadStart:
    """The start of a look at a rank that must wait for a processor, while others are read.

    The first copy of its pages is made, and then its main thread is asked for a sample.
    """

    def __init__(self, target: Target, copier: Copier, architecture: Architecture) -> None:
        """Raises OSError where perf is refused."""
        self.copier = copier
        self._sampler: Sampler | None = Sampler(target.pid, _STACK_BYTES, architecture)
        if not self._sampler.sees_kernel:  # so it may try many times, and nobody slows it meanwhile
            self._sampler.set_period(_UNATTENDED_PERIOD)
        self._sampler.arm()

    def close(self) -> Sample | None:
        """Gives the sample, if it has come."""
        sampler, self._sampler = self._sampler, None
        if not sampler:
            return None
        with contextlib.closing(sampler):
            return sampler.sample()


class _Asleep(NamedTuple):
    """A thread's state and, if it was caught asleep, its system call and the top of its stack."""

    state: str
    sleep: syscalls.Sleep | None = None
    stack: tuple[int, bytes] | None = None


class PassiveReader:
    """The threads of one process, as each is read. One that exits is left out."""

    def __init__(
        self, target: Target, copier: Copier, architecture: Architecture, seconds: float
    ) -> None:
        self.seconds = seconds  # for the threads to get a processor
        self.target, self.copier, self.arch = target, copier, architecture
        self.threads: dict[int, ThreadCopy] = {}
        self._began = time.monotonic()
        self._turns: dict[int, int] = {}  # the preemptions of each, when it first gave no sample

    def spare(self, tid: int, reason: str) -> None:
        """Leave a running thread unread."""
        self.threads[tid] = ThreadCopy(tid, "R", None, {}, reason)

    def read_asleep(self, tid: int, seconds: float = 0) -> bool:
        """Read a sleeping thread. False if it ran during every attempt within `seconds`."""
        pid = self.target.pid
        try:
            while (state := procfs.switches(pid, tid).state) == "t":
                if time.monotonic() > self._began + OTHER_TRACER_SECONDS:
                    break
                time.sleep(_POLL_SECONDS)
            caught = self._catch(tid, seconds) if seconds or state not in "RZX" else _Asleep(state)
        except OSError:
            return True
        state, sleep, stack = caught
        if state in "RZX":
            return state != "R"
        wait = syscalls.wait_of(pid, tid, sleep, self.target.memory_fd) if state in "SD" else None
        if not (sleep and stack):
            reason = "the kernel does not say what it waits in"
            self.threads[tid] = ThreadCopy(tid, state, wait, {}, reason)
            return True
        self.copier.keep(*stack)
        registers = {self.arch.sp: sleep.sp, self.arch.pc: sleep.pc}
        if state == "D":
            reason, safe = "it is in uninterruptible sleep (state D)", False
        elif state == "t":
            reason, safe = permissions.explain(pid)[0], False
        elif state == "T":
            reason = "it is halted already, and tracing it would hide for how long"
            safe = tid != self._witness
        else:
            reason = f"a stop could disturb its {sleep.syscall or 'wait'}"
            safe = safety.resumes_unchanged(sleep, wait)
        free = safe and state == "T" and self._witness is not None
        self.threads[tid] = ThreadCopy(tid, state, wait, registers, reason, safe, free)
        return True

    @cached_property
    def _witness(self) -> int | None:
        """In a stopped process, the thread that is never traced and so keeps its age.

        It is the second, which is seldom the program's own. None if there is only one.
        """
        with contextlib.suppress(OSError):
            pid = self.target.pid
            living = (tid for tid in procfs.threads(pid) if procfs.stat(pid, tid).state != "Z")
            return next(islice(living, 1, None), None)
        return None

    def _catch(self, tid: int, seconds: float) -> _Asleep:
        """The shortest sleeps last 50 microseconds, so little is opened or parsed within one."""
        folder, end = f"/proc/{self.target.pid}/task/{tid}", time.monotonic() + seconds
        with contextlib.ExitStack() as files:
            files.callback(os.close, status := os.open(f"{folder}/status", os.O_RDONLY))
            try:
                files.callback(os.close, call := os.open(f"{folder}/syscall", os.O_RDONLY))
                os.pread(call, PAGE, 0)
            except OSError:
                return _Asleep(procfs.switches(self.target.pid, tid).state)
            while True:
                before = os.pread(status, _TEXT_BYTES, 0)
                if (text := os.pread(call, PAGE, 0)) != b"running\n":
                    stack = self.copier.read_stack(tid, int(text.rsplit(None, 2)[1], 16))
                    # This answers only once the thread is off the processor, and so is counted.
                    if os.pread(call, PAGE, 0) == text:
                        after = procfs.Switches.parse(os.pread(status, _TEXT_BYTES, 0))
                        first = procfs.Switches.parse(before)
                        if first.state != "R" and first[1:] == after[1:]:
                            return _Asleep(first.state, syscalls.Sleep.parse(text), stack)
                if time.monotonic() >= end:
                    return _Asleep("R")

    def sample(self, tids: list[int]) -> list[int]:
        """Read running threads by perf. Gives back those for which it is refused."""
        beside_device = set(tids) - {self.target.pid}
        if beside_device and has_device(self.target):
            sizes = {tid: _STACK_BYTES for tid in tids if tid not in beside_device}
            refused: list[int] = []
            for tid, found in self._samples(dict.fromkeys(beside_device, 0), refused):
                sp = found.registers[self.arch.sp]
                stack = self.target.maps.at(sp)
                sizes[tid] = min(_STACK_BYTES, stack.end - sp & ~7) if stack else 0
        else:
            sizes, refused = dict.fromkeys(tids, _STACK_BYTES), []
        for tid, found in self._samples(sizes, refused):
            self.keep(tid, found)
        return refused

    def keep(self, tid: int, found: Sample) -> None:
        self.copier.keep_sampled(found.registers[self.arch.sp], found.stack)
        self.threads[tid] = ThreadCopy(tid, "R", None, found.registers)

    def _samples(self, sizes: dict[int, int], refused: list[int]) -> Iterator[tuple[int, Sample]]:
        waiting, end = list(sizes)[::-1], time.monotonic() + self.seconds
        armed: dict[int, Sampler] = {}
        due = time.monotonic() + _POLL_SECONDS
        try:
            while waiting or armed:
                self._arm(waiting, sizes, armed)
                if not armed:
                    tid = waiting.pop()
                    refused += [] if self.read_asleep(tid) else [tid]
                    continue
                _await_any(armed.values(), max(0, due - time.monotonic()))
                if check := time.monotonic() >= due:
                    due = time.monotonic() + _POLL_SECONDS * len(armed)
                for tid, sampler in list(armed.items()):
                    if found := sampler.sample():
                        yield tid, found
                    elif not (check and self._gives_none(tid, sampler, end)):
                        continue
                    armed.pop(tid).close()
                while waiting and time.monotonic() > end:
                    self.spare(waiting.pop(), STARVED)
        finally:
            for sampler in armed.values():
                sampler.close()

    def _arm(self, waiting: list[int], sizes: dict[int, int], armed: dict[int, Sampler]) -> None:
        """Each takes locked memory and a descriptor, so some may have to wait their turn."""
        with contextlib.suppress(OSError):
            while waiting and len(armed) < _MOST_SAMPLERS:
                armed[waiting[-1]] = Sampler(waiting[-1], sizes[waiting[-1]], self.arch)
                armed[waiting.pop()].arm()

    def _gives_none(self, tid: int, sampler: Sampler, end: float) -> bool:
        """Deal with a thread whose sample is not worth waiting for."""
        seconds = sampler.seconds()
        if seconds > _KERNEL_SECONDS and not self._yields(tid):
            self.spare(tid, safety.BUSY_IN_KERNEL)
        elif time.monotonic() > end:
            self.spare(tid, safety.BUSY_IN_KERNEL if seconds > _KERNEL_SECONDS else STARVED)
        else:
            with contextlib.suppress(OSError):  # it has exited
                self._turns.setdefault(tid, procfs.switches(self.target.pid, tid).involuntary)
                slowness = min(_SLOWEST, 1 << int(seconds / _POLL_SECONDS).bit_length())
                sampler.set_period(SHORTEST_PERIOD * slowness)
            return self.read_asleep(tid)
        return True

    def _yields(self, tid: int) -> bool:
        """Such a thread is nearly always in the kernel, but comes out between its turns."""
        with contextlib.suppress(OSError, KeyError):
            turns = procfs.switches(self.target.pid, tid).involuntary - self._turns[tid]
            return turns > _MANY_TURNS
        return False

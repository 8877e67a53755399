"""The two ways to read a thread that it cannot notice: /proc if it sleeps, perf if it runs."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from padbpy.agent import denial, perf, procfs, safety, syscalls
from padbpy.agent.arch import Architecture
from padbpy.agent.capture import Copier, ThreadCopy
from padbpy.agent.memory import PAGE
from padbpy.agent.target import Target

PROCESSOR_SECONDS = 1.0  # for a thread to get a processor
OTHER_TRACER_SECONDS = 0.25  # another padbpy lets go well within this
STARVED = "it got no processor in time"
_KERNEL_SECONDS = 0.03  # of its own processor time, for a thread to come out of the kernel
_POLL_SECONDS = 0.001
_MOST_SAMPLERS = 64
_TEXT_BYTES = 64 << 10  # status lists the groups, of which there may be thousands
_DEVICE = r" /dev/(?!shm/|zero)"


class _Rest(NamedTuple):
    state: str
    sleep: syscalls.Sleep | None = None
    stack: tuple[int, bytes] | None = None


class Look:
    """The threads of one process, as each is read. One that exits is left out."""

    def __init__(self, target: Target, copier: Copier, architecture: Architecture) -> None:
        self.target, self.copier, self.arch = target, copier, architecture
        self.threads: dict[int, ThreadCopy] = {}
        self._began = time.monotonic()

    def spare(self, tid: int, reason: str) -> None:
        self.threads[tid] = ThreadCopy(tid, "R", None, {}, reason)

    def read_asleep(self, tid: int, seconds: float = 0) -> bool:
        """False if the thread runs, or ran while its stack was copied, for all of `seconds`."""
        pid = self.target.pid
        try:
            while (state := procfs.switches(pid, tid).state) == "t":
                if time.monotonic() > self._began + OTHER_TRACER_SECONDS:
                    break
                time.sleep(_POLL_SECONDS)
            rest = self._catch(tid, seconds) if seconds or state not in "RZX" else _Rest(state)
        except OSError:
            return True
        state, sleep, stack = rest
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
            reason, safe = denial.explain(pid)[0], False
        else:
            reason = f"a stop could disturb its {sleep.syscall or 'wait'}"
            safe = state == "T" or safety.resumes_unchanged(sleep, wait)
        self.threads[tid] = ThreadCopy(tid, state, wait, registers, reason, safe)
        return True

    def _catch(self, tid: int, seconds: float) -> _Rest:
        """The shortest sleeps last 50 microseconds, so little is opened or parsed within one."""
        folder, end = f"/proc/{self.target.pid}/task/{tid}", time.monotonic() + seconds
        with contextlib.ExitStack() as files:
            status = files.enter_context(open(f"{folder}/status", "rb", 0)).fileno()
            try:
                call = files.enter_context(open(f"{folder}/syscall", "rb", 0)).fileno()
                os.pread(call, PAGE, 0)
            except OSError:
                return _Rest(procfs.switches(self.target.pid, tid).state)
            while True:
                before = os.pread(status, _TEXT_BYTES, 0)
                if (text := os.pread(call, PAGE, 0)) != b"running\n":
                    stack = self.copier.read_stack(int(text.rsplit(None, 2)[1], 16))
                    # This answers only once the thread is off the processor, and so is counted.
                    if os.pread(call, PAGE, 0) == text:
                        after = procfs.Switches.parse(os.pread(status, _TEXT_BYTES, 0))
                        first = procfs.Switches.parse(before)
                        if first.state != "R" and first[1:] == after[1:]:
                            return _Rest(first.state, syscalls.Sleep.parse(text), stack)
                if time.monotonic() >= end:
                    return _Rest("R")

    def sample(self, tids: list[int]) -> list[int]:
        """Gives back those for which perf is refused."""
        # A sample takes a fixed amount, and a device may be mapped just after a thread's stack.
        beside_device = set(tids) - {self.target.pid}
        if beside_device and any(self.target.maps.matching(_DEVICE)):
            sizes = {tid: perf.STACK_BYTES for tid in tids if tid not in beside_device}
            refused: list[int] = []
            for tid, found in self._samples(dict.fromkeys(beside_device, 0), refused):
                sp = found.registers[self.arch.sp]
                stack = self.target.maps.at(sp)
                sizes[tid] = min(perf.STACK_BYTES, stack.end - sp & ~7) if stack else 0
        else:
            sizes, refused = dict.fromkeys(tids, perf.STACK_BYTES), []
        for tid, found in self._samples(sizes, refused):
            self.copier.keep_sampled(found.registers[self.arch.sp], found.stack)
            self.threads[tid] = ThreadCopy(tid, "R", None, found.registers)
        return refused

    def _samples(
        self, sizes: dict[int, int], refused: list[int]
    ) -> Iterator[tuple[int, perf.Sample]]:
        waiting, end = list(sizes)[::-1], time.monotonic() + PROCESSOR_SECONDS
        armed: dict[int, perf.Sampler] = {}
        try:
            while waiting or armed:
                # Each takes locked memory and a descriptor, so some may have to wait their turn.
                with contextlib.suppress(OSError):
                    while waiting and len(armed) < _MOST_SAMPLERS:
                        armed[waiting[-1]] = perf.Sampler(
                            waiting[-1], sizes[waiting[-1]], self.arch
                        )
                        waiting.pop()
                if not armed:
                    tid = waiting.pop()
                    refused += [] if self.read_asleep(tid) else [tid]
                    continue
                perf.wait(armed.values(), _POLL_SECONDS)
                for tid, sampler in list(armed.items()):
                    if found := sampler.sample():
                        yield tid, found
                    elif sampler.seconds() > _KERNEL_SECONDS:
                        self.spare(tid, safety.BUSY_IN_KERNEL)
                    elif time.monotonic() > end:
                        self.spare(tid, STARVED)
                    elif not self.read_asleep(tid):
                        continue
                    armed.pop(tid).close()
        finally:
            for sampler in armed.values():
                sampler.close()

"""Pausing a process just long enough to copy its registers and stacks.

Nothing is parsed and no file of the job's is read while it is held. Unwinding, gdb and the queue
readers all work on the copy afterwards.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from padbpy.agent import denial, procfs, ptrace, syscalls
from padbpy.agent.arch import NATIVE, Architecture
from padbpy.agent.memory import PAGE
from padbpy.agent.target import Target
from padbpy.model.stack import Wait

_STACK_BYTES = 256 << 10  # copied from each thread without being asked for
_ALL_STACK_BYTES = 4 << 20  # and from all of them together
_STOP_SECONDS = 1.0  # for a thread to get a processor and stop
_UNINTERRUPTIBLE_SECONDS = 0.02  # for one that went into state D meanwhile
_OTHER_TRACER_SECONDS = 0.25  # another padbpy lets go well within this
STARVED = "it got no processor in time"


@dataclass(frozen=True)
class ThreadCopy:
    tid: int
    state: str
    wait: Wait | None
    # All of them if the thread was stopped, only sp and pc if it was left asleep, else none.
    registers: dict[str, int]
    spared: str | None = None  # why it was not stopped
    may_insist: bool = False  # it could be stopped, at the price of restarting its system call


@dataclass(frozen=True)
class Capture:
    threads: tuple[ThreadCopy, ...]
    pages: dict[int, bytes]
    still: bool  # no thread ran while the pages were copied
    refusal: tuple[str, ...] | None = None  # the reason and remedy, if ptrace was refused


@dataclass(eq=False)
class _Thread:
    tid: int
    state: str
    sleep: syscalls.Sleep | None
    wait: Wait | None
    spared: str | None = None
    may_insist: bool = False
    registers: dict[str, int] = field(default_factory=dict)
    stop: ptrace.Stop | None = None


def observe(pid: int, memory_fd: int | None = None) -> list[ThreadCopy]:
    """The threads as /proc shows them, with no stop."""
    return [ThreadCopy(t.tid, t.state, t.wait, {}) for t in _observe(pid, memory_fd)]


def hold(target: Target, pages: Iterable[int] = (), insist: Collection[int] = ()) -> Capture:
    """Copy each thread's registers and the top of its stack, and `pages`, at one instant.

    Threads in `insist` are stopped even if that restarts their system call.
    Raises ProcessLookupError if the process has gone.
    """
    assert NATIVE
    runs = _runs(pages)
    give_up = time.monotonic() + _OTHER_TRACER_SECONDS
    while True:
        threads = _observe(target.pid, target.memory_fd)
        if not threads or procfs.stat(target.pid).started != target.started:
            raise ProcessLookupError(target.pid)
        for thread in threads:
            _decide(thread, insist)
        outcome = _in_a_thread(target, threads, runs, NATIVE)
        if isinstance(outcome, Capture):
            return outcome
        if not isinstance(outcome, PermissionError):
            raise outcome
        if time.monotonic() > give_up:
            return _without_stopping(target, threads, runs, NATIVE)
        time.sleep(0.005)


def _observe(pid: int, memory_fd: int | None) -> list[_Thread]:
    threads = []
    for tid in procfs.threads(pid):
        with contextlib.suppress(OSError):
            state = procfs.stat(pid, tid).state
            sleep = syscalls.sleep_of(pid, tid) if state != "R" else None
            wait = syscalls.wait_of(pid, tid, sleep, memory_fd) if state in "SD" else None
            if state not in "ZX":
                threads.append(_Thread(tid, state, sleep, wait))
    return threads


def _decide(thread: _Thread, insist: Collection[int]) -> None:
    sleep = thread.sleep
    if thread.state == "D":
        thread.spared = "it is in uninterruptible sleep (state D)"
    elif thread.state != "S" or sleep is None:
        return
    elif syscalls.would_be_cut_short(sleep):
        thread.spared = f"a stop could cut its {sleep.syscall} short"
    elif thread.tid not in insist and syscalls.would_be_interrupted(sleep, thread.wait):
        thread.spared, thread.may_insist = f"a stop would interrupt its {sleep.syscall}", True


def _in_a_thread(
    target: Target, threads: list[_Thread], runs: list[range], architecture: Architecture
) -> Capture | Exception:
    # A tracee that never stops cannot be detached. Only the end of the tracing thread frees it.
    outcome: list[Capture | Exception] = []

    def trace() -> None:
        try:
            pages = _stop_and_copy(target, threads, runs, architecture)
            outcome.append(_finish(target, threads, pages))
        except Exception as error:
            outcome.append(error)

    tracer = threading.Thread(target=trace, daemon=True)
    tracer.start()
    tracer.join()
    return outcome[0]


def _stop_and_copy(
    target: Target, threads: list[_Thread], runs: list[range], architecture: Architecture
) -> dict[int, bytes]:
    wanted = []
    for thread in threads:
        if not thread.spared:
            with contextlib.suppress(ProcessLookupError):
                ptrace.seize(thread.tid)
                wanted.append(thread)
    try:
        # Sleepers lose nothing by waiting, so those that are working go last.
        for working in (False, True):
            _stop(target.pid, [t for t in wanted if (t.state == "R") == working], architecture)
        return _copy(target, threads, runs, architecture)
    finally:
        for thread in sorted(wanted, key=lambda thread: thread.state != "R"):
            if thread.stop:
                with contextlib.suppress(ProcessLookupError):
                    ptrace.release(thread.tid, thread.stop)


def _stop(pid: int, threads: list[_Thread], architecture: Architecture) -> None:
    for thread in threads:
        with contextlib.suppress(ProcessLookupError):
            ptrace.interrupt(thread.tid)
    start, waiting = time.monotonic(), threads
    while waiting := [t for t in waiting if not _settled(pid, t, start, architecture)]:
        # A thread must be given a processor before it can stop, so do not compete for one.
        time.sleep(max(0.00002, (time.monotonic() - start) / 8))


def _settled(pid: int, thread: _Thread, start: float, architecture: Architecture) -> bool:
    try:
        thread.stop = ptrace.poll(thread.tid)
        if thread.stop:
            thread.registers = ptrace.registers(thread.tid, architecture)
            if thread.stop.ours:
                ptrace.undo_interruption(thread.tid, thread.registers, architecture)
            return True
        waited = time.monotonic() - start
        if waited > _UNINTERRUPTIBLE_SECONDS and procfs.stat(pid, thread.tid).state == "D":
            thread.state, thread.sleep = "D", syscalls.sleep_of(pid, thread.tid)
            thread.wait = syscalls.wait_of(pid, thread.tid, thread.sleep, None)
            _decide(thread, ())
        elif waited > _STOP_SECONDS:
            thread.spared, thread.sleep = STARVED, None
    except OSError:
        thread.state, thread.spared, thread.sleep = "X", "it exited", None
    return thread.spared is not None


def _copy(
    target: Target, threads: list[_Thread], runs: list[range], architecture: Architecture
) -> dict[int, bytes]:
    """The copied runs of pages, by address."""
    most = max(2 * PAGE, min(_STACK_BYTES, _ALL_STACK_BYTES // len(threads) // PAGE * PAGE))
    wanted = list(runs)
    for thread in threads:
        if thread.spared and thread.sleep:
            thread.registers = {architecture.sp: thread.sleep.sp, architecture.pc: thread.sleep.pc}
        if thread.registers:
            sp = thread.registers[architecture.sp]
            start = (sp - architecture.red_zone) // PAGE * PAGE
            # What follows the stack may be a mapped file or a device, which must not be touched.
            stack = target.maps.at(sp)
            if stack:
                wanted.append(range(max(start, stack.start), min(stack.end, start + most)))
    copies: dict[int, bytes] = {}
    for run in wanted:
        if len(run) > len(copies.get(run.start, b"")):
            with contextlib.suppress(OSError, OverflowError):
                copies[run.start] = os.pread(target.memory_fd, len(run), run.start)
    return copies


def _finish(
    target: Target,
    threads: list[_Thread],
    copies: dict[int, bytes],
    refusal: tuple[str, str] | None = None,
) -> Capture:
    for thread in threads:
        if thread.spared and syscalls.sleep_of(target.pid, thread.tid) != thread.sleep:
            thread.registers = {}  # it woke, so its stack changed under the copy
    living = [thread for thread in threads if thread.state != "X"]
    if not living:
        raise ProcessLookupError(target.pid)
    return Capture(
        tuple(
            ThreadCopy(t.tid, t.state, t.wait, t.registers, t.spared, t.may_insist) for t in living
        ),
        {
            start + offset: data[offset : offset + PAGE]
            for start, data in copies.items()
            for offset in range(0, len(data) - PAGE + 1, PAGE)
        },
        still=all(thread.registers for thread in living),
        refusal=refusal,
    )


def _without_stopping(
    target: Target, threads: list[_Thread], runs: list[range], architecture: Architecture
) -> Capture:
    refusal = denial.explain(target.pid)
    for thread in threads:
        thread.spared, thread.may_insist = refusal[0], False
    return _finish(target, threads, _copy(target, threads, runs, architecture), refusal)


def _runs(pages: Iterable[int]) -> list[range]:
    runs: list[range] = []
    for page in sorted(pages):
        start = runs.pop().start if runs and runs[-1].stop == page else page
        runs.append(range(start, page + PAGE))
    return runs

"""Copying a process's registers and stacks, without stopping it wherever that can be done.

PTRACE_ATTACH sends SIGSTOP, which outlives a tracer that dies. PTRACE_SEIZE and PTRACE_INTERRUPT
send no signal: when the tracing thread ends, however it ends, the kernel lets the tracee run on.

A resting thread is read through /proc, and a running one is sampled by perf. A thread is stopped
only when neither serves and `safety` allows it, and then only for as long as the copying takes.
Unwinding, gdb and the queue readers all work on the copy afterwards.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import struct
import threading
import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.arch.interface import Architecture
from padbpy.agent.capture import safety, syscalls
from padbpy.agent.capture.copies import Capture, Copier, ThreadCopy
from padbpy.agent.capture.passive import OTHER_TRACER_SECONDS, STARVED, HeadStart, PassiveReader
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import attach, permissions, procfs

_POKEUSER, _DETACH, _GETREGSET, _SEIZE, _INTERRUPT = 6, 17, 0x4204, 0x4206, 0x4207
_NT_PRSTATUS = 1
_EVENT_STOP = 128
_WALL = 0x40000000
_ERESTARTNOHAND = 514
_WORD = (1 << 64) - 1
# signal(7): these fail with EINTR after any stop, the socket calls if a timeout is set.
# They have done nothing by then, so they can be started again.
_RESTARTABLE = frozenset(
    {"epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "semop", "semtimedop"}
    | {"io_getevents", "accept", "accept4", "recvfrom", "recvmsg", "recvmmsg", "read", "readv"}
    | {"write", "writev", "sendto", "sendmsg"}
)
_KERNEL_SECONDS = 0.5  # of its own processor time, for timer ticks to find it in user mode
_POLL_SECONDS = 0.001
_NAP_SECONDS = 0.002  # at a time, to catch a thread in one of its short sleeps
_UNINTERRUPTIBLE_SECONDS = 0.02  # for one that went into state D as it was being stopped

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_ptrace.restype = ctypes.c_long
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class _Stop(NamedTuple):
    signal: int  # one that was on its way to the thread, and must be passed on; else 0
    ours: bool  # the interrupt stopped it, not a signal


def _request(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    if _ptrace(request, tid, address, data) == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def _seize(tid: int) -> None:
    _request(_SEIZE, tid)


def _interrupt(tid: int) -> None:
    _request(_INTERRUPT, tid)


def _poll(tid: int) -> _Stop | None:
    """The thread's stop, once it has stopped. Raises OSError if it has exited."""
    # Without WNOWAIT the kernel forgets a stop's signal, which would be lost if padbpy died now.
    info = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _WALL)
    if info is None:
        return None
    if info.si_code != os.CLD_TRAPPED:
        raise ProcessLookupError(tid)
    event, number = divmod(info.si_status, 256)
    if event == _EVENT_STOP:
        return _Stop(0, ours=number == signal.SIGTRAP)
    return _Stop(number, ours=False)


def _read_registers(tid: int, architecture: Architecture) -> dict[str, int]:
    names = architecture.kernel_registers
    buffer = ctypes.create_string_buffer(8 * len(names))
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
    _request(_GETREGSET, tid, _NT_PRSTATUS, ctypes.addressof(vector))
    return dict(zip(names, struct.unpack(f"{len(names)}Q", buffer.raw)))


def _undo_interruption(tid: int, values: dict[str, int], architecture: Architecture) -> None:
    """Have the kernel restart a call that began just as our stop came, and failed with EINTR.

    If a signal handler runs first, ERESTARTNOHAND turns back into EINTR, as the program expects.
    """
    if architecture.syscall_registers:
        number, result = architecture.syscall_registers
        name = architecture.syscalls.get(values[number])
        if values[result] == -errno.EINTR & _WORD and name in _RESTARTABLE:
            offset = 8 * architecture.kernel_registers.index(result)
            _request(_POKEUSER, tid, offset, -_ERESTARTNOHAND & _WORD)


def _release(tid: int, stop: _Stop) -> None:
    """A thread that a signal had stopped before goes back to being stopped."""
    _request(_DETACH, tid, 0, stop.signal)


class _Stopper:
    """Stops threads one at a time, each at a moment when that is safe."""

    def __init__(self, reader: PassiveReader, history: safety.History, *, whole: bool) -> None:
        """`whole` is whether the reader was given all the process's threads."""
        self._whole = whole
        self._reader, self._history, self._pid = reader, history, reader.target.pid
        self._end = time.monotonic() + reader.seconds
        self._refused = 0.0  # when ptrace first was

    def run(self, running: list[int], resting: list[int]) -> tuple[str, str] | None:
        """The reason and remedy, if ptrace is refused."""
        left, outcome = list(running), list[Exception]()
        self._history.attend(self._pid, [*running, *resting])

        def trace() -> None:
            try:
                self._stop_resting(resting)
                self._stop_running(left)
            except Exception as error:
                outcome.append(error)

        # A tracee that never stops cannot be detached. Only the end of the tracing thread frees it.
        tracer = threading.Thread(target=trace, daemon=True)
        tracer.start()
        tracer.join()
        if outcome and not isinstance(outcome[0], (PermissionError, TimeoutError)):
            raise outcome[0]
        refused = bool(outcome) and isinstance(outcome[0], PermissionError)
        refusal = permissions.explain(self._pid) if refused else None
        threads = self._reader.threads
        for tid in left:
            if not self._reader.read_asleep(tid):
                self._reader.spare(tid, refusal[0] if refusal else STARVED)
        for tid in resting:
            if tid in threads and threads[tid].spared:
                spared = refusal[0] if refusal else threads[tid].spared
                threads[tid] = replace(
                    threads[tid], spared=spared, may_stop=False, may_insist=False
                )
        return refusal

    def _stop_resting(self, tids: list[int]) -> None:
        for thread in [self._reader.threads[tid] for tid in tids]:
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                while self._still_rests(thread) and not self._stop(thread, alone=False):
                    time.sleep(_POLL_SECONDS)

    def _still_rests(self, thread: ThreadCopy) -> bool:
        """A sleeper that wakes often may be in some other call by the time of the stop."""
        tid, arch = thread.tid, self._reader.arch
        if thread.state == "T":
            return procfs.switches(self._pid, tid).state in "Tt"
        if safety.signal_may_stray(self._pid, tid, asleep=True):
            return False
        while not self._history.quiet(self._pid, tid):
            if self._history.has_waited_enough(tid) or time.monotonic() > self._end:
                return False
            time.sleep(10 * _POLL_SECONDS)
        sleep = syscalls.sleep_of(self._pid, tid)
        if not sleep or {arch.sp: sleep.sp, arch.pc: sleep.pc} != thread.registers:
            return False
        return safety.resumes_unchanged(sleep, syscalls.wait_of(self._pid, tid, sleep, None))

    def _stop_running(self, left: list[int]) -> None:
        """Takes each thread out of `left` once it has been dealt with."""
        running, since = list(left), dict[int, float]()
        while left and time.monotonic() < self._end:
            quiet = {}
            for tid in list(left):
                try:
                    found = self._read_or_assess(tid, since)
                except (ProcessLookupError, FileNotFoundError):
                    found = True
                    running.remove(tid)
                if isinstance(found, safety.Quiet):
                    quiet[tid] = found
                elif found:
                    left.remove(tid)
            if not quiet:
                time.sleep(_POLL_SECONDS / 10)
                continue
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                chosen = safety.await_own_code(self._pid, quiet, running, 10 * _POLL_SECONDS)
                alone = self._whole and len(running) == 1
                if chosen and self._stop(ThreadCopy(chosen, "R", None, {}), alone=alone):
                    left.remove(chosen)
                elif chosen:
                    since.pop(chosen)  # it was in its own code

    def _read_or_assess(self, tid: int, since: dict[int, float]) -> safety.Quiet | bool:
        """Quiet if it may be stopped, True if there is no more to do, and False to ask again."""
        if self._reader.read_asleep(tid):
            return True
        quiet = self._history.quiet(self._pid, tid)
        if not quiet:
            if self._history.naps(self._pid, tid) and self._reader.read_asleep(tid, _NAP_SECONDS):
                return True
            reason = "it keeps making system calls that a stop could disturb"
            if not self._history.has_waited_enough(tid):
                return False
        elif safety.signal_may_stray(self._pid, tid, asleep=False):
            reason = "a child's exit could then interrupt its other threads"
        elif quiet.seconds - since.setdefault(tid, quiet.seconds) > _KERNEL_SECONDS:
            reason = safety.BUSY_IN_KERNEL
        else:
            return quiet
        self._reader.spare(tid, reason)
        return True

    def _stop(self, thread: ThreadCopy, *, alone: bool) -> bool:
        """False if another tracer has it just now. Raises TimeoutError if it does not stop."""
        tid, reader = thread.tid, self._reader
        try:
            _seize(tid)
        except PermissionError:
            self._refused = self._refused or time.monotonic()
            if time.monotonic() > min(self._refused + OTHER_TRACER_SECONDS, self._end):
                raise
            return False
        _interrupt(tid)
        self._history.stopped(tid, asleep=thread.state != "R")
        stop = self._await_stop(tid)
        try:
            registers = _read_registers(tid, reader.arch)
            if stop.ours:
                _undo_interruption(tid, registers, reader.arch)
            reader.copier.keep(*reader.copier.read_stack(tid, registers[reader.arch.sp]))
            if alone:
                reader.copier.copy_while_still()
        finally:
            _release(tid, stop)
        reader.threads[tid] = ThreadCopy(tid, thread.state, thread.wait, registers)
        return True

    def _await_stop(self, tid: int) -> _Stop:
        start = time.monotonic()
        while not (stop := _poll(tid)):
            waited = time.monotonic() - start
            stalled = waited > _UNINTERRUPTIBLE_SECONDS and procfs.stat(self._pid, tid).state == "D"
            if stalled or waited > self._reader.seconds:
                raise TimeoutError
            # A thread must be given a processor before it can stop, so do not compete for one.
            time.sleep(max(0.00002, waited / 8))
        return stop


def observe(pid: int, memory_fd: int | None = None) -> list[ThreadCopy]:
    """The threads as /proc shows them, with no registers."""
    threads = []
    for tid in procfs.threads(pid):
        with contextlib.suppress(OSError):
            state = procfs.stat(pid, tid).state
            sleep = syscalls.sleep_of(pid, tid) if state != "R" else None
            wait = syscalls.wait_of(pid, tid, sleep, memory_fd) if state in "SD" else None
            if state not in "ZX":
                threads.append(ThreadCopy(tid, state, wait, {}))
    return threads


def head_start(
    target: Target, pages: Iterable[int], only: Collection[int] | None
) -> HeadStart | None:
    """For `hold`, if it would wait for a sample of the main thread."""
    assert NATIVE
    if attach.has_deputy() or not (only is None or target.pid in only):
        return None
    with contextlib.suppress(OSError):
        now = procfs.stat(target.pid)
        if (now.state, now.started) == ("R", target.started):
            threads = now.threads if only is None else len(only)
            return HeadStart(target, Copier(target, pages, threads, NATIVE), NATIVE)
    return None


def hold(
    target: Target,
    pages: Iterable[int] = (),
    insist: Collection[int] = (),
    only: Collection[int] | None = None,
    begun: HeadStart | None = None,
    *,
    history: safety.History | None = None,
    seconds: float = 1.0,
) -> Capture:
    """Copy `pages`, and the registers and top of the stack of each thread, or `only` of some.

    Resting threads in `insist` are stopped for the rest of their registers, if that is safe.
    Running ones have `seconds` to get a processor. Raises ProcessLookupError if it has gone.
    """
    assert NATIVE
    pid = target.pid
    tids = procfs.threads(pid) if only is None else procfs.threads_among(pid, only)
    if procfs.stat(pid).started != target.started:
        raise ProcessLookupError(pid)
    early = begun.close() if begun else None
    copier = begun.copier if begun and early else Copier(target, pages, len(tids), NATIVE)
    reader = PassiveReader(target, copier, NATIVE, seconds)
    if early:
        reader.keep(pid, early)
    left = [tid for tid in tids if tid not in reader.threads]
    running = reader.sample([tid for tid in left if not reader.read_asleep(tid)])
    resting = [tid for tid, thread in reader.threads.items() if thread.may_stop and tid in insist]
    refusal = None
    if running or resting:
        stopper = _Stopper(reader, history or safety.History(), whole=only is None)
        refusal = stopper.run(running, resting)
    threads = tuple(reader.threads[tid] for tid in tids if tid in reader.threads)
    if not threads and (only is None or procfs.stat(pid).dead):
        raise ProcessLookupError(pid)
    return Capture(threads, *reader.copier.finish(), refusal)

"""Stopping a thread to read it, where no other way serves."""

from __future__ import annotations

import contextlib
import threading
import time
from dataclasses import replace

from padbpy.agent import denial, procfs, ptrace, safety, syscalls
from padbpy.agent.capture import ThreadCopy
from padbpy.agent.look import OTHER_TRACER_SECONDS, PROCESSOR_SECONDS, STARVED, Look

_KERNEL_SECONDS = 0.5  # of its own processor time, for timer ticks to find it in user mode
_POLL_SECONDS = 0.001
_NAP_SECONDS = 0.002  # at a time, to catch a thread in one of its short sleeps
_UNINTERRUPTIBLE_SECONDS = 0.02  # for one that went into state D as it was being stopped


class Stopper:
    """Stops threads one at a time, each at a moment when that is safe."""

    def __init__(self, look: Look, history: safety.History) -> None:
        self._look, self._history, self._pid = look, history, look.target.pid
        self._end = time.monotonic() + PROCESSOR_SECONDS
        self._refused = 0.0  # when ptrace first was

    def run(self, running: list[int], resting: list[int]) -> tuple[str, str] | None:
        """The reason and remedy, if ptrace is refused."""
        left, outcome = list(running), list[Exception]()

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
        refusal = denial.explain(self._pid) if refused else None
        threads = self._look.threads
        for tid in left:
            if not self._look.read_asleep(tid):
                self._look.spare(tid, refusal[0] if refusal else STARVED)
        for tid in resting:
            if tid in threads and threads[tid].spared:
                spared = refusal[0] if refusal else threads[tid].spared
                threads[tid] = replace(threads[tid], spared=spared, may_insist=False)
        return refusal

    def _stop_resting(self, tids: list[int]) -> None:
        for thread in [self._look.threads[tid] for tid in tids]:
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                while self._still_rests(thread) and not self._stop(thread, alone=False):
                    time.sleep(_POLL_SECONDS)

    def _still_rests(self, thread: ThreadCopy) -> bool:
        """A sleeper that wakes often may be in some other call by the time of the stop."""
        tid, arch = thread.tid, self._look.arch
        if thread.state == "T":
            return procfs.switches(self._pid, tid).state in "Tt"
        if safety.signal_may_stray(self._pid, tid, asleep=True):
            return False
        while not self._history.quiet(self._pid, tid):
            if self._history.has_had_its_chance() or time.monotonic() > self._end:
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
                    found = self._judge(tid, since)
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
                alone = len(running) == 1
                if chosen and self._stop(ThreadCopy(chosen, "R", None, {}), alone=alone):
                    left.remove(chosen)
                elif chosen:
                    since.pop(chosen)  # it was in its own code

    def _judge(self, tid: int, since: dict[int, float]) -> safety.Quiet | bool:
        """Quiet if it may be stopped, True if there is no more to do, and False to ask again."""
        if self._look.read_asleep(tid):
            return True
        quiet = self._history.quiet(self._pid, tid)
        if not quiet:
            if self._history.naps(self._pid, tid) and self._look.read_asleep(tid, _NAP_SECONDS):
                return True
            reason = "it keeps making system calls that a stop could disturb"
            if not self._history.has_had_its_chance():
                return False
        elif safety.signal_may_stray(self._pid, tid, asleep=False):
            reason = "a child's exit could then interrupt its other threads"
        elif quiet.seconds - since.setdefault(tid, quiet.seconds) > _KERNEL_SECONDS:
            reason = safety.BUSY_IN_KERNEL
        else:
            return quiet
        self._look.spare(tid, reason)
        return True

    def _stop(self, thread: ThreadCopy, *, alone: bool) -> bool:
        """False if another tracer has it just now. Raises TimeoutError if it does not stop."""
        tid, look = thread.tid, self._look
        try:
            ptrace.seize(tid)
        except PermissionError:
            self._refused = self._refused or time.monotonic()
            if time.monotonic() > min(self._refused + OTHER_TRACER_SECONDS, self._end):
                raise
            return False
        ptrace.interrupt(tid)
        self._history.stopped(tid, asleep=thread.state != "R")
        stop = self._await_stop(tid)
        try:
            registers = ptrace.registers(tid, look.arch)
            if stop.ours:
                ptrace.undo_interruption(tid, registers, look.arch)
            look.copier.keep(*look.copier.read_stack(registers[look.arch.sp]))
            if alone:
                look.copier.copy_while_still()
        finally:
            ptrace.release(tid, stop)
        look.threads[tid] = ThreadCopy(tid, thread.state, thread.wait, registers)
        return True

    def _await_stop(self, tid: int) -> ptrace.Stop:
        start = time.monotonic()
        while not (stop := ptrace.poll(tid)):
            waited = time.monotonic() - start
            stalled = waited > _UNINTERRUPTIBLE_SECONDS and procfs.stat(self._pid, tid).state == "D"
            if stalled or waited > PROCESSOR_SECONDS:
                raise TimeoutError
            # A thread must be given a processor before it can stop, so do not compete for one.
            time.sleep(max(0.00002, waited / 8))
        return stop

"""From all that was seen of a rank's threads to what the rank is doing.

Each thread is judged alone, by `_thread_state`. `activity` then chooses the one that speaks for
the rank. In both, the first rule that applies decides.
"""

from __future__ import annotations

import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import syscalls
from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs
from padbpy.agent.mpi.polling import Loop, loops
from padbpy.agent.progress import threads
from padbpy.agent.progress.threads import ThreadHistory, Usage
from padbpy.agent.progress.wakers import Waker, Wakers
from padbpy.agent.stacks.unwind import Step
from padbpy.model.activity import Activity, Doing, Motion
from padbpy.model.stack import Thread, Wait
from padbpy.runtimes import is_c_library, operation

_FATAL = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
_OWNER = 8  # in glibc's pthread_mutex_t
MOST_POLLING_LOOKS = 24
_MOST_LOOKS = 4  # at a thread that does not poll
_HEARTBEAT_SECONDS = 15  # a second thread whose sleeps are longer is not just keeping time
# Any sign that a rank is not simply waiting, the surest first.
_NOT_WAITING: tuple[Doing, ...] = (
    *("busy", "io", "computing", "helper", "device"),
    *("starved", "unknown"),
)


class _State(NamedTuple):
    doing: Doing
    detail: str | None = None


_SELDOM_SEEN = _State("unknown", "its stack could not be read again")
_NEVER_SEEN = _State("unknown", "it is running, and its stack could not be read")
UNREAD_STACK = (_SELDOM_SEEN.detail, _NEVER_SEEN.detail)


def wants_another_look(history: ThreadHistory, motion: Motion) -> bool:
    """Whether one more sample of a thread could change what is said of it."""
    samples, looks = history.samples, history.looks
    if not samples or motion == "moved":
        return False
    if not history.in_call:  # one that polls is now and then caught between polls
        return bool(history.usage and history.usage.states[-1] == "R") and looks < _MOST_LOOKS
    if not any(sample.in_blocking_call for sample in samples):  # its polls may hide work
        return looks < MOST_POLLING_LOOKS
    copying = any(sample.copying for sample in samples)
    plainly_waits = motion == "still" and history.well_seen and not copying
    return not plainly_waits and looks < _MOST_LOOKS


def activity(
    target: Target,
    histories: Sequence[ThreadHistory],
    motion: Motion,
    wakers: Wakers,
    *,
    multiple: bool,
    spawned: bool,
) -> Activity:
    """What a rank is doing. `histories` has the main thread first.

    `multiple`: one thread may call the runtime while another waits in it.
    `spawned`: threads began during the window.
    """
    rank = _Rank(target, histories, motion)
    if stopped := rank.first("stopped"):
        return stopped
    if crashed := rank.first("crashed"):  # its handler may be waiting for a child
        return _with_waker(crashed, wakers.children())
    waiting = rank.first("mpi", "polling")
    # Only the main thread's deadlock outweighs work in other threads.
    if not waiting and (deadlock := rank.mutex_deadlock()):
        return deadlock
    if working := rank.first(*_NOT_WAITING):
        return working
    if spawned:
        return Activity("computing", motion)
    return _idle_rank(rank, waiting, wakers, multiple=multiple)


def _idle_rank(
    rank: _Rank, waiting: Activity | None, wakers: Wakers, *, multiple: bool
) -> Activity:
    """Every thread waits or sleeps. Which wait matters, and what else could end it?"""
    stuck = None if waiting else rank.most_telling_block()
    # Unless the runtime allows it, a thread that wakes may not send, though nothing stops it.
    may_act = multiple or not (waiting and waiting.doing == "mpi")
    if may_act and (sleeper := rank.sleeper_with_work(stuck)):
        return sleeper
    sleepers = [
        Waker(f"thread {history.thread.tid}, which is in a timed sleep", timed=may_act)
        for history in rank.doing("sleeping").values()
    ]
    blocked = list(rank.doing("blocked").values())
    if waiting and rank.motion != "moved":
        return _with_waker(waiting, [*sleepers, *wakers.of_wait_in_call(blocked)])
    if stuck and stuck.doing == "blocked":
        # No other thread can end a wait for a file.
        helpful = () if _is_on_file(stuck.wait) else sleepers
        return _with_waker(stuck, [*wakers.timers(blocked), *helpful])
    return waiting or stuck or Activity("unknown", rank.motion)


def _with_waker(activity: Activity, wakers: Iterable[Waker]) -> Activity:
    """Add the likeliest waker, which is one that needs only time."""
    if not (waker := max(wakers, key=lambda waker: waker.timed, default=None)):
        return activity
    return replace(activity, ticking=waker.timed, listening=not waker.timed, waker=waker.what)


class _Rank:
    """The states of a rank's main thread and of the program's others, by each one's index."""

    def __init__(self, target: Target, histories: Sequence[ThreadHistory], motion: Motion) -> None:
        self.motion = motion
        self._target = target
        self._histories = histories
        judge = _thread_state if any(h.samples for h in histories) else _unsampled_state
        self._states = {
            index: judge(target, history)
            for index, history in enumerate(histories)
            if index == 0 or history.is_programs
        }

    def doing(self, doing: Doing) -> dict[int, ThreadHistory]:
        return {i: self._histories[i] for i, state in self._states.items() if state.doing == doing}

    def first(self, *doings: Doing) -> Activity | None:
        """The first thread that does the first of these things that any does."""
        for doing in doings:
            for index in self.doing(doing):
                return Activity(doing, self.motion, index, self._states[index].detail)
        return None

    def mutex_deadlock(self) -> Activity | None:
        """The main thread waits for a mutex, and its holders wait for each other in a circle."""
        owners, chain = self._mutex_owners, [self._histories[0].thread.tid]
        while chain[-1] in owners and chain[-1] not in chain[:-1]:
            chain.append(owners[chain[-1]])
        if chain[-1] not in chain[:-1]:
            return None
        holder = "the same thread" if chain[1] == chain[0] else "a thread that is blocked too"
        return Activity("blocked", self.motion, 0, "a mutex", holder=holder)

    def most_telling_block(self) -> Activity | None:
        """A wait on the outside says more than one on a mutex, and that more than other futexes."""
        blocked, owners = self.doing("blocked"), self._mutex_owners
        if not blocked:
            return None
        index = min(
            blocked, key=lambda i: (_on_futex(blocked[i]), blocked[i].thread.tid not in owners)
        )
        history, target = blocked[index], self._target
        if owner := owners.get(history.thread.tid):
            return Activity("blocked", self.motion, index, "a mutex", holder=f"thread {owner}")
        wait = syscalls.wait_of(target.pid, history.thread.tid, history.sleep, target.memory_fd)
        in_state_d = history.usage and history.usage.states[-1] == "D"
        doing: Doing = "uninterruptible" if in_state_d else "blocked"
        return Activity(doing, self.motion, index, wait=wait, holder=history.holder)

    def sleeper_with_work(self, stuck: Activity | None) -> Activity | None:
        """A thread whose timed sleep is part of the program's work, unlike a heartbeat's.

        It is if the thread is the main one, if another may be waiting for it, or if it is long.
        """
        awaited = stuck and _on_futex(self._histories[stuck.thread])
        for index, history in self.doing("sleeping").items():
            if index == 0 or awaited or not _is_heartbeat(self._target, history):
                return Activity("sleeping", self.motion, index)
        return None

    @cached_property
    def _mutex_owners(self) -> dict[int, int]:
        """The tid that holds the mutex, by the tid of each thread that is blocked on one."""
        blocked = self.doing("blocked").values()
        return {h.thread.tid: tid for h in blocked if (tid := _mutex_owner(self._target, h))}


def _thread_state(target: Target, history: ThreadHistory) -> _State:
    usage, samples = history.usage, history.samples
    if usage is None:  # it ended, so it got somewhere
        return _State("computing")
    if state := _stopped(usage) or _crashed(target, history, usage) or _on_gpu(history):
        return state
    if usage.dormant and usage.states[-1] == "D":  # the kernel holds it, in a call or not
        return _State("blocked")
    if any(s.in_blocking_call for s in samples) or (history.thread.mpi_call and not samples):
        return _in_call(history, usage)
    if not usage.io_bytes and (state := _in_polling_loop(target, history, usage)):
        return state
    if usage.dormant and history.stood_still:
        return _asleep(history, usage)
    return _awake(history, usage, main=history.thread.tid == target.pid)


def _unsampled_state(target: Target, history: ThreadHistory) -> _State:
    """A rank that waits spins or naps too, and only a series of stacks tells that from work."""
    state = _thread_state(target, history)
    needs_stacks = history.usage and state.doing in ("computing", "sleeping", "starved")
    return _SELDOM_SEEN if needs_stacks else state


def _stopped(usage: Usage) -> _State | None:
    if set(usage.states) <= {"T", "t"} and usage.seconds < 0.005:
        return _State("stopped", "a debugger" if "t" in usage.states else None)
    return None


def _crashed(target: Target, history: ThreadHistory, usage: Usage) -> _State | None:
    """It stays in the handler for a fatal signal, and is not still writing its report."""
    handlers = [sample.handler for sample in history.samples]
    if usage.io_bytes or not (handlers and all(handlers) and handlers[-1]):
        return None
    name = _fatal_signal(target, history.thread, handlers[-1])
    return _State("crashed", name) if name else None


def _on_gpu(history: ThreadHistory) -> _State | None:
    libraries = [sample.gpu for sample in history.samples]
    return _State("device", libraries[0]) if libraries and all(libraries) else None


def _in_call(history: ThreadHistory, usage: Usage) -> _State:
    """A call is a wait only if nothing shows that the thread is getting anywhere."""
    samples = history.samples
    on_file = any(operation(sample.call or "").on_file for sample in samples)
    if usage.io_bytes:
        return _State("io" if on_file else "busy")
    if not history.stood_still or _mostly([sample.copying for sample in samples]):
        return _State("busy")
    if not history.well_seen:
        return _SELDOM_SEEN
    if on_file and usage.dormant and _is_on_file(history.thread.wait):  # not for other ranks
        return _State("blocked")
    return _State("mpi" if usage.was_scheduled else "starved")


def _in_polling_loop(target: Target, history: ThreadHistory, usage: Usage) -> _State | None:
    """A loop is a wait only if its code shows that it does nothing but poll."""
    found = _loops(target, history)
    if found is None:
        return None
    if found and all(loop and loop.idle for loop in found):
        if not history.well_seen:
            return _SELDOM_SEEN
        poll = found[0] and found[0].poll
        return _State("polling", poll) if usage.was_scheduled else _State("starved")
    # With no loop to read, a thread that is nearly always caught in a poll could be either.
    polls = [sample.call for sample in history.samples if sample.polling]
    if any(found) or len(polls) < 0.8 * MOST_POLLING_LOOKS:
        return None
    return _State("unknown", f"it keeps calling {polls[0]}, perhaps with no other work")


def _loops(target: Target, history: ThreadHistory) -> list[Loop | None] | None:
    """The polling loop around each sample, or around a script's frames. None if none can matter."""
    samples, frames = history.samples, history.thread.frames or ()
    if any(frame.language for frame in frames):
        return [loops.python_loop(target, frames)]
    # Whatever its loop holds, a thread that mostly runs code of its own is at work.
    if _mostly([not (sample.call or sample.in_c_library) for sample in samples]):
        return None
    return [loops.native_loop(target, sample.steps) for sample in samples]


def _asleep(history: ThreadHistory, usage: Usage) -> _State:
    """It slept in one place, outside any call, for the whole window."""
    if history.helper:
        return _State("helper", history.helper)
    if usage.sleep is None:
        return _State("unknown", "the kernel does not say what it sleeps in")
    return _State("sleeping" if threads.is_timed(usage.sleep) else "blocked")


def _awake(history: ThreadHistory, usage: Usage, *, main: bool) -> _State:
    """It ran during the window, outside any call."""
    # Ranks that wait use a processor too, or sleep between polls.
    if not (history.samples or history.thread.frames or usage.io_bytes):
        return _NEVER_SEEN
    # A second thread that logs a line now and then does not make a rank's wait into work.
    if _only_naps(usage) and not (main and usage.io_bytes):
        return _State("helper", history.helper) if history.helper else _State("sleeping")
    if not usage.was_scheduled:  # it may only be on its way back to sleep, after the pause
        return _State("starved")
    if usage.io_bytes and (usage.wakes > 1 or not history.samples):
        return _State("io")
    return _State("computing")


def _only_naps(usage: Usage) -> bool:
    """Whether it goes from one timed sleep to the next, and does next to nothing between."""
    timed = usage.sleep and threads.is_timed(usage.sleep)
    return bool(timed and usage.only_woke and (usage.wakes > 1 or usage.states[-1] == "S"))


def _is_heartbeat(target: Target, history: ThreadHistory) -> bool:
    limit = history.sleep and threads.time_limit(history.sleep, target.memory())
    return limit is not None and limit <= _HEARTBEAT_SECONDS


def _on_futex(history: ThreadHistory) -> bool:
    """Whether it waits for another thread, as far as its system call shows."""
    return bool(history.sleep and history.sleep.syscall == "futex")


def _is_on_file(wait: Wait | None) -> bool:
    return bool(wait and (wait.file or "").startswith("/"))


def _mostly(flags: Sequence[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _fatal_signal(target: Target, thread: Thread, handler: Step) -> str | None:
    """The name of the fatal signal that a thread is handling, if it is one."""
    with suppress(OSError, KeyError, Unreadable):
        # The kernel blocks a signal while its handler runs, but the program may block more or none.
        mask = int(procfs.status(target.pid, thread.tid)["SigBlk"], 16)
        blocked = [number for number in _FATAL if mask >> number - 1 & 1]
        if len(blocked) == 1:
            return blocked[0].name
        if any(f.function == "abort" and is_c_library(f.library) for f in thread.frames or ()):
            return "SIGABRT"
        if NATIVE and NATIVE.fault:
            return NATIVE.fault(target.memory().integer, handler.registers[NATIVE.sp])
    return None


def _mutex_owner(target: Target, history: ThreadHistory) -> int | None:
    """The tid that holds the mutex for which a thread waits."""
    frames, sleep = history.thread.frames or (), history.sleep
    names = [frame.function or "" for frame in frames[:4] if is_c_library(frame.library)]
    if sleep and _on_futex(history) and any("pthread_mutex_lock" in name for name in names):
        with suppress(Unreadable):
            return target.memory().integer(sleep.arguments[0] + _OWNER) or None
    return None

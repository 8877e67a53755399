"""From all that was seen of a rank's threads to what the rank is doing."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import syscalls
from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.syscalls import Sleep
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs
from padbpy.agent.mpi.polling import loops
from padbpy.agent.progress import threads
from padbpy.agent.progress.threads import ThreadHistory
from padbpy.agent.progress.wakers import Waker, Wakers
from padbpy.agent.stacks.unwind import Step
from padbpy.model.activity import Activity, Doing, Motion
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes import is_c_library, operation

_FATAL = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
_OWNER = 8  # in glibc's pthread_mutex_t


def crash(target: Target, thread: Thread, handler: Step) -> str | None:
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


def mutex_owner(target: Target, sleep: Sleep, frames: Sequence[Frame]) -> int | None:
    """The tid that holds the mutex for which a thread waits."""
    names = [frame.function or "" for frame in frames[:4] if is_c_library(frame.library)]
    if sleep.syscall == "futex" and any("pthread_mutex_lock" in name for name in names):
        with suppress(Unreadable):
            return target.memory().integer(sleep.arguments[0] + _OWNER) or None
    return None


MOST_POLLING_LOOKS = 24
_MOST_LOOKS = 4  # at a thread that does not poll
_HEARTBEAT_SECONDS = 15  # a second thread whose sleeps are longer is not just keeping time
_ITSELF, _BLOCKED_TOO = "the same thread", "a thread that is blocked too"
_NOT_WAITING: tuple[Doing, ...] = (
    *("busy", "io", "computing", "helper", "device"),
    *("starved", "unknown"),
)


class _Conduct(NamedTuple):
    doing: Doing
    detail: str | None = None


_UNSEEN = _Conduct("unknown", "its stack could not be read again")
_NO_STACK = _Conduct("unknown", "it is running, and its stack could not be read")
UNREAD_STACK = (_UNSEEN.detail, _NO_STACK.detail)


def wants_another_look(record: ThreadHistory, motion: Motion) -> bool:
    seen, looks = record.glimpses, record.looks
    if not seen or motion == "moved":
        return False
    if all(one.polling or not one.call for one in seen) and any(one.polling for one in seen):
        return looks < MOST_POLLING_LOOKS
    if not record.in_mpi:  # one that polls is now and then caught between polls
        return bool(record.use and record.use.states[-1] == "R") and looks < _MOST_LOOKS
    plain = motion == "still" and record.well_seen and not any(one.copying for one in seen)
    return not plain and looks < _MOST_LOOKS


def activity(
    target: Target,
    records: Sequence[ThreadHistory],
    motion: Motion,
    wakers: Wakers,
    *,
    multiple: bool,
    spawned: bool,
) -> Activity:
    """`multiple`: one thread may call MPI while another waits in it. `spawned`: threads began."""
    conduct = {
        index: _conduct(target, record)
        for index, record in enumerate(records)
        if index == 0 or record.is_programs
    }
    if not any(record.glimpses for record in records):
        # A rank that waits spins or naps too, and only a series of stacks tells it from work.
        for index, (doing, _) in conduct.items():
            if records[index].use and doing in ("computing", "sleeping", "starved"):
                conduct[index] = _UNSEEN

    def first(*kinds: Doing) -> Activity | None:
        found = ((i, one) for kind in kinds for i, one in conduct.items() if one.doing == kind)
        return next((Activity(one.doing, motion, i, one.detail) for i, one in found), None)

    if stopped := first("stopped"):
        return stopped
    if crashed := first("crashed"):
        return _with_waker(crashed, wakers.children())
    waiting = first("mpi", "polling")
    stuck = None if waiting else _blocked(target, records, conduct, motion)
    if stuck and stuck.holder in (_ITSELF, _BLOCKED_TOO):
        return stuck
    if working := first(*_NOT_WAITING):
        return working
    if spawned:
        return Activity("computing", motion)
    # Below MPI_THREAD_MULTIPLE a thread that wakes may not send, though nothing stops it.
    barred = bool(waiting and waiting.doing == "mpi" and not multiple)
    on_thread = stuck and (sleep := records[stuck.thread].sleep) and sleep.syscall == "futex"
    sleepers = [index for index, one in conduct.items() if one.doing == "sleeping"]
    for index in () if barred else sleepers:
        if index == 0 or on_thread or not _keeps_time(target, records[index]):
            return Activity("sleeping", motion, index)
    tids = (records[index].thread.tid for index in sleepers)
    threads = [Waker(f"thread {tid}, which is in a timed sleep", not barred) for tid in tids]
    blocked = [records[index] for index, one in conduct.items() if one.doing == "blocked"]
    if waiting and motion != "moved":
        return _with_waker(waiting, [*threads, *wakers.of_wait_in_mpi(blocked)])
    if stuck and stuck.doing == "blocked":
        on_file = stuck.wait and (stuck.wait.file or "").startswith("/")  # no thread's business
        return _with_waker(stuck, [*wakers.timers(blocked), *(() if on_file else threads)])
    return waiting or stuck or Activity("unknown", motion)


def _with_waker(activity: Activity, wakers: Iterable[Waker]) -> Activity:
    """With the likeliest, which is one that needs only time."""
    if not (waker := max(wakers, key=lambda one: one.timed, default=None)):
        return activity
    return replace(activity, ticking=waker.timed, listening=not waker.timed, waker=waker.what)


def _conduct(target: Target, record: ThreadHistory) -> _Conduct:
    use, seen = record.use, record.glimpses
    if use is None:
        return _Conduct("computing")
    if set(use.states) <= {"T", "t"} and use.seconds < 0.005:
        return _Conduct("stopped", "a debugger" if "t" in use.states else None)
    handler = seen[-1].handler if seen and all(one.handler for one in seen) else None
    if handler and not use.characters and (name := crash(target, record.thread, handler)):
        return _Conduct("crashed", name)
    if seen and all(one.gpu for one in seen):
        return _Conduct("device", seen[0].gpu)
    if use.dormant and use.states[-1] == "D":
        return _Conduct("blocked")
    if any(one.call and not one.polling for one in seen) or (record.thread.mpi_call and not seen):
        return _in_mpi(record, use)
    if not use.characters and (polling := _polling(target, record)):
        return polling if use.had_its_turn or polling.doing != "polling" else _Conduct("starved")
    return _outside_mpi(record, use, main=record.thread.tid == target.pid)


def _in_mpi(record: ThreadHistory, use: threads.Use) -> _Conduct:
    seen = record.glimpses
    on_file = any(operation(one.call or "").on_file for one in seen)
    if use.characters:
        return _Conduct("io" if on_file else "busy")
    if not record.stood_still or 2 * sum(one.copying for one in seen) > len(seen):
        return _Conduct("busy")
    if not record.well_seen:
        return _UNSEEN
    wait = record.thread.wait
    if on_file and use.dormant and wait and (wait.file or "").startswith("/"):
        return _Conduct("blocked")
    return _Conduct("mpi" if use.had_its_turn else "starved")


def _polling(target: Target, record: ThreadHistory) -> _Conduct | None:
    seen, frames = record.glimpses, record.thread.frames or ()
    polls = [one for one in seen if one.polling]
    if any(frame.language for frame in frames):
        found = [loops.python_loop(target, frames)]
    else:
        found = [loops.native_loop(target, one.steps) for one in seen]
        # Whatever its loop holds, a thread that mostly runs code of its own is at work.
        if 2 * sum(not (one.call or one.in_c_library) for one in seen) > len(seen):
            return None
    if found and all(loop and loop.idle for loop in found):
        polling = _Conduct("polling", found[0] and found[0].poll)
        return polling if record.well_seen else _UNSEEN
    if any(found) or len(polls) < 0.8 * MOST_POLLING_LOOKS:
        return None
    return _Conduct("unknown", f"it keeps calling {polls[0].call}, perhaps with no other work")


def _outside_mpi(record: ThreadHistory, use: threads.Use, *, main: bool) -> _Conduct:
    timed = bool(use.sleep and threads.is_timed(use.sleep))
    if use.dormant and record.stood_still:
        if record.helper:
            return _Conduct("helper", record.helper)
        if use.sleep is None:
            return _Conduct("unknown", "the kernel does not say what it sleeps in")
        return _Conduct("sleeping" if timed else "blocked")
    # Ranks that wait use a processor too, or sleep between polls.
    if not (record.glimpses or record.thread.frames or use.characters):
        return _NO_STACK
    # A second thread that logs a line now and then does not make a rank's wait into work.
    if (
        timed
        and use.slight
        and not (main and use.characters)
        and (use.wakes > 1 or use.states[-1] == "S")
    ):
        return _Conduct("helper", record.helper) if record.helper else _Conduct("sleeping")
    if not use.had_its_turn:  # it may only be on its way back to sleep, after the pause
        return _Conduct("starved")
    if use.characters and (use.wakes > 1 or not record.glimpses):
        return _Conduct("io")
    return _Conduct("computing")


def _blocked(
    target: Target, records: Sequence[ThreadHistory], conduct: dict[int, _Conduct], motion: Motion
) -> Activity | None:
    """The blocked thread that says the most: any that waits only for another thread comes last."""
    blocked = [index for index, one in conduct.items() if one.doing == "blocked"]
    owners = {}
    for index in blocked:
        thread, sleep = records[index].thread, records[index].sleep
        if owner := sleep and mutex_owner(target, sleep, thread.frames or ()):
            owners[thread.tid] = owner
    # Only the main thread's deadlock outweighs work in other threads.
    chain = [records[0].thread.tid]
    while chain[-1] in owners and chain[-1] not in chain[:-1]:
        chain.append(owners[chain[-1]])
    if chain[-1] in chain[:-1]:
        holder = _ITSELF if chain[1] == chain[0] else _BLOCKED_TOO
        return Activity("blocked", motion, 0, "a mutex", holder=holder)

    def vagueness(index: int) -> int:
        sleep = records[index].sleep
        return (
            0
            if not sleep or sleep.syscall != "futex"
            else 2 - (records[index].thread.tid in owners)
        )

    if not blocked:
        return None
    index = min(blocked, key=vagueness)
    if owner := owners.get(records[index].thread.tid):
        return Activity("blocked", motion, index, "a mutex", holder=f"thread {owner}")
    record = records[index]
    wait = syscalls.wait_of(target.pid, record.thread.tid, record.sleep, target.memory_fd)
    doing: Doing = "uninterruptible" if record.use and record.use.states[-1] == "D" else "blocked"
    return Activity(doing, motion, index, wait=wait, holder=record.holder)


def _keeps_time(target: Target, record: ThreadHistory) -> bool:
    sleep = record.sleep
    limit = sleep and threads.time_limit(sleep, target.memory())
    return limit is not None and limit <= _HEARTBEAT_SECONDS

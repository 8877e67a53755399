"""From all that was seen of a rank's threads to what the rank is doing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from padbpy.agent import syscalls
from padbpy.agent.polling import loops
from padbpy.agent.progress import causes, usage
from padbpy.agent.progress.glimpses import Glimpse
from padbpy.agent.target import Target
from padbpy.model.activity import Activity, Doing, Motion
from padbpy.model.stack import Thread, is_gpu, is_runtime

MOST_PAUSES = 24  # for a thread that polls
_MOST_LOOKS = 4  # for any other
_HEARTBEAT_SECONDS = 15  # a second thread whose sleeps are longer is not just keeping time
_ITSELF, _BLOCKED_TOO = "the same thread", "a thread that is blocked too"
_WORKING: tuple[Doing, ...] = ("busy", "io", "computing", "helper", "device")


class Record(NamedTuple):
    """One thread."""

    thread: Thread  # as the report shows it
    use: usage.Use | None  # None if it has ended
    glimpses: list[Glimpse]
    helper: str | None = None  # a process that it waits for, and that is at work
    holder: str | None = None  # or one that is not


class _Conduct(NamedTuple):
    doing: Doing
    detail: str | None = None


def runs_program(thread: Thread) -> bool:
    """False for MPI's own threads, a GPU driver's, and OpenMP's idle ones."""
    libraries = [frame.library for frame in thread.frames or ()]
    return bool(thread.incomplete) or not all(is_runtime(one) or is_gpu(one) for one in libraries)


def wants_another_look(record: Record, motion: Motion) -> bool:
    seen = record.glimpses
    if len(seen) < 2 or motion == "moved":
        return len(seen) < 2
    if all(one.polling or not one.call for one in seen) and any(one.polling for one in seen):
        return len(seen) < MOST_PAUSES
    if not any(one.call for one in seen):  # one that polls is now and then caught between polls
        return bool(record.use and record.use.states[-1] == "R") and len(seen) < _MOST_LOOKS
    return (motion != "still" or any(one.copying for one in seen)) and len(seen) < _MOST_LOOKS


def activity(
    target: Target, records: Sequence[Record], motion: Motion, *, multiple: bool, spawned: bool
) -> Activity:
    """`multiple`: one thread may call MPI while another waits in it. `spawned`: threads began."""
    conduct = {
        index: _conduct(target, record)
        for index, record in enumerate(records)
        if index == 0 or runs_program(record.thread) or record.thread.mpi_call
    }

    def first(*kinds: Doing) -> Activity | None:
        found = ((i, one) for kind in kinds for i, one in conduct.items() if one.doing == kind)
        return next((Activity(one.doing, motion, i, one.detail) for i, one in found), None)

    if halted := first("stopped", "crashed"):
        return halted
    waiting = first("mpi", "polling")
    if waiting and not multiple:
        return waiting
    stuck = None if waiting else _blocked(target, records, conduct, motion)
    if stuck and stuck.holder in (_ITSELF, _BLOCKED_TOO):
        return stuck
    if working := first(*_WORKING, "starved", "unknown"):
        return working
    if spawned:
        return Activity("computing", motion)
    sleepers = [index for index, one in conduct.items() if one.doing == "sleeping"]
    on_thread = stuck and (sleep := _sleep(records[stuck.thread])) and sleep.syscall == "futex"
    for index in sleepers:
        if index == 0 or on_thread or not _keeps_time(target, records[index]):
            return Activity("sleeping", motion, index)
    if waiting:
        asleep = (_sleep(records[i]) for i, one in conduct.items() if one.doing == "blocked")
        listening = any(not sleep or sleep.syscall != "futex" for sleep in asleep)
        return replace(waiting, ticking=bool(sleepers), listening=listening)
    return stuck or Activity("unknown", motion)


def _conduct(target: Target, record: Record) -> _Conduct:
    use, seen = record.use, record.glimpses
    if use is None:
        return _Conduct("computing")
    if set(use.states) <= {"T", "t"} and use.seconds < 0.005:
        return _Conduct("stopped", "a debugger" if "t" in use.states else None)
    handler = seen[-1].handler if seen and all(one.handler for one in seen) else None
    if handler and (name := causes.crash(target, record.thread, handler)):
        return _Conduct("crashed", name)
    if seen and all(one.gpu for one in seen):
        return _Conduct("device", seen[0].gpu)
    if use.dormant and use.states[-1] == "D":
        return _Conduct("blocked")
    if any(one.call and not one.polling for one in seen):
        return _in_mpi(record, use)
    if polling := _polling(target, record):
        return polling if use.had_its_turn or polling.doing != "polling" else _Conduct("starved")
    return _outside_mpi(record, use)


def _in_mpi(record: Record, use: usage.Use) -> _Conduct:
    seen = record.glimpses
    if len(seen) < 2:
        return _Conduct("unknown", "it could not be paused a second time")
    if len({(one.call, one.place) for one in seen}) > 1:
        return _Conduct("busy")
    if 2 * sum(one.copying for one in seen) > len(seen):
        return _Conduct("busy")
    if (seen[0].call or "").startswith("MPI_File_"):
        if use.characters:
            return _Conduct("io")
        if use.dormant and record.thread.wait and (record.thread.wait.file or "").startswith("/"):
            return _Conduct("blocked")
    return _Conduct("mpi" if use.had_its_turn else "starved")


def _polling(target: Target, record: Record) -> _Conduct | None:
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
        return _Conduct("polling", found[0] and found[0].poll)
    if any(found) or len(polls) < 0.8 * MOST_PAUSES:
        return None
    return _Conduct("unknown", f"it keeps calling {polls[0].call}, perhaps with no other work")


def _outside_mpi(record: Record, use: usage.Use) -> _Conduct:
    timed = bool(use.sleep and use.states[-1] == "S" and usage.is_timed(use.sleep))
    if use.dormant and len({one.place for one in record.glimpses}) <= 1:
        if record.helper:
            return _Conduct("helper", record.helper)
        if use.sleep is None:
            return _Conduct("unknown", "the kernel does not say what it sleeps in")
        return _Conduct("sleeping" if timed else "blocked")
    if not use.had_its_turn:  # it may only be on its way back to sleep, after the pause
        return _Conduct("starved")
    if timed and use.seconds < 0.02 + use.wakes * 50e-6:
        return _Conduct("helper", record.helper) if record.helper else _Conduct("sleeping")
    return _Conduct("io" if use.characters and use.wakes > 1 else "computing")


def _blocked(
    target: Target, records: Sequence[Record], conduct: dict[int, _Conduct], motion: Motion
) -> Activity | None:
    """The blocked thread that says the most: any that waits only for another thread comes last."""
    blocked = [index for index, one in conduct.items() if one.doing == "blocked"]
    owners = {}
    for index in blocked:
        thread, sleep = records[index].thread, _sleep(records[index])
        if owner := sleep and causes.mutex_owner(target, sleep, thread.frames or ()):
            owners[thread.tid] = owner
    # Only the main thread's deadlock outweighs work in other threads.
    chain = [records[0].thread.tid]
    while chain[-1] in owners and chain[-1] not in chain[:-1]:
        chain.append(owners[chain[-1]])
    if chain[-1] in chain[:-1]:
        holder = _ITSELF if chain[1] == chain[0] else _BLOCKED_TOO
        return Activity("blocked", motion, 0, "a mutex", holder=holder)

    def vagueness(index: int) -> int:
        sleep = _sleep(records[index])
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
    wait = syscalls.wait_of(target.pid, record.thread.tid, _sleep(record), target.memory_fd)
    doing: Doing = "uninterruptible" if record.use and record.use.states[-1] == "D" else "blocked"
    return Activity(doing, motion, index, wait=wait, holder=record.holder)


def _sleep(record: Record) -> syscalls.Sleep | None:
    return record.use.sleep if record.use else None


def _keeps_time(target: Target, record: Record) -> bool:
    sleep = _sleep(record)
    limit = sleep and usage.time_limit(sleep, target.memory())
    return limit is not None and limit <= _HEARTBEAT_SECONDS

"""What each blocked rank waits for, named as its user knows it.

Every phrase here follows "waiting for". Redaction keeps them, so none holds a command line.
"""

from __future__ import annotations

import contextlib
import logging
import os
import stat
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from padbpy.agent.capture.syscalls import Sleep
from padbpy.agent.inspect.examine import InspectedRanks
from padbpy.agent.inspect.inspector import Inspector
from padbpy.agent.linux import timeout
from padbpy.agent.progress import child, descriptors, idioms
from padbpy.agent.progress.descriptors import Descriptor
from padbpy.agent.progress.libraries import LibraryWaits, waiting_thread
from padbpy.agent.progress.partners import NodeProcesses
from padbpy.agent.progress.threads import runs_program
from padbpy.agent.ranks.node import Node
from padbpy.model.activity import Activity, Child
from padbpy.model.stack import Thread, Wait

_MOST_STACKS = 4  # the ranks of a node whose children's stacks are read
_MOST_WORKERS = 3  # of one rank, to find one that has a task
_MOST_NAMED = 2  # of several descriptors
_LOCKS = ("flock", "fcntl")
_OPEN_FLAGS = {"open": 1, "openat": 2}
_STANDARD = {False: {0: "standard input"}, True: {1: "standard output", 2: "standard error"}}
# What a thread on a futex waits for, by its innermost Python function.
_IN_FUNCTION = {
    "threading.py:_wait_for_tstate_lock": "another thread to end",
    "threading.py:join": "another thread to end",
    "queue.py:get": "an item from a queue",
    "queue.py:put": "room in a queue",
}


def named(node: Node, found: Mapping[int, Activity], deadline: float) -> Mapping[int, Activity]:
    """By pid, with `detail` and `child` filled in for the ranks that wait on the outside."""
    inspector = Inspector.current(node)
    waiting = [
        pid
        for pid, one in (found.items() if inspector else ())
        if one.doing in ("blocked", "helper")
        or (inspector and waiting_thread(one, inspector.ranks.threads[pid]) is not None)
    ]
    if not (waiting and inspector):
        return found
    now = time.monotonic()
    seconds = min(deadline - now, inspector.ranks.patience)  # for all the ranks together
    blockers = Blockers(inspector.ranks, now + seconds * 0.6)
    outcomes = timeout.by_key(lambda p: blockers.of(p, found[p]), waiting, now + seconds, seconds)
    for outcome in outcomes.values():
        if isinstance(outcome, Exception):
            logging.getLogger(__name__).debug("naming a wait", exc_info=outcome)
    return {**found, **{pid: one for pid, one in outcomes.items() if isinstance(one, Activity)}}


class Blockers:
    """For the ranks of one node. No child's stack is read after `deadline`."""

    def __init__(self, ranks: InspectedRanks, deadline: float) -> None:
        self._ranks = ranks
        self._processes = NodeProcesses({pid: t.rank for pid, t in ranks.targets.items()})
        self._children = child.Children(ranks, deadline)
        self._with_stacks: set[int] = set()
        self._libraries = LibraryWaits(self._processes, self._child, self._of_child)

    def of(self, pid: int, activity: Activity) -> Activity:
        threads = self._ranks.threads[pid]
        if found := self._libraries.of(pid, activity, threads):
            return found
        if activity.doing not in ("blocked", "helper"):
            return activity
        if activity.doing == "helper":
            sleep, wait = child.asleep(pid, threads[activity.thread].tid)
            family = self._processes.descendants(pid)
            working = [one for one in family if self._processes.name(one) == activity.detail]
            if working:
                return replace(activity, child=self._child(pid, working[0]))
            return self._on_lock(pid, sleep, replace(activity, wait=wait)) or activity
        # A runtime's thread may sleep in the same call as the one that tells.
        own = (threads[activity.thread], *filter(runs_program, threads))
        for thread in own if activity.wait and not activity.detail else ():
            sleep, wait = child.asleep(pid, thread.tid)
            if sleep and wait == activity.wait:
                return self._blocked(pid, thread, sleep, activity)
        return activity

    def _blocked(self, pid: int, thread: Thread, sleep: Sleep, activity: Activity) -> Activity:
        ends = self._processes.ends_of_chains(pid, sleep)
        for end in ends[:_MOST_WORKERS]:
            found = self._child(pid, end)
            if not child.is_idle_worker(found):
                its = Thread(end, found.frames, wait=found.wait)
                return replace(activity, child=found, detail=self._of_child(its))
        if not ends:
            if on_lock := self._on_lock(pid, sleep, activity):
                return on_lock
            thread = replace(thread, wait=activity.wait)
            return replace(activity, detail=self._thing(pid, thread, sleep))
        main = self._ranks.threads[pid][0]
        if not child.is_in_pool(main):  # the pool is idle, and has nothing to do with it
            return replace(activity, holder=None, wait=main.wait, detail=_in_function(main))
        idle = "" if ends[_MOST_WORKERS:] else ", which are all idle"
        return replace(activity, holder=None, detail=f"its pool's workers{idle}")

    def _on_lock(self, pid: int, sleep: Sleep | None, activity: Activity) -> Activity | None:
        """If it sleeps until the kernel gives it a file's lock."""
        if not (sleep and sleep.syscall in _LOCKS and activity.wait and activity.wait.file):
            return None
        holder = self._processes.foremost(self._processes.awaited(pid, sleep), pid)
        return replace(activity, awaits="lock", detail=activity.wait.file, holder=holder)

    def _child(self, rank: int, pid: int) -> Child:
        if len(self._with_stacks) < _MOST_STACKS:
            self._with_stacks.add(rank)
        return self._children.read(pid, stack=rank in self._with_stacks)

    def _of_child(self, thread: Thread) -> str | None:
        if self._processes.is_stopped(thread.tid):
            return "SIGCONT, since it has been stopped"
        sleep, _ = child.asleep(thread.tid, thread.tid)
        if sleep and sleep.syscall in ("wait4", "waitid"):
            name = self._names(self._processes.awaited(thread.tid, sleep), thread.tid)
            return f"its child {name}" if name else None
        return sleep and self._thing(thread.tid, thread, sleep)

    def _thing(self, pid: int, thread: Thread, sleep: Sleep) -> str | None:
        """None if there is no more to say than the thread's `wait` does."""
        file = thread.wait and thread.wait.file
        if idioms.kind_of(thread.frames) == "prompt":
            return "a command at a pdb prompt"
        if sleep.syscall == "futex":
            return _in_function(thread)
        if sleep.syscall in _OPEN_FLAGS and thread.wait and _is_fifo(pid, thread.wait):
            writes = sleep.arguments[_OPEN_FLAGS[sleep.syscall]] & os.O_ACCMODE
            return f"a {'reader' if writes else 'writer'} to open the FIFO {file}"
        if sleep.syscall in _LOCKS:
            holders = self._names(self._processes.awaited(pid, sleep), pid)
            return f"a lock on {file}" + (f", held by {holders}" if holders else "")
        ones = descriptors.awaited(pid, sleep)
        ones = [one for one in ones if not (ones[1:] and self._is_doorbell(one))]
        things = list(dict.fromkeys(filter(None, map(self._on, ones))))
        more = [f"{len(things) - _MOST_NAMED:,} more"] if things[_MOST_NAMED:] else []
        return ", or ".join(things[:_MOST_NAMED] + more) or None

    def _is_doorbell(self, one: Descriptor) -> bool:
        """An event loop keeps both ends of a pipe or socket, to be woken by its own threads."""
        return one.number > 2 and self._processes.users_of_other_end(one) == [one.pid]

    def _on(self, one: Descriptor) -> str | None:
        """A launcher passes on the job's input and output, so it is not named as their end."""
        stream = next((name for n, name in _STANDARD[one.writing].items() if one.is_same_as(n)), "")
        if stream and (one.number <= 2 or not one.is_socket):
            ends = self._names(self._processes.other_ends(one), one.pid)
            stream += f" (the FIFO {one.file})" if one.is_pipe and one.file[0] == "/" else ""
            if not one.writing:
                return stream + (f" from {ends}" if ends else "")
            return f"room in its {stream}, which {ends or 'its reader'} is not emptying"
        if one.is_pipe:
            return self._on_pipe(one)
        if one.is_socket:
            return self._on_socket(one)
        file = "the terminal" if one.file == "/dev/tty" else one.file
        if file.startswith("anon_inode:"):
            return "a change to a file" if "inotify" in file else None
        return f"a write to {file}" if one.writing else f"input from {file}"

    def _on_pipe(self, one: Descriptor) -> str:
        pipe = f"the FIFO {one.file}" if one.file.startswith("/") else "a pipe"
        users = self._processes.users_of_other_end(one)
        if ends := self._names([user for user in users if user != one.pid], one.pid):
            rest = f", which {ends} is not emptying" if one.writing else f" from {ends}"
        elif users:
            rest = f" that no other process is seen to {'read' if one.writing else 'write to'}"
        else:  # it is another user's
            rest = ", which is full" if one.writing else ""
        return f"{'room in' if one.writing else 'data on'} {pipe}{rest}"

    def _on_socket(self, one: Descriptor) -> str | None:
        found = self._processes.sockets.of(one)
        if found is None:
            return None
        own = f"{found.protocol} {'socket' if found.protocol == 'Unix' else 'port'} {found.own}"
        if found.listening:
            return f"a connection to {own}"
        if found.connecting:
            return f"{found.peer} to accept a connection"
        users = self._processes.users_of_other_end(one)
        ends = self._names([user for user in users if user != one.pid], one.pid)
        if not (peer := " at ".join(filter(None, (ends, found.peer)))):
            return f"data on {own}" if found.own and not one.writing else None
        over = "a Unix socket" if found.protocol == "Unix" else found.protocol
        what = f"{peer} to take what it sends" if one.writing else f"data from {peer}"
        return f"{what} over {over}"

    def _names(self, pids: Sequence[int], own: int) -> str:
        return (self._processes.foremost(pids, own) or "") + (" (among others)" if pids[1:] else "")


def _in_function(thread: Thread) -> str | None:
    """`wait` is how threading.py serves a queue."""
    frames = (frame for frame in thread.frames or () if frame.language and frame.function != "wait")
    return next((_IN_FUNCTION.get(f"{frame.file}:{frame.function}") for frame in frames), None)


def _is_fifo(pid: int, wait: Wait) -> bool:
    if wait.file and wait.channel not in ("wait_for_partner", "fifo_open"):
        with contextlib.suppress(OSError):
            top = "root" if wait.file.startswith("/") else "cwd"
            return stat.S_ISFIFO(os.stat(f"/proc/{pid}/{top}/{wait.file}").st_mode)
        return False
    return bool(wait.file)

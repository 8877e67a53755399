"""Copying a process's registers and stacks, without stopping it wherever that can be done.

A sleeping thread is read through /proc, and a running one is sampled by perf. A thread is stopped
only when neither serves and `safety` allows it, and then only for as long as the copying takes.
Unwinding, gdb and the queue readers all work on the copy afterwards.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable

from padbpy.agent import procfs, safety, syscalls
from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import Capture, Copier, ThreadCopy
from padbpy.agent.look import Look
from padbpy.agent.stopper import Stopper
from padbpy.agent.target import Target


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


def hold(
    target: Target,
    pages: Iterable[int] = (),
    insist: Collection[int] = (),
    history: safety.History | None = None,
) -> Capture:
    """Copy each thread's registers and the top of its stack, and `pages`.

    Sleeping threads in `insist` are stopped for the rest of their registers, if that is safe.
    Raises ProcessLookupError if the process has gone.
    """
    assert NATIVE
    tids = procfs.threads(target.pid)
    if not tids or procfs.stat(target.pid).started != target.started:
        raise ProcessLookupError(target.pid)
    look = Look(target, Copier(target, pages, len(tids), NATIVE), NATIVE)
    running = look.sample([tid for tid in tids if not look.read_asleep(tid)])
    resting = [
        one.tid
        for one in look.threads.values()
        if one.state == "T" or (one.may_insist and one.tid in insist)
    ]
    refusal = None
    if running or resting:
        refusal = Stopper(look, history or safety.History()).run(running, resting)
    threads = tuple(look.threads[tid] for tid in tids if tid in look.threads)
    if not threads:
        raise ProcessLookupError(target.pid)
    return Capture(threads, *look.copier.finish(), refusal)

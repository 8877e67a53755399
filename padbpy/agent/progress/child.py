"""A process that a rank waits for: its command, its wait and its stack.

It is never stopped or traced. If it sleeps it is read from /proc, and if it runs, by perf.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import time
from collections.abc import Iterable
from dataclasses import replace

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import syscalls
from padbpy.agent.capture.copies import Capture, Copier
from padbpy.agent.capture.images import Images
from padbpy.agent.capture.passive import PassiveReader
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.examine import InspectedRanks, examine
from padbpy.agent.linux import attach, limits, procfs
from padbpy.agent.progress import threads
from padbpy.agent.ranks.environment import environ_of
from padbpy.agent.ranks.node import SECRETS
from padbpy.agent.stacks import python
from padbpy.model.activity import Child
from padbpy.model.stack import Frame, Thread, Wait
from padbpy.privacy.masking import masked_arguments

_LONGEST_COMMAND = 1000
_PROCESSOR_SECONDS = 0.25  # for a running child to be given one
_ROOM_FOR_A_STACK = 96 * limits.MB
_POOLS = ("/multiprocessing/pool.py", "/concurrent/futures/")
_WORKER_LOOPS = ("worker", "_process_worker")


class Children:
    def __init__(self, ranks: InspectedRanks, deadline: float) -> None:
        self._ranks, self._deadline = ranks, deadline
        self._images = Images()

    def read(self, pid: int, *, stack: bool) -> Child:
        """Raises OSError if it has gone."""
        frames, room = None, limits.headroom()
        if (
            stack
            and time.monotonic() < self._deadline
            and (room is None or room >= _ROOM_FOR_A_STACK)
        ):
            try:
                frames = self._frames(pid)
            except OSError:
                logging.getLogger(__name__).debug("reading a child's stack", exc_info=True)
        return replace(without_stack(pid), frames=frames)

    def _frames(self, pid: int) -> tuple[Frame, ...] | None:
        if not (NATIVE and self._ranks.unwinder):
            return None
        with contextlib.closing(Target(pid, self._images)) as target:
            if target.elf_machine() != NATIVE.elf_machine:
                return None
            scripts = python.PythonStacks([target] if python.is_python(target) else [])
            scripts.sample(self._deadline, self._ranks.patience)
            (walk,) = examine(target, _copy_main_thread, self._ranks.unwinder, None, None).walks
            scripts.sample(self._deadline, self._ranks.patience)
            self._ranks.namer.learn(walk.steps)
        frames = tuple(frame for step in walk.steps for frame in self._ranks.namer.frames(step))
        return scripts.splice(pid, [Thread(pid, frames)])[0].frames or None


def without_stack(pid: int) -> Child:
    return Child(pid, _command(pid), asleep(pid, pid)[1])


def asleep(pid: int, tid: int) -> tuple[syscalls.Sleep | None, Wait | None]:
    """What a thread sleeps in just now."""
    sleep = threads.sleep_of(pid, tid)
    try:
        with open(attach.open_memory(pid), "rb", buffering=0) as memory:
            return sleep, syscalls.wait_of(pid, tid, sleep, memory.fileno())
    except OSError:
        return sleep, syscalls.wait_of(pid, tid, sleep, None)


def is_in_pool(thread: Thread) -> bool:
    """Whether a thread has called on one of Python's pools."""
    return any(map(_is_pools, thread.frames or ()))


def is_idle_worker(child: Child) -> bool:
    """Whether it is a pool's worker, and is waiting to be given a task."""
    frames = [frame for frame in child.frames or () if frame.language]
    return any(
        (inner.file, inner.function) == ("queues.py", "get")
        and outer.function in _WORKER_LOOPS
        and _is_pools(outer)
        for inner, outer in zip(frames, frames[1:])
    )


def _is_pools(frame: Frame) -> bool:
    return any(pool in (frame.path or "") for pool in _POOLS)


def _copy_main_thread(target: Target, pages: Iterable[int], *_: object) -> Capture:
    assert NATIVE
    reader = PassiveReader(target, Copier(target, pages, 1, NATIVE), NATIVE, _PROCESSOR_SECONDS)
    if not reader.read_asleep(target.pid) and reader.sample([target.pid]):
        reader.spare(target.pid, "it is running, and perf is refused")
    if target.pid not in reader.threads:
        raise ProcessLookupError(target.pid)
    return Capture((reader.threads[target.pid],), *reader.copier.finish())


def _command(pid: int) -> str:
    """As it would be typed, less the program's folder. It is masked before it is quoted or cut."""
    with contextlib.suppress(OSError):  # it may have secrets that the rank does not
        SECRETS.learn_environment(environ_of(pid).items())
    argv = procfs.words(f"/proc/{pid}/cmdline") or [procfs.stat(pid).name]
    program, *rest = masked_arguments(tuple(argv), SECRETS)
    title = " " in program  # which it has written over its arguments
    line = " ".join([program if title else os.path.basename(program), *map(shlex.quote, rest)])
    return line if len(line) <= _LONGEST_COMMAND else f"{line[:_LONGEST_COMMAND]}..."

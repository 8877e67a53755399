"""The threads' stacks, where a blocking call of the ucx and cm layers keeps its request.

They are searched in the running process, so a search only suggests places to read.
"""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.target import Target

# How much is read from each end of a stack's used pages: the main thread's, and another's.
_MAIN_ENDS, _THREAD_ENDS = 16 << 20, 1 << 20
_LARGEST = 1 << 32
_LARGEST_GUARD = 1 << 16
_UNNAMED = rb" 00000000 00:00 0 *(?:\[anon:.*)?\n"
_GUARDED = re.compile(rb"(?m)^(\w+)-(\w+) ---p" + _UNNAMED + rb"\2-(\w+) rw.p" + _UNNAMED)
_USED = bytes(b"01"[byte >> 6 != 0] for byte in range(256))  # in memory or in swap


class Stacks:
    def __init__(self, target: Target, *, threaded: bool) -> None:
        """`threaded` says that threads other than the first may call MPI."""
        self._target = target
        self._threaded = threaded
        self._whole = True

    @cached_property
    def blocks(self) -> list[tuple[int, bytes]]:
        """Runs of used pages, each with its address."""
        target, found = self._target, []
        first = [range(one.start, one.end) for one in target.maps.matching(r"\[stack\]")]
        others = [
            range(int(start, 16), int(end, 16))
            for guard, start, end in _GUARDED.findall(target.maps.text)
            if int(start, 16) - int(guard, 16) <= _LARGEST_GUARD
        ]
        if not first or (self._threaded and len(others) < self._threads() - 1):
            self._whole = False
        for stack in first + others:
            runs = self._used(stack)
            ends = _MAIN_ENDS if stack in first else _THREAD_ENDS
            if sum(map(len, runs)) > 2 * ends:
                self._whole &= stack not in first and not self._threaded
                runs = [*_lowest(runs, ends), *_highest(runs, ends)]
            for run in runs:
                with suppress(Unreadable):  # its thread may have ended
                    found.append((run.start, read_now(target.memory_fd, run.start, len(run))))
        return found

    @property
    def whole(self) -> bool:
        """Whether `blocks` has all that a call could be using."""
        return bool(self.blocks) and self._whole

    def _threads(self) -> int:
        try:
            return len(os.listdir(f"/proc/{self._target.pid}/task"))
        except OSError:
            return 0

    def _used(self, stack: range) -> list[range]:
        """Reading the other pages would make the kernel map them."""
        size, start = mmap.PAGESIZE, max(stack.start, stack.stop - _LARGEST)
        try:
            with open(f"/proc/{self._target.pid}/pagemap", "rb", buffering=0) as pagemap:
                count = (stack.stop - start) // size
                table = os.pread(pagemap.fileno(), 8 * count, start // size * 8)
        except OSError:
            return [stack]
        runs = re.finditer(b"1+", table[7::8].translate(_USED))
        return [range(start + run.start() * size, start + run.end() * size) for run in runs]


def _lowest(runs: list[range], size: int) -> Iterator[range]:
    for run in runs:
        if size > 0:
            yield run[:size]
        size -= len(run)


def _highest(runs: list[range], size: int) -> Iterator[range]:
    for run in reversed(runs):
        if size > 0:
            yield run[-size:]
        size -= len(run)

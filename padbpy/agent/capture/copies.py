"""What one look at a process gives: its threads' registers and stacks, and some other pages."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from padbpy.agent.arch.interface import Architecture
from padbpy.agent.capture.memory import PAGE, Memory
from padbpy.agent.capture.target import Target
from padbpy.lazy import dataclass
from padbpy.model.stack import Wait

STACK_BYTES = 256 << 10  # copied from each thread without being asked for
_ALL_STACK_BYTES = 4 << 20  # and from all but the main one together
_LEAF_BYTES = 64  # hold a leaf function's saved registers and return address


@dataclass(frozen=True)
class ThreadCopy:
    tid: int
    state: str
    wait: Wait | None
    # All of them if it was sampled or stopped, only sp and pc if it was left asleep, else none.
    registers: dict[str, int]
    spared: str | None = None  # why some or all are lacking
    may_stop: bool = False  # a stop would not disturb it, though it may lose its age
    may_insist: bool = False  # and nothing would be lost, so even a variable is worth one


@dataclass(frozen=True)
class Capture:
    """Each stack is of one instant. Other pages were copied before the stacks and after them."""

    threads: tuple[ThreadCopy, ...]
    pages: dict[int, bytes]
    earlier: dict[int, bytes]  # the first copy, of those pages that changed
    refusal: tuple[str, ...] | None = None  # the reason and remedy, if ptrace was refused

    def memory(self, target: Target) -> Memory:
        return Memory(target.memory_fd, self.pages, self.earlier)


class Copier:
    """Gathers a capture's pages. It makes the first copy of `pages` at once."""

    def __init__(
        self, target: Target, pages: Iterable[int], threads: int, architecture: Architecture
    ) -> None:
        self._target, self._arch = target, architecture
        share = _ALL_STACK_BYTES // max(1, threads) // PAGE * PAGE
        self._most = max(2 * PAGE, min(STACK_BYTES, share))
        self._runs = _runs(pages)
        self._stacks: list[tuple[int, bytes]] = []
        self._first = self._read_runs()
        self._last: list[bytes] | None = None

    def copy_while_still(self) -> None:
        """No thread can run, so one copy does for both."""
        self._first = self._last = self._read_runs()

    def read_stack(self, tid: int, sp: int) -> tuple[int, bytes]:
        """The top of a stack and its address, for `keep` if the thread has not run meanwhile."""
        # What follows the stack may be a mapped file or a device, which must not be touched.
        stack = self._target.maps.at(sp)
        if not stack:
            return sp, b""
        start = max(stack.start, (sp - self._arch.red_zone) // PAGE * PAGE)
        most = STACK_BYTES if tid == self._target.pid else self._most
        return start, self._read(start, min(stack.end - start, most))

    def keep(self, start: int, data: bytes) -> None:
        self._stacks.append((start, data))

    def keep_sampled(self, sp: int, data: bytes) -> None:
        """A sample lacks the variables that a leaf function keeps below the stack pointer.

        They are read now, and kept if the thread is still in the frame that was sampled.
        """
        below = self._arch.red_zone
        now = self._read(sp - below, below + _LEAF_BYTES)
        leaf = now[:below] if now[below:] == data[:_LEAF_BYTES] else b""
        self.keep(sp - len(leaf), leaf + data)

    def finish(self) -> tuple[dict[int, bytes], dict[int, bytes]]:
        """A capture's `pages` and `earlier`."""
        last = self._last or self._read_runs()
        earlier = self._paged(self._first)
        later = earlier if last == self._first else self._paged(last)
        pages = {at: page for at, page in later.items() if at in earlier}
        for start, data in self._stacks:
            end = start + len(data)
            for at in range(start - start % PAGE, end, PAGE):
                if at + PAGE > end and at not in pages:
                    break
                piece, offset = data[max(0, at - start) : at + PAGE - start], max(0, start - at)
                # Bytes that were never copied differ between the two, so they count as unknown.
                for copy, filler in ((pages, b"\0"), (earlier, b"\xff")):
                    rest = copy.get(at, filler * PAGE) if len(piece) < PAGE else b""
                    copy[at] = rest[:offset] + piece + rest[offset + len(piece) :]
        return pages, {at: earlier[at] for at in pages if earlier[at] != pages[at]}

    def _read_runs(self) -> list[bytes]:
        return [self._read(run.start, len(run)) for run in self._runs]

    def _read(self, start: int, size: int) -> bytes:
        with contextlib.suppress(OSError, OverflowError):
            return os.pread(self._target.memory_fd, size, start)
        return b""

    def _paged(self, copies: list[bytes]) -> dict[int, bytes]:
        return {
            run.start + offset: data[offset : offset + PAGE]
            for run, data in zip(self._runs, copies)
            for offset in range(0, len(data) - PAGE + 1, PAGE)
        }


def _runs(pages: Iterable[int]) -> list[range]:
    runs: list[range] = []
    for page in sorted(pages):
        start = runs.pop().start if runs and runs[-1].stop == page else page
        runs.append(range(start, page + PAGE))
    return runs

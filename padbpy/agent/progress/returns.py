"""Proof that a call is stuck, whatever the library and transport.

A breakpoint after it is not reached, and the rank's memory is quiet.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from itertools import islice
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture.checksums import MemoryChecksums
from padbpy.agent.capture.perf import Breakpoint
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.examine import Examination, InspectedRanks, examine
from padbpy.agent.progress.threads import ThreadSample, sample_threads

_MOST_THREADS = 4  # of a rank; each breakpoint takes a descriptor
_MOST_BYTES, _MOST_BYTES_A_RANK = 128 << 20, 8 << 20  # of the ranks' own memory, at one reading
QUIET_PAGES = 8  # of its memory, that a rank changed. Waiting changes up to six, for counters


class Returns:
    """Breakpoints at the return addresses of one rank's blocking calls, where perf is allowed."""

    def __init__(self, samples: Mapping[int, ThreadSample]) -> None:
        """`samples` are by tid."""
        self._samples = samples
        self._armed: dict[int, Breakpoint] = {}
        calls = (tid for tid, sample in samples.items() if sample.in_blocking_call and sample.place)
        self.refused = False  # by a setting that an administrator can change
        try:
            for tid in islice(calls, _MOST_THREADS):
                assert NATIVE
                self._armed[tid] = Breakpoint(tid, samples[tid].place[0], NATIVE)
        except OSError as error:
            self.refused = isinstance(error, PermissionError)

    @property
    def tids(self) -> list[int]:
        return list(self._armed)

    def confirm(self, samples: Mapping[int, ThreadSample]) -> None:
        """From a look after arming. A thread that is elsewhere by then may never meet its own."""
        for tid in self.tids:
            if tid not in samples or not samples[tid].is_like(self._samples[tid]):
                self._armed.pop(tid).close()

    def returned(self, tid: int) -> bool | None:
        """None if the thread has no breakpoint."""
        return self._armed[tid].was_hit if tid in self._armed else None

    def unreached(self, tids: Collection[int]) -> bool:
        """Whether just these threads have breakpoints, and none has reached its own."""
        return set(tids) == self._armed.keys() and not any(map(self.returned, tids))

    def close(self) -> None:
        while self._armed:
            self._armed.popitem()[1].close()


def memory_checksums(target: Target, look: Examination, ranks: int) -> MemoryChecksums:
    """Of one of a node's `ranks`, less its stacks. Raises OSError."""
    assert NATIVE
    stacks = [copy.registers[NATIVE.sp] for copy in look.capture.threads if copy.registers]
    return MemoryChecksums(target, stacks, min(_MOST_BYTES_A_RANK, _MOST_BYTES // ranks))


class _Stay(NamedTuple):
    name: int
    returns: Returns
    memory: MemoryChecksums


class Stays:
    """Breakpoints that are left from one check of `--run` to the next, for its guard."""

    def __init__(self) -> None:
        self._stays: dict[int, _Stay] = {}  # by pid
        self._wanted = False

    def name(
        self, ranks: InspectedRanks, pid: int, calls: Mapping[int, ThreadSample]
    ) -> int | None:
        """A number that is the same until one of these calls returns or the rank writes memory.

        `calls` has a sample of each thread that is in one, by tid. None if that cannot be watched.
        """
        target, stay, self._wanted = ranks.targets[pid], self._stays.pop(pid, None), True
        if stay and stay.returns.unreached(calls):
            memory = memory_checksums(target, ranks.seen[pid], len(ranks.seen))
            name = stay.name + (stay.memory.changed_pages(memory) > QUIET_PAGES)
            returns = stay.returns
        else:
            if stay:
                stay.returns.close()
            name, returns = time.monotonic_ns(), Returns(calls)
            if armed := returns.tids:
                look = examine(target, ranks.holder, ranks.unwinder, None, None, only=armed)
                returns.confirm(sample_threads(target, look, ranks.namer))
            if len(returns.tids) != len(calls):
                returns.close()
                return None
            memory = memory_checksums(target, ranks.seen[pid], len(ranks.seen))
        self._stays[pid] = _Stay(name, returns, memory)
        return name

    def release_unwanted(self) -> None:
        """At the start of each check. They go once a whole check has not asked for them."""
        while self._stays and not self._wanted:
            self._stays.popitem()[1].returns.close()
        self._wanted = False

"""Checksums of a process's own data, to tell whether it writes any.

Only pages that are already in memory are read, so none is allocated or brought back from swap.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import zlib
from collections.abc import Collection, Iterator

from padbpy.agent.capture.memory import PAGE, Unreadable, read_now
from padbpy.agent.capture.target import Target

_RUN = max(8 * PAGE, mmap.PAGESIZE)
_ENTRY = 8  # bytes of /proc/PID/pagemap for a page. The last has the bit for "present".
_PRESENT = re.compile(rb"[\x80-\xff]+")


class MemoryChecksums:
    """Of up to `most_bytes`: small mappings whole, and evenly spaced runs of the large ones.

    Mappings that hold one of the `stacks` addresses are left out. Raises OSError.
    """

    def __init__(self, target: Target, stacks: Collection[int], most_bytes: int) -> None:
        self._target = target
        self._runs = list(_runs(target, stacks, most_bytes // _RUN))
        self._first = self._read()

    def changed_pages(self) -> int:
        """Since the checksums were made. They are of 4 kB, though the machine's be larger."""
        return len({page for page, _ in self._first.items() ^ self._read().items()})

    def _read(self) -> dict[int, int]:
        sums, size = {}, mmap.PAGESIZE
        with open(f"/proc/{self._target.pid}/pagemap", "rb", buffering=0) as pagemap:
            for run in self._runs:
                table = os.pread(
                    pagemap.fileno(), len(run) // size * _ENTRY, run.start // size * _ENTRY
                )
                for present in _PRESENT.finditer(table[_ENTRY - 1 :: _ENTRY]):
                    start, length = run.start + present.start() * size, len(present[0]) * size
                    with contextlib.suppress(Unreadable):  # it has just been unmapped
                        data = memoryview(read_now(self._target.memory_fd, start, length))
                        for at in range(0, length, PAGE):
                            sums[start + at] = zlib.crc32(data[at : at + PAGE])
        return sums


def _runs(target: Target, stacks: Collection[int], room: int) -> Iterator[range]:
    """Each mapping in turn, from the smallest, gets an equal share of the runs that are left."""
    of_stacks = {mapping.start for mapping in map(target.maps.at, stacks) if mapping}
    spans = [
        range(mapping.start, mapping.end)
        for mapping in target.maps.matching(" rw-p ")
        if mapping.start not in of_stacks and not mapping.path.startswith("/dev/")
    ]
    for index, span in enumerate(sorted(spans, key=len)):
        starts = span[::_RUN]
        share = max(1, room // (len(spans) - index))
        starts = starts[:: -(-len(starts) // share)]
        room -= len(starts)
        yield from (range(start, min(start + _RUN, span.stop)) for start in starts)

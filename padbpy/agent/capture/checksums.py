"""Checksums of a process's own data, to tell whether it writes any.

Only pages that are already in memory are read, so none is allocated or brought back from swap.
"""

from __future__ import annotations

import contextlib
import mmap
import zlib
from collections.abc import Collection, Iterator
from itertools import chain

from padbpy.agent.capture.memory import PAGE, Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.linux.pagemap import Pagemap

_RUN = max(8 * PAGE, mmap.PAGESIZE)


class MemoryChecksums:
    """Of up to `most_bytes`: small mappings whole, and evenly spaced runs of the large ones.

    Mappings that hold one of the `stacks` addresses are left out. Raises OSError.
    """

    def __init__(self, target: Target, stacks: Collection[int], most_bytes: int) -> None:
        self._target = target
        self._runs = list(_runs(target, stacks, most_bytes // _RUN))
        self._first = self._read()

    def changed_pages(self, latest: MemoryChecksums | None = None) -> int:
        """Since the checksums were made. They are of 4 kB, though the machine's be larger.

        `latest` were made just now, and spare a reading if they are of the same pages.
        """
        now = latest._first if latest and latest._runs == self._runs else self._read()
        return len({page for page, _ in self._first.items() ^ now.items()})

    def _read(self) -> dict[int, int]:
        sums, fd = {}, self._target.memory_fd
        with contextlib.closing(Pagemap(self._target.pid)) as pagemap:
            for present in chain.from_iterable(map(pagemap.present, self._runs)):
                try:
                    data = memoryview(read_now(fd, present.start, len(present)))
                except Unreadable:  # it has just been unmapped
                    continue
                for at in range(0, len(data), PAGE):
                    sums[present.start + at] = zlib.crc32(data[at : at + PAGE])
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

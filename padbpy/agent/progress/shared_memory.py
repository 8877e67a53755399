"""Checksums of the shared memory through which a node's ranks exchange messages."""

from __future__ import annotations

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache
from typing import Literal, NamedTuple

from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs
from padbpy.agent.linux.pagemap import Pagemap
from padbpy.runtimes import RUNTIMES

Segment = tuple[str, int, str]  # device, inode and path

_PAGE = os.sysconf("SC_PAGE_SIZE")
_MOST_BYTES = 192 << 20  # at one reading: programs keep large data in shared windows too
_LARGEST_MAPPING = 4 << 30
_CHUNK = 1 << 20
# Reading a device's memory can have effects, and a file on a network may block.
_IN_MEMORY = re.compile(r"/dev/(shm/|zero|hugepages/)|/(SYSV|memfd:|anon_hugepage)")
_LIBRARY_FILE = re.compile(f"(?!/dev/).*({'|'.join(r.message_files for r in RUNTIMES)})")
# A process manager's tables change with no message between ranks.
_NOT_MESSAGES = re.compile(r"pmix[-_]|hwloc|/sem\.")


class _Run(NamedTuple):
    target: Target
    start: int
    size: int


class SharedMemory:
    """Only pages that a rank has touched are read, through that rank, so none is allocated."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self.segments: dict[int, set[Segment]] = defaultdict(set)  # by pid
        self._runs: dict[Segment, list[_Run]] = defaultdict(list)
        self._planned: dict[Segment, int] = defaultdict(int)  # a bit for each page of the file
        self._unread: set[Segment] = set()
        self._users: dict[Segment, set[int]] = defaultdict(set)  # of files that are not read
        for target in targets:
            self._plan(target)
        for segment, pids in self._users.items():
            for pid in pids if len(pids) > 1 else ():
                self.segments[pid].add(segment)
        room = _MOST_BYTES
        sizes = {segment: sum(run.size for run in runs) for segment, runs in self._runs.items()}
        for segment in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[segment]
            if room < 0:
                self._unread.add(segment)

    def read(self) -> dict[Segment, int]:
        """Segments that cannot be read whole are left out."""
        sums = {}
        for segment, runs in self._runs.items():
            try:
                if segment not in self._unread:
                    sums[segment] = _checksum(runs)
            except Unreadable:
                self._unread.add(segment)
        return sums

    def _plan(self, target: Target) -> None:
        mappings = []
        for mapping in target.maps.matching(" rw-s "):
            if (use := _use_of(mapping.path)) == "read":
                mappings.append(mapping)
            elif use == "unread":
                self._users[(*mapping.file, mapping.path)].add(target.pid)
        self.segments[target.pid] = {(*mapping.file, mapping.path) for mapping in mappings}
        try:
            with closing(Pagemap(target.pid)) as pagemap:
                for mapping in mappings:
                    self._add(target, mapping, pagemap)
        except OSError:
            self._unread |= self.segments[target.pid]

    def _add(self, target: Target, mapping: procfs.Mapping, pagemap: Pagemap) -> None:
        segment = (*mapping.file, mapping.path)
        runs, first = self._runs[segment], mapping.offset // _PAGE
        if mapping.offset + mapping.end - mapping.start > _LARGEST_MAPPING:
            self._unread.add(segment)
            return
        present = pagemap.bits(range(mapping.start, mapping.end))
        if not (fresh := present & ~(self._planned[segment] >> first)):
            return
        self._planned[segment] |= fresh << first
        for ones in re.finditer("1+", f"{fresh:b}"[::-1]):  # each run of fresh pages
            runs.append(_Run(target, mapping.start + ones.start() * _PAGE, len(ones[0]) * _PAGE))


@lru_cache(4096)
def _use_of(path: str) -> Literal["read", "unread"] | None:
    """None for a shared file that carries no messages, and for a device, which is a channel."""
    if _NOT_MESSAGES.search(path):
        return None
    if _IN_MEMORY.match(path) or _LIBRARY_FILE.match(path):
        return "read"
    return None if path.startswith("/dev/") else "unread"


def _checksum(runs: list[_Run]) -> int:
    total = 0
    for target, start, size in runs:
        for at in range(start, start + size, _CHUNK):
            data = read_now(target.memory_fd, at, min(_CHUNK, start + size - at))
            total = zlib.crc32(data, total)
    return total

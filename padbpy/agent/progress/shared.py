"""Checksums of the memory through which a node's ranks send each other messages."""

from __future__ import annotations

import os
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from padbpy.agent.maps import Mapping
from padbpy.agent.memory import Unreadable, read_now
from padbpy.agent.target import Target

Segment = tuple[str, int, str]  # device, inode and path

_PAGE = os.sysconf("SC_PAGE_SIZE")
_MOST_BYTES = 192 << 20  # at one reading: programs keep large data in shared windows too
_LARGEST_MAPPING = 4 << 30
_CHUNK = 1 << 20
# Reading a device's memory can have effects, and a file on a network may block.
_IN_MEMORY = re.compile(r"/dev/(shm/|zero|hugepages/)|/(SYSV|memfd:|anon_hugepage)")
_LIBRARY_FILE = re.compile(r"(?!/dev/).*(_segment|mpich_sh|ucx_shm|/ompi\.|/openmpi-sessions)")
# A process manager's tables change with no message between ranks.
_NOT_MESSAGES = re.compile(r"pmix[-_]|hwloc|/sem\.")
_PRESENT = bytes.maketrans(bytes(range(256)), b"0" * 128 + b"1" * 128)


class _Run(NamedTuple):
    target: Target
    start: int
    size: int


class SharedMemory:
    """Only pages that a rank has touched are read, through that rank, so none is allocated."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self.segments: dict[int, set[Segment]] = defaultdict(set)  # by pid
        self._runs: dict[Segment, list[_Run]] = defaultdict(list)
        self._taken: dict[Segment, int] = defaultdict(int)  # a bit for each page of the file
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
        every = [m for m in target.maps.matching(" rw-s ") if not _NOT_MESSAGES.search(m.path)]
        mappings = [one for one in every if _may_be_read(one)]
        for one in set(every).difference(mappings):
            self._users[(*one.file, one.path)].add(target.pid)
        self.segments[target.pid] = {(*one.file, one.path) for one in mappings}
        try:
            with open(f"/proc/{target.pid}/pagemap", "rb", buffering=0) as pagemap:
                for mapping in mappings:
                    self._add(target, mapping, pagemap.fileno())
        except OSError:
            self._unread |= self.segments[target.pid]

    def _add(self, target: Target, mapping: Mapping, pagemap: int) -> None:
        segment = (*mapping.file, mapping.path)
        runs, first = self._runs[segment], mapping.offset // _PAGE
        if mapping.offset + mapping.end - mapping.start > _LARGEST_MAPPING:
            self._unread.add(segment)
            return
        entry = struct.calcsize("Q")
        pages = (mapping.end - mapping.start) // _PAGE
        table = os.pread(pagemap, pages * entry, mapping.start // _PAGE * entry)
        present = int(table[entry - 1 :: entry].translate(_PRESENT)[::-1] or b"0", 2)
        fresh = present & ~(self._taken[segment] >> first)
        self._taken[segment] |= fresh << first
        runs += (_Run(target, mapping.start + at * _PAGE, n * _PAGE) for at, n in _ones(fresh))


def _may_be_read(mapping: Mapping) -> bool:
    return bool(_IN_MEMORY.match(mapping.path) or _LIBRARY_FILE.match(mapping.path))


def _ones(bits: int) -> Iterator[tuple[int, int]]:
    """Where each run of set bits starts, and its length."""
    for match in re.finditer("1+", f"{bits:b}"[::-1]):
        yield match.start(), len(match[0])


def _checksum(runs: list[_Run]) -> int:
    total = 0
    for target, start, size in runs:
        for at in range(start, start + size, _CHUNK):
            data = read_now(target.memory_fd, at, min(_CHUNK, start + size - at))
            total = zlib.crc32(data, total)
    return total

"""Whether each rank's messages moved, from readings that need no stack."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Callable, NamedTuple

from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs
from padbpy.agent.progress import network
from padbpy.model.activity import Motion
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
_PRESENT = bytes.maketrans(bytes(range(256)), b"0" * 128 + b"1" * 128)


class _Run(NamedTuple):
    target: Target
    start: int
    size: int


class _SharedMemory:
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
        every = [m for m in target.maps.matching(" rw-s ") if not _NOT_MESSAGES.search(m.path)]
        mappings = [mapping for mapping in every if _may_be_read(mapping)]
        for mapping in set(every).difference(mappings):
            self._users[(*mapping.file, mapping.path)].add(target.pid)
        self.segments[target.pid] = {(*mapping.file, mapping.path) for mapping in mappings}
        try:
            with open(f"/proc/{target.pid}/pagemap", "rb", buffering=0) as pagemap:
                for mapping in mappings:
                    self._add(target, mapping, pagemap.fileno())
        except OSError:
            self._unread |= self.segments[target.pid]

    def _add(self, target: Target, mapping: procfs.Mapping, pagemap: int) -> None:
        segment = (*mapping.file, mapping.path)
        runs, first = self._runs[segment], mapping.offset // _PAGE
        if mapping.offset + mapping.end - mapping.start > _LARGEST_MAPPING:
            self._unread.add(segment)
            return
        entry = struct.calcsize("Q")
        pages = (mapping.end - mapping.start) // _PAGE
        table = os.pread(pagemap, pages * entry, mapping.start // _PAGE * entry)
        present = int(table[entry - 1 :: entry].translate(_PRESENT)[::-1] or b"0", 2)
        fresh = present & ~(self._planned[segment] >> first)
        self._planned[segment] |= fresh << first
        runs += (_Run(target, mapping.start + at * _PAGE, n * _PAGE) for at, n in _ones(fresh))


def _may_be_read(mapping: procfs.Mapping) -> bool:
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


class _Reading(NamedTuple):
    segments: dict[Segment, int]
    connections: dict[int, network.Connection] | None
    packets: int | None
    datagrams: dict[int, int]
    channels: dict[int, network.Channels]  # by pid
    sequences: dict[int, Hashable | None]  # by pid

    def tcp(self, pid: int) -> dict[int, network.Connection] | None:
        own, every = self.channels.get(pid), self.connections
        if own is None or not own.visible or every is None:
            return None
        return {inode: every[inode] for inode in sorted(own.sockets) if inode in every}


class TrafficMonitor:
    """Compares readings of shared memory, the network, and the counts that `sequence` gives."""

    def __init__(
        self, targets: Mapping[int, Target], sequence: Callable[[Target], Hashable | None]
    ) -> None:
        self._targets = targets
        self._sequence = sequence
        self._shared = _SharedMemory(targets.values())
        self._readings: list[_Reading] = []

    def read(self) -> None:
        connections = network.connections()
        survey, found = network.Survey(connections or ()), {}
        for pid, target in self._targets.items():
            with contextlib.suppress(OSError):
                found[pid] = survey.channels(target)
        uncounted = {name for channels in found.values() for name in channels.uncounted}
        self._readings.append(
            _Reading(
                self._shared.read(),
                connections,
                network.infiniband() if network.INFINIBAND in uncounted else None,
                network.unread_datagrams() if uncounted & {"UDP", "UDPv6"} else {},
                found,
                {pid: self._sequence(target) for pid, target in self._targets.items()},
            )
        )

    def motion(self, pid: int) -> Motion:
        """Any movement of the rank's own outweighs silence. Shared memory moves for others too."""
        counted = _compare([reading.sequences[pid] for reading in self._readings])
        own = {self._tcp(pid), self._uncounted(pid)}
        if "moved" in (counted, *own):
            return "moved"
        shared = {
            _compare([reading.segments.get(segment) for reading in self._readings])
            for segment in self._shared.segments[pid]
        }
        order: tuple[Motion, ...] = ("moved", "undelivered", "unseen")
        found: Motion = next((motion for motion in order if motion in own | shared), "still")
        return "apart" if counted == "still" and found in ("moved", "unseen") else found

    def totals(self, pid: int) -> object | None:
        """From the latest reading, what changes with any message. None if some would not show."""
        reading = self._readings[-1]
        own, tcp, sequence = reading.channels.get(pid), reading.tcp(pid), reading.sequences[pid]
        segments = {key: reading.segments.get(key) for key in sorted(self._shared.segments[pid])}
        totals = (sequence, segments, _bytes(tcp))
        if sequence is not None:
            return totals
        if own is None or tcp is None or None in segments.values():
            return None
        if own.uncounted == {network.INFINIBAND} and reading.packets is not None:
            return totals, reading.packets
        return None if own.uncounted else totals

    def _tcp(self, pid: int) -> Motion:
        seen = [reading.tcp(pid) for reading in self._readings]
        motion = _compare([_bytes(each) for each in seen])
        waiting = all(each and any(link.waiting for link in each.values()) for each in seen)
        return "undelivered" if motion == "still" and waiting else motion

    def _uncounted(self, pid: int) -> Motion:
        own = [reading.channels[pid] for reading in self._readings if pid in reading.channels]
        uncounted = {name for channels in own for name in channels.uncounted}
        if not uncounted:
            return "still"
        if uncounted == {network.INFINIBAND}:
            # The ports count for other jobs and the file system too, so only silence says anything.
            silent = _compare([reading.packets for reading in self._readings]) == "still"
            return "still" if silent else "unseen"
        # A library that sends datagrams may be waiting to send a lost one again: only life shows.
        sockets = frozenset.intersection(*(channels.sockets for channels in own))
        unread = [{n: reading.datagrams.get(n) for n in sockets} for reading in self._readings]
        return "moved" if any(each != unread[0] for each in unread) else "unseen"


def _bytes(connections: dict[int, network.Connection] | None) -> object | None:
    return connections and {
        inode: (link.sent, link.received) for inode, link in connections.items()
    }


def _compare(values: list[object]) -> Motion:
    known = [value for value in values if value is not None]
    if any(value != known[0] for value in known):
        return "moved"
    return "still" if len(known) == len(values) > 1 else "unseen"

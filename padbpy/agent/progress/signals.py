"""Whether each rank's messages moved, from readings that need no stack."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Mapping
from typing import Callable, NamedTuple

from padbpy.agent.progress import channels, network
from padbpy.agent.progress.shared import Segment, SharedMemory
from padbpy.agent.target import Target
from padbpy.model.activity import Motion


class _Reading(NamedTuple):
    segments: dict[Segment, int]
    connections: dict[int, network.Connection] | None
    packets: int | None
    datagrams: dict[int, int]
    channels: dict[int, channels.Channels]  # by pid
    sequences: dict[int, Hashable | None]  # by pid

    def tcp(self, pid: int) -> dict[int, network.Connection] | None:
        own, every = self.channels.get(pid), self.connections
        if own is None or not own.visible or every is None:
            return None
        return {inode: every[inode] for inode in sorted(own.sockets) if inode in every}


class Signals:
    def __init__(
        self, targets: Mapping[int, Target], sequence: Callable[[Target], Hashable | None]
    ) -> None:
        self._targets = targets
        self._sequence = sequence
        self._shared = SharedMemory(targets.values())
        self._readings: list[_Reading] = []

    def read(self) -> None:
        connections = network.connections()
        survey, found = channels.Survey(connections or ()), {}
        for pid, target in self._targets.items():
            with contextlib.suppress(OSError):
                found[pid] = survey.channels(target)
        uncounted = {name for one in found.values() for name in one.uncounted}
        self._readings.append(
            _Reading(
                self._shared.read(),
                connections,
                network.infiniband() if channels.INFINIBAND in uncounted else None,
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
        segments = {one: reading.segments.get(one) for one in sorted(self._shared.segments[pid])}
        totals = (sequence, segments, _bytes(tcp))
        if sequence is not None:
            return totals
        if own is None or tcp is None or None in segments.values():
            return None
        if own.uncounted == {channels.INFINIBAND} and reading.packets is not None:
            return totals, reading.packets
        return None if own.uncounted else totals

    def _tcp(self, pid: int) -> Motion:
        seen = [reading.tcp(pid) for reading in self._readings]
        motion = _compare([_bytes(each) for each in seen])
        waiting = all(each and any(one.waiting for one in each.values()) for each in seen)
        return "undelivered" if motion == "still" and waiting else motion

    def _uncounted(self, pid: int) -> Motion:
        own = [one for reading in self._readings if (one := reading.channels.get(pid))]
        uncounted = {name for one in own for name in one.uncounted}
        if not uncounted:
            return "still"
        if uncounted == {channels.INFINIBAND}:
            # The ports count for other jobs and the file system too, so only silence says anything.
            silent = _compare([reading.packets for reading in self._readings]) == "still"
            return "still" if silent else "unseen"
        # A library that sends datagrams may be waiting to send a lost one again: only life shows.
        sockets = frozenset.intersection(*(one.sockets for one in own))
        unread = [{n: one.datagrams.get(n) for n in sockets} for one in self._readings]
        return "moved" if any(each != unread[0] for each in unread) else "unseen"


def _bytes(connections: dict[int, network.Connection] | None) -> object | None:
    return connections and {inode: (one.sent, one.received) for inode, one in connections.items()}


def _compare(values: list[object]) -> Motion:
    known = [value for value in values if value is not None]
    if any(value != known[0] for value in known):
        return "moved"
    return "still" if len(known) == len(values) > 1 else "unseen"

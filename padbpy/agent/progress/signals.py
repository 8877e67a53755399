"""Whether each rank's messages moved, from readings that need no pause."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Mapping
from typing import Callable, NamedTuple

from padbpy.agent.progress import network
from padbpy.agent.progress.shared import Segment, SharedMemory
from padbpy.agent.target import Target
from padbpy.model.activity import Motion


class _Reading(NamedTuple):
    segments: dict[Segment, int]
    connections: dict[int, network.Connection] | None
    packets: int | None
    endpoints: dict[int, network.Endpoints]  # by pid
    sequences: dict[int, Hashable | None]  # by pid


class Signals:
    def __init__(
        self, targets: Mapping[int, Target], sequence: Callable[[Target], Hashable | None]
    ) -> None:
        self._targets = targets
        self._sequence = sequence
        self._shared = SharedMemory(targets.values())
        self._readings: list[_Reading] = []

    def read(self) -> None:
        endpoints = {}
        for pid in self._targets:
            with contextlib.suppress(OSError):
                endpoints[pid] = network.endpoints(pid)
        self._readings.append(
            _Reading(
                self._shared.read(),
                network.connections(),
                network.infiniband() if any(one.fabrics for one in endpoints.values()) else None,
                endpoints,
                {pid: self._sequence(target) for pid, target in self._targets.items()},
            )
        )

    def sequence(self, pid: int) -> Motion:
        """By the library's own count of this rank's messages."""
        return _compare([reading.sequences[pid] for reading in self._readings])

    def transport(self, pid: int) -> Motion:
        """By all that could carry them. Shared memory carries other ranks' messages too."""
        motions = {
            _compare([reading.segments.get(segment) for reading in self._readings])
            for segment in self._shared.segments[pid]
        }
        motions |= {self._tcp(pid), self._fabric(pid)}
        order: tuple[Motion, ...] = ("moved", "undelivered", "unseen")
        return next((motion for motion in order if motion in motions), "still")

    def _tcp(self, pid: int) -> Motion:
        seen = []
        for reading in self._readings:
            own, every = reading.endpoints.get(pid), reading.connections
            if own is None or not own.visible or every is None:
                return "unseen"
            seen.append({inode: every[inode] for inode in own.sockets if inode in every})
        motion = _compare([{inode: one[:2] for inode, one in each.items()} for each in seen])
        waiting = all(any(one.waiting for one in each.values()) for each in seen)
        return "undelivered" if motion == "still" and waiting else motion

    def _fabric(self, pid: int) -> Motion:
        own = (reading.endpoints.get(pid) for reading in self._readings)
        fabrics = {name for one in own if one for name in one.fabrics}
        if not fabrics:
            return "still"
        # The ports' counters take in other jobs and the file system, so only silence says anything.
        silent = _compare([reading.packets for reading in self._readings]) == "still"
        return "still" if silent and fabrics == {"infiniband/"} else "unseen"


def _compare(values: list[object]) -> Motion:
    known = [value for value in values if value is not None]
    if any(value != known[0] for value in known):
        return "moved"
    return "still" if len(known) == len(values) > 1 else "unseen"

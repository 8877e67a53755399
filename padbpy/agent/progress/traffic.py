"""Whether each rank's messages moved, from readings of the network and of shared memory."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Hashable, Mapping
from typing import Callable, NamedTuple

from padbpy.agent.capture.target import Target
from padbpy.agent.progress import channels, sockets
from padbpy.agent.progress.channels import Channels, Survey
from padbpy.agent.progress.shared_memory import Segment, SharedMemory
from padbpy.agent.progress.sockets import Connection
from padbpy.model.activity import Motion

_CHATTER_BYTES = 4096  # in a window


class _Reading(NamedTuple):
    segments: dict[Segment, int]
    connections: dict[int, Connection]
    packets: dict[str, int | None]  # by card
    datagrams: dict[int, int]
    channels: dict[int, Channels]  # by pid
    sequences: dict[int, Hashable | None]  # by pid

    def tcp(self, pid: int, only: Container[int] | None = None) -> dict[int, Connection] | None:
        own, every = self.channels.get(pid), self.connections
        if own is None or not own.visible:
            return None
        inodes = (inode for inode in sorted(own.sockets) if only is None or inode in only)
        return {inode: every[inode] for inode in inodes if inode in every}


class Numbered(NamedTuple):
    """A rank whose runtime counts each operation as it is issued, and as it finishes.

    Whatever else the rank has open, such as a store's or a logger's socket, is chatter.
    """

    first: Hashable | None  # its counts before it was looked at
    sockets: Container[int] | None  # the inodes of those that carry the data, if they are known


class Totals(NamedTuple):
    """One rank at one reading. `packets` is None if some message might show in neither."""

    counted: object  # changes only with messages
    packets: int | None  # through the cards whose messages `counted` misses, whoever sent them


class TrafficMonitor:
    """Compares readings of shared memory, the network, and the counts that `sequence` gives."""

    def __init__(
        self,
        targets: Mapping[int, Target],
        sequence: Callable[[Target], Hashable | None],
        numbered: Mapping[int, Numbered] | None = None,
    ) -> None:
        self._numbered = numbered or {}
        self._targets = targets
        self._sequence = sequence
        self._shared = SharedMemory(targets.values())
        self._readings: list[_Reading] = []
        self._segments: dict[Segment, Motion] = {}  # over all the readings so far

    def read(self) -> None:
        connections = sockets.tcp_connections()
        survey, found = Survey(connections), {}
        for pid, target in self._targets.items():
            with contextlib.suppress(OSError):
                found[pid] = survey.channels(target)
        cards = {card for own in found.values() for card in own.cards}
        udp = any(own.protocols & {"UDP", "UDPv6"} for own in found.values())
        self._readings.append(
            _Reading(
                self._shared.read(),
                connections or {},
                {card: channels.packets(card) for card in cards},
                sockets.unread_datagrams() if udp else {},
                found,
                {pid: self._sequence(target) for pid, target in self._targets.items()},
            )
        )
        self._segments = {
            segment: _compare([reading.segments.get(segment) for reading in self._readings])
            for segment in set().union(*self._shared.segments.values())
        }

    def moved(self, pid: int) -> bool:
        """Whether something that counts for this rank alone did."""
        if motion := self._by_numbers(pid):
            return motion == "moved"
        return "moved" in (self._counted(pid), self._tcp(pid)) or self._datagrams_moved(pid)

    def motion(self, pid: int, *, stuck: bool = False, shared: bool = True) -> Motion:
        """Any movement of the rank's own outweighs silence.

        `stuck`: its call has not returned and its memory is quiet, which speaks for the channels
        that are not counted. `shared`: what moves in shared memory is taken for its doing.
        """
        if by_numbers := self._by_numbers(pid):
            return by_numbers
        counted, tcp = self._counted(pid), self._tcp(pid)
        segments = {self._segments.get(segment, "unseen") for segment in self._shared.segments[pid]}
        if stuck and counted != "moved" and not self._in_bulk(pid):
            # A device moves data by itself, and one large message can leave memory as it was.
            motions: set[Motion] = {"apart" if self._unseen_devices(pid) else "still"}
            motions |= {tcp} if tcp == "undelivered" else set()
            motions |= {"unseen"} if shared and "moved" in segments else set()
        elif self.moved(pid):
            return "moved"
        else:
            motions = {tcp, "unseen" if self.uncounted(pid) else "still"}
            motions |= {"unseen" if one == "moved" and not shared else one for one in segments}
        order: tuple[Motion, ...] = ("moved", "undelivered", "unseen", "apart")
        found: Motion = next((motion for motion in order if motion in motions), "still")
        return "apart" if counted == "still" and found in ("moved", "unseen") else found

    def uncounted(self, pid: int) -> list[str]:
        """In words, what may have carried its messages unseen.

        A library that sends datagrams may be waiting to send a lost one again, so only life shows.
        """
        protocols = {name for own in self._channels(pid) for name in own.protocols}
        return [*self._unseen_devices(pid), *(f"{name} sockets" for name in sorted(protocols))]

    def totals(self, pid: int) -> Totals:
        """From the latest reading."""
        reading = self._readings[-1]
        own, tcp, sequence = reading.channels.get(pid), reading.tcp(pid), reading.sequences[pid]
        segments = {key: reading.segments.get(key) for key in sorted(self._shared.segments[pid])}
        counted = (sequence, segments, _bytes(tcp))
        if sequence is not None:
            return Totals(counted, 0)
        if own is None or tcp is None or None in segments.values() or own.devices or own.protocols:
            return Totals(counted, None)
        packets = [reading.packets[card] for card in own.cards]
        return Totals(counted, None if None in packets else sum(filter(None, packets)))

    def _by_numbers(self, pid: int) -> Motion | None:
        """None unless the rank's runtime numbers its operations, or where only silence can tell."""
        if not (own := self._numbered.get(pid)):
            return None
        counted = _compare([own.first, *(reading.sequences[pid] for reading in self._readings)])
        if counted == "moved":
            return "moved"
        if counted == "unseen":
            if own.sockets is None or self._tcp(pid) != "moved":
                return None
            return "moved" if self._tcp(pid, own.sockets) == "moved" else "unseen"
        if own.sockets is None:
            tcp: Motion = "moved" if self._in_bulk(pid) else "still"
        else:
            tcp = self._tcp(pid, own.sockets)
        cards = any(channels.cards for channels in self._channels(pid))
        return "apart" if tcp == "unseen" or (tcp == "still" and cards) else tcp

    def _channels(self, pid: int) -> list[Channels]:
        return [reading.channels[pid] for reading in self._readings if pid in reading.channels]

    def _counted(self, pid: int) -> Motion:
        return _compare([reading.sequences[pid] for reading in self._readings])

    def _in_bulk(self, pid: int) -> bool:
        """More than a library's chatter. One large message can leave a rank's memory as it was."""
        links = (self._readings[0].tcp(pid) or {}, self._readings[-1].tcp(pid) or {})
        before, after = (sum(one.sent + one.received for one in at.values()) for at in links)
        return abs(after - before) > _CHATTER_BYTES or self._datagrams_moved(pid)

    def _tcp(self, pid: int, only: Container[int] | None = None) -> Motion:
        seen = [reading.tcp(pid, only) for reading in self._readings]
        motion = _compare([_bytes(links) for links in seen])
        waiting = all(links and any(link.waiting for link in links.values()) for links in seen)
        return "undelivered" if motion == "still" and waiting else motion

    def _unseen_devices(self, pid: int) -> list[str]:
        """A card counts for other jobs and the file system too, so only its silence tells."""
        found = []
        for card in sorted({card for own in self._channels(pid) for card in own.cards}):
            motion = _compare([reading.packets.get(card) for reading in self._readings])
            if motion != "still":
                found.append(f"the busy card {card}" if motion == "moved" else f"the card {card}")
        return found + sorted({name for own in self._channels(pid) for name in own.devices})

    def _datagrams_moved(self, pid: int) -> bool:
        if not (seen := self._channels(pid)):
            return False
        inodes = frozenset.intersection(*(own.sockets for own in seen))
        unread = [{n: reading.datagrams.get(n) for n in inodes} for reading in self._readings]
        return any(later != unread[0] for later in unread)


def _bytes(connections: dict[int, Connection] | None) -> object | None:
    return connections and {
        inode: (link.sent, link.received) for inode, link in connections.items()
    }


def _compare(values: list[object]) -> Motion:
    known = [value for value in values if value is not None]
    if any(value != known[0] for value in known):
        return "moved"
    return "still" if len(known) == len(values) > 1 else "unseen"

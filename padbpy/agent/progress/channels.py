"""What could carry a process's messages.

Silence proves something only if every channel is counted. So what is harmless is listed, and
anything else, such as a UDP socket or a device that padbpy has never met, is a channel.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Container, Iterator
from functools import cached_property, lru_cache
from itertools import filterfalse
from typing import NamedTuple

from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs

_CARDS, _VERBS = "/sys/class/infiniband", "/sys/class/infiniband_verbs"
# What each driver calls the packets that a port has sent and received. The first is the standard's.
_PACKET_COUNTERS = (
    ("counters/port_xmit_packets", "counters/port_rcv_packets"),
    ("hw_counters/tx_pkts", "hw_counters/rx_pkts"),  # efa, bnxt_re
    ("hw_counters/sent_pkts", "hw_counters/rcvd_pkts"),  # rxe
)
_PORT_DOWN = b"1:"
_STALEST_MILLISECONDS = 100  # for which the kernel may keep its copy of hw_counters
_HARMLESS = re.compile(
    r"(?!/dev/)/.*|pipe:.*"  # what is read from or written to these is counted for each thread
    r"|/dev/(null|zero|full|u?random|console|ptmx|tty\w*|pts/.*|(shm|hugepages)(/.*)?)( .deleted.)?"
    r"|/dev/infiniband/rdma_cm"  # which only makes connections
    r"|anon_inode:(\[(event(fd|poll)|(timer|signal|pid|userfault)fd|perf_event|infinibandevent)\]"
    r"|inotify)|pidfd:.*"
)
_HARMLESS_SOCKET = re.compile(r"TCP(v6)?|NETLINK|UNIX(-STREAM)?")
_UNIX_LISTENS = "00010000"
_UNIX_DATAGRAM = "0002"
_AUTOMATIC_NAME = r"@[0-9a-f]{5}"


class Channels(NamedTuple):
    sockets: frozenset[int]  # inodes
    cards: frozenset[str]  # for RDMA, such as mlx5_0
    devices: frozenset[str]  # any others
    protocols: frozenset[str]  # of the sockets that are not counted
    visible: bool  # it is in the agent's network namespace


class Survey:
    """The node at one moment. `connections` are the inodes of TCP's, if those are counted."""

    def __init__(self, connections: Container[int] | None) -> None:
        self._connections = connections

    def channels(self, target: Target) -> Channels:
        pid = target.pid
        files = {number: file for number, file in procfs.descriptors(pid).items() if number > 2}
        sockets = {n: int(file[8:-1]) for n, file in files.items() if file.startswith("socket:[")}
        others = [file for number, file in files.items() if number not in sockets]
        others += [m.path for m in target.maps.matching(" rw-s ") if m.path.startswith("/dev/")]
        unknown = set(filterfalse(_is_harmless, others))
        cards = {file: card for file in unknown if (card := card_of(file))}
        return Channels(
            frozenset(sockets.values()),
            frozenset(cards.values()),
            frozenset(unknown.difference(cards)),
            frozenset(self._protocols(target, sockets)),
            os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net"),
        )

    def _protocols(self, target: Target, sockets: dict[int, int]) -> Iterator[str]:
        for number, inode in sockets.items():
            if inode in (self._connections or ()):
                continue
            try:
                name = os.getxattr(f"/proc/{target.pid}/fd/{number}", "system.sockprotoname")
            except FileNotFoundError:
                continue
            protocol = name.rstrip(b"\0").decode(errors="replace")
            serves = protocol.startswith("UNIX") and self._serves(target, inode)
            blind = protocol.startswith("TCP") and self._connections is None
            if serves or blind or not _HARMLESS_SOCKET.fullmatch(protocol):
                yield protocol

    def _serves(self, target: Target, inode: int) -> bool:
        """Whether a Unix socket has a name, as one end must if it joins two ranks.

        The rest lead to the launcher. UCX's named ones only wake a rank for its shared memory.
        """
        if inode not in self._named_unix:
            return False
        kind, name = self._named_unix[inode]
        doorbell = kind == _UNIX_DATAGRAM and re.fullmatch(_AUTOMATIC_NAME, name)
        return not (doorbell and b"/libuct" in target.maps.text)

    @cached_property
    def _named_unix(self) -> dict[int, tuple[str, str]]:
        """By inode: the type and name of each that data can arrive on."""
        rows = (line.split() for line in os.fsdecode(procfs.read("/proc/net/unix")).split("\n")[1:])
        return {
            int(row[6]): (row[4], row[7])
            for row in rows
            if len(row) > 7 and row[6].isdigit() and row[3] != _UNIX_LISTENS
        }


@lru_cache(4096)
def _is_harmless(file: str) -> bool:
    return bool(_HARMLESS.fullmatch(file))


def card_of(device: str, root: str = _VERBS) -> str | None:
    """The card that a file such as /dev/infiniband/uverbs0 gives the use of."""
    if match := re.fullmatch(r"/dev/infiniband/(uverbs\d+)", device):
        with contextlib.suppress(OSError):
            return os.fsdecode(procfs.read(f"{root}/{match[1]}/ibdev")).strip()
    return None


def packets(card: str, root: str = _CARDS) -> int | None:
    """Through all a card's ports, whoever sent them. None if some might not be counted."""
    try:
        ports = [f"{root}/{card}/ports/{port}" for port in os.listdir(f"{root}/{card}/ports")]
        up = [port for port in ports if not procfs.read(f"{port}/state").startswith(_PORT_DOWN)]
        counts = list(map(_port_packets, up))
    except (OSError, ValueError):
        return None
    return None if None in counts else sum(filter(None, counts))


def _port_packets(port: str) -> int | None:
    for names in _PACKET_COUNTERS:
        with contextlib.suppress(FileNotFoundError):
            counts = [int(procfs.read(f"{port}/{name}")) for name in names]
            cached = names[0].startswith("hw_")
            if cached and int(procfs.read(f"{port}/hw_counters/lifespan")) > _STALEST_MILLISECONDS:
                return None
            # Old cards' counters stop at the largest value, and some drivers leave theirs at zero.
            if any(counts) and 0xFFFFFFFF not in counts:
                return sum(counts)
    return None

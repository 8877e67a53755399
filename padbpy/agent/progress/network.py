"""The channels through which a message could reach a process, and the kernel's counts for them.

Silence proves something only if every one of these is counted. So what is harmless is listed, and
anything else, such as a UDP socket or a device that padbpy has never met, is a channel.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import socket
import struct
from collections.abc import Container, Iterator
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs

INFINIBAND = "/dev/infiniband"
_HARMLESS = re.compile(
    r"(?!/dev/)/.*|pipe:.*"  # what is read from or written to these is counted for each thread
    r"|/dev/(null|zero|full|u?random|console|ptmx|tty\w*|pts/.*|(shm|hugepages)(/.*)?)( .deleted.)?"
    r"|anon_inode:(\[(event(fd|poll)|(timer|signal|pid|userfault)fd|perf_event|infinibandevent)\]"
    r"|inotify)|pidfd:.*"
)
_HARMLESS_SOCKET = re.compile(r"TCP(v6)?|NETLINK|UNIX(-STREAM)?")
_UNIX_LISTENS = "00010000"
_UNIX_DATAGRAM = "0002"
_AUTOMATIC_NAME = re.compile(r"@[0-9a-f]{5}")


class Channels(NamedTuple):
    sockets: frozenset[int]  # inodes
    uncounted: frozenset[str]  # protocols and devices
    visible: bool  # it is in the agent's network namespace


class Survey:
    """The node at one moment. `connections` are the inodes of the sockets that are counted."""

    def __init__(self, connections: Container[int]) -> None:
        self._connections = connections

    def channels(self, target: Target) -> Channels:
        pid = target.pid
        files = {number: file for number, file in procfs.descriptors(pid).items() if number > 2}
        sockets = {n: int(file[8:-1]) for n, file in files.items() if file.startswith("socket:[")}
        others = [file for number, file in files.items() if number not in sockets]
        others += [mapping.path for mapping in target.maps.matching(r" rw-s \S+ \S+ \S+ +/dev/")]
        unknown = {file for file in others if not _HARMLESS.fullmatch(file)}
        uncounted = {INFINIBAND if file.startswith(INFINIBAND) else file for file in unknown}
        return Channels(
            frozenset(sockets.values()),
            frozenset(uncounted.union(self._protocols(target, sockets))),
            os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net"),
        )

    def _protocols(self, target: Target, sockets: dict[int, int]) -> Iterator[str]:
        for number, inode in sockets.items():
            if inode in self._connections:
                continue
            try:
                name = os.getxattr(f"/proc/{target.pid}/fd/{number}", "system.sockprotoname")
            except FileNotFoundError:
                continue
            protocol = name.rstrip(b"\0").decode(errors="replace")
            serves = protocol.startswith("UNIX") and self._serves(target, inode)
            if serves or not _HARMLESS_SOCKET.fullmatch(protocol):
                yield protocol

    def _serves(self, target: Target, inode: int) -> bool:
        """Whether a Unix socket has a name, as one end must if it joins two ranks.

        The rest lead to the launcher. UCX's named ones only wake a rank for its shared memory.
        """
        if inode not in self._named_unix:
            return False
        kind, name = self._named_unix[inode]
        doorbell = kind == _UNIX_DATAGRAM and _AUTOMATIC_NAME.fullmatch(name)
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


# linux/sock_diag.h and inet_diag.h
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, _INFO = 4, 20, 0x301, 2
_ESTABLISHED, _SYN_SENT = 1, 2
_HEADER, _INODE, _ATTRIBUTES = 16, 84, 88
_UNACKED, _BYTES_ACKED = 24, 120  # in tcp_info. bytes_received follows, since Linux 4.1


class Connection(NamedTuple):
    sent: int
    received: int
    waiting: bool  # for the other end to accept it, or to acknowledge data


def connections() -> dict[int, Connection] | None:
    """Every TCP connection, by inode. None if the kernel will not say."""
    try:
        found = dict(_dump(socket.AF_INET))
    except (OSError, struct.error):
        return None
    with contextlib.suppress(OSError, struct.error):  # IPv6 may be turned off
        found.update(_dump(socket.AF_INET6))
    return found


def unread_datagrams() -> dict[int, int]:
    """The bytes that wait in each UDP socket, by inode. Nothing counts those that were read."""
    found = {}
    for name in ("udp", "udp6"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            for row in map(bytes.split, procfs.read(f"/proc/net/{name}").splitlines()[1:]):
                found[int(row[9])] = int(row[4].partition(b":")[2], 16)
    return found


def infiniband(root: str = "/sys/class/infiniband") -> int | None:
    """The packets through all the node's ports, whoever sent them."""
    paths = glob.glob(f"{root}/*/ports/*/counters/port_*_packets")
    paths = [path for path in paths if path.endswith(("xmit_packets", "rcv_packets"))]
    try:
        counts = [int(procfs.read(path)) for path in paths]
    except (OSError, ValueError):
        return None
    # Old cards' counters stop at the largest value, and some drivers leave them all at zero.
    return sum(counts) if any(counts) and 0xFFFFFFFF not in counts else None


def _dump(family: int) -> Iterator[tuple[int, Connection]]:
    states = 1 << _ESTABLISHED | 1 << _SYN_SENT
    request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << _INFO - 1, states)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(2)
        kernel.send(struct.pack("=IHH8x", _HEADER + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            data, at = kernel.recv(1 << 16), 0
            while at < len(data):
                size, kind = struct.unpack_from("=IH", data, at)
                if kind != _BY_FAMILY:
                    if error := struct.unpack_from("=i", data, at + _HEADER)[0]:
                        raise OSError(-error, os.strerror(-error))
                    return
                yield from _connection(data[at : at + size])
                at += max(_HEADER, size + 3 & ~3)


def _connection(message: bytes) -> Iterator[tuple[int, Connection]]:
    at = _ATTRIBUTES
    while at < len(message):
        size, kind = struct.unpack_from("=HH", message, at)
        if kind == _INFO:
            info = message[at + 4 : at + size]
            waiting = info[0] == _SYN_SENT or any(info[_UNACKED : _UNACKED + 4])
            sent, received = struct.unpack_from("=QQ", info, _BYTES_ACKED)
            yield struct.unpack_from("=I", message, _INODE)[0], Connection(sent, received, waiting)
        at += max(4, size + 3 & ~3)

"""Counters of the traffic between nodes. The kernel keeps them, so no packet is sent for them."""

from __future__ import annotations

import contextlib
import glob
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from padbpy.agent import procfs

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

"""Where a socket leads and what it has carried, from the kernel's own tables.

No name is resolved and no peer contacted.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from padbpy.agent.linux import procfs
from padbpy.agent.progress.descriptors import Descriptor

_TABLES = {"TCP": "tcp", "TCPv6": "tcp6", "UDP": "udp", "UDPv6": "udp6"}
_ESTABLISHED, _SYN_SENT, _LISTEN = 1, 2, 10
# linux/sock_diag.h, unix_diag.h and inet_diag.h
_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST, _DUMP, _NO_COOKIE = 4, 20, 1, 0x301, 0xFFFFFFFF
_NAME, _PEER, _SHOW_NAME_AND_PEER, _INFO = 0, 2, 5, 2
_HEADER, _STATE, _UNIX_ATTRIBUTES, _INODE, _INET_ATTRIBUTES = 16, 18, 32, 84, 88
_UNACKED, _BYTES_ACKED = 24, 120  # in tcp_info. bytes_received follows, since Linux 4.1


class Socket(NamedTuple):
    protocol: str  # TCP, UDP or Unix
    state: int
    own: str | None  # its port, or the path of a Unix socket
    peer: str | None  # such as 10.0.0.7:5432, or a path
    other_end: str | None  # as /proc names it, if that is on this node

    @property
    def listening(self) -> bool:
        return self.state == _LISTEN

    @property
    def connecting(self) -> bool:
        return self.state == _SYN_SENT


class Sockets:
    """Reads each table once."""

    def __init__(self) -> None:
        self._tables: dict[tuple[str, str], dict[int, Socket]] = {}  # by namespace and protocol

    def of(self, descriptor: Descriptor) -> Socket | None:
        with contextlib.suppress(OSError, ValueError, IndexError, struct.error):
            inode = int(descriptor.file[len("socket:[") : -1])
            protocol = os.getxattr(descriptor.path, "system.sockprotoname").rstrip(b"\0").decode()
            if protocol.startswith("UNIX"):
                return _unix(inode)
            if protocol in _TABLES:
                key = os.readlink(f"/proc/{descriptor.pid}/ns/net"), protocol
                if key not in self._tables:
                    self._tables[key] = _internet(descriptor.pid, protocol)
                return self._tables[key].get(inode)
        return None


def _internet(pid: int, protocol: str) -> dict[int, Socket]:
    lines = procfs.read(f"/proc/{pid}/net/{_TABLES[protocol]}").decode().splitlines()[1:]
    rows = {(row[1], row[2], int(row[9])): int(row[3], 16) for row in map(str.split, lines)}
    ends = {(own, peer): f"socket:[{inode}]" for own, peer, inode in rows if inode}
    return {
        inode: Socket(protocol[:3], state, str(_port(own)), _address(peer), ends.get((peer, own)))
        for (own, peer, inode), state in rows.items()
        if inode
    }


def _port(text: str) -> int:
    return int(text.partition(":")[2], 16)


def _address(text: str) -> str | None:
    """The table has each word of an address in the processor's byte order."""
    if not _port(text):
        return None
    words = struct.iter_unpack("!I", bytes.fromhex(text.partition(":")[0]))
    address = ipaddress.ip_address(b"".join(struct.pack("=I", word) for (word,) in words))
    host = getattr(address, "ipv4_mapped", None) or address
    return f"[{host}]:{_port(text)}" if host.version == 6 else f"{host}:{_port(text)}"


def _unix(inode: int) -> Socket:
    state, name, peer = _unix_end(inode)
    if not peer:
        return Socket("Unix", state, name, None, None)
    return Socket("Unix", state, name, _unix_end(peer)[1], f"socket:[{peer}]")


def _unix_end(inode: int) -> tuple[int, str | None, int]:
    """A Unix socket's state, its name and its peer's inode, the last of which /proc lacks."""
    request = struct.pack(
        "=B3x5I", socket.AF_UNIX, 0, inode, _SHOW_NAME_AND_PEER, _NO_COOKIE, _NO_COOKIE
    )
    (reply,) = _ask_kernel(request, _REQUEST)
    attributes = _attributes(reply, _UNIX_ATTRIBUTES)
    name = os.fsdecode(attributes.get(_NAME, b"").rstrip(b"\0").replace(b"\0", b"@"))
    (peer,) = struct.unpack("=I", attributes.get(_PEER, bytes(4)))
    return reply[_STATE], name or None, peer


class Connection(NamedTuple):
    sent: int
    received: int
    waiting: bool  # for the other end to accept it, or to acknowledge data


def tcp_connections() -> dict[int, Connection] | None:
    """Every TCP connection, by inode. None if the kernel will not say."""
    try:
        found = dict(_connections(socket.AF_INET))
    except (OSError, struct.error):
        return None
    with contextlib.suppress(OSError, struct.error):  # IPv6 may be turned off
        found.update(_connections(socket.AF_INET6))
    return found


def unread_datagrams() -> dict[int, int]:
    """The bytes that wait in each UDP socket, by inode. Nothing counts those that were read."""
    found = {}
    for name in ("udp", "udp6"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            for row in map(bytes.split, procfs.read(f"/proc/net/{name}").splitlines()[1:]):
                found[int(row[9])] = int(row[4].partition(b":")[2], 16)
    return found


def _connections(family: int) -> Iterator[tuple[int, Connection]]:
    states = 1 << _ESTABLISHED | 1 << _SYN_SENT
    request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << _INFO - 1, states)
    for reply in _ask_kernel(request, _DUMP):
        if info := _attributes(reply, _INET_ATTRIBUTES).get(_INFO):
            waiting = info[0] == _SYN_SENT or any(info[_UNACKED : _UNACKED + 4])
            sent, received = struct.unpack_from("=QQ", info, _BYTES_ACKED)
            yield struct.unpack_from("=I", reply, _INODE)[0], Connection(sent, received, waiting)


def _ask_kernel(request: bytes, flags: int) -> Iterator[bytes]:
    """sock_diag's replies, one for each socket. Raises OSError."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(2)
        kernel.send(struct.pack("=IHH8x", _HEADER + len(request), _BY_FAMILY, flags) + request)
        while True:
            data, at = kernel.recv(1 << 16), 0
            while at < len(data):
                size, kind = struct.unpack_from("=IH", data, at)
                if kind != _BY_FAMILY:
                    if error := struct.unpack_from("=i", data, at + _HEADER)[0]:
                        raise OSError(-error, os.strerror(-error))
                    return
                yield data[at : at + size]
                at += max(_HEADER, size + 3 & ~3)
            if flags != _DUMP:
                return


def _attributes(reply: bytes, at: int) -> dict[int, bytes]:
    found = {}
    while at < len(reply):
        size, kind = struct.unpack_from("=HH", reply, at)
        found[kind] = reply[at + 4 : at + size]
        at += max(4, size + 3 & ~3)
    return found

"""All that a process has open through which a message could reach it.

Silence proves something only if every one of these is counted. So what is harmless is listed, and
anything else, such as a UDP socket or a device that padbpy has never met, is a channel.
"""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator
from functools import cached_property
from typing import NamedTuple

from padbpy.agent import procfs
from padbpy.agent.target import Target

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

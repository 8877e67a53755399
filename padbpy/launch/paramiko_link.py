"""Agents over ssh by paramiko, for a machine with no ssh client."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from padbpy.config import Settings
from padbpy.launch.link import (
    Event,
    Link,
    Lost,
    Message,
    allow_many_descriptors,
    ending,
    last_words,
)
from padbpy.launch.paramiko_login import Logins, close
from padbpy.model import wire


@dataclass
class _Node:
    host: str
    outbox: queue.SimpleQueue[bytes | None] = field(default_factory=queue.SimpleQueue)
    settled: threading.Event = field(default_factory=threading.Event)  # greeted, or over
    over: threading.Event = field(default_factory=threading.Event)
    transport: Any = None


class ParamikoLink(Link):
    """paramiko blocks, so each host has a thread that reads and one that writes."""

    def __init__(
        self,
        hosts: tuple[str, ...],
        inbox: queue.SimpleQueue[Event],
        command: str,
        settings: Settings,
    ) -> None:
        super().__init__(hosts, inbox)
        allow_many_descriptors()
        self._command = command
        self._seconds = settings.connect_timeout
        try:
            self._logins = Logins(self._seconds)
        except Exception as error:
            raise OSError(f"paramiko cannot read ssh's configuration: {error}") from None
        self._slots = threading.Semaphore(settings.fanout)
        self._nodes = {host: _Node(host) for host in hosts}
        for node in self._nodes.values():
            try:
                threading.Thread(target=self._write, args=(node,), daemon=True).start()
            except RuntimeError as error:
                self._end(node, str(error))

    def send(self, line: bytes) -> None:
        for node in self._nodes.values():
            if not node.over.is_set():
                node.outbox.put(line)

    def drop(self, host: str) -> None:
        self._end(self._nodes[host], None)

    def hang_up(self) -> None:
        for node in self._nodes.values():
            node.outbox.put(None)
            if not node.settled.is_set():
                self._end(node, None)

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for node in self._nodes.values():
            node.over.wait(max(0, deadline - time.monotonic()))
            self._end(node, None)
        self._logins.close()

    def _end(self, node: _Node, reason: str | None) -> None:
        if reason and not node.over.is_set():
            self._inbox.put(Lost(self, node.host, reason))
        node.over.set()
        node.settled.set()
        node.outbox.put(None)
        if node.transport:  # closing may block on a stalled peer
            closer = threading.Thread(target=close, args=(node.transport,), daemon=True)
            node.transport = None
            with contextlib.suppress(RuntimeError):
                closer.start()

    def _write(self, node: _Node) -> None:
        channels: list[Any] = []
        with self._slots:
            if node.over.is_set():
                return
            try:
                threading.Thread(target=self._read, args=(node, channels), daemon=True).start()
            except RuntimeError as error:
                self._end(node, str(error))
            if not node.settled.wait(self._seconds):
                self._end(node, f"no answer within {self._seconds:g} s")
        with contextlib.suppress(Exception):  # the reader says why
            for line in iter(node.outbox.get, None):
                channels[0].sendall(line)
            channels[0].shutdown_write()

    def _read(self, node: _Node, channels: list[Any]) -> None:
        reason = None
        try:
            node.transport = transport = self._logins.to(node.host)
            if not node.over.is_set():
                channels.append(transport.open_session(timeout=self._seconds))
                channels[0].exec_command(self._command)
                reason = self._listen(node, channels[0])
        except Exception as error:
            reason = str(getattr(error, "strerror", None) or error) or "the connection closed"
        self._end(node, reason)

    def _listen(self, node: _Node, channel: Any) -> str:
        said = b""
        for line in channel.makefile("rb"):
            if wire.sender_of(line):
                said = b""
                node.settled.set()
                if content := self._assemble(node.host, line):
                    self._inbox.put(Message(self, node.host, content))
            elif line.strip():
                said = line
        channel.status_event.wait(1)
        errors = channel.recv_stderr(1 << 22) if channel.recv_stderr_ready() else b""
        words = last_words([said, *errors.splitlines()])
        return ending(channel.exit_status, words, greeted=node.settled.is_set())

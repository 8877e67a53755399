"""Agents behind one local command: the agent itself, or a scheduler's launcher such as srun."""

from __future__ import annotations

import contextlib
import os
import queue
import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from padbpy.launch.link import Event, Link, Lost, Message, last_words
from padbpy.protocol import framing


class CommandLink(Link):
    """Talks through the command's standard input and output."""

    all_or_nothing = True

    def __init__(
        self,
        hosts: tuple[str, ...],
        inbox: queue.SimpleQueue[Event],
        argv: Sequence[str],
        environ: Mapping[str, str],
        connect_timeout: float,
        identity: Mapping[str, Any] | None = None,
    ) -> None:
        """`identity` has Popen's user and groups. Raises OSError if the command cannot be run."""
        super().__init__(hosts, inbox)
        self._name = os.path.basename(argv[0])
        self._dropped = False
        self._senders: dict[str, str] = {}
        self._stderr: list[bytes] = []
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Its own session keeps Ctrl-C from it: srun would answer by killing the step outright.
        self._process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environ,
            start_new_session=True,
            **(identity or {}),
        )
        self._timer = threading.Timer(connect_timeout, self._time_out, [connect_timeout])
        self._errors = threading.Thread(target=self._read_errors)
        self._reader = threading.Thread(target=self._read)
        for thread in (
            self._timer,
            self._errors,
            self._reader,
            threading.Thread(target=self._write),
        ):
            thread.daemon = True
            thread.start()

    def send(self, line: bytes) -> None:
        self._outbox.put(line)

    def hang_up(self) -> None:
        self._timer.cancel()
        self._outbox.put(None)

    def drop(self, host: str) -> None:
        self._dropped = True

    def wait(self, seconds: float) -> None:
        if self._dropped:  # the command would wait for that agent
            seconds = min(seconds, 0.5)
        for end in (self._process.terminate, self._process.kill):
            self._reader.join(seconds)
            if not self._reader.is_alive():
                return
            end()
            seconds = 0.5

    def _write(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as stream:
            for line in iter(self._outbox.get, None):
                stream.write(line)
                stream.flush()

    def _read_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            for line in stream:
                self._stderr = [*self._stderr[-50:], line]

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            for line in stream:
                sender = framing.sender_of(line)
                content = self._assemble(sender, line) if sender else None
                host = sender and content and self._host_of(sender, content)
                if host:
                    self._inbox.put(Message(self, host, content))
        status = self._process.wait()
        self._errors.join(1)
        for host in self.hosts:
            self._lose(host, f"{self._name} exited with status {status}")

    def _host_of(self, sender: str, content: object) -> str | None:
        if sender not in self._senders:
            named = content.get("host") if isinstance(content, dict) else None
            host = self.hosts[0] if len(self.hosts) == 1 else named
            if not isinstance(host, str):
                return None
            self._senders[sender] = host
        return self._senders[sender]

    def _time_out(self, seconds: float) -> None:
        greeted = set(self._senders.copy().values())
        for host in self.hosts:
            if host not in greeted:
                self._lose(host, f"no agent started within {seconds:g} s")

    def _lose(self, host: str, otherwise: str) -> None:
        self._inbox.put(Lost(self, host, last_words(self._stderr) or otherwise))

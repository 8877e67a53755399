"""Agents by pdsh: one long-lived pdsh for each batch of hosts, and a short one for each request."""

from __future__ import annotations

import os
import queue
import re
import threading
from dataclasses import dataclass, field
from functools import partial

from padbpy.config import Settings
from padbpy.launch.link import Event, Link, Lost, Message, ending, last_words
from padbpy.launch.pdsh_command import Line, Pdsh, Run, feeders, holder
from padbpy.model import wire

_EXITED = re.compile(rb"exited with exit code (\d+)")


@dataclass
class _Batch:
    hosts: tuple[str, ...]
    token: str = field(default_factory=lambda: f"padbpy-{os.urandom(6).hex()}")
    outbox: queue.SimpleQueue[bytes | None] = field(default_factory=queue.SimpleQueue)


@dataclass
class _Call:
    """One pdsh."""

    batch: _Batch
    holding: bool
    awaited: set[str]
    said: dict[str | None, bytes] = field(default_factory=dict)  # the last line, by host


class PdshLink(Link):
    def __init__(
        self,
        hosts: tuple[str, ...],
        inbox: queue.SimpleQueue[Event],
        command: str,
        settings: Settings,
    ) -> None:
        super().__init__(hosts, inbox)
        self._pdsh = Pdsh(settings)
        self._command = command
        self._seconds = settings.connect_timeout
        self._change = threading.Condition()
        self._live = set(hosts)
        self._greeted: set[str] = set()
        self._pids: dict[str, int] = {}  # of the holders
        self._runs: set[Run] = set()
        # pdsh labels lines with the short name, unless the hosts' domains differ.
        self._labels = {host.partition(".")[0]: host for host in hosts} | {h: h for h in hosts}
        width = settings.fanout
        self._batches = [_Batch(hosts[at : at + width]) for at in range(0, len(hosts), width)]
        threading.Thread(target=self._start, daemon=True).start()

    def send(self, line: bytes) -> None:
        for batch in self._batches:
            batch.outbox.put(line)

    def drop(self, host: str) -> None:
        with self._change:
            self._live.discard(host)
            self._change.notify_all()

    def hang_up(self) -> None:
        with self._change:
            self._live.clear()
            self._change.notify_all()
            runs, self._runs = self._runs, set()
        for batch in self._batches:
            batch.outbox.put(None)
        for run in runs:
            run.end()

    def wait(self, seconds: float) -> None:
        """Nothing is left: closing the connections is the only way to end the agents' input."""

    def _start(self) -> None:
        for batch in self._batches:
            self._call(batch, holder(batch.token, self._command), holding=True)
            threading.Thread(target=self._feed, args=(batch,), daemon=True).start()

    def _feed(self, batch: _Batch) -> None:
        for line in iter(batch.outbox.get, None):
            pids = [self._pids[host] for host in batch.hosts if host in self._live]
            for command in feeders(batch.token, pids, line):
                if run := self._call(batch, command, holding=False):
                    run.end()
                    self._runs.discard(run)

    def _call(self, batch: _Batch, command: str, *, holding: bool) -> Run | None:
        """Run a command on the batch's live hosts, until each has done its part or is lost."""
        with self._change:
            hosts = [host for host in batch.hosts if host in self._live]
            if not hosts:
                return None
            call, run = _Call(batch, holding, set(hosts)), None
            try:
                run = self._pdsh.start(hosts, command, partial(self._hear, call))
                self._runs.add(run)
                self._change.wait_for(lambda: self._live.isdisjoint(call.awaited), self._seconds)
                reason = f"no answer within {self._seconds:g} s"
            except OSError as error:
                reason = f"cannot run pdsh: {error}"
            for host in call.awaited:
                self._lose(host, reason)
            return run

    def _lose(self, host: str, reason: str) -> None:
        if host in self._live:
            self.drop(host)
            self._inbox.put(Lost(self, host, reason))

    def _hear(self, call: _Call, line: Line | None) -> None:
        with self._change:
            if line is None:
                for host in call.batch.hosts if call.holding else call.awaited:
                    said = last_words([call.said.get(None, b""), call.said.get(host, b"")])
                    self._lose(host, ending(None, said, greeted=host in self._greeted))
            elif line.host not in self._labels:
                call.said[None] = line.text
            elif (host := self._labels[line.host]) in self._live:
                self._hear_host(call, host, line)

    def _hear_host(self, call: _Call, host: str, line: Line) -> None:
        said = last_words([call.said.get(host, b"")])
        greeted = call.holding and host in self._greeted
        token = call.batch.token.encode()
        mark = re.search(token + rb" (holds|fed|ended) ?(\d*)", line.text)
        if wire.sender_of(line.text):
            self._greeted.add(host)
            call.said.pop(host, None)
            if content := self._assemble(host, line.text):
                self._inbox.put(Message(self, host, content))
        elif line.from_pdsh and (call.holding or host in call.awaited):
            status = _EXITED.search(line.text)
            failure = ending(int(status[1]), said, greeted=greeted) if status else None
            self._lose(host, failure or last_words([line.text]))
        elif not mark:
            call.said.update({host: line.text} if line.text.strip() else {})
        elif mark[1] == b"holds" and mark[2]:
            self._pids[host] = int(mark[2])
        elif mark[1] == b"ended" and call.holding:
            self._lose(host, ending(int(mark[2] or 0), said, greeted=greeted))
        elif mark[1] == b"ended":
            self._lose(host, "a further login could not reach its agent")
        started = host in self._greeted and host in self._pids
        if host in call.awaited and (started if call.holding else mark):
            call.awaited.remove(host)
            self._change.notify_all()

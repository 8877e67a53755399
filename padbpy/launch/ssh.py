"""Agents over ssh, by ClusterShell."""

from __future__ import annotations

import contextlib
import queue
import resource
import threading
from collections import defaultdict
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self, task_terminate

from padbpy.config import Settings
from padbpy.launch.link import (
    Event,
    Link,
    Lost,
    Message,
    last_words,
)
from padbpy.model import wire


class SshLink(Link, EventHandler):  # type: ignore[misc]
    """ClusterShell is not thread-safe, so its task has a thread, and is reached through a port."""

    def __init__(
        self,
        hosts: tuple[str, ...],
        inbox: queue.SimpleQueue[Event],
        command: str,
        settings: Settings,
    ) -> None:
        super().__init__(hosts, inbox)
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(OSError, ValueError):  # each login takes three descriptors
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._command = command
        self._settings = settings
        self._unstarted = list(reversed(hosts))
        self._workers: dict[Any, str] = {}
        self._connecting: dict[Any, Any] = {}  # worker: its timer
        self._complaints: dict[str, list[bytes]] = defaultdict(list)
        ready = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(ready,), daemon=True)
        self._thread.start()
        ready.wait()

    def send(self, line: bytes) -> None:
        self._tell(line)

    def hang_up(self) -> None:
        self._tell("hang up")

    def wait(self, seconds: float) -> None:
        self._thread.join(seconds)
        if self._thread.is_alive():
            self._tell("abort")
            self._thread.join(1)

    def _tell(self, message: bytes | str) -> None:
        if self._thread.is_alive():
            with contextlib.suppress(Exception):  # the task may end at this moment
                self._port.msg_send(message)

    def _run(self, ready: threading.Event) -> None:
        try:
            task = self._task = task_self()
            task.set_default("stdout_msgtree", False)
            task.set_default("stderr_msgtree", False)
            # An agent stays connected, so the task's own limit would never let the next one start.
            task.set_info("fanout", len(self.hosts))
            task.set_info("connect_timeout", max(1, int(self._settings.connect_timeout)))
            task.set_info("ssh_options", "-T")
            self._port = task.port(handler=self, autoclose=True)
            ready.set()
            self._start_more()
            task.run()
        except Exception as error:
            for host in self.hosts:
                self._inbox.put(Lost(self, host, f"cannot run ssh: {error}"))
        finally:
            ready.set()
            with contextlib.suppress(Exception):
                task_terminate()  # or ClusterShell keeps the task and its descriptors for good

    def _start_more(self) -> None:
        while self._unstarted and len(self._connecting) < self._settings.fanout:
            host = self._unstarted.pop()
            worker = self._task.shell(
                self._command, nodes=host, handler=self, stderr=True, tree=False
            )
            self._workers[worker] = host
            timer = self._task.timer(self._settings.connect_timeout, handler=self, autoclose=True)
            timer.worker = worker
            self._connecting[worker] = timer

    def _connected(self, worker: Any) -> None:
        if timer := self._connecting.pop(worker, None):
            timer.invalidate()
            self._start_more()

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        host = self._workers.get(worker)
        if host and wire.sender_of(msg):
            self._connected(worker)
            if content := self._assemble(host, msg):
                self._inbox.put(Message(self, host, content))
        elif host and (sname == "stderr" or not self._complaints[host]):
            self._complaints[host] = [*self._complaints[host][-50:], msg]

    def ev_close(self, worker: Any, timedout: bool) -> None:
        if host := self._workers.pop(worker, None):
            reason = last_words(self._complaints[host]) or "the connection closed"
            self._inbox.put(Lost(self, host, reason))
            self._connected(worker)

    def ev_timer(self, timer: Any) -> None:
        if host := self._workers.pop(timer.worker, None):
            seconds = self._settings.connect_timeout
            self._inbox.put(Lost(self, host, f"no answer within {seconds:g} s"))
            del self._connecting[timer.worker]
            self._start_more()
            timer.worker.abort()

    def ev_msg(self, port: Any, msg: bytes | str) -> None:
        if not isinstance(msg, bytes):
            self._unstarted.clear()
        for worker in list(self._workers):
            if isinstance(msg, bytes):
                worker.write(msg)
            elif msg == "abort" or worker in self._connecting:
                worker.abort()
            else:
                worker.set_write_eof()

"""Agents over ssh or another remote shell, by ClusterShell."""

from __future__ import annotations

import logging
import os
import queue
import shlex
import shutil
import subprocess
import threading
from dataclasses import field
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self, task_terminate

from padbpy.config.settings import Settings
from padbpy.launch.link import Inbox, Link, allow_many_descriptors, ending, last_words
from padbpy.launch.request import Request
from padbpy.lazy import dataclass
from padbpy.protocol import framing

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shell:
    """How to log in."""

    worker: str  # ClusterShell's name for it
    info: dict[str, str]  # ssh_path and the like
    fanout: int
    connect_timeout: float
    program: str | None = None  # a remote shell that ClusterShell has no worker for

    def patience(self, logins: int) -> float:
        return (logins // self.fanout + 1) * self.connect_timeout

    def command_for(self, host: str, command: str) -> str:
        """What the worker is given. The one called exec runs it here, and expands any `%`."""
        if not self.program:
            return command
        words = map(os.path.expanduser, shlex.split(self.program))
        return shlex.join(["exec", *words, host, command]).replace("%", "%%")


def remote_shell(settings: Settings) -> Shell:
    """Only a program called ssh is given ssh's options."""
    command = settings.remote_shell or "ssh"
    program = os.path.expanduser(shlex.split(command)[0])
    if not shutil.which(program):
        raise FileNotFoundError(f"{program} was not found")
    if os.path.basename(program) != "ssh":
        return Shell("exec", {}, settings.fanout, settings.connect_timeout, command)
    info = {"ssh_path": command, "ssh_options": "-T"}
    return Shell("ssh", info, settings.fanout, settings.connect_timeout)


def connect(hosts: tuple[str, ...], inbox: Inbox, command: str, settings: Settings) -> SshLink:
    return SshLink(hosts, inbox, command, remote_shell(settings))


class _Spawning:
    """For ClusterShell's clients. Their own way forks padbpy, which takes three times as long."""

    streams: Any

    def _exec_nonblock(
        self, commandlist: Any, shell: bool = False, env: dict[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            commandlist,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            shell=shell,
            env={**os.environ, **env} if env else None,
            close_fds=False,
        )
        self.streams.set_reader("stderr", _taken(process.stderr))
        self.streams.set_reader("stdout", _taken(process.stdout))
        self.streams.set_writer("stdin", _taken(process.stdin), retain=False)
        return process


def _taken(pipe: Any) -> int:
    """As a bare descriptor, which ClusterShell will close."""
    with pipe:
        os.set_blocking(pipe.fileno(), False)
        return os.dup(pipe.fileno())


def _spawning(worker: Any) -> type:
    client = type(worker.SHELL_CLASS.__name__, (_Spawning, worker.SHELL_CLASS), {})
    return type(worker.__name__, (worker,), {"SHELL_CLASS": client})


@dataclass
class _Login:
    host: str
    status: int | None = None
    said: dict[str, bytes] = field(default_factory=dict)  # the last line on each stream


class SshLink(Link, EventHandler):  # type: ignore[misc]
    """ClusterShell is not thread-safe, so its task has a thread, and is reached through a port."""

    def __init__(self, hosts: tuple[str, ...], inbox: Inbox, command: str, shell: Shell) -> None:
        super().__init__(hosts, inbox)
        allow_many_descriptors()
        self._command = command
        self._shell = shell
        self._unstarted = list(reversed(hosts))
        self._logins: dict[Any, _Login] = {}  # by worker
        self._workers: dict[str, Any] = {}  # by host
        self._connecting: dict[Any, Any] = {}  # worker: its timer
        self._orders: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        ready = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(ready,), daemon=True)
        self._thread.start()
        ready.wait()

    def send(self, request: Request) -> None:
        self._tell("send", request)

    def drop(self, host: str) -> None:
        self._tell("drop", host)

    def hang_up(self) -> None:
        self._tell("hang up")

    def wait(self, seconds: float) -> None:
        self._thread.join(seconds)
        if self._thread.is_alive():
            self._tell("abort")
            self._thread.join(1)

    def _tell(self, order: str, argument: Any = None) -> None:
        # A port discards messages beyond its limit, so it is only the bell.
        self._orders.put((order, argument))
        if self._thread.is_alive():
            try:
                self._port.msg_send(None)
            except Exception:  # the task may end at this moment
                _log.debug("waking ClusterShell's task", exc_info=True)

    def _run(self, ready: threading.Event) -> None:
        try:
            task = self._task = task_self()
            task.set_default("stdout_msgtree", False)
            task.set_default("stderr_msgtree", False)
            task.set_default("stdin", True)
            task.set_default("distant_workername", self._shell.worker)
            task.set_default("distant_worker", _spawning(task.default("distant_worker")))
            # An agent stays connected, so the task's own limit would never let the next one start.
            task.set_info("fanout", len(self.hosts))
            task.set_info("connect_timeout", max(1, int(self._shell.connect_timeout)))
            for key, value in self._shell.info.items():
                task.set_info(key, value)
            self._port = task.port(handler=self, autoclose=True)
            ready.set()
            self._start_more()
            task.run()
        except Exception as error:
            _log.debug("running the remote shell", exc_info=True)
            for host in self.hosts:
                self._report_lost(host, f"cannot run the remote shell: {error}")
        finally:
            ready.set()
            try:
                task_terminate()  # or ClusterShell keeps the task and its descriptors for good
            except Exception:
                _log.debug("ending ClusterShell's task", exc_info=True)

    def _start_more(self) -> None:
        while self._unstarted and len(self._connecting) < self._shell.fanout:
            host = self._unstarted.pop()
            command = self._shell.command_for(host, self._command)
            worker = self._task.shell(command, nodes=host, handler=self, stderr=True, tree=False)
            self._logins[worker], self._workers[host] = _Login(host), worker
            timer = self._task.timer(self._shell.connect_timeout, handler=self, autoclose=True)
            timer.worker = worker
            self._connecting[worker] = timer

    def _connected(self, worker: Any) -> None:
        if timer := self._connecting.pop(worker, None):
            timer.invalidate()
            self._start_more()

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        login = self._logins.get(worker)
        if login and framing.sender_of(msg):
            login.said.clear()
            self._connected(worker)
            self._receive(login.host, msg)
        elif login and msg.strip():
            login.said[sname] = msg

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        if login := self._logins.get(worker):
            login.status = rc

    def ev_close(self, worker: Any, timedout: bool) -> None:
        if login := self._logins.pop(worker, None):
            said = last_words([login.said.get(stream, b"") for stream in ("stdout", "stderr")])
            reason = ending(login.status, said, greeted=worker not in self._connecting)
            self._report_lost(login.host, reason)
            self._connected(worker)

    def ev_timer(self, timer: Any) -> None:
        if login := self._logins.pop(timer.worker, None):
            reason = f"no answer within {self._shell.connect_timeout:g} s"
            self._report_lost(login.host, reason)
            del self._connecting[timer.worker]
            self._start_more()
            timer.worker.abort()

    def ev_msg(self, port: Any, msg: None) -> None:
        while not self._orders.empty():
            order, argument = self._orders.get()
            if order == "send":
                for worker, login in list(self._logins.items()):
                    worker.write(argument.line_for((login.host,)))
            elif order != "drop":
                self._end(gently=order == "hang up")
            elif self._workers.get(argument) in self._logins:
                self._workers[argument].abort()

    def _end(self, *, gently: bool) -> None:
        self._unstarted.clear()
        for worker in list(self._logins):
            if gently and worker not in self._connecting:
                worker.set_write_eof()
            else:
                worker.abort()

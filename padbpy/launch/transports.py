"""The ways onto a node, by their names in the `launch-mode` setting."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, Callable, NamedTuple

from padbpy.agent.linux import attach
from padbpy.launch import bootstrap, local
from padbpy.launch.identity import Wrapper, as_owner, is_needed_here
from padbpy.launch.link import Inbox, Link, Message, last_words
from padbpy.launch.request import Request
from padbpy.protocol import framing
from padbpy.protocol.memory import MemoryRules
from padbpy.rmgr import Job, ResourceManager, Settings

_HARMLESS = ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")


class Route(NamedTuple):
    """What a transport needs to start agents for a job."""

    job: Job
    manager: ResourceManager
    settings: Settings
    inbox: Inbox
    wrapper: Wrapper | None = None
    memory: MemoryRules = MemoryRules()


def is_local(host: str) -> bool:
    """By name alone. A host that is local under another name is still reached, by another mode."""
    own, host = os.uname().nodename.lower(), host.lower()
    short = own.partition(".")[0]
    return host in ("localhost", "127.0.0.1", own, short) or host.startswith(own + ".")


def modes_for(route: Route) -> list[str]:
    """By default root tries its own ways first: the scheduler's has only the owner's rights."""
    modes = route.settings.launch_mode
    demoted = modes == Settings().launch_mode and as_owner(route.job)
    return sorted(modes, key=lambda mode: bool(demoted) and mode == "rmgr")


def is_charged(mode: str, route: Route) -> bool:
    """Whether an agent that is started this way may count against the job's memory."""
    if mode == "local":
        return bool(route.manager.job_variable and os.environ.get(route.manager.job_variable))
    if mode == "rmgr":
        return True
    # Root is never adopted, and whoever names a launch mode may know better.
    chosen = route.settings.launch_mode != Settings().launch_mode
    return route.memory.adopts_logins and os.geteuid() != 0 and not chosen


def _local(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    environ = {**os.environ, **local.agent_variables()}
    argv, door, options = bootstrap.local_command(route.wrapper), attach.door(), {}
    # A deputy has this process's user and group, so it is only for an agent that has them too.
    if door is not None and not (route.wrapper and is_needed_here(route.wrapper)):
        environ[attach.DOOR_VARIABLE], options["pass_fds"] = str(door), [door]
    # This host is surely up, so an agent that is slow to start is only slow.
    seconds = max(route.settings.connect_timeout, route.settings.timeout)
    route = route._replace(settings=replace(route.settings, connect_timeout=seconds))
    for host in filter(is_local, hosts):
        yield _CommandLink(route, (host,), argv, environ, options)


def _rmgr(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    identity = as_owner(route.job)
    for command in route.manager.remote_commands(route.job, hosts):
        argv = bootstrap.launcher_command(command.argv, command.host_variable, route.wrapper)
        environ = dict(command.environ)
        if identity:  # the owner could read it, so it must hold none of root's secrets
            environ = {name: environ[name] for name in _HARMLESS if name in environ}
        environ.update(local.agent_variables())
        yield _CommandLink(route, command.hosts, argv, environ, identity)


def _ssh(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    """Unless ssh was asked for by name, paramiko stands in where there is none."""
    if route.settings.remote_shell or shutil.which("ssh"):
        return _login("ssh", "connect", "ClusterShell", route, hosts)
    if route.settings.launch_mode != Settings().launch_mode:
        raise FileNotFoundError("ssh was not found")
    return TRANSPORTS["paramiko"](route, hosts)


def _clush(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    return _login("clush", "connect", "ClusterShell", route, hosts, route.memory.polled)


def _login(
    module: str, connect: str, library: str, route: Route, hosts: tuple[str, ...], *more: object
) -> Iterator[Link]:
    """Run a shell command on each host, by a module that is loaded only now, with its library.

    `connect` names its function or class that takes hosts, inbox, command, settings and `more`.
    """
    try:
        loaded = import_module(f"padbpy.launch.{module}")
    except ImportError as error:
        raise OSError(f"{library} cannot be loaded: {error}") from None
    except Exception as error:
        if library != "ClusterShell":  # which reads this file as it is imported
            raise
        raise OSError(f"ClusterShell's defaults.conf cannot be used: {error}") from None
    command = bootstrap.shell_command(route.wrapper)
    yield getattr(loaded, connect)(hosts, route.inbox, command, route.settings, *more)


def load_ssh() -> None:
    """Before many forks, each of which would load it for itself. A failure shows on first use."""
    try:
        import_module("padbpy.launch.ssh")
    except Exception:
        logging.getLogger(__name__).debug("loading ClusterShell", exc_info=True)


# Each starts links to those of the hosts that it can serve, and may raise OSError or PadbError.
TRANSPORTS: dict[str, Callable[[Route, tuple[str, ...]], Iterator[Link]]] = {
    "local": _local,
    "rmgr": _rmgr,
    "ssh": _ssh,
    "pdsh": partial(_login, "pdsh", "PdshLink", "psutil"),
    "clush": _clush,
    "paramiko": partial(_login, "paramiko_ssh", "ParamikoLink", "paramiko"),
}


class _CommandLink(Link):
    """Agents behind one local command: the agent itself, or a scheduler's launcher such as srun."""

    all_or_nothing = True

    def __init__(
        self,
        route: Route,
        hosts: tuple[str, ...],
        argv: Sequence[str],
        environ: Mapping[str, str],
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """`options` are for Popen. Raises OSError if the command cannot be run."""
        super().__init__(hosts, route.inbox)
        self._name = os.path.basename(argv[0])
        self._dropped = False
        self._senders: dict[str, str] = {}
        self._stderr: list[bytes] = []
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._process = local.start(argv, environ, options or {})
        self.patience = seconds = route.settings.connect_timeout
        self._timer = threading.Timer(seconds, self._time_out, [seconds])
        self._errors = threading.Thread(target=self._read_errors)
        self._reader = threading.Thread(target=self._read)
        writer = threading.Thread(target=self._write)
        for thread in (self._timer, self._errors, self._reader, writer):
            thread.daemon = True
            thread.start()

    def send(self, request: Request) -> None:
        self._outbox.put(request.line_for(self.hosts))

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
        self._report_lost(host, last_words(self._stderr) or otherwise)

"""The ways onto a node, by their names in the `launch-mode` setting."""

from __future__ import annotations

import os
import queue
import shutil
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Callable, NamedTuple

from padbpy.launch import bootstrap
from padbpy.launch.command import CommandLink
from padbpy.launch.identity import Wrapper, as_owner
from padbpy.launch.link import Event, Link
from padbpy.rmgr import Job, ResourceManager, Settings

_HARMLESS = ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")


class Route(NamedTuple):
    """What a transport needs to start agents for a job."""

    job: Job
    manager: ResourceManager
    settings: Settings
    inbox: queue.SimpleQueue[Event]
    wrapper: Wrapper | None = None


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


def _local(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    environ = {**os.environ, **bootstrap.agent_variables()}
    for host in filter(is_local, hosts):
        yield CommandLink(
            (host,),
            route.inbox,
            bootstrap.local_command(route.wrapper),
            environ,
            route.settings.connect_timeout,
        )


def _rmgr(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    identity = as_owner(route.job)
    for command in route.manager.remote_commands(route.job, hosts):
        argv = bootstrap.launcher_command(command.argv, command.host_variable, route.wrapper)
        environ = dict(command.environ)
        if identity:  # the owner could read it, so it must hold none of root's secrets
            environ = {name: environ[name] for name in _HARMLESS if name in environ}
        environ.update(bootstrap.agent_variables())
        seconds = route.settings.connect_timeout
        yield CommandLink(command.hosts, route.inbox, argv, environ, seconds, identity)


def _ssh(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    """Unless ssh was asked for by name, paramiko stands in where there is none."""
    if route.settings.remote_shell or shutil.which("ssh"):
        return _login("ssh", "connect", "ClusterShell", route, hosts)
    if route.settings.launch_mode != Settings().launch_mode:
        raise FileNotFoundError("ssh was not found")
    return TRANSPORTS["paramiko"](route, hosts)


def _login(
    module: str, connect: str, library: str, route: Route, hosts: tuple[str, ...]
) -> Iterator[Link]:
    """Run a shell command on each host, by a module that is loaded only now, with its library.

    `connect` names its function or class that takes hosts, inbox, command and settings.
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
    yield getattr(loaded, connect)(hosts, route.inbox, command, route.settings)


# Each starts links to those of the hosts that it can serve, and may raise OSError or PadbError.
TRANSPORTS: dict[str, Callable[[Route, tuple[str, ...]], Iterator[Link]]] = {
    "local": _local,
    "rmgr": _rmgr,
    "ssh": _ssh,
    "pdsh": partial(_login, "pdsh", "PdshLink", "psutil"),
    "clush": partial(_login, "clush", "connect", "ClusterShell"),
    "paramiko": partial(_login, "paramiko_ssh", "ParamikoLink", "paramiko"),
}

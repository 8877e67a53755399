"""The ways onto a node, by their names in the `launch-mode` setting."""

from __future__ import annotations

import grp
import os
import pwd
import queue
import shutil
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

from padbpy.launch import bootstrap
from padbpy.launch.command import CommandLink
from padbpy.launch.identity import Wrapper
from padbpy.launch.link import Event, Link
from padbpy.rmgr import Job, ResourceManager, Settings

_HARMLESS = ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")


class Route(NamedTuple):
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
    demoted = modes == Settings().launch_mode and _as_owner(route.job)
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
    identity = _as_owner(route.job)
    for command in route.manager.remote_commands(route.job, hosts):
        argv = bootstrap.launcher_command(command.argv, command.host_variable, route.wrapper)
        environ = dict(command.environ)
        if identity:  # the owner could read it, so it must hold none of root's secrets
            environ = {name: environ[name] for name in _HARMLESS if name in environ}
        environ.update(bootstrap.agent_variables())
        seconds = route.settings.connect_timeout
        yield CommandLink(command.hosts, route.inbox, argv, environ, seconds, identity)


def _as_owner(job: Job) -> dict[str, Any] | None:
    """For root, the job's user and groups: Slurm lets only the owner add a step to a job."""
    if os.geteuid() != 0 or not job.owner:
        return None
    try:
        user = pwd.getpwnam(job.owner)
        group = grp.getgrnam(job.group).gr_gid if job.group else user.pw_gid
    except KeyError:
        return None
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    identity = {"user": user.pw_uid, "group": group, "extra_groups": groups, "cwd": "/"}
    return identity if user.pw_uid else None


def _ssh(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    settings = route.settings
    if not settings.remote_shell and not shutil.which("ssh"):
        if settings.launch_mode != Settings().launch_mode:
            raise FileNotFoundError("ssh was not found")
        yield from _paramiko(route, hosts)
        return
    from padbpy.launch.ssh import SshLink, remote_shell

    yield SshLink(
        hosts, route.inbox, bootstrap.shell_command(route.wrapper), remote_shell(settings)
    )


def _clush(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    import configparser

    try:
        from padbpy.launch import clush_config
        from padbpy.launch.tree import Plan, TreeLink
    except (ValueError, configparser.Error) as error:  # importing ClusterShell reads the file
        raise OSError(f"ClusterShell's defaults.conf cannot be used: {error}") from None

    shell, branches = clush_config.read(route.settings, hosts)
    yield TreeLink(
        Plan(hosts, bootstrap.shell_command(route.wrapper), shell, branches), route.inbox
    )


def _pdsh(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    from padbpy.launch.pdsh import PdshLink

    yield PdshLink(hosts, route.inbox, bootstrap.shell_command(route.wrapper), route.settings)


def _paramiko(route: Route, hosts: tuple[str, ...]) -> Iterator[Link]:
    try:
        from padbpy.launch.paramiko import ParamikoLink
    except ImportError as error:
        raise OSError(f"paramiko cannot be loaded: {error}") from None
    yield ParamikoLink(hosts, route.inbox, bootstrap.shell_command(route.wrapper), route.settings)


# Each starts links to those of the hosts that it can serve, and may raise OSError or PadbError.
TRANSPORTS: dict[str, Callable[[Route, tuple[str, ...]], Iterator[Link]]] = {
    "local": _local,
    "rmgr": _rmgr,
    "ssh": _ssh,
    "pdsh": _pdsh,
    "clush": _clush,
    "paramiko": _paramiko,
}

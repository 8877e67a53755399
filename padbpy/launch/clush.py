"""Agents by clush's rules: the site's and the user's ClusterShell configuration and topology."""

from __future__ import annotations

import configparser
import glob
import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace
from string import Template
from typing import Any

from ClusterShell.Defaults import DEFAULTS, config_paths
from ClusterShell.Topology import TopologyError, TopologyParser

from padbpy.config.settings import Settings
from padbpy.launch import progress
from padbpy.launch.link import Inbox
from padbpy.launch.ssh import Shell, remote_shell
from padbpy.launch.tree import Branch, Plan, TreeLink
from padbpy.protocol.memory import PolledLimit

_PASSED_ON = ("ssh_path", "ssh_options", "ssh_user", "rsh_path", "rsh_options")


def connect(
    hosts: tuple[str, ...],
    inbox: Inbox,
    command: str,
    settings: Settings,
    polled: Mapping[str, PolledLimit],
) -> TreeLink:
    """Raises OSError for a faulty file."""
    try:
        plan = Plan(
            hosts, command, _shell(settings), _routes(hosts), progress.is_shown(), dict(polled)
        )
    except OSError:
        raise
    except Exception as error:  # ClusterShell's errors have no common base
        problem = " ".join(str(error).split())
        raise OSError(f"ClusterShell's configuration cannot be used: {problem}") from None
    return TreeLink(plan, inbox)


def _shell(settings: Settings) -> Shell:
    main, usual = _clush_conf(), Settings()
    fanout, seconds = settings.fanout, settings.connect_timeout
    if fanout == usual.fanout:
        fanout = max(1, int(main.get("fanout", DEFAULTS.fanout)))
    if seconds == usual.connect_timeout:
        seconds = float(main.get("connect_timeout", DEFAULTS.connect_timeout)) or seconds
    if settings.remote_shell:
        return replace(remote_shell(settings), fanout=fanout, connect_timeout=seconds)
    info = {key: main[key] for key in _PASSED_ON if main.get(key)}
    info["ssh_options"] = f"-oRequestTTY=no {info.get('ssh_options', '')}"
    return Shell(DEFAULTS.distant_workername, info, fanout, seconds)


def _clush_conf() -> dict[str, str]:
    # pip puts a stock file in padbpy's environment, which must not hide the site's.
    stock = os.path.join(sys.prefix, "etc/clustershell/clush.conf")
    parser = configparser.ConfigParser()
    parser.add_section("Main")
    found = parser.read(sorted(config_paths("clush.conf"), key=lambda path: path != stock))
    for folder in shlex.split(parser.get("Main", "confdir", fallback="")):
        folder = Template(folder).safe_substitute(CFGDIR=os.path.dirname(found[-1]))
        parser.read(sorted(glob.glob(os.path.join(glob.escape(folder), "*.conf"))))
    keys = (*_PASSED_ON, "fanout", "connect_timeout")
    return {key: parser.get("Main", key) for key in keys if parser.has_option("Main", key)}


def _routes(hosts: tuple[str, ...]) -> tuple[Branch, ...]:
    paths = [path for path in config_paths("topology.conf") if os.path.exists(path)]
    if not paths or not DEFAULTS.auto_tree:
        return ()
    parser = TopologyParser(paths[-1])
    try:
        tree = parser.tree(os.uname().nodename.partition(".")[0])
    except TopologyError:  # no route starts at this host
        return ()
    return _branches(tree.root, hosts)


def _branches(group: Any, hosts: tuple[str, ...]) -> tuple[Branch, ...]:
    branches = []
    for child in group.children():
        below = _below(child)
        if behind := tuple(host for host in hosts if host in below):
            branches.append(Branch(tuple(child.nodeset), behind, _branches(child, behind)))
            hosts = tuple(host for host in hosts if host not in below)
    return tuple(branches)


def _below(group: Any) -> set[str]:
    return {host for child in group.children() for host in (*child.nodeset, *_below(child))}

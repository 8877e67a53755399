"""Agents by clush's rules: the site's and the user's ClusterShell configuration and topology.

Each gateway runs a relay that logs in to its share of the hosts. ClusterShell's own gateway will
not do for agents that stay connected: its fanout counts open connections, a line from a start-up
file breaks its XML, and csh cannot start it.
"""

from __future__ import annotations

import configparser
import contextlib
import glob
import json
import os
import queue
import shlex
import signal
import sys
import threading
from dataclasses import asdict, replace
from string import Template
from typing import Any, NoReturn

import ClusterShell
from ClusterShell.Defaults import DEFAULTS, config_paths
from ClusterShell.Topology import TopologyError, TopologyParser

import padbpy
from padbpy.config.settings import Settings
from padbpy.launch import bootstrap
from padbpy.launch.link import Event, Inbox, Link, Lost, Message, close_all
from padbpy.launch.ssh import Shell, SshLink, remote_shell
from padbpy.lazy import dataclass
from padbpy.protocol import framing

_PASSED_ON = ("ssh_path", "ssh_options", "ssh_user", "rsh_path", "rsh_options")

_RELAY = "import sys; sys.path += sys.argv[1:]; from padbpy.launch.clush import relay; relay()"
_ABSENT = "it cannot see the installation of padbpy"
_IDLE_SECONDS = 3600  # a dead network closes no pipe
_SENDER = os.urandom(6).hex()


def connect(hosts: tuple[str, ...], inbox: Inbox, command: str, settings: Settings) -> _TreeLink:
    """Raises OSError for a faulty file."""
    try:
        plan = _Plan(hosts, command, _shell(settings), _routes(hosts))
    except OSError:
        raise
    except Exception as error:  # ClusterShell's errors have no common base
        problem = " ".join(str(error).split())
        raise OSError(f"ClusterShell's configuration cannot be used: {problem}") from None
    return _TreeLink(plan, inbox)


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


def _routes(hosts: tuple[str, ...]) -> tuple[_Branch, ...]:
    paths = [path for path in config_paths("topology.conf") if os.path.exists(path)]
    if not paths or not DEFAULTS.auto_tree:
        return ()
    parser = TopologyParser(paths[-1])
    try:
        tree = parser.tree(os.uname().nodename.partition(".")[0])
    except TopologyError:  # no route starts at this host
        return ()
    return _branches(tree.root, hosts)


def _branches(group: Any, hosts: tuple[str, ...]) -> tuple[_Branch, ...]:
    branches = []
    for child in group.children():
        below = _below(child)
        if behind := tuple(host for host in hosts if host in below):
            branches.append(_Branch(tuple(child.nodeset), behind, _branches(child, behind)))
            hosts = tuple(host for host in hosts if host not in below)
    return tuple(branches)


def _below(group: Any) -> set[str]:
    return {host for child in group.children() for host in (*child.nodeset, *_below(child))}


@dataclass(frozen=True)
class _Branch:
    """Some gateways, and the hosts behind them."""

    gateways: tuple[str, ...]  # any of which will do
    hosts: tuple[str, ...]
    branches: tuple[_Branch, ...]


@dataclass(frozen=True)
class _Plan:
    """What to run on which hosts, and the way there. A gateway is sent its own part."""

    hosts: tuple[str, ...]
    command: str
    shell: Shell
    branches: tuple[_Branch, ...]

    @staticmethod
    def of(line: bytes) -> _Plan:
        def branches(rows: list[Any]) -> tuple[_Branch, ...]:
            return tuple(
                _Branch(tuple(row["gateways"]), tuple(row["hosts"]), branches(row["branches"]))
                for row in rows
            )

        row = json.loads(line)
        hosts, shell = tuple(row["hosts"]), Shell(**row["shell"])
        return _Plan(hosts, row["command"], shell, branches(row["branches"]))


class _TreeLink(Link):
    """Shares hosts out among their gateways, and logs in to the rest itself."""

    def __init__(self, plan: _Plan, inbox: Inbox) -> None:
        super().__init__(plan.hosts, inbox)
        self._plan = plan
        self.patience = plan.shell.patience(len(plan.hosts)) * (2 + _hops(plan.branches))
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closing = False
        self._links: list[Link] = []
        self._carriers: dict[str, Link] = {}  # by host, while it lives
        self._relays: dict[Link, _Branch] = {}
        self._ready: set[Link] = set()
        self._dead: dict[str, str] = {}  # by gateway
        for branch in plan.branches:
            self._share_out(branch, branch.hosts)
        if direct := tuple(host for host in plan.hosts if host not in self._carriers):
            self._carry(direct, SshLink(direct, self._events, plan.command, plan.shell))
        threading.Thread(target=self._pump, daemon=True).start()

    def send(self, line: bytes) -> None:
        with self._lock:
            for link in set(self._carriers.values()):
                link.send(b"send " + line if link in self._relays else line)

    def drop(self, host: str) -> None:
        with self._lock:
            link = self._carriers.pop(host, None)
            if link and link not in self._relays:
                link.drop(host)
            elif link and link in self._carriers.values():
                link.send(f"drop {host}\n".encode())
            elif link:
                link.drop(link.hosts[0])

    def explain(self, host: str, silence: str) -> str:
        link = self._carriers.get(host)
        return f"{silence}, through gateway {link.hosts[0]}" if link in self._relays else silence

    def hang_up(self) -> None:
        with self._lock:
            self._closing = True
        for link in self._links:
            link.hang_up()

    def wait(self, seconds: float) -> None:
        close_all(self._links, seconds)
        self._events.put(None)

    def _carry(self, hosts: tuple[str, ...], link: Link) -> None:
        self._links.append(link)
        self._carriers.update(dict.fromkeys(hosts, link))

    def _share_out(self, branch: _Branch, hosts: tuple[str, ...]) -> None:
        alive = [gateway for gateway in branch.gateways if gateway not in self._dead]
        for number, gateway in enumerate(alive[: len(hosts)]):
            link = SshLink((gateway,), self._events, _relay_command(), self._plan.shell)
            self._relays[link] = branch
            self._carry(hosts[number :: len(alive)], link)
        if not alive:
            reason = "; ".join(self._dead[gateway] for gateway in branch.gateways[:3])
            for host in hosts:
                self._lose(host, reason)

    def _lose(self, host: str, reason: str) -> None:
        if self._carriers.pop(host, None):
            self._report_lost(host, reason)

    def _pump(self) -> None:
        for event in iter(self._events.get, None):
            with self._lock:
                if self._closing:
                    continue
                if event.link in self._relays:
                    self._hear_relay(event)
                elif isinstance(event, Lost):
                    self._lose(event.host, event.reason)
                else:
                    self._inbox.put(Message(self, event.host, event.content))

    def _hear_relay(self, event: Event) -> None:
        link, gateway = event.link, event.host
        said = event.content if isinstance(event, Message) else {"error": event.reason}
        if "content" in said:
            self._inbox.put(Message(self, said["host"], said["content"]))
            return
        if "lost" in said:
            self._lose(said["host"], f"{said['lost']} (from gateway {gateway})")
            return
        hosts = tuple(host for host, carrier in self._carriers.items() if carrier is link)
        if "ready" in said:
            self._ready.add(link)
            onward = _narrowed(self._relays[link].branches, set(hosts))
            plan = _Plan(hosts, self._plan.command, self._plan.shell, onward)
            link.send(json.dumps(asdict(plan)).encode() + b"\n")
            return
        self._dead[gateway] = f"gateway {gateway}: {said.get('error')}"
        link.drop(gateway)
        if link in self._ready:
            for host in hosts:
                self._lose(host, self._dead[gateway])
        else:
            self._share_out(self._relays[link], hosts)


def _hops(branches: tuple[_Branch, ...]) -> int:
    """The most gateways that may be tried on the way to one host."""
    return max((len(branch.gateways) + _hops(branch.branches) for branch in branches), default=0)


def _narrowed(branches: tuple[_Branch, ...], hosts: set[str]) -> tuple[_Branch, ...]:
    return tuple(
        _Branch(branch.gateways, own, _narrowed(branch.branches, hosts))
        for branch in branches
        if (own := tuple(host for host in branch.hosts if host in hosts))
    )


def _relay_command() -> str:
    """For any login shell, with no environment activated."""
    folders = [os.path.dirname(os.path.abspath(top.__path__[0])) for top in (padbpy, ClusterShell)]
    relay = shlex.join(bootstrap.marked([sys.executable, "-I", "-c", _RELAY, *folders]))
    found = f"test -x {shlex.quote(sys.executable)} && test -r {shlex.quote(__file__)}"
    return bootstrap.for_login_shell(f"{found} && exec {relay}; echo {_ABSENT} >&2; exit 1")


def relay() -> NoReturn:
    """Runs on a gateway. It reads a plan, then `send LINE` and `drop HOST`, until input ends."""
    signal.alarm(_IDLE_SECONDS)
    _say({"ready": True})
    if first := sys.stdin.buffer.readline():
        inbox: Inbox = queue.SimpleQueue()
        link = _TreeLink(_Plan.of(first), inbox)
        threading.Thread(target=_forward, args=(inbox,), daemon=True).start()
        for line in sys.stdin.buffer:
            signal.alarm(_IDLE_SECONDS)
            order, _, rest = line.partition(b" ")
            if order == b"send":
                link.send(rest)
            else:
                link.drop(rest.decode().strip())
        close_all([link], 1)
    os._exit(0)


def _forward(inbox: Inbox) -> None:
    while True:
        event = inbox.get()
        _say({"host": event.host, "lost" if isinstance(event, Lost) else "content": event[2]})


def _say(message: Any) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(b"\n" + b"".join(framing.lines(_SENDER, message)))
        sys.stdout.buffer.flush()

"""Agents behind gateways, which may be behind gateways.

Each gateway runs a relay that logs in to its share of the hosts. ClusterShell's own gateway will
not do for agents that stay connected: its fanout counts open connections, a line from a start-up
file breaks its XML, and csh cannot start it.
"""

from __future__ import annotations

import json
import os
import queue
import shlex
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, field, replace
from typing import Any

import ClusterShell

import padbpy
from padbpy import hostlist
from padbpy.launch import bootstrap
from padbpy.launch.link import Bundle, Inbox, Link, Lost, Message, close_all
from padbpy.launch.request import Request
from padbpy.launch.ssh import Shell, SshLink
from padbpy.lazy import dataclass
from padbpy.protocol.codec import Malformed, unpack
from padbpy.protocol.memory import PolledLimit

_RELAY = "import sys; sys.path += sys.argv[1:]; from padbpy.launch.relay import relay; relay()"
_ABSENT = "it cannot see the installation of padbpy"
_FULL = "memory there is too near its limit for a relay to run without risk to a job"


@dataclass(frozen=True)
class Branch:
    """Some gateways, and the hosts behind them."""

    gateways: tuple[str, ...]  # any of which will do
    hosts: tuple[str, ...]
    branches: tuple[Branch, ...]


@dataclass(frozen=True)
class Plan:
    """What to run on which hosts, and the way there. A gateway is sent its own part."""

    hosts: tuple[str, ...]
    command: str
    shell: Shell
    branches: tuple[Branch, ...]
    watched: bool  # a line of progress is shown, which needs word of who has answered
    polled: dict[str, PolledLimit]  # by host, since a gateway may be one of the job's nodes
    gateway: str = ""  # to which it is sent

    @staticmethod
    def of(line: bytes) -> Plan:
        def branches(rows: list[Any]) -> tuple[Branch, ...]:
            return tuple(
                Branch(tuple(row["gateways"]), tuple(row["hosts"]), branches(row["branches"]))
                for row in rows
            )

        row = json.loads(line)
        hosts, shell, onward = tuple(row["hosts"]), Shell(**row["shell"]), branches(row["branches"])
        polled = {host: PolledLimit(**limit) for host, limit in row["polled"].items()}
        return Plan(hosts, row["command"], shell, onward, row["watched"], polled, row["gateway"])


@dataclass(frozen=True)
class Report:
    """What a relay says. See `Bundle`."""

    ready: bool = False  # for its plan
    keyed: str = "[]"
    rests: dict[str, tuple[str, ...]] = field(default_factory=dict)
    whole: dict[str, tuple[str, ...]] = field(default_factory=dict)
    heard: tuple[str, ...] = ()
    lost: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the hosts, by reason


class TreeLink(Link):
    """Shares hosts out among their gateways, and logs in to the rest itself."""

    def __init__(self, plan: Plan, inbox: Inbox) -> None:
        super().__init__(plan.hosts, inbox)
        self._plan = plan
        self.patience = plan.shell.patience(len(plan.hosts)) * (2 + _hops(plan.branches))
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closing = False
        self._links: list[Link] = []
        self._carriers: dict[str, Link] = {}  # by host, while it lives
        self._carried: dict[Link, dict[str, None]] = defaultdict(dict)  # the reverse
        self._relays: dict[Link, Branch] = {}
        self._ready: set[Link] = set()
        self._dead: dict[str, str] = {}  # by gateway
        for branch in plan.branches:
            self._share_out(branch, branch.hosts)
        if direct := tuple(host for host in plan.hosts if host not in self._carriers):
            self._carry(direct, SshLink(direct, self._events, plan.command, plan.shell))
        threading.Thread(target=self._pump, daemon=True).start()

    def send(self, request: Request) -> None:
        with self._lock:
            for link, hosts in self._carried.items():
                if link not in self._relays:
                    link.send(request)
                elif any(map(request.is_for, hosts)):
                    _order(link, f"send {json.dumps(request.narrowed(hosts))}")

    def drop(self, host: str) -> None:
        with self._lock:
            link = self._release(host)
            if link and link not in self._relays:
                link.drop(host)
            elif link and self._carried[link]:
                _order(link, f"drop {host}")
            elif link:
                link.drop(link.hosts[0])

    def explain(self, host: str, silence: str) -> str:
        link = self._carriers.get(host)
        if link not in self._relays:
            return silence
        way = [link.hosts[0], *_gateways_to(host, self._relays[link].branches)]
        return f"{silence}, through gateway {', then '.join(way)}"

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
        for host in hosts:
            self._release(host)
            self._carriers[host], self._carried[link][host] = link, None

    def _release(self, host: str) -> Link | None:
        if link := self._carriers.pop(host, None):
            del self._carried[link][host]
        return link

    def _share_out(self, branch: Branch, hosts: tuple[str, ...]) -> None:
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
        if self._release(host):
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

    def _hear_relay(self, event: Message | Lost) -> None:
        link, gateway = event.link, event.host
        said = _report_in(event)
        if isinstance(said, str):
            self._give_up(link, f"gateway {gateway}: {said}")
        elif said.ready:
            self._ready.add(link)
            hosts = tuple(self._carried[link])
            onward = _narrowed(self._relays[link].branches, set(hosts))
            limits = self._plan.polled
            polled = {
                host: limits[host] for host in (gateway, *_gateways(onward)) if host in limits
            }
            plan = replace(self._plan, hosts=hosts, branches=onward, polled=polled, gateway=gateway)
            _order(link, json.dumps(asdict(plan)))
        else:
            self._inbox.put(Bundle(self, said.keyed, said.rests, said.whole, said.heard))
            for reason, hosts in said.lost.items():
                for host in hosts:
                    self._lose(host, f"{reason} (from gateway {gateway})")

    def _give_up(self, link: Link, reason: str) -> None:
        """On a gateway. Its peers take its hosts, unless it may have started agents on them."""
        (gateway,), hosts = link.hosts, tuple(self._carried[link])
        reason = self._dead.setdefault(gateway, reason)
        link.drop(gateway)
        if link in self._ready:
            for host in hosts:
                self._lose(host, reason)
        else:
            self._share_out(self._relays[link], hosts)


def _order(relay: Link, line: str) -> None:
    relay.send(Request(Report.__name__, 0, f"{line}\n"))


def _report_in(event: Message | Lost) -> Report | str:
    """Or why there is none."""
    if isinstance(event, Lost):
        return event.reason
    if isinstance(event.content, dict):  # as a damaged message reads, and the word `full`
        return _FULL if "full" in event.content else str(event.content.get("error"))
    try:
        return unpack(Report, event.content)
    except Malformed as error:
        return str(error)


def _hops(branches: tuple[Branch, ...]) -> int:
    """The most gateways that may be tried on the way to one host."""
    return max((len(branch.gateways) + _hops(branch.branches) for branch in branches), default=0)


def _gateways(branches: tuple[Branch, ...]) -> list[str]:
    return [one for branch in branches for one in (*branch.gateways, *_gateways(branch.branches))]


def _gateways_to(host: str, branches: tuple[Branch, ...]) -> Iterator[str]:
    for branch in branches:
        if host in branch.hosts:
            yield hostlist.compress(branch.gateways)
            yield from _gateways_to(host, branch.branches)


def _narrowed(branches: tuple[Branch, ...], hosts: set[str]) -> tuple[Branch, ...]:
    return tuple(
        Branch(branch.gateways, own, _narrowed(branch.branches, hosts))
        for branch in branches
        if (own := tuple(host for host in branch.hosts if host in hosts))
    )


def _relay_command() -> str:
    """For any login shell, with no environment activated."""
    folders = [os.path.dirname(os.path.abspath(top.__path__[0])) for top in (padbpy, ClusterShell)]
    relay = shlex.join(bootstrap.marked([sys.executable, "-I", "-c", _RELAY, *folders]))
    found = f"test -x {shlex.quote(sys.executable)} && test -r {shlex.quote(__file__)}"
    script = f"{bootstrap.gate()}; {found} && exec {relay}; echo {_ABSENT} >&2; exit 1"
    return bootstrap.for_login_shell(script)

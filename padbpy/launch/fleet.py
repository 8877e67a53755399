"""One agent on each host. A host that fails, at any point, costs only itself."""

from __future__ import annotations

import logging
import os
import queue
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, TypeVar

from padbpy.agent.linux import limits
from padbpy.errors import PadbError
from padbpy.launch import bootstrap
from padbpy.launch.identity import wrapper_for
from padbpy.launch.link import Bundle, Event, Inbox, Link, Lost, Message, body_of, close_all
from padbpy.launch.progress import Progress
from padbpy.launch.request import Request, split
from padbpy.launch.transports import TRANSPORTS, Route, is_charged, is_local, modes_for
from padbpy.protocol.memory import MemoryRules, PolledLimits
from padbpy.protocol.requests import Greeting
from padbpy.rmgr import Job, ResourceManager, Settings

T = TypeVar("T")

_agents_log = logging.getLogger("padbpy.agent")
_TRANSIT_SECONDS = 2  # beyond an agent's own deadline, for its answer to arrive


class Fleet:
    """Starts agents, sends them all each request, and gathers their answers."""

    def __init__(self, job: Job, manager: ResourceManager, settings: Settings) -> None:
        self._inbox: Inbox = queue.SimpleQueue()
        self._route = Route(job, manager, settings, self._inbox)
        self._settings = settings
        self._links: list[Link] = []
        self._agents: dict[str, Link] = {}
        self._modes: dict[str, str] = {}  # by host: how its agent was started
        self._carriers: dict[str, Link] = {}  # by host, even once its agent has been dropped
        self._ended: dict[tuple[Link, str], str] = {}  # losses that came while none was awaited
        self._crowded: set[str] = set()  # hosts that have been left alone for lack of memory
        self.groups: dict[str, str] = {}  # by host, where not the one that the scheduler gave
        self.entered: str | None = None  # a group that agents had to enter
        self.tried: dict[str, None] = {}  # every host, in order
        self.machines: dict[str, str] = {}  # by host
        self.failures: dict[str, str] = {}  # by host

    def close(self) -> None:
        close_all(self._links)

    def restart(self, hosts: Iterable[str]) -> None:
        """Give hosts new agents, whether they have one or have failed."""
        again = set(hosts)
        self._crowded.update(h for h, why in self.failures.items() if bootstrap.LEFT_ALONE in why)
        # An agent that was dropped may yet be alive, and would obey all that its link carries.
        ended = {self._carriers[host] for host in again if host in self._carriers}
        ended.update(set(self._links) - set(self._agents.values()))
        again.update(host for host, link in self._carriers.items() if link in ended)
        close_all(list(ended))
        self._links = [link for link in self._links if link not in ended]
        self._ended = {key: why for key, why in self._ended.items() if key[0] not in ended}
        for host in again:
            for table in (self._agents, self._carriers, self._modes, self.machines, self.failures):
                table.pop(host, None)
        self._reach([host for host in self.tried if host in again])

    def own_link(self, host: str) -> Link | None:
        """The link to the host's agent, if that was started as this user rather than the owner."""
        return self._agents.get(host) if self._modes.get(host) != "rmgr" else None

    def add(self, hosts: Iterable[str]) -> None:
        """Start agents, by each launch mode in turn until every host has one."""
        wanted = [host for host in dict.fromkeys(hosts) if host not in self.tried]
        self.tried.update(dict.fromkeys(wanted))
        self._reach(wanted)

    def ask(self, request: Any, kind: type[T], seconds: float | None = None) -> dict[str, T]:
        """Each agent's answer. One that fails to give it goes into `failures`, and is dropped."""
        seconds = seconds or self._settings.timeout
        machines = {host: self.machines[host] for host in self._agents}
        log = _agents_log.isEnabledFor(logging.DEBUG)
        # What a gateway holds in wait for a silent node must have ample time to arrive.
        hold = seconds - min(seconds, self._settings.timeout) / 2
        sent = Request(kind.__name__, hold, *split(request, machines, seconds=seconds, log=log))
        for link in set(self._agents.values()):
            link.send(sent)
        answers = {}
        late = f"its agent did not answer within {seconds:g} s"
        patience = seconds + _TRANSIT_SECONDS
        for host, answer in self._gather(dict(self._agents), kind, patience, late):
            if isinstance(answer, str):
                self.failures[host] = answer
                self._agents.pop(host).drop(host)
            else:
                answers[host] = answer
        return {host: answers[host] for host in self.tried if host in answers}

    def _reach(self, wanted: list[str]) -> None:
        if not wanted:
            return
        job, by_group = self._route.job, defaultdict(list)
        rules = self._route.manager.memory_rules(job) or MemoryRules()
        for host in filter(is_local, rules.polled):  # under --run, this process is in the job too
            limits.heed(rules.polled[host])
        for host in wanted:
            by_group[self.groups.get(host, job.group)].append(host)
        for group, hosts in by_group.items():
            wrapper = wrapper_for(job, group, self._settings)
            self.entered = wrapper.group if wrapper else self.entered
            self._reach_by(self._route._replace(wrapper=wrapper, memory=rules), hosts)
        if known := rules.polled.keys() & self.machines.keys():
            polled = {self.machines[host]: rules.polled[host] for host in known}
            self.ask(PolledLimits(polled), PolledLimits)

    def _reach_by(self, route: Route, wanted: list[str]) -> None:
        """A host that is full is left alone by the modes that the job is charged for."""
        modes, rules = modes_for(route), route.memory
        charged = {mode for mode in modes if is_charged(mode, route)}
        full = set(rules.full)
        if any(map(is_local, wanted)) and not limits.has_room(limits.ROOM_TO_START):
            full.update(filter(is_local, wanted))
            charged.add("local")
        reasons: dict[str, list[str]] = defaultdict(list)
        for mode, hosts in _turns(modes, charged, wanted, self._crowded | rules.tight):
            barred = full if mode in charged else ()
            left = tuple(h for h in hosts if h not in self.machines and h not in barred)
            for host, reason in self._start(route, mode, left).items() if left else ():
                if reason == bootstrap.LEFT_ALONE:
                    full.add(host)
                else:
                    named = reason.startswith(("ssh:", "srun", f"{mode}:"))
                    reasons[host].append(reason if named else f"{mode}: {reason}")
        no_way = f"launch-mode {','.join(self._settings.launch_mode)} has no way in"
        for host in wanted:
            if host not in self.machines:
                said = [bootstrap.LEFT_ALONE] * (host in full) + reasons[host]
                self.failures[host] = "; ".join(said) or no_way

    def _start(
        self, route: Route, mode: str, hosts: tuple[str, ...], *, retry: bool = True
    ) -> dict[str, str]:
        """Why each host that this mode should have reached has no agent."""
        links, reasons = self._open(route, mode, hosts)
        # The links keep to the timeout themselves. This is only in case one does not.
        rounds = len(hosts) // self._settings.fanout + 2
        seconds = rounds * self._settings.connect_timeout
        seconds = max([seconds, *(link.patience for link in set(links.values()))])
        greetings = self._greet(links, seconds, reasons)
        # srun ends the whole step once it gives up on one node, so start afresh without that one.
        failed = (host for host, why in reasons.items() if why != bootstrap.LEFT_ALONE)
        doomed = {links[h] for h in failed if h in links and links[h].all_or_nothing}
        for link in doomed:
            link.hang_up()
            link.wait(0)
        known = set(self.machines.values())
        for host in hosts:
            if host in greetings and links[host] not in doomed:
                self.machines[host] = machine = greetings[host]
                self._carriers[host], self._modes[host] = links[host], mode
                if machine not in known:  # else it is another name for a host that has an agent
                    known.add(machine)
                    self._agents[host] = links[host]
                else:
                    links[host].drop(host)
        again = tuple(host for host in greetings if links[host] in doomed)
        if again and retry:
            reasons.update(self._start(route, mode, again, retry=False))
        return reasons

    def _open(
        self, route: Route, mode: str, hosts: tuple[str, ...]
    ) -> tuple[dict[str, Link], dict[str, str]]:
        """By host: its link, or why the transport could make none."""
        links: dict[str, Link] = {}
        try:
            for link in TRANSPORTS[mode](route, hosts):
                self._links.append(link)
                links.update(dict.fromkeys(link.hosts, link))
        except (OSError, PadbError) as error:
            named = isinstance(error, OSError) and error.filename
            why = f"cannot use {named}: {os.strerror(error.args[0])}" if named else str(error)
            return links, {host: why for host in hosts if host not in links}
        return links, {}

    def _greet(
        self, links: dict[str, Link], seconds: float, reasons: dict[str, str]
    ) -> dict[str, str]:
        """Each host's machine. One that asks for the agent's code is sent it, and greets again."""
        machines, waiting = {}, dict(links)
        for _ in range(2):
            asking = {}
            for host, answer in self._gather(waiting, Greeting, seconds, "no agent started"):
                if isinstance(answer, str):
                    reasons[host] = answer
                    links[host].drop(host)
                elif answer.machine is None:
                    asking[host] = links[host]
                else:
                    machines[host] = answer.machine
            for link in set(asking.values()):
                code = bootstrap.code_line().decode()
                link.send(Request(Greeting.__name__, seconds / 2, code, only=set(asking)))
            waiting = asking
        return machines

    def _gather(
        self, waiting: dict[str, Link], kind: type[T], seconds: float, late: str
    ) -> Iterator[tuple[str, T | str]]:
        """Each host's next message, or why there is none."""
        deadline = time.monotonic() + seconds
        progress = Progress(kind.__name__, waiting, self._settings)
        for host in [host for link, host in self._ended if waiting.get(host) is link]:
            progress.hear(host, answered=False)
            yield host, self._ended.pop((waiting.pop(host), host))
        with closing(progress):
            for event in self._events(waiting, deadline, progress):
                if waiting.get(event.host) is event.link:
                    del waiting[event.host]
                    progress.hear(event.host, answered=not isinstance(event, Lost))
                    _log_records(event)
                    said = event.reason if isinstance(event, Lost) else body_of(kind, event.content)
                    yield event.host, said
                elif isinstance(event, Lost) and self._agents.get(event.host) is event.link:
                    self.failures[event.host] = event.reason
                    self._agents.pop(event.host).drop(event.host)
                elif isinstance(event, Lost):
                    self._ended.setdefault((event.link, event.host), event.reason)
        for host, link in waiting.items():
            yield host, link.explain(host, late)

    def _events(
        self, waiting: dict[str, Link], deadline: float, progress: Progress
    ) -> Iterator[Message | Lost]:
        """A bundle is taken whole, since one of its answers has the ranks of the others."""
        while waiting and (event := self._next(deadline, progress)):
            if isinstance(event, Bundle):
                for host in event.heard:
                    progress.hear(host, answered=True)
                yield from map(_as_heard, event.messages(waiting))
            else:
                yield _as_heard(event)

    def _next(self, deadline: float, progress: Progress) -> Event | None:
        while True:
            now = time.monotonic()
            until = min(deadline, progress.update(now))
            try:
                return self._inbox.get(timeout=max(0, until - now))
            except queue.Empty:
                if until == deadline:
                    return None


def _log_records(event: Message | Lost) -> None:
    """Pass on what an agent logged while it worked on its answer."""
    content = event.content if isinstance(event, Message) else None
    records = content.get("log") if isinstance(content, dict) else None
    for record in records if isinstance(records, list) else ():
        for line in str(record).splitlines():
            _agents_log.debug("%s: %s", event.host, line)


def _turns(
    modes: list[str], charged: set[str], hosts: list[str], tight: set[str]
) -> list[tuple[str, list[str]]]:
    """Where memory is tight, first try the modes that the job is not charged for."""
    early = [(mode, [h for h in hosts if h in tight]) for mode in modes if mode not in charged]
    return early + [(m, [h for h in hosts if m in charged or h not in tight]) for m in modes]


def _as_heard(event: Message | Lost) -> Message | Lost:
    """An agent that says `full`, at any time, has left."""
    if isinstance(event, Message) and isinstance(event.content, dict) and "full" in event.content:
        return Lost(event.link, event.host, bootstrap.LEFT_ALONE)
    return event

"""Keeping agents on a job's nodes from one look to the next."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from padbpy.collect import assemble, discover
from padbpy.collect.rounds import Parts, look
from padbpy.errors import PadbError
from padbpy.launch.fleet import Fleet
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.protocol.probes import Signal, Signalled
from padbpy.protocol.requests import Inspect, Inspection
from padbpy.rmgr import Job, ResourceManager, Settings

_signon_log = logging.getLogger("padbpy.debug.signon")

if TYPE_CHECKING:
    from padbpy.collect.whole_job import WholeJob
    from padbpy.protocol.progress import RankCounters

# Each try at a lost host may cost a job step and the whole connect-timeout.
_FIRST_RETRY_SECONDS = 30
_LAST_RETRY_SECONDS = 600


def collect(job: Job, manager: ResourceManager, settings: Settings, wants: Parts) -> list[Snapshot]:
    """A snapshot of each launch that the job has running."""
    with Session(job, manager, settings) as session:
        return session.look(wants)


class Session:
    """Agents on a job's nodes, kept for as many looks as are wanted."""

    def __init__(
        self,
        job: Job,
        manager: ResourceManager,
        settings: Settings,
        within: tuple[Job, ResourceManager] | None = None,
    ) -> None:
        """`within` is the allocation that holds the job, whose manager has a way onto its nodes."""
        self._job, self._manager, self._settings, self._within = job, manager, settings, within
        self._heard = time.monotonic()  # when the manager gave its word on the job
        self._uid = discover.owner_uid(job, settings)
        self._marks = manager.marks(job)
        self._start_afresh()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._fleet.close()

    def update(self, job: Job) -> None:
        """Take the manager's latest word on the job."""
        before, self._job, self._heard = self._job, job, time.monotonic()
        shrunk = self._marks.pid is None and not set(before.hosts) <= set(job.hosts)
        if shrunk or job.state != before.state:  # suspending a job freezes the agents in it
            self.close()
            self._start_afresh()

    def look(self, wants: Parts) -> list[Snapshot]:
        self._retry_lost_hosts()
        if wants.commands:
            return [self._whole.commands(self._fleet, self._job, partial(self._find, wants), wants)]
        found = self._find(wants)
        if stale := self._unable_to_pause(found, wants):
            self._fleet.restart(stale)
            found = self._find(wants)
            self._unable_to_pause(found, wants)
        if wants.parts == ("usage",):
            return [self._whole.usage(self._fleet, found, wants)]
        snapshots = look(self._fleet, found, self._manager, self._settings, wants)
        if wants.usage:  # last, so that it can cost nothing else
            usage = None
            with contextlib.suppress(PadbError):
                seen = self._whole.usage(self._fleet, found, wants)
                # Beside the hosts of --hosts, part of a job's usage would pass for all of it.
                usage = seen.usage if set(seen.job.hosts) <= set(found.job.hosts) else None
            return [replace(one, usage=usage) for one in snapshots]
        if wants.signal is None:
            return snapshots
        answers = self.signal((rank for one in snapshots for rank in one.ranks), wants.signal)
        return [assemble.signalled(one, answers, self._fleet.failures) for one in snapshots]

    def keep_alive(self) -> None:
        """Ask about no ranks, so that the agents do not give up on padbpy."""
        self._fleet.ask(Inspect({}, False, False), Inspection)

    def signal(self, ranks: Iterable[Rank], number: int) -> dict[str, Signalled]:
        """Signal ranks of the latest look; 0 only asks which live. Lost hosts give no answer."""
        pids = defaultdict(list)
        for rank in ranks:
            pids[self._fleet.machines.get(rank.host, "")].append(rank.pid)
        request = Signal({machine: tuple(some) for machine, some in pids.items()}, int(number))
        return self._fleet.ask(request, Signalled)

    def vitals(self, ranks: Iterable[Rank]) -> dict[int, RankCounters]:
        """By rank, for those of the latest look that could be read."""
        from padbpy.protocol.progress import NodeCounters, ReadCounters

        answers = self._fleet.ask(ReadCounters(), NodeCounters)
        found = {(host, one.pid): one for host, node in answers.items() for one in node.ranks}
        return {r.rank: found[r.host, r.pid] for r in ranks if (r.host, r.pid) in found}

    @cached_property
    def _whole(self) -> WholeJob:
        from padbpy.collect.whole_job import WholeJob

        return WholeJob(self._manager, self._settings, self._marks, lambda: self._heard)

    def _start_afresh(self) -> None:
        job, manager = self._within or (self._job, self._manager)
        self._fleet = Fleet(job, manager, self._settings)
        self._retry_at = self._retry_wait = 0.0
        self._pausable: dict[str, tuple[object, set[int]]] = {}  # by host: a link, and pids

    def _find(self, wants: Parts, job: Job | None = None) -> discover.Discovery:
        follow = self._marks.pid is not None and not wants.hosts_given
        found = discover.find(
            self._fleet, job or self._job, self._marks, self._uid, self._settings, follow=follow
        )
        for host in self._fleet.tried if _signon_log.isEnabledFor(logging.DEBUG) else ():
            _signon_log.debug(f"{host}: {self._fleet.failures.get(host, 'its agent answered')}")
        return found

    def _retry_lost_hosts(self) -> None:
        if self._fleet.failures and time.monotonic() >= self._retry_at:
            self._fleet.restart(self._fleet.failures)
            self._retry_wait = min(
                2 * self._retry_wait or _FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS
            )
            self._retry_at = time.monotonic() + self._retry_wait

    def _unable_to_pause(self, found: discover.Discovery, wants: Parts) -> list[str]:
        """Root's agent gives up its rights over all but the first ranks that it inspects."""
        if os.geteuid() != 0 or self._uid == 0 or not (wants.stacks or wants.queues):
            return []
        pids = defaultdict(set)
        for roster in found.launches:
            for rank in wants.found_in(roster):
                pids[roster.processes[rank].host].add(roster.processes[rank].pid)
        stale = []
        for host, here in pids.items():
            link = self._fleet.own_link(host)
            if self._pausable.get(host, (None,))[0] is not link:
                self._pausable[host] = (link, here)
            elif link and not here <= self._pausable[host][1]:
                stale.append(host)
        return stale

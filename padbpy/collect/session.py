"""Keeping agents on a job's nodes from one look to the next."""

from __future__ import annotations

import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Callable, TypeVar, cast

from padbpy import hostlist, ulimit
from padbpy.collect import assemble, discover, exits
from padbpy.collect.rounds import Parts, look
from padbpy.errors import NoRanks, PadbError, UnknownJob
from padbpy.launch import local
from padbpy.launch.fleet import Fleet
from padbpy.model.job import Note
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.protocol.probes import Signal, Signalled
from padbpy.protocol.progress import NodeCounters, RankCounters, ReadCounters
from padbpy.protocol.requests import Inspect, Inspection
from padbpy.rmgr import Job, ResourceManager, Settings

_signon_log = logging.getLogger("padbpy.debug.signon")

T = TypeVar("T")

# Each try at a lost host may cost a job step and the whole connect-timeout.
_FIRST_RETRY_SECONDS = 30
_LAST_RETRY_SECONDS = 600


def collect(job: Job, manager: ResourceManager, settings: Settings, parts: Parts) -> list[Snapshot]:
    """A snapshot of each launch that the job has running."""
    with Session(job, manager, settings) as session:
        return session.look(parts)


class Session:
    """Agents on a job's nodes, kept for as many looks as are wanted.

    A feature with questions of its own calls `retry_lost_hosts` and `find`, then asks `fleet`.
    """

    found: discover.Discovery  # by the latest `find`

    def __init__(
        self,
        job: Job,
        manager: ResourceManager,
        settings: Settings,
        within: tuple[Job, ResourceManager] | None = None,
    ) -> None:
        """`within` is the allocation that holds the job, whose manager has a way onto its nodes."""
        self.job, self.manager, self.settings, self._within = job, manager, settings, within
        self._heard = time.monotonic()  # when the manager gave its word on the job
        self._uid = discover.owner_uid(job, settings)
        self._marks = manager.marks(job)
        self.is_scheduled = self._marks.pid is None  # or else the job is a process and its family
        self._states: dict[object, object] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._whole = self.manager.whole(self.job)
        job, manager = self._within or (self._whole or self.job, self.manager)
        self.fleet = Fleet(job, manager, self.settings)
        self._retry_at = self._retry_wait = 0.0
        self._pausable: dict[str, tuple[object, set[int]]] = {}  # by host: a link, and pids

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.fleet.close()

    def update(self, job: Job) -> None:
        """Take the manager's latest word on the job."""
        before, self.job, self._heard = self.job, job, time.monotonic()
        shrunk = self.is_scheduled and not set(before.hosts) <= set(job.hosts)
        if shrunk or job.state != before.state:  # suspending a job freezes the agents in it
            self.close()
            self._start_afresh()

    def look(self, parts: Parts) -> list[Snapshot]:
        """A snapshot of each launch, with the parts that are read from the ranks."""
        self.retry_lost_hosts()
        lost = set(self.fleet.failures)
        try:
            snapshots = self._look(parts)
        except NoRanks:
            self.require_running()
            raise
        if parts.signal is None:
            return self._settled(snapshots, lost, ask_again=parts.variables != "none")
        ranks = (rank for snapshot in snapshots for rank in snapshot.ranks)
        answers, failures = self.signal(ranks, parts.signal), self.fleet.failures
        return [assemble.signalled(snapshot, answers, failures) for snapshot in snapshots]

    def confirmed(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        """Those of the latest look, once time has passed in which the job may have ended."""
        if any(map(exits.ending, snapshots)):
            return snapshots
        return self._settled(snapshots, set(self.fleet.failures), ask_again=True)

    def require_running(self) -> None:
        """For a look that found too little: raises `JobEnded` if that is why."""
        if ended := self._if_ended():
            raise exits.JobEnded(ended) from None

    def _look(self, parts: Parts) -> list[Snapshot]:
        found = self._find_launches(parts)
        if stale := self._unable_to_pause(found, parts):
            self.fleet.restart(stale)
            found = self._find_launches(parts)
            self._unable_to_pause(found, parts)
        whole = self._whole
        followed = whole is not None and found.job.id == whole.id
        listed = self.manager.lists_every_host and not parts.hosts_given
        every_host = listed and (followed or not whole)
        seen = look(self.fleet, found, self.manager, self.settings, parts, every_host=every_host)
        notes = []
        if whole and followed:
            notes.append(Note(f"the launch reaches beyond {self.job.id}, and is shown whole"))
        elif whole and not all(roster.is_whole for roster in found.launches):
            text = f"the other components of job {whole.id} were not searched"
            notes.append(Note(text, f"to see every rank, give {whole.id}"))
        return [_with_notes(snapshot, notes) for snapshot in seen]

    def _find_launches(self, parts: Parts) -> discover.Discovery:
        """A verdict needs all of a launch, so for that it is followed into other components."""
        found, whole = self.find(parts), self._whole
        if not (whole and parts.progress) or parts.hosts_given:
            return found
        own = [roster for roster in found.launches if set(roster.nodes) & set(self.job.hosts)]
        if all(roster.is_whole for roster in own):
            return found._replace(launches=own)
        marks, ids = self.manager.marks(whole), {roster.launch.id for roster in own}
        self.found = discover.find(self.fleet, whole, marks, self._uid, self.settings, follow=False)
        return self.found._replace(launches=[r for r in self.found.launches if r.launch.id in ids])

    def _settled(
        self, snapshots: list[Snapshot], lost_before: set[str], *, ask_again: bool
    ) -> list[Snapshot]:
        """With what became of the ranks and the job meanwhile. Raises `JobEnded`."""
        late = [exits.exited_since(self.fleet, s) if ask_again else set() for s in snapshots]
        lost = {host: why for host, why in self.fleet.failures.items() if host not in lost_before}
        troubled = lost or any(late) or any(map(exits.any_exited, snapshots))
        if not troubled:
            return snapshots
        if not (ended := self._if_ended()):
            return list(map(exits.settled, snapshots, late))
        if all(snapshot.is_empty for snapshot in snapshots):
            raise exits.JobEnded(ended)
        return [exits.of_ended_job(s, ended, lost) for s in snapshots if not s.is_empty]

    def _if_ended(self) -> Job | None:
        """The job as it is now, if its manager says that it no longer runs."""
        try:
            job = self.manager.job(self.job.id)
        except UnknownJob:
            return replace(self.job, state="finished", scheduler_state=None)
        except PadbError:
            return None
        return job if job.state in ("finished", "pending") else None

    def retry_lost_hosts(self) -> None:
        """The first step of any look. Tries come further and further apart."""
        if self.fleet.failures and time.monotonic() >= self._retry_at:
            self.fleet.restart(self.fleet.failures)
            doubled = 2 * self._retry_wait or _FIRST_RETRY_SECONDS
            self._retry_wait = min(doubled, _LAST_RETRY_SECONDS)
            self._retry_at = time.monotonic() + self._retry_wait

    def find(self, parts: Parts, job: Job | None = None) -> discover.Discovery:
        """Start any agents that are lacking, and find the processes. `job` may have fewer hosts."""
        follow = not self.is_scheduled and not parts.hosts_given
        self.found = discover.find(
            self.fleet, job or self.job, self._marks, self._uid, self.settings, follow=follow
        )
        local.end_early()
        for host in self.fleet.tried if _signon_log.isEnabledFor(logging.DEBUG) else ():
            _signon_log.debug(f"{host}: {self.fleet.failures.get(host, 'its agent answered')}")
        return self.found

    def on_own_hosts(
        self, found: discover.Discovery, parts: Parts
    ) -> tuple[discover.Discovery, tuple[Note, ...]]:
        """For a look at the job as a whole, which --hosts must not be taken to describe."""
        if not parts.hosts_given:
            return found, ()
        own = self.manager.job(found.job.id).hosts if self.is_scheduled else None
        return with_true_hosts(found, own or None)

    def up_to_date(self, snapshot: Snapshot) -> Snapshot:
        """With the job's elapsed time as it is now, and not when the manager gave it."""
        job = snapshot.job
        if job.state != "running" or job.elapsed_seconds is None:
            return snapshot
        elapsed = job.elapsed_seconds + int(time.monotonic() - self._heard)
        return replace(snapshot, job=replace(job, elapsed_seconds=elapsed))

    def state(self, kind: Callable[[Session], T]) -> T:
        """What a feature keeps from one look to the next, made at its first use."""
        if kind not in self._states:
            self._states[kind] = kind(self)
        return cast(T, self._states[kind])

    def keep_alive(self) -> None:
        """Ask about no ranks, so that the agents do not give up on padbpy."""
        self.fleet.ask(Inspect({}, False, False), Inspection)

    def signal(self, ranks: Iterable[Rank], number: int) -> dict[str, Signalled]:
        """Signal ranks of the latest look; 0 only asks which live. Lost hosts give no answer."""
        pids = defaultdict(list)
        for rank in ranks:
            pids[self.fleet.machines.get(rank.host, "")].append(rank.pid)
        request = Signal({machine: tuple(some) for machine, some in pids.items()}, int(number))
        return self.fleet.ask(request, Signalled)

    def counters(self, ranks: Iterable[Rank]) -> dict[int, RankCounters]:
        """By rank, for those of the latest look that could be read."""
        answers = self.fleet.ask(ReadCounters(), NodeCounters)
        found = {(host, read.pid): read for host, node in answers.items() for read in node.ranks}
        return {r.rank: found[r.host, r.pid] for r in ranks if (r.host, r.pid) in found}

    def _unable_to_pause(self, found: discover.Discovery, parts: Parts) -> list[str]:
        """Root's agent gives up its rights over all but the first ranks that it inspects."""
        if os.geteuid() != 0 or self._uid == 0 or not (parts.stacks or parts.queues):
            return []
        pids = defaultdict(set)
        for roster in found.launches:
            for rank in parts.found_in(roster):
                pids[roster.processes[rank].host].add(roster.pids[rank])
        stale = []
        for host, here in pids.items():
            link = self.fleet.own_link(host)
            if self._pausable.get(host, (None,))[0] is not link:
                self._pausable[host] = (link, here)
            elif link and not here <= self._pausable[host][1]:
                stale.append(host)
        return stale


def _with_notes(snapshot: Snapshot, notes: list[Note]) -> Snapshot:
    """And with a word on any `ulimit` that may be why something is lacking."""
    said = [*(m.reason for m in snapshot.missing if not m.gone), *(n.text for n in snapshot.notes)]
    failed = any(word in text for text in said for word in ("agent", "exited"))
    if any(map(ulimit.explains, said)) or (ulimit.IS_TIGHT and failed):
        text = f"{ulimit.LIMITED}, and an agent that inherits that may have run short"
        notes = [*notes, Note(text, ulimit.REMEDY)]
    return replace(snapshot, notes=(*snapshot.notes, *notes)) if notes else snapshot


def with_true_hosts(
    found: discover.Discovery, own: tuple[str, ...] | None
) -> tuple[discover.Discovery, tuple[Note, ...]]:
    """With the job's true hosts, and no survey of any other. `own` is the scheduler's list."""
    job, surveys, launches = found
    spelt = {_short(host): host for host in job.hosts}
    listed = [host if host in job.hosts else spelt.get(_short(host), host) for host in own or ()]
    used = _hosts_in_use(found)
    known = used.union(listed)
    foreign = [host for host in job.hosts if host in surveys and host not in known]
    if foreign and len(foreign) == len(job.hosts):
        where = f"; it runs on {hostlist.compress(own)}" if own else ""
        raise NoRanks(
            f"job {job.id} has no processes on {hostlist.compress(foreign)}{where}",
            remedy="leave out --hosts, or name the job's own",
        )
    notes = []
    if foreign:
        notes.append(Note("the job has no processes on some of --hosts", hosts=tuple(foreign)))
    hosts = [host for host in job.hosts if host not in foreign]
    if own is None:
        notes.append(Note("the job may have more hosts than --hosts names"))
    else:
        hosts = _all_hosts(hosts, listed, used)
    surveys = {host: survey for host, survey in surveys.items() if host not in foreign}
    return discover.Discovery(replace(job, hosts=tuple(hosts)), surveys, launches), tuple(notes)


def _hosts_in_use(found: discover.Discovery) -> set[str]:
    surveyed = {host for host, seen in found.surveys.items() if seen.programs or seen.refusals}
    return surveyed.union(p.host for roster in found.launches for p in roster.placed)


def _all_hosts(named: list[str], listed: list[str], used: set[str]) -> list[str]:
    """From those that --hosts named, that the scheduler listed, and that run the job."""
    others = [host for host in named if host in used and host not in listed]
    if others and set(listed).isdisjoint(named):  # other names for its nodes, or for some
        return others if len(others) >= len(listed) else listed
    return listed + others


def _short(host: str) -> str:
    return host if host[:1].isdigit() else host.partition(".")[0]

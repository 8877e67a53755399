"""A session's looks at the job as a whole, rather than at its ranks."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Callable

from padbpy import hostlist
from padbpy.collect.discover import Discovery
from padbpy.collect.rounds import Parts
from padbpy.errors import NoRanks
from padbpy.features import current_command
from padbpy.features.usage import measure
from padbpy.features.usage.measure import Kills
from padbpy.launch.fleet import Fleet
from padbpy.model.snapshot import Note, Snapshot
from padbpy.model.usage import Usage
from padbpy.rmgr import Job, Marks, ResourceManager, Settings


def checked(found: Discovery, own: tuple[str, ...] | None) -> tuple[Discovery, tuple[Note, ...]]:
    """With the job's true hosts, and no survey of any other. `own` is the scheduler's list."""
    job, surveys, launches = found
    spelt = {_short(host): host for host in job.hosts}
    listed = [host if host in job.hosts else spelt.get(_short(host), host) for host in own or ()]
    used = {seat.host for one in launches for seat in one.processes.values()}
    used.update(host for host, one in surveys.items() if one.programs or one.refusals)
    known = used.union(listed)
    foreign = [host for host in job.hosts if host in surveys and host not in known]
    if foreign and len(foreign) == len(job.hosts):
        where = f"; it runs on {hostlist.compress(own)}" if own else ""
        raise NoRanks(
            f"job {job.id} has no processes on {hostlist.compress(foreign)}{where}",
            remedy="leave out --hosts, or name the job's own",
        )
    notes = [Note("the job has no processes on some of --hosts", hosts=tuple(foreign))]
    notes = notes if foreign else []
    named = [host for host in job.hosts if host not in foreign]
    others = [host for host in named if host in used and host not in listed]
    if own is None:
        hosts = named
        notes.append(Note("the job may have more hosts than --hosts names"))
    elif others and set(listed).isdisjoint(named):  # other names for its nodes, or for some
        hosts = others if len(others) >= len(listed) else listed
    else:
        hosts = listed + others
    kept = {host: one for host, one in surveys.items() if host not in foreign}
    return Discovery(replace(job, hosts=tuple(hosts)), kept, launches), tuple(notes)


def _short(host: str) -> str:
    return host if host[:1].isdigit() else host.partition(".")[0]


class WholeJob:
    def __init__(
        self, manager: ResourceManager, settings: Settings, marks: Marks, heard: Callable[[], float]
    ) -> None:
        """`heard` tells when the manager last gave its word on the job."""
        self._manager, self._settings, self._heard = manager, settings, heard
        self._scheduled = marks.pid is None
        self._kills = Kills(manager)
        self._usage: Usage | None = None  # at the last look

    def commands(
        self, fleet: Fleet, job: Job, find: Callable[[Job], Discovery], wants: Parts
    ) -> Snapshot:
        seen = None
        # The script is nearly always on the first host, so a dead one elsewhere need cost nothing.
        if self._scheduled and not wants.hosts_given and len(job.hosts) > 1:
            find(replace(job, hosts=job.hosts[:1]))
            seen = current_command.of_script(fleet, job, self._settings)
        if seen is None:
            found, notes = self._checked(find(job), wants)
            seen = current_command.look(fleet, found, self._settings)
            seen = replace(seen, notes=notes + seen.notes)
        return current_command.reconciled(self._brought_up_to_date(seen))

    def usage(self, fleet: Fleet, found: Discovery, wants: Parts) -> Snapshot:
        found, notes = self._checked(found, wants)
        seen = measure.look(fleet, found, self._manager, self._settings, wants, self._usage)
        self._usage = seen.usage or self._usage
        seen = self._brought_up_to_date(replace(seen, notes=notes + seen.notes))
        return self._kills.added_to(seen)

    def _checked(self, found: Discovery, wants: Parts) -> tuple[Discovery, tuple[Note, ...]]:
        if not wants.hosts_given:
            return found, ()
        own = self._manager.job(found.job.id).hosts if self._scheduled else None
        return checked(found, own or None)

    def _brought_up_to_date(self, seen: Snapshot) -> Snapshot:
        job = seen.job
        if job.state != "running" or job.elapsed_seconds is None:
            return seen
        elapsed = job.elapsed_seconds + int(time.monotonic() - self._heard())
        return replace(seen, job=replace(job, elapsed_seconds=elapsed))

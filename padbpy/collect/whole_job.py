"""A session's looks at the job as a whole, rather than at its ranks."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Callable

from padbpy.collect import commands, named_hosts, usage
from padbpy.collect.collect import Wants
from padbpy.collect.discover import Discovery
from padbpy.collect.usage_kills import Kills
from padbpy.launch.fleet import Fleet
from padbpy.model.snapshot import Note, Snapshot
from padbpy.model.usage import Usage
from padbpy.rmgr import Job, Marks, ResourceManager, Settings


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
        self, fleet: Fleet, job: Job, find: Callable[[Job], Discovery], wants: Wants
    ) -> Snapshot:
        seen = None
        # The script is nearly always on the first host, so a dead one elsewhere need cost nothing.
        if self._scheduled and not wants.hosts_given and len(job.hosts) > 1:
            find(replace(job, hosts=job.hosts[:1]))
            seen = commands.of_script(fleet, job, self._settings)
        if seen is None:
            found, notes = self._checked(find(job), wants)
            seen = commands.look(fleet, found, self._settings)
            seen = replace(seen, notes=notes + seen.notes)
        return commands.reconciled(self._brought_up_to_date(seen))

    def usage(self, fleet: Fleet, found: Discovery, wants: Wants) -> Snapshot:
        found, notes = self._checked(found, wants)
        seen = usage.look(fleet, found, self._manager, self._settings, wants, self._usage)
        self._usage = seen.usage or self._usage
        seen = self._brought_up_to_date(replace(seen, notes=notes + seen.notes))
        return self._kills.added_to(seen)

    def _checked(self, found: Discovery, wants: Wants) -> tuple[Discovery, tuple[Note, ...]]:
        if not wants.hosts_given:
            return found, ()
        own = self._manager.job(found.job.id).hosts if self._scheduled else None
        return named_hosts.checked(found, own or None)

    def _brought_up_to_date(self, seen: Snapshot) -> Snapshot:
        job = seen.job
        if job.state != "running" or job.elapsed_seconds is None:
            return seen
        elapsed = job.elapsed_seconds + int(time.monotonic() - self._heard())
        return replace(seen, job=replace(job, elapsed_seconds=elapsed))

"""Jobs under --watch, each with agents that last from one refresh to the next."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Callable

from padbpy.cli.show import COMPLETE, Showing, complain, overall, status_of
from padbpy.cli.watch import Subject
from padbpy.collect.session import Session
from padbpy.config.settings import Settings
from padbpy.errors import NoRanks, PadbError, SchedulerError, UnknownJob, UsageError
from padbpy.managers import Listed, Managers, for_step
from padbpy.model.snapshot import Note, Snapshot
from padbpy.privacy.gate import released
from padbpy.rmgr import Job, ResourceManager
from padbpy.text import terminal


class _Watched:
    def __init__(
        self, manager: ResourceManager, job: Job, showing: Showing, settings: Settings
    ) -> None:
        self._manager, self._showing, self._settings = manager, showing, settings
        self._job = job
        self._looked = False
        self._seen: list[Snapshot] | PadbError = []
        self.session: Session | None = None
        self.status: int | None = None  # once there is no more to see

    def gather(self) -> None:
        first, self._looked = not self._looked, True
        self._seen = []
        try:
            if not first and self._has_ended():
                self._seen = last = self._last_word()
                self.status = status_of(last) if last else COMPLETE
            else:
                self._seen = self._look()
                self.status = COMPLETE if self._job.state == "finished" else None
        except (NoRanks, SchedulerError) as error:
            self._seen = error
        except PadbError as error:
            self._seen = error
            # A later launch may have the rank that this one lacks.
            self.status = None if isinstance(error, UsageError) and not first else error.exit_status

    def show(self, *, several: bool, blank: bool) -> None:
        seen, self._seen = self._seen, []
        wants = self._showing.wants
        if not isinstance(seen, PadbError):
            self._showing.print(seen, self._settings, several=several, legend=blank)
            if self.status is not None:
                terminal.write([f"padbpy: job {self._job.id} has ended"], sys.stderr)
        elif self.status is not None:
            complain(seen)
        elif self._showing.as_json and wants:
            empty = Snapshot(self._job, None, wants.parts, notes=(Note(seen.message),))
            self._showing.print([empty], self._settings, several=several)
        else:
            terminal.write([f"padbpy: {released(seen.message)}"], sys.stderr)

    def close(self) -> None:
        if self.session:
            self.session.close()
            self.session = None

    def _has_ended(self) -> bool:
        try:
            self._job = self._manager.job(self._job.id)
        except UnknownJob:
            return True
        return self._job.state == "finished"

    def _last_word(self) -> list[Snapshot]:
        with contextlib.suppress(PadbError):
            if self._job.state == "finished":
                return self._showing.asked(self._manager, self._job, self._settings)
        return []

    def _look(self) -> list[Snapshot]:
        job, wants = self._showing.placed(self._job), self._showing.wants
        asked = self._showing.asked(self._manager, job, self._settings)
        if asked or not wants:
            return asked
        if job.state == "pending":
            self.close()
            raise NoRanks(f"job {job.id} is pending", remedy="wait for it to start")
        self.session = self.session or Session(job, self._manager, self._settings)
        self.session.update(job)
        return self.session.look(wants)


class WatchedJobs(Subject):
    def __init__(
        self,
        jobs: Sequence[Listed],
        showing: Showing,
        settings: Settings,
        managers: Managers,
        relist: Callable[[], Sequence[Listed]] | None,
    ) -> None:
        """`relist` gives jobs to take up as well, such as those that have started since."""
        super().__init__()
        self._showing, self._settings, self._managers = showing, settings, managers
        self._relist = relist
        self._jobs: dict[str, _Watched] = {}
        self._statuses: set[int] = set()
        self._done: set[str] = set()
        self._take_up(jobs)

    def gather(self) -> None:
        for job in self._jobs.values():
            job.gather()

    def show(self, *, blank: bool) -> int | None:
        several = len(self._jobs) > 1
        for job_id, job in list(self._jobs.items()):
            job.show(several=several, blank=blank)
            blank = False
            if job.status is not None:
                self._statuses.add(job.status)
                self._done.add(job_id)
                self._jobs.pop(job_id).close()
        if self._relist:
            with contextlib.suppress(PadbError):
                self._take_up(self._relist())
        return None if self._jobs else overall(list(self._statuses))

    def keep_alive(self) -> None:
        for job in self._jobs.values():
            if job.session:
                job.session.keep_alive()

    def close(self) -> None:
        for job in self._jobs.values():
            job.close()

    def _take_up(self, jobs: Sequence[Listed]) -> None:
        for known, job_id in jobs:
            if job_id in self._jobs or job_id in self._done:
                continue
            try:
                manager, job = (known, known.job(job_id)) if known else self._managers.find(job_id)
            except PadbError as error:
                self._statuses.add(complain(error))
                self._done.add(job_id)
                continue
            settings = for_step(self._settings, job, job_id)
            self._jobs[job_id] = _Watched(manager, job, self._showing, settings)

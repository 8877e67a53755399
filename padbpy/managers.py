"""Choosing the resource manager, and the jobs that the command line means."""

from __future__ import annotations

import logging
import os
import pwd
import re
from dataclasses import replace
from functools import cached_property
from typing import Any, Optional

from padbpy.errors import PadbError, UnknownJob, UsageError
from padbpy.rmgr import Job, ResourceManager, Settings

_GROUP = "padbpy.rmgr"
# A job's id, after its manager if that is known.
Listed = tuple[Optional[ResourceManager], str]


class Managers:
    """The installed plugins. `warnings` tells of those that did not load."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.warnings: list[str] = []

    @cached_property
    def _points(self) -> dict[str, Any]:
        from importlib import metadata

        found = metadata.entry_points()
        points = found.select(group=_GROUP) if hasattr(found, "select") else found.get(_GROUP, ())
        return {point.name: point for point in points}

    def all(self) -> list[ResourceManager]:
        managers = []
        for name in self._points:
            try:
                managers.append(self.load(name))
            except PadbError as error:
                self.warnings += [] if error.message in self.warnings else [error.message]
        return sorted(managers, key=lambda manager: (manager.order, manager.name))

    def in_use(self) -> list[ResourceManager]:
        """The one that the settings name, or else those that are detected."""
        name = self._settings.rmgr
        if name is None:
            return [manager for manager in self.all() if manager.detect()]
        if name not in self._points:
            raise UsageError(
                f"there is no resource manager called {name}",
                remedy=f"set rmgr to one of {', '.join(sorted(self._points))}",
            )
        return [self.load(name)]

    def find(
        self, job_id: str, known: ResourceManager | None = None
    ) -> tuple[ResourceManager, Job, Settings]:
        """With the settings for this job, whose id may name a step, as 123.0 does."""
        manager, job = (known, known.job(job_id)) if known else self._search(job_id)
        if manager.has_steps and (step := re.fullmatch(r".+\.(\d+|batch)", job_id)):
            return manager, job, replace(self._settings, slurm_job_step=step[1])
        return manager, job, self._settings

    def _search(self, job_id: str) -> tuple[ResourceManager, Job]:
        """Ask each manager in turn. If none has the job, the likeliest one's error stands."""
        managers = self.in_use()
        ordinary = [manager for manager in managers if not manager.last_resort]
        scheduled = any(manager.order <= ResourceManager.order for manager in ordinary)
        errors: list[PadbError] = []
        for manager in ordinary if scheduled else managers:
            try:
                return manager, manager.job(job_id)
            except UsageError:
                raise
            except PadbError as error:
                errors.append(error)
        if not scheduled and self._settings.rmgr is None:
            raise UnknownJob(
                f"no scheduler was detected, and there is no process {job_id} on this host",
                remedy="put the scheduler's commands on PATH, or give mpirun's pid; see --check",
            )
        raise next((error for error in errors if not isinstance(error, UnknownJob)), errors[0])

    def running(self, user: str) -> list[tuple[ResourceManager, str]]:
        """A user's jobs, under the first manager that has any."""
        managers = self.in_use()
        errors = []
        for manager in managers:
            if manager.last_resort and len(managers) > 1:
                continue
            try:
                if ids := manager.running_jobs(user):
                    return [(manager, job_id) for job_id in ids]
            except PadbError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return []

    def load(self, name: str) -> ResourceManager:
        try:
            manager: ResourceManager = self._points[name].load()(self._settings)
        except Exception as error:
            logging.getLogger(__name__).debug("loading the plugin for %s", name, exc_info=True)
            raise PadbError(
                f"the plugin for {name} does not load: {error}",
                remedy="reinstall it, or choose another resource manager with -Ormgr=",
            ) from None
        return manager


def own_name() -> str:
    """Of the user who runs padbpy."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())

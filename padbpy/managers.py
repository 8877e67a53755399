"""Choosing the resource manager, and the jobs that the command line means."""

from __future__ import annotations

import logging
import os
import pwd
import re
import traceback
from dataclasses import replace
from functools import cached_property
from typing import Any, Callable, Optional

from padbpy import ulimit
from padbpy.config import entry_points
from padbpy.errors import PadbError, UnknownJob, UsageError
from padbpy.rmgr import Job, ResourceManager, Settings

_GROUP = "padbpy.rmgr"
_PLUGIN_METHODS = [
    name
    for name, value in vars(ResourceManager).items()
    if callable(value) and not name.startswith("_") and name != "run"
]
# A job's id, after its manager if that is known.
Listed = tuple[Optional[ResourceManager], str]


class Managers:
    """The installed plugins. `warnings` tells of those that did not load."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.warnings: list[str] = []

    @cached_property
    def _points(self) -> dict[str, str]:
        return entry_points.declared(_GROUP)

    def all(self) -> list[ResourceManager]:
        managers = []
        for name in self._points:
            try:
                managers.append(self.load(name))
            except PadbError as error:
                self._warn(error)
        return sorted(managers, key=lambda manager: (manager.order, manager.name))

    def in_use(self) -> list[ResourceManager]:
        """The one that the settings name, or else those that are detected."""
        name = self._settings.rmgr
        if name is None:
            return [manager for manager in self.all() if self._detects(manager)]
        if name not in self._points:
            raise UsageError(
                f"there is no resource manager called {name}",
                remedy=f"set rmgr to one of {', '.join(sorted(self._points))}",
            )
        return [self.load(name)]

    def _detects(self, manager: ResourceManager) -> bool:
        """A plugin that fails here is passed over, so that it costs no other manager's jobs."""
        try:
            return manager.detect()
        except PadbError as error:
            self._warn(error)
            return False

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
            manager: ResourceManager = entry_points.load(self._points[name])(self._settings)
        except Exception as error:
            if ulimit.is_shortage(error):  # or its jobs would seem not to exist
                raise
            logging.getLogger(__name__).debug("loading the plugin for %s", name, exc_info=True)
            raise PadbError(
                f"the plugin for {name} does not load: {error}",
                remedy="reinstall it, or choose another resource manager with -Ormgr=",
            ) from None
        for method in _PLUGIN_METHODS:
            setattr(manager, method, _guarded(getattr(manager, method), name))
        return manager

    def _warn(self, error: PadbError) -> None:
        if error.message not in self.warnings:
            self.warnings.append(error.message)


def _guarded(method: Callable[..., Any], plugin: str) -> Callable[..., Any]:
    """The method, with whatever it fails with turned into a message that says where."""

    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except Exception as error:
            if isinstance(error, PadbError) or ulimit.is_shortage(error):
                raise
            logging.getLogger(__name__).debug("asking the plugin for %s", plugin, exc_info=True)
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename == frames[:2][-1].filename][-1]
            raise PadbError(
                f"the plugin for {plugin} failed at {own.filename}:{own.lineno}: "
                f"{type(error).__name__}: {error}",
                remedy="send its maintainer what --debug=rmgr prints, "
                "or choose another resource manager with -Ormgr=",
            ) from None

    return call


def own_name() -> str:
    """Of the user who runs padbpy."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())

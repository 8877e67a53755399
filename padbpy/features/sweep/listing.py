"""Which jobs a sweep is of."""

from __future__ import annotations

import contextlib
import pwd
import re
from collections import Counter
from dataclasses import field, replace
from functools import partial
from typing import NamedTuple

from padbpy.errors import PadbError, UnknownJob, UsageError
from padbpy.features.request import Request
from padbpy.features.sweep.workers import Task, side_by_side
from padbpy.lazy import dataclass
from padbpy.managers import Managers, own_name
from padbpy.model.job import Missing, Note
from padbpy.rmgr import Job, QueuedJob, ResourceManager, Settings, State

_NO_SCHEDULER = Note(
    "no scheduler was detected, so only launchers such as mpirun on this host were looked for",
    "if there is one, put its commands on PATH",
)


class Target(NamedTuple):
    """A job that gets a line."""

    manager: ResourceManager
    job: Job
    settings: Settings  # for this job, whose id may have named a step
    cpus: int | None = None
    # A worker described it, so the manager has none of what it may remember of a job.
    forgotten: bool = False
    elements: int = 1  # of an array, for which it stands as they have not started

    @property
    def step(self) -> str | None:
        """The only one that is to be looked at."""
        return self.settings.slurm_job_step if self.manager.has_steps else None


@dataclass
class Listing:
    user: str | None = None
    targets: list[Target] = field(default_factory=list)
    others: Counter[State] | None = None  # the jobs that do not run, if they can be known
    missing: list[Missing] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def count(self, state: State, number: int = 1) -> None:
        self.others = self.others or Counter()
        self.others[state] += number

    def lacks(self, error: PadbError) -> None:
        self.missing.append(Missing(None, None, error.message, error.remedy))


def list_jobs(managers: Managers, request: Request) -> Listing:
    """Raises PadbError only if nothing at all can be said."""
    ways = (bool(request.jobs), request.user is not None, request.all_users)
    if sum(ways) > 1:
        raise UsageError(
            "--sweep takes job ids, -u or --all-users, and only one of them", remedy="leave one out"
        )
    if request.jobs:
        return _named(managers, request)
    listing = Listing(None if request.all_users else _login_name(request.user) or own_name())
    in_use = [manager for manager in managers.in_use() if not manager.last_resort]
    if not in_use:
        raise UsageError(
            "--sweep needs pids here, where every process counts as a job",
            remedy="name the processes, or leave rmgr unset",
        )
    schedulers = [manager for manager in in_use if manager.order <= ResourceManager.order]
    errors = _ask(schedulers, listing, request.settings)
    answered = len(errors) < len(schedulers)
    # An mpirun that runs within a scheduler's job is not another job.
    if not listing.targets:
        errors += _ask([m for m in in_use if m not in schedulers], listing, request.settings)
    if errors and not (answered or listing.targets):
        raise errors[0]
    for error in errors:
        listing.lacks(error)
    if not (schedulers or listing.targets or request.settings.rmgr):
        listing.notes.append(_NO_SCHEDULER)
    return listing


def _login_name(user: str | None) -> str | None:
    """Most schedulers list no jobs for a misspelt name, which would pass for good news."""
    if user and user.isdecimal():
        with contextlib.suppress(KeyError, OverflowError):
            return pwd.getpwuid(int(user)).pw_name
    elif user and not has_account(user):
        raise UsageError(f"this host has no user {user}", remedy="give -u one login name")
    return user


def has_account(user: str) -> bool:
    with contextlib.suppress(KeyError):
        return user.isdecimal() or bool(pwd.getpwnam(user))
    return False


def _ask(managers: list[ResourceManager], listing: Listing, settings: Settings) -> list[PadbError]:
    """Returns the errors of those that gave no list."""
    errors = []
    for manager in managers:
        try:
            if (queue := manager.jobs_to_sweep(listing.user)) is None:
                _ask_of_each(manager, listing, settings)
            else:
                _add(manager, queue, listing, settings)
        except UsageError:
            raise
        except PadbError as error:
            errors.append(error)
    return errors


def _add(
    manager: ResourceManager,
    queue: list[QueuedJob | PadbError],
    listing: Listing,
    settings: Settings,
) -> None:
    if not manager.jobs_are_launchers:
        listing.count("pending", 0)
    for entry in queue:
        if isinstance(entry, PadbError):
            listing.lacks(entry)
        elif entry.job.state == "running":
            listing.targets.append(Target(manager, entry.job, settings, entry.cpus))
        else:
            listing.count(entry.job.state, entry.count)


def _ask_of_each(manager: ResourceManager, listing: Listing, settings: Settings) -> None:
    """For a manager that lists only ids, and only one user's."""
    if listing.user is None:
        raise PadbError(
            f"the plugin for {manager.name} cannot list everyone's jobs",
            remedy="give -u USER or job ids, or ask its maintainer to add jobs_to_sweep",
        )

    def describe(job_id: str, _: object) -> Job | None:
        try:
            return manager.job(job_id)
        except UnknownJob:  # it has just ended
            return None

    ids = list(dict.fromkeys(manager.running_jobs(listing.user)))
    tasks = [Task(job_id, partial(describe, job_id), 2 * settings.timeout) for job_id in ids]
    for job_id, job in zip(ids, side_by_side(tasks, settings)):
        if isinstance(job, Missing):
            listing.missing.append(replace(job, reason=f"job {job_id}: {job.reason}"))
        elif job and job.state == "running":
            listing.targets.append(Target(manager, job, settings, forgotten=True))


def _named(managers: Managers, request: Request) -> Listing:
    listing, errors, named = Listing(), [], _Named(managers, request.settings)
    targets: dict[tuple[str, str], Target] = {}
    for job_id in dict.fromkeys(request.jobs):
        try:
            for target in named.find(job_id):
                # Two steps of a job, looked at side by side, would be in each other's way.
                key = (target.manager.name, target.job.id)
                twice = key in targets and targets[key].settings != target.settings
                targets[key] = target._replace(settings=request.settings) if twice else target
        except PadbError as error:
            errors.append(error)
            listing.lacks(error)
    if not targets:
        raise errors[0]
    for target in targets.values():
        if target.job.state == "pending":
            listing.count("pending", target.elements)
        else:
            listing.targets.append(target)
    return listing


class _Named:
    """Finds jobs by id. Only a manager's list has their CPUs, and an array's elements."""

    def __init__(self, managers: Managers, settings: Settings) -> None:
        self._managers, self._settings = managers, settings
        self._queues: dict[tuple[str, str | None], list[Target]] = {}

    def find(self, job_id: str) -> list[Target]:
        try:
            manager, job, settings = self._managers.find(job_id)
        except UsageError:
            if elements := self._elements(job_id):
                return elements
            raise
        if "[]" in job.id and (elements := self._elements(job.id)):
            return elements
        job = manager.whole(job) or job  # a launch may span its components
        queue = self._queue(manager, job.owner) if job.state in ("running", "pending") else ()
        listed = next((target for target in queue if target.job.id == job.id), None)
        target = Target(manager, job, settings)
        return [listed._replace(job=job, settings=settings) if listed else target]

    def _elements(self, array: str) -> list[Target]:
        """Those of 12, such as 12_3, 12.3 or 12[3]; or of PBS's 12[].head."""
        if not (number := re.fullmatch(r"([0-9]+)(?:\[\].*)?", array)):
            return []
        element = re.compile(rf"{number[1]}(?:[_.][0-9]+|\[[0-9]+\].*)")
        every = (t for manager in self._managers.in_use() for t in self._queue(manager, None))
        unstarted = (number[1], "pending")  # one entry stands for them all
        return [
            t
            for t in every
            if (t.job.id, t.job.state) == unstarted
            or (t.job.state != "finished" and element.fullmatch(t.job.id))
        ]

    def _queue(self, manager: ResourceManager, user: str | None) -> list[Target]:
        key = (manager.name, user)
        if key not in self._queues:
            try:
                entries = None if manager.jobs_are_launchers else manager.jobs_to_sweep(user)
            except PadbError:
                entries = None
            self._queues[key] = [
                Target(manager, entry.job, self._settings, entry.cpus, elements=entry.count)
                for entry in entries or ()
                if isinstance(entry, QueuedJob)
            ]
        return self._queues[key]

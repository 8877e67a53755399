"""The launchers that the command is running: finding their ranks, and ending them."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import NamedTuple

import psutil

from padbpy.cli.run.processes import lives, send, wait, with_descendants
from padbpy.collect import torch_launchers
from padbpy.collect.rounds import Parts
from padbpy.collect.session import Session
from padbpy.config.settings import Settings
from padbpy.errors import NoRanks, PadbError, UnknownJob
from padbpy.features import hang
from padbpy.managers import Managers
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.rmgr import Job, ResourceManager


class RunningLaunch(NamedTuple):
    """One launch, as the latest look saw it."""

    launcher: psutil.Process
    session: Session
    snapshot: Snapshot


class _Started(NamedTuple):
    manager: ResourceManager
    job_id: str
    step: str | None


class Launchers:
    def __init__(self, command: psutil.Process, settings: Settings) -> None:
        self._command = command
        self._settings = settings = replace(settings, slurm_job_step=None)
        managers = Managers(settings)
        self._managers = managers.in_use()
        if not any(manager.jobs_are_launchers for manager in self._managers):
            self._managers.append(managers.load("mpirun"))
        self._started: dict[psutil.Process, _Started] = {}
        self._sessions: dict[tuple[ResourceManager, str], Session] = {}
        self.any_seen = False

    def look(self, parts: Parts) -> Iterator[RunningLaunch]:
        """Every launch that has ranks. Raises if one of them could not be looked at.

        Launches may share a session, whose agents hold each one only until the next is taken.
        """
        running = self._outermost()
        self._started = {key: started for key, started in self._started.items() if key in running}
        for launcher in running:
            if launcher not in self._started and (started := self._identify(launcher)):
                self._started[launcher] = started
        self.any_seen = self.any_seen or bool(self._started)
        # One that is not in use may be again, by a script's next srun.
        if used := {started[:2] for started in self._started.values()}:
            for key in set(self._sessions) - used:
                self._sessions.pop(key).close()
        for launcher, started in self._started.items():
            with contextlib.suppress(NoRanks, UnknownJob, psutil.NoSuchProcess):
                job = started.manager.job(started.job_id)
                if job.state == "suspended":
                    raise Suspended
                if job.state == "running":
                    session = self._session(launcher, started.manager, job)
                    snapshots = hang.look(session, replace(parts, step=started.step))
                    for snapshot in filterfalse(_is_serial, snapshots):
                        yield RunningLaunch(launcher, session, snapshot)
        if not used:
            self.keep_alive()

    def may_yet_start(self) -> bool:
        """A Python script may import and load for a long time before it starts its workers."""
        return any(map(torch_launchers.is_python, with_descendants([self._command])))

    def keep_alive(self) -> None:
        for session in self._sessions.values():
            session.keep_alive()

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()

    def _outermost(self) -> list[psutil.Process]:
        """Not those that launchers start in turn, as mpirun does srun."""
        if self._is_launcher(self._command):
            return [self._command]
        family = with_descendants([self._command])
        children = torch_launchers.by_parent(family)
        found, pending = [], [(self._command, False)]
        while pending:
            process, in_script = pending.pop()
            if self._is_launcher(process) or (
                not in_script and torch_launchers.is_launcher(process)
            ):
                found.append(process)
                continue
            # A script that starts ranks itself may run an srun too.
            starts = not in_script and torch_launchers.starts_ranks(process, children)
            found += [process] * starts
            pending += [(child, in_script or starts) for child in children(process)]
        return found

    def _is_launcher(self, process: psutil.Process) -> bool:
        try:
            names = {process.name(), *map(os.path.basename, process.cmdline()[:1])}
            if process.status() == psutil.STATUS_ZOMBIE:
                return False
        except psutil.Error:
            return False
        names |= {name.partition(".")[0] for name in names}
        return not names.isdisjoint(self._settings.mpirun)

    def _identify(self, launcher: psutil.Process) -> _Started | None:
        for manager in self._managers:
            if found := manager.started_by(launcher.pid):
                return _Started(manager, *found)
        return None

    def _session(self, launcher: psutil.Process, manager: ResourceManager, job: Job) -> Session:
        key = (manager, self._started[launcher].job_id)
        if key not in self._sessions:
            within = self._allocation(launcher) if manager.jobs_are_launchers else None
            self._sessions[key] = Session(job, manager, self._settings, within)
        self._sessions[key].update(job)
        return self._sessions[key]

    def _allocation(self, launcher: psutil.Process) -> tuple[Job, ResourceManager] | None:
        """Many clusters allow no ssh between nodes."""
        for manager in self._managers:
            with contextlib.suppress(PadbError, psutil.Error):
                if job_id := manager.job_variable and launcher.environ().get(manager.job_variable):
                    return manager.job(job_id), manager
        return None


def _is_serial(snapshot: Snapshot) -> bool:
    """A script whose children have turned out to be no ranks."""
    launcher = snapshot.launch and snapshot.launch.launcher
    return snapshot.job.rmgr == torch_launchers.NAME and launcher == "none"


class Suspended(Exception):
    """The job is not being allowed to run, so its stillness means nothing."""


_GRACE_SECONDS = 5  # for a launcher to end its ranks and remove their files
_KILL_SECONDS = 3


def end(command: psutil.Process, launches: Sequence[RunningLaunch]) -> list[Rank]:
    """The ranks that may live on: in state D, say, or on a host that no longer answers."""
    family = with_descendants([command])
    launchers = {launch.launcher for launch in launches}
    above = set()
    for launcher in launchers:
        with contextlib.suppress(psutil.Error):
            above.update(launcher.parents())
    # The scripts are told first, so that none goes on to its next line.
    # So is a torchrun within another launcher, or it would start its workers again.
    asked = [p for p in family if p in above or p in launchers or torch_launchers.is_launcher(p)]
    send(asked, signal.SIGTERM)
    wait(lambda: not any(map(lives, asked)), _GRACE_SECONDS)

    def survivors(number: int, *, or_unseen: bool = False) -> list[Rank]:
        left = []
        for launch in launches:
            answers = launch.session.signal(launch.snapshot.ranks, number)
            alive = {(host, p) for host, a in answers.items() for p in (*a.sent, *a.refused)}
            left += [rank for rank in launch.snapshot.ranks if (rank.host, rank.pid) in alive]
            # A scheduler ends its own ranks, and the agents with them if the job is over.
            if or_unseen and launch.session.manager.jobs_are_launchers:
                left += [rank for rank in launch.snapshot.ranks if rank.host not in answers]
        return left

    try:
        if survivors(signal.SIGKILL):  # which may be all that the launcher was waiting for
            wait(lambda: not any(map(lives, asked)), 1)
    finally:
        # Another srun of the script's would leave its step running if it were only killed.
        family = with_descendants(family)
        send([process for process in family if process not in asked], signal.SIGTERM)
        wait(lambda: not any(map(lives, family)), 1)
        send(with_descendants(family), signal.SIGKILL)
    wait(lambda: not any(map(lives, family)) and not survivors(0), _KILL_SECONDS)
    return survivors(0, or_unseen=True)

"""A worker's look at one job."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import replace
from functools import partial
from typing import Callable

from padbpy.agent.linux import procfs
from padbpy.collect import discover, exits
from padbpy.collect.beside import works_beside
from padbpy.collect.roster import Roster, at_rendezvous
from padbpy.collect.rounds import Parts
from padbpy.collect.session import Session
from padbpy.errors import NoRanks, PadbError, UnknownJob
from padbpy.features.hang import FOR_VERDICT
from padbpy.features.sweep import judge
from padbpy.features.sweep.listing import Target, has_account
from padbpy.features.sweep.workers import Task
from padbpy.launch.transports import is_local
from padbpy.model.snapshot import Snapshot
from padbpy.model.sweep import SweptJob
from padbpy.protocol.probes import Execute, Probes
from padbpy.rmgr import Job, Marks

# So many jobs of any size may be logging in at once, so that a silent node holds up no other job.
_FANOUT_SHARES = 4
_WAYS_IN = 3  # the scheduler's launcher, that again without a lost node, and a login
_AGE_SECONDS = 3.0
_MOST_PROGRAMS = 8


def task_for(target: Target, *, among: int) -> Task[SweptJob]:
    """`among` is the number of jobs in the sweep."""
    settings, hosts = target.settings, target.job.hosts
    share = max(1, settings.fanout // min(among, settings.sweep_jobs, _FANOUT_SHARES))
    if len(hosts) > share:
        target = target._replace(settings=replace(settings, fanout=share))
    work = partial(_look, target)
    return Task(target.job.id, work, seconds_for(target), hosts, min(share, len(hosts)))


def seconds_for(target: Target) -> float:
    """Enough for a look in which some nodes never connect, and then one stops answering."""
    settings = target.settings
    connecting = (_WAYS_IN + len(target.job.hosts) // settings.fanout) * settings.connect_timeout
    return connecting + settings.progress_window + 2 * settings.timeout


def _look(target: Target, connected: Callable[[], object]) -> SweptJob:
    job = _as_it_is_now(target) if target.forgotten else target.job
    if job.state != "running":
        return judge.not_running(job, target.cpus)
    session = _Session(target._replace(job=job), connected)
    with session:
        try:
            snapshots = session.look(FOR_VERDICT)
        except exits.JobEnded:
            return judge.not_running(_as_it_is_now(target), target.cpus)
        except NoRanks:
            if target.step:  # the error names those that it has
                raise
            if session.holds_padbpy:
                return judge.unjudged(job, target.cpus, "own", "padbpy itself runs in it")
            _require_account(job.owner)
            return judge.unjudged(job, target.cpus, "no ranks", _without_ranks(session.found))
        launches = [judge.Launch.of(s) for s in snapshots if not exits.ending(s)]
        launches = [
            launch._replace(age=_age(session, launch.snapshot)) if launch.lacks_age else launch
            for launch in launches
        ]
        ranks = sum(roster.size for roster in session.found.launches if roster.processes)
        hung = any(launch.is_hung for launch in launches)
        busy = hung and works_beside(session.fleet, (launch.snapshot for launch in launches))
    job = snapshots[0].job
    # A job that has been suspended since it was listed looks hung, and one that has ended, broken.
    if job.state == "running" and any(launch.is_troubled for launch in launches):
        with contextlib.suppress(PadbError):
            now = _as_it_is_now(target)
            job = replace(now, id=job.id, hosts=job.hosts)
    if job.state != "running":
        return judge.not_running(job, target.cpus)
    if not launches:
        return judge.unjudged(job, target.cpus, "no ranks", "its program has just ended")
    # Only a scheduler keeps CPUs for a job that has been paused, or can say that it is suspended.
    if not session.is_scheduled and all(launch.is_paused for launch in launches):
        return judge.unjudged(job, None, "suspended", "all its ranks are stopped, as by Ctrl-Z")
    return judge.judged(job, target.cpus, launches, ranks, busy=busy)


def _require_account(owner: str | None) -> None:
    """Agents look among the owner's processes, so with no uid it means nothing to find none."""
    if owner and not has_account(owner):
        remedy = "run padbpy on a host that knows the cluster's users"
        raise PadbError(f"this host has no user {owner}", remedy=remedy)


def _without_ranks(found: discover.Discovery) -> str:
    """What a job does instead."""
    if waiting := at_rendezvous(found.surveys):
        return waiting.text
    names = dict.fromkeys(p.name for survey in found.surveys.values() for p in survey.programs)
    return f"it runs {', '.join(list(names)[:_MOST_PROGRAMS])}" if names else "it has no processes"


def _as_it_is_now(target: Target) -> Job:
    try:
        return target.manager.job(target.job.id)
    except UnknownJob:
        return replace(target.job, state="finished", scheduler_state=None)


def _age(session: Session, snapshot: Snapshot) -> int | None:
    """The seconds since the launch started, which may be far fewer than the job's."""
    if not (snapshot.launch and snapshot.table):
        return None
    rank = {snapshot.launch.id: str(min(snapshot.table))}
    request = Execute(rank, "ps -o etimes= -p %p", _AGE_SECONDS)
    answers = session.fleet.ask(request, Probes, 2 * _AGE_SECONDS).values()
    outputs = [probed.output for answer in answers for probed in answer.ranks]
    text = "".join(line for output in outputs[:1] if output for line in output.stdout).strip()
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


class _Session(Session):
    """Says when its logins are over, and does not take what is around padbpy for a program."""

    holds_padbpy = False

    def __init__(self, target: Target, connected: Callable[[], object]) -> None:
        super().__init__(target.job, target.manager, target.settings)
        self._connected = connected

    def find(self, parts: Parts, job: Job | None = None) -> discover.Discovery:
        found = super().find(parts, job)
        self._connected()
        if _marks_padbpy(self._marks) and any(map(is_local, found.job.hosts)):
            self.holds_padbpy = True
            others = [roster for roster in found.launches if not _is_around_padbpy(roster)]
            self.found = found._replace(launches=others)
        return self.found


def _marks_padbpy(marks: Marks) -> bool:
    values = " ".join(os.environ.get(name, "") for name in (marks.variable or "").split())
    return bool(marks.value and re.fullmatch(marks.value, values))


def _is_around_padbpy(roster: Roster) -> bool:
    """A plain program that started padbpy or is in its pipeline, and so only waits for it."""
    if roster.mpi or roster.world or not all(is_local(p.host) for p in roster.placed):
        return False
    ancestors, pid = set(), os.getpid()
    with contextlib.suppress(OSError):
        while pid := procfs.stat(pid).parent:
            ancestors.add(pid)
    with contextlib.suppress(OSError):
        pids = roster.pids.values()
        return all(pid in ancestors or os.getpgid(pid) == os.getpgrp() for pid in pids)
    return False

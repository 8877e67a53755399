"""Finding a job's launches and their ranks."""

from __future__ import annotations

import contextlib
import os
import pwd
import sys
from dataclasses import replace
from typing import NamedTuple

from padbpy import hostlist
from padbpy.agent.linux.procfs import machine_id
from padbpy.collect.roster import Roster, rosters
from padbpy.errors import NoRanks, PadbError, UsageError
from padbpy.launch.fleet import Fleet
from padbpy.launch.identity import changes_user, wrapper_for
from padbpy.launch.transports import is_local
from padbpy.model.snapshot import Note
from padbpy.protocol.requests import Find, Options, Survey
from padbpy.rmgr import Job, Marks, Settings

_MOST_GROUPS = 3  # to try on one node, where the user has jobs under several


class Discovery(NamedTuple):
    job: Job  # with the hosts that it turned out to have
    surveys: dict[str, Survey]
    launches: list[Roster]


def owner_uid(job: Job, settings: Settings) -> int:
    """Raises PadbError unless this user may attach to the job now."""
    if job.state in ("pending", "finished"):
        state = job.state + (f" ({job.scheduler_state})" if job.scheduler_state else "")
        later = "try again once it runs" if job.state == "pending" else "see its output files"
        raise PadbError(
            f"job {job.id} is {state}, so it has no processes to look at",
            remedy=f"{later}; --job-info shows what the scheduler knows",
        )
    me = os.geteuid()
    uid = int(job.owner) if job.owner and job.owner.isdecimal() else None
    with contextlib.suppress(KeyError, ValueError):
        uid = pwd.getpwnam(job.owner).pw_uid if job.owner else me
    if me != 0 and uid != me and not (uid is not None and changes_user(settings)):
        raise PadbError(
            f"job {job.id} belongs to {job.owner}, and only its owner or root may attach to it",
            remedy=f"ask {job.owner} to run padbpy; --job-info works on anyone's job",
        )
    return me if uid is None else uid


def find(
    fleet: Fleet, job: Job, marks: Marks, uid: int, settings: Settings, *, follow: bool
) -> Discovery:
    surveys, launches = survey_hosts(fleet, job, marks, uid, settings, follow=follow)
    if follow:
        used = {*fleet.failures, *(host for one in launches for host in one.nodes)}
        job = replace(job, hosts=tuple(h for h in fleet.tried if h in used) or job.hosts)
    return Discovery(job, surveys, launches)


def survey_hosts(
    fleet: Fleet, job: Job, marks: Marks, uid: int, settings: Settings, *, follow: bool
) -> tuple[dict[str, Survey], list[Roster]]:
    """With `follow`, go on to the hosts where the job's daemons have started others."""
    request = Find(options_of(settings), marks, uid, machine_id())
    hosts = list(job.hosts)
    if marks.pid is not None and not any(map(is_local, hosts)):
        hosts.append(os.uname().nodename)
    entered: dict[str, list[str]] = {}  # the groups that were tried, by host
    while True:
        fleet.add(hosts)
        surveys = fleet.ask(request, Survey)
        launches = rosters(surveys)
        listed = [text for survey in surveys.values() for text in survey.reaches]
        listed += [text for one in launches for here in one.nodes.values() for text in here.reaches]
        hosts = []
        for text in listed if follow else ():
            with contextlib.suppress(UsageError):
                hosts += [host for host in hostlist.expand(text) if host not in fleet.tried]
        if not (hosts or _regroup(fleet, job, settings, surveys, launches, entered)):
            return surveys, launches


def _regroup(
    fleet: Fleet,
    job: Job,
    settings: Settings,
    surveys: dict[str, Survey],
    launches: list[Roster],
    entered: dict[str, list[str]],
) -> bool:
    """Where ranks may lie hidden under another group, start an agent under it. True if any was."""
    if launches and all(len(one.seats) == one.launch.size and one.mpi for one in launches):
        return False
    read = {seat.host for one in launches for seat in one.seats.values() if seat.found.program}
    with_mpi = {seat.host for one in launches if one.mpi for seat in one.seats.values()}
    again = []
    for host, survey in surveys.items():
        if not survey.groups or (host in read and (host in with_mpi or not survey.refusals)):
            continue
        current = fleet.groups.get(host, job.group)
        tried = entered.setdefault(host, [current or ""])
        present = wrapper_for(job, current, settings)
        for group in survey.groups if len(tried) <= _MOST_GROUPS else ():
            if group not in tried and wrapper_for(job, group, settings) != present:
                tried.append(group)
                fleet.groups[host] = group
                again.append(host)
                break
    if again:
        fleet.restart(again)
    return bool(again)


def worth_reporting(launches: list[Roster], step: str | None) -> tuple[list[Roster], list[Note]]:
    """The launches in the step that was asked for; else the MPI ones, if there are any."""
    if step is not None:
        return [one for one in launches if any(h.step == step for h in one.nodes.values())], []
    chosen = [one for one in launches if one.mpi] or [one for one in launches if one.seats]
    if not chosen:
        return [one for one in launches if one.size > 1], []
    notes = []
    for one in launches:
        if one.seats and one not in chosen and one.launch.launcher == "srun":
            seat = next(iter(one.seats.values()))
            program = os.path.basename(seat.found.program or "a program")
            text = f"step {one.launch.id} runs {program}, with no MPI"
            remedy = f"to see it, add -Oslurm-job-step={one.nodes[seat.host].step}"
            notes.append(Note(f"{text}, and is left out", remedy))
    return chosen, notes


def no_ranks(
    job: Job, surveys: dict[str, Survey], launches: list[Roster], step: str | None
) -> NoRanks:
    """`launches` are all the job's, in any step."""
    steps = sorted({here.step for one in launches for here in one.nodes.values() if here.step})
    if step and steps:
        return NoRanks(
            f"job {job.id} has no ranks in step {step}",
            remedy=f"name a step that has some: {', '.join(steps)}",
        )
    problem = f"found no ranks of job {job.id} on {hostlist.compress(surveys)}"
    seen = [(host, process) for host, one in surveys.items() for process in one.programs][:8]
    if not seen:
        return NoRanks(
            f"{problem}: it has no processes there",
            remedy="check its state and hosts with --job-info, and try again once it has started",
        )
    listed = ", ".join(f"{process.name} (pid {process.pid} on {host})" for host, process in seen)
    return NoRanks(
        f"{problem}: it runs {listed}",
        remedy="try again once the program has started; "
        "for any one process, run padbpy -Ormgr=local -x PID on its node",
    )


def options_of(settings: Settings) -> Options:
    return Options(
        scripts=settings.scripts,
        launchers=settings.mpirun,
        unwinder=settings.unwinder,
        gdb=os.path.abspath(settings.gdb) if "/" in settings.gdb else settings.gdb,
        mpi_dll=os.path.abspath(settings.mpi_dll) if settings.mpi_dll else None,
        debuginfod_urls=os.environ.get("DEBUGINFOD_URLS") if settings.debuginfod else None,
        path=os.environ.get("PATH", os.defpath),
        python_path=tuple(folder for folder in sys.path[1:] if os.path.isabs(folder)),
    )

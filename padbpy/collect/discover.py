"""Finding a job's launches and their ranks."""

from __future__ import annotations

import contextlib
import os
import pwd
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from padbpy import hostlist
from padbpy.agent.linux.procfs import machine_id
from padbpy.collect.roster import Roster, at_rendezvous, merged, rosters
from padbpy.config.layouts import read_layouts
from padbpy.errors import NoRanks, PadbError, UsageError
from padbpy.launch.fleet import Fleet
from padbpy.launch.identity import changes_user, wrapper_for
from padbpy.launch.transports import is_local
from padbpy.model.job import Note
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
    """With `follow`, go on to the hosts where the job's daemons have started others."""
    request = Find(options_of(settings), marks, uid, machine_id())
    hosts = list(job.hosts)
    if marks.pid is not None and not any(map(is_local, hosts)):
        hosts.append(os.uname().nodename)
    tried: dict[str, list[str]] = {}  # the groups, by host
    while True:
        fleet.add(hosts)
        surveys = fleet.ask(request, Survey)
        found = Discovery(job, surveys, rosters(surveys))
        hosts = [host for host in _daemon_hosts(found) if host not in fleet.tried] if follow else []
        if not (hosts or _try_other_groups(fleet, found, settings, tried)):
            break
    if whole := merged(found.launches):
        surveys = fleet.ask(replace(request, merged=whole), Survey)
        found = Discovery(job, surveys, rosters(surveys))
    if not follow:
        return found
    used = {*fleet.failures, *(host for roster in found.launches for host in roster.nodes)}
    own = tuple(host for host in fleet.tried if host in used)
    return found._replace(job=replace(job, hosts=own or job.hosts))


def _daemon_hosts(found: Discovery) -> Iterator[str]:
    nodes = [local for roster in found.launches for local in roster.nodes.values()]
    listed = [text for survey in found.surveys.values() for text in survey.reaches]
    for text in listed + [text for local in nodes for text in local.reaches]:
        with contextlib.suppress(UsageError):
            yield from hostlist.expand(text)


def _try_other_groups(
    fleet: Fleet, found: Discovery, settings: Settings, tried: dict[str, list[str]]
) -> bool:
    """Where ranks may lie hidden under another group, start an agent under it. True if any was."""
    job, again = found.job, []
    for host in _may_hide_ranks(found):
        current = fleet.groups.get(host, job.group)
        before = tried.setdefault(host, [current or ""])
        present = wrapper_for(job, current, settings)
        for group in found.surveys[host].groups if len(before) <= _MOST_GROUPS else ():
            if group not in before and wrapper_for(job, group, settings) != present:
                before.append(group)
                fleet.groups[host] = group
                again.append(host)
                break
    if again:
        fleet.restart(again)
    return bool(again)


def _may_hide_ranks(found: Discovery) -> list[str]:
    """Hosts with processes under other groups, less those whose ranks have plainly been read."""
    launches = found.launches
    if launches and all(len(r.processes) == r.launch.size and r.mpi for r in launches):
        return []
    read = {p.host for roster in launches for p in roster.placed if p.found.program}
    with_mpi = {p.host for roster in launches if roster.mpi for p in roster.placed}
    return [
        host
        for host, survey in found.surveys.items()
        if survey.groups and (host not in read or (survey.refusals and host not in with_mpi))
    ]


def worth_reporting(launches: list[Roster], step: str | None) -> tuple[list[Roster], list[Note]]:
    """The launches in the step that was asked for; else any that run MPI or PyTorch."""
    if step is not None:
        return [r for r in launches if any(local.step == step for local in r.nodes.values())], []
    running = [roster for roster in launches if roster.processes]
    chosen = [roster for roster in launches if roster.mpi or roster.world]
    if not any(roster.mpi and not roster.world for roster in chosen):
        # Beside a PyTorch world, what torchrun or the like has started may yet make another.
        plain = ("srun", "none")
        aside = [r for r in running if chosen and r not in chosen and r.launch.launcher in plain]
        chosen = [r for r in launches if r in chosen or (r in running and r not in aside)]
    if not chosen:
        return [roster for roster in launches if roster.size > 1], []
    steps = [r for r in running if r not in chosen and r.launch.launcher == "srun"]
    notes = {local.note: None for r in chosen for local in r.nodes.values() if local.note}
    runtime = "MPI" if any(r.mpi and not r.world for r in chosen) else "process group"
    return chosen, [*notes, *(_left_out(step, runtime) for step in steps)]


def _left_out(step: Roster, runtime: str) -> Note:
    process = step.placed[0]
    program = os.path.basename(process.found.program or "a program")
    return Note(
        f"step {step.launch.id} runs {program}, with no {runtime}, and is left out",
        f"to see it, add -Oslurm-job-step={step.nodes[process.host].step}",
    )


def no_ranks(
    job: Job, surveys: dict[str, Survey], launches: list[Roster], step: str | None
) -> NoRanks:
    """The error for a job in which none were found. `launches` are all the job's, in any step."""
    steps = sorted({local.step for r in launches for local in r.nodes.values() if local.step})
    if step and steps:
        return NoRanks(
            f"job {job.id} has no ranks in step {step}",
            remedy=f"name a step that has some: {', '.join(steps)}",
        )
    if waiting := at_rendezvous(surveys):
        return NoRanks(f"in job {job.id}, {waiting.text}", remedy=waiting.remedy or "")
    problem = f"found no ranks of job {job.id} on {hostlist.compress(surveys)}"
    seen = [(host, process) for host, survey in surveys.items() for process in survey.programs][:8]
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
    """The settings that agents need, with paths that hold on any node."""
    return Options(
        scripts=settings.scripts,
        launchers=settings.mpirun,
        unwinder=settings.unwinder,
        gdb=os.path.abspath(settings.gdb) if "/" in settings.gdb else settings.gdb,
        mpi_dll=os.path.abspath(settings.mpi_dll) if settings.mpi_dll else None,
        mpi_layouts=read_layouts(settings),
        debuginfod_urls=os.environ.get("DEBUGINFOD_URLS") if settings.debuginfod else None,
        path=os.environ.get("PATH", os.defpath),
        python_path=tuple(folder for folder in sys.path[1:] if os.path.isabs(folder)),
    )

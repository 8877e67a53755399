"""Answering `Find`: the ranks on this node, and what ties them to the job."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from padbpy.agent.linux import permissions, procfs, secrets
from padbpy.agent.ranks import placement as ranks_placement
from padbpy.agent.ranks.placement import Placement, callers, of_launchers, place, reaches
from padbpy.agent.ranks.processes import Process, Roles, is_padbpy, is_python_worker, scan, sort_out
from padbpy.model.snapshot import Launch
from padbpy.protocol.requests import Find, Found, LaunchHere, Refusal, Remains, Survey, machine_id


class Choice(NamedTuple):
    process: Process
    because: str


def choose(group: list[Process], roles: Roles) -> Choice | None:
    """`group` has parents before their children. None if only wrappers and helpers are left."""
    members = set(group)
    living = [process for process in group if not _excluded(process, members, roles)]
    candidates = [process for process in living if process.environ is not None]
    closed = [p for p in living if p.environ is None and not (roles.wrapper(p) or roles.helper(p))]
    process = _mpi_program(candidates, roles)
    if process:
        evidence = "has started MPI" if process.mpi_started else "has an MPI library loaded"
    elif any(roles.launcher(member) for member in group):
        return None
    elif closed:
        process, evidence = closed[0], "cannot be read, but is no wrapper or helper"
    else:
        process = next((p for p in candidates if _may_be_program(p, members, roles)), None)
        evidence = "is no wrapper or helper"
    if not process:
        return None
    skipped = [
        f"{other.name} ({_why_not(other, process, roles)})" for other in group if other != process
    ]
    passed_over = f"; passed over {', '.join(dict.fromkeys(skipped))}" if skipped else ""
    return Choice(process, f"{process.name} {evidence}{passed_over}")


def _excluded(process: Process, members: set[Process], roles: Roles) -> bool:
    if process.dead or is_padbpy(process) or roles.launcher(process):
        return True
    if any(roles.launcher(above) for above in process.ancestors() if above in members):
        return True
    # A child forked by the program maps all that the program does, and may outlive it.
    parent = process.parent
    return process.mpi and process.stat.forked and (parent not in members or parent.mpi_started)


def _mpi_program(candidates: list[Process], roles: Roles) -> Process | None:
    # LD_PRELOAD, or an import, loads the library into wrappers too. They never start MPI.
    started = [process for process in candidates if process.mpi_started]
    if started:
        return next((process for process in started if not roles.script(process)), started[0])
    linked = [p for p in candidates if p.mpi and not (roles.wrapper(p) or roles.helper(p))]
    for process in linked:
        if not (_waits_for_child(process) and any(p in linked for p in process.descendants())):
            return process
    return None


def _may_be_program(process: Process, members: set[Process], roles: Roles) -> bool:
    if roles.wrapper(process):
        return False
    if roles.helper(process):
        return process.parent not in members and len(members) == 1  # `srun sleep 60`
    # PyTorch's ranks have children of their own, and wait on sockets and pipes.
    if b"/libtorch" in (process.maps or b"") and "TORCHELASTIC_RUN_ID" in (process.environ or ()):
        return True
    inner = [
        below
        for below in process.descendants()
        if below in members and not (below.dead or below.stat.forked)
        if not (roles.wrapper(below) or roles.helper(below) or is_python_worker(below))
    ]
    return not (inner and _waits_for_child(process))


def _waits_for_child(process: Process) -> bool:
    with contextlib.suppress(OSError):
        return b"wait" in (channel := procfs.read(f"/proc/{process.pid}/wchan")) and (
            b"futex" not in channel
        )
    return False


def _why_not(other: Process, chosen: Process, roles: Roles) -> str:
    if roles.script(other):
        return "listed in scripts"
    if other in chosen.ancestors():
        return "a wrapper"
    return "its child" if chosen in other.ancestors() else "a helper"


_MOST_PROGRAMS = 8


class Chosen(NamedTuple):
    launch: str
    rank: int
    process: Process
    because: str


def survey(request: Find, deadline: float) -> tuple[Survey, list[Chosen], list[int]]:
    """The answer, the ranks in it, and the pids of all the job's processes."""
    roles = Roles(request.options.scripts, request.options.launchers)
    processes = scan(request.uid, deadline)
    root = request.marks.pid if request.machine == machine_id() else None
    verdicts = sort_out(processes, request.marks, root)
    members = [process for process in processes if verdicts.get(process)]
    secrets.learn(members)
    if request.marks.single:
        named = [Choice(p, "it is the pid given") for p in members if p.pid == root and not p.dead]
        launches, chosen = _alone(named)
        return (
            Survey(launches, _fold(chosen), groups=_groups(members)),
            chosen,
            [process.pid for process in members],
        )

    placed = place([process for process in processes if process.owned], roles)
    groups: dict[tuple[str, int], list[Process]] = defaultdict(list)
    for process, placement in placed.items():
        # A launcher that is itself some rank's child owns only what it started.
        above_root = root is not None and not verdicts.get(placement.root) and verdicts.get(process)
        if verdicts.get(process) is not False and not above_root:
            groups[placement.launch.id, placement.rank].append(process)

    hosting = {placed.get(p.root.parent) for p in set(placed.values()) if p.root.parent}
    chosen, remains, here = [], [], defaultdict(list)
    for (launch, rank), group in groups.items():
        placement = placed[group[0]]
        if choice := choose(group, roles):
            if placement in hosting and not choice.process.mpi_started:
                continue  # it started the real ranks
            chosen.append(Chosen(launch, rank, choice.process, _because(placement, choice)))
        elif placement in hosting or any(map(roles.launcher, group)) or all(map(is_padbpy, group)):
            continue
        else:
            remains.append(Remains(launch, rank, tuple(p.sighting() for p in group)))
        here[launch].append(placement)

    launches = tuple(_describe(placements, verdicts, roles) for placements in here.values())
    loose = [process for process in members if process not in placed]
    serial = root is None and not any(here.in_job for here in launches)
    alone, singletons = _alone(_singletons(loose, roles, serial=serial))
    chosen += singletons
    secrets.learn(one.process for one in chosen if not verdicts.get(one.process))
    complete = _complete(launches, chosen)
    launchers = [process for process in members if roles.launcher(process)]
    reaches = [hosts for launcher in launchers for hosts in ranks_placement.reaches(launcher)]
    if root is not None and not reaches and not complete:
        reaches = [host for launcher in launchers for host in callers(launcher)]
    # A daemon's child that cannot be read may be one of the job's ranks, with no way to show it.
    unmarked = [p for p in processes if p.owned and p not in verdicts and _under_daemon(p, roles)]
    taken = {one.process for one in chosen}
    answer = Survey(
        launches=launches + alone,
        found=_fold(chosen),
        remains=tuple(remains),
        refusals=_refusals(
            [p for p in members + unmarked if not (p in taken or roles.launcher(p))]
        ),
        origins=tuple(of_launchers(launchers) if not complete else ()),
        reaches=tuple(dict.fromkeys(reaches)),
        programs=tuple(p.sighting() for p in members[-_MOST_PROGRAMS:] if not is_padbpy(p)),
        groups=_groups([*members, *(p for p in processes if p.owned and p not in verdicts)]),
    )
    return answer, chosen, [process.pid for process in members if not is_padbpy(process)]


def _groups(processes: list[Process]) -> tuple[str, ...]:
    closed = (p for p in processes if p.environ is None and not (p.dead or p.stalled))
    return tuple(dict.fromkeys(filter(None, (permissions.other_group(p.pid) for p in closed))))


def _under_daemon(process: Process, roles: Roles) -> bool:
    parent = process.parent
    return bool(parent and parent.owned and roles.launcher(parent))


def _complete(launches: tuple[LaunchHere, ...], chosen: list[Chosen]) -> bool:
    """Whether all the job's ranks are here, and its launchers have started no others."""
    own = [here.launch for here in launches if here.in_job]
    return len(own) == 1 and own[0].size == sum(one.launch == own[0].id for one in chosen)


def _because(placement: Placement, choice: Choice) -> str:
    return f"{placement.family.rank} gives the rank; {choice.because}"


def _describe(
    placements: list[Placement], verdicts: dict[Process, bool], roles: Roles
) -> LaunchHere:
    first = placements[0]
    daemon = next(filter(roles.launcher, first.root.ancestors()), None)
    return LaunchHere(
        launch=first.launch,
        in_job=any(verdicts.get(placement.root) for placement in placements),
        origins=first.origins,
        local_size=first.local_size,
        local_ranks=first.local_ranks,
        reaches=tuple(reaches(daemon)) if daemon else (),
        step=(first.root.environ or {}).get("SLURM_STEP_ID", "batch"),
    )


def _singletons(loose: list[Process], roles: Roles, *, serial: bool) -> list[Choice]:
    """Programs that the job ran with no launcher; with `serial`, also those with no MPI."""
    outside = [p for p in loose if not any(a in loose and roles.launcher(a) for a in p.ancestors())]
    taken: set[Process] = set()
    choices = []
    for process in outside:
        if process in taken or roles.wrapper(process) or roles.helper(process):
            continue
        family = [process, *(p for p in process.descendants() if p in loose)]
        choice = choose(family, roles)
        # One that cannot be read may well have a launcher's variables.
        readable = choice and choice.process.environ is not None
        if choice and readable and (choice.process.mpi_started or serial):
            taken.update(family)
            choices.append(Choice(choice.process, f"no launcher started it; {choice.because}"))
    return choices


def _alone(choices: list[Choice]) -> tuple[tuple[LaunchHere, ...], list[Chosen]]:
    """Make each process rank 0 of a launch of its own."""
    host = os.uname().nodename
    chosen = [Chosen(f"{host}/{choice.process.pid}", 0, *choice) for choice in choices]
    launches = (Launch(one.launch, "none", 1) for one in chosen)
    return tuple(LaunchHere(launch, True, (), 1, None, ()) for launch in launches), chosen


def _fold(chosen: list[Chosen]) -> tuple[Found, ...]:
    alike: dict[Found, list[Chosen]] = defaultdict(list)
    for one in chosen:
        process = one.process
        program = process.exe and " ".join(filter(None, (process.exe, process.script)))
        state, mpi = process.stat.state, process.mpi
        alike[Found(one.launch, (), (), program, process.exe, state, one.because, mpi)].append(one)
    return tuple(
        replace(found, ranks=tuple(o.rank for o in ones), pids=tuple(o.process.pid for o in ones))
        for found, ones in alike.items()
    )


def _refusals(members: list[Process]) -> tuple[Refusal, ...]:
    refused: dict[tuple[str, str], list[Process]] = defaultdict(list)
    for process in members:
        if process.stalled:
            refused["reading it from /proc blocks", "check the node's file systems"].append(process)
        elif process.environ is None and not process.dead and not process.name.startswith("sshd"):
            refused[permissions.explain(process.pid)].append(process)
    return tuple(
        Refusal(reason, remedy, tuple(process.sighting() for process in processes))
        for (reason, remedy), processes in refused.items()
    )

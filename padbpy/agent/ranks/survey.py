"""Answering `Find`: the ranks on this node, and what ties them to the job."""

from __future__ import annotations

import gc
import os
from collections import defaultdict
from dataclasses import replace

from padbpy.agent import installation
from padbpy.agent.linux import permissions
from padbpy.agent.linux.procfs import machine_id
from padbpy.agent.ranks import placement as ranks_placement
from padbpy.agent.ranks import secrets
from padbpy.agent.ranks.choice import Choice, choose
from padbpy.agent.ranks.node import LocalRank, Node
from padbpy.agent.ranks.placement import Placement, callers, of_launchers, place, reaches
from padbpy.agent.ranks.processes import Process, Roles, is_padbpy, scan, sort_out
from padbpy.model.snapshot import Launch
from padbpy.protocol.requests import (
    ExitedRank,
    Find,
    FoundRanks,
    LocalLaunch,
    Survey,
    UnreadableProcesses,
)

_MOST_PROGRAMS = 8


def find(node: Node, request: Find, deadline: float) -> Survey:
    if node.inspected:
        gc.collect()  # each inspection leaves cycles that hold whole maps and pages
    node.options = options = request.options
    installation.add_library_folders(options.python_path)
    # libdw and gdb go to the network for debug information whenever this is set.
    os.environ.pop("DEBUGINFOD_URLS", None)
    if options.debuginfod_urls:
        os.environ["DEBUGINFOD_URLS"] = options.debuginfod_urls
    answer, node.ranks, node.job_pids = survey(request, deadline)
    node.marks, node.inspected = request.marks, False
    return answer


def survey(request: Find, deadline: float) -> tuple[Survey, list[LocalRank], list[int]]:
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
            chosen.append(LocalRank(launch, rank, choice.process, _because(placement, choice)))
        elif placement in hosting or any(map(roles.launcher, group)) or all(map(is_padbpy, group)):
            continue
        else:
            remains.append(ExitedRank(launch, rank, tuple(p.sighting() for p in group)))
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


def _complete(launches: tuple[LocalLaunch, ...], chosen: list[LocalRank]) -> bool:
    """Whether all the job's ranks are here, and its launchers have started no others."""
    own = [here.launch for here in launches if here.in_job]
    return len(own) == 1 and own[0].size == sum(one.launch == own[0].id for one in chosen)


def _because(placement: Placement, choice: Choice) -> str:
    return f"{placement.family.rank} gives the rank; {choice.because}"


def _describe(
    placements: list[Placement], verdicts: dict[Process, bool], roles: Roles
) -> LocalLaunch:
    first = placements[0]
    daemon = next(filter(roles.launcher, first.root.ancestors()), None)
    return LocalLaunch(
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


def _alone(choices: list[Choice]) -> tuple[tuple[LocalLaunch, ...], list[LocalRank]]:
    """Make each process rank 0 of a launch of its own."""
    host = os.uname().nodename
    chosen = [LocalRank(f"{host}/{choice.process.pid}", 0, *choice) for choice in choices]
    launches = (Launch(one.launch, "none", 1) for one in chosen)
    return tuple(LocalLaunch(launch, True, (), 1, None, ()) for launch in launches), chosen


def _fold(chosen: list[LocalRank]) -> tuple[FoundRanks, ...]:
    alike: dict[FoundRanks, list[LocalRank]] = defaultdict(list)
    for one in chosen:
        process = one.process
        program = process.exe and " ".join(filter(None, (process.exe, process.script)))
        state, mpi = process.stat.state, process.mpi
        alike[FoundRanks(one.launch, (), (), program, process.exe, state, one.because, mpi)].append(
            one
        )
    return tuple(
        replace(found, ranks=tuple(o.rank for o in ones), pids=tuple(o.process.pid for o in ones))
        for found, ones in alike.items()
    )


def _refusals(members: list[Process]) -> tuple[UnreadableProcesses, ...]:
    refused: dict[tuple[str, str], list[Process]] = defaultdict(list)
    for process in members:
        if process.stalled:
            refused["reading it from /proc blocks", "check the node's file systems"].append(process)
        elif process.environ is None and not process.dead and not process.name.startswith("sshd"):
            refused[permissions.explain(process.pid)].append(process)
    return tuple(
        UnreadableProcesses(reason, remedy, tuple(process.sighting() for process in processes))
        for (reason, remedy), processes in refused.items()
    )

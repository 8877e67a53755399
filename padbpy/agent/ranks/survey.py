"""Answering `Find`: the ranks on this node, and what ties them to the job."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import time
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from padbpy import lazy
from padbpy.agent import installation
from padbpy.agent.linux import permissions, procfs
from padbpy.agent.ranks.daemons import deepspeed_master
from padbpy.agent.ranks.node import LocalRank, Node, learn_secrets
from padbpy.agent.ranks.placement import (
    LIGHTNING,
    TORCH,
    Placement,
    connected_hosts,
    daemon_hostlists,
    is_confined,
    launcher_names,
    place,
)
from padbpy.agent.ranks.processes import (
    Process,
    Roles,
    is_container_runtime,
    is_padbpy,
    job_membership,
    scan,
)
from padbpy.agent.ranks.workers import BY_PARENT, Workers, may_be_rank
from padbpy.model.job import Launch, Note
from padbpy.protocol.requests import (
    ExitedRank,
    Find,
    FoundRanks,
    LocalLaunch,
    Rendezvous,
    Survey,
    UnreadableProcesses,
)

_MOST_PROGRAMS = 8
# A socket's and a disk's channels have "wait" in their names too. An init waits for SIGCHLD.
_WAITS_FOR_CHILD = lazy.pattern(rb"do_wait\b|kernel_wait|do_sigtimedwait")
_OVERWRITTEN = (
    "it has written a title over its environment, so its rank is not known",
    "have it keep the environment, as SPT_NOENV=1 does for Python's setproctitle",
)
_UNNUMBERED = Note(
    "some processes have lost their launcher's variables, so each is shown as rank 0 of its own",
    "if they are meant to be one job, drop --cleanenv or --containall, or pass the variables on",
)


class _Choice(NamedTuple):
    process: Process
    because: str


def find(node: Node, request: Find, deadline: float) -> Survey:
    if node.inspected:
        gc.collect()  # each inspection leaves cycles that hold whole maps and pages
    node.options, node.marks, node.inspected = request.options, request.marks, False
    installation.add_library_folders(request.options.python_path)
    # libdw and gdb go to the network for debug information whenever this is set.
    os.environ.pop("DEBUGINFOD_URLS", None)
    if request.options.debuginfod_urls:
        os.environ["DEBUGINFOD_URLS"] = request.options.debuginfod_urls
    return survey(node, request, scan(request.uid, deadline), deadline)


def survey(
    node: Node, request: Find, processes: list[Process], deadline: float = math.inf
) -> Survey:
    """Sets the node's ranks and pids. `processes` has parents before their children."""
    job = _Job(request, processes)
    node.members, node.found_at = job.members, time.monotonic()
    learn_secrets(job.members)
    if request.marks.single:
        answer, node.ranks = job.one_process()
        node.job_pids = [process.pid for process in job.members]
    else:
        answer, node.ranks = job.all_ranks(deadline)
        node.job_pids = [process.pid for process in job.members if not is_padbpy(process)]
    learn_secrets(rank.process for rank in node.ranks if not job.in_job.get(rank.process))
    return answer


class _Job:
    """A node's processes, as they bear on one job."""

    def __init__(self, request: Find, processes: list[Process]) -> None:
        self._roles = Roles(request.options.scripts, request.options.launchers)
        # The pid by which the user named the job, if it is on this node.
        self._root = request.marks.pid if request.machine == procfs.machine_id() else None
        self._merged = request.merged or {}
        self._owned = [process for process in processes if process.owned]
        self.in_job = job_membership(processes, request.marks, self._root)
        self.members = [process for process in processes if self.in_job.get(process)]
        self._masters = sorted({m for p in self.members if (m := deepspeed_master(p.argv))})
        if bare := list(filter(_is_bare_task, self.members)):
            from padbpy.agent.ranks import slurm_tasks

            slurm_tasks.restore_variables(bare, request.options.path)

    def one_process(self) -> tuple[Survey, list[LocalRank]]:
        named = [p for p in self.members if p.pid == self._root and not p.dead]
        launches, ranks = _own_launches([_Choice(p, "it is the pid given") for p in named])
        return Survey(launches, _fold(ranks), groups=_other_groups(self.members)), ranks

    def all_ranks(self, deadline: float) -> tuple[Survey, list[LocalRank]]:
        placed, unjoined = self._place(deadline)
        launches, ranks, exited = self._launched(placed, unjoined)
        script = any(p.pid == self._root and may_be_rank(p, self._roles) for p in self.members)
        parallel = self._masters or any(local.in_job for local in launches)
        serial = (self._root is None or script) and not parallel
        unnumbered, claimed = self._unnumbered(placed)
        unplaced = [p for p in self.members if p not in placed and p not in claimed]
        lost_launches, lost = _own_launches(unnumbered, _UNNUMBERED)
        own_launches, singletons = _own_launches(self._singletons(unplaced, serial=serial))
        ranks += lost + singletons
        origins, reaches = self._leads_elsewhere(complete=_is_complete(launches, ranks))
        unmarked = [process for process in self._owned if process not in self.in_job]
        programs = self.members[-_MOST_PROGRAMS:]
        note = _unread_note(unjoined, placed, ranks)
        launches += lost_launches + own_launches
        answer = Survey(
            launches=tuple(replace(local, note=local.note or note) for local in launches),
            found=_fold(ranks),
            remains=tuple(exited),
            refusals=_unreadable(self._possible_ranks(unmarked, ranks)),
            origins=origins,
            reaches=reaches,
            programs=tuple(process.sighting() for process in programs if not is_padbpy(process)),
            groups=_other_groups(self.members + unmarked),
            unjoined=tuple(process.sighting() for process in unjoined),
            rendezvous=tuple(
                Rendezvous(p.sighting(), nodes)
                for p in self.members
                if (nodes := p.torch.nodes_wanted)
            ),
        )
        return answer, ranks

    def _place(self, deadline: float) -> tuple[dict[Process, Placement], list[Process]]:
        """Also the job's programs that may yet join one of PyTorch's worlds."""
        roles = self._roles
        placed = place(self._owned, roles)
        # A rank that was started over ssh has no mark of the job's, only its launch's variables.
        own = {placed[p].launch.id for p in self.members if p in placed}
        own.update(self._masters)
        tied = {p for p, at in placed.items() if not own.isdisjoint((at.launch.id, *at.origins))}
        unmarked = tied if own or self._root else set(placed)
        concerned = [p for p in self._owned if self.in_job.get(p, p in unmarked)]
        readable = [p for p in concerned if p.has_torch and not p.stalled]
        idle = {p for p in readable if p.torch_launcher and not p.children}
        if asked := [p for p in readable if p in idle or may_be_rank(p, roles)]:
            from padbpy.agent.ranks import torch_state

            torch_state.read(asked, deadline)
            placed = place(self._owned, roles)
        workers = Workers(concerned, placed, roles)
        workers.place(self._merged)
        return placed, [process for process in workers.unjoined() if self.in_job.get(process)]

    def _launched(
        self, placed: dict[Process, Placement], unjoined: list[Process]
    ) -> tuple[tuple[LocalLaunch, ...], list[LocalRank], list[ExitedRank]]:
        """The ranks that some launcher started."""
        # The tasks under which a further launch has ranks.
        outer = {placed.get(p.root.parent) for p in set(placed.values()) if p.root.parent}
        ranks, exited, by_launch = [], [], defaultdict(list)
        for (launch, rank, program), group in self._by_rank(placed).items():
            placement, choice = placed[group[0]], _choose(group, self._roles, program)
            if placement in outer and not (program or (choice and choice.process.mpi_started)):
                continue  # it started the real ranks
            if choice:
                because = f"{placement.source} gives the rank; {choice.because}"
                ranks.append(LocalRank(launch, rank, choice.process, because))
            elif any(map(self._roles.launcher, group)) or all(map(is_padbpy, group)):
                continue
            else:
                exited.append(ExitedRank(launch, rank, tuple(p.sighting() for p in group)))
            by_launch[launch].append(placement)
        unnumbered = not {rank.process for rank in ranks}.issuperset(unjoined)
        launches = (self._describe(own, unnumbered=unnumbered) for own in by_launch.values())
        return tuple(launches), ranks, exited

    def _by_rank(
        self, placed: dict[Process, Placement]
    ) -> dict[tuple[str, int, Process | None], list[Process]]:
        """By launch id, rank and known program, less those of other jobs."""
        groups = defaultdict(list)
        for process in filter(placed.__contains__, self._owned):
            placement, in_job = placed[process], self.in_job.get(process)
            # A launcher that is itself some rank's child owns only what it started.
            inherited = in_job and self._root is not None and not self.in_job.get(placement.root)
            if in_job is not False and not inherited:
                groups[placement.launch.id, placement.rank, placement.program].append(process)
        return groups

    def _describe(self, placements: list[Placement], *, unnumbered: bool) -> LocalLaunch:
        """With `unnumbered`, there are other processes here that may be among its ranks."""
        first = placements[0]
        programs = [placement.program or placement.root for placement in placements]
        worlds = [w[1] for p in placements if (w := p.program and p.program.torch.world)]
        local_size, short = first.local_size, len(placements) < (first.launch.size or 0)
        # These launchers do not say how many ranks they started here.
        untold = first.family is LIGHTNING or (
            first.family in (TORCH, BY_PARENT) and not local_size
        )
        doubtful = unnumbered and first.family is BY_PARENT
        if untold and short and not doubtful and is_confined(programs):
            local_size = first.launch.size
        daemon = next(filter(self._roles.launcher, first.root.ancestors()), None)
        return LocalLaunch(
            launch=first.launch,
            in_job=any(self.in_job.get(placement.root) for placement in placements),
            origins=first.origins,
            local_size=local_size,
            local_ranks=first.local_ranks,
            reaches=tuple(daemon_hostlists(daemon)) if daemon else (),
            step=(first.root.environ or {}).get("SLURM_STEP_ID", "batch"),
            world=max(worlds, default=None),
        )

    def _unnumbered(self, placed: dict[Process, Placement]) -> tuple[list[_Choice], set[Process]]:
        """Programs that a launcher started but that lack its variables, and all their processes."""
        choices, claimed = [], set[Process]()
        for process in self.members:
            parent, step = process.parent, process.slurm_step
            if not (parent and self._roles.launcher(parent)) or (step and not step[1].isdecimal()):
                continue
            family = [process, *process.descendants()]
            if process in claimed or any(placed.get(p) is not placed.get(parent) for p in family):
                continue
            choice = _choose(family, self._roles)
            # A launcher has other children, such as the scripts by which it reaches other nodes.
            if choice and (choice.process.mpi or any(map(is_container_runtime, family))):
                claimed.update(family)
                if choice.process.environ is not None and not choice.process.overwritten:
                    choices.append(choice._replace(because=f"it has no rank; {choice.because}"))
        return choices, claimed

    def _singletons(self, unplaced: list[Process], *, serial: bool) -> list[_Choice]:
        """Programs that the job ran with no launcher; with `serial`, also those with no MPI."""
        roles, claimed, choices = self._roles, set[Process](), []
        for process in unplaced:
            launched = any(a in unplaced and roles.launcher(a) for a in process.ancestors())
            if launched or process in claimed or roles.wrapper(process) or roles.helper(process):
                continue
            family = [process, *(p for p in process.descendants() if p in unplaced)]
            choice = _choose(family, roles)
            # One that cannot be read may well have a launcher's variables.
            readable = choice and choice.process.environ is not None
            if choice and readable and (choice.process.mpi_started or serial):
                claimed.update(family)
                choices.append(_Choice(choice.process, f"no launcher started it; {choice.because}"))
        return choices

    def _leads_elsewhere(self, *, complete: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """How ranks on other nodes name the job's launchers here, and hostlists of those nodes."""
        launchers = list(filter(self._roles.launcher, self.members))
        hosts = [hostlist for launcher in launchers for hostlist in daemon_hostlists(launcher)]
        if self._root is not None and not hosts and not complete:
            hosts = [host for launcher in launchers for host in connected_hosts(launcher)]
        names = () if complete else (*launcher_names(launchers), *self._masters)
        return names, tuple(dict.fromkeys(hosts))

    def _possible_ranks(self, unmarked: list[Process], ranks: list[LocalRank]) -> list[Process]:
        """A daemon's child that cannot be read may be a rank of the job, with no way to show it."""
        is_launcher, found = self._roles.launcher, {rank.process for rank in ranks}
        launched = [p for p in unmarked if p.parent and p.parent.owned and is_launcher(p.parent)]
        return [p for p in self.members + launched if not (p in found or is_launcher(p))]


def _is_bare_task(process: Process) -> bool:
    """A task of Slurm's that has lost its variables."""
    step, environ = process.slurm_step, process.environ
    return bool(step and step[1].isdecimal()) and not (environ is None or "SLURM_PROCID" in environ)


def _unread_note(
    unjoined: list[Process], placed: dict[Process, Placement], ranks: list[LocalRank]
) -> Note | None:
    """On the processes that may be PyTorch's ranks, where only their memory could tell."""
    found = {rank.process for rank in ranks}
    for process in unjoined:
        numbered = process in found or (process in placed and placed[process].family is TORCH)
        if process.torch.unread and not numbered:
            reason, remedy = process.torch.unread
            text = f"pid {process.pid} may be a PyTorch rank, but could not be asked: {reason}"
            return Note(text, remedy, (os.uname().nodename,))
    return None


def _is_complete(launches: tuple[LocalLaunch, ...], ranks: list[LocalRank]) -> bool:
    """Whether all the job's ranks are here, and its launchers have started no others."""
    own = [local.launch for local in launches if local.in_job]
    return len(own) == 1 and own[0].size == sum(rank.launch == own[0].id for rank in ranks)


def _own_launches(
    choices: list[_Choice], note: Note | None = None
) -> tuple[tuple[LocalLaunch, ...], list[LocalRank]]:
    """Make each process rank 0 of a launch of its own."""
    host = os.uname().nodename
    ranks = [LocalRank(f"{host}/{choice.process.pid}", 0, *choice) for choice in choices]
    launches = (Launch(rank.launch, "none", 1) for rank in ranks)
    return tuple(LocalLaunch(one, True, (), 1, None, (), note=note) for one in launches), ranks


def _fold(ranks: list[LocalRank]) -> tuple[FoundRanks, ...]:
    groups: dict[FoundRanks, list[LocalRank]] = defaultdict(list)
    for rank in ranks:
        exe, state, mpi = rank.process.exe, rank.process.stat.state, rank.process.mpi
        program = exe and " ".join(filter(None, (exe, rank.process.script)))
        groups[FoundRanks(rank.launch, (), (), program, exe, state, rank.because, mpi)].append(rank)
    return tuple(
        replace(found, ranks=tuple(r.rank for r in group), pids=tuple(r.process.pid for r in group))
        for found, group in groups.items()
    )


def _unreadable(processes: list[Process]) -> tuple[UnreadableProcesses, ...]:
    refused: dict[tuple[str, str], list[Process]] = defaultdict(list)
    for process in processes:
        if process.stalled:
            refused["reading it from /proc blocks", "check the node's file systems"].append(process)
        elif process.overwritten:
            refused[_OVERWRITTEN].append(process)
        elif process.environ is None and not process.dead and not process.name.startswith("sshd"):
            refused[permissions.explain(process.pid)].append(process)
    return tuple(
        UnreadableProcesses(reason, remedy, tuple(process.sighting() for process in group))
        for (reason, remedy), group in refused.items()
    )


def _other_groups(processes: list[Process]) -> tuple[str, ...]:
    """The groups, other than the agent's, of the processes that could not be read."""
    unread = (p for p in processes if p.environ is None and not (p.dead or p.stalled))
    return tuple(dict.fromkeys(filter(None, (permissions.other_group(p.pid) for p in unread))))


def _choose(group: list[Process], roles: Roles, known: Process | None = None) -> _Choice | None:
    """Which of the processes that carry a rank's variables is the rank itself.

    `group` has parents before their children. None if only wrappers and helpers are left.
    """
    members = set(group)
    living = [process for process in group if not _excluded(process, members, roles)]
    candidates = [process for process in living if process.environ is not None]
    unreadable = [
        p for p in living if p.environ is None and not (roles.wrapper(p) or roles.helper(p))
    ]
    process = known or _mpi_program(candidates, roles)
    if known:
        evidence = (
            "has joined PyTorch's world" if known.torch.world else "is yet to join the others"
        )
    elif process:
        evidence = "has started MPI" if process.mpi_started else "has an MPI library loaded"
    elif any(roles.launcher(member) for member in group):
        return None
    elif unreadable:
        process, evidence = unreadable[0], "cannot be read, but is no wrapper or helper"
    else:
        process = next((p for p in candidates if _may_be_program(p, members, roles)), None)
        evidence = "is no wrapper or helper"
    if not process:
        return None
    skipped = [
        f"{other.name} ({_why_not(other, process, roles)})" for other in group if other != process
    ]
    passed_over = f"; passed over {', '.join(dict.fromkeys(skipped))}" if skipped else ""
    return _Choice(process, f"{process.name} {evidence}{passed_over}")


def _excluded(process: Process, members: set[Process], roles: Roles) -> bool:
    if process.dead or is_padbpy(process) or roles.launcher(process):
        return True
    if any(roles.launcher(p) or p.python_helper for p in process.ancestors() if p in members):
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
    if process.python_helper or process.fork_server:
        return False
    if roles.helper(process):
        return process.parent not in members and len(members) == 1  # `srun sleep 60`
    # PyTorch's ranks have children of their own, and wait on sockets and pipes.
    if process.has_torch and "TORCHELASTIC_RUN_ID" in (process.environ or ()):
        return True
    inner = [
        below
        for below in process.descendants()
        if below in members and not (below.dead or below.stat.forked)
        if not (roles.wrapper(below) or roles.helper(below) or below.python_worker)
    ]
    return not (inner and _waits_for_child(process))


def _waits_for_child(process: Process) -> bool:
    with contextlib.suppress(OSError):
        channel = procfs.read(f"/proc/{process.pid}/wchan")
        return bool(_WAITS_FOR_CHILD.match(channel))
    return False


def _why_not(other: Process, chosen: Process, roles: Roles) -> str:
    if roles.script(other):
        return "listed in scripts"
    if other in chosen.ancestors():
        return "a wrapper"
    return "its child" if chosen in other.ancestors() else "a helper"

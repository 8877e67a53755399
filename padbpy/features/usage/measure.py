"""--usage of a running job: every node's measurements, beside what the job was given."""

from __future__ import annotations

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from padbpy.collect import discover
from padbpy.collect.roster import Roster, unreadable
from padbpy.collect.rounds import Parts
from padbpy.errors import PadbError, UsageError
from padbpy.launch.fleet import Fleet
from padbpy.model.job import Missing, Note
from padbpy.model.snapshot import Snapshot
from padbpy.model.usage import (
    Allotment,
    LaunchUsage,
    NodeUsage,
    ProcessUsage,
    RankUsage,
    Share,
    Usage,
)
from padbpy.protocol.whole_job import Measure, Measured
from padbpy.rmgr import Job, ResourceManager, Settings

_HISTORY = 12  # refreshes
_PERIOD = 60  # seconds between queries of the accounting database
_MOST_NAMED = 4


def look(
    fleet: Fleet,
    found: discover.Discovery,
    manager: ResourceManager,
    settings: Settings,
    parts: Parts,
    before: Usage | None,
) -> Snapshot:
    """`before` is what the last refresh measured, if this is not the first."""
    job, surveys, every = found
    rosters, notes = _chosen(every, settings.slurm_job_step if manager.has_steps else None, parts)
    launches = {roster.launch.id: roster.launch.launcher != "none" for roster in every}
    request = Measure(settings.progress_window, launches)
    answers = fleet.ask(request, Measured, settings.timeout + settings.progress_window)
    answers = {host: answer for host, answer in answers.items() if host in surveys}
    snapshot = Snapshot(job, None, ("usage",), missing=_missing(fleet, found, answers))
    if not answers:
        return snapshot

    try:
        allotment = manager.allotment(job) or Allotment({})
    except PadbError as error:
        allotment = Allotment({})
        notes.append(Note(f"what the job asked for is unknown: {error.message}", error.remedy))
    if outside := tuple(host for host, answer in answers.items() if answer.outside_cgroup):
        text = "much of the job runs outside its cgroup, so the figures are from /proc"
        notes.append(Note(text, hosts=outside))
    ranks = {(host, rank.pid): rank for host, answer in answers.items() for rank in answer.ranks}
    shares = _by_agent(allotment.shares, fleet.machines, answers)
    earlier = {node.host: node for node in before.nodes} if before else {}
    windows = sorted(answer.window_seconds for answer in answers.values())
    usage = Usage(
        window_seconds=windows[len(windows) // 2],
        time_limit_seconds=allotment.time_limit_seconds,
        requested_memory_bytes=_requested_memory(job, allotment, parts),
        nodes=tuple(_node(h, a.node, shares[h], earlier.get(h)) for h, a in answers.items()),
        launches=tuple(filter(None, (_launch(roster, parts, ranks) for roster in rosters))),
        ranks_chosen=parts.ranks is not None,
    )
    return replace(snapshot, usage=usage, notes=tuple(notes))


def _missing(
    fleet: Fleet, found: discover.Discovery, answers: Mapping[str, Measured]
) -> tuple[Missing, ...]:
    _, surveys, rosters = found
    # Processes that cannot be read matter only where they may be ranks.
    with_ranks = {rank.host for roster in rosters for rank in roster.placed}
    rankless = {h: survey for h, survey in surveys.items() if h in answers and h not in with_ranks}
    failed = (replace(missing, part="usage") for missing in unreadable({}, fleet.failures))
    return (*failed, *unreadable(rankless, {}))


def _requested_memory(job: Job, allotment: Allotment, parts: Parts) -> int | None:
    """For the whole job, and so unknown if --hosts names other hosts than the job's."""
    if parts.hosts_given and set(job.hosts) != set(allotment.shares):
        return None
    return allotment.memory_bytes or _sum([s.memory_bytes for s in allotment.shares.values()])


def _chosen(every: list[Roster], step: str | None, parts: Parts) -> tuple[list[Roster], list[Note]]:
    notes = []
    if step is not None:
        every, _ = discover.worth_reporting(every, step)
        ranks = f"the ranks are those of step {step}" if every else f"step {step} has no ranks"
        notes.append(Note(f"{ranks}; the nodes' figures are of the whole job"))
    if parts.ranks is not None and every:
        size = max(roster.size for roster in every)
        if not any(parts.of(roster) for roster in every):
            raise UsageError("the job has no such rank", remedy=f"give -r from 0 to {size - 1}")
        if max(span.stop for span in parts.ranks) > size:
            notes.append(Note(f"there are no ranks above {size - 1}"))
    return every, notes


def _launch(
    roster: Roster, parts: Parts, measured: Mapping[tuple[str, int], ProcessUsage]
) -> LaunchUsage | None:
    ranks = []
    for rank in parts.found_in(roster):
        host, pid = roster.processes[rank].host, roster.pids[rank]
        if process := measured.get((host, pid)):
            cpu = process.cpus_busy, process.cpu_seconds
            memory = process.memory_bytes, process.peak_memory_bytes
            ranks.append(RankUsage(rank, host, pid, *cpu, *memory, process.cpu_ids))
    launch = roster.launch
    usage = LaunchUsage(launch.id, launch.launcher, launch.size, roster.mpi, tuple(ranks))
    return usage if ranks else None


def _node(host: str, node: NodeUsage, share: Share, earlier: NodeUsage | None) -> NodeUsage:
    peak = node.peak_memory_bytes
    if earlier and earlier.peak_memory_bytes and node.peak_source == earlier.peak_source == "/proc":
        peak = max(peak or 0, earlier.peak_memory_bytes)  # /proc forgets a process that ends
    busy = (*(earlier.cpus_busy_history if earlier else ()), node.cpus_busy or 0.0)
    memory = (*(earlier.memory_bytes_history if earlier else ()), node.memory_bytes or 0)
    return replace(
        node,
        host=host,
        cpus=share.cpus,
        requested_memory_bytes=share.memory_bytes,
        peak_memory_bytes=peak,
        cpus_busy_history=busy[-_HISTORY:],
        memory_bytes_history=memory[-_HISTORY:],
    )


def _by_agent(
    shares: Mapping[str, Share], machines: Mapping[str, str], answers: Mapping[str, Measured]
) -> dict[str, Share]:
    """Hosts that are names for one machine have one agent, which measures them all."""
    alike = defaultdict(list)
    for host, share in shares.items():
        alike[machines.get(host)].append(share)
    groups = {host: alike[machines[host]] for host in answers}
    return {
        host: Share(_sum([s.cpus for s in some]), _sum([s.memory_bytes for s in some]))
        for host, some in groups.items()
    }


def _sum(figures: list[int | None]) -> int | None:
    return sum(filter(None, figures)) if figures and all(figures) else None


class Kills:
    """Steps that ran out of memory, from the scheduler where no cgroup v2 has counted them."""

    def __init__(self, manager: ResourceManager) -> None:
        self._manager = manager
        self._steps: dict[str, tuple[str, ...]] = {}
        self._due = time.monotonic()

    def added_to(self, seen: Snapshot) -> Snapshot:
        job, usage = seen.job, seen.usage
        if not usage:
            return seen
        counted = all(node.memory_source == "cgroup v2" for node in usage.nodes)
        if not counted and time.monotonic() >= self._due:
            self._due = time.monotonic() + _PERIOD
            with contextlib.suppress(PadbError):
                self._steps = self._manager.killed_steps(job)
        if not (steps := list(self._steps)):
            return seen
        # Of a step on several nodes, the scheduler does not say where.
        placed = Counter(hosts[0] for hosts in self._steps.values() if len(hosts) == 1)
        nodes = tuple(
            replace(node, oom_kills=max(node.oom_kills or 0, placed[node.host]) or node.oom_kills)
            for node in usage.nodes
        )
        named = ", ".join(steps[:_MOST_NAMED]) + ", ..." * (len(steps) > _MOST_NAMED)
        note = Note(
            f"step{'s' * (len(steps) > 1)} {named} ran out of memory",
            "next time ask for more, for the job or for the step",
        )
        return replace(seen, usage=replace(usage, nodes=nodes), notes=(note, *seen.notes))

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
from padbpy.model.snapshot import Note, Snapshot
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


def look(
    fleet: Fleet,
    found: discover.Discovery,
    manager: ResourceManager,
    settings: Settings,
    wants: Parts,
    before: Usage | None,
) -> Snapshot:
    job, surveys, every = found
    rosters, notes = _chosen(job, every, settings, wants)
    launches = {one.launch.id: one.launch.launcher != "none" for one in every}
    request = Measure(settings.progress_window, launches)
    answers = fleet.ask(request, Measured, settings.timeout + settings.progress_window)
    answers = {host: one for host, one in answers.items() if host in surveys}

    # Processes that cannot be read matter only where they may be ranks.
    seated = {seat.host for one in every for seat in one.processes.values()}
    closed = {host: one for host, one in surveys.items() if host in answers and host not in seated}
    missing = [replace(one, part="usage") for one in unreadable({}, fleet.failures)]
    missing += unreadable(closed, {})
    snapshot = Snapshot(job, None, ("usage",), missing=tuple(missing))
    if not answers:
        return snapshot

    try:
        allotment = manager.allotment(job) or Allotment({})
    except PadbError as error:
        allotment = Allotment({})
        notes.append(Note(f"what the job asked for is unknown: {error.message}", error.remedy))
    if outside := tuple(host for host, one in answers.items() if one.outside_cgroup):
        text = "much of the job runs outside its cgroup, so the figures are from /proc"
        notes.append(Note(text, hosts=outside))
    shares = _by_agent(allotment.shares, fleet.machines, answers)
    earlier = {node.host: node for node in before.nodes} if before else {}
    ranks = {(host, one.pid): one for host, answer in answers.items() for one in answer.ranks}
    whole = allotment.memory_bytes or _sum([one.memory_bytes for one in allotment.shares.values()])
    same_hosts = not wants.hosts_given or set(job.hosts) == set(allotment.shares)
    usage = Usage(
        window_seconds=sorted(one.window_seconds for one in answers.values())[len(answers) // 2],
        time_limit_seconds=allotment.time_limit_seconds,
        requested_memory_bytes=whole if same_hosts else None,
        nodes=tuple(
            _node(host, answer.node, shares[host], earlier.get(host))
            for host, answer in answers.items()
        ),
        launches=tuple(filter(None, (_launch(one, wants, ranks) for one in rosters))),
        ranks_chosen=wants.ranks is not None,
    )
    return replace(snapshot, usage=usage, notes=tuple(notes))


def _chosen(
    job: Job, every: list[Roster], settings: Settings, wants: Parts
) -> tuple[list[Roster], list[Note]]:
    notes = []
    step = settings.slurm_job_step if job.rmgr == "slurm" else None
    if step is not None:
        every, _ = discover.worth_reporting(every, step)
        ranks = f"the ranks are those of step {step}" if every else f"step {step} has no ranks"
        notes.append(Note(f"{ranks}; the nodes' figures are of the whole job"))
    if wants.ranks is not None and every:
        size = max(one.size for one in every)
        if not any(wants.of(one) for one in every):
            raise UsageError("the job has no such rank", remedy=f"give -r from 0 to {size - 1}")
        if max(span.stop for span in wants.ranks) > size:
            notes.append(Note(f"there are no ranks above {size - 1}"))
    return every, notes


def _launch(
    roster: Roster, wants: Parts, measured: Mapping[tuple[str, int], ProcessUsage]
) -> LaunchUsage | None:
    ranks = []
    for rank in sorted(wants.found_in(roster)):
        host, pid, _ = roster.processes[rank]
        if one := measured.get((host, pid)):
            figures = one.cpus_busy, one.cpu_seconds, one.memory_bytes, one.peak_memory_bytes
            ranks.append(RankUsage(rank, host, pid, *figures, one.cpu_ids))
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
        host: Share(_sum([one.cpus for one in some]), _sum([one.memory_bytes for one in some]))
        for host, some in groups.items()
    }


def _sum(parts: list[int | None]) -> int | None:
    return sum(filter(None, parts)) if parts and all(parts) else None


_PERIOD = 60  # seconds between queries of the accounting database
_MOST_NAMED = 4


class Kills:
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

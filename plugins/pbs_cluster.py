"""For --node-map: PBS's nodes, the jobs on them and its queues."""

from __future__ import annotations

import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from padbpy.errors import SchedulerError
from padbpy.model.cluster import Cluster, Node, PlacedJob
from padbpy.model.job_list import Gap

from .complaints import failed
from .kept import kept
from .pbs import STATES, Pbs, owner_of
from .pbs_ids import read_id
from .pbs_nodes import VARIOUS, Attributes, read_nodes
from .pbs_queues import Ties, partition, read_queues
from .pbs_records import Record
from .pbs_values import seconds

_JOBS_KEPT_SECONDS = 60


@dataclass
class _Memory:
    by_vnode: bool = False
    asked_at: float = -math.inf
    jobs: dict[str, PlacedJob] = field(default_factory=dict)


def _memory(manager: Pbs) -> _Memory:
    return _Memory()


def cluster(manager: Pbs) -> Cluster:
    memory = kept(manager, _memory, math.inf)
    gaps: list[Gap] = []
    hosts = _hosts(manager, gaps, "-av" if memory.by_vnode else "-a")
    if not memory.by_vnode and any(_differ(vnodes[0]) for _, vnodes in hosts):
        try:
            hosts, memory.by_vnode = _hosts(manager, gaps, "-av"), True
        except SchedulerError as error:
            gaps.append(Gap(f"the state of some vnodes is unknown: {error.message}", error.remedy))
    nodes = tuple(node for node, _ in hosts)
    ids = list(dict.fromkeys(job for node in nodes for job in node.jobs or ()))
    try:
        jobs = _jobs(manager, memory, ids)
    except SchedulerError as error:
        gaps.append(Gap(f"the jobs' owners are unknown: {error.message}", error.remedy))
        jobs = [_job(job_id, None) for job_id in ids]
    try:
        queues = kept(manager, _queues)
    except SchedulerError as error:
        gaps.append(Gap(f"the queues are unknown: {error.message}", error.remedy))
        return Cluster(manager.name, nodes, tuple(jobs), None, tuple(gaps))
    ties = Ties(queues, [vnode for _, vnodes in hosts for vnode in vnodes])
    nodes = tuple(replace(node, partitions=ties.queues_of(vnodes)) for node, vnodes in hosts)
    partitions = tuple(partition(*queue) for queue in queues.items())
    return Cluster(manager.name, nodes, tuple(jobs), partitions, tuple(gaps))


def _differ(host: Attributes) -> bool:
    told = (key for key, value in host.items() if value == VARIOUS)
    return any(key in ("state", "queue") or key.endswith(".qlist") for key in told)


def _hosts(manager: Pbs, gaps: list[Gap], flag: str) -> list[tuple[Node, list[Attributes]]]:
    server = manager.settings.pbs_server
    output = manager.run("pbsnodes", flag, *(["-s", server] if server else []))
    hosts = read_nodes(output.stdout)
    said = (output.stderr + output.stdout).lower()
    if not hosts and "no node" not in said and "node list is empty" not in said:
        raise failed("pbsnodes", output, "pbsnodes -a")
    if hosts and output.status:
        gaps.append(Gap(f"there may be more nodes: {failed('pbsnodes', output, '').message}"))
    return hosts


def _queues(manager: Pbs) -> dict[str, Attributes]:
    server = manager.settings.pbs_server
    output = manager.run("qstat", "-Qf", *([f"@{server}"] if server else []))
    queues = read_queues(output.stdout)
    if not queues and (output.status or output.stdout.strip()):
        raise failed("qstat -Qf", output, "qstat -Q")
    return queues


def _jobs(manager: Pbs, memory: _Memory, ids: list[str]) -> list[PlacedJob]:
    """pbsnodes says where the jobs are, so qstat is needed only for those that are new."""
    age = time.monotonic() - memory.asked_at
    if ids and (age >= _JOBS_KEPT_SECONDS or not memory.jobs.keys() >= set(ids)):
        records = [(found[:2], r) for r in manager.all_jobs() if (found := read_id(r.id))]
        # Of two records with one id, either may be part of another job's text.
        times = Counter(key for key, _ in records)
        known = {key: record for key, record in records if times[key] == 1}
        memory.jobs, memory.asked_at, age = {}, time.monotonic(), 0
        for job_id in ids:
            number, element, _ = read_id(job_id) or ("", "", "")
            record = known.get((number, element)) or known.get((number, "[]"))
            memory.jobs[job_id] = _job(job_id, record)
    return [
        replace(job, elapsed_seconds=job.elapsed_seconds + int(age))
        if job.state == "running" and job.elapsed_seconds is not None
        else job
        for job in map(memory.jobs.__getitem__, ids)
    ]


def _job(job_id: str, record: Record | None) -> PlacedJob:
    found = read_id(job_id)
    array = (
        f"{found.number}[]" + f".{found.server}" * bool(found.server)
        if found and found.element
        else None
    )
    if record is None:
        return PlacedJob(job_id, None, None, None, None, None, part_of=array)
    # An array's record has its elements' owner, name and queue, but not their state.
    whole = "[]" in record.id
    limits = [value for key, value in record.attributes if key == "resource_list.walltime"]
    return PlacedJob(
        id=job_id,
        state=None if whole else STATES.get(record.early("job_state") or ""),
        owner=owner_of(record),
        name=next((value for key, value in record.attributes if key == "job_name"), None),
        partition=record.early("queue"),
        elapsed_seconds=None if whole else seconds(record.early("resources_used.walltime")),
        time_limit_seconds=seconds(limits[0]) if len(limits) == 1 else None,
        part_of=array,
    )

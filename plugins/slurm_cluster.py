"""For --node-map: Slurm's nodes, the jobs on them and its partitions."""

from __future__ import annotations

import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from padbpy import hostlist
from padbpy.errors import SchedulerError, UsageError
from padbpy.model.cluster import Cluster, Node, Partition, PlacedJob
from padbpy.model.job_list import Gap
from padbpy.rmgr import Output, ResourceManager

from .complaints import failed
from .kept import kept
from .slurm_client import query_environ
from .slurm_nodes import read_nodes, read_partitions
from .slurm_records import STATES
from .slurm_sacct import seconds

_FORMAT = "%i|%T|%u|%P|%N|%M|%l|%C|%j"
_PRIVATE = Gap("Slurm hides other users' jobs here (PrivateData), so only their nodes are shown")


@dataclass
class _Queue:
    jobs: list[PlacedJob] = field(default_factory=list)
    on: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    most_cpus: Counter[str] = field(default_factory=Counter)  # that a host's jobs can have on it
    waiting: Counter[str] = field(default_factory=Counter)
    owners: set[str] = field(default_factory=set)
    gaps: list[Gap] = field(default_factory=list)


def cluster(manager: ResourceManager) -> Cluster:
    output = _ask(manager, "scontrol", "-a", "show", "node")
    nodes = read_nodes(output.stdout)
    if not nodes and "No nodes in the system" not in output.stdout:
        raise failed("scontrol show node", output, "scontrol ping")
    gaps, queue, private = [], None, False
    if output.status:
        gaps.append(Gap(f"there may be more nodes: {failed('scontrol', output, '').message}"))
    try:
        queue = _queue(manager)
    except SchedulerError as error:
        gaps.append(Gap(f"the jobs are unknown: {error.message}", error.remedy))
    else:
        unexplained = any(node.unlisted_jobs and node.name not in queue.on for node in nodes)
        private = (unexplained or len(queue.owners) < 2) and kept(manager, _hides_jobs, math.inf)
        nodes = [_with_jobs(node, queue, private=private) for node in nodes]
        gaps += queue.gaps + [_PRIVATE] * (private and any(node.unlisted_jobs for node in nodes))
    try:
        partitions, members = kept(manager, _partitions)
    except SchedulerError as error:
        gaps.append(Gap(f"the partitions' limits are unknown: {error.message}", error.remedy))
        partitions = []
    else:
        # Old versions do not give a node's partitions.
        nodes = [
            node if node.partitions else replace(node, partitions=members.get(node.name, ()))
            for node in nodes
        ]
    named = dict.fromkeys(name for node in nodes for name in node.partitions or ())
    known = {partition.name for partition in partitions}
    partitions = partitions + [
        Partition(n, None, None, None, None, {}) for n in named if n not in known
    ]
    if queue and not private:
        running = Counter(job.partition for job in queue.jobs if job.state == "running")
        partitions = [
            replace(one, running_jobs=running[one.name], waiting_jobs=queue.waiting[one.name])
            for one in partitions
        ]
    jobs = tuple(queue.jobs) if queue else None
    return Cluster(manager.name, tuple(nodes), jobs, tuple(partitions), tuple(gaps))


def _with_jobs(node: Node, queue: _Queue, *, private: bool) -> Node:
    jobs = tuple(queue.on.get(node.name, ()))
    more = private and queue.most_cpus[node.name] < (node.cpus_allocated or 0)
    return replace(node, jobs=jobs, unlisted_jobs=more or (node.unlisted_jobs and not jobs))


def _ask(manager: ResourceManager, *argv: str) -> Output:
    # Without SLURM_BITSTR_LEN, an array's waiting indices are cut short.
    wanted = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "SQUEUE_LOCAL": "1"}
    return manager.run(*argv, environ={**query_environ(), **wanted})


def _queue(manager: ResourceManager) -> _Queue:
    # squeue quotes nothing, but no name can hold a mark that was chosen after it.
    mark = os.urandom(6).hex() + "|"
    output = _ask(manager, "squeue", "-h", "-a", "-o", mark + _FORMAT)
    rows = [row.removesuffix("\n").split("|", 8) for row in output.stdout.split(mark)[1:]]
    if output.status or any(len(row) != 9 for row in rows):
        raise failed("squeue", output, "squeue")
    queue = _Queue()
    for job_id, state, owner, partition, nodes, elapsed, limit, cpus, name in rows:
        queue.owners.add(owner)
        # CONFIGURING has nodes and waits for them to boot. A requeued job can show its last ones.
        if STATES.get(state) == "pending" and state not in ("CONFIGURING", "POWER_UP_NODE"):
            queue.waiting.update(dict.fromkeys(partition.split(","), _elements(job_id)))
            continue
        try:
            hosts = (nodes,) if nodes.isalnum() else hostlist.expand(nodes)
        except UsageError as error:
            queue.gaps.append(Gap(f"the nodes of job {job_id} are unknown: {error.message}"))
            continue
        for host in hosts:
            queue.on[host].append(job_id)
            queue.most_cpus[host] += int(cpus) - len(hosts) + 1 if cpus.isdecimal() else 1 << 30
        if hosts:
            family = re.match(r"(\d+)[_+]", job_id)
            times = seconds(elapsed), seconds(limit)
            basics = job_id, STATES.get(state), owner, name, partition
            queue.jobs.append(PlacedJob(*basics, *times, part_of=family[1] if family else None))
    return queue


def _elements(job_id: str) -> int:
    """How many jobs an id such as 7_[1-9:2,20%4] stands for."""
    indices = job_id.partition("[")[2].partition("%")[0]
    ranges = re.findall(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", indices)
    return sum(len(range(int(a), int(b or a) + 1, int(step or 1))) for a, b, step in ranges) or 1


def _partitions(manager: ResourceManager) -> tuple[list[Partition], dict[str, tuple[str, ...]]]:
    output = _ask(manager, "scontrol", "-a", "show", "partition")
    found = read_partitions(output.stdout)
    if not found and "No partitions in the system" not in output.stdout:
        raise failed("scontrol show partition", output, "sinfo")
    members: dict[str, tuple[str, ...]] = {}
    for partition, nodes in found:
        try:
            hosts = hostlist.expand(nodes)
        except UsageError as error:
            raise SchedulerError(error.message, remedy="check `scontrol show partition`") from None
        for host in hosts:
            members[host] = (*members.get(host, ()), partition.name)
    return [partition for partition, _ in found], members


def _hides_jobs(manager: ResourceManager) -> bool:
    if os.geteuid() == 0:
        return False
    try:
        config = _ask(manager, "scontrol", "show", "config").stdout
    except SchedulerError:
        return False
    return bool(re.search(r"^PrivateData *=.*\bjobs\b", config, re.MULTILINE))

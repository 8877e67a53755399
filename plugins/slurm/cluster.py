"""For --node-map: Slurm's nodes, the jobs on them and its partitions."""

from __future__ import annotations

import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import field, replace
from functools import lru_cache

from padbpy import hostlist
from padbpy.errors import SchedulerError, UsageError
from padbpy.lazy import dataclass, pattern
from padbpy.model.cluster import (
    Cluster,
    Limits,
    Node,
    NodeState,
    Partition,
    PartitionState,
    PlacedJob,
)
from padbpy.model.details import Gap
from padbpy.rmgr import Output

from ..common import failed, iso
from .client import EXACT, Client
from .records import STATES, seconds

_MB = 1 << 20
_FIELD = pattern(
    r" (CPUAlloc|CPUEfctv|CPUTot|CPULoad|RealMemory|AllocMem|FreeMem|State|Partitions)=(\S*)"
)
# An administrator's text comes last. A reason's later lines are indented further.
_TEXT = pattern(r"\n {3}(?:Reason|Comment|Extra)=")
_REASON = pattern(r"\n {3}Reason=(.*)((?:\n {10}.*)*)")
_SIGNED = pattern(r" \[([^\[\]]*)@([^\[\]@]*)\] *$")
# Before 21.08 some flags are marks after a word, and POWERED_DOWN is POWER.
_MARKS = {"*": "NOT_RESPONDING", "~": "POWER", "%": "POWER", "#": "POWERING_UP", "$": "MAINT"}
_MARKS["^"] = "REBOOT_ISSUED"
_DRAIN = {"DRAIN", "DRAINED", "DRAINING", "FAIL", "FAILING", "INVAL", "INVALID_REG"}
_WORKING = {"ALLOCATED", "MIXED", "COMPLETING", "DRAINING", "FAILING"}
_RESERVED = {"RESERVED", "MAINT", "MAINTENANCE", "BLOCKED", "PERFCTRS"}
_PARTITION_STATES: dict[str, PartitionState] = {
    "UP": "up",
    "DRAIN": "closed",
    "DOWN": "stopped",
    "INACTIVE": "inactive",
}
_FORMAT = "%i|%T|%u|%P|%N|%M|%l|%C|%j"
_PRIVATE = Gap("Slurm hides other users' jobs here (PrivateData), so only their nodes are shown")


def read_nodes(text: str) -> list[Node]:
    nodes: dict[str, Node] = {}
    for record in re.split(r"(?:\A|\n)NodeName=(?=\S)", text)[1:]:
        late = _TEXT.search(record)
        fields = dict(_FIELD.findall(record, 0, late.start() if late else len(record)))
        if "State" in fields:
            name = record.split(None, 1)[0]
            reason = _REASON.match(record, late.start()) if late else None
            nodes.setdefault(name, _node(name, fields, reason))
    return list(nodes.values())


def _node(name: str, fields: dict[str, str], said: re.Match[str] | None) -> Node:
    # CPUEfctv, from 22.05, leaves out the cores that are set aside for the system.
    cpus = _number(fields.get("CPUEfctv") or fields.get("CPUTot"))
    allocated = _number(fields.get("CPUAlloc"))
    flags = _flags(fields["State"])
    spare = None if cpus is None or allocated is None else max(0, cpus - allocated)
    state = _state(flags, allocated, spare)
    # A node that is not reporting keeps its last figures, or has zeros.
    live = state not in ("down", "off", "starting", "unknown")
    live = live and not flags & {"NOT_RESPONDING", "POWER", "POWERED_DOWN"}
    load = fields.get("CPULoad", "")
    signed = _SIGNED.search(said[1]) if said else None
    first = said[1][: signed.start() if signed else None] if said else ""
    return Node(
        name=name,
        state=state,
        scheduler_state=fields["State"],
        partitions=_names(fields["Partitions"]) if "Partitions" in fields else None,
        jobs=None,
        cpus=cpus,
        cpus_allocated=allocated,
        cpus_free=spare if state in ("idle", "mixed") and not flags & _RESERVED else 0,
        load=float(load) if live and re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", load) else None,
        memory_bytes=_number(fields.get("RealMemory"), _MB),
        memory_allocated_bytes=_number(fields.get("AllocMem"), _MB),
        memory_free_bytes=_number(fields.get("FreeMem"), _MB) if live else None,
        unlisted_jobs=bool(allocated or flags & _WORKING),
        reason=" ".join((first + said[2]).split()) or None if said else None,
        reason_by=signed[1] if signed else None,
        reason_time=iso(_number(signed[2])) if signed else None,
    )


@lru_cache(maxsize=256)
def _flags(state: str) -> frozenset[str]:
    marks = (flag for mark, flag in _MARKS.items() if mark in state)
    return frozenset([*re.findall(r"[A-Z_]+", state.upper()), *marks])


def _state(flags: frozenset[str], allocated: int | None, spare: int | None) -> NodeState:
    working = bool(allocated or flags & _WORKING)
    if flags & {"REBOOT_ISSUED", "REBOOT"} and not working:  # Slurm calls it DOWN meanwhile
        return "starting"
    if flags & {"DOWN", "ERROR"}:
        return "down"
    if flags & _DRAIN:
        return "draining" if working else "drained"
    if "POWERING_UP" in flags:
        return "starting"
    # POWER_DOWN is only a request.
    if flags & {"POWER", "POWERED_DOWN", "POWERING_DOWN", "FUTURE"} and not working:
        return "off"
    if flags & {"NOT_RESPONDING", "UNKNOWN"}:
        return "unknown"
    if working:
        return "mixed" if "MIXED" in flags or (allocated and spare) else "busy"
    if flags & _RESERVED:
        return "reserved"
    return "idle" if "IDLE" in flags else "unknown"


def read_partitions(text: str) -> list[tuple[Partition, str]]:
    """Each with its host list."""
    found = []
    for record in re.split(r"(?:\A|\n)PartitionName=(?=\S)", text)[1:]:
        fields = dict(re.findall(r"\s(\w+)=(\S*)", record))
        fewest = _number(fields.get("MinNodes"))
        limits = Limits(
            time_seconds=seconds(fields.get("MaxTime", "")),
            default_time_seconds=seconds(fields.get("DefaultTime", "")),
            min_nodes=fewest if fewest and fewest > 1 else None,
            nodes=_number(fields.get("MaxNodes")),
            cpus_per_node=_number(fields.get("MaxCPUsPerNode")),
            memory_per_node_bytes=_number(fields.get("MaxMemPerNode"), _MB) or None,
            memory_per_cpu_bytes=_number(fields.get("MaxMemPerCPU"), _MB) or None,
            qos=next(iter(_names(fields.get("QoS", ""))), None),
            users=("root",) if fields.get("RootOnly") == "YES" else (),
            groups=_names(fields.get("AllowGroups", "")),
            accounts=_names(fields.get("AllowAccounts", "")),
        )
        name, state = record.split(None, 1)[0], _PARTITION_STATES.get(fields.get("State", ""))
        partition = Partition(name, state, limits, None, None, {}, fields.get("Default") == "YES")
        found.append((partition, fields.get("Nodes", "")))
    return found


def _names(text: str) -> tuple[str, ...]:
    return () if text in ("", "ALL", "N/A", "(null)") else tuple(text.split(","))


def _number(text: str | None, unit: int = 1) -> int | None:
    return int(text) * unit if text and len(text) < 19 and text.isdecimal() else None


@dataclass
class _Queue:
    """What squeue says of every job."""

    jobs: list[PlacedJob] = field(default_factory=list)
    on: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    most_cpus: Counter[str] = field(default_factory=Counter)  # that a host's jobs can have on it
    waiting: Counter[str] = field(default_factory=Counter)
    owners: set[str] = field(default_factory=set)
    gaps: list[Gap] = field(default_factory=list)


def cluster(client: Client) -> Cluster:
    output = _ask(client, "scontrol", "-a", "show", "node")
    nodes = read_nodes(output.stdout)
    if not nodes and "No nodes in the system" not in output.stdout:
        raise failed("scontrol show node", output, "scontrol ping")
    gaps, queue, private = [], None, False
    if output.status:
        gaps.append(Gap(f"there may be more nodes: {failed('scontrol', output, '').message}"))
    try:
        queue = _queue(client)
    except SchedulerError as error:
        gaps.append(Gap(f"the jobs are unknown: {error.message}", error.remedy))
    else:
        private = _is_private(client, nodes, queue)
        nodes = [_with_jobs(node, queue, private=private) for node in nodes]
        gaps += queue.gaps + [_PRIVATE] * (private and any(node.unlisted_jobs for node in nodes))
    nodes, partitions = _with_partitions(client, nodes, gaps)
    if queue and not private:
        running = Counter(job.partition for job in queue.jobs if job.state == "running")
        partitions = [
            replace(p, running_jobs=running[p.name], waiting_jobs=queue.waiting[p.name])
            for p in partitions
        ]
    jobs = tuple(queue.jobs) if queue else None
    return Cluster(client.name, tuple(nodes), jobs, tuple(partitions), tuple(gaps))


def _is_private(client: Client, nodes: list[Node], queue: _Queue) -> bool:
    """Slurm is asked only if a node works for no listed job, or the jobs are all one user's."""
    unexplained = any(node.unlisted_jobs and node.name not in queue.on for node in nodes)
    return (unexplained or len(queue.owners) < 2) and client.cached(_hides_jobs, math.inf)


def _with_partitions(
    client: Client, nodes: list[Node], gaps: list[Gap]
) -> tuple[list[Node], list[Partition]]:
    """The partitions include any that only a node names."""
    try:
        partitions, members = client.cached(_partitions)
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
    others = [Partition(name, None, None, None, None, {}) for name in named if name not in known]
    return nodes, partitions + others


def _with_jobs(node: Node, queue: _Queue, *, private: bool) -> Node:
    jobs = tuple(queue.on.get(node.name, ()))
    more = private and queue.most_cpus[node.name] < (node.cpus_allocated or 0)
    return replace(node, jobs=jobs, unlisted_jobs=more or (node.unlisted_jobs and not jobs))


def _ask(client: Client, *argv: str) -> Output:
    return client.ask(*argv, **EXACT, SQUEUE_LOCAL="1")


def _queue(client: Client) -> _Queue:
    # squeue quotes nothing, but no name can hold a mark that was chosen after it.
    mark = os.urandom(6).hex() + "|"
    output = _ask(client, "squeue", "-h", "-a", "-o", mark + _FORMAT)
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


def _partitions(client: Client) -> tuple[list[Partition], dict[str, tuple[str, ...]]]:
    output = _ask(client, "scontrol", "-a", "show", "partition")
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


def _hides_jobs(client: Client) -> bool:
    private = re.search(r"\bjobs\b", client.config().get("PrivateData")) if os.geteuid() else None
    return bool(private)

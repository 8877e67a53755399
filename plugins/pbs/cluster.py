"""For --node-map: PBS's nodes, the jobs on them and its queues."""

from __future__ import annotations

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import field, replace

from padbpy.errors import SchedulerError
from padbpy.lazy import dataclass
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

from ..common import failed
from .qstat import (
    STATES,
    Client,
    PbsJob,
    integer,
    name_of,
    owner_of,
    read_id,
    seconds,
    size,
)

Attributes = dict[str, str]
_VARIOUS = "<various>"  # what PBS Pro gives for a host whose vnodes differ
_ATTRIBUTE = re.compile(r" +([A-Za-z][\w.-]*) =(?: (.*))?")
# Torque: `0/7.head, 1/7.head`, and from 5.0 `0-3,8/7.head,4/9.head`. PBS Pro: `7.head/0, 7.head/1`
_TORQUE_JOB = re.compile(r"(?:^|[,\s])([0-9][0-9,-]*)/([0-9][^,\s/]*)")
_PRO_JOB = re.compile(r"(?:^|[,\s])([0-9][^,\s/]*)")
_FULL = {"job-exclusive", "job-busy", "job-sharing", "busy"}
_ASLEEP = {"standby", "suspend", "sleep", "hibernate", "shutdown"}
_OUT: tuple[NodeState, ...] = ("down", "unknown", "draining", "drained", "off", "starting")
# By whether it is enabled, and whether it is started.
_STATES: dict[tuple[bool, bool], PartitionState] = {
    (True, True): "up",
    (False, True): "closed",
    (True, False): "stopped",
    (False, False): "inactive",
}
_JOBS_CACHED_SECONDS = 60


def _read_blocks(text: str) -> dict[str, Attributes]:
    """By name, with keys in lower case."""
    blocks: list[tuple[str, Attributes]] = []
    for line in text.replace("\r\n", "\n").replace("\n\t", "").split("\n"):
        if match := _ATTRIBUTE.fullmatch(line):
            key, value = match[1].lower(), (match[2] or "").strip()
            if blocks and key in blocks[-1][1] and value.startswith("["):  # a limit for each line
                blocks[-1][1][key] += f",{value}"
            elif blocks:
                blocks[-1][1].setdefault(key, value)
        elif line[:1].strip():
            blocks.append((line.strip(), {}))
    # Torque prints a note's newlines as they are, so what follows one goes on with the same node.
    found: dict[str, Attributes] = {}
    last: Attributes = {}
    for name, attributes in blocks:
        if ("state" in attributes or "queue_type" in attributes) and name not in found:
            last = found[name] = attributes
        else:
            last.update({**attributes, **last})
    return found


def read_nodes(text: str) -> list[tuple[Node, list[Attributes]]]:
    """A node for each host, with the attributes of its vnodes."""
    hosts: dict[str, dict[str, Attributes]] = defaultdict(dict)
    for name, attributes in _read_blocks(text).items():
        hosts[attributes.get("resources_available.host") or name][name] = attributes
    return [
        (_merged(host, [_node(*vnode) for vnode in vnodes.items()]), list(vnodes.values()))
        for host, vnodes in hosts.items()
    ]


def _node(name: str, attributes: Attributes) -> Node:
    get = attributes.get
    status = dict(re.findall(r"(?:^|,)(\w+)=([^,]*)", get("status", "")))
    listed = get("jobs", "")
    jobs, cpus, allocated = _jobs_and_cpus(attributes)
    spare = None if cpus is None or allocated is None else max(0, cpus - allocated)
    flags = set(get("state", "").lower().replace(",", " ").split())
    asleep = get("power_state", "").lower() in _ASLEEP
    state = _state(flags, working=bool(listed or allocated), full=spare == 0, asleep=asleep)
    live = state not in ("down", "off", "starting", "unknown")
    load = status.get("loadave", "")
    memory = size(status.get("physmem") or get("resources_available.mem"))
    reason = get("note") or get("comment") or status.get("message")
    return Node(
        name=name,
        state=state,
        scheduler_state=get("state", "") + (f",{get('power_state')}" if asleep else ""),
        partitions=None,
        jobs=tuple(dict.fromkeys(jobs)),
        cpus=cpus,
        cpus_allocated=allocated,
        cpus_free=spare if state in ("idle", "mixed") and "resv-exclusive" not in flags else 0,
        load=float(load) if live and re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", load) else None,
        memory_bytes=memory,
        memory_allocated_bytes=size(get("resources_assigned.mem")),
        memory_free_bytes=_free_memory(memory, status) if live else None,
        # Torque's `busy` is a high load, which need not be a job's.
        unlisted_jobs=not jobs and bool(listed or allocated or flags & _FULL - {"busy"}),
        reason=reason or None if state in _OUT else get("resv") if state == "reserved" else None,
    )


def _jobs_and_cpus(attributes: Attributes) -> tuple[list[str], int | None, int | None]:
    """A node's jobs, its CPUs, and how many of those are allocated."""
    get = attributes.get
    if "np" in attributes:
        pairs = _TORQUE_JOB.findall(get("jobs", ""))
        return [job for _, job in pairs], integer(get("np")), sum(_slots(s) for s, _ in pairs)
    jobs = _PRO_JOB.findall(get("jobs", ""))
    allocated = integer(get("resources_assigned.ncpus", None if jobs else "0"))
    return jobs, integer(get("resources_available.ncpus")), allocated


def _free_memory(memory: int | None, status: Attributes) -> int | None:
    # Both availmem and totmem include swap.
    total, available = size(status.get("totmem")), size(status.get("availmem"))
    if not (memory and total) or available is None:
        return None
    return min(memory, max(0, memory - (total - available)))


def _slots(text: str) -> int:
    ranges = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text)
    return sum(max(0, int(last or first) - int(first) + 1) for first, last in ranges)


def _state(flags: set[str], *, working: bool, full: bool, asleep: bool) -> NodeState:
    if asleep or "sleep" in flags:
        return "off"
    if flags & {"provisioning", "wait-provisioning", "initializing"}:
        return "starting"
    if flags & {"down", "unresolvable"}:
        return "down"
    if flags & {"offline", "offline_by_mom", "maintenance"}:
        return "draining" if working else "drained"
    if flags & {"state-unknown", "stale"}:
        return "unknown"
    if flags & _FULL:
        return "busy"
    if working:
        return "busy" if full else "mixed"
    if flags & {"reserve", "resv-exclusive"}:
        return "reserved"
    return "idle" if "free" in flags else "unknown"


def _merged(host: str, vnodes: list[Node]) -> Node:
    if len(vnodes) == 1:
        return vnodes[0]
    # The vnode that is named after the host usually has no resources, and so is always free.
    parts = [vnode for vnode in vnodes if vnode.cpus] or vnodes
    jobs = tuple(dict.fromkeys(job for vnode in vnodes for job in vnode.jobs or ()))
    words = (word.strip() for vnode in parts for word in vnode.scheduler_state.split(","))
    return replace(
        parts[0],
        name=host,
        state=_merged_state(parts, has_jobs=bool(jobs)),
        scheduler_state=",".join(dict.fromkeys(words)),
        jobs=jobs,
        cpus=_sum(vnode.cpus for vnode in vnodes),
        cpus_allocated=_sum(vnode.cpus_allocated for vnode in vnodes),
        cpus_free=_sum(vnode.cpus_free for vnode in vnodes),
        memory_bytes=_sum(vnode.memory_bytes for vnode in vnodes),
        memory_allocated_bytes=_sum(vnode.memory_allocated_bytes for vnode in vnodes),
        unlisted_jobs=not jobs and any(vnode.unlisted_jobs for vnode in vnodes),
        reason=_merged_reason(parts),
    )


def _merged_state(vnodes: list[Node], *, has_jobs: bool) -> NodeState:
    """Where vnodes differ, one that can take a job makes the host usable."""
    states = Counter(vnode.state for vnode in vnodes)
    if len(states) > 1 and states.keys() & {"idle", "mixed"}:
        return "mixed" if has_jobs else "idle"
    if len(states) > 1 and has_jobs:
        return "draining" if states.keys() & {"draining", "drained"} else "busy"
    return states.most_common(1)[0][0]


def _merged_reason(vnodes: list[Node]) -> str | None:
    alike = len({vnode.state for vnode in vnodes}) == 1
    reasons = [
        v.reason if alike else f"{v.name} is {v.state}" + (f": {v.reason}" * bool(v.reason))
        for v in vnodes
        if v.reason or v.state in _OUT
    ]
    return "; ".join(dict.fromkeys(filter(None, reasons))) or None


def _sum(numbers: Iterable[int | None]) -> int | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


def read_queues(text: str) -> dict[str, Attributes]:
    blocks = _read_blocks(text).items()
    return {name[6:].strip(): queue for name, queue in blocks if name.startswith("Queue:")}


def partition(name: str, queue: Attributes) -> Partition:
    get = queue.get
    counts = {k: int(n) for k, n in re.findall(r"(\w+):([0-9]{1,18})", get("state_count", ""))}
    state = _STATES[_is(queue, "enabled"), _is(queue, "started")]
    fewest = integer(get("resources_min.nodect"))
    limits = Limits(
        time_seconds=seconds(get("resources_max.walltime")),
        default_time_seconds=seconds(get("resources_default.walltime")),
        min_nodes=fewest if fewest and fewest > 1 else None,
        nodes=integer(get("resources_max.nodect") or get("resources_max.nodes", "").split(":")[0]),
        cpus=integer(
            get("resources_max.ncpus") or get("resources_max.procct") or get("resources_max.procs")
        ),
        memory_bytes=size(get("resources_max.mem")),
        memory_per_cpu_bytes=size(get("resources_max.pmem")),
        running_jobs=integer(get("max_running") or _for(queue, "o:PBS_ALL")),
        running_jobs_per_user=integer(get("max_user_run") or _for(queue, "u:PBS_GENERIC")),
        users=_allowed(queue, "user"),
        groups=_allowed(queue, "group"),
    )
    waiting = sum(counts.get(word, 0) for word in ("Queued", "Held", "Waiting", "Transit"))
    return Partition(
        name=name,
        state="routing" if state == "up" and _routes(queue) else state,
        limits=limits,
        running_jobs=counts.get("Running"),
        waiting_jobs=waiting if counts else None,
        node_states={},
    )


class _QueueNodes:
    """What PBS itself has to tie queues to nodes. A site's scheduler or hooks can add more."""

    def __init__(self, queues: dict[str, Attributes], vnodes: list[Attributes]) -> None:
        self._dedicated = {vnode.get("queue") for vnode in vnodes}
        offered = {key for vnode in vnodes for key in vnode}
        self._needs = {
            name: _needs(queue, offered) for name, queue in queues.items() if not _routes(queue)
        }
        self._keys = ["queue", "resv", *{key for n in self._needs.values() for key, _ in n}]
        self._known: dict[tuple[str | None, ...], list[str]] = {}

    def queues_of(self, vnodes: list[Attributes]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for vnode in vnodes for name in self._of(vnode)))

    def _of(self, vnode: Attributes) -> list[str]:
        kind = tuple(map(vnode.get, self._keys))
        if kind not in self._known:
            self._known[kind] = [name for name in self._needs if self._serves(vnode, name)]
        return self._known[kind]

    def _serves(self, vnode: Attributes, name: str) -> bool:
        if re.fullmatch(r"[RSM][0-9]+", name):  # a reservation's own queue
            return name in (resv.partition(".")[0] for resv in _items(vnode.get("resv", "")))
        if vnode.get("queue") or name in self._dedicated:
            return vnode.get("queue") == name
        return all(value in _items(vnode.get(key, "")) for key, value in self._needs[name])


def _needs(queue: Attributes, offered: set[str]) -> list[tuple[str, str]]:
    """Torque's node properties, and PBS Pro's string or boolean resources such as Qlist."""
    words = queue.get("resources_default.neednodes", "").split(":")
    needs = [("properties", word) for word in words if re.fullmatch(r"[A-Za-z][\w.-]*", word)]
    for key, value in queue.items():
        resource = key.replace("default_chunk.", "resources_available.")
        if resource != key and resource in offered and size(value) is None and value != "False":
            needs.append((resource, value))
    return needs


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _is(queue: Attributes, key: str) -> bool:
    return queue.get(key, "").lower() == "true"


def _routes(queue: Attributes) -> bool:
    return queue.get("queue_type", "").lower().startswith("r")


def _for(queue: Attributes, whom: str) -> str | None:
    """From PBS Pro's `max_run = [o:PBS_ALL=40],[u:PBS_GENERIC=4]`."""
    match = re.search(rf"\[{whom} *= *([0-9]+)\]", queue.get("max_run", ""))
    return match[1] if match else None


def _allowed(queue: Attributes, kind: str) -> tuple[str, ...]:
    entries = _items(queue.get(f"acl_{kind}s", "")) if _is(queue, f"acl_{kind}_enable") else []
    if {"+", "*", "+*"} & set(entries):  # everyone but those with a minus
        return ()
    return tuple(entry.lstrip("+") for entry in entries if not entry.startswith("-"))


@dataclass
class _Cache:
    """What one refresh of --watch leaves for the next."""

    by_vnode: bool = False
    asked_at: float = -math.inf
    jobs: dict[str, PlacedJob] = field(default_factory=dict)


def _new_cache(client: Client) -> _Cache:
    return _Cache()


def cluster(client: Client) -> Cluster:
    cache = client.cached(_new_cache, math.inf)
    gaps: list[Gap] = []
    hosts = _hosts(client, gaps, "-av" if cache.by_vnode else "-a")
    if not cache.by_vnode and any(_differ(vnodes[0]) for _, vnodes in hosts):
        try:
            hosts, cache.by_vnode = _hosts(client, gaps, "-av"), True
        except SchedulerError as error:
            gaps.append(Gap(f"the state of some vnodes is unknown: {error.message}", error.remedy))
    nodes = tuple(node for node, _ in hosts)
    ids = list(dict.fromkeys(job for node in nodes for job in node.jobs or ()))
    try:
        jobs = _jobs(client, cache, ids)
    except SchedulerError as error:
        gaps.append(Gap(f"the jobs' owners are unknown: {error.message}", error.remedy))
        jobs = [_job(job_id, None) for job_id in ids]
    try:
        queues = client.cached(_queues)
    except SchedulerError as error:
        gaps.append(Gap(f"the queues are unknown: {error.message}", error.remedy))
        return Cluster(client.name, nodes, tuple(jobs), None, tuple(gaps))
    ties = _QueueNodes(queues, [vnode for _, vnodes in hosts for vnode in vnodes])
    nodes = tuple(replace(node, partitions=ties.queues_of(vnodes)) for node, vnodes in hosts)
    partitions = tuple(partition(*queue) for queue in queues.items())
    return Cluster(client.name, nodes, tuple(jobs), partitions, tuple(gaps))


def _differ(host: Attributes) -> bool:
    various = (key for key, value in host.items() if value == _VARIOUS)
    return any(key in ("state", "queue") or key.endswith(".qlist") for key in various)


def _hosts(client: Client, gaps: list[Gap], flag: str) -> list[tuple[Node, list[Attributes]]]:
    server = client.settings.pbs_server
    output = client.run("pbsnodes", flag, *(["-s", server] if server else []))
    hosts = read_nodes(output.stdout)
    said = (output.stderr + output.stdout).lower()
    if not hosts and "no node" not in said and "node list is empty" not in said:
        raise failed("pbsnodes", output, "pbsnodes -a")
    if hosts and output.status:
        gaps.append(Gap(f"there may be more nodes: {failed('pbsnodes', output, '').message}"))
    return hosts


def _queues(client: Client) -> dict[str, Attributes]:
    server = client.settings.pbs_server
    output = client.run("qstat", "-Qf", *([f"@{server}"] if server else []))
    queues = read_queues(output.stdout)
    if not queues and (output.status or output.stdout.strip()):
        raise failed("qstat -Qf", output, "qstat -Q")
    return queues


def _jobs(client: Client, cache: _Cache, ids: list[str]) -> list[PlacedJob]:
    """pbsnodes says where the jobs are, so qstat is needed only for those that are new."""
    age = time.monotonic() - cache.asked_at
    if ids and (age >= _JOBS_CACHED_SECONDS or not cache.jobs.keys() >= set(ids)):
        records = [(found[:2], r) for r in client.all_jobs() if (found := read_id(r.id))]
        # Of two records with one id, either may be part of another job's text.
        times = Counter(key for key, _ in records)
        known = {key: record for key, record in records if times[key] == 1}
        cache.jobs, cache.asked_at, age = {}, time.monotonic(), 0
        for job_id in ids:
            number, element, _ = read_id(job_id) or ("", "", "")
            record = known.get((number, element)) or known.get((number, "[]"))
            cache.jobs[job_id] = _job(job_id, record)
    return [
        replace(job, elapsed_seconds=job.elapsed_seconds + int(age))
        if job.state == "running" and job.elapsed_seconds is not None
        else job
        for job in map(cache.jobs.__getitem__, ids)
    ]


def _job(job_id: str, record: PbsJob | None) -> PlacedJob:
    found = read_id(job_id)
    array = None
    if found and found.element:
        array = f"{found.number}[]" + f".{found.server}" * bool(found.server)
    if record is None:
        return PlacedJob(job_id, None, None, None, None, None, part_of=array)
    # An array's record has its elements' owner, name and queue, but not their state.
    whole = "[]" in record.id
    limits = [value for key, value in record.attributes if key == "resource_list.walltime"]
    return PlacedJob(
        id=job_id,
        state=None if whole else STATES.get(record.early("job_state") or ""),
        owner=owner_of(record),
        name=name_of(record),
        partition=record.early("queue"),
        elapsed_seconds=None if whole else seconds(record.early("resources_used.walltime")),
        time_limit_seconds=seconds(limits[0]) if len(limits) == 1 else None,
        part_of=array,
    )

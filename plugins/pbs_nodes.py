"""Reading `pbsnodes -a`, from Torque or PBS Pro, and PBS Pro's `pbsnodes -av`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from padbpy.model.cluster import Node, NodeState

from .pbs_values import integer, size

Attributes = dict[str, str]
VARIOUS = "<various>"  # what PBS Pro gives for a host whose vnodes differ
_ATTRIBUTE = re.compile(r" +([A-Za-z][\w.-]*) =(?: (.*))?")
# Torque: `0/7.head, 1/7.head`, and from 5.0 `0-3,8/7.head,4/9.head`. PBS Pro: `7.head/0, 7.head/1`
_TORQUE_JOB = re.compile(r"(?:^|[,\s])([0-9][0-9,-]*)/([0-9][^,\s/]*)")
_PRO_JOB = re.compile(r"(?:^|[,\s])([0-9][^,\s/]*)")
_FULL = {"job-exclusive", "job-busy", "job-sharing", "busy"}
_ASLEEP = {"standby", "suspend", "sleep", "hibernate", "shutdown"}
_OUT: tuple[NodeState, ...] = ("down", "unknown", "draining", "drained", "off", "starting")


def read_blocks(text: str) -> dict[str, Attributes]:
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
    for name, attributes in read_blocks(text).items():
        hosts[attributes.get("resources_available.host") or name][name] = attributes
    return [
        (_merged(host, [_node(*vnode) for vnode in vnodes.items()]), list(vnodes.values()))
        for host, vnodes in hosts.items()
    ]


def _node(name: str, attributes: Attributes) -> Node:
    get = attributes.get
    status = dict(re.findall(r"(?:^|,)(\w+)=([^,]*)", get("status", "")))
    listed = get("jobs", "")
    allocated: int | None
    if "np" in attributes:
        pairs = _TORQUE_JOB.findall(listed)
        jobs = [job for _, job in pairs]
        cpus, allocated = integer(get("np")), sum(_slots(slots) for slots, _ in pairs)
    else:
        jobs = _PRO_JOB.findall(listed)
        cpus = integer(get("resources_available.ncpus"))
        allocated = integer(get("resources_assigned.ncpus", None if jobs else "0"))
    spare = None if cpus is None or allocated is None else max(0, cpus - allocated)
    flags = set(get("state", "").lower().replace(",", " ").split())
    asleep = get("power_state", "").lower() in _ASLEEP
    state = _state(flags, working=bool(listed or allocated), full=spare == 0, asleep=asleep)
    live = state not in ("down", "off", "starting", "unknown")
    load = status.get("loadave", "")
    memory = size(status.get("physmem") or get("resources_available.mem"))
    # Both availmem and totmem include swap.
    total, available = size(status.get("totmem")), size(status.get("availmem"))
    free = None
    if live and memory and total and available is not None:
        free = min(memory, max(0, memory - (total - available)))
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
        memory_free_bytes=free,
        # Torque's `busy` is a high load, which need not be a job's.
        unlisted_jobs=not jobs and bool(listed or allocated or flags & _FULL - {"busy"}),
        reason=reason or None if state in _OUT else get("resv") if state == "reserved" else None,
    )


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
    states = Counter(vnode.state for vnode in parts)
    jobs = tuple(dict.fromkeys(job for vnode in vnodes for job in vnode.jobs or ()))
    state = states.most_common(1)[0][0]
    if len(states) > 1:
        if states.keys() & {"idle", "mixed"}:
            state = "mixed" if jobs else "idle"
        elif jobs:
            state = "draining" if states.keys() & {"draining", "drained"} else "busy"
    reasons = [
        v.reason
        if len(states) == 1
        else f"{v.name} is {v.state}" + (f": {v.reason}" * bool(v.reason))
        for v in parts
        if v.reason or v.state in _OUT
    ]
    words = (word.strip() for vnode in parts for word in vnode.scheduler_state.split(","))
    return replace(
        parts[0],
        name=host,
        state=state,
        scheduler_state=",".join(dict.fromkeys(words)),
        jobs=jobs,
        cpus=_sum(vnode.cpus for vnode in vnodes),
        cpus_allocated=_sum(vnode.cpus_allocated for vnode in vnodes),
        cpus_free=_sum(vnode.cpus_free for vnode in vnodes),
        memory_bytes=_sum(vnode.memory_bytes for vnode in vnodes),
        memory_allocated_bytes=_sum(vnode.memory_allocated_bytes for vnode in vnodes),
        unlisted_jobs=not jobs and any(vnode.unlisted_jobs for vnode in vnodes),
        reason="; ".join(dict.fromkeys(filter(None, reasons))) or None,
    )


def _sum(numbers: Iterable[int | None]) -> int | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None

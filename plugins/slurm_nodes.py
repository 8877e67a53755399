"""Reading `scontrol show node` and `scontrol show partition`."""

from __future__ import annotations

import re
from functools import lru_cache

from padbpy.model.cluster import Limits, Node, NodeState, Partition, PartitionState

from . import moments
from .slurm_sacct import seconds

_MB = 1 << 20
_FIELD = re.compile(
    r" (CPUAlloc|CPUEfctv|CPUTot|CPULoad|RealMemory|AllocMem|FreeMem|State|Partitions)=(\S*)"
)
# An administrator's text comes last. A reason's later lines are indented further.
_TEXT = re.compile(r"\n {3}(?:Reason|Comment|Extra)=")
_REASON = re.compile(r"\n {3}Reason=(.*)((?:\n {10}.*)*)")
_SIGNED = re.compile(r" \[([^\[\]]*)@([^\[\]@]*)\] *$")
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
        reason_time=moments.iso(_number(signed[2])) if signed else None,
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

"""The cluster's nodes and partitions."""

from __future__ import annotations

from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.details import Gap
from padbpy.model.job import State
from padbpy.model.text import Label, Name, Title

# A mixed node has jobs and room for more. A draining one has jobs and will take no more.
NodeState = Literal[
    "busy", "mixed", "idle", "reserved", "starting", "off", "draining", "drained", "down", "unknown"
]


@dataclass(frozen=True)
class Node:
    name: Label
    state: NodeState
    scheduler_state: Label
    partitions: tuple[Label, ...] | None
    jobs: tuple[Label, ...] | None  # the ids of those that are known
    cpus: int | None
    cpus_allocated: int | None
    cpus_free: int | None  # those that any new job could have now
    load: float | None
    memory_bytes: int | None
    memory_allocated_bytes: int | None
    memory_free_bytes: int | None  # as the kernel sees it
    unlisted_jobs: bool = False  # it is in use by more than `jobs`
    reason: Name | None = None  # why it is out of service, or reserved
    reason_by: Label | None = None
    reason_time: Label | None = None  # ISO 8601


@dataclass(frozen=True)
class PlacedJob:
    """A job that has nodes."""

    id: Label
    state: State | None
    owner: Label | None
    name: Title | None
    partition: Label | None
    elapsed_seconds: int | None
    time_limit_seconds: int | None = None
    part_of: Label | None = None  # an array or a heterogeneous job
    letter: Label | None = None

    @property
    def family(self) -> str:
        """Jobs of one family share a letter."""
        return self.part_of or self.id


@dataclass(frozen=True)
class Limits:
    """What a partition allows. None means that it sets no such limit of its own."""

    time_seconds: int | None = None
    default_time_seconds: int | None = None
    min_nodes: int | None = None
    nodes: int | None = None
    cpus: int | None = None
    cpus_per_node: int | None = None
    memory_bytes: int | None = None
    memory_per_node_bytes: int | None = None
    memory_per_cpu_bytes: int | None = None
    running_jobs: int | None = None
    running_jobs_per_user: int | None = None
    qos: Label | None = None  # which can set more
    users: tuple[Label, ...] = ()  # these three: only those named may use it
    groups: tuple[Label, ...] = ()
    accounts: tuple[Label, ...] = ()


# A closed partition accepts no jobs, a stopped one starts none, and an inactive one does neither.
PartitionState = Literal["up", "closed", "stopped", "inactive", "routing"]


@dataclass(frozen=True)
class Partition:
    """Or a queue."""

    name: Label
    state: PartitionState | None
    limits: Limits | None
    running_jobs: int | None
    waiting_jobs: int | None
    node_states: dict[Label, int]
    default: bool = False


@dataclass(frozen=True)
class Cluster:
    """A plugin may leave the letters, `node_states`, `user` and `time` to padbpy."""

    rmgr: Label
    nodes: tuple[Node, ...]
    jobs: tuple[PlacedJob, ...] | None
    partitions: tuple[Partition, ...] | None
    missing: tuple[Gap, ...]
    user: Label | None = None  # whose jobs have the capital letters
    time: Label | None = None  # ISO 8601

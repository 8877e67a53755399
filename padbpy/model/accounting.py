"""What a finished job used."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.job import Note
from padbpy.model.text import Label, Name, Title

Ending = Literal[
    "completed", "failed", "cancelled", "out_of_memory", "out_of_time", "node_failure", "preempted"
]


@dataclass(frozen=True)
class Step:
    """One of Slurm's steps: the batch script, or one run of srun."""

    id: Label
    name: Title | None
    state: Label | None
    exit_status: int | None
    signal: int | None
    elapsed_seconds: int | None
    nodes: int | None
    tasks: int | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None  # the sum of its tasks' peaks
    largest_task_bytes: int | None

    @property
    def is_padbpy(self) -> bool:
        """Whether it ran padbpy's agents, which Slurm charges to the job."""
        return self.name == "padbpy"


@dataclass(frozen=True)
class Account:
    """Processors, CPU time and memory are totals over all of the job's nodes."""

    source: Name  # a command or a log
    state: Label | None  # the scheduler's own word
    ending: Ending | None
    exit_status: int | None
    signal: int | None
    started: Label | None  # ISO 8601
    ended: Label | None
    elapsed_seconds: int | None
    time_limit_seconds: int | None
    nodes: int | None
    cpus: int | None  # 0 for a job that never ran
    cpu_seconds: float | None
    memory_limit_bytes: int | None
    peak_memory_bytes: int | None
    requested_cpus: int | None = None  # a scheduler can round up to whole cores or nodes
    # The most that one node can have held, if steps that overlapped all peaked there together.
    node_memory_bound_bytes: int | None = None
    sample_seconds: int | None = None  # how often memory is measured
    runs: int = 1  # the figures are those of the last
    steps: tuple[Step, ...] = ()
    components: tuple[Label, ...] = ()  # of a heterogeneous job, whose figures are added up
    request: dict[Label, Name] = field(default_factory=dict)  # PBS's select, nodes, mem or pmem
    # Why CPU time and memory are unknown. The snapshot takes over these two.
    unmeasured: Note | None = None
    notes: tuple[Note, ...] = ()
